"""A model's dropout, driven by masks that we supply instead of by its own random numbers."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from nirvana.errors import InputError

SELU_FLOOR = -1.7580993408473766


@dataclass(frozen=True)
class Site:
    """One use of dropout in a forward pass."""

    layer: keras.Layer
    rate_name: str
    shape: tuple[int, ...]  # of its mask, for one row


Supplier = Callable[[Site], tuple[tf.Tensor, tf.Tensor] | None]  # uniform draws and a rate, or None for no dropout


def _drop(layer: keras.Layer, x: tf.Tensor, uniform: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    kept = tf.cast(uniform >= rate, tf.float32)
    if isinstance(layer, layers.AlphaDropout):
        gain = tf.math.rsqrt((1 - rate) * (1 + rate * SELU_FLOOR**2))
        return x * tf.cast(gain * kept, x.dtype) + tf.cast(gain * SELU_FLOOR * (1 - kept - rate), x.dtype)
    if isinstance(layer, layers.GaussianDropout):
        return x * tf.cast(1 + tf.sqrt(rate / (1 - rate)) * tf.math.ndtri(tf.maximum(uniform, 1e-7)), x.dtype)
    return x * tf.cast(kept / (1 - rate), x.dtype)


@contextmanager
def supplied(model: keras.Model, supply: Supplier) -> Iterator[None]:
    """While tracing, make each dropout ask `supply` for its mask, and keep BatchNormalization in inference.

    Replacing `call` reaches nested and subclassed models alike, whatever `training` flags they pass around.
    """

    def masked(layer: keras.Layer, x: tf.Tensor, rate_name: str = "rate") -> tf.Tensor:
        spatial = hasattr(layer, "_get_noise_shape")
        noise = (None, *layer._get_noise_shape(x)[1:]) if spatial else getattr(layer, "noise_shape", None) or ()
        noise = (None,) * (len(x.shape) - len(noise)) + tuple(None if tf.is_tensor(n) else n for n in noise)
        drawn = supply(Site(layer, rate_name, tuple(n or size for n, size in zip(noise, x.shape, strict=True))[1:]))
        return x if drawn is None else _drop(layer, x, *drawn)

    def cell_mask(cell: keras.Layer, rate_name: str) -> Callable[[tf.Tensor], Any]:
        @functools.cache  # the same for all time steps
        def mask(width: int) -> Any:
            gates = getattr(cell, "dropout_mask_count", None)
            masks = [masked(cell, tf.ones((1, width)), rate_name) for _ in range(gates or 1)]
            return masks if gates else masks[0]

        return lambda step: mask(step.shape[-1]) if getattr(cell, rate_name) > 0 else None

    def forced(call: Callable[..., Any], training: bool) -> Callable[..., Any]:
        return lambda *args, **kwargs: call(*args, **kwargs | {"training": training})

    with ExitStack() as stack:
        for layer in model._flatten_layers():
            changes: dict[str, Any] = {}
            if isinstance(layer, layers.Dropout | layers.AlphaDropout | layers.GaussianDropout):
                changes = {"call": lambda inputs, layer=layer, **_: masked(layer, inputs)}
            elif isinstance(layer, layers.BatchNormalization):
                changes = {"call": forced(layer.call, training=False)}
            elif isinstance(layer, layers.LSTMCell | layers.GRUCell | layers.SimpleRNNCell):
                changes = {
                    "call": forced(layer.call, training=True),
                    "get_dropout_mask": cell_mask(layer, "dropout"),
                    "get_recurrent_dropout_mask": cell_mask(layer, "recurrent_dropout"),
                }
            stack.enter_context(patch.dict(vars(layer), changes))
        yield


def rates(sites: list[Site], rate: float | None) -> np.ndarray:
    """The rate at each site: `rate`, or else the layers' own."""
    if rate is not None and not 0 <= rate < 1:
        raise InputError(f"The dropout rate must be at least 0 and below 1, not {rate}.")
    return np.array([getattr(site.layer, site.rate_name) if rate is None else rate for site in sites], np.float32)


@functools.lru_cache(maxsize=4)
def draws(shapes: tuple[tuple[int, ...], ...], passes: int, seed: int) -> list[tf.Tensor]:
    """Per site, (passes, *shape) uniform numbers. A unit is dropped where its number is below the rate."""
    streams = np.random.default_rng(seed).spawn(len(shapes))
    return [tf.constant(rng.random((passes, *shape), np.float32)) for rng, shape in zip(streams, shapes, strict=True)]

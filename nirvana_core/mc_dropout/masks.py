"""Dropout masks as arguments: the places where a model needs one, the numbers behind them, and how they apply."""

import functools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from nirvana_core.errors import InputError, check_whole_number, checked_seed

SELU_FLOOR = -1.7580993408473766  # what alpha dropout puts in place of a dropped unit
CACHED_NUMBERS = 2**22


class Site(NamedTuple):
    """One use of dropout in a forward pass."""

    kind: str  # "plain", "alpha" or "gaussian"
    rate: float  # the layer's own
    shape: tuple[int, ...]  # of the mask for one row


def apply(site: Site, x: tf.Tensor, uniform: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    """Dropout on x, as Keras computes it. A unit is dropped where its uniform number is below the rate."""
    if site.kind == "gaussian":
        normal = tf.math.ndtri(tf.maximum(uniform, 1e-7))
        return x * tf.cast(1 + tf.sqrt(rate / (1 - rate)) * normal, x.dtype)
    kept = tf.cast(uniform >= rate, tf.float32)
    if site.kind == "alpha":
        gain = tf.math.rsqrt((1 - rate) * (1 + rate * SELU_FLOOR**2))
        return x * tf.cast(gain * kept, x.dtype) + tf.cast(gain * SELU_FLOOR * (1 - kept - rate), x.dtype)
    return x * tf.cast(tf.math.divide_no_nan(kept, 1 - rate), x.dtype)


def rates(sites: list[Site], rate: float | None) -> np.ndarray:
    """The dropout rate at each site: `rate`, or the layers' own if it is None."""
    if rate is None:
        return np.array([site.rate for site in sites], np.float32)
    if not isinstance(rate, int | float | np.number) or not 0 <= rate < 1:
        raise InputError(f"The dropout rate must be at least 0 and below 1, not {rate!r}.")
    return np.full(len(sites), rate, np.float32)


def _draw(shapes: tuple[tuple[int, ...], ...], passes: int, seed: int) -> list[tf.Tensor]:
    # Saved validators hold thresholds that were set with these numbers, so a seed must keep giving the same ones.
    streams = np.random.default_rng(seed).spawn(len(shapes))
    return [tf.constant(rng.random((passes, *shape), np.float32)) for rng, shape in zip(streams, shapes, strict=True)]


_draw_cached = functools.lru_cache(maxsize=8)(_draw)


def uniform_numbers(sites: list[Site], passes: int, seed: int) -> list[tf.Tensor]:
    """For each site, numbers between 0 and 1 of shape (passes, *site.shape). All rows share them."""
    check_whole_number("passes", passes, least=1)
    seed = max(checked_seed(seed), seed)  # A negative seed is folded into those that NumPy takes. A large one stays.
    shapes = tuple(site.shape for site in sites)
    draw = _draw_cached if passes * sum(map(math.prod, shapes)) <= CACHED_NUMBERS else _draw
    return draw(shapes, passes, seed)

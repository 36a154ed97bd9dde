"""A copy of a Keras model whose dropout we control. It shares the model's weights, and leaves the model untouched.

Keras has one switch, `training`, for dropout, batch normalisation and augmentation alike, and its dropout draws its own
random numbers. So the copy's layers get other classes, whose `call` asks a `Controller` what to do.
"""

import copy
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from nirvana_core.mc_dropout.masks import Site

DROPOUT_LAYERS = (layers.Dropout, layers.AlphaDropout, layers.GaussianDropout)
SPATIAL_DROPOUT_LAYERS = (layers.SpatialDropout1D, layers.SpatialDropout2D, layers.SpatialDropout3D)
Drop = Callable[[Site, tf.Tensor], tf.Tensor]


def no_dropout(site: Site, x: tf.Tensor) -> tf.Tensor:
    return x


class Controller:
    """Decides what the dropout of one replica does, during one forward pass."""

    def __init__(self, drop: Drop) -> None:
        self.drop = drop
        self.recurrent_masks: dict[tuple[Any, ...], Any] = {}
        self.overruled = False  # whether a layer did otherwise than it would have in the model itself


class _Controlled:
    controller: Controller


def _mask_shape(layer: Any, x: tf.Tensor) -> tuple[int, ...]:
    """The shape of a dropout layer's mask for one row. It is 1 along the axes that share their mask."""
    row = tuple(x.shape[1:])
    if isinstance(layer, SPATIAL_DROPOUT_LAYERS):
        channels = 0 if getattr(layer, "data_format", None) == "channels_first" else len(row) - 1
        return tuple(size if axis == channels else 1 for axis, size in enumerate(row))
    noise_shape = tuple(getattr(layer, "noise_shape", None) or ())
    noise_shape = (None,) * (len(x.shape) - len(noise_shape)) + noise_shape
    return tuple(given or size for given, size in zip(noise_shape[1:], row, strict=True))


class _Dropout(_Controlled):
    rate: float

    def call(self, inputs: tf.Tensor, training: bool | None = False) -> tf.Tensor:
        self.controller.overruled |= bool(training)
        kind = "plain"
        if isinstance(self, layers.AlphaDropout):
            kind = "alpha"
        elif isinstance(self, layers.GaussianDropout):
            kind = "gaussian"
        return self.controller.drop(Site(kind, self.rate, _mask_shape(self, inputs)), inputs)


class _Attention(_Controlled):
    """Attention and AdditiveAttention drop attention weights themselves, without a Dropout layer."""

    dropout: float

    def call(
        self,
        inputs: list[tf.Tensor],
        mask: Any = None,
        training: bool | None = False,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        self.controller.overruled |= bool(training)
        _, weights = super().call(inputs, mask, False, True, use_causal_mask)  # type: ignore[misc]
        weights = self.controller.drop(Site("plain", self.dropout, tuple(weights.shape[1:])), weights)
        output = tf.matmul(weights, inputs[1])
        if mask and mask[0] is not None:  # masked queries give zeros
            output *= tf.cast(mask[0][..., None], output.dtype)
        return (output, weights) if return_attention_scores else output


class _RecurrentCell(_Controlled):
    """A cell multiplies by its masks only in training, and asks for them through the two methods below."""

    dropout: float
    recurrent_dropout: float

    def call(self, *args: Any, training: bool | None = False, **kwargs: Any) -> Any:
        self.controller.overruled |= bool(training)
        return super().call(*args, training=True, **kwargs)  # type: ignore[misc]

    def get_dropout_mask(self, step: tf.Tensor) -> Any:
        return self._masks("inputs", self.dropout, tuple(step.shape[1:]))

    def get_recurrent_dropout_mask(self, step: tf.Tensor) -> Any:
        return self._masks("state", self.recurrent_dropout, tuple(step.shape[1:]))

    def _masks(self, purpose: str, rate: float, shape: tuple[int, ...]) -> Any:
        """One mask, or one for each gate. All time steps share them."""
        if rate == 0:
            return None
        key = id(self), purpose, shape
        if key not in self.controller.recurrent_masks:
            gates = getattr(self, "dropout_mask_count", None)
            ones = tf.ones((1, *shape), self.compute_dtype)  # type: ignore[attr-defined]
            masks = [self.controller.drop(Site("plain", rate, shape), ones) for _ in range(gates or 1)]
            self.controller.recurrent_masks[key] = masks if gates else masks[0]
        return self.controller.recurrent_masks[key]


class _Inference(_Controlled):
    """For batch normalisation, noise and augmentation, which must not act as in training."""

    def call(self, *args: Any, **kwargs: Any) -> Any:
        call = super().call  # type: ignore[misc]
        arguments = inspect.signature(call).bind(*args, **kwargs)
        self.controller.overruled |= bool(arguments.arguments.get("training"))
        arguments.arguments["training"] = False
        return call(*arguments.args, **arguments.kwargs)


def is_built_in(code: Any) -> bool:
    """Whether a class or function comes with Keras or with this package."""
    return str(getattr(code, "__module__", "")).partition(".")[0] in ("keras", "nirvana_core")


def _keras_base(kind: type) -> Any:
    return next(base for base in kind.__mro__ if is_built_in(base))


@functools.cache
def _with_mixin(kind: type, mixin: type) -> type:
    """A subclass in which `mixin` replaces Keras' methods. A user's own `call` still runs, and reaches it by super."""
    base = kind if mixin is _RecurrentCell else _keras_base(kind)
    controlled = type(base.__name__, (mixin, base), {})
    return controlled if base is kind else type(kind.__name__, (kind, controlled), {})


def _mixin_for(layer: keras.Layer, learning: bool) -> type | None:
    if isinstance(layer, DROPOUT_LAYERS):
        return _Dropout
    if isinstance(layer, layers.Attention):
        return _Attention if layer.dropout > 0 else None
    if hasattr(layer, "get_recurrent_dropout_mask"):
        return _RecurrentCell
    takes_training = "training" in inspect.signature(_keras_base(type(layer)).call).parameters
    if takes_training and not learning and len(layers_of(layer)) == 1:
        return _Inference
    return None


def _layers_in(value: Any) -> Iterator[keras.Layer]:
    if isinstance(value, keras.Layer):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in list(value.values()) if isinstance(value, dict) else value:
            yield from _layers_in(item)


def layers_of(model: keras.Layer) -> list[keras.Layer]:
    """The model itself and every layer inside it, however deeply nested."""
    found = [model]
    seen = {id(model)}
    for layer in found:  # the list grows as we go
        for inner in _layers_in(vars(layer)):
            if id(inner) not in seen:
                seen.add(id(inner))
                found.append(inner)
    return found


def _rewired(value: Any, copies: dict[int, Any]) -> Any:
    """`value`, with each layer in it replaced by that layer's copy."""
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, list):
        return [_rewired(item, copies) for item in value]
    if isinstance(value, dict):
        return {key: _rewired(item, copies) for key, item in list(value.items())}
    if isinstance(value, tuple) and any(_layers_in(value)):
        return tuple(_rewired(item, copies) for item in value)
    if isinstance(value, types.MethodType):
        return types.MethodType(value.__func__, _rewired(value.__self__, copies))
    if is_built_in(type(value)) and id(getattr(value, "operation", None)) in copies:  # a node of a functional model
        node = copies[id(value)] = copy.copy(value)
        node.operation = copies[id(value.operation)]
        return node
    return value


def _copy_layers(model: keras.Model, replacements: dict[int, Any]) -> list[keras.Layer]:
    """Copies of `layers_of(model)` that call one another.

    Keras' own `clone_model` makes new weights, and cannot rebuild a subclassed model or an adapted layer.
    """
    originals = layers_of(model)
    copies = replacements | {id(layer): object.__new__(type(layer)) for layer in originals}
    for layer in originals:
        attributes = _rewired(vars(layer), copies)
        attributes.pop("build", None)  # Keras ties this function to the original
        vars(copies[id(layer)]).update(attributes)
    return [copies[id(layer)] for layer in originals]


def frozen_copy(model: keras.Model, replacements: dict[int, Any] | None = None) -> keras.Model:
    """A copy that later changes to the model's layers do not reach.

    It shares the model's variables, except those for whose `id` there is a replacement.
    """
    return _copy_layers(model, replacements or {})[0]


def replica(model: keras.Model, controller: Controller, learning: bool = False) -> keras.Model:
    """A copy for one forward pass, whose dropout does what `controller` says.

    Its other built-in layers stay in inference, unless it is for `learning`.
    """
    copies = _copy_layers(model, {})
    for layer in copies:
        if mixin := _mixin_for(layer, learning):
            kind: type = type(layer)
            object.__setattr__(layer, "__class__", _with_mixin(kind, mixin))
            vars(layer)["controller"] = controller
        if isinstance(layer, layers.RNN):
            controller.overruled |= layer.stateful
            # State carried between calls would tie a row to those before it, and cuDNN does not ask for our masks.
            vars(layer).update(stateful=False, use_cudnn=False)
    return copies[0]

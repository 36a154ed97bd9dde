"""The forward passes of one architecture, with and without dropout, and the inspection that finds its dropout."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nirvana_core.errors import InputError
from nirvana_core.mc_dropout import masks, tracing
from nirvana_core.mc_dropout.inputs import InputSpec
from nirvana_core.mc_dropout.masks import Site
from nirvana_core.mc_dropout.outputs import Readout, one_output, read_output
from nirvana_core.mc_dropout.replica import Controller, Drop, frozen_copy, layers_of, no_dropout, replica

CHUNK_FLOATS = 2**18  # the largest activation of a chunk: small enough to stay in the processor's cache
HOW_TO_DRIVE = "Only Keras' dropout layers, and the dropout of its recurrent and attention layers, can be driven."
Tensors = list[tf.Tensor]


@dataclass
class Inspection:
    sites: list[Site] = field(default_factory=list)
    overruled: bool = False  # whether the model itself would have used dropout, batch statistics or carried state
    random: list[str] = field(default_factory=list)  # names of operations that draw random numbers of their own
    output: tf.Tensor | None = None  # in the traced graph
    row_size: int = 1024  # the largest activation of one row; without a trace, this guess stays
    pass_size: int = 1024  # the same from the first dropout on


def _largest_row(operations: list[tf.Operation]) -> int:
    shapes = [tensor.shape for operation in operations for tensor in operation.outputs]
    sizes = [math.prod(size or 1 for size in shape) for shape in shapes if shape.rank and shape[0] is None]
    return max(sizes, default=1)


def _random_operations(output: tf.Tensor) -> list[str]:
    """The names of the operations that draw random numbers for `output`. Some layers draw numbers and ignore them."""
    needed = [output.op]
    seen = {output.op}
    for operation in needed:  # the list grows as we go
        for tensor in operation.inputs:
            if tensor.op not in seen:
                seen.add(tensor.op)
                needed.append(tensor.op)
    nodes = [operation.node_def for operation in needed]
    functions = {function.signature.name: function for function in output.graph.as_graph_def().library.function}
    for node in nodes:  # loops and branches name the functions that they run
        for attribute in node.attr.values():
            for called in [attribute.func, *attribute.list.func]:
                if called.name in functions:
                    nodes.extend(functions.pop(called.name).node_def)
    return [node.name for node in nodes if "Random" in node.op or "Truncated" in node.op]


def by_tracing(model: keras.Model, layout: InputSpec, training: bool) -> Inspection:
    inspection = Inspection()
    before_dropout = []

    def record(site: Site, x: tf.Tensor) -> tf.Tensor:
        if None in site.shape:
            raise ValueError("The shape of a mask is not known until the model runs.")
        if not inspection.sites and tf.is_symbolic_tensor(x):
            before_dropout.extend(x.graph.get_operations())
        inspection.sites.append(site)
        return x

    def run(weights: list[tf.Tensor], x: list[tf.Tensor]) -> tf.Tensor:
        with tracing.using(model, weights):
            inspection.output = one_output(replica(model, controller)(layout.pack(model, x), training=training), x)
        if inspection.output.shape[1] is None:
            raise ValueError("The width of the output is not known until the model runs.")
        return inspection.output

    controller = Controller(record)
    graph = tracing.Graph(run, tracing.specs(model), layout.specs()).traced.graph
    operations = graph.get_operations()
    inspection.overruled = controller.overruled
    inspection.random = _random_operations(inspection.output)
    inspection.row_size = _largest_row(operations)
    inspection.pass_size = _largest_row(operations[max(len(before_dropout) - 1, 0) :])
    return inspection


def by_running(model: keras.Model, layout: InputSpec, training: bool, rows: list[np.ndarray]) -> Inspection:
    """For a model that cannot be traced. Randomness shows as two runs that differ."""
    inspection = Inspection()

    def record(site: Site, x: tf.Tensor) -> tf.Tensor:
        inspection.sites.append(site)
        return x

    controller = Controller(record)
    inputs = layout.pack(model, [tf.constant(array) for array in rows])
    with keras.StatelessScope():
        first = one_output(replica(model, controller)(inputs, training=training), rows)
        second = one_output(replica(model, Controller(no_dropout))(inputs, training=training), rows)
    inspection.overruled = controller.overruled
    if not np.array_equal(first, second, equal_nan=True):
        inspection.random = [f"dropout or noise in {model.name}"]
    return inspection


def has_dropout_across_rows(model: keras.Model, layout: InputSpec, rows: list[np.ndarray]) -> bool:
    """Whether some dropout acts on a tensor whose first axis is not the rows. Our masks repeat along that axis."""
    lengths = set()

    def record(site: Site, x: tf.Tensor) -> tf.Tensor:
        lengths.add(x.shape[0])
        return x

    with keras.StatelessScope():
        replica(model, Controller(record))(
            layout.pack(model, [tf.constant(array[:1]) for array in rows]), training=False
        )
    return bool(lengths - {1})


class Forward:
    """Serves every model of one architecture: its functions take `tracing.values(model)`, then one tensor per input.

    A model that is not `traceable` runs one operation and one pass at a time, which is far slower. `rows` are a few
    inputs to try the model on.
    """

    def __init__(
        self, model: keras.Model, layout: InputSpec, task: str | None, rows: list[np.ndarray], traceable: bool
    ) -> None:
        self.model = frozen_copy(model)
        self.layout = layout
        self.given_task = task
        self.traceable = traceable
        self.signature = tracing.specs(model), layout.specs()
        self.half_precision = any("float16" in layer.compute_dtype for layer in layers_of(model))
        self.rows_interact: bool | None = None  # whether a row's output depends on the rest of its batch, once known
        self.training = False  # the flag that the model gets in passes with dropout
        self.undrivable: str | None = None  # why the model cannot be sampled

        self.inspection = self._inspect(rows, training=False)
        if self.inspection.random:
            raise InputError(
                f"The model draws random numbers even in inference ({self.inspection.random[0]}). {HOW_TO_DRIVE}"
            )
        self.sites = self.inspection.sites
        if self.sites and has_dropout_across_rows(model, layout, rows):
            self.undrivable = (
                "The model applies dropout to a tensor whose first axis is not the rows, so it cannot be driven. "
                "Apply it before the reshape or transpose, or after undoing it."
            )
        self.readout = self.readout_for(model, self.keras_output(model, rows))
        self.classes = self.readout.classes
        self.task = "classification" if self.classes else "regression"

    def _inspect(self, rows: list[np.ndarray], training: bool) -> Inspection:
        if self.traceable:
            return by_tracing(self.model, self.layout, training)
        return by_running(self.model, self.layout, training, rows)

    def look_for_dropout_in_training(self, rows: list[np.ndarray]) -> None:
        """A user's own code may reach some of its dropout only `if training`."""
        try:
            in_training = self._inspect(rows, training=True)
        except Exception:  # such as a model that needs labels in training, and so has shown all that it can
            return
        if own_dropout := [name for name in in_training.random if "drop" in name.lower()]:
            self.undrivable = (
                f"The model has dropout that draws its own random numbers ({own_dropout[0]}). {HOW_TO_DRIVE}"
            )
        elif len(in_training.sites) > len(self.sites):
            weights, x = tracing.values(self.model), [tf.constant(array) for array in rows]
            plain, trained = (self.readout(self.output(weights, x, training=flag)).numpy() for flag in (False, True))
            if in_training.random or not self.is_close(trained, plain):
                self.undrivable = (
                    "Some of the model's dropout runs only in training, where its other steps change too, so it cannot "
                    "be driven. Call the dropout layer outside the `if training`."
                )
            self.training, self.sites = True, in_training.sites

    def keras_output(self, model: keras.Model, rows: list[np.ndarray]) -> tf.Tensor:
        """What the model itself gives in inference, (rows, width).

        A model that insists on dropout or on batch statistics has no such answer, so its replica gives one.
        """
        if self.inspection.overruled:
            model = replica(model, Controller(no_dropout))
        x = [tf.constant(array) for array in rows]
        with keras.StatelessScope():  # so that no seed or state of the model moves on
            return one_output(model(self.layout.pack(model, x), training=False), x)

    def readout_for(self, model: keras.Model, output: tf.Tensor) -> Readout:
        """What the model's output means, judging by the graph, the loss and this example of it."""
        rounding = 1e-2 if self.half_precision else 1e-4
        return read_output(
            model, self.inspection.output, tf.cast(output, tf.float32).numpy(), self.given_task, rounding
        )

    def is_close(self, found: np.ndarray, expected: np.ndarray) -> bool:
        """Whether two results differ by no more than rounding can explain."""
        scale = 1 if self.classes else np.abs(np.nan_to_num(expected)).max()
        tolerance = scale * (3e-2 if self.half_precision else 2e-4)
        return found.shape == expected.shape and np.allclose(found, expected, rtol=0, atol=tolerance, equal_nan=True)

    def output(self, weights: Tensors, x: Tensors, drop: Drop = no_dropout, training: bool = False) -> tf.Tensor:
        """The model's own output, (rows, width), with `drop` in place of each dropout."""
        if not self.traceable and not tf.executing_eagerly():
            raise tracing.NotTraceable
        model = replica(self.model, Controller(drop))
        with tracing.using(self.model, weights):
            return one_output(model(self.layout.pack(model, x), training=training), x)

    def logits(self, weights: Tensors, x: Tensors) -> tf.Tensor:
        """(rows, classes), without dropout."""
        return self.readout.logits(self.output(weights, x))

    def passes(self, weights: Tensors, x: Tensors, uniform: Tensors, rates: tf.Tensor) -> tf.Tensor:
        """(passes, rows, classes), with the masks of `draw_masks`."""
        site_rates = tf.unstack(rates)

        def one_pass(numbers: Tensors) -> tf.Tensor:
            met: list[Site] = []

            def drop(site: Site, x: tf.Tensor) -> tf.Tensor:
                number = len(met)
                met.append(site)
                expected = self.sites[number : number + 1] == [site]
                return masks.apply(site, x, numbers[number], site_rates[number]) if expected else x

            output = self.output(weights, x, drop, self.training)
            if met != self.sites:
                raise InputError(
                    "The number or shape of the model's dropout masks depends on the row, so they cannot be driven. "
                    "Give its sequences a fixed length."
                )
            return self.readout(output)

        if tf.executing_eagerly():
            return tf.stack([one_pass(list(numbers)) for numbers in zip(*uniform, strict=True)])
        if not self.traceable:
            raise tracing.NotTraceable
        try:  # Vectorising over the masks alone runs whatever precedes the first dropout only once.
            return tf.vectorized_map(one_pass, uniform, warn=False)
        except ValueError, TypeError, NotImplementedError, AssertionError:  # not every operation can be vectorised
            return tf.map_fn(one_pass, uniform, fn_output_signature=tf.float32)

    def dropout_rates(self, rate: float | None) -> np.ndarray:
        """The rate at each use of dropout: `rate`, or the layers' own if it is None."""
        if self.undrivable:
            raise InputError(self.undrivable)
        return masks.rates(self.sites, rate)

    def draw_masks(self, passes: int, rate: float | None, seed: int) -> tuple[Tensors, tf.Tensor]:
        """The last two arguments of `passes`."""
        rates = self.dropout_rates(rate)
        if not rates.any():
            advice = "Give a rate above 0, such as rate=0.1" if self.sites else "Add a Dropout layer"
            raise InputError(f"No dropout is active in this model, so every pass would agree. {advice}.")
        return masks.uniform_numbers(self.sites, passes, seed), tf.constant(rates)

    @property
    def mask_signature(self) -> tuple[list[tf.TensorSpec], tf.TensorSpec]:
        return [tf.TensorSpec((None, *site.shape)) for site in self.sites], tf.TensorSpec((len(self.sites),))

    def chunk_rows(self, passes: int) -> int:
        """How many rows to run at once."""
        if self.rows_interact:
            return 1
        if not self.traceable:
            passes = 1
        return max(1, CHUNK_FLOATS // max(self.inspection.row_size, passes * self.inspection.pass_size))

    def graph_of(self, function: Callable[..., tf.Tensor], *more_specs: Any) -> tracing.Graph:
        """`function(weights, x, *more)` as a graph for chunks, which are small unless one row is large."""
        if not self.traceable or self.inspection.row_size > CHUNK_FLOATS:
            return tracing.Graph(function, *self.signature, *more_specs)

        def on_one_thread(*arguments: Any) -> tf.Tensor:
            return tracing.one_thread_per_operation(lambda: function(*arguments))

        return tracing.Graph(on_one_thread, *self.signature, *more_specs)

    @functools.cached_property
    def plain(self) -> tracing.Graph:
        """Probabilities or values without dropout."""
        return tracing.Graph(lambda weights, x: self.readout(self.output(weights, x)), *self.signature)

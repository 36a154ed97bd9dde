"""One forward pass without dropout, run to find out about a model: where its dropout is, and what else is random."""

import math
from dataclasses import dataclass, field

import keras
import numpy as np
import tensorflow as tf

from nirvana.mc_dropout import tracing
from nirvana.mc_dropout.inputs import Layout
from nirvana.mc_dropout.masks import Site
from nirvana.mc_dropout.outputs import one_output
from nirvana.mc_dropout.replica import Controller, no_dropout, replica


@dataclass
class Survey:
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


def by_tracing(model: keras.Model, layout: Layout, training: bool) -> Survey:
    survey = Survey()
    before_dropout = []

    def record(site: Site, x: tf.Tensor) -> tf.Tensor:
        if None in site.shape:
            raise ValueError("The shape of a mask is not known until the model runs.")
        if not survey.sites and tf.is_symbolic_tensor(x):
            before_dropout.extend(x.graph.get_operations())
        survey.sites.append(site)
        return x

    def run(weights: list[tf.Tensor], x: list[tf.Tensor]) -> tf.Tensor:
        with tracing.using(model, weights):
            survey.output = one_output(replica(model, controller)(layout.pack(model, x), training=training), x)
        if survey.output.shape[1] is None:
            raise ValueError("The width of the output is not known until the model runs.")
        return survey.output

    controller = Controller(record)
    graph = tracing.Graph(run, tracing.specs(model), layout.specs()).traced.graph
    operations = graph.get_operations()
    survey.overruled = controller.overruled
    survey.random = _random_operations(survey.output)
    survey.row_size = _largest_row(operations)
    survey.pass_size = _largest_row(operations[max(len(before_dropout) - 1, 0) :])
    return survey


def by_running(model: keras.Model, layout: Layout, training: bool, rows: list[np.ndarray]) -> Survey:
    """For a model that cannot be traced. Randomness shows as two runs that differ."""
    survey = Survey()

    def record(site: Site, x: tf.Tensor) -> tf.Tensor:
        survey.sites.append(site)
        return x

    controller = Controller(record)
    inputs = layout.pack(model, [tf.constant(array) for array in rows])
    with keras.StatelessScope():
        first = one_output(replica(model, controller)(inputs, training=training), rows)
        second = one_output(replica(model, Controller(no_dropout))(inputs, training=training), rows)
    survey.overruled = controller.overruled
    if not np.array_equal(first, second, equal_nan=True):
        survey.random = [f"dropout or noise in {model.name}"]
    return survey


def has_dropout_across_rows(model: keras.Model, layout: Layout, rows: list[np.ndarray]) -> bool:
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

"""Monte Carlo dropout: the same rows through many networks, each with other units dropped."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from nirvana_core.errors import InputError
from nirvana_core.mc_dropout import tracing
from nirvana_core.mc_dropout.dense_head import dense_head
from nirvana_core.mc_dropout.forward import Forward, Tensors
from nirvana_core.mc_dropout.inputs import unbatched
from nirvana_core.mc_dropout.measures import measure
from nirvana_core.mc_dropout.reading import few_rows, prepare
from nirvana_core.parallel import CORES, in_chunks, joined, stop_if_cancelled

type Models = keras.Model | Sequence[keras.Model]
MOST_FLOATS = 2**23  # in any one array of one chunk
HEAD_PAYS_FROM = 128  # rows; with fewer, one product for all passes beats a smaller product for each pass
SHARING_PAYS_FROM = 400  # rows; with fewer, another core costs more than it gains
HEAD_CHUNK = 2000  # not 2,048: at a power of two, rows collide in the cache and the products take twice as long


def _run(
    graph: tracing.Graph, forward: Forward, weights: Tensors, arrays: list[np.ndarray], cores: int = CORES
) -> np.ndarray:
    return np.concatenate(in_chunks(lambda x: graph(weights, x).numpy(), arrays, forward.chunk_rows(1), cores))


def predict(model: keras.Model, X: Any, task: str | None = None) -> np.ndarray:
    """The model's answers without dropout: probabilities of shape (rows, classes), or values of shape (rows, 1)."""
    forward, arrays = prepare(model, X, task)
    if len(arrays[0]) == 0:
        return np.empty((0, forward.classes or 1), np.float32)
    return _run(forward.plain, forward, tracing.values(model), arrays)


@tracing.traced_once
def _last_hidden_graph(forward: Forward) -> tracing.Graph:
    def hidden(weights: Tensors, x: Tensors) -> tf.Tensor:
        output = tensor = forward.output(weights, x)
        while tf.is_symbolic_tensor(tensor) and tensor.op.inputs:
            if tensor.op.type == "MatMul":
                output = tensor.op.inputs[0]
                break
            tensor = tensor.op.inputs[0]
        return tf.reshape(tf.cast(output, tf.float32), (tf.shape(x[0])[0], -1))

    return tracing.Graph(hidden, *forward.signature)


def last_hidden(model: keras.Model, X: Any, task: str | None = None) -> np.ndarray:
    """What enters the last Dense layer, without dropout, or the output if there is no such layer. (rows, units)."""
    forward, arrays = prepare(model, X, task)
    return _run(_last_hidden_graph(forward), forward, tracing.values(model), arrays)


@tracing.traced_once
def _passes_graph(forward: Forward) -> tracing.Graph:
    return forward.graph_of(forward.passes, *forward.mask_signature)


def _all_passes(
    forward: Forward, weights: Tensors, x: list[np.ndarray], uniform: Tensors, rates: tf.Tensor
) -> np.ndarray:
    graph = _passes_graph(forward)
    passes = uniform[0].shape[0]
    at_once = max(1, MOST_FLOATS // forward.inspection.pass_size) if forward.traceable else 1
    if passes <= at_once:
        return graph(weights, x, uniform, rates).numpy()
    groups = []
    for start in range(0, passes, at_once):
        stop_if_cancelled()
        groups.append(graph(weights, x, [numbers[start : start + at_once] for numbers in uniform], rates).numpy())
    return np.concatenate(groups)


def _head_chunk_rows(forward: Forward, rows: int, passes: int) -> int:
    """How many rows the dense head would take at once: a share for each core, as far as memory allows."""
    floats_a_row = max(passes * (forward.classes or 1), forward.inspection.pass_size)
    share = max(math.ceil(rows / CORES), SHARING_PAYS_FROM)
    return min(rows, share, HEAD_CHUNK, MOST_FLOATS // floats_a_row)


def _ensemble_samples(models: Sequence[keras.Model], X: Any, rate: float | None, task: str | None) -> np.ndarray:
    if len(models) < 2 or rate is not None:
        raise InputError("An ensemble is two or more models, each run once without dropout. It takes no rate.")
    X, _ = unbatched(X)  # once, since a dataset may shuffle each time that it is read
    members = [predict(member, X, task) for member in models]
    if len({member.shape for member in members}) > 1:
        raise InputError("The models of an ensemble must have the same number of outputs.")
    return np.stack(members)


def _by_chunk[R](
    summarise: Callable[[np.ndarray], R],
    model: Models,
    X: Any,
    passes: int,
    rate: float | None,
    seed: int,
    task: str | None,
) -> list[R]:
    """Sample the rows chunk by chunk, and give what `summarise` makes of each chunk's samples."""
    if isinstance(model, list | tuple):
        return [summarise(_ensemble_samples(model, X, rate, task))]
    forward, arrays = prepare(model, X, task)
    weights = tracing.values(model)
    uniform, rates = forward.draw_masks(passes, rate, seed)
    if len(arrays[0]) == 0:
        return [summarise(np.empty((passes, 0, forward.classes or 1), np.float32))]

    most = _head_chunk_rows(forward, len(arrays[0]), passes)
    head = dense_head(forward, weights, few_rows(arrays)) if most >= HEAD_PAYS_FROM else None
    if head is None:
        most = forward.chunk_rows(passes)
        return in_chunks(lambda x: summarise(_all_passes(forward, weights, x, uniform, rates)), arrays, most)

    trunk_cores = CORES if len(arrays[0]) <= most else 1  # several chunks already fill the cores

    def trunk_then_head(x: list[np.ndarray]) -> R:
        hidden = _run(head.trunk, forward, weights, x, trunk_cores)
        return summarise(head.samples(weights, hidden, uniform, rates))

    return in_chunks(trunk_then_head, arrays, most)


def sample(
    model: Models, X: Any, passes: int = 100, rate: float | None = None, seed: int = 0, task: str | None = None
) -> np.ndarray:
    """Probabilities from `passes` runs with dropout: (passes, rows, classes). A regression gives values, one a row.

    `rate=None` takes the layers' own rates. A list of models is an ensemble, and each gives one pass, without dropout.
    One linear output counts as regression, unless the model was compiled with cross-entropy or `task` says otherwise.
    """
    return np.concatenate(_by_chunk(lambda samples: samples, model, X, passes, rate, seed, task), axis=1)


def uncertainty(
    model: Models, X: Any, passes: int = 100, rate: float | None = None, seed: int = 0, task: str | None = None
) -> pd.DataFrame:
    """`quantify(sample(...))`, chunk by chunk, so that the samples of all rows are never held at once."""
    chunks = _by_chunk(measure, model, X, passes, rate, seed, task)
    index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
    return pd.DataFrame(joined(chunks), index=index, copy=False)

"""Monte Carlo dropout: the predictions of T thinned networks, which all rows share."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

import joblib
import keras
import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from nirvana.errors import InputError
from nirvana.mc_dropout import tracing
from nirvana.mc_dropout.forward import prepare
from nirvana.mc_dropout.measures import measure
from nirvana.mc_dropout.thinning import thinned

R = TypeVar("R")
Models: TypeAlias = keras.Model | Sequence[keras.Model]
THINNING_PAYS_FROM = 128  # rows; below, one product for all passes beats one thin product per pass
SHARING_PAYS_FROM = 400  # rows; below, a second core costs more than it gains
THINNED_CHUNK = 2000  # not 2,048: at a power of two, rows collide in the cache and the products take twice as long
CORES = joblib.cpu_count()
THREADS = ThreadpoolController()


def in_chunks(
    function: Callable[[list[np.ndarray]], R], arrays: list[np.ndarray], most: int, cores: int = CORES
) -> list[R]:
    """`function` of equal runs of at most `most` rows, in order."""
    pieces = math.ceil(len(arrays[0]) / most)
    if pieces <= 1:
        return [function(arrays)]
    chunks = [list(chunk) for chunk in zip(*(np.array_split(array, pieces) for array in arrays), strict=True)]
    with ThreadPoolExecutor(cores) as pool:
        return list(pool.map(function, chunks))


def joined(chunks: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _run(graph: Any, model: keras.Model, arrays: list[np.ndarray], most: int, cores: int = CORES) -> np.ndarray:
    weights = tracing.values(model)
    return np.concatenate(in_chunks(lambda x: graph(weights, x).numpy(), arrays, most, cores))


def predict(model: keras.Model, X: Any, task: str | None = None) -> np.ndarray:
    """The plain network's probabilities or values, without dropout. (rows, classes)."""
    forward, arrays = prepare(model, X, task)
    return _run(forward.plain, model, arrays, forward.chunk_rows(1))


def last_hidden(model: keras.Model, X: Any, task: str | None = None) -> np.ndarray:
    """The activations of the last hidden layer, without dropout. (rows, units)."""
    forward, arrays = prepare(model, X, task)
    return _run(forward.last_hidden, model, arrays, forward.chunk_rows(1))


def _reduced(
    reduce: Callable[[np.ndarray], R],
    model: Models,
    X: Any,
    passes: int,
    rate: float | None,
    seed: int,
    task: str | None,
) -> list[R]:
    """`reduce` of the samples of each chunk of rows."""
    if isinstance(model, list | tuple):
        if len(model) < 2 or rate is not None:
            raise InputError("An ensemble is two or more models, each run once without dropout. It takes no rate.")
        members = [predict(member, X, task) for member in model]
        if len({member.shape for member in members}) > 1:
            raise InputError("The models of an ensemble must have the same number of outputs.")
        return [reduce(np.stack(members))]

    forward, arrays = prepare(model, X, task)
    weights, masks, rows = tracing.values(model), forward.masks(model, passes, rate, seed), len(arrays[0])
    if rows == 0:
        return [reduce(np.empty((passes, 0, 1 if forward.regression else max(2, forward.width)), np.float32))]
    fast = thinned(model, forward) if rows >= THINNING_PAYS_FROM else None
    if fast is None:
        sampled = forward.sampled
        return in_chunks(lambda x: reduce(sampled(weights, x, *masks).numpy()), arrays, forward.chunk_rows(passes))

    head, most = fast.head(weights, *masks), int(np.clip(math.ceil(rows / 2), SHARING_PAYS_FROM, THINNED_CHUNK))
    cores = CORES if rows <= most else 1  # for the trunk, unless the chunks already share the cores

    def two_stages(x: list[np.ndarray]) -> R:
        return reduce(head(_run(fast.trunk, model, x, forward.chunk_rows(1), cores)))

    with THREADS.limit(limits=1, user_api="blas"):
        return in_chunks(two_stages, arrays, most)


def sample(
    model: Models, X: Any, passes: int = 100, rate: float | None = None, seed: int = 0, task: str | None = None
) -> np.ndarray:
    """Probabilities from `passes` thinned networks: (passes, rows, classes). For regression, values: (passes, rows, 1).

    `rate=None` takes the layers' own rates. A list of models is an ensemble, and each gives one pass, without dropout.
    One linear output counts as regression, unless the model was compiled with cross-entropy or `task` says otherwise.
    """
    return np.concatenate(_reduced(lambda samples: samples, model, X, passes, rate, seed, task), axis=1)


def uncertainty(
    model: Models, X: Any, passes: int = 100, rate: float | None = None, seed: int = 0, task: str | None = None
) -> pd.DataFrame:
    """`quantify(sample(...))`, chunk by chunk, so that the samples of all rows are never held at once."""
    chunks = _reduced(measure, model, X, passes, rate, seed, task)
    return pd.DataFrame(joined(chunks), index=X.index if isinstance(X, pd.DataFrame) else None, copy=False)

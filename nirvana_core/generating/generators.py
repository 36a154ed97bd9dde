"""Inputs that a classifier is uncertain about, each within a budget of noise from a real one."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.metrics import euclidean_distances

from nirvana_core.errors import InputError, check_known, checked_seed
from nirvana_core.generating import gradients, nsga2
from nirvana_core.generating.request import Request, check_not_negative
from nirvana_core.generating.target import Target, is_movable, norms, side_by_side
from nirvana_core.mc_dropout.inputs import as_arrays
from nirvana_core.mc_dropout.sampling import uncertainty

MOST_KERNELS = 2000
DENSITY_STEPS = 5
CHUNK_ROWS = 1024


class Settings(NamedTuple):
    """What a generator is told besides its target."""

    seed: int
    alpha: float
    beta: float


def _away_from_other_rows(target: Target, settings: Settings) -> np.ndarray:
    """Down the slope of a Gaussian kernel density of the other rows. Its bandwidth is their usual spacing."""
    flat = side_by_side([array for array in target.inputs if is_movable(array)]).astype(float)
    kernels = np.unique(flat[np.random.default_rng(settings.seed).permutation(len(flat))[:MOST_KERNELS]], axis=0)
    if len(kernels) < 2:
        raise InputError("The kde method estimates a density from X, so it needs at least two different rows.")
    squared_spacing = np.median(np.sort(euclidean_distances(kernels, squared=True), axis=1)[:, 1])
    noise = target.no_noise()
    for start in range(0, len(flat), CHUNK_ROWS):
        rows = np.arange(start, min(start + CHUNK_ROWS, len(flat)))
        limits = target.limits.take(rows)
        is_own_kernel = euclidean_distances(flat[rows], kernels, squared=True) < 1e-6 * squared_spacing
        for _ in range(DENSITY_STEPS):
            moved = flat[rows] + noise[rows]
            closeness = -euclidean_distances(moved, kernels, squared=True) / (2 * squared_spacing)
            pull = softmax(np.where(is_own_kernel, -1e300, closeness), axis=1)
            away = (moved - pull @ kernels).astype(np.float32)
            noise[rows] = limits.step(noise[rows], away, limits.epsilon / DENSITY_STEPS)
    return noise


def _by_chunk(target: Target, settings: Settings, search: Callable[[Target], np.ndarray]) -> np.ndarray:
    return np.concatenate([search(chunk) for chunk in target.chunks()])


def _picked_from_fronts(target: Target, settings: Settings, search: nsga2.Search) -> np.ndarray:
    fronts = nsga2.fronts(target, search, settings.seed)
    return np.stack([front.picked(search, settings.alpha, settings.beta) for front in fronts])


def _random(target: Target, settings: Settings) -> np.ndarray:
    directions = np.random.default_rng(settings.seed).standard_normal((len(target), target.values), np.float32)
    return target.limits.step(target.no_noise(), directions, target.epsilon)


# Each generator returns noise that the target's limits allow.
METHODS: dict[str, Callable[[Target, Settings], np.ndarray]] = {
    "gradient": partial(_by_chunk, search=gradients.most_uncertain),
    "nsga2": partial(_picked_from_fronts, search=nsga2.SEEDED),
    "nsga2-plain": partial(_picked_from_fronts, search=nsga2.PLAIN),
    "kde": _away_from_other_rows,
    "attack": partial(_by_chunk, search=gradients.attack),
    "random": _random,
}


def noise_by(method: str | nsga2.Search, target: Target, settings: Settings) -> np.ndarray:
    if isinstance(method, nsga2.Search):
        return _picked_from_fronts(target, settings, method)
    return METHODS[method](target, settings)


def checked_settings(method: str | nsga2.Search, methods: list[str], seed: int, alpha: float, beta: float) -> Settings:
    if not isinstance(method, nsga2.Search):
        check_known("method", method, methods)
    check_not_negative("alpha", alpha)
    check_not_negative("beta", beta)
    return Settings(checked_seed(seed), alpha, beta)


def generate(
    model: keras.Model,
    X: Any,
    y: Any,
    epsilon: float,
    method: str | nsga2.Search = "gradient",
    alpha: float = 0.6,
    beta: float = 0.6,
    seed: int = 0,
    *,
    bounds: Any = None,
    frozen: Any = None,
    per_point: float | None = None,
) -> Any:
    """Perturbed copies of the rows of X. The L2 norm of each row's noise is at most `epsilon`, in X's units.

    `y` holds class indices or one-hot rows, or is None if X is a dataset of batches with labels. The methods are:

    - `gradient` walks to where the model is most uncertain, which is usually the nearest decision boundary.
    - `nsga2` searches for high uncertainty, little noise and a wrong class, and weighs the first by `alpha` and the
      last by `beta`. It starts along a gradient attack. `nsga2-plain` starts at random, and needs no gradient. A
      `generating.Search` is such a search with your own objectives, algorithm or pick.
    - `kde` moves each row away from the others.
    - For comparison, `attack` aims at the most wrong answer, and `random` spends the budget in a random direction.

    `bounds` is (low, high), each a number or an array in the shape of a row. `frozen` is a mask of the values to leave
    as they are, or a list of a DataFrame's columns; by default, those of its columns that hold booleans or categories.
    `per_point` caps the distance that any one point of X, (rows, points, coordinates), may move.

    For a model with several inputs, X and the result are a dict or a list, as may be `bounds` and `frozen`. The inputs
    share the budget, and integer inputs stay as they are. A warning counts any rows that come back unchanged.
    """
    settings = checked_settings(method, list(METHODS), seed, alpha, beta)
    request = Request(model, X, y, epsilon, bounds, frozen, per_point, settings.seed)
    if epsilon == 0 or not len(request.target):
        return request.perturbed(request.target.no_noise())[0]
    perturbed, changed = request.perturbed(noise_by(method, request.target, settings))
    if not changed.all():
        warnings.warn(
            f"{(~changed).sum()} of {len(changed)} rows come back unchanged: the method found no better input within "
            "the limits. The model may have no gradient there, or epsilon may be too small for the precision of X.",
            stacklevel=2,
        )
    return perturbed


def _movable_values(model: keras.Model, X: Any) -> np.ndarray:
    return side_by_side([array for array in as_arrays(model, X) if is_movable(array)])


def compare(model: keras.Model, X: Any, y: Any, perturbed: Any, passes: int = 100, seed: int = 0) -> pd.DataFrame:
    """One row per generated input: its label, its noise's norm, and the prediction and uncertainty before and after."""
    noise = _movable_values(model, perturbed) - _movable_values(model, X)
    columns = {"label": y, "noise_norm": norms(noise)[:, 0]}
    for when, rows in (("before", X), ("after", perturbed)):
        table = uncertainty(model, rows, passes, seed=seed, task="classification")
        for name in ("prediction", "variance", "entropy"):
            columns[f"{name}_{when}"] = table[name].to_numpy()
    return pd.DataFrame(columns)

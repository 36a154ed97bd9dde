"""Inputs that a classifier is uncertain about, each within a budget of noise from a real one."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.metrics import euclidean_distances

from nirvana.errors import InputError, suggest
from nirvana.generating import boundary, nsga2
from nirvana.mc_dropout.forward import prepare
from nirvana.mc_dropout.sampling import uncertainty

KERNELS = 2000
KDE_STEPS = 5


def _gradient(model: keras.Model, X: np.ndarray, y: np.ndarray, epsilon: float, seed: int, **_: float) -> np.ndarray:
    return boundary.walk(prepare(model, X, "classification")[0], model, X, y, epsilon, seed, across=False)


def attack(model: keras.Model, X: np.ndarray, y: np.ndarray, epsilon: float, steps: int = 10, **_: float) -> np.ndarray:
    """The noise that makes the answer most wrong, by projected gradient descent on the true class's margin."""
    return boundary.walk(prepare(model, X, "classification")[0], model, X, y, epsilon, 0, across=True, steps=steps)


def _nsga2(
    model: keras.Model, X: np.ndarray, y: np.ndarray, epsilon: float, seed: int, alpha: float, beta: float
) -> np.ndarray:
    return np.stack(
        [nsga2.front(model, x, label, epsilon, seed).pick(alpha, beta) for x, label in zip(X, y, strict=True)]
    )


def _kde(model: keras.Model, X: np.ndarray, y: np.ndarray, epsilon: float, seed: int, **_: float) -> np.ndarray:
    """Down the slope of a Gaussian kernel density of the other rows. Its bandwidth is their usual spacing."""
    flat = X.reshape(len(X), -1).astype(float)
    kernels = np.unique(flat[np.random.default_rng(seed).permutation(len(X))[:KERNELS]], axis=0)
    if len(kernels) < 2:
        raise InputError("The kde method estimates a density from X, so it needs at least two different rows.")
    bandwidth = np.median(np.sort(euclidean_distances(kernels, squared=True), axis=1)[:, 1])
    noise = np.zeros_like(flat)
    for rows in np.array_split(np.arange(len(X)), -(-len(X) // 1024)):
        own = euclidean_distances(flat[rows], kernels, squared=True) < 1e-6 * bandwidth
        for _step in range(KDE_STEPS):
            moved = flat[rows] + noise[rows]
            pull = softmax(
                np.where(own, -1e300, -euclidean_distances(moved, kernels, squared=True) / (2 * bandwidth)), axis=1
            )
            noise[rows] += with_length(moved - pull @ kernels, epsilon / KDE_STEPS)
    return noise.reshape(X.shape)


def _random(model: keras.Model, X: np.ndarray, y: np.ndarray, epsilon: float, seed: int, **_: float) -> np.ndarray:
    return with_length(np.random.default_rng(seed).standard_normal(X.shape, np.float32), epsilon)


METHODS: dict[str, Callable[..., np.ndarray]] = {
    "gradient": _gradient,
    "nsga2": _nsga2,
    "kde": _kde,
    "attack": attack,
    "random": _random,
}


def lengths(noise: np.ndarray) -> np.ndarray:
    """Each row's L2 norm."""
    return np.linalg.norm(noise.reshape(len(noise), -1), axis=1)


def with_length(noise: np.ndarray, length: float | np.ndarray) -> np.ndarray:
    return (noise.T * (length / np.maximum(lengths(noise), 1e-30))).T


def generate(
    model: keras.Model,
    X: Any,
    y: Any,
    epsilon: float,
    method: str = "gradient",
    alpha: float = 0.6,
    beta: float = 0.6,
    seed: int = 0,
) -> np.ndarray:
    """Perturbed copies of X. The L2 norm of each row's noise is at most `epsilon`, in X's units.

    `gradient` walks to the nearest decision boundary. `nsga2` searches, and weighs uncertainty by `alpha` and a wrong
    class by `beta`. `kde` moves away from the other rows. For comparison, `attack` aims at the most wrong answer, and
    `random` spends the budget in a random direction. `y` holds each row's class as its place among the outputs.
    """
    if method not in METHODS:
        raise InputError(f'There is no method "{method}". {suggest(method, METHODS, "The methods")}')
    if not 0 <= epsilon < np.inf:
        raise InputError(f"epsilon is a length in X's units, so it must be 0 or more, not {epsilon}.")
    forward, (rows,) = prepare(model, X, "classification")
    X, y = np.asarray(X), np.asarray(y)
    X, y = (
        X if X.dtype == np.float32 else X.astype(float),
        y.argmax(axis=1) if y.ndim == 2 and y.shape[1] > 1 else y.ravel(),
    )
    if len(y) != len(X) or not np.isin(y, range(max(2, forward.width))).all():
        raise InputError(
            f"y must give each of the {len(X)} rows its class, as a place among the model's outputs from 0."
        )
    if not epsilon or not len(X):
        return X.copy()
    noise = METHODS[method](model, rows, y.astype(np.int64), epsilon, seed=seed, alpha=alpha, beta=beta).astype(X.dtype)
    for shrink in 2.0 ** np.arange(-20, 1):  # rounding the sum can overshoot the budget
        over = lengths((X + noise).astype(float) - X) > epsilon * (1 - 1e-6)
        if not over.any():
            break
        noise[over] *= 1 - shrink
    return X + noise


def compare(
    model: keras.Model, X: np.ndarray, y: np.ndarray, perturbed: np.ndarray, passes: int = 100, seed: int = 0
) -> pd.DataFrame:
    """One row per generated input: its label, its noise's norm, and the prediction and uncertainty before and after."""
    columns = {"label": y, "noise_norm": lengths(perturbed - X)}
    for when, rows in (("before", X), ("after", perturbed)):
        table = uncertainty(model, rows, passes, seed=seed, task="classification")
        columns |= {f"{name}_{when}": table[name].to_numpy() for name in ("prediction", "variance", "entropy")}
    return pd.DataFrame(columns)

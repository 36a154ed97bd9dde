"""How robust a classifier is at each row: the least noise with which an attack makes its answer wrong."""

from typing import Any

import keras
import numpy as np

from nirvana.generating import arguments, gradients
from nirvana.generating.limits import norms
from nirvana.generating.target import Target

STEPS = 24
BISECTIONS = 5


def _shortened(target: Target, noise: np.ndarray) -> np.ndarray:
    """The norm to which noise that makes the answer wrong can be shortened, with the answer still wrong. (rows,)."""
    too_little, enough = np.zeros((len(noise), 1), np.float32), np.ones((len(noise), 1), np.float32)
    for _ in range(BISECTIONS):
        middle = (too_little + enough) / 2
        wrong = target.is_wrong(middle * noise)[:, None]
        too_little, enough = np.where(wrong, too_little, middle), np.where(wrong, middle, enough)
    return (enough * norms(noise))[:, 0]


def _improved(target: Target, distances: np.ndarray, start: np.ndarray, steps: int) -> np.ndarray:
    """`distances` after one more attack. A row leaves it once it flips, or the budget passes its known distance."""
    distances, rows = distances.copy(), np.flatnonzero(distances > 0)
    noise = start[rows]
    for step in range(1, steps + 2):
        if not len(rows):
            break
        attacked = target.take(rows)
        margin, gradient = attacked.margin_and_gradient(noise)
        flipped = margin < 0
        if flipped.any():
            found = _shortened(attacked.take(flipped), noise[flipped])
            distances[rows[flipped]] = np.minimum(distances[rows[flipped]], found)
        can_improve = ~flipped & (distances[rows] > attacked.epsilon[:, 0] * (step - 1) / steps)
        noise = gradients.widening_step(attacked, noise, gradient, step, steps)[can_improve]
        rows = rows[can_improve]
    return distances


def _distances(target: Target, restarts: int, steps: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    distances = np.where(target.is_wrong(target.no_noise()), 0, np.inf)
    distances = _improved(target, distances, target.no_noise(), steps)
    for _ in range(restarts):
        distances = _improved(target, distances, gradients.random_start(target, rng), steps)
    return distances


def distance_to_flip(
    model: keras.Model,
    X: Any,
    y: Any,
    epsilon: float,
    *,
    bounds: Any = None,
    frozen: Any = None,
    per_point: float | None = None,
    restarts: int = 1,
    steps: int = STEPS,
    seed: int = 0,
) -> np.ndarray:
    """For each row, the L2 norm of the least noise found that makes the model's own prediction wrong. (rows,).

    It is 0 for a row that is wrong already, and infinite where no noise within `epsilon` was found. So the accuracy
    under attack at any budget up to `epsilon` is `(distances > budget).mean()`. The attack is projected gradient
    descent with a budget that grows over `steps` steps, from no noise and then from `restarts` random starts. A
    stronger attack may find less, so the distances are upper bounds. The limits are those of `generate`.
    """
    arguments.check_whole_number("restarts", restarts, least=0)
    arguments.check_whole_number("steps", steps, least=1)
    seed = arguments.checked_seed(seed)
    target = arguments.Request(model, X, y, epsilon, bounds, frozen, per_point, seed).target
    if not len(target):
        return np.empty(0)
    arguments.check_has_gradient(target)
    return np.concatenate([_distances(chunk, restarts, steps, seed) for chunk in target.chunks()])

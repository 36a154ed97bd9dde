"""Noise that follows a classifier's gradient: to where it is most uncertain, or to a wrong answer."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from nirvana_core.errors import check_whole_number, checked_seed
from nirvana_core.generating import request
from nirvana_core.generating.target import Target, norms, unit_length

STEPS = 10
CLIMBING_STEPS = 5
ENOUGH_GAIN = 1.1  # A row whose uncertainty the boundary raises by less than this factor is searched further.
START_LENGTH = 0.1  # of a random start, as a share of the budget
WIDENING_STEPS = 24
BISECTIONS = 5


class _Best:
    """Keeps, for each row, the noise with the highest score so far."""

    def __init__(self, noise: np.ndarray, score: np.ndarray) -> None:
        self.noise, self.score = noise.copy(), score.copy()

    def offer(self, noise: np.ndarray, score: np.ndarray) -> None:
        better = score > self.score
        self.noise[better], self.score[better] = noise[better], score[better]


def random_start(target: Target, rng: np.random.Generator) -> np.ndarray:
    """A little noise to start from. All rows share its direction, so that no row's result depends on the others."""
    direction = unit_length(rng.standard_normal((1, target.values), np.float32))
    return target.limits.project(START_LENGTH * target.epsilon * direction)


def _walk_to_boundary(target: Target, uncertainty_before: np.ndarray) -> _Best:
    """Newton's steps towards a margin of 0 between the predicted class and the next."""
    target, noise = target.as_predicted(), target.no_noise()
    best, longest = _Best(noise, uncertainty_before), target.epsilon / 3
    for _ in range(STEPS):
        margin, gradient = target.margin_and_gradient(noise)
        downhill = target.limits.usable_part(-np.sign(margin)[:, None] * gradient, noise)
        length = np.minimum(np.abs(margin)[:, None] / np.maximum(norms(downhill), 1e-20), longest)
        noise = target.limits.project(noise + length * unit_length(downhill))
        best.offer(noise, target.uncertainty_and_lead(noise)[0])
    return best


def _climb_uncertainty(target: Target, noise: np.ndarray) -> np.ndarray:
    """Gradient ascent on the uncertainty itself, in steps that halve after each one that overshoots."""
    uncertainty, gradient = target.uncertainty_and_gradient(noise)
    length = target.epsilon / 3
    for _ in range(CLIMBING_STEPS):
        tried = target.limits.step(noise, gradient, length)
        uncertainty_there, gradient_there = target.uncertainty_and_gradient(tried)
        better = (uncertainty_there > uncertainty)[:, None]
        noise, gradient = np.where(better, tried, noise), np.where(better, gradient_there, gradient)
        uncertainty, length = np.maximum(uncertainty, uncertainty_there), np.where(better, length, length / 2)
    return noise


def most_uncertain(target: Target) -> np.ndarray:
    """The noise at the most uncertain step on the way to the nearest decision boundary.

    Dropout's variance usually peaks there. Where it does not, as in a recurrent network whose inputs are dropped, the
    search goes on up the gradient of the variance, which costs more for each step.
    """
    before = target.uncertainty_and_lead(target.no_noise())[0]
    best = _walk_to_boundary(target, before)
    gained_little = best.score < ENOUGH_GAIN * before
    if target.classifier.masks and gained_little.any():
        best.noise[gained_little] = _climb_uncertainty(target.take(gained_little), best.noise[gained_little])
    return best.noise


def _step_length(target: Target, step: int, steps: int) -> np.ndarray:
    """Steps that shrink evenly, and together are long enough to reach the edge of the budget and move along it."""
    return target.epsilon * np.float32(2.6 / steps * (1 - step / (steps + 1)))


def attack(target: Target, start: np.ndarray | None = None, steps: int = STEPS) -> np.ndarray:
    """The noise that makes the answer most wrong, by projected gradient descent (PGD) on the true class's margin."""
    noise = target.no_noise() if start is None else start
    margin, gradient = target.margin_and_gradient(noise)
    best = _Best(noise, -margin)
    for step in range(steps):
        noise = target.limits.step(noise, -gradient, _step_length(target, step, steps))
        margin, gradient = target.margin_and_gradient(noise)
        best.offer(noise, -margin)
    return best.noise


def attack_until_wrong(target: Target, start: np.ndarray, steps: int) -> np.ndarray:
    """The same attack, but each row stops at the first step that makes its answer wrong."""
    noise, rows = start.copy(), np.arange(len(target))
    for step in range(steps):
        margin, gradient = target.take(rows).margin_and_gradient(noise[rows])
        rows, gradient = rows[margin > 0], gradient[margin > 0]
        if not len(rows):
            break
        still_right = target.take(rows)
        noise[rows] = still_right.limits.step(noise[rows], -gradient, _step_length(still_right, step, steps))
    return noise


def widening_step(target: Target, noise: np.ndarray, gradient: np.ndarray, step: int, steps: int) -> np.ndarray:
    """Step number `step`, from 1, of an attack whose budget grows evenly to the full one in `steps` steps."""
    budget = target.epsilon * np.float32(step / steps)
    return target.with_budget(budget).limits.step(noise, -gradient, 0.3 * budget + target.epsilon / steps)


def widening_attack(target: Target, steps: int) -> Iterator[np.ndarray]:
    """The noise after each step of such an attack: a strong attack at each of `steps` budgets."""
    noise = target.no_noise()
    for step in range(1, steps + 1):
        _, gradient = target.margin_and_gradient(noise)
        noise = widening_step(target, noise, gradient, step, steps)
        yield noise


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
        noise = widening_step(attacked, noise, gradient, step, steps)[can_improve]
        rows = rows[can_improve]
    return distances


def _distances(target: Target, restarts: int, steps: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    distances = np.where(target.is_wrong(target.no_noise()), 0, np.inf)
    distances = _improved(target, distances, target.no_noise(), steps)
    for _ in range(restarts):
        distances = _improved(target, distances, random_start(target, rng), steps)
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
    steps: int = WIDENING_STEPS,
    seed: int = 0,
) -> np.ndarray:
    """For each row, the L2 norm of the least noise found that makes the model's own prediction wrong. (rows,).

    It is 0 for a row that is wrong already, and infinite where no noise within `epsilon` was found. So the accuracy
    under attack at any budget up to `epsilon` is `(distances > budget).mean()`. The attack is projected gradient
    descent with a budget that grows over `steps` steps, from no noise and then from `restarts` random starts. A
    stronger attack may find less, so the distances are upper bounds. The limits are those of `generate`.
    """
    check_whole_number("restarts", restarts, least=0)
    check_whole_number("steps", steps, least=1)
    seed = checked_seed(seed)
    target = request.Request(model, X, y, epsilon, bounds, frozen, per_point, seed).target
    if not len(target):
        return np.empty(0)
    request.check_has_gradient(target)
    return np.concatenate([_distances(chunk, restarts, steps, seed) for chunk in target.chunks()])

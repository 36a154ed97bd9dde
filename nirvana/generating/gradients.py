"""Noise that follows a classifier's gradient: to where it is most uncertain, or to a wrong answer."""

from collections.abc import Iterator

import numpy as np

from nirvana.generating.limits import norms, unit_length
from nirvana.generating.target import Target

STEPS = 10
CLIMBING_STEPS = 5
ENOUGH_GAIN = 1.1  # A row whose uncertainty the boundary raises by less than this factor is searched further.
START_LENGTH = 0.1  # of a random start, as a share of the budget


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

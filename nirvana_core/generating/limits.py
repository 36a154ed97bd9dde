"""How far each row may be moved: a budget for the norm of its noise, bounds on its values, and a cap for each point."""

from dataclasses import dataclass, replace

import numpy as np


def norms(noise: np.ndarray) -> np.ndarray:
    """The L2 norm of each row. (rows, values) -> (rows, 1)."""
    return np.sqrt(np.einsum("ij,ij->i", noise, noise))[:, None]


def _point_norms(points: np.ndarray) -> np.ndarray:
    """(rows, points, coordinates) -> (rows, points)."""
    return np.sqrt(np.einsum("ijk,ijk->ij", points, points))


def unit_length(noise: np.ndarray) -> np.ndarray:
    """Each row scaled to a norm of 1. A row of zeros stays as it is."""
    # The gradient of a saturated network can be so small that its square is 0 in float32.
    noise = noise / np.maximum(np.abs(noise).max(axis=1, keepdims=True), 1e-37)
    return noise / np.maximum(norms(noise), 1)


@dataclass(frozen=True)
class Cloud:
    """The columns of the noise that belong to one point cloud, and how many coordinates make a point."""

    columns: slice
    coordinates: int

    def points(self, noise: np.ndarray) -> np.ndarray:
        """A view of these columns, of shape (rows, points, coordinates)."""
        values = noise[:, self.columns]
        return values.reshape(len(values), values.shape[1] // self.coordinates, self.coordinates)


@dataclass(frozen=True)
class Limits:
    """The noise that is allowed for some rows. Noise is always flat here: (rows, values).

    No noise at all is always allowed, and so is any allowed noise once it is shortened.
    """

    epsilon: np.ndarray  # (rows, 1): the largest norm
    low: np.ndarray | None = None  # (rows, values): the least noise in each value, which is 0 if it is frozen
    high: np.ndarray | None = None
    per_point: float | None = None
    clouds: tuple[Cloud, ...] = ()

    def take(self, rows: np.ndarray) -> "Limits":
        if self.low is None or self.high is None:
            return replace(self, epsilon=self.epsilon[rows])
        return replace(self, epsilon=self.epsilon[rows], low=self.low[rows], high=self.high[rows])

    def project(self, noise: np.ndarray) -> np.ndarray:
        """The noise, cut back to the bounds and to the cap on each point, and then shortened to the budget."""
        noise = noise.copy() if self.low is None else np.clip(noise, self.low, self.high)
        for cloud in self.clouds:
            points = cloud.points(noise)
            moves = _point_norms(points)
            too_far = moves > self.per_point
            points[too_far] *= (self.per_point / moves[too_far])[:, None]
        noise *= np.minimum(1, self.epsilon / np.maximum(norms(noise), 1e-30))
        return noise

    def nearly_exceeded_by(self, noise: np.ndarray) -> np.ndarray:
        """Whether each row is over the budget or the cap, or so near it that a check in float32 might say so."""
        over = norms(noise)[:, 0] > self.epsilon[:, 0] * (1 - 1e-6)
        for cloud in self.clouds:
            over |= (_point_norms(cloud.points(noise)) / self.per_point > 1 - 1e-6).any(axis=1)
        return over

    def usable_part(self, direction: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """`direction` without whatever only pushes `noise` against a bound or a cap that it has already reached.

        Otherwise a steep slope in a frozen value would use up the whole length of a step.
        """
        direction = direction.copy()
        if self.low is not None and self.high is not None:
            # Shortening to the budget pulls a value slightly back from its bound, so nearly there counts as there.
            at_low, at_high = noise <= 0.95 * self.low, noise >= 0.95 * self.high
            direction[np.where(direction < 0, at_low, at_high)] = 0
        for cloud in self.clouds:
            points, pushes = cloud.points(noise), cloud.points(direction)
            moves = _point_norms(points)
            at_cap = moves / self.per_point > 0.95
            outward = points[at_cap] / moves[at_cap][:, None]
            pushes[at_cap] -= outward * np.maximum((pushes[at_cap] * outward).sum(axis=1, keepdims=True), 0)
        return direction

    def step(self, noise: np.ndarray, direction: np.ndarray, length: np.ndarray) -> np.ndarray:
        """The allowed noise after a step of `length`, (rows, 1), along `direction`."""
        return self.project(noise + length * unit_length(self.usable_part(direction, noise)))

"""Whether new rows, one by one or as a whole, are unlike those that the validator was calibrated on."""

import numpy as np
from scipy.stats import ks_2samp

MOST_ROWS = 5000
FEWEST_ROWS = 20
SMALLEST_SHIFT = 0.1  # in Kolmogorov-Smirnov distance


def thinned_out(rows: np.ndarray) -> np.ndarray:
    return rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:MOST_ROWS])]


def _shift(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    result = ks_2samp(a, b, axis=0, method="asymp")
    return result.statistic, result.pvalue


class Reference:
    """From the calibration rows' places and their distances to the training rows. `stretches` orders dependent rows."""

    def __init__(self, Z: np.ndarray, distance: np.ndarray, stretches: np.ndarray | None) -> None:
        self.far = max(2 * float(np.quantile(distance, 0.99)), 3)
        self.usual = float(np.median(distance))
        self.rows = thinned_out(
            self.columns(Z, distance)[slice(None) if stretches is None else np.argsort(stretches, kind="stable")]
        )
        self.allowed = np.full(self.rows.shape[1], SMALLEST_SHIFT)
        if stretches is not None and len(self.rows) >= FEWEST_ROWS:  # dependent rows differ that much without any drift
            for stretch in np.array_split(self.rows, 5):
                self.allowed = np.maximum(self.allowed, _shift(stretch, self.rows)[0])

    def columns(self, Z: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """What is compared. Being nearer to the training rows than usual is no drift."""
        return np.column_stack([Z, np.maximum(distance, self.usual)]).astype(np.float32)

    def drifted(self, columns: np.ndarray) -> list[int]:
        """The places of the columns whose distribution has moved, the most moved first."""
        if len(columns) < FEWEST_ROWS:
            return []
        shift, p_value = _shift(thinned_out(columns), self.rows)
        moved = (shift > self.allowed) & (p_value < 0.001 / len(shift))
        return [int(column) for column in np.argsort(-shift) if moved[column]]

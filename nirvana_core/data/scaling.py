"""From a table's typed columns to a network's inputs."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

CELLS_AT_ONCE = 2_000_000  # large tables are worked on in pieces, so that no whole copy is made
LARGEST_INPUT = 1e12  # even a wild value must not overflow a network
WILD = 10  # a reading is wild if it lies this many times the usual range of its column outside that range


def encode(features: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Numbers as they are and one indicator for each category, in column order, and which of these are indicators."""
    is_category = [isinstance(dtype, pd.CategoricalDtype) for dtype in features.dtypes]
    widths = [len(dtype.categories) if isinstance(dtype, pd.CategoricalDtype) else 1 for dtype in features.dtypes]
    X = np.zeros((len(features), sum(widths)))
    for (_, column), start in zip(features.items(), np.cumsum([0, *widths]), strict=False):
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes = column.cat.codes.to_numpy().astype(int)
            X[np.flatnonzero(codes >= 0), start + codes[codes >= 0]] = 1
        else:
            X[:, start] = column.to_numpy(float)
    return X, np.repeat(is_category, widths)


@dataclass(frozen=True)
class Scaling:
    """(x - offset) / spread for the `kept` columns, within plus and minus `limit`, with `fill` for missing values."""

    fill: np.ndarray
    offset: np.ndarray
    spread: np.ndarray
    kept: np.ndarray
    limit: np.ndarray = field(default_factory=lambda: np.array(LARGEST_INPUT))  # one for all columns, or one for each

    @classmethod
    def fit(
        cls,
        X: np.ndarray,
        method: str,
        indicators: np.ndarray | None = None,
        correlation: float | None = None,
        clip_outliers: bool = False,
    ) -> Scaling:
        """`method` is "standard", "minmax" or "none". Indicators are never scaled.

        Given a `correlation`, constant columns are dropped, and each that correlates more with an earlier one.
        With `clip_outliers`, a few outliers do not squash the rest of their column: they are left out of its offset
        and spread, and clipped. That is wrong for a model that was trained on plainly scaled inputs.
        """
        step = max(1, CELLS_AT_ONCE // len(X))
        pieces = [
            _statistics(X[:, start : start + step], method, clip_outliers) for start in range(0, X.shape[1], step)
        ]
        fill, offset, spread, limit = np.concatenate(pieces, axis=1)
        varies = spread > 0
        scaled = np.full(X.shape[1], method != "none")
        if indicators is not None:
            scaled &= ~indicators
        scaling = cls(
            fill,
            offset=np.where(scaled, offset, 0),
            spread=np.where(scaled & varies, spread, 1),
            kept=np.arange(X.shape[1]),
            limit=np.where(scaled, limit, LARGEST_INPUT),
        )
        if correlation is None or not varies.any():
            return scaling
        kept = np.flatnonzero(varies)[_uncorrelated(scaling(X)[:, varies], correlation)]
        return cls(fill, scaling.offset, scaling.spread, kept, scaling.limit)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """(rows, columns) -> (rows, kept columns) as float32."""
        result = np.empty((len(X), len(self.kept)), np.float32)
        step = max(1, CELLS_AT_ONCE // X.shape[1])
        for start in range(0, len(X), step):
            rows = X[start : start + step]
            scaled = (np.where(np.isnan(rows), self.fill, rows) - self.offset) / self.spread
            result[start : start + step] = scaled.clip(-self.limit, self.limit)[:, self.kept]
        return result


def _statistics(X: np.ndarray, method: str, clip_outliers: bool) -> np.ndarray:
    """(4, columns): the fill, offset, spread and limit of each column. The spread of a constant column is 0."""
    with warnings.catch_warnings(action="ignore"):  # a column may be empty in these rows
        fill = np.nan_to_num(np.nanmedian(X, axis=0))
    X = np.where(np.isnan(X), fill, X)
    has_wild, reach = np.zeros(X.shape[1], bool), np.zeros(X.shape[1])
    if clip_outliers:
        low, high = np.quantile(X, [0.005, 0.995], axis=0)
        reach = WILD * (high - low)
        is_wild = ((low - reach > X) | (high + reach < X)) & (reach > 0)
        has_wild = is_wild.any(axis=0)
        X = np.where(is_wild, fill, X)
    extent = np.ptp(X, axis=0)
    if method == "minmax":
        offset, spread = X.min(axis=0), extent
    else:
        offset, spread = X.mean(axis=0), np.where(extent > 0, X.std(axis=0), 0)
    limit = np.full(X.shape[1], LARGEST_INPUT)
    has_wild &= spread > 0
    limit[has_wild] = (extent + reach)[has_wild] / spread[has_wild]
    return np.array([fill, offset, spread, limit])


def _uncorrelated(X: np.ndarray, most: float) -> list[int]:
    """The columns that correlate at most this much with any earlier one of them."""
    too_alike = np.abs(np.atleast_2d(np.corrcoef(X, rowvar=False))) > most
    chosen: list[int] = []
    for column in range(len(too_alike)):
        if not too_alike[column, chosen].any():
            chosen.append(column)
    return chosen

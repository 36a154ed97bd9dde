"""From a table's typed columns to a network's inputs."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd


def encode(features: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Numbers as they are and one indicator per category, in column order, with which of them are indicators."""
    blocks = [
        column.cat.codes.to_numpy()[:, None] == np.arange(len(column.cat.categories))
        if isinstance(column.dtype, pd.CategoricalDtype)
        else column.to_numpy()[:, None]
        for _, column in features.items()
    ]
    indicators = np.concatenate([np.full(block.shape[1], block.dtype == bool) for block in blocks])
    return np.hstack(blocks, dtype=np.float64), indicators


@dataclass(frozen=True)
class Scaling:
    """(x - offset) / spread for the kept columns, with `fill` in place of missing values."""

    fill: np.ndarray
    offset: np.ndarray
    spread: np.ndarray
    kept: np.ndarray

    @classmethod
    def fit(
        cls, X: np.ndarray, method: str, indicators: np.ndarray | None = None, correlation: float | None = None
    ) -> "Scaling":
        """Given a `correlation`, drop constant columns and each that correlates more than that with an earlier one."""
        with warnings.catch_warnings(action="ignore"):  # a column may be empty in these rows
            fill = np.nan_to_num(np.nanmedian(X, axis=0))
        X = np.where(np.isnan(X), fill, X)
        varies = np.ptp(X, axis=0) > 0
        offset, spread = (X.min(axis=0), np.ptp(X, axis=0)) if method == "minmax" else (X.mean(axis=0), X.std(axis=0))
        scaled = np.full(X.shape[1], method != "none") & (True if indicators is None else ~indicators)
        kept = list(range(X.shape[1]))
        if correlation is not None and varies.any():
            alike = np.abs(np.atleast_2d(np.corrcoef(X[:, varies], rowvar=False))) > correlation
            chosen: list[int] = []
            for column in range(len(alike)):
                if not alike[column, chosen].any():
                    chosen.append(column)
            kept = list(np.flatnonzero(varies)[chosen])
        return cls(fill, np.where(scaled, offset, 0), np.where(scaled & varies, spread, 1), np.array(kept))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        scaled = (np.where(np.isnan(X), self.fill, X) - self.offset) / self.spread
        return np.clip(scaled[:, self.kept], -1e12, 1e12).astype(np.float32)  # a wild value must not overflow a network

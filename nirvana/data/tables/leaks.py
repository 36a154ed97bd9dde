"""Input columns that give the label away."""

import numpy as np
import pandas as pd

from nirvana.data.tables.times import is_monotonic

SAMPLE_ROWS = 5_000


def _as_numbers(feature: pd.Series) -> np.ndarray:
    return feature.cat.codes.to_numpy() if feature.dtype == "category" else feature.fillna(np.inf).to_numpy()


def _roughness(labels: np.ndarray) -> float:
    """How much the label differs from one row to the next."""
    steps = np.diff(labels)
    return float(np.mean(steps**2) if labels.dtype.kind == "f" else np.count_nonzero(steps))


def predicts_label(feature: pd.Series, y: np.ndarray) -> bool:
    """Whether sorting by this column sorts the labels almost perfectly."""
    # The sample is in random order, which keeps the order of the file out of the ties.
    sample = np.random.default_rng(0).choice(len(y), min(len(y), SAMPLE_ROWS), replace=False)
    labels = y[sample]
    best = _roughness(np.sort(labels))
    by_column = _roughness(labels[_as_numbers(feature.iloc[sample]).argsort(kind="stable")])
    return by_column - best < 0.01 * (_roughness(labels) - best)


def is_label_recoded(feature: pd.Series, y: np.ndarray) -> bool:
    """Whether the column is the label under other names, or for regression in other units."""
    pairs = pd.DataFrame({"x": _as_numbers(feature), "y": y}).drop_duplicates()
    if y.dtype.kind != "f":
        return pairs.x.is_unique and pairs.y.is_unique
    # Any two measurements pair off one to one, so a copy must also keep the order.
    known = pairs[np.isfinite(pairs.x)].sort_values(["x", "y"])
    if len(known) <= 2 or known.x.nunique() <= 0.9 * pairs.y.nunique():
        return False
    return is_monotonic(known.y.to_numpy()) or abs(known.x.corr(known.y)) > 0.999999

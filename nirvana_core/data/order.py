"""When rows count as alike, and signs that they are in time order, as opposed to independent rows that were sorted."""

import numpy as np
import pandas as pd
from scipy import signal, stats

from nirvana_core.data import repeats
from nirvana_core.data.tables.gaps import FEW_VALUES

MOST_ROWS = 20_000  # that a test looks at
MOST_COLUMNS = 64
FALSE_ALARMS = 1e-4  # the chance that a test finds a sign in independent rows
# Correlations between rows. The more ways there are to come by one innocently, the higher it must be to count.
FAINTLY_ALIKE = 0.14
ALIKE = 0.2
CLEARLY_ALIKE = 0.4
NEARLY_EQUAL = 0.7
LONGEST_LAG = 24  # the log of several machines that take turns resembles itself only at a lag
FEWEST_LEVELS = 5  # of a coarse sensor
SHORTEST_REPLAY = 20  # rows


def _evenly_spaced(indices: np.ndarray, most: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, min(most, len(indices))).astype(int)]


def varied_columns(X: np.ndarray, fewest_values: int = FEW_VALUES + 1) -> np.ndarray:
    """The indices of the columns with this many distinct values, by default those that are measurements.

    Of very many such columns, as in an image, an even selection is enough.
    """
    rows = _evenly_spaced(np.arange(len(X)), 2_000)
    columns = _evenly_spaced(np.arange(X.shape[1]), 2_000)
    value_counts = pd.DataFrame(X[np.ix_(rows, columns)].astype(float)).nunique().to_numpy()
    return _evenly_spaced(columns[value_counts >= fewest_values], MOST_COLUMNS)


def standardised(values: pd.DataFrame) -> np.ndarray:
    """Columns of mean 0 and variance 1. Gaps and constant columns become 0."""
    return ((values - values.mean()) / values.std(ddof=0)).fillna(0).to_numpy()


def exceeds(correlations: np.ndarray, least: float, pairs: int) -> bool:
    """Whether the largest of these correlations, each over so many pairs of rows, is above `least` and chance."""
    if not np.size(correlations):
        return False
    chance = stats.norm.isf(FALSE_ALARMS / np.size(correlations)) / np.sqrt(pairs)
    return bool(np.max(correlations) > max(least, chance))


def neighbours_are_alike(X: np.ndarray, y: np.ndarray) -> bool:
    """Whether the columns of these distinct rows are autocorrelated, beyond what sorting them explains."""
    has_target = y.dtype.kind == "f" and len(np.unique(y)) > FEW_VALUES
    strata = np.zeros(len(y), int) if has_target else pd.factorize(y, use_na_sentinel=False)[0]
    table = pd.DataFrame(X[:, np.union1d(varied_columns(X), varied_columns(X, 2))].astype(float))
    value_counts = table.nunique()
    measurements, discrete = table.loc[:, value_counts > FEW_VALUES], table.loc[:, value_counts <= FEW_VALUES]
    strata, unsorted = _split_by_sorted_columns(discrete, strata)

    in_order = np.array([is_sorted(column, strata) for _, column in measurements.items()], bool)
    # A column that rises in equal steps is a clock or a counter, and nobody sorted by it.
    has_sort_key = bool((measurements.loc[:, in_order].diff().round(6).nunique() > 3).any())
    if has_sort_key and in_order.all() and len(in_order) > 2:
        return True  # no sorting puts several different measurements in order at once
    has_sort_key |= has_target and is_sorted(pd.Series(y), np.zeros(len(y), int))
    sensors = measurements.loc[:, ~in_order]
    if not (measurements.empty and _is_enumeration(discrete)):
        sensors = sensors.join(discrete[[name for name in unsorted if _is_coarse_sensor(discrete[name])]])
    if sensors.empty:
        return False

    residuals = standardised(_residuals(sensors.rank(), strata, degree=3 if has_sort_key else 0))
    lags = min(LONGEST_LAG, len(y) // 10 + 1)
    correlations = signal.fftconvolve(residuals, residuals[::-1], axes=0)[len(y) : len(y) + lags] / len(y)
    return (
        exceeds(correlations, CLEARLY_ALIKE, len(y))  # one sensor at one lag
        or exceeds(correlations.mean(axis=1), ALIKE, len(y))  # all sensors at one lag
        or exceeds(correlations.mean(axis=0), FAINTLY_ALIKE, len(y) * max(1, lags // 4))  # a slow sensor under noise
    )


def is_sorted(values: pd.Series, strata: np.ndarray) -> bool:
    """Whether the values only rise, or only fall, within each stratum."""
    steps = values.groupby(strata).diff().dropna()
    return bool((steps >= 0).all() or (steps <= 0).all())


def _split_by_sorted_columns(discrete: pd.DataFrame, strata: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Strata that each hold one value of the columns by which the rows were sorted, and the other columns' names."""
    unsorted = list(discrete.columns)
    while True:
        # Each value is then one run of rows. The indicator of a category in the middle goes from 0 to 1 and back.
        changes = discrete[unsorted].groupby(strata).diff().fillna(0).ne(0).groupby(strata).sum()
        values = discrete[unsorted].groupby(strata).nunique()
        keys = [name for name in unsorted if (changes[name] <= np.maximum(values[name] - 1, 2)).all()]
        if not keys:
            return strata, unsorted
        strata = discrete.groupby([strata, *keys], dropna=False).ngroup().to_numpy()
        unsorted = [name for name in unsorted if name not in keys]


def _is_enumeration(discrete: pd.DataFrame) -> bool:
    """Whether the rows list configurations: each differs from the one before in a few columns, but by any amount."""
    ranks = discrete.rank(method="dense").to_numpy()
    steps = np.abs(np.diff(ranks, axis=0))
    changes_little = np.median((steps > 0).sum(axis=1)) <= max(2, discrete.shape[1] / 3)
    # A clean, slow sensor moves one level at a time. A list goes back to a column's first value.
    return bool(changes_little and (steps > 1).sum() > 0.02 * (steps > 0).sum())


def _is_coarse_sensor(values: pd.Series) -> bool:
    """Not if its values take turns at a fixed pace, as a factor of a designed experiment does."""
    run_lengths = np.diff(np.flatnonzero(np.diff(values.to_numpy())))
    takes_turns = len(np.unique(run_lengths)) <= 1 and values.diff().nunique() <= 3
    return values.nunique() >= FEWEST_LEVELS and not takes_turns


def _residuals(ranks: pd.DataFrame, strata: np.ndarray, degree: int) -> pd.DataFrame:
    """What is left of each column when each stratum's mean, or its smooth trend from first row to last, is removed."""
    residuals = (ranks - ranks.groupby(strata).transform("mean")).fillna(0)
    if not degree:
        return residuals
    values = residuals.to_numpy(copy=True)
    for rows in ranks.groupby(strata).indices.values():
        powers = np.vander(np.linspace(-1, 1, len(rows)), degree + 1)
        values[rows] -= powers @ np.linalg.lstsq(powers, values[rows])[0]
    # A column that is nearly a function of the sort key leaves only the error of that fit, which is smooth.
    return pd.DataFrame(values * (values.var(axis=0) > 0.08 * ranks.var().to_numpy()))


def states_persist(copies: np.ndarray, y: np.ndarray) -> bool:
    """Whether rows stay the same for a while and come back later, as in a log of switches. Sorted rows never do.

    `copies` is equal for equal rows.
    """
    states = pd.DataFrame({"row": copies, "label": y}).groupby(["row", "label"], dropna=False).ngroup().to_numpy()
    stays = states[1:] == states[:-1]
    runs = len(states) - stays.sum()
    if runs < 3 * (states.max() + 1):
        return False
    # By chance, a row equals the one before it as often as it equals any row of its label.
    labels = pd.factorize(y, use_na_sentinel=False)[0]
    share_of_label = np.bincount(states)[states] / np.bincount(labels)[labels]
    chance = np.mean(share_of_label[1:] * (labels[1:] == labels[:-1]))
    if chance > 0.99:
        return False
    return exceeds((stays.mean() - chance) / (1 - chance), CLEARLY_ALIKE, len(stays))


def replayed_rows(X: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """Which rows of a log repeat an earlier stretch, as when two exports overlap. None if none do."""
    if not len(varied_columns(X)):
        return None  # switches may well go through the same sequence twice
    hashes = repeats.row_hashes(X) + pd.util.hash_array(y)
    is_new_reading = np.append(True, hashes[1:] != hashes[:-1])
    readings = hashes[is_new_reading]
    if not repeats.has_copied_rows(readings):
        return None
    # Single readings may recur in any log. A stretch is replayed where many in a row do.
    seen_before = pd.Series(readings).duplicated()
    stretch = (seen_before != seen_before.shift()).cumsum()
    replayed = (seen_before & (stretch.groupby(stretch).transform("size") >= SHORTEST_REPLAY)).to_numpy()
    return replayed[np.cumsum(is_new_reading) - 1] if replayed.any() else None

"""Signs that rows are not independent: order, groups, repeats, and overlap with the training rows.

A guarantee needs exchangeable rows. This module is the one place that decides whether rows may be taken as such.
Each test asks for an effect that is too large for chance, and large enough to matter. None can prove independence.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import signal, stats

from nirvana_core.data import repeats
from nirvana_core.data.tables.numbers import FEW_VALUES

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
FEWEST_GROUPS = 8
LIKE_A_LOG = "Neighbouring rows are alike, as in a log."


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


def group_column(
    X: np.ndarray, rows: np.ndarray, measured: np.ndarray, identifiers: Collection[int], ordered: bool
) -> int | None:
    """The column whose values name groups of rows, if there is one. Of several, the one with the largest groups.

    Only `rows` are looked at. `measured` and `identifiers` are the columns with many values and those that are named
    like a group. In `ordered` rows, a column whose groups run on into one another is a mere counter in a log.
    """
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(rows)[:MOST_ROWS])
    scores = standardised(pd.DataFrame(X[np.ix_(rows, measured)].astype(float)).rank())
    # The pixels of an image or the features of a network hold no identifier.
    candidates = range(X.shape[1]) if X.shape[1] <= 2_000 else identifiers
    found = {}
    for column in candidates:
        values, groups = np.unique(X[rows, column], return_inverse=True)
        if not FEWEST_GROUPS <= len(values) <= len(rows) / 1.5 or np.bincount(groups).max() > len(rows) / 3:
            continue
        in_runs = np.count_nonzero(np.diff(groups)) < len(values)
        is_named = column in identifiers
        if not (is_named or in_runs or len(values) > FEW_VALUES):
            continue  # a few values in no order are an ordinary category
        if not is_named and np.bincount(groups).max() > 15 * len(rows) / len(values):
            continue  # one value stands out, as zero does in a column of amounts
        others = scores[:, measured != column]
        if not others.size:
            is_group = is_named
        else:
            within, between = _likeness(others, groups, rng)
            continues_across_groups = ordered and between.mean() > within.mean() / 2 > ALIKE / 2
            least = ALIKE if in_runs or _look_like_codes(values) else NEARLY_EQUAL
            is_sign = exceeds((within - between).mean(), least, (len(rows) - len(values)) // 2 + 1)
            is_group = (is_named or is_sign) and not continues_across_groups
        if is_group:
            found[column] = (not is_named, len(values))
    return min(found, key=found.__getitem__, default=None)


def _look_like_codes(values: np.ndarray) -> bool:
    """Whether sorted, distinct values are numbered through, even if scaled since, or are long whole numbers."""
    steps = np.diff(values.astype(float))
    return bool(np.isclose(steps, steps.min(), rtol=0.01).mean() > 0.95 or (values[0] >= 1e4 and not (steps % 1).any()))


def _likeness(scores: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the correlation between rows of one group, and between rows of adjacent groups.

    Rows that share a rounded measurement are alike too, but no more than those with the next value. An identifier's
    next value says nothing.
    """
    order = np.lexsort((rng.random(len(groups)), groups))
    scores, groups = scores[order], groups[order]
    same = groups[1:] == groups[:-1]
    within = (scores[1:][same] * scores[:-1][same]).mean(axis=0)
    sizes = np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    rows = np.flatnonzero(same & (groups[:-1] < groups[-1]))
    partners = starts[groups[rows] + 1] + rng.integers(sizes[groups[rows] + 1])
    return within, (scores[rows] * scores[partners]).mean(axis=0)


@dataclass(frozen=True)
class Dependence:
    """What was found. At most one of `ordered` and `groups` is set, and `reason` is empty if neither is."""

    reason: str = ""
    ordered: bool = False
    groups: np.ndarray | None = None  # each row's group
    column: int | None = None  # the column that holds the groups, if one does
    replayed: np.ndarray | None = None  # in a time series, which rows merely repeat an earlier stretch


def find_dependence(
    X: np.ndarray, y: np.ndarray | None = None, names: Sequence[str] = (), identifiers: Collection[int] = ()
) -> Dependence:
    """Look for order, groups and repeats in the rows of `X`, which may have any shape.

    `y` holds class indices, or floats for regression. It lets rows that are merely sorted by label pass as independent.
    `names` are the columns' names, for the reason. `identifiers` are the columns that are named like a group.
    """
    if len(X) < 10:
        return Dependence()
    X = _as_table(X)
    y = np.zeros(len(X), int) if y is None else np.asarray(y).reshape(len(X))
    hashes = repeats.row_hashes(X)
    copies = pd.factorize(hashes)[0]
    # Exact copies are tested by themselves. Left in, they would pass for order or for groups.
    distinct = np.flatnonzero(~pd.Series(copies).duplicated())
    measured = varied_columns(X)

    middle = distinct[max(0, (len(distinct) - MOST_ROWS) // 2) :][:MOST_ROWS]
    ordered = len(middle) >= 10 and neighbours_are_alike(X[middle], y[middle])
    column = group_column(X, distinct, measured, identifiers, ordered)
    if column is not None:
        name = f'"{names[column]}"' if names else str(column + 1)
        groups = pd.factorize(X[:, column], use_na_sentinel=False)[0]
        reason = f"The rows form {groups.max() + 1:,} groups by their value in column {name}."
        return Dependence(reason, groups=groups, column=column)
    if ordered or states_persist(copies, y):
        return Dependence(LIKE_A_LOG, ordered=True, replayed=replayed_rows(X, y))

    clusters = repeats.near_copy_clusters(X[np.ix_(distinct, measured[: 2 * repeats.NEAR_COPY_COLUMNS])])
    if clusters is not None:
        return Dependence(f"The rows form {clusters.max() + 1:,} groups of near copies.", groups=clusters[copies])
    return find_repeats(X) if len(distinct) < len(X) else Dependence()


def sort_keys(columns: Sequence[np.ndarray], y: np.ndarray) -> list[np.ndarray]:
    """Those of these columns that the rows are sorted by, as a whole or within each class.

    Sorting by a model's predictions makes neighbouring rows alike. With the key among its columns, `find_dependence`
    sees that this is no log.
    """
    strata = np.zeros(len(y), int) if y.dtype.kind == "f" else y
    varied = [pd.Series(column, dtype=float) for column in columns if len(pd.unique(column)) > 1]
    return [column.to_numpy() for column in varied if is_sorted(column, strata)]


def find_repeats(X: np.ndarray) -> Dependence:
    """Look only for exact copies of rows, beyond chance. The copies of a row are then its group."""
    X = _as_table(X)
    hashes = repeats.row_hashes(X)
    if not repeats.has_repeats(X, hashes, varied_columns(X)):
        return Dependence()
    copies = pd.factorize(hashes)[0]
    reason = f"{len(X) - copies.max() - 1:,} of {len(X):,} rows repeat another row, which is more than chance gives."
    return Dependence(reason, groups=copies)


def overlap(
    train_X: np.ndarray, X: np.ndarray, train_times: np.ndarray | None = None, times: np.ndarray | None = None
) -> np.ndarray:
    """Which rows of `X` are also training rows: those with the same readings at the same time.

    Without times, all are False if no more readings are the same than chance gives for such columns.
    """
    if not (len(train_X) and len(X)):
        return np.zeros(len(X), bool)
    train_X, X = _as_table(train_X), _as_table(X)
    train_hashes, hashes = repeats.row_hashes(train_X), repeats.row_hashes(X)
    if train_times is not None and times is not None:
        return np.isin(repeats.at_times(hashes, times), repeats.at_times(train_hashes, train_times))
    shared = np.isin(hashes, train_hashes)
    if shared.mean() <= repeats.NEGLIGIBLE_SHARE:
        return np.zeros(len(X), bool)
    if repeats.is_overlap_beyond_chance(train_hashes, hashes):
        return shared
    # If rows were copied before the data was split, the training rows repeat one another just as often.
    both = np.concatenate([train_X, X])
    measured = varied_columns(both)
    return shared & repeats.has_repeats(both, np.concatenate([train_hashes, hashes]), measured)


def _as_table(X: np.ndarray) -> np.ndarray:
    """(rows, columns) of numbers. Text becomes a number that depends on the text alone."""
    X = np.asarray(X).reshape(len(X), -1)
    if X.dtype.kind in "fiub":
        return X
    table = pd.DataFrame(X).infer_objects()
    for name in table.select_dtypes(exclude="number"):
        table[name] = pd.util.hash_array(table[name].astype(str).to_numpy(object)) % 2**24
    return table.to_numpy(float)

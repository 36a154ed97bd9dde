"""Signs that rows are not independent: order, groups, repeats, and overlap with the training rows.

A guarantee needs exchangeable rows. These tests are the one place that decides whether rows may be taken as such.
Each asks for an effect that is both too large for chance and large enough to matter. None can prove independence.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import signal, stats

from nirvana.data import repeats
from nirvana.data.tables.gaps import FEW_VALUES

MOST_ROWS = 20_000  # the tests of order and of groups look at this many
MOST_MEASUREMENTS = 64
LONGEST_LAG = 24  # the log of several machines that take turns resembles itself only at a lag
FALSE_ALARMS = 1e-4  # the chance that a test finds a sign in independent rows
# Correlations between rows. The more ways there are to find one innocently, the higher it must be to count.
ALIKE = 0.2
CLEARLY_ALIKE = 0.4
NEARLY_EQUAL = 0.7
FEWEST_GROUPS = 8
ROWS_A_BIN = 20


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
    measured = _measured_columns(X, distinct)

    sample = distinct[max(0, (len(distinct) - MOST_ROWS) // 2) :][:MOST_ROWS]
    ordered = _neighbours_are_alike(X[np.ix_(sample, measured)], y[sample])
    column = _group_column(X, distinct, measured, identifiers, ordered)
    if column is not None:
        name = f'"{names[column]}"' if names else str(column + 1)
        groups = pd.factorize(X[:, column], use_na_sentinel=False)[0]
        reason = f"The rows form {groups.max() + 1:,} groups by their value in column {name}."
        return Dependence(reason, groups=groups, column=column)
    if ordered or _states_persist(copies, y):
        return Dependence("Neighbouring rows are alike, as in a log.", ordered=True, replayed=replayed_rows(X, y))

    clusters = repeats.near_copy_clusters(X[np.ix_(distinct, measured[: repeats.NEAR_COPY_COLUMNS])])
    if clusters is not None:
        return Dependence(f"The rows form {clusters.max() + 1:,} groups of near copies.", groups=clusters[copies])
    return find_repeats(X) if len(distinct) < len(X) else Dependence()


def find_repeats(X: np.ndarray) -> Dependence:
    """Look only for exact copies of rows, beyond chance. The copies of a row are then its group."""
    X = _as_table(X)
    hashes = repeats.row_hashes(X)
    if not repeats.has_repeats(X, hashes, _measured_columns(X, np.arange(len(X)))):
        return Dependence()
    copies = pd.factorize(hashes)[0]
    reason = f"{len(X) - copies.max() - 1:,} of {len(X):,} rows repeat another row, which is more than chance gives."
    return Dependence(reason, groups=copies)


def overlap(train_X: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Which rows of `X` are also training rows. All are False if no more are than chance gives for such columns."""
    if not (len(train_X) and len(X)):
        return np.zeros(len(X), bool)
    train_X, X = _as_table(train_X), _as_table(X)
    train_hashes, hashes = repeats.row_hashes(train_X), repeats.row_hashes(X)
    shared = np.isin(hashes, train_hashes)
    if shared.mean() <= repeats.NEGLIGIBLE_SHARE:
        return np.zeros(len(X), bool)
    if repeats.is_overlap_beyond_chance(train_hashes, hashes):
        return shared
    # If rows were copied before the data was split, the training rows repeat one another just as often.
    both = np.concatenate([train_X, X])
    measured = _measured_columns(both, np.arange(len(both)))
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


def _spread(indices: np.ndarray, most: int) -> np.ndarray:
    """At most this many of the indices, evenly spaced."""
    return indices[np.linspace(0, len(indices) - 1, min(most, len(indices))).astype(int)]


def _measured_columns(X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The indices of columns with many values. Of very many such columns, as in an image, an even selection."""
    columns = _spread(np.arange(X.shape[1]), 2_000)
    value_counts = pd.DataFrame(X[np.ix_(_spread(rows, 2_000), columns)].astype(float)).nunique().to_numpy()
    return _spread(columns[value_counts > FEW_VALUES], MOST_MEASUREMENTS)


def _standardised(values: pd.DataFrame) -> np.ndarray:
    """Columns of mean 0 and variance 1. Gaps and constant columns become 0."""
    return ((values - values.mean()) / values.std(ddof=0)).fillna(0).to_numpy()


def _exceeds(correlations: np.ndarray, least: float, pairs: int) -> bool:
    """Whether the largest of these correlations, each over so many pairs of rows, is above `least` and chance."""
    chance = stats.norm.isf(FALSE_ALARMS / np.size(correlations)) / np.sqrt(pairs)
    return bool(np.max(correlations) > max(least, chance))


def _is_sorted(values: pd.Series, within: np.ndarray) -> bool:
    steps = values.groupby(within).diff().dropna()
    return bool((steps >= 0).all() or (steps <= 0).all())


def _neighbours_are_alike(measurements: np.ndarray, y: np.ndarray) -> bool:
    """Whether the measurements are autocorrelated, beyond what sorting by the label or by a column explains."""
    table = pd.DataFrame(measurements.astype(float))
    one_stratum = np.zeros(len(y), int)
    is_regression = y.dtype.kind == "f" and len(np.unique(y)) > FEW_VALUES
    strata = one_stratum if is_regression else pd.factorize(y)[0]
    sorted_columns = [column for column in table if _is_sorted(table[column], strata)]
    # A column that rises in equal steps is a clock or a counter, and nobody sorted by it.
    sort_keys = [column for column in sorted_columns if table[column].diff().round(6).nunique() > 3]
    if sort_keys and len(sorted_columns) == table.shape[1] > 2:
        return True  # no sorting puts several different measurements in order at once
    if sort_keys or (is_regression and _is_sorted(pd.Series(y), one_stratum)):
        # Rows are then compared only with those nearby, which have about the same key.
        bins = pd.Series(strata).groupby(strata).cumcount().to_numpy() // ROWS_A_BIN
        strata = strata * len(y) + bins
    ranks = table.drop(columns=sorted_columns).rank()
    if ranks.empty:
        return False
    residuals = _standardised(ranks - ranks.groupby(strata).transform("mean"))
    lags = min(LONGEST_LAG, len(y) // 10 + 1)
    products = signal.fftconvolve(residuals, residuals[::-1], axes=0)
    correlations = products[len(y) : len(y) + lags] / len(y)
    return _exceeds(correlations, CLEARLY_ALIKE, len(y)) or _exceeds(correlations.mean(axis=1), ALIKE, len(y))


def _states_persist(copies: np.ndarray, y: np.ndarray) -> bool:
    """Whether rows stay the same for a while and come back later, as in a log of switches. Sorted rows never do."""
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
    return _exceeds((stays.mean() - chance) / (1 - chance), CLEARLY_ALIKE, len(stays))


def replayed_rows(X: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """Which rows of a log repeat an earlier stretch, as when two exports overlap. None if none do."""
    if not len(_measured_columns(X, np.arange(len(X)))):
        return None  # switches may well go through the same sequence twice
    hashes = repeats.row_hashes(X) + pd.util.hash_array(y)
    is_new_reading = np.append(True, hashes[1:] != hashes[:-1])
    readings = hashes[is_new_reading]
    if not repeats.has_copied_rows(readings):
        return None
    # Single readings may recur in any log. A stretch is replayed where many in a row do.
    seen_before = pd.Series(readings).duplicated()
    stretch = (seen_before != seen_before.shift()).cumsum()
    replayed = (seen_before & (stretch.groupby(stretch).transform("size") >= ROWS_A_BIN)).to_numpy()
    return replayed[np.cumsum(is_new_reading) - 1] if replayed.any() else None


def _group_column(
    X: np.ndarray, rows: np.ndarray, measured: np.ndarray, identifiers: Collection[int], ordered: bool
) -> int | None:
    """The column whose values name groups of rows, if there is one. Of several, the one with the largest groups."""
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(rows)[:MOST_ROWS])
    scores = _standardised(pd.DataFrame(X[np.ix_(rows, measured)].astype(float)).rank())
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
        others = scores[:, measured != column]
        if not others.size:
            is_group = is_named
        else:
            within, between = _likeness(others, groups, rng)
            continues_across_groups = ordered and between.mean() > within.mean() / 2 > ALIKE / 2
            least = ALIKE if in_runs or _look_like_codes(values) else NEARLY_EQUAL
            is_sign = _exceeds((within - between).mean(), least, (len(rows) - len(values)) // 2 + 1)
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

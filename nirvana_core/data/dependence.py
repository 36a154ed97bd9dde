"""Signs that rows are not independent: order, groups, repeats, and overlap with the training rows.

A guarantee needs exchangeable rows. This module is the one place that decides whether rows may be taken as such.
Each test asks for an effect that is too large for chance, and large enough to matter. None can prove independence.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nirvana_core.data import repeats
from nirvana_core.data.order import (
    ALIKE,
    MOST_ROWS,
    NEARLY_EQUAL,
    exceeds,
    is_sorted,
    neighbours_are_alike,
    replayed_rows,
    standardised,
    states_persist,
    varied_columns,
)
from nirvana_core.data.tables.gaps import FEW_VALUES

FEWEST_GROUPS = 8
LIKE_A_LOG = "Neighbouring rows are alike, as in a log."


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

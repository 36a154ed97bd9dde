"""Signs that rows are not independent: order, groups, repeats, and overlap with the training rows.

A guarantee needs exchangeable rows. This module is the one place that decides whether rows may be taken as such.
Each test asks for an effect that is too large for chance, and large enough to matter. None can prove independence.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nirvana.data import repeats
from nirvana.data.grouping import group_column
from nirvana.data.likeness import MOST_ROWS, varied_columns
from nirvana.data.order import is_sorted, neighbours_are_alike, replayed_rows, states_persist

LIKE_A_LOG = "Neighbouring rows are alike, as in a log."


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

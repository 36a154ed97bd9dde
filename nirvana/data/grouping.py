"""Signs that a column names groups of rows, such as patients or machines."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from nirvana.data.likeness import ALIKE, MOST_ROWS, NEARLY_EQUAL, exceeds, standardised
from nirvana.data.tables.gaps import FEW_VALUES

FEWEST_GROUPS = 8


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

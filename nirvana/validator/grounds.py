"""What the calibration rows allow a validator to say: a guarantee, an estimate, or nothing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from nirvana.data.dependence import Dependence, find_dependence, overlap

FEWEST_UNSEEN_ROWS = 20
OVERLAP_IN_A_LOG = 0.2  # a log may come back to an earlier reading, but not for more than this share of its rows


@dataclass(frozen=True)
class Grounds:
    kind: str  # "guarantee", "estimate" or "none"
    reason: str = ""  # why it is no guarantee, unless that is because the rows are a log
    is_log: bool = False
    has_groups: bool = False


class Examined(NamedTuple):
    grounds: Grounds
    usable: np.ndarray  # which calibration rows count as evidence
    groups: np.ndarray  # of each row; independent rows are each a group of their own
    folds_by: np.ndarray  # rows with the same value here are too alike to learn from one and test on another


def _cuts_across(found: np.ndarray, given: np.ndarray) -> bool:
    return bool((pd.Series(given).groupby(found).nunique() > 1).any())


def _doubt_about_independence(found: Dependence, training: str, groups: np.ndarray | None, rows: np.ndarray) -> str:
    """Why rows that are not taken as a log still do not count as independent rows or groups, or ""."""
    if groups is not None:
        copies_cross_groups = found.groups is not None and found.column is None and _cuts_across(found.groups, groups)
        return f"{found.reason} Such rows are in different groups." if copies_cross_groups else ""
    if found.groups is not None and found.groups.max() + 1 == len(np.unique(rows, axis=0)):
        return ""  # exact copies, each set of which counts once
    if found.reason:
        return found.reason
    return f"Among the training rows: {training}" if training else ""


def examine(
    rows: np.ndarray,
    truth: np.ndarray,
    training_rows: np.ndarray,
    training_sign: str,
    ordered: bool | None,
    groups: np.ndarray | None,
    unseen: bool,
) -> Examined:
    """Look for order, groups, repeats and training rows among the calibration rows.

    `ordered` and `groups` are what the user says about the rows, and `training_sign` is any sign of dependence
    among the training rows. `unseen` is false if the model may have been trained on the calibration rows.
    """
    found = find_dependence(rows, truth)
    is_log = ordered if ordered is not None else found.ordered and groups is None
    seen = overlap(training_rows, rows)
    if is_log and seen.mean() < OVERLAP_IN_A_LOG:
        seen[:] = False
    usable = ~seen if np.count_nonzero(~seen) >= FEWEST_UNSEEN_ROWS else np.full(len(rows), True)

    if not unseen:
        kind = "none"
        reason = "The model may have been trained on the calibration rows. Name rows it never saw with --calibration."
    elif seen.any():
        kind = "none" if usable.all() else "estimate"
        reason = (
            f"{seen.mean():.0%} of the calibration rows are also training rows. Give rows that the model never saw."
        )
    elif is_log:
        kind, reason = "estimate", ""
    else:
        reason = _doubt_about_independence(found, training_sign, groups, rows)
        kind = "estimate" if reason else "guarantee"

    row_numbers = np.arange(len(rows))
    groups = found.groups if groups is None else groups
    grounds = Grounds(kind, reason, is_log, has_groups=groups is not None and not is_log)
    if groups is not None:
        return Examined(grounds, usable, groups, groups)
    return Examined(grounds, usable, row_numbers, row_numbers * 12 // len(rows) if found.ordered else row_numbers)

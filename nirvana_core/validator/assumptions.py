"""What the calibration rows allow a validator to say: a guarantee, an estimate, or nothing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from nirvana_core.data.dependence import LIKE_A_LOG, Dependence, find_dependence, overlap, sort_keys
from nirvana_core.validator.answers import Output
from nirvana_core.validator.training_rows import Observed, TrainingRows

FEWEST_UNSEEN_ROWS = 20
OVERLAP_IN_A_LOG = 0.2  # a log may come back to an earlier reading, but not for more than this share of its rows


@dataclass(frozen=True)
class Assumptions:
    kind: str  # "guarantee", "estimate" or "none"
    reason: str = ""  # why it is no guarantee, unless that is because the rows are a log
    is_log: bool = False
    has_groups: bool = False
    is_refitted: bool = False  # the model is a classifier that has since learnt from the calibration rows too


class Examined(NamedTuple):
    assumptions: Assumptions
    usable: np.ndarray  # which calibration rows count as evidence
    groups: np.ndarray  # of each row; independent rows are each a group of their own
    folds_by: np.ndarray  # rows with the same value here are too alike to learn from one and test on another


def _cuts_across(found: np.ndarray, given: np.ndarray) -> bool:
    return bool((pd.Series(given).groupby(found).nunique() > 1).any())


def _doubt_about_groups(found: Dependence, groups: np.ndarray, training_groups: np.ndarray) -> str:
    """Why the groups that the user names do not stand for new groups, or ""."""
    is_shared = np.isin(np.unique(groups), training_groups)
    if is_shared.any():
        return (
            f"{is_shared.sum():,} of the {len(is_shared):,} calibration groups are also training groups, so they say "
            "little about a new group. Calibrate on groups that the model never saw."
        )
    copies_cross_groups = found.groups is not None and found.column is None and _cuts_across(found.groups, groups)
    return f"{found.reason} Such rows are in different groups." if copies_cross_groups else ""


def _doubt_about_rows(found: Dependence, training: TrainingRows, rows: np.ndarray, are_sorted: bool) -> str:
    """Why rows that are not taken as a log still do not count as independent, or ""."""
    if len(training.groups):
        return "The training rows are in groups, and the calibration rows do not name theirs."
    if found.groups is not None and found.groups.max() + 1 == len(np.unique(rows, axis=0)):
        return ""  # exact copies, each set of which counts once
    if found.reason:
        return found.reason
    # Training rows from a table that was sorted by its predictions look like a log too.
    is_explained = are_sorted and training.dependence == LIKE_A_LOG
    return f"Among the training rows: {training.dependence}" if training.dependence and not is_explained else ""


def _sortable(output: Output) -> list[np.ndarray]:
    """What a user may have sorted rows by: the prediction, its probability, or that of the first class."""
    if output.support is None:
        return [output.prediction]
    of_first_class = np.where(output.prediction == 0, output.support, 1 - output.support)
    return [of_first_class, output.support, output.prediction]


def examine(
    observed: Observed,
    truth: np.ndarray,
    training: TrainingRows,
    *,
    ordered: bool | None,
    times: np.ndarray | None,
    groups: np.ndarray | None,
    unseen: bool,
) -> Examined:
    """Look for order, groups, repeats and training rows among the calibration rows.

    `ordered`, `times` and `groups` are what the user says about the rows, the last as `group_hashes`. `unseen` is
    false if the model may have been trained on them.
    """
    rows = observed.values[:, training.raw_columns]
    keys = sort_keys(_sortable(observed.output), truth)[:1]
    found = find_dependence(rows, truth)
    if found.ordered and keys:
        found = find_dependence(np.column_stack([rows, *keys]), truth)
    is_log = ordered if ordered is not None else found.ordered and groups is None
    seen = overlap(training.raw, rows, training.times, times)
    if is_log and (times is None or training.times is None) and seen.mean() < OVERLAP_IN_A_LOG:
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
        if groups is None:
            reason = _doubt_about_rows(found, training, rows, are_sorted=bool(keys))
        else:
            reason = _doubt_about_groups(found, groups, training.groups)
        kind = "estimate" if reason else "guarantee"

    row_numbers = np.arange(len(rows))
    groups = found.groups if groups is None else pd.factorize(groups)[0]
    assumptions = Assumptions(kind, reason, is_log, has_groups=groups is not None and not is_log)
    if groups is not None:
        return Examined(assumptions, usable, groups, groups)
    return Examined(assumptions, usable, row_numbers, row_numbers * 12 // len(rows) if found.ordered else row_numbers)

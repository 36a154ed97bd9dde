"""Thresholds at which at most a given share of the unflagged rows is wrong.

That share need not rise with the threshold. So thresholds are tested in a fixed sequence from the strictest on, and the
first failure ends it. This is Learn then Test (Angelopoulos and colleagues, 2021). One early error would end a single
sequence for good, so it has up to three starts, which share the chance of a false guarantee.
"""

import numpy as np
from scipy.special import expit, logit

from nirvana_core.validator.assumptions import Assumptions
from nirvana_core.validator.thresholds import (
    BELOW_EVERY_SCORE,
    LIKELY,
    MARGIN,
    PLATT_PRIOR_ON_A_LOG,
    Record,
    Rule,
    errors_needed,
    p_values,
    platt_by_column,
)

THRESHOLDS = 100
STARTS = (1.5, 4, 12)  # in multiples of the fewest rows that could support the rate
FEWEST_RECENT_ROWS = 3_000
# A calm calibration period would let every row pass. So until the first update, trees that were refitted on it may
# doubt an unflagged row by only this many times the error rate.
MOST_DOUBT_IN_ERROR_RATES = 10


def _tests(
    error_score: np.ndarray, wrong: np.ndarray, groups: np.ndarray, rate: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rising thresholds, how many groups have a row below each, and the p-values of a higher error rate there."""
    levels = np.arange(1, THRESHOLDS + 1) / THRESHOLDS
    thresholds = np.unique(np.quantile(error_score, levels, method="lower")) + MARGIN
    codes = np.unique(groups, return_inverse=True)[1]
    counts, losses = [], []
    for threshold in thresholds:
        below = error_score < threshold
        rows, errors = np.bincount(codes[below]), np.bincount(codes[below], wrong[below])
        counts.append(np.count_nonzero(rows))
        losses.append(np.sum(errors / np.maximum(rows, 1)))
    has_groups = int(codes.max()) + 1 < len(codes)
    return thresholds, np.array(counts), p_values(np.array(losses), np.array(counts), rate, has_groups)


def learn_then_test(
    error_score: np.ndarray, wrong: np.ndarray, groups: np.ndarray, rate: float, confidence: float
) -> float:
    """The highest threshold that passes, for a guarantee. In groups, the rate is that of the average group."""
    thresholds, counts, evidence = _tests(error_score, wrong, groups, rate)
    needed = errors_needed(rate, confidence)
    sizes = [needed * factor for factor in STARTS if needed * factor <= counts[-1]] or [needed]
    starts = np.searchsorted(counts, sizes)
    best, level = BELOW_EVERY_SCORE, 0.0
    for index, threshold in enumerate(thresholds):
        level += (1 - confidence) * np.mean(starts == index)  # A sequence that is still going takes over this share.
        if level and evidence[index] <= level:
            best = float(threshold)
        else:
            level = 0
    return best


def highest_passing(error_score: np.ndarray, wrong: np.ndarray, rate: float, confidence: float) -> float:
    """For an estimate. On a log, one run of errors among the most trusted rows would end every sequence."""
    thresholds, _, evidence = _tests(error_score, wrong, np.arange(len(wrong)), rate)
    return float(thresholds[evidence <= 1 - confidence].max(initial=BELOW_EVERY_SCORE))


def error_rate_rule(record: Record, rate: float, confidence: float, assumptions: Assumptions, is_updated: bool) -> Rule:
    """If no threshold supports the rate, all rows are flagged. Once labels arrive, the latest rows decide."""
    is_log = assumptions.is_log
    scaling = platt_by_column(record, PLATT_PRIOR_ON_A_LOG if is_log and is_updated else 0)
    if is_updated:
        record = record[-max(FEWEST_RECENT_ROWS, 10 * errors_needed(rate, confidence)) :]
    limits = []
    for error_score, (slope, intercept) in zip(record.error_score.T, scaling, strict=True):
        may_pass = ~record.unusual & (expit(slope * error_score + intercept) <= LIKELY)
        rows = error_score[may_pass], record.wrong[may_pass]
        if not may_pass.any():
            limits.append(BELOW_EVERY_SCORE)
        elif is_log or is_updated:
            limits.append(highest_passing(*rows, rate, confidence))
        else:
            limits.append(learn_then_test(*rows, record.group[may_pass], rate, confidence))
    highest = logit(min(MOST_DOUBT_IN_ERROR_RATES * rate, 1)) if assumptions.is_refitted and not is_updated else np.inf
    return Rule(scaling, np.minimum(limits, highest)[:, None], [None])

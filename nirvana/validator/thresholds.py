"""Thresholds of suspicion that leave at most a given share of errors unflagged. A row at or above one is flagged."""

import math

import numpy as np
from scipy.special import rel_entr
from scipy.stats import binom

STRETCHES = 10
FEWEST_ERRORS_A_STRETCH = 5
MARGIN = 1e-4  # keeps a copy of the error at the threshold flagged, whatever the rounding in its batch


def errors_needed(miss_rate: float, confidence: float) -> int:
    """The fewest errors, or groups with errors, that can support a guarantee.

    >>> errors_needed(0.1, 0.9)
    22
    """
    return math.ceil(math.log(1 - confidence) / math.log(1 - miss_rate))


def with_confidence(errors: np.ndarray, groups: np.ndarray, miss_rate: float, confidence: float) -> float:
    """The highest threshold at which the suspicions of these errors refute a true miss rate above `miss_rate`.

    Independent errors take the exact binomial test. In groups, each group's share missed is one observation between 0
    and 1, and takes the Hoeffding-Bentkus bound. If no threshold passes, it is the one that misses none of the errors.
    """
    order = np.argsort(errors)
    _, codes, sizes = np.unique(groups[order], return_inverse=True, return_counts=True)
    count = len(sizes)
    # How many groups' worth of errors is missed, with each error's suspicion in turn as the threshold.
    missed = np.round(np.cumsum(1 / sizes[codes]) - 1 / sizes[codes], 9)
    p_values = binom.cdf(np.ceil(missed), count, miss_rate)
    if count < len(errors):
        share = np.minimum(missed / count, miss_rate)
        hoeffding = np.exp(-count * (rel_entr(share, miss_rate) + rel_entr(1 - share, 1 - miss_rate)))
        p_values = np.minimum(np.e * p_values, hoeffding)
    passing = int(np.count_nonzero(p_values <= 1 - confidence))
    return float(errors[order][max(passing - 1, 0)]) - MARGIN


def on_average(errors: np.ndarray, miss_rate: float) -> float:
    """The threshold below which one more such error falls with probability `miss_rate`, or else the lowest error's."""
    rank = int(np.clip(math.floor(miss_rate * (len(errors) + 1)), 1, len(errors)))
    return float(np.sort(errors)[rank - 1]) - MARGIN


def across_stretches(suspicion: np.ndarray, wrong: np.ndarray, miss_rate: float) -> float:
    """The threshold that holds in each of ten stretches of a log, since new stretches bring new kinds of error.

    One stretch whose errors look like any other row would have nearly all rows flagged for good. So the worst stretch
    is covered only as far as flagging half of the rows allows.
    """
    stretches = [rows[wrong[rows]] for rows in np.array_split(np.arange(len(wrong)), STRETCHES)]
    each = sorted(on_average(suspicion[rows], miss_rate) for rows in stretches if len(rows) >= FEWEST_ERRORS_A_STRETCH)
    if len(each) < 3:
        return min([*each, on_average(suspicion[wrong], miss_rate)])
    return float(np.clip(np.median(suspicion), each[0], each[1]))

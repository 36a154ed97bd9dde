"""The threshold of suspicion that lets at most a stated share of errors go unflagged, and what can be said for it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import rel_entr
from scipy.stats import binom

STEPS_IN_TIME = 5


@dataclass(frozen=True)
class Promise:
    """`str` of it is the promise in words."""

    kind: str  # "guarantee", "estimate" (time series) or "none"
    threshold: float
    miss_rate: float  # the bound or estimate that the data supports
    confidence: float
    flagged: float  # the price: the share of calibration rows at or above the threshold
    sentence: str

    def __str__(self) -> str:
        return f"{self.sentence} The price: {self.flagged:.1%} of such rows are flagged."


def errors_needed(miss_rate: float, confidence: float) -> int:
    """The fewest errors, or groups with errors, that can support a promise.

    >>> errors_needed(0.1, 0.9)
    22
    """
    return math.ceil(math.log(1 - confidence) / math.log(1 - miss_rate))


def _threshold(suspicion: np.ndarray, groups: np.ndarray, miss_rate: float, confidence: float) -> float:
    """The highest threshold at which the errors with these suspicions refute a true miss rate above `miss_rate`.

    Lone errors take the exact binomial test. In groups, each group's share missed is one observation in [0, 1], and
    takes the Hoeffding-Bentkus bound. If no threshold passes, the one that misses none of these errors.
    """
    order = np.argsort(suspicion)
    _, codes, sizes = np.unique(groups[order], return_inverse=True, return_counts=True)
    n = len(sizes)
    missed = np.round(np.cumsum(1 / sizes[codes]) - 1 / sizes[codes], 9)  # with each error's suspicion as the threshold
    p_value = binom.cdf(np.ceil(missed), n, miss_rate)
    if n < len(suspicion):
        seen = np.minimum(missed / n, miss_rate)
        p_value = np.minimum(
            np.e * p_value, np.exp(-n * (rel_entr(seen, miss_rate) + rel_entr(1 - seen, 1 - miss_rate)))
        )
    # The margin keeps a copy of that very error flagged, whatever the rounding of its batch.
    return float(suspicion[order][max(np.sum(p_value <= 1 - confidence) - 1, 0)]) - 1e-4


def _forward_misses(suspicion: np.ndarray, wrong: np.ndarray, miss_rate: float, confidence: float) -> list[np.ndarray]:
    """For each later stretch of time with errors: which of them a threshold set on all earlier rows misses."""
    misses = []
    for stretch in np.array_split(np.arange(len(wrong)), min(STEPS_IN_TIME, len(wrong)))[1:]:
        earlier, later = np.flatnonzero(wrong[: stretch[0]]), stretch[wrong[stretch]]
        if len(earlier) and len(later):
            misses.append(suspicion[later] < _threshold(suspicion[earlier], earlier, miss_rate, confidence))
    return misses


def make_promise(
    suspicion: np.ndarray,
    wrong: np.ndarray,
    miss_rate: float,
    confidence: float,
    groups: np.ndarray | None = None,
    ordered: bool = False,
    unseen: bool = True,
) -> Promise:
    """From the suspicions of rows that no part of the validator was fitted on. `unseen`: nor was the model."""

    def promise(kind: str, supported: float, sentence: str) -> Promise:
        return Promise(kind, threshold, supported, confidence, float(np.mean(suspicion >= threshold)), sentence)

    units = np.flatnonzero(wrong) if groups is None else groups[wrong]
    threshold = (
        _threshold(suspicion[wrong], units, miss_rate, confidence)
        if wrong.any()
        else float(np.quantile(suspicion, 0.9))
    )
    if not unseen:
        return promise(
            "none",
            1,
            "No promise: the model may have been trained on the calibration rows. Name rows that it never saw with "
            "--calibration.",
        )
    if not wrong.any():
        return promise(
            "none",
            1,
            f"No promise: the model made no error on {len(wrong):,} calibration rows, so the most suspect tenth is "
            "flagged.",
        )
    if ordered:
        misses = _forward_misses(suspicion, wrong, miss_rate, confidence)
        if not misses:
            return promise(
                "none",
                1,
                "No promise: the calibration errors all lie in one stretch of time, so none is left to try the "
                "threshold on.",
            )
        estimate, shares = float(np.concatenate(misses).mean()), [stretch.mean() for stretch in misses]
        return promise(
            "estimate",
            estimate,
            f"A time series gets an estimate, not a guarantee. Aiming at {miss_rate:.1%} and going forward in time, "
            f"{estimate:.1%} of "
            f"errors went unflagged, from {min(shares):.1%} to {max(shares):.1%} over {len(shares)} later stretch(es).",
        )
    n, unit = len(np.unique(units)), "errors" if groups is None else "groups with errors"
    supported = max(miss_rate, 1 - (1 - confidence) ** (1 / n))
    sentence = (
        f"With {100 * confidence:g}% confidence, at most {supported:.1%} of the errors "
        f"{'on new rows' if groups is None else 'in the average new group'} of the same kind go unflagged. The "
        f"evidence: {n:,} {unit}."
    )
    if supported > miss_rate:
        sentence += (
            f" That is weaker than the {miss_rate:.1%} asked for, which takes {errors_needed(miss_rate, confidence)}."
        )
    return promise("guarantee", supported, sentence)

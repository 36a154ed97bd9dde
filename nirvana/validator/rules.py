"""From suspicion to a flag and a probability, set on the record of labelled rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from nirvana.validator import thresholds
from nirvana.validator.combining import platt
from nirvana.validator.signals import ColumnsOfRows
from nirvana.validator.targets import Target

FLAGGED_WITHOUT_ERRORS = 0.1  # with no error to go by, this share of rows, the most suspect, is flagged
LIKELY = 0.5
# A log's recent errors may be a single run. Fitted to that alone, p_wrong would swing from update to update.
PLATT_PRIOR_ON_A_LOG = 0.5


@dataclass(frozen=True)
class Record(ColumnsOfRows):
    """Labelled rows, each with the suspicion that it got before any part of the validator had seen its label."""

    suspicion: np.ndarray  # as from `Scorer.suspicion`; the last column is how the row was judged
    in_sequence: np.ndarray
    unusual: np.ndarray  # flagged whatever its suspicion: far from the training data, stuck or unreadable
    truth: np.ndarray
    prediction: np.ndarray
    wrong: np.ndarray
    group: np.ndarray  # independent rows are each a group of their own
    flagged: np.ndarray


class Verdicts(NamedTuple):
    p_wrong: np.ndarray
    suspect: np.ndarray
    repaying: np.ndarray  # whether all such rows are flagged, because too many errors were missed


@dataclass(frozen=True)
class Rule:
    """Each array has one row for each column of suspicion, since rows with and without history score differently."""

    platt: np.ndarray  # (columns, 2)
    thresholds: np.ndarray  # (columns, targets)
    true_classes: list[int | None]  # of the targets

    def apply(self, suspicion: np.ndarray, in_sequence: np.ndarray, prediction: np.ndarray) -> Verdicts:
        column = in_sequence.astype(int)
        score = suspicion[:, -1]
        p_wrong = expit(self.platt[column, 0] * score + self.platt[column, 1])
        threshold = np.full(len(score), np.inf)
        for target, true_class in enumerate(self.true_classes):
            # A row that is predicted to be of a class cannot be a missed row of that class.
            applies = np.full(len(score), True) if true_class is None else prediction != true_class
            threshold[applies] = np.minimum(threshold, self.thresholds[column, target])[applies]
        return Verdicts(p_wrong, (score >= threshold) | (p_wrong > LIKELY), np.isneginf(threshold))

    def flags(self, record: Record) -> np.ndarray:
        return self.apply(record.suspicion, record.in_sequence, record.prediction).suspect | record.unusual

    def flagging(self, share: float, record: Record) -> Self:
        """The rule that flags about this share of rows like the record's, the most suspect first."""
        ranked = np.where(record.unusual[:, None], np.inf, record.suspicion)
        limits = np.quantile(ranked, 1 - share, axis=0, method="higher")
        return replace(self, thresholds=limits[:, None], true_classes=[None])


def _platt(record: Record, prior_share: float = 0) -> np.ndarray:
    return np.array([platt(column, record.wrong, prior_share) for column in record.suspicion.T])


def calibrated_rule(record: Record, targets: list[Target], confidence: float, is_log: bool) -> Rule:
    """The rule for when no labels have arrived since calibration."""

    def threshold(suspicion: np.ndarray, target: Target) -> float:
        errors = target.concerns(record.truth, record.wrong)
        if not errors.any():
            return float(np.quantile(suspicion, 1 - FLAGGED_WITHOUT_ERRORS))
        if is_log:
            return thresholds.across_stretches(suspicion, errors, target.miss_rate)
        return thresholds.with_confidence(suspicion[errors], record.group[errors], target.miss_rate, confidence)

    limits = [[threshold(column, target) for target in targets] for column in record.suspicion.T]
    return Rule(_platt(record), np.array(limits), [target.true_class for target in targets])


def repaying_rule(record: Record, targets: list[Target], is_log: bool) -> Rule:
    """The rule for when labels keep arriving. It aims at the miss rate that each target can now afford."""

    def threshold(suspicion: np.ndarray, target: Target) -> float:
        errors = target.concerns(record.truth, record.wrong)
        if target.affordable <= 0:
            return -np.inf
        if not errors.any():
            return float(np.quantile(suspicion, 1 - FLAGGED_WITHOUT_ERRORS))
        return thresholds.on_average(suspicion[errors], target.affordable)

    limits = [[threshold(column, target) for target in targets] for column in record.suspicion.T]
    scaling = _platt(record, PLATT_PRIOR_ON_A_LOG if is_log else 0)
    return Rule(scaling, np.array(limits), [target.true_class for target in targets])

"""Thresholds of the error score that leave at most a given share of errors unflagged. A row at or above one is flagged.

Once labels arrive, this is rolling risk control (Feldman and colleagues, 2023). Each error earns `miss_rate` of a miss,
and each error that went unflagged spends a whole one. The threshold tightens as the debt grows, and at the debt's limit
every row is flagged. From then on only rows that were checked earlier can add to the debt. So for any sequence of rows,

    errors unflagged <= miss_rate * errors + limit + the most errors that ever waited for their labels at one time.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, rel_entr
from scipy.stats import binom

from nirvana_core.errors import InputError, suggest
from nirvana_core.validator.labels import Labels
from nirvana_core.validator.signals import ColumnsOfRows, platt

MissRate = float | Mapping[Any, float]  # by true class; the key None stands for all errors together
DEFAULT_MISS_RATE = 0.1
LEAST_DEBT_LIMIT = 10
MOST_ERRORS_FOR_LIMIT = 1_500  # the limit is what this many errors earn, or as many as have been seen
STRETCHES = 10
FEWEST_ERRORS_A_STRETCH = 5
MARGIN = 1e-4  # keeps a copy of the error at the threshold flagged, whatever the rounding in its batch
FLAGGED_WITHOUT_ERRORS = 0.1  # with no error to go by, this share of rows, the most suspect, is flagged
LIKELY = 0.5
# Trees that were refitted on the calibration rows are surer of themselves than those that were calibrated. So until
# updates have shown enough of their own errors, they may doubt an unflagged row by only this share of the miss rate.
MOST_DOUBT_IN_MISS_RATES = 0.3
ENOUGH_OWN_ERRORS = 22
BELOW_EVERY_SCORE = -1e9  # a threshold that flags all rows
# A log's recent errors may be a single run. Fitted to that alone, p_wrong would swing from update to update.
PLATT_PRIOR_ON_A_LOG = 0.5


@dataclass(frozen=True)
class MissTarget:
    true_class: int | None  # None for all errors together
    miss_rate: float
    calibration_errors: int = 0
    errors: int = 0  # among the rows of all updates
    missed: int = 0
    debt: float = 0.0

    def concerns(self, truth: np.ndarray, wrong: np.ndarray) -> np.ndarray:
        """Which rows are errors of the kind that this target is about."""
        return wrong if self.true_class is None else wrong & (truth == self.true_class)

    @property
    def debt_limit(self) -> float:
        return max(LEAST_DEBT_LIMIT, self.miss_rate * min(self.calibration_errors + self.errors, MOST_ERRORS_FOR_LIMIT))

    @property
    def affordable(self) -> float:
        """The miss rate to aim at for now: none at the debt's limit, and twice the target with as much in credit."""
        return self.miss_rate * (1 - self.debt / self.debt_limit)

    def charged(self, errors: int, missed: int) -> Self:
        """After more labels. Credit is capped, so that a good year cannot pay for a bad month."""
        debt = max(self.debt + missed - self.miss_rate * errors, -self.debt_limit)
        return replace(self, errors=self.errors + errors, missed=self.missed + missed, debt=debt)


def check_share(name: str, share: Any) -> None:
    if not (isinstance(share, Real) and 0 < float(share) < 1):
        raise InputError(f"The {name} is a share between 0 and 1, such as 0.1 or 0.9, not {share}.")


def by_class(miss_rate: MissRate) -> dict[Any, float]:
    """The checked miss rate for each class that has one, and under None for all errors together."""
    rates = {None: DEFAULT_MISS_RATE, **miss_rate} if isinstance(miss_rate, Mapping) else {None: miss_rate}
    for rate in rates.values():
        check_share("miss rate", rate)
    return {label: float(rate) for label, rate in rates.items()}


def targets_for(miss_rate: MissRate, labels: Labels) -> list[MissTarget]:
    """The target for all errors together, and then one for each class that is named."""
    rates = by_class(miss_rate)
    targets = [MissTarget(None, rates.pop(None))]
    for label, rate in rates.items():
        if not labels.classes:
            raise InputError(f'A regression has no class "{label}". Give one miss rate for all errors.')
        index = int(labels.encode(np.array([label], object))[0])
        if not 0 <= index < labels.unknown:
            hint = suggest(str(label), labels.names[:-1], "The classes")
            raise InputError(f'The miss rate names a class "{label}" that does not exist. {hint}')
        targets.append(MissTarget(index, rate))
    return targets


def errors_needed(miss_rate: float, confidence: float) -> int:
    """The fewest errors, or groups with errors, that can support a guarantee.

    >>> errors_needed(0.1, 0.9)
    22
    """
    return math.ceil(math.log(1 - confidence) / math.log(1 - miss_rate))


def p_values(losses: np.ndarray, count: np.ndarray | int, rate: float, are_shares: bool) -> np.ndarray:
    """The evidence against a true mean above `rate`, from `count` observations whose sum is `losses`.

    Observations of 0 or 1 take the exact binomial test, and shares between them the Hoeffding-Bentkus bound.
    """
    binomial = binom.cdf(np.ceil(np.round(losses, 9)), count, rate)
    if not are_shares:
        return binomial
    mean = np.minimum(losses / count, rate)
    return np.minimum(np.e * binomial, np.exp(-count * (rel_entr(mean, rate) + rel_entr(1 - mean, 1 - rate))))


def with_confidence(errors: np.ndarray, groups: np.ndarray, miss_rate: float, confidence: float) -> float:
    """The highest threshold at which the scores of these errors refute a true miss rate above `miss_rate`.

    In groups, each group's share missed is one observation. If no threshold passes, it is the one that misses none of
    the errors.
    """
    order = np.argsort(errors)
    _, codes, sizes = np.unique(groups[order], return_inverse=True, return_counts=True)
    count = len(sizes)
    # How many groups' worth of errors is missed, with each error's score in turn as the threshold.
    missed = np.cumsum(1 / sizes[codes]) - 1 / sizes[codes]
    passing = int(np.count_nonzero(p_values(missed, count, miss_rate, count < len(errors)) <= 1 - confidence))
    return float(errors[order][max(passing - 1, 0)]) - MARGIN


def on_average(errors: np.ndarray, miss_rate: float) -> float:
    """The threshold below which one more such error falls with probability `miss_rate`, or else the lowest error's."""
    rank = int(np.clip(math.floor(miss_rate * (len(errors) + 1)), 1, len(errors)))
    return float(np.sort(errors)[rank - 1]) - MARGIN


def across_stretches(error_score: np.ndarray, wrong: np.ndarray, miss_rate: float) -> float:
    """The threshold that holds in each of ten stretches of a log, since new stretches bring new kinds of error.

    One stretch whose errors look like any other row would have nearly all rows flagged for good. So the worst stretch
    is covered only as far as flagging half of the rows allows.
    """
    stretches = [rows[wrong[rows]] for rows in np.array_split(np.arange(len(wrong)), STRETCHES)]
    each = sorted(
        on_average(error_score[rows], miss_rate) for rows in stretches if len(rows) >= FEWEST_ERRORS_A_STRETCH
    )
    if len(each) < 3:
        return min([*each, on_average(error_score[wrong], miss_rate)])
    strictest, second_strictest, flags_half = each[0], each[1], np.median(error_score)
    return float(np.clip(flags_half, strictest, second_strictest))


@dataclass(frozen=True)
class Record(ColumnsOfRows):
    """Labelled rows, each with the error score that it got before any part of the validator had seen its label."""

    error_score: np.ndarray  # as from `Scorer.error_score`; the last column is how the row was judged
    in_sequence: np.ndarray
    unusual: np.ndarray  # flagged whatever its error score: far from the training data, stuck or unreadable
    truth: np.ndarray
    prediction: np.ndarray
    wrong: np.ndarray
    group: np.ndarray  # independent rows are each a group of their own
    flagged: np.ndarray  # at the time, or for calibration rows as `Policy` tried them
    machine: np.ndarray
    time: np.ndarray  # NaN where the rows do not tell it
    update: np.ndarray  # the number of the update that brought the row; 0 for calibration rows


class Flags(NamedTuple):
    p_wrong: np.ndarray
    suspect: np.ndarray
    flags_all: np.ndarray  # whether all such rows are flagged, because too many errors were missed


@dataclass(frozen=True)
class Rule:
    """Each array has one row for each column of error scores, since rows with and without history score differently."""

    platt: np.ndarray  # (columns, 2)
    thresholds: np.ndarray  # (columns, targets)
    true_classes: list[int | None]  # of the targets

    def apply(self, error_score: np.ndarray, in_sequence: np.ndarray, prediction: np.ndarray) -> Flags:
        column = in_sequence.astype(int)
        score = error_score[:, -1]
        p_wrong = expit(self.platt[column, 0] * score + self.platt[column, 1])
        threshold = np.full(len(score), np.inf)
        for target, true_class in enumerate(self.true_classes):
            # A row that is predicted to be of a class cannot be a missed row of that class.
            applies = np.full(len(score), True) if true_class is None else prediction != true_class
            threshold[applies] = np.minimum(threshold, self.thresholds[column, target])[applies]
        return Flags(p_wrong, (score >= threshold) | (p_wrong > LIKELY), np.isneginf(threshold))

    def flags(self, record: Record) -> np.ndarray:
        return self.apply(record.error_score, record.in_sequence, record.prediction).suspect | record.unusual


def platt_by_column(record: Record, prior_share: float = 0) -> np.ndarray:
    return np.array([platt(column, record.wrong, prior_share) for column in record.error_score.T])


def calibrated_rule(record: Record, targets: list[MissTarget], confidence: float, is_log: bool) -> Rule:
    """The rule for when no labels have arrived since calibration."""

    def threshold(error_score: np.ndarray, target: MissTarget) -> float:
        errors = target.concerns(record.truth, record.wrong)
        if not errors.any():
            return float(np.quantile(error_score, 1 - FLAGGED_WITHOUT_ERRORS))
        if is_log:
            return across_stretches(error_score, errors, target.miss_rate)
        return with_confidence(error_score[errors], record.group[errors], target.miss_rate, confidence)

    limits = [[threshold(column, target) for target in targets] for column in record.error_score.T]
    return Rule(platt_by_column(record), np.array(limits), [target.true_class for target in targets])


def adaptive_rule(record: Record, targets: list[MissTarget], is_log: bool) -> Rule:
    """The rule for when labels keep arriving. It aims at the miss rate that each target can now afford."""

    def threshold(error_score: np.ndarray, target: MissTarget) -> float:
        errors = target.concerns(record.truth, record.wrong)
        if target.affordable <= 0:
            return -np.inf
        if not errors.any():
            return float(np.quantile(error_score, 1 - FLAGGED_WITHOUT_ERRORS))
        return on_average(error_score[errors], target.affordable)

    limits = [[threshold(column, target) for target in targets] for column in record.error_score.T]
    scaling = platt_by_column(record, PLATT_PRIOR_ON_A_LOG if is_log else 0)
    return Rule(scaling, np.array(limits), [target.true_class for target in targets])


def for_refitted_trees(rule: Rule, record: Record, targets: list[MissTarget]) -> Rule:
    highest = []
    for target in targets:
        own_errors = max(target.errors, np.sum(target.concerns(record.truth, record.wrong) & (record.update > 0)))
        highest.append(logit(MOST_DOUBT_IN_MISS_RATES * target.miss_rate) if own_errors < ENOUGH_OWN_ERRORS else np.inf)
    return replace(rule, thresholds=np.minimum(rule.thresholds, highest))

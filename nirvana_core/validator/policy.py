"""A validator's thresholds, with what it can promise about the rows that they leave unflagged."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from nirvana_core.validator.assumptions import Assumptions
from nirvana_core.validator.error_rates import error_rate_rule
from nirvana_core.validator.labels import Labels
from nirvana_core.validator.thresholds import (
    BELOW_EVERY_SCORE,
    MissTarget,
    Record,
    Rule,
    adaptive_rule,
    calibrated_rule,
    errors_needed,
    for_refitted_trees,
)

TRIAL_STRETCHES = 5
NEARLY_ALL = 0.9
LOG_ESTIMATE = "A log gets an estimate, not a guarantee, until later labels update it."
RECORD_ROWS = 20_000  # that are kept once labels arrive
ERROR_RATES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4)  # to offer, if the one asked for is out of reach


@dataclass(frozen=True)
class Promise:
    """`str` of it is the promise in words."""

    kind: str  # "guarantee", "estimate", "long run" (once labels arrive) or "none"
    threshold: float  # of the error score
    miss_rate: float  # the bound or estimate that the data supports
    confidence: float
    flagged: float  # the price: the share of the calibration rows, or of recent rows, that is flagged
    sentence: str
    by_class: dict[Any, float] = field(default_factory=dict)  # `miss_rate` for each class that was given its own
    error_rate: float | None = None  # the bound or estimate for the unflagged rows, if one was asked for

    def __str__(self) -> str:
        price = f"The price: the present threshold flags {self.flagged:.1%} of such rows."
        if self.flagged > NEARLY_ALL:
            price += " That is nearly all, so the flags say little about which predictions are wrong."
        return f"{self.sentence} {price}"


Statement = tuple[str, float, str]  # its kind, the miss rate that it supports, and its words


def _errors_named(target: MissTarget, labels: Labels) -> str:
    return "errors" if target.true_class is None else f'errors on true "{labels.names[target.true_class]}" rows'


def _guarantee(record: Record, target: MissTarget, confidence: float, has_groups: bool, errors: str) -> Statement:
    count = len(np.unique(record.group[target.concerns(record.truth, record.wrong)]))
    supported = max(target.miss_rate, 1 - (1 - confidence) ** (1 / count))
    where, unit = ("in the average new group", "groups with errors") if has_groups else ("on new rows", "errors")
    if target.true_class is None:
        errors = f"{errors} {where} of the same kind"
    sentence = (
        f"With {100 * confidence:g}% confidence, at most {supported:.1%} of the {errors} go unflagged. "
        f"The evidence: {count:,} {unit}."
    )
    if supported > target.miss_rate:
        needed = errors_needed(target.miss_rate, confidence)
        sentence += f" That is weaker than the {target.miss_rate:.1%} asked for, which takes {needed}."
    return "guarantee", supported, sentence


def _stretches(record: Record) -> list[np.ndarray]:
    return np.array_split(np.arange(len(record)), min(TRIAL_STRETCHES, len(record)))


def _forward_estimate(record: Record, target: MissTarget, errors: str) -> Statement:
    concerned = target.concerns(record.truth, record.wrong)
    missed = [~record.flagged[rows][concerned[rows]] for rows in _stretches(record) if concerned[rows].any()]
    if len(missed) < 2:
        reason = "all lie in one stretch of time, so none is left to try the threshold on"
        return "none", 1, f"No promise: the calibration {errors} {reason}."
    estimate = float(np.concatenate(missed).mean())
    sentence = (
        f"Aiming at {target.miss_rate:.1%} and going forward in time, {estimate:.1%} of the {errors} went unflagged."
    )
    if (worst := max(stretch.mean() for stretch in missed)) > target.miss_rate:
        sentence += f" The worst of {len(missed)} stretches missed the aim, with {worst:.1%}."
    return "estimate", estimate, f"{LOG_ESTIMATE} {sentence}" if target.true_class is None else sentence


def _long_run(target: MissTarget, errors: str) -> Statement:
    sentence = (
        f"While labels keep arriving, at most {target.miss_rate:.1%} of the {errors} go unflagged in the long run, "
        f"under any drift. So far {target.missed:,} of {target.errors:,} did, counting from the first update."
    )
    if target.affordable <= 0:
        sentence += " That is too many, so all rows that could be such errors are flagged until the excess is repaid."
    return "long run", target.miss_rate, sentence


def _statement(policy: Policy, target: MissTarget, errors: str) -> Statement:
    record, assumptions = policy.record, policy.assumptions
    concerned = target.concerns(record.truth, record.wrong)
    if policy.updates:
        return _long_run(target, errors)
    if assumptions.kind == "none":
        return "none", 1, f"No promise. {assumptions.reason}" if target.true_class is None else ""
    if not concerned.any():
        reason = f"there were no {errors} among {len(record):,} calibration rows"
        return "none", 1, f"No promise: {reason}, so at least the most suspect tenth is flagged."
    if assumptions.is_log:
        kind, estimate, sentence = _forward_estimate(record, target, errors)
        return kind, estimate, f"{sentence} {assumptions.reason}" if target.true_class is None else sentence
    if assumptions.kind == "guarantee":
        return _guarantee(record, target, policy.confidence, assumptions.has_groups, errors)
    missed = float(np.mean(~record.flagged[concerned]))
    sentence = f"Of the calibration {errors}, {missed:.1%} go unflagged. On new rows it may be many more."
    if target.true_class is None:
        sentence = f"This is an estimate, not a guarantee. {assumptions.reason} {sentence}"
    return "estimate", missed, sentence


def _miss_rate_promise(policy: Policy, bare: Promise, labels: Labels) -> Promise:
    """The first target is that for all errors together."""
    statements = [_statement(policy, target, _errors_named(target, labels)) for target in policy.targets]
    by_class = {
        labels.classes[target.true_class]: supported
        for target, (_, supported, _) in zip(policy.targets, statements, strict=True)
        if target.true_class is not None
    }
    kind, supported, _ = statements[0]
    sentence = " ".join(" ".join(words for _, _, words in statements).split())
    return replace(bare, kind=kind, miss_rate=supported, sentence=sentence, by_class=by_class)


def _out_of_reach(policy: Policy, rate: float) -> str:
    """Why no threshold supports this error rate, and which one these rows do support."""
    record, needed = policy.record, errors_needed(rate, policy.confidence)
    count, unit = len(record), "rows"
    if policy.assumptions.has_groups and not policy.updates:
        count, unit = len(np.unique(record.group)), "groups"
    cause = f"even the most trusted of {count:,} labelled {unit} have too many errors"
    if count < needed:
        cause = f"that takes at least {needed:,} labelled {unit}, and there are {count:,}"
    sentence = f"No threshold supports an error rate of {100 * rate:g}%: {cause}. So all rows are flagged."
    for higher in (other for other in ERROR_RATES if other > rate):
        if not replace(policy, error_rate=higher).rule_for(record).flags(record).all():
            return f"{sentence} These {unit} support {100 * higher:g}%: ask for an error rate of {higher:g}."
    return f"{sentence} They support no other error rate either. Improve the model, or label more {unit}."


def _error_rate_promise(policy: Policy, bare: Promise, rate: float) -> Promise:
    record, assumptions, aim = policy.record, policy.assumptions, f"{100 * rate:g}%"
    if policy.rule.flags(record).all():
        return replace(bare, sentence=_out_of_reach(policy, rate), flagged=1.0)
    if assumptions.kind == "none" and not policy.updates:
        return replace(bare, sentence=f"No promise. {assumptions.reason}")
    if assumptions.kind == "guarantee" and not policy.updates:
        where = "in the average new group" if assumptions.has_groups else "of the same kind"
        sentence = (
            f"With {100 * policy.confidence:g}% confidence, at most {aim} of the unflagged rows {where} are wrong. "
            f"The evidence: {np.sum(~record.flagged):,} unflagged rows."
        )
        return replace(bare, kind="guarantee", sentence=sentence, error_rate=rate)
    passed = record.wrong[~record.flagged & ((record.update > 0) | (policy.updates == 0))]
    opening = f"This is an estimate, not a guarantee. {assumptions.reason}"
    if policy.updates:
        opening = "This is an estimate, which each update keeps current. It counts rows as they were flagged then."
    elif assumptions.is_log:
        opening = f"{LOG_ESTIMATE} {assumptions.reason}"
    found = f"{passed.sum():,} of {len(passed):,} unflagged rows were wrong" if len(passed) else "no row went unflagged"
    estimate = float(passed.mean()) if len(passed) else None
    missed = f" That is {estimate:.1%}, and misses the aim." if estimate is not None and estimate > rate else ""
    sentence = f"{opening.strip()} Aiming at {aim}, {found}.{missed}"
    return replace(bare, kind="estimate", sentence=sentence, error_rate=estimate)


def within_budget(share: float, is_faulty: np.ndarray, p_wrong: np.ndarray) -> np.ndarray:
    """Which rows to flag, to flag this share of them: the faulty ones in any case, and then the most suspect."""
    flagged = is_faulty.copy()
    flagged[np.lexsort((-p_wrong, ~is_faulty))[: round(share * len(flagged))]] = True
    return flagged


@dataclass(frozen=True)
class Policy:
    record: Record
    assumptions: Assumptions
    targets: list[MissTarget]
    confidence: float
    updates: int
    rule: Rule
    promise: Promise
    error_rate: float | None = None  # If this is given, the targets only count the errors.
    flag_share: float | None = None  # If this is given, the rule flags all rows, and `within_budget` chooses.

    @classmethod
    def of(
        cls,
        record: Record,
        assumptions: Assumptions,
        targets: list[MissTarget],
        confidence: float,
        updates: int,
        labels: Labels,
        error_rate: float | None = None,
    ) -> Self:
        if not updates:
            targets = [
                replace(target, calibration_errors=int(target.concerns(record.truth, record.wrong).sum()))
                for target in targets
            ]
        undecided: Any = None
        policy = cls(record, assumptions, targets, confidence, updates, undecided, undecided, error_rate)
        policy = replace(policy, rule=policy.rule_for(record))
        if not updates:
            policy = replace(policy, record=replace(record, flagged=policy._tried_flags()))
        bare = policy._bare_promise(policy.flags(), "")
        if error_rate is None:
            return replace(policy, promise=_miss_rate_promise(policy, bare, labels))
        return replace(policy, promise=_error_rate_promise(policy, bare, error_rate))

    def rule_for(self, record: Record) -> Rule:
        """The rule that these labelled rows give."""
        is_log = self.assumptions.is_log
        if self.error_rate is not None:
            return error_rate_rule(record, self.error_rate, self.confidence, self.assumptions, self.updates > 0)
        if self.updates:
            rule = adaptive_rule(record, self.targets, is_log)
        else:
            rule = calibrated_rule(record, self.targets, self.confidence, is_log)
        return for_refitted_trees(rule, record, self.targets) if self.assumptions.is_refitted else rule

    def _tried_flags(self) -> np.ndarray:
        """Each stretch of a log is flagged by the rule of the rows before it, and the first by that of the others."""
        record, flags = self.record, self.rule.flags(self.record)
        if not self.assumptions.is_log or (self.error_rate is not None and flags.all()):
            return flags
        for rows in _stretches(record):
            others = record[: rows[0]] if rows[0] else record[len(rows) :]
            flags[rows] = self.rule_for(others).flags(record[rows])
        return flags

    def flags(self) -> np.ndarray:
        """Which of the record's rows today's threshold flags. Its price and its misses are both counted on these."""
        return self.rule.flags(self.record) if self.updates else self.record.flagged

    def _bare_promise(self, flagged: np.ndarray, aim: str) -> Promise:
        """For a threshold that promises nothing. `aim` says how it was set."""
        missed = 1.0
        if self.record.wrong.any():
            missed = float(np.mean(~flagged[self.record.wrong]))
            aim += f" On labelled rows it leaves {missed:.1%} of the errors unflagged."
        return Promise("none", float(self.rule.thresholds[-1, 0]), missed, self.confidence, float(flagged.mean()), aim)

    def aiming_at(self, targets: list[MissTarget], labels: Labels) -> Self:
        """With other miss rates. A target whose rate stays keeps its account, and so does a class that is not named."""
        merged = {target.true_class: target for target in self.targets}
        for target in targets:
            known = merged.get(target.true_class)
            if known is None or known.miss_rate != target.miss_rate or self.error_rate is not None:
                errors = int(target.concerns(self.record.truth, self.record.wrong).sum())
                merged[target.true_class] = replace(target, calibration_errors=errors)
        moved = self.of(self.record, self.assumptions, list(merged.values()), self.confidence, self.updates, labels)
        if not self.updates or moved.targets == self.targets:
            return moved
        aim = "The threshold is set on recent rows. The bound in the long run holds only for the saved miss rate."
        return replace(moved, promise=moved._bare_promise(moved.flags(), aim))

    def with_error_rate(self, rate: float, labels: Labels) -> Self:
        moved = self.of(self.record, self.assumptions, self.targets[:1], self.confidence, self.updates, labels, rate)
        if not self.updates or rate == self.error_rate or moved.flags().all():
            return moved
        aim = f"The threshold is set on recent rows, for an error rate of {100 * rate:g}% among the unflagged."
        return replace(moved, promise=moved._bare_promise(moved.flags(), aim))

    def with_budget(self, share: float) -> Self:
        record = self.record
        flagged = within_budget(share, np.zeros(len(record), bool), record.error_score[:, -1])
        aim = f"The most suspect {share:.1%} of the rows are flagged, or more if more are faulty. Nothing is promised."
        rule = replace(self.rule, thresholds=np.full_like(self.rule.thresholds, BELOW_EVERY_SCORE))
        moved = replace(self, rule=rule, flag_share=share, promise=self._bare_promise(flagged, aim))
        return moved if self.updates else replace(moved, record=replace(record, flagged=flagged))

    def after(self, new: Record, labels: Labels) -> Self:
        """Once the labels of these rows have arrived."""
        targets, updates = [], self.updates + 1
        for target in self.targets:
            errors = target.concerns(new.truth, new.wrong)
            targets.append(target.charged(int(errors.sum()), int((errors & ~new.flagged).sum())))
        record = (self.record + replace(new, update=np.full(len(new), updates)))[-RECORD_ROWS:]
        updated = self.of(record, self.assumptions, targets, self.confidence, updates, labels, self.error_rate)
        return updated if self.flag_share is None else updated.with_budget(self.flag_share)

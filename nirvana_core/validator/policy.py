"""A validator's thresholds, with what it can promise about the errors that they leave unflagged."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from nirvana_core.validator.assumptions import Assumptions
from nirvana_core.validator.labels import Labels
from nirvana_core.validator.thresholds import MissTarget, Record, Rule, adaptive_rule, calibrated_rule, errors_needed

TRIAL_STRETCHES = 5
NEARLY_ALL = 0.9
RECORD_ROWS = 20_000  # that are kept once labels arrive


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

    def __str__(self) -> str:
        price = f"The price: {self.flagged:.1%} of such rows are flagged."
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


def _forward_estimate(record: Record, targets: list[MissTarget], target: MissTarget, errors: str) -> Statement:
    """Try each later stretch of a log with the rule that the rows before it would have given."""
    concerned = target.concerns(record.truth, record.wrong)
    missed = []
    for stretch in np.array_split(np.arange(len(record)), min(TRIAL_STRETCHES, len(record)))[1:]:
        if concerned[: stretch[0]].any() and concerned[stretch].any():
            rule = calibrated_rule(record[: stretch[0]], targets, 0.5, is_log=True)
            missed.append(~rule.flags(record[stretch])[concerned[stretch]])
    if not missed:
        reason = "all lie in one stretch of time, so none is left to try the threshold on"
        return "none", 1, f"No promise: the calibration {errors} {reason}."
    estimate, worst = float(np.concatenate(missed).mean()), max(stretch.mean() for stretch in missed)
    sentence = (
        f"Aiming at {target.miss_rate:.1%} and going forward in time, {estimate:.1%} of the {errors} went unflagged"
    )
    sentence += f", and {worst:.1%} in the worst of {len(missed)} stretches." if len(missed) > 1 else "."
    if target.true_class is None:
        sentence = f"A log gets an estimate, not a guarantee, until later labels update it. {sentence}"
    return "estimate", estimate, sentence


def _long_run(target: MissTarget, errors: str) -> Statement:
    sentence = (
        f"While labels keep arriving, at most {target.miss_rate:.1%} of the {errors} go unflagged in the long run, "
        f"under any drift. So far {target.missed:,} of {target.errors:,} did, counting from the first update."
    )
    if target.affordable <= 0:
        sentence += " That is too many, so all rows that could be such errors are flagged until the excess is repaid."
    return "long run", target.miss_rate, sentence


def _statement(policy: "Policy", target: MissTarget, errors: str) -> Statement:
    record, assumptions = policy.record, policy.assumptions
    concerned = target.concerns(record.truth, record.wrong)
    if policy.updates:
        return _long_run(target, errors)
    if assumptions.kind == "none":
        return "none", 1, f"No promise. {assumptions.reason}" if target.true_class is None else ""
    if not concerned.any():
        reason = f"there were no {errors} among {len(record):,} calibration rows"
        return "none", 1, f"No promise: {reason}, so the most suspect tenth is flagged."
    if assumptions.is_log:
        kind, estimate, sentence = _forward_estimate(record, policy.targets, target, errors)
        return kind, estimate, f"{sentence} {assumptions.reason}" if target.true_class is None else sentence
    if assumptions.kind == "guarantee":
        return _guarantee(record, target, policy.confidence, assumptions.has_groups, errors)
    missed = float(np.mean(~policy.rule.flags(record)[concerned]))
    sentence = f"Of the calibration {errors}, {missed:.1%} go unflagged. On new rows it may be many more."
    if target.true_class is None:
        sentence = f"This is an estimate, not a guarantee. {assumptions.reason} {sentence}"
    return "estimate", missed, sentence


def _promise(policy: "Policy", labels: Labels) -> Promise:
    """The first target is that for all errors together."""
    statements = [_statement(policy, target, _errors_named(target, labels)) for target in policy.targets]
    by_class = {
        labels.classes[target.true_class]: supported
        for target, (_, supported, _) in zip(policy.targets, statements, strict=True)
        if target.true_class is not None
    }
    kind, supported, _ = statements[0]
    sentence = " ".join(" ".join(words for _, _, words in statements).split())
    return replace(policy.promise, kind=kind, miss_rate=supported, sentence=sentence, by_class=by_class)


def bare_promise(record: Record, rule: Rule, aim: str, confidence: float) -> Promise:
    """For a threshold that promises nothing. `aim` says how it was set."""
    flagged, missed = rule.flags(record), 1.0
    if record.wrong.any():
        missed = float(np.mean(~flagged[record.wrong]))
        aim += f" On labelled rows it leaves {missed:.1%} of the errors unflagged."
    return Promise("none", float(rule.thresholds[-1, 0]), missed, confidence, float(flagged.mean()), aim)


@dataclass(frozen=True)
class Policy:
    record: Record
    assumptions: Assumptions
    targets: list[MissTarget]
    confidence: float
    updates: int
    rule: Rule
    promise: Promise

    @classmethod
    def of(
        cls,
        record: Record,
        assumptions: Assumptions,
        targets: list[MissTarget],
        confidence: float,
        updates: int,
        labels: Labels,
    ) -> Self:
        if updates:
            rule = adaptive_rule(record, targets, assumptions.is_log)
        else:
            rule = calibrated_rule(record, targets, confidence, assumptions.is_log)
            record = replace(record, flagged=rule.flags(record))
            targets = [
                replace(target, calibration_errors=int(target.concerns(record.truth, record.wrong).sum()))
                for target in targets
            ]
        policy = cls(
            record, assumptions, targets, confidence, updates, rule, bare_promise(record, rule, "", confidence)
        )
        return replace(policy, promise=_promise(policy, labels))

    def aiming_at(self, targets: list[MissTarget], labels: Labels) -> Self:
        """With other miss rates. A target whose rate stays keeps its account, and so does a class that is not named."""
        merged = {target.true_class: target for target in self.targets}
        for target in targets:
            known = merged.get(target.true_class)
            if known is None or known.miss_rate != target.miss_rate:
                errors = int(target.concerns(self.record.truth, self.record.wrong).sum())
                merged[target.true_class] = replace(target, calibration_errors=errors)
        moved = self.of(self.record, self.assumptions, list(merged.values()), self.confidence, self.updates, labels)
        if not self.updates or moved.targets == self.targets:
            return moved
        aim = "The threshold is set on recent rows. The bound in the long run holds only for the saved miss rate."
        return replace(moved, promise=bare_promise(self.record, moved.rule, aim, self.confidence))

    def flagging(self, share: float) -> Self:
        rule = self.rule.flagging(share, self.record)
        aim = f"The threshold is set to flag {share:.1%} of rows, with no promise about errors."
        if rule.flags(self.record).mean() > share + 0.01:
            aim += " Rows that are unusual or more likely wrong than right are flagged on top of that."
        return replace(self, rule=rule, promise=bare_promise(self.record, rule, aim, self.confidence))

    def after(self, new: Record, labels: Labels) -> Self:
        """Once the labels of these rows have arrived."""
        targets = []
        for target in self.targets:
            errors = target.concerns(new.truth, new.wrong)
            targets.append(target.charged(int(errors.sum()), int((errors & ~new.flagged).sum())))
        record = (self.record + new)[-RECORD_ROWS:]
        return self.of(record, self.assumptions, targets, self.confidence, self.updates + 1, labels)

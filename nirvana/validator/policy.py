"""A validator's thresholds and promise, with the labelled rows and the targets that they were set from."""

from dataclasses import dataclass, replace
from typing import Self

from nirvana.validator.grounds import Grounds
from nirvana.validator.labels import Labels
from nirvana.validator.promise import Promise, bare_promise, make_promise
from nirvana.validator.rules import Record, Rule, calibrated_rule, repaying_rule
from nirvana.validator.targets import Target

RECORD_ROWS = 20_000  # that are kept once labels arrive


@dataclass(frozen=True)
class Policy:
    record: Record
    grounds: Grounds
    targets: list[Target]
    confidence: float
    updates: int
    rule: Rule
    promise: Promise

    @classmethod
    def of(
        cls, record: Record, grounds: Grounds, targets: list[Target], confidence: float, updates: int, labels: Labels
    ) -> Self:
        if updates:
            rule = repaying_rule(record, targets, grounds.is_log)
        else:
            rule = calibrated_rule(record, targets, confidence, grounds.is_log)
            record = replace(record, flagged=rule.flags(record))
            targets = [
                replace(target, calibration_errors=int(target.concerns(record.truth, record.wrong).sum()))
                for target in targets
            ]
        promise = make_promise(record, rule, targets, labels, grounds, confidence, updated=updates > 0)
        return cls(record, grounds, targets, confidence, updates, rule, promise)

    def aiming_at(self, targets: list[Target], labels: Labels) -> Self:
        """With other miss rates. A target whose rate stays keeps its account, and so does a class that is not named."""
        merged = {target.true_class: target for target in self.targets}
        for target in targets:
            known = merged.get(target.true_class)
            if known is None or known.miss_rate != target.miss_rate:
                errors = int(target.concerns(self.record.truth, self.record.wrong).sum())
                merged[target.true_class] = replace(target, calibration_errors=errors)
        moved = self.of(self.record, self.grounds, list(merged.values()), self.confidence, self.updates, labels)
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
        return self.of(record, self.grounds, targets, self.confidence, self.updates + 1, labels)

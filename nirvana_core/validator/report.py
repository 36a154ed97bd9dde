"""A validator's report: what it is about, its state now, what it promises at what cost, and what to do next."""

import base64
import functools
import html
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import pandas as pd
from markdown_it import MarkdownIt

from nirvana_core.text import code_block
from nirvana_core.validator import assessment, folder, report_figures
from nirvana_core.validator.about import About
from nirvana_core.validator.calibration import Calibration
from nirvana_core.validator.inputs import Inputs
from nirvana_core.validator.labels import Labels
from nirvana_core.validator.policy import NEARLY_ALL, Policy
from nirvana_core.validator.reference_models import WITH_HISTORY
from nirvana_core.validator.saving import STORED_TREES, model_kind
from nirvana_core.validator.thresholds import MissTarget, Record
from nirvana_core.validator.trees import VOTES

OTHER_MISS_RATES = (0.02, 0.05, 0.1, 0.2, 0.4)
OTHER_ERROR_RATES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1)
MOST_LINES = 30  # of classes or machines
CLEARLY_BETTER = 0.01  # in accuracy
WORSE = {
    "wrong": "the model is wrong on {now} of the rows, against {before} before",
    "flagged": "{now} of the rows need review, against {before} before",
    "wrong and not flagged": "{now} of the rows are wrong and not flagged, against {before} before",
}


def _escaped(text: object) -> str:
    """Text that Markdown shows as it is. Class names are a user's text, and may be anywhere in a sentence."""
    return re.sub(r"([\\`*\[\]<>|$&~]|\b_|_\b)", r"\\\1", " ".join(str(text).split()))


def _percent(share: float) -> str:
    return "" if np.isnan(share) else f"{round(share, 3) + 0:.1%}"


def _table(columns: dict[str, list[str]]) -> str:
    alignment = ["left"] + ["right"] * (len(columns) - 1)
    return pd.DataFrame(columns).to_markdown(index=False, disable_numparse=True, colalign=alignment)


def _count_and_share(rows: np.ndarray) -> str:
    return f"{rows.sum():,} of {len(rows):,} ({rows.mean():.1%})" if len(rows) else "none"


def _period(record: Record) -> str:
    dates = report_figures.dates_of(record)
    return "" if dates is None else f", from {dates.min():%Y-%m-%d %H:%M} to {dates.max():%Y-%m-%d %H:%M}"


@dataclass
class Report:
    state: Calibration
    labels: Labels
    about: About
    inputs: Inputs | None
    model: Any
    saved_in: Path | None

    @property
    def policy(self) -> Policy:
        return self.state.policy

    @property
    def has_time(self) -> bool:
        return self.state.log is not None or self.policy.updates > 0

    @property
    def current(self) -> Record:
        """The rows that show the state now."""
        return assessment.periods(self.policy.record).latest if self.policy.updates else self.policy.record

    @property
    def title(self) -> str:
        label = f' of "{self.inputs.label}"' if self.inputs and self.inputs.label else ""
        names = [Path(file).name for file in self.about.files]
        others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        return f"Validator{label}" + (f" in {names[0]}{others}" if names else "")

    def _origin(self) -> str:
        kind = model_kind(self.model)
        if kind is None:
            column = f' in the column "{self.inputs.predictions}"' if self.inputs else ""
            model = f"another system{column}"
        else:
            model = {"keras": "a Keras network", STORED_TREES: "its own boosted trees"}.get(kind, f"the model {kind}")
        sentences = [f"It judges the predictions of {model}."]
        if self.about.fitted:
            sentences.append(f"It was fitted on {self.about.fitted}.")
        if self.policy.updates:
            sentences.append(f"Updates since then: {self.policy.updates:,}.")
        if tolerance := self.state.scorer.tolerance:
            who = {
                True: ", as you asked",
                False: ". That is the model's usual error, since you gave no tolerance",
                None: "",
            }
            limit = f"A prediction is wrong if it is off by more than {tolerance.limit:.4g}"
            sentences.append(f"{limit}{who[self.about.tolerance_was_given]}.")
        return _escaped(" ".join(sentences))

    def _worsening(self) -> str:
        changes = assessment.worsened(self.policy.record) if self.has_time else []
        parts = [WORSE[name].format(before=_percent(before), now=_percent(now)) for name, before, now in changes]
        if not parts:
            return ""
        latest = assessment.periods(self.policy.record).latest
        return f"It has lately got worse. In the latest {len(latest):,} labelled rows, {'; '.join(parts)}."

    def _state_now(self) -> list[str]:
        rows, tolerance = self.current, self.state.scorer.tolerance
        which = f"the latest {len(rows):,} labelled rows" if self.policy.updates else f"{len(rows):,} calibration rows"
        if tolerance is None:
            counts = np.bincount(rows.truth)
            answer, constant = f'"{self.labels.names[counts.argmax()]}"', 1 - counts.max() / len(rows)
        else:
            answer, constant = "their median", np.mean(np.abs(rows.truth - np.median(rows.truth)) > tolerance.limit)
        lines = [
            f"- **The model is wrong on {rows.wrong.mean():.1%} of {which}**{_period(rows)}. Always answering "
            f"{_escaped(answer)} would be wrong on {constant:.1%}.",
            f"- **Rows flagged for review: {_count_and_share(rows.flagged)}.**",
            f"- **Errors that get through: {_count_and_share(~rows.flagged[rows.wrong])}.** Wrong among the unflagged "
            f"rows: {_count_and_share(rows.wrong[~rows.flagged])}.",
        ]
        drift = [f"At the last update: {_escaped(self.state.drift)}"] if self.state.drift else []
        return ["\n".join(lines), *drift]

    def _by_machine(self) -> list[str]:
        rows = self.current
        table = assessment.outcomes(rows).assign(rows=1).groupby(rows.machine).sum()
        parts = []
        if len(table) > MOST_LINES:
            parts.append(f"These are the {MOST_LINES} machines with the highest error rate, of {len(table):,}.")
            table = table.loc[(table.wrong / table.rows).nlargest(MOST_LINES).index]
        columns = {
            "Machine": [_escaped(name or "(no name)") for name in table.index],
            "Rows": [f"{count:,}" for count in table.rows],
            "Wrong": list(map(_percent, table.wrong / table.rows)),
            "Flagged": list(map(_percent, table.flagged / table.rows)),
            "Wrong and not flagged": [f"{count:,}" for count in table["wrong and not flagged"]],
        }
        return [*parts, _table(columns)]

    def _by_class(self) -> list[str]:
        table, parts = assessment.recall_by_class(self.current, self.labels), []
        if len(table) > MOST_LINES:
            parts.append(f"These are the {MOST_LINES} classes that the model finds least often, of {len(table):,}.")
            table = table.nsmallest(MOST_LINES, "recall")
        columns = {
            "True class": [_escaped(name) for name in table.index],
            "Rows": [f"{count:,}" for count in table.rows],
            "Found by the model": [f"{row.found:,} ({row.recall:.1%})" for row in table.itertuples()],
            "Wrong and not flagged": [f"{count:,}" for count in table.unflagged],
        }
        return [*parts, _table(columns)]

    @functools.cached_property
    def choices(self) -> pd.DataFrame:
        """For this threshold and some others: the rate asked for, the share flagged, and the rate on these rows."""
        policy, wrong, rows = self.policy, self.policy.record.wrong, []
        own = policy.error_rate or policy.targets[0].miss_rate
        for rate in sorted({*(OTHER_ERROR_RATES if policy.error_rate else OTHER_MISS_RATES), own}):
            if policy.error_rate:
                flags = policy.with_error_rate(rate, self.labels).flags()
            else:
                flags = policy.aiming_at([MissTarget(None, rate)], self.labels).flags()
            outcome = np.sum(wrong & ~flags) / max(np.sum(~flags if policy.error_rate else wrong), 1)
            if rate == own or not flags.all():
                rows.append((rate, flags.mean(), outcome, rate == own and policy.flag_share is None))
        return pd.DataFrame(rows, columns=["rate", "flagged", "outcome", "is_current"])

    @property
    def outcome_name(self) -> str:
        return "Unflagged rows that are wrong" if self.policy.error_rate else "Errors that get through"

    def _command(self, rate: float) -> str:
        option = "error_rate" if self.policy.error_rate else "miss_rate"
        if self.saved_in is None or not self.about.files:
            return f"validator.with_threshold({option}={rate:g}).check(X)"
        words = ["nirvana", "check", self.saved_in, self.about.files[-1], f"--{option.replace('_', '-')}", f"{rate:g}"]
        return shlex.join(map(str, words))

    def _other_thresholds(self, with_figures: bool) -> list[str]:
        rows = f"latest {len(self.policy.record):,} labelled rows" if self.policy.updates else "calibration rows"
        parts = [f"Fewer flags let more errors through. This is what each threshold would do on the {rows}."]
        if self.saved_in and self.about.files:
            parts.append(
                "Each command checks a file that was fitted on, whose figures are too good because it has been learnt. "
                "Put a file of new rows in its place."
            )
        if with_figures:
            parts.append(f"![{self.outcome_name}, against rows flagged]({folder.TRADEOFF_FIGURE})")
        kind = "Error" if self.policy.error_rate else "Miss"
        for row in self.choices.itertuples():
            name = f"{kind} rate {100 * row.rate:g}%{' (now)' if row.is_current else ''}"
            found = f"{_percent(row.flagged)} of rows flagged. {self.outcome_name}: {_percent(row.outcome)}."
            parts += [f"**{name}:** {found}", code_block(self._command(row.rate))]
        return parts

    def _advice(self, is_lacking: bool, has_worsened: bool) -> str:
        steps, accuracies = [], self.state.accuracies
        if has_worsened:
            steps.append(
                "Find out what has changed lately. If the change will last, fit again on rows that include it."
            )
        elif is_lacking:
            steps.append(
                "Improve the model first: flags cannot make up for it. Train it on rows that hold each kind of fault, "
                "or give it inputs that show them."
            )
        elif self.policy.promise.flagged > NEARLY_ALL:
            steps.append("Decide whether a higher rate is acceptable. At this one, nearly every row is flagged.")
        of_trees = max(value for name, value in accuracies.items() if name.removesuffix(WITH_HISTORY) in VOTES)
        is_table = self.inputs is not None and self.inputs.kind == "table"
        if is_table and self.state.scorer.vote is None and of_trees > accuracies["model"] + CLEARLY_BETTER:
            steps.append(
                f"Try trees as the model. They were right on {of_trees:.1%} of the calibration rows, and this model on "
                f"{accuracies['model']:.1%}. `nirvana fit` trains them, unless it is given a model, predictions or "
                "`--network`."
            )
        if self.has_time:
            steps.append(
                "Run `nirvana update` whenever labels arrive, for flagged and unflagged rows alike. The validator then "
                "learns new kinds of error, and corrects its threshold."
            )
        elif self.policy.promise.kind != "guarantee":
            steps.append("For a guarantee, calibrate on more rows that are independent and that the model never saw.")
        steps.append(
            "Run `nirvana check` on new rows, and do not trust those that it flags. With `--fail-on-drift` it stops a "
            "pipeline when the rows have changed."
        )
        return "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))

    def markdown(self, with_figures: bool) -> str:
        worsening, shortcomings = self._worsening(), assessment.shortcomings(self.policy.record, self.labels)
        warnings = filter(None, [self.about.caveat, *shortcomings, worsening])
        parts = [f"# {_escaped(self.title)}", self._origin(), *(f"> **{_escaped(each)}**" for each in warnings)]
        parts += ["## The state now", *self._state_now()]
        if with_figures and self.has_time:
            parts.append(
                f"![The shares of rows flagged, wrong, and wrong but not flagged over time]({folder.TIME_FIGURE})"
            )
        if self.state.log and self.state.log.has_machines:
            parts += self._by_machine()
        if self.labels.classes:
            parts += self._by_class()
        parts += ["## The promise", _escaped(self.policy.promise)]
        parts += ["## What to do next", self._advice(bool(shortcomings), bool(worsening))]
        if self.policy.record.wrong.any():
            parts += ["## Other thresholds", *self._other_thresholds(with_figures)]
        return "\n\n".join(parts) + "\n"

    def files(self) -> dict[str, bytes]:
        """The report as Markdown, its figures, and a page that needs no other file, by file name."""
        images, text = {}, self.markdown(with_figures=True)
        if self.policy.record.wrong.any():
            images[folder.TRADEOFF_FIGURE] = report_figures.tradeoff(self.choices, self.outcome_name)
        if self.has_time:
            images[folder.TIME_FIGURE] = report_figures.over_time(self.policy.record)
        content = MarkdownIt("commonmark", {"html": False}).enable("table").render(text)
        for name, image in images.items():
            data = base64.b64encode(image).decode()
            content = content.replace(f'<img src="{name}"', f'<img src="data:image/png;base64,{data}"')
        template = Template(Path(__file__).with_suffix(".html").read_text("utf-8"))
        page = template.substitute(title=html.escape(self.title), content=content)
        return {folder.MARKDOWN: text.encode(), folder.PAGE: page.encode(), **images}

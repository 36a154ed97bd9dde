"""A validator's report: how good the model is, which errors are caught at what cost, and what to do next."""

import base64
import io
import re
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd
from markdown_it import MarkdownIt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from nirvana_core.validator import assessment, folder
from nirvana_core.validator.calibration import Calibration
from nirvana_core.validator.labels import Labels
from nirvana_core.validator.policy import NEARLY_ALL, Policy
from nirvana_core.validator.thresholds import MissTarget

BLUE, ORANGE, RED, GREY = "#0072b2", "#e69f00", "#b2182b", "#777777"
OTHER_MISS_RATES = (0.02, 0.05, 0.1, 0.2, 0.4)
MOST_CLASSES_SHOWN = 30


def _axes() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6, 3.7), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_ylim(-0.02, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure, axes


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=150, metadata={"Software": None})
    return file.getvalue()


def tradeoff(curve: pd.DataFrame, flagged: float, missed: float) -> bytes:
    """The curve of errors missed against rows flagged, with the validator's own point marked."""
    figure, axes = _axes()
    axes.plot(curve["rows flagged"], curve["errors unflagged"], color=BLUE, label="flagging the most suspect rows")
    axes.plot([0, 1], [1, 0], color=GREY, linestyle=":", label="flagging at random")
    label = f"the threshold: {flagged:.0%} flagged, {missed:.1%} missed"
    axes.plot(flagged, missed, "o", color=RED, markersize=8, label=label, clip_on=False)
    axes.set(xlabel="Rows flagged", ylabel="Errors left unflagged", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper right")
    return _png(figure)


def over_time(shares: pd.DataFrame, rows: int) -> bytes:
    """Flags, errors and missed errors in each stretch of the labelled rows."""
    figure, axes = _axes()
    edges = [*shares.index, rows]
    axes.stairs(shares["flagged"], edges, fill=True, color=ORANGE, alpha=0.35, label="flagged")
    axes.stairs(shares["wrong"], edges, color=BLUE, linewidth=1.5, baseline=None, label="wrong")
    axes.stairs(shares["wrong and not flagged"], edges, fill=True, color=RED, label="wrong and not flagged")
    axes.set(xlabel="Labelled rows, oldest first", ylabel="Share of rows", xlim=(0, rows))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return _png(figure)


def _escaped(text: object) -> str:
    """Text that Markdown shows as it is. Class names are a user's text, and may be anywhere in a sentence."""
    return re.sub(r"([\\`*\[\]<>|$&~]|\b_|_\b)", r"\\\1", " ".join(str(text).split()))


def _percent(share: float) -> str:
    return "" if np.isnan(share) else f"{round(share, 3) + 0:.1%}"


def _table(columns: dict[str, list[str]]) -> str:
    alignment = ["left"] + ["right"] * (len(columns) - 1)
    return pd.DataFrame(columns).to_markdown(index=False, disable_numparse=True, colalign=alignment)


def _model_section(state: Calibration, labels: Labels) -> list[str]:
    record, tolerance = state.policy.record, state.scorer.tolerance
    rows = f"the latest {len(record):,} labelled rows" if state.policy.updates else f"{len(record):,} calibration rows"
    wrong = f"The model is wrong on {record.wrong.mean():.1%} of {rows}"
    if tolerance is not None:
        constant = np.mean(np.abs(record.truth - np.median(record.truth)) > tolerance.limit)
        return [
            f"{wrong}, which means off by more than {tolerance.limit:.4g}. Always answering their median would be "
            f"wrong on {constant:.1%}."
        ]
    table = assessment.recall_by_class(record, labels)
    commonest = _escaped(table.rows.idxmax())
    constant = 1 - table.rows.max() / len(record)
    parts = [f'{wrong}. Always giving the commonest answer, "{commonest}", would be wrong on {constant:.1%}.']
    if len(table) > MOST_CLASSES_SHOWN:
        parts.append(f"These are the {MOST_CLASSES_SHOWN} classes with the lowest recall, of {len(table):,}.")
        table = table.nsmallest(MOST_CLASSES_SHOWN, "recall")
    columns = {
        "True class": [_escaped(name) for name in table.index],
        "Rows": [f"{count:,}" for count in table.rows],
        "Found by the model (recall)": [f"{row.found:,} ({row.recall:.1%})" for row in table.itertuples()],
        "Found by the commonest answer": [f"{share:.0%}" for share in table["recall of the commonest answer"]],
        "Wrong and not flagged": [f"{count:,}" for count in table.unflagged],
    }
    return [*parts, _table(columns)]


def _missed(policy: Policy) -> float:
    return float(np.mean(~policy.rule.flags(policy.record)[policy.record.wrong]))


def _other_thresholds(policy: Policy, labels: Labels) -> str:
    own = policy.targets[0].miss_rate
    rates = sorted({*OTHER_MISS_RATES, own})
    policies = [policy.aiming_at([MissTarget(None, rate)], labels) for rate in rates]
    columns = {
        "Miss rate asked for": [f"{100 * rate:g}%" + (" (now)" if rate == own else "") for rate in rates],
        "Rows flagged": [_percent(other.promise.flagged) for other in policies],
        "Errors unflagged on these rows": [_percent(_missed(other)) for other in policies],
    }
    return _table(columns)


def _flags_section(state: Calibration, labels: Labels, with_figures: bool) -> list[str]:
    policy = state.policy
    parts = [_escaped(policy.promise)]
    if policy.record.wrong.any():
        if with_figures:
            parts.append(f"![Errors left unflagged against rows flagged, with the threshold]({folder.TRADEOFF_FIGURE})")
        parts.append(
            "`nirvana check --miss-rate` or `--flag-share` moves the threshold without refitting. A row that is more "
            "likely wrong than right is flagged at any threshold."
        )
        parts.append(_other_thresholds(policy, labels))
    if with_figures and _has_time(state):
        parts.append("The next figure shows flags and errors over time. Red marks the errors that were not flagged.")
        parts.append(f"![The shares of rows flagged, wrong, and wrong but not flagged over time]({folder.TIME_FIGURE})")
    return parts


def _has_time(state: Calibration) -> bool:
    return state.log is not None or state.policy.updates > 0


def _advice(state: Calibration, is_lacking: bool) -> list[str]:
    policy, steps = state.policy, []
    if is_lacking:
        steps.append(
            "Improve the model first: flags cannot make up for it. Train it on rows that hold each kind of fault, "
            "or give it inputs that show them."
        )
    if policy.promise.flagged > NEARLY_ALL:
        steps.append("Decide whether a higher miss rate is acceptable. At this one, nearly every row is flagged.")
    if _has_time(state):
        steps.append(
            "Run `nirvana update` whenever labels arrive, for flagged and unflagged rows alike. The validator then "
            "learns new kinds of error, and keeps the miss rate in the long run."
        )
    elif policy.promise.kind != "guarantee":
        steps.append("For a guarantee, calibrate on more rows that are independent and that the model never saw.")
    steps.append(
        "Run `nirvana check` on new rows, and do not trust those that it flags. With `--fail-on-drift` it stops a "
        "pipeline when the rows have changed."
    )
    return ["\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))]


def _signals_section(state: Calibration) -> list[str]:
    singles = dict(state.rivals)
    ours = singles.pop("validator")
    sentence = f"On the calibration rows, at 10% false alarms, the validator misses {ours:.1%} of the errors"
    if singles:
        best = min(singles, key=singles.__getitem__)
        sentence += f", and the best single uncertainty score ({best.replace('_', ' ')}) {singles[best]:.1%}"
    table = pd.DataFrame(state.signal_table)
    columns = {
        "Signal": table.signal.tolist(),
        "Errors missed by it alone": [_percent(share) for share in table["missed alone"]],
        "More missed without it": [_percent(share) for share in table["more missed without"]],
        "Its own accuracy": [_percent(share) for share in table["own accuracy"]],
    }
    return [f"{sentence}.", assessment.better_predictor(table), _table(columns)]


def markdown(state: Calibration, labels: Labels, caveat: str, with_figures: bool) -> str:
    shortcomings = assessment.shortcomings(state.policy.record, labels)
    parts = ["# Validator", *(f"> **{_escaped(sentence)}**" for sentence in [caveat, *shortcomings] if sentence)]
    parts += ["## How good the model is", *_model_section(state, labels)]
    parts += ["## Which errors are caught, at what cost", *_flags_section(state, labels, with_figures)]
    parts += ["## What to do next", *_advice(state, bool(shortcomings))]
    if state.rivals:
        parts += ["## What each signal adds", *_signals_section(state)]
    return "\n\n".join(parts) + "\n"


def _page(text: str, images: dict[str, bytes]) -> str:
    """One file that needs no other, and in which nothing from the Markdown is taken as HTML."""
    content = MarkdownIt("commonmark", {"html": False}).enable("table").render(text)
    for name, image in images.items():
        data = base64.b64encode(image).decode()
        content = content.replace(f'<img src="{name}"', f'<img src="data:image/png;base64,{data}"')
    return Template(Path(__file__).with_suffix(".html").read_text("utf-8")).substitute(content=content)


def files(state: Calibration, labels: Labels, caveat: str) -> dict[str, bytes]:
    """The report as Markdown, its figures, and a page of both, by file name."""

    policy, images = state.policy, {}
    if policy.record.wrong.any():
        curve = assessment.tradeoff(policy.record)
        images[folder.TRADEOFF_FIGURE] = tradeoff(curve, policy.promise.flagged, _missed(policy))
    if _has_time(state):
        images[folder.TIME_FIGURE] = over_time(assessment.over_time(policy.record), len(policy.record))
    text = markdown(state, labels, caveat, with_figures=True)
    return {folder.MARKDOWN: text.encode(), folder.PAGE: _page(text, images).encode(), **images}

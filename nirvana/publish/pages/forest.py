"""Verdicts as a figure: each effect and its interval, against the range in which its claim holds."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nirvana.publish.figures import figure_files
from nirvana.publish.pages.blocks import amount_of_data
from nirvana.publish.results import Record

# Blue, vermilion and grey, which colour-blind readers can tell apart.
COLOURS = {"yes": "#0173b2", "no": "#c44e00", "open": "#555555", "": "#888888"}
LABEL_WIDTH = 1.45  # the room for the labels, where the strip of numbers is 1 wide


def can_be_drawn(record: Record) -> bool:
    return record["low"] is not None and (record["above"], record["below"]) != (None, None)


def caption(rows: list[tuple[str, Record]]) -> str:
    sentences = [
        "The dot is the effect on held-out data, and its bar the 95% interval. A claim holds in the blue range."
    ]
    if any(record["margin"] for _, record in rows):
        sentences.append("Grey marks a gain too small to matter.")
    if any(record["published"] is not None for _, record in rows):
        sentences.append("A diamond is the paper's own number.")
    return " ".join(sentences)


def _range(records: list[Record]) -> tuple[float, float]:
    """The span of the statistic that shows all these records, with some room at each end."""
    values = [record[key] for record in records for key in ("low", "high", "above", "below", "published")]
    values += [record["above"] + record["margin"] for record in records if record["above"] is not None]
    known = [value for value in values if value is not None]
    room = 0.25 * (max(known) - min(known)) or 1
    return min(known) - room, max(known) + room


def _draw_row(axes: Axes, y: float, label: str, record: Record, limits: tuple[float, float]) -> None:
    def x(value: float) -> float:
        return float(np.interp(value, limits, (0, 1)))

    def written(value: float) -> str:
        return f"{value * record['scale']:.3g}" if record["scale"] != 1 else f"{value:.2g}"

    colour = COLOURS[record["answer"]]
    above = limits[0] if record["above"] is None else record["above"]
    below = limits[1] if record["below"] is None else record["below"]
    edges = [limits[0], above, above + record["margin"], below, limits[1]]
    for left, right, shade in zip(edges, edges[1:], ["#fafafa", "#d9d9d9", "#cfe5f3", "#fafafa"], strict=False):
        axes.fill_betweenx([y - 0.16, y + 0.16], x(left), x(right), color=shade, linewidth=0)
    for line in (record["above"], record["below"]):
        if line is not None:
            axes.plot([x(line)] * 2, [y - 0.16, y + 0.16], color="black", linewidth=0.8)
    for tick in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*limits):
        if limits[0] <= tick <= limits[1]:
            axes.plot([x(tick)] * 2, [y + 0.16, y + 0.2], color="0.35", linewidth=0.6)
            axes.text(x(tick), y + 0.22, written(round(tick, 12) + 0), ha="center", va="top", size=7, color="0.35")
    axes.plot([x(record["low"]), x(record["high"])], [y, y], color=colour, linewidth=2)
    axes.plot(x(record["held_out"]), y, "o", color=colour, markersize=5)
    size = f"{round(record['held_out'] * 100, 1) + 0:+.1f} points" if record["unit"] else written(record["held_out"])
    axes.text(x(record["held_out"]), y - 0.17, size, ha="center", va="bottom", size=8, color=colour)
    if record["published"] is not None:
        axes.plot(x(record["published"]), y, "D", color="black", markerfacecolor="white", markersize=4.5)
    axes.text(-LABEL_WIDTH, y + 0.17, textwrap.fill(label, 52), va="bottom", size=8.5, parse_math=False)
    axes.text(-LABEL_WIDTH, y + 0.2, amount_of_data(record), va="top", size=7, color="0.35", parse_math=False)
    axes.text(
        -0.04,
        y,
        record["answer"].capitalize() or "Not\ntestable",
        ha="right",
        va="center",
        size=9,
        weight="bold",
        color=colour,
    )


def save_forest(rows: list[tuple[str, Record]], stem: Path, heading: str = "") -> None:
    """Draw a row for each label and record. The rows of one claim share a scale."""
    figure = Figure(figsize=(6.8, 0.68 * len(rows)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-LABEL_WIDTH, 1), ylim=(len(rows) - 0.5, -0.5))
    axes.set_axis_off()
    for y, (label, record) in enumerate(rows):
        limits = _range([other for _, other in rows if other["claim"] == record["claim"]])
        _draw_row(axes, y, label, record, limits)
    stem.parent.mkdir(parents=True, exist_ok=True)
    for suffix, content in figure_files(figure, heading).items():
        stem.with_name(f"{stem.name}.{suffix}").write_bytes(content)

"""Forest plots of a claim: over many data sets, or over the methods tried on one."""

import math
import textwrap

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nirvana.study.claims import Claim, claim_named
from nirvana.study.intervals import over_data_sets
from nirvana.study.plots.general import PALETTE
from nirvana.study.published import statistic_of


def _diamond(axes: plt.Axes, row: float, means: pd.Series, colour: object) -> None:
    """The mean of the data sets, as wide as its 95% interval."""
    low, high = over_data_sets(means)
    axes.fill([low, means.mean(), high, means.mean()], [row, row - 0.4, row, row + 0.4], color=colour, zorder=3)


def _claimed_range(axes: plt.Axes, claim: Claim, scale: float) -> None:
    """Lines where the verdict changes, and a tint over the values at which the claim holds."""
    for line in (claim.above, claim.below):
        if math.isfinite(line):
            axes.axvline(scale * line, color="0.2", linewidth=1)
    if claim.margin:
        axes.axvline(scale * (claim.above + claim.margin), color="0.2", linewidth=1, linestyle="--")
    left, right = axes.get_xlim()
    start, end = max(left, scale * (claim.above + claim.margin)), min(right, scale * claim.below)
    axes.axvspan(start, end, color=PALETTE[2], alpha=0.1, linewidth=0)
    axes.set_xlim(left, right)


def forest(effects: pd.DataFrame, claim: str | Claim, variant: str = "", with_published: bool = True) -> Figure:
    """Each data set's mean and the range of its splits, by group, above a diamond for each group and for all.

    `effects` comes from `Panel.effects`. The data sets stand in the same order in every such figure.
    """
    claim = claim_named(claim)
    scale = 100 if claim.in_points else 1
    values = effects.dropna(subset="value").assign(value=lambda table: scale * table.value)
    members = values.groupby(["group", "data set"]).value.agg(["mean", "min", "max"])
    figure, axes = plt.subplots(figsize=(6.5, 1.7 + 0.2 * len(members)), layout="constrained")

    printed = statistic_of(claim.key) if with_published else {}
    labels: dict[float, str] = {}
    row = 0.0
    for colour, (group, of_group) in zip(PALETTE, members.groupby("group"), strict=False):
        for (_, name), member in of_group.iterrows():
            axes.plot([member["min"], member["max"]], [row, row], color=colour, linewidth=1)
            axes.plot(member["mean"], row, "s", color=colour, markersize=4)
            if name in printed:
                marks = axes.plot(scale * printed[name], row, "D", color="black", markerfacecolor="white", markersize=5)
                figure.legends = []
                figure.legend(marks, ["the paper's value"], loc="outside lower center", frameon=False)
            labels[row] = name
            row += 1
        _diamond(axes, row, of_group["mean"], colour)
        labels[row] = f"All {len(of_group)} {group}"
        row += 1.7
    _diamond(axes, row, members["mean"], "black")
    labels[row] = f"All {len(members)} data sets"

    axes.set_yticks(list(labels), list(labels.values()))
    for label in axes.get_yticklabels():
        label.set_fontweight("bold" if label.get_text().startswith("All ") else "normal")
    unit = f" ({claim.unit})" if claim.unit else ""
    question = claim.question or claim.says
    axes.set_title(textwrap.fill(f"{question} ({variant})" if variant else question, 60))
    axes.set_ylim(row + 1, -1)
    axes.set_xlabel(claim.statistic + unit, wrap=True)
    axes.grid(False, axis="y")
    _claimed_range(axes, claim, scale)
    return figure


def differences(
    estimates: pd.DataFrame, claim: str, xlabel: str, deciding: str | dict[str, str], columns: int = 2
) -> Figure:
    """Estimates with their intervals, a panel for each value of the first index, beside a claim's line and margin.

    `deciding` names the row that decides the claim, if one does: one for all panels, or a dict by panel.
    """
    panels_of, names = estimates.groupby(level=0, sort=False), estimates.index.unique(level=1)
    columns = min(columns, len(panels_of))
    rows_of_panels = math.ceil(len(panels_of) / columns)
    size = 2 + min(3.6 * columns, 8), 0.6 + rows_of_panels * (0.9 + 0.3 * len(names))
    figure, panels = plt.subplots(
        rows_of_panels, columns, figsize=size, sharex=True, sharey=True, squeeze=False, layout="constrained"
    )
    for axes in panels.flat[len(panels_of) :]:
        axes.remove()
    for axes, (title, rows) in zip(panels.flat, panels_of, strict=False):
        rows = rows.droplevel(0).reindex(names)
        decides = names == (deciding[title] if isinstance(deciding, dict) else deciding)
        for chosen, colour, label in ((decides, PALETTE[3], f"decides {claim}"), (~decides, "0.35", "for comparison")):
            positions = np.flatnonzero(chosen)
            axes.hlines(positions, rows.low[chosen], rows.high[chosen], color=colour)
            axes.plot(rows["mean"][chosen], positions, "o", color=colour, markersize=5, label=label if deciding else "")
        axes.tick_params(labelbottom=True)
        line, margin = max(claim_named(claim).above, 0), claim_named(claim).margin
        axes.axvline(line, color="black", linewidth=1)
        if margin:
            axes.axvline(line + margin, color="black", linestyle="--", linewidth=1, label=f"the margin, {margin:g}")
        axes.set_yticks(range(len(names)), names)
        axes.set(title=title, xlabel=xlabel, ylim=(len(names) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(6))
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure

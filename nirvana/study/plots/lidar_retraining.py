"""What retraining does: round by round, and as paired differences from a control."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nirvana.study import protocols
from nirvana.study.claims import CLAIMS
from nirvana.study.intervals import UNBOUNDED, Limits
from nirvana.study.plots.general import SHARE, interval_of_three_or_more
from nirvana.study.plots.style import COLOURS, PALETTE, mark_published

METRICS = {"accuracy": "accuracy", "precision": "macro precision", "recall": "macro recall", "f1": "macro F1"}


def _over_rounds(axes: plt.Axes, rows: pd.DataFrame, column: str, within: Limits, colour: Any, label: str) -> None:
    """The mean over splits in each round, in a band for its 95% interval."""
    by_round, interval = rows.groupby("round")[column], interval_of_three_or_more(within)
    means, (low, high) = by_round.mean(), np.transpose([interval(values) for _, values in by_round])
    axes.plot(means.index, means, color=colour, label=label)
    axes.fill_between(means.index, low, high, color=colour, alpha=0.13, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _legend_below(figure: Figure, axes: plt.Axes) -> None:
    """One panel's legend, for the whole figure."""
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=min(len(labels), 5), frameon=False)


def scores_by_round(history: pd.DataFrame, paired: pd.DataFrame, published: float = np.nan) -> Figure:
    """Figs 7 and 10: one network's test scores under each protocol, and below them the held-out paired differences."""
    figure, panels = plt.subplots(3, len(METRICS), figsize=(9.6, 6.4), sharex=True, sharey="row", layout="constrained")
    held_out = paired[paired.protocol == protocols.HELD_OUT]
    for column, (metric, title) in zip(panels.T, METRICS.items(), strict=True):
        for axes, protocol in zip(column, protocols.PROTOCOLS, strict=False):
            rows = history[(history.metric == metric) & (history.protocol == protocol)]
            for method, of_method in rows.groupby("method", sort=False):
                _over_rounds(axes, of_method, "value", SHARE, COLOURS[method], method)
        for method, of_method in held_out[held_out.metric == metric].groupby("method", sort=False):
            _over_rounds(column[2], of_method, "difference", UNBOUNDED, COLOURS[method], method)
        column[2].axhline(0, color=COLOURS["no noise"], linewidth=1)
        column[0].set_title(title)
        column[2].set_xlabel("round")
    for axes, label in zip(panels[:, 0], [*protocols.PROTOCOLS, "held out,\nminus no noise"], strict=True):
        axes.set_ylabel(label)
    mark_published(panels[0, 0], published, "paper, after")
    ends = [*panels[0, 0].get_ylim(), *panels[1, 0].get_ylim()]
    for axes in panels[:2, 0]:  # On one scale, the gap between the protocols shows, and small wiggles stay small.
        axes.set_ylim(min(ends), max(ends))
    _legend_below(figure, panels[1, 0])
    return figure


def differences(estimates: pd.DataFrame, claim: str, xlabel: str, deciding: str | dict[str, str]) -> Figure:
    """Paired differences from `lidar.estimates`, a panel for each network, beside a claim's line and margin.

    `deciding` names the row that decides the claim: one for all networks, or a dict by network.
    """
    panels_of = estimates.groupby(level=0, sort=False)
    size = 2 + 3.6 * len(panels_of), 1.5 + 0.3 * len(estimates) / len(panels_of)
    figure, panels = plt.subplots(
        1, len(panels_of), figsize=size, sharex=True, sharey=True, squeeze=False, layout="constrained"
    )
    for axes, (network, rows) in zip(panels[0], panels_of, strict=True):
        names = rows.index.get_level_values(1)
        decides = names == (deciding[network] if isinstance(deciding, dict) else deciding)
        for chosen, colour, label in ((decides, PALETTE[3], f"decides {claim}"), (~decides, "0.35", "for comparison")):
            positions = np.flatnonzero(chosen)
            axes.hlines(positions, rows.low[chosen], rows.high[chosen], color=colour)
            axes.plot(rows["mean"][chosen], positions, "o", color=colour, markersize=5, label=label)
        axes.axvline(0, color="black", linewidth=1)
        if margin := CLAIMS[claim].margin:
            axes.axvline(margin, color="black", linestyle="--", linewidth=1, label=f"the margin, {margin:g}")
        axes.set_yticks(range(len(names)), names)
        axes.set(title=network, xlabel=xlabel, ylim=(len(names) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(6))
    _legend_below(figure, panels[0, 0])
    return figure

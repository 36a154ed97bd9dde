"""What retraining does: round by round, before and after, under attack, and as paired differences from a control."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nirvana.study import protocols
from nirvana.study.claims import CLAIMS
from nirvana.study.intervals import UNBOUNDED, Limits, over_repeats
from nirvana.study.plots.general import SHARE, dots
from nirvana.study.plots.style import PALETTE, mark_published

METRICS = {"accuracy": "accuracy", "precision": "macro precision", "recall": "macro recall", "f1": "macro F1"}
FEWEST_SPLITS = 3  # With fewer, an interval would fill its panel, so none is drawn.
# A method has the same colour in every figure. Any other takes a spare one.
METHOD_COLOURS = {
    "before": (0.65, 0.65, 0.65),
    "no noise": (0.15, 0.15, 0.15),
    "random noise": PALETTE[5],
    "NSGA-II": PALETTE[3],
    "gradient": PALETTE[2],
    "PGD": PALETTE[4],
    "ours, no attack": PALETTE[9],
    "ours": PALETTE[0],
}
SPARE_COLOURS = [PALETTE[1], PALETTE[6], PALETTE[8]]


def _colours(methods: pd.Series) -> dict[str, Any]:
    others = [method for method in methods.unique() if method not in METHOD_COLOURS]
    return METHOD_COLOURS | {method: SPARE_COLOURS[i % len(SPARE_COLOURS)] for i, method in enumerate(others)}


def _interval(values: pd.Series, within: Limits = (0, np.inf)) -> Limits:
    return over_repeats(values, within) if len(values) >= FEWEST_SPLITS else (np.nan, np.nan)


def _share_interval(values: pd.Series) -> Limits:
    return _interval(values, SHARE)


def _over_rounds(axes: plt.Axes, rows: pd.DataFrame, column: str, within: Limits, colour: Any, label: str) -> None:
    """The mean over splits in each round, in a band for its 95% interval."""
    by_round = rows.groupby("round")[column]
    means, (low, high) = by_round.mean(), np.transpose([_interval(values, within) for _, values in by_round])
    axes.plot(means.index, means, color=colour, label=label)
    axes.fill_between(means.index, low, high, color=colour, alpha=0.13, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _legend_below(figure: Figure, axes: plt.Axes) -> None:
    """One panel's legend, for the whole figure."""
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=min(len(labels), 5), frameon=False)


def loss_and_accuracy(history: pd.DataFrame) -> Figure:
    """Fig 6: one method's loss and accuracy over the rounds, on training and test objects."""
    groups = history.groupby(["network", "protocol"], sort=False)
    figure, panels = plt.subplots(
        2, len(groups), figsize=(2.4 * len(groups), 4.6), sharex=True, sharey="row", squeeze=False, layout="constrained"
    )
    for (top, bottom), ((network, protocol), rows) in zip(panels.T, groups, strict=True):
        for part, colour in (("training", PALETTE[2]), ("test", PALETTE[4])):
            of_part, label = rows[rows.part == part], f"{part} objects"
            _over_rounds(top, of_part[of_part.metric == "loss"], "value", (0, np.inf), colour, label)
            _over_rounds(bottom, of_part[of_part.metric == "accuracy"], "value", SHARE, colour, label)
        top.set_title(f"{network}, {protocol}")
        bottom.set_xlabel("round")
    panels[0, 0].set_ylabel("loss (cross-entropy)")
    panels[1, 0].set_ylabel("accuracy")
    _legend_below(figure, panels[0, 0])
    return figure


def scores_by_round(history: pd.DataFrame, paired: pd.DataFrame, published: float = np.nan) -> Figure:
    """Figs 7 and 10: one network's test scores under each protocol, and below them the held-out paired differences."""
    figure, panels = plt.subplots(3, len(METRICS), figsize=(9.6, 6.4), sharex=True, sharey="row", layout="constrained")
    colours, held_out = _colours(history.method), paired[paired.protocol == protocols.HELD_OUT]
    for column, (metric, title) in zip(panels.T, METRICS.items(), strict=True):
        for axes, protocol in zip(column, protocols.PROTOCOLS, strict=False):
            rows = history[(history.metric == metric) & (history.protocol == protocol)]
            for method, of_method in rows.groupby("method", sort=False):
                _over_rounds(axes, of_method, "value", SHARE, colours[method], method)
        for method, of_method in held_out[held_out.metric == metric].groupby("method", sort=False):
            _over_rounds(column[2], of_method, "difference", UNBOUNDED, colours[method], method)
        column[2].axhline(0, color=colours["no noise"], linewidth=1)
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


def _by_method(results: pd.DataFrame, y: str, xlabel: str, **options: Any) -> sns.FacetGrid:
    layout: dict[str, Any] = {"row": "network", "col": "protocol", "height": 2.3, "aspect": 1.7} | options
    return dots(results, "value", y, xlabel, hue="method", palette=_colours(results.method), **layout)


def scores_before_and_after(history: pd.DataFrame, published: dict[str, float]) -> sns.FacetGrid:
    """Fig 9: test scores before the first round and after the last. `published` has each network's accuracy before."""
    before = history[history["round"] == 0].drop_duplicates(["network", "protocol", "repeat", "metric"])
    ends = pd.concat([before.assign(method="before"), history[history["round"] == history["round"].max()]])
    ends = ends[ends.metric.isin(METRICS)].replace({"metric": METRICS})
    grid = _by_method(ends, "metric", "score on test objects", errorbar=_share_interval)
    for (network, protocol), axes in grid.axes_dict.items():
        if protocol == protocols.PUBLISHED:
            mark_published(axes, published.get(network, np.nan), "paper's accuracy before", vertical=True)
    return grid


def uncertainty_before_and_after(results: pd.DataFrame) -> sns.FacetGrid:
    """Fig 8: the mean variance on each set of objects."""
    return _by_method(results.rename(columns={"variance": "value"}), "objects", "mean variance", errorbar=_interval)


def under_faults(results: pd.DataFrame) -> sns.FacetGrid:
    """Balanced accuracy for each method under each sensor fault."""
    options = {"row": "network", "col": "fault", "height": 2.5, "aspect": 1.15, "dodge": False, "legend": False}
    return _by_method(results, "method", "balanced accuracy", errorbar=_share_interval, **options)


def robustness(curves: dict[str, pd.DataFrame], constant: float) -> Figure:
    """Balanced accuracy over the budgets, with a row of panels for each threat and a column for each network."""
    networks = list(next(iter(curves.values())).network.unique())
    size = max(4.4 * len(networks), 7), 3 * len(curves) + 0.6
    figure, panels = plt.subplots(
        len(curves), len(networks), figsize=size, sharex=True, sharey=True, squeeze=False, layout="constrained"
    )
    for row, (threat, table) in zip(panels, curves.items(), strict=True):
        colours = _colours(table.method)
        for axes, network in zip(row, networks, strict=True):
            for method, curve in table[table.network == network].groupby("method", sort=False):
                axes.plot(curve.budget, curve.accuracy, color=colours[method], label=method)
            axes.axhline(constant, color="0.4", linestyle="--", linewidth=1, label="a constant answer")
            axes.set(title=f"{network}, {threat}", xlabel="budget (cm rms a point)", ylabel="balanced accuracy")
            axes.set(xlim=(0, table.budget.max()), ylim=(0, 1))
            axes.label_outer()
    _legend_below(figure, panels[0, 0])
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

"""One look for all figures, and the general kinds of plot for any experiment's results. Options go on to seaborn."""

import functools
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from nirvana.study import protocols
from nirvana.study.intervals import UNBOUNDED, Estimate, Limits, over_repeats

PALETTE = sns.color_palette("colorblind")
# A protocol has the same colour in every figure, as have right and wrong, and each way to retrain.
COLOURS = {
    protocols.PUBLISHED: PALETTE[1],
    protocols.NO_LEAKS: PALETTE[4],
    protocols.SMALLER_TRAINING: PALETTE[7],
    protocols.HELD_OUT: PALETTE[0],
    protocols.FORWARD: PALETTE[5],
    "right": PALETTE[2],
    "wrong": PALETTE[3],
    "uncertain picks": PALETTE[0],
    "no new rows": (0.15, 0.15, 0.15),
    "random picks": PALETTE[1],
    "uncertain training rows": PALETTE[2],
    "before": (0.65, 0.65, 0.65),
    "no noise": (0.15, 0.15, 0.15),
    "random noise": PALETTE[5],
    "NSGA-II": PALETTE[3],
    "NSGA-II from a gradient": PALETTE[1],
    "gradient": PALETTE[2],
    "PGD": PALETTE[4],
    "ours, no attack": PALETTE[9],
    "ours": PALETTE[0],
}
PUBLISHED_LINE: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1.2}

# Mathematics in labels is off, so that a user's class called "$5 to $10" stays text.
sns.set_theme(
    "notebook",
    "whitegrid",
    "colorblind",
    font_scale=0.85,
    rc={"text.parse_math": False, "pdf.fonttype": 42, "grid.color": "0.92"},
)
SHARE = (0, 1)


def log_scale(axes: plt.Axes, side: str) -> None:
    """Make the "x" or "y" axis logarithmic, with plain numbers as its labels."""
    if not axes.has_data():
        return
    axes.set(**{f"{side}scale": "log"})
    axis = getattr(axes, f"{side}axis")
    low, high = axis.get_data_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5) if high < 30 * low else (1,)))
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_formatter("")


def mark_published(axes: plt.Axes, value: float, label: str = "paper", vertical: bool = False) -> None:
    """A dotted line at the value that the paper prints, if it prints one for this data."""
    if np.isnan(value):
        return
    text = f"{label}: {value:.2f}"
    if not vertical:  # Curves run along such a line, so its label goes below the figure.
        axes.axhline(value, label=text, gid="published", **PUBLISHED_LINE)
        figure = axes.figure
        marks = [line for panel in figure.axes for line in panel.lines if line.get_gid() == "published"]
        figure.legends = [legend for legend in figure.legends if legend.get_gid() != "published"]
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": len(marks)}
        figure.legend(handles=marks, frameon=False, **place).set_gid("published")
        return
    axes.axvline(value, **PUBLISHED_LINE)
    if axes.yaxis_inverted():  # The label gets a row of its own, above the first category.
        axes.set_ylim(top=-0.5 - 0.1 * axes.get_ylim()[0])
    side = "right" if value > np.mean(axes.get_xlim()) else "left"
    axes.text(value, 0.98, f" {text} ", transform=axes.get_xaxis_transform(), ha=side, va="top", size="small")


def _with_defaults(data: pd.DataFrame, style: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    defaults = {"height": 2.9, "aspect": 1.25, **style}
    if "hue" in options and set(data[options["hue"]]) <= set(COLOURS):
        defaults["palette"] = COLOURS
    return defaults | options


def interval_of_three_or_more(within: Limits = (0, np.inf)) -> Callable[[pd.Series], Limits]:
    """An `errorbar` that is left out for fewer than three splits, where it would fill its panel."""
    return lambda values: over_repeats(values, within) if len(values) >= 3 else (np.nan, np.nan)


def _labelled(grid: sns.FacetGrid, xlabel: str | None, ylabel: str | None) -> sns.FacetGrid:
    """Each panel's title is its row's and column's value alone, without the variables' names."""
    parts = [f"{{{side}_name}}" for side in ("row", "col") if getattr(grid, f"{side}_names")]
    return grid.set_titles(template=", ".join(parts) or " ").set_axis_labels(xlabel, ylabel)


def _nothing_to_draw(xlabel: str | None, ylabel: str | None) -> sns.FacetGrid:
    grid = sns.FacetGrid(pd.DataFrame(), height=2.9, aspect=1.25)
    note = "No split gives a value,\nas when the network makes no error."
    grid.ax.text(0.5, 0.5, note, ha="center", va="center", transform=grid.ax.transAxes)
    return _labelled(grid, xlabel, ylabel)


def lines(
    data: pd.DataFrame,
    x: str,
    y: str,
    xlabel: str | None = None,
    ylabel: str | None = None,
    sharey: bool | str = True,
    within: Limits = UNBOUNDED,
    **options: Any,
) -> sns.FacetGrid:
    """Means over repeats, in a band for the 95% interval. `within` gives the lowest and highest that `y` can be."""
    style = {
        "errorbar": functools.partial(over_repeats, within=within),
        "err_kws": {"alpha": 0.12, "linewidth": 0},
        "facet_kws": {"sharey": sharey},
    }
    if data[y].isna().all():
        return _nothing_to_draw(xlabel, ylabel)
    grid = sns.relplot(data, x=x, y=y, kind="line", **_with_defaults(data, style, options))
    return _labelled(grid, xlabel, ylabel)


def dots(
    data: pd.DataFrame, x: str, y: str, xlabel: str | None = None, within: Limits = UNBOUNDED, **options: Any
) -> sns.FacetGrid:
    """Means over repeats for each category of `y`, with a bar for the 95% interval, which stays `within` limits."""
    hues = data[options["hue"]].nunique() if "hue" in options else 1
    style = {
        "errorbar": functools.partial(over_repeats, within=within),
        "linestyle": "none",
        "dodge": min(0.25 * (hues - 1), 0.55) or False,
        "markersize": 4,
        "linewidth": 1.5,
    }
    grid = sns.catplot(data, x=x, y=y, kind="point", **_with_defaults(data, style, options))
    return _labelled(grid, xlabel, "")


def scatter(
    data: pd.DataFrame, x: str, y: str, xlabel: str | None = None, ylabel: str | None = None, **options: Any
) -> sns.FacetGrid:
    style = {"s": 9, "linewidth": 0, "alpha": 0.7, "rasterized": True}
    return _labelled(sns.relplot(data, x=x, y=y, **_with_defaults(data, style, options)), xlabel, ylabel)


def histograms(
    data: pd.DataFrame, x: str, xlabel: str | None = None, ylabel: str | None = None, **options: Any
) -> sns.FacetGrid:
    return _labelled(sns.displot(data, x=x, **_with_defaults(data, {"element": "step"}, options)), xlabel, ylabel)


def counts(labels: np.ndarray | pd.Series, unit: str = "rows") -> Figure:
    """How often each class occurs, or a histogram if the labels are a regression's values."""
    values = pd.Series(labels)
    if pd.api.types.is_float_dtype(values):
        return histograms(values.to_frame("target"), "target", "target", unit).figure
    sizes = values.value_counts()
    figure, axes = plt.subplots(figsize=(5.5, 0.8 + 0.28 * len(sizes)))
    axes.bar_label(axes.barh(sizes.index, sizes), fmt="{:,.0f}", padding=3)
    axes.set(xlabel=unit, xlim=(0, 1.15 * sizes.max()), ylim=(len(sizes) - 0.5, -0.5))
    axes.grid(axis="y")
    return figure


def calibration(bins: pd.DataFrame, xlabel: str, ylabel: str, hue: str | None = None) -> sns.FacetGrid:
    """Stated against observed probability, from the `scores.reliability` of each repeat."""
    stated = bins.groupby([hue, "bin"] if hue else "bin").stated.transform("mean")
    options: dict[str, Any] = {"hue": hue, "errorbar": None} if hue else {}
    grid = lines(bins.assign(stated=stated), "stated", "observed", xlabel, ylabel, within=SHARE, marker="o", **options)
    grid.ax.plot([0, 1], [0, 1], color="0.5", linewidth=0.8)
    return grid


def mark_estimate(axes: plt.Axes, x: float, estimate: Estimate, colour: Any = "black", scale: float = 1) -> None:
    """A verdict's estimate and its 95% interval, as a dot on an upright bar."""
    axes.vlines(x, scale * estimate.low, scale * estimate.high, color=colour, linewidth=2, zorder=3)
    axes.plot(x, scale * estimate.mean, "o", color=colour, markersize=5, zorder=3)

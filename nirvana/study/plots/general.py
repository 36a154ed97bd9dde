"""The general kinds of plot, for any experiment's results. Options go on to seaborn."""

import functools
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from nirvana.study.intervals import UNBOUNDED, Limits, over_repeats
from nirvana.study.plots.style import COLOURS

SHARE = (0, 1)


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

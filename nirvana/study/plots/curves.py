"""A score over a setting: the validator paper's Figs 6, 12 and 14."""

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nirvana.study.intervals import summarise
from nirvana.study.plots.general import SHARE
from nirvana.study.plots.style import COLOURS, PALETTE, log_scale, mark_published
from nirvana.study.protocols import PUBLISHED

RATE_WITH_BAND = 0.1


def discarding(curves: pd.DataFrame, score: str, printed: float) -> Figure:
    """The score of the remaining rows over the share discarded, with a line for each dropout rate.

    Only one rate has its interval drawn, since six bands would hide each other.
    """
    means = summarise(curves, ["protocol", "measure", "rate", "discarded"], "score", within=SHARE)
    colours = dict(zip(means.rate.unique(), sns.color_palette("viridis", means.rate.nunique()), strict=True))
    shape = means.protocol.nunique(), means.measure.nunique()
    figure, panels = plt.subplots(
        *shape, figsize=(8, 5.8), sharex=True, sharey="row", squeeze=False, layout="constrained"
    )
    for axes, ((protocol, measure), panel) in zip(
        panels.flat, means.groupby(["protocol", "measure"], sort=False), strict=True
    ):
        for rate, line in panel.groupby("rate"):
            axes.plot(100 * line.discarded, line["mean"], color=colours[rate], label=f"{rate:g}")
            if rate == RATE_WITH_BAND:
                axes.fill_between(
                    100 * line.discarded, line.low, line.high, color=colours[rate], alpha=0.15, linewidth=0
                )
        axes.set(title=f"{protocol}, by {measure}", xlabel="rows discarded (%)", ylabel=score)
        axes.label_outer()
    figure.legend(
        *panels[-1, 0].get_legend_handles_labels(), title="dropout rate", loc="outside right center", frameon=False
    )
    mark_published(panels[0, 0], printed, "paper, none discarded")
    return figure


def _curve_with_minimum(axes: plt.Axes, values: pd.DataFrame, form: str, colour: tuple[float, ...]) -> None:
    by_rate = values.groupby("rate")[form]
    mean = by_rate.mean().dropna()
    if mean.empty:
        return
    axes.plot(mean, color=colour, marker=".")
    axes.fill_between(by_rate.min().index, by_rate.min(), by_rate.max(), color=colour, alpha=0.15, linewidth=0)
    axes.plot(mean.idxmin(), mean.min(), "o", markersize=10, markerfacecolor="none", markeredgecolor="black")
    axes.set_title(f"{axes.get_title()}: lowest at {mean.idxmin():.2f}")
    if mean.median() > 3 * mean.min():
        log_scale(axes, "y")
    else:  # The axis fits the lower part of the curve, or its steep end would flatten the minimum.
        rise = mean.quantile(0.75) - mean.min() or 1
        axes.set_ylim(mean.min() - 0.5 * rise, mean.min() + 2.5 * rise)


def equation4(swept: pd.DataFrame, forms: list[str], printed: float) -> Figure:
    """Each form of Eq 4 over the dropout rate: the mean and range of the repeats, with the mean's minimum circled."""
    by_protocol = swept.groupby("protocol", sort=False)
    figure, rows = plt.subplots(
        len(forms), len(by_protocol), figsize=(8.5, 2.8 * len(forms)), sharex=True, squeeze=False, layout="constrained"
    )
    for panels, form in zip(rows, forms, strict=True):
        for axes, (protocol, values) in zip(panels, by_protocol, strict=True):
            axes.set_title(f"{protocol}, the {form}'s form")
            _curve_with_minimum(axes, values, form, COLOURS[protocol])
            mark_published(axes, printed, vertical=True)
        panels[0].set_ylabel("Eq 4 (lower is better)")
    for axes in rows[-1]:
        axes.set_xlabel("dropout rate")
    return figure


def retraining(history: pd.DataFrame, score: str, control: str, before: float, after: float) -> Figure:
    """The score over the rounds as the paper draws it, and each source's paired difference from the control.

    `history` has the columns protocol, repeat, source, round and value. `before` and `after` are the paper's scores.
    """
    sources = [source for source in history.source.unique() if source != control]
    colours = dict(zip(sources, PALETTE, strict=False)) | {control: (0.2, 0.2, 0.2)}
    wide = history.pivot(index=["protocol", "repeat", "round"], columns="source", values="value")
    gains = 100 * wide.drop(columns=control).sub(wide[control], axis=0)
    gains = gains.melt(ignore_index=False).dropna().reset_index()
    gains = summarise(gains, ["protocol", "source", "round"], within=(-100, 100))
    figure, (first, *panels) = plt.subplots(1, 1 + gains.protocol.nunique(), figsize=(10.5, 3.6), layout="constrained")

    for source, scores in wide.loc[PUBLISHED].groupby("round").mean().dropna(axis=1).items():
        first.plot(scores, color=colours[source], marker=".")
    first.set(title=f"{PUBLISHED}: the scores", ylabel=score)
    mark_published(first, before, "paper, before")
    mark_published(first, after, "paper, after")

    for axes, (protocol, of_protocol) in zip(panels, gains.groupby("protocol"), strict=True):
        axes.axhline(0, color=colours[control])
        for shift, (source, line) in enumerate(of_protocol.groupby("source"), start=-1):
            bars = [line["mean"] - line.low, line.high - line["mean"]]
            axes.errorbar(
                line["round"] + 0.18 * shift, line["mean"], bars, color=colours[source], marker=".", elinewidth=0.7
            )
        axes.set(title=f"{protocol}: against the control", ylabel=f"gain over {control} (points)")
    for axes in (first, *panels):
        axes.set_xlabel("round")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    handles = [plt.Line2D([], [], color=colour, label=source) for source, colour in colours.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    return figure

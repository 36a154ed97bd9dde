"""The figures of a validator's report, as PNG files."""

import io

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from nirvana_core.validator import assessment
from nirvana_core.validator.ledger import EARLIEST_DATE
from nirvana_core.validator.thresholds import Record

BLUE, ORANGE, RED, GREY = "#0072b2", "#e69f00", "#b2182b", "#777777"
LATEST_DATE = 1e10  # seconds since 1970
STRETCHES = 60
MOST_UPDATES_MARKED = 40


def _axes() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6, 3.7), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure, axes


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=150, metadata={"Software": None})
    return file.getvalue()


def dates_of(record: Record) -> pd.DatetimeIndex | None:
    """The time of each row, if nearly all have a date."""
    is_date = (record.time > EARLIEST_DATE) & (record.time < LATEST_DATE)
    if is_date.mean() < 0.9:
        return None
    return pd.DatetimeIndex(pd.to_datetime(pd.Series(record.time).where(is_date).ffill().bfill(), unit="s"))


def tradeoff(choices: pd.DataFrame, y_label: str) -> bytes:
    """One point for each threshold that can be had. `choices` has the columns flagged, outcome and is_current."""
    figure, axes = _axes()
    choices = choices.sort_values("flagged")
    axes.plot(choices.flagged, choices.outcome, "o-", color=BLUE, label="other thresholds", clip_on=False)
    now = choices[choices.is_current]
    axes.plot(now.flagged, now.outcome, "o", color=RED, markersize=10, label="this threshold", clip_on=False)
    axes.set(xlabel="Rows flagged", ylabel=y_label, xlim=(0, 1), ylim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return _png(figure)


def over_time(record: Record) -> bytes:
    """Flags, errors and missed errors in each stretch of the labelled rows, with a line where each update began."""
    figure, axes = _axes()
    dates = dates_of(record)
    position = np.arange(len(record)) if dates is None else dates.to_numpy()
    order, length = np.argsort(position, kind="stable"), max(10, -(-len(record) // STRETCHES))
    shares = assessment.outcomes(record[order]).groupby(np.arange(len(record)) // length).mean()
    edges = np.append(position[order][::length], position.max())
    shares = pd.concat([shares, shares[-1:]])
    axes.fill_between(edges, shares["flagged"], step="post", color=ORANGE, alpha=0.35, linewidth=0, label="flagged")
    axes.step(edges, shares["wrong"], where="post", color=BLUE, label="wrong")
    missed = "wrong and not flagged"
    axes.fill_between(edges, shares[missed], step="post", color=RED, linewidth=0, label=missed)
    starts = position[np.flatnonzero(np.diff(record.update, prepend=0))][-MOST_UPDATES_MARKED:]
    if len(starts):
        axes.vlines(starts, 0, 1, color=GREY, linestyle=":", linewidth=1, label="an update's rows begin")
    axes.set(ylabel="Share of rows", ylim=(0, 1))
    axes.margins(x=0)
    if dates is None:
        axes.set_xlabel("Labelled rows, oldest first")
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    else:
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return _png(figure)

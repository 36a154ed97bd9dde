"""The two figures of a validator's report, as PNG files. They show no user's text and no rows."""

import io

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

BLUE, ORANGE, RED, GREY = "#0072b2", "#e69f00", "#b2182b", "#777777"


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

"""One look for all figures: the palette, logarithmic axes, and the mark for a published value."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
from matplotlib.ticker import LogLocator

from nirvana.study import protocols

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
    if not vertical:  # Curves run along such a line, so its label goes into a legend, which finds room for itself.
        axes.axhline(value, label=text, gid="published", **PUBLISHED_LINE)
        marks = [line for line in axes.lines if line.get_gid() == "published"]
        axes.legend(handles=sorted(marks, key=lambda line: -np.max(line.get_ydata())), fontsize="small", frameon=False)
        return
    axes.axvline(value, **PUBLISHED_LINE)
    if axes.yaxis_inverted():  # The label gets a row of its own, above the first category.
        axes.set_ylim(top=-0.5 - 0.1 * axes.get_ylim()[0])
    side = "right" if value > np.mean(axes.get_xlim()) else "left"
    axes.text(value, 0.98, f" {text} ", transform=axes.get_xaxis_transform(), ha=side, va="top", size="small")

"""One look for all figures, and the few kinds of plot that the notebooks share."""

from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy import ndimage

from nirvana.data.splits import HELD_OUT, PUBLISHED, RANDOM_ROWS
from nirvana.study.claims import interval

PALETTE = sns.color_palette("colorblind")
COLOURS = {
    PUBLISHED: PALETTE[1],
    RANDOM_ROWS: PALETTE[7],
    HELD_OUT: PALETTE[0],
    "right": PALETTE[2],
    "wrong": PALETTE[3],
}
PRINTED: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1.2}
sns.set_theme(
    "notebook",
    "whitegrid",
    "colorblind",
    font_scale=0.85,
    rc={"text.parse_math": False, "pdf.fonttype": 42, "grid.color": "0.92"},
)


def _defaults(data: pd.DataFrame, options: dict[str, Any]) -> dict[str, Any]:
    """A protocol has the same colour in every figure, as have right and wrong."""
    fixed = "hue" in options and set(data[options["hue"]]) <= set(COLOURS)
    return {"height": 2.9, "aspect": 1.25} | ({"palette": COLOURS} if fixed else {}) | options


def _finish(grid: sns.FacetGrid, x: str | None, y: str | None) -> sns.FacetGrid:
    grid.set_titles(
        template=", ".join(f"{{{side}_name}}" for side in ("row", "col") if getattr(grid, f"{side}_names")) or " "
    )
    return grid.set_axis_labels(x, y)


def _bounded(values: pd.Series) -> Any:
    """The interval, cut to 0 and 1 where all values lie between them."""
    low, high = (0 if values.min() >= 0 else -np.inf), (1 if values.max() <= 1 else np.inf)
    return lambda repeats: tuple(np.clip(interval(repeats), low, high))


def lines(
    data: pd.DataFrame,
    x: str,
    y: str,
    xlabel: str | None = None,
    ylabel: str | None = None,
    sharey: bool | str = True,
    **options: Any,
) -> sns.FacetGrid:
    """Means over repeats, in a band for the 95% interval."""
    style = {"errorbar": _bounded(data[y]), "err_kws": {"alpha": 0.12, "linewidth": 0}, "facet_kws": {"sharey": sharey}}
    return _finish(sns.relplot(data, x=x, y=y, kind="line", **style | _defaults(data, options)), xlabel, ylabel)


def dots(data: pd.DataFrame, x: str, y: str, xlabel: str | None = None, **options: Any) -> sns.FacetGrid:
    """Means over repeats for each category of `y`, with a bar for the 95% interval."""
    dodge = 0.4 if "hue" in options and data[options["hue"]].nunique() > 1 else False
    style = {"errorbar": _bounded(data[x]), "linestyle": "none", "dodge": dodge, "markersize": 4, "linewidth": 1.5}
    return _finish(sns.catplot(data, x=x, y=y, kind="point", **style | _defaults(data, options)), xlabel, "")


def scatter(
    data: pd.DataFrame, x: str, y: str, xlabel: str | None = None, ylabel: str | None = None, **options: Any
) -> sns.FacetGrid:
    style = {"s": 9, "linewidth": 0, "alpha": 0.7, "rasterized": True}
    return _finish(sns.relplot(data, x=x, y=y, **style | _defaults(data, options)), xlabel, ylabel)


def histograms(
    data: pd.DataFrame, x: str, xlabel: str | None = None, ylabel: str | None = None, **options: Any
) -> sns.FacetGrid:
    return _finish(sns.displot(data, x=x, element="step", **_defaults(data, options)), xlabel, ylabel)


def counts(labels: np.ndarray | pd.Series, unit: str = "rows") -> Figure:
    sizes = pd.Series(labels).value_counts()
    figure, axes = plt.subplots(figsize=(5.5, 0.8 + 0.28 * len(sizes)))
    axes.bar_label(axes.barh(sizes.index, sizes), fmt="{:,.0f}", padding=3)
    axes.set(xlabel=unit, xlim=(0, 1.15 * sizes.max()), ylim=(len(sizes) - 0.5, -0.5))
    axes.grid(axis="y")
    return figure


def calibration(bins: pd.DataFrame, xlabel: str, ylabel: str, hue: str | None = None) -> sns.FacetGrid:
    """From the `scores.reliability` of each repeat."""
    bins = bins.assign(stated=bins.groupby([hue, "bin"] if hue else "bin").stated.transform("mean"))
    grid = lines(bins, "stated", "observed", xlabel, ylabel, marker="o", **({"hue": hue} if hue else {}))
    grid.ax.plot([0, 1], [0, 1], color="0.5", linewidth=0.8)
    return grid


def regions(axes: plt.Axes, suspicion: Callable[[pd.DataFrame], np.ndarray]) -> int:
    """Shade where `suspicion` is above 0 in the plane of entropy and variance, and count those regions."""
    x, y = np.meshgrid(np.linspace(*axes.get_xlim(), 200), np.linspace(*axes.get_ylim(), 200))
    flagged = suspicion(pd.DataFrame({"entropy": x.ravel(), "variance": y.ravel()})).reshape(x.shape) > 0
    axes.imshow(
        flagged,
        cmap="Greys",
        vmin=0,
        vmax=3,
        origin="lower",
        extent=(*axes.get_xlim(), *axes.get_ylim()),
        aspect="auto",
        zorder=0,
    )
    return ndimage.label(flagged)[1]


def log_scale(axes: plt.Axes, side: str) -> None:
    """A logarithmic "x" or "y" axis. Its usual labels are mathematics, which is off so that users' text stays text."""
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
    if vertical:
        axes.axvline(value, **PRINTED)
        if axes.yaxis_inverted():  # a row of its own, above the first category
            axes.set_ylim(top=-0.5 - 0.1 * axes.get_ylim()[0])
        side = "right" if value > np.mean(axes.get_xlim()) else "left"
        axes.text(value, 0.98, f" {text} ", transform=axes.get_xaxis_transform(), ha=side, va="top", size="small")
    else:  # curves run along such a line, and a legend finds room for itself
        axes.axhline(value, label=text, gid="published", **PRINTED)
        marks = [line for line in axes.lines if line.get_gid() == "published"]
        axes.legend(handles=sorted(marks, key=lambda line: -np.max(line.get_ydata())), fontsize="small", frameon=False)


def _steps(layer: Any) -> list[tuple[str, tuple[int, ...]]]:
    per_point = [("Dense on each point", (*layer.input.shape[:2], width)) for width in getattr(layer, "widths", ())]
    return [*per_point, ("Maximum over points" if per_point else type(layer).__name__, layer.output.shape)]


def layers(networks: dict[str, Any]) -> Figure:
    """Each Keras network as a column of its layers."""
    figure, panels = plt.subplots(1, len(networks), figsize=(3.6 * len(networks), 3.6), squeeze=False)
    for axes, (name, network) in zip(panels[0], networks.items(), strict=True):
        steps = [
            ("Input", network.input_shape),
            *(step for layer in network.layers for step in _steps(layer)),
        ]
        for depth, (kind, shape) in enumerate(steps):
            box = {"boxstyle": "round", "color": PALETTE[1 if kind == "Dropout" else 0], "alpha": 0.25}
            axes.text(0, depth, f"{kind}  {' x '.join(map(str, shape[1:]))}", ha="center", va="center", bbox=box)
        axes.set(xlim=(-1, 1), ylim=(len(steps) - 0.5, -0.7), title=f"{name}: {network.count_params():,} weights")
        axes.axis("off")
    return figure


def clouds(objects: dict[str, np.ndarray], columns: int = 5) -> Figure:
    """Objects from the side, along their longest horizontal direction, in metres."""
    rows = -(-len(objects) // columns)
    figure, panels = plt.subplots(rows, min(columns, len(objects)), figsize=(9.5, 2.1 * rows + 0.3), squeeze=False)
    for axes, (name, points) in zip(panels.flat, objects.items(), strict=False):
        direction = np.linalg.svd(points[:, :2], full_matrices=False)[2][0]
        axes.scatter(points[:, :2] @ (direction * np.sign(direction[0])), points[:, 2], s=4, linewidth=0)
        axes.set(title=name, xlabel="length (m)")
        axes.set_aspect("equal", "datalim")
    for axes in panels.flat[len(objects) :]:
        axes.remove()
    panels[0, 0].set_ylabel("height (m)")
    figure.tight_layout()
    return figure


def sweep(points: np.ndarray, boxes: pd.DataFrame) -> Figure:
    """A sweep from above. `boxes` has a label and a box: centre, length, width, height and yaw."""
    figure, axes = plt.subplots(figsize=(7, 5.5))
    axes.scatter(points[:, 0], points[:, 1], s=0.3, color="0.5", linewidth=0, rasterized=True)
    for place, (label, rows) in enumerate(boxes.groupby("label")):
        for number, (x, y, _, length, width, _, yaw) in enumerate(rows.box):
            outline = {
                "fill": False,
                "color": PALETTE[place % len(PALETTE)],
                "linewidth": 1.4,
                "label": None if number else label,
            }
            axes.add_patch(
                plt.Rectangle(
                    (x - length / 2, y - width / 2),
                    length,
                    width,
                    angle=np.degrees(yaw),
                    rotation_point="center",
                    **outline,
                )
            )
    reach = max(np.abs(np.stack(boxes.box)[:, :2]).max() + 6, 20)
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), xlabel="x (m)", ylabel="y (m)", aspect="equal")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure

"""Sweeps and point clouds, and what noise does to one object."""

import html
import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from nirvana.study.plots.style import COLOURS, PALETTE

SWEEP_MARGIN = 12  # metres around the boxes and the sensor
VISIBLE_MOVE = 0.05  # metres; a point that moves further is marked
STAYED, MOVED = PALETTE[0], COLOURS["wrong"]
STAYED_LABEL, MOVED_LABEL = f"moved {100 * VISIBLE_MOVE:g} cm or less", f"moved over {100 * VISIBLE_MOVE:g} cm"


def _long_axis(points: np.ndarray) -> np.ndarray:
    """The horizontal direction in which an object is longest."""
    direction = np.linalg.svd(points[:, :2], full_matrices=False)[2][0]
    return direction if direction[0] >= 0 else -direction


def _from_the_side(points: np.ndarray, long_axis: np.ndarray) -> np.ndarray:
    return np.column_stack([points[:, :2] @ long_axis, points[:, 2]])


def clouds(objects: dict[str, np.ndarray], columns: int = 5) -> Figure:
    """Objects from the side, along their longest horizontal direction, in metres."""
    rows = math.ceil(len(objects) / columns)
    figure, panels = plt.subplots(rows, min(columns, len(objects)), figsize=(9.5, 2.1 * rows + 0.3), squeeze=False)
    for axes, (name, points) in zip(panels.flat, objects.items(), strict=False):
        axes.scatter(*_from_the_side(points, _long_axis(points)).T, s=4, linewidth=0)
        axes.set(title=name, xlabel="length (m)")
        axes.set_aspect("equal", "datalim")
    for axes in panels.flat[len(objects) :]:
        axes.remove()
    for axes in panels[:, 0]:
        axes.set_ylabel("height (m)")
    figure.tight_layout()
    return figure


def sweep(points: np.ndarray, boxes: pd.DataFrame) -> Figure:
    """A sweep from above. `boxes` has a label and a box: centre, length, width, height and yaw."""
    figure, axes = plt.subplots(figsize=(7, 5.5))
    axes.scatter(points[:, 0], points[:, 1], s=0.3, color="0.5", linewidth=0, rasterized=True)
    for index, (label, rows) in enumerate(boxes.groupby("label")):
        style = {"fill": False, "color": PALETTE[index % len(PALETTE)], "linewidth": 1.4, "rotation_point": "center"}
        for x, y, _, length, width, _, yaw in rows.box:
            corner = x - length / 2, y - width / 2
            outline = axes.add_patch(plt.Rectangle(corner, length, width, angle=np.degrees(yaw), **style))
        outline.set_label(str(label))  # One box of each class is enough for the legend.
    axes.plot(0, 0, "k^", label="the sensor")
    centres = np.vstack([np.stack(boxes.box)[:, :2], [0, 0]])
    low, high = centres.min(axis=0) - SWEEP_MARGIN, centres.max(axis=0) + SWEEP_MARGIN
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xlabel="x (m)", ylabel="y (m)", aspect="equal")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def before_and_after(versions: dict[str, np.ndarray], answers: pd.DataFrame, true_class: str) -> Figure:
    """Versions of one object from the side, all on one scale, with the points that moved marked. The first is original.

    `answers` has the network's prediction and variance for each version, in the same order.
    """
    original = next(iter(versions.values()))
    long_axis = _long_axis(original)
    start = _from_the_side(original, long_axis)
    width, height = np.ptp(start, axis=0) + 0.8
    columns = min(len(versions), 2 if width > 1.3 * height else 4)
    rows = math.ceil(len(versions) / columns)
    size = 9.5, rows * (min(9 / columns * height / width, 3.2) + 0.9) + 0.5
    figure, panels = plt.subplots(
        rows, columns, figsize=size, sharex=True, sharey=True, squeeze=False, layout="constrained"
    )
    for axes, (name, points), answer in zip(panels.flat, versions.items(), answers.itertuples(), strict=False):
        end, moves = _from_the_side(points, long_axis), np.linalg.norm(points - original, axis=1)
        moved = moves > VISIBLE_MOVE
        axes.scatter(*end[~moved].T, s=5, color=STAYED, linewidth=0, label=STAYED_LABEL)
        axes.plot(*np.stack([start[moved], end[moved]]).transpose(2, 0, 1), color="0.5", linewidth=0.6, zorder=1)
        axes.scatter(*end[moved].T, s=13, color=MOVED, linewidth=0, label=f"{MOVED_LABEL}, along the line")
        change = f"furthest move {100 * moves.max():.0f} cm" if moves.any() else f"true class {true_class}"
        title = f"{name}\n{change}\npredicted {answer.prediction}\nvariance {answer.variance:.4f}"
        axes.set_title(title, fontsize="small")
        axes.set(xlabel="length (m)", ylabel="height (m)", aspect="equal")
        axes.label_outer()
    for axes in panels.flat[len(versions) :]:
        axes.remove()
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def _trace(points: np.ndarray, name: str, colour: Any, **style: Any) -> dict[str, Any]:
    x, y, z = points.astype(float).round(3).T.tolist()
    marker = {"size": style.pop("size", 2.5), "color": to_hex(colour)}
    return {"type": "scatter3d", "mode": "markers", "x": x, "y": y, "z": z, "name": name, "marker": marker, **style}


def turnable(original: np.ndarray, perturbed: np.ndarray, title: str) -> Any:
    """A plotly figure of an object before and after, in 3D, to turn with the mouse."""
    import plotly.graph_objects  # Only this figure needs it, and it is slow to import.

    moved = np.linalg.norm(perturbed - original, axis=1) > VISIBLE_MOVE
    gaps = np.full_like(original[moved], np.nan)  # They break the one line into a piece for each point.
    paths = np.stack([original[moved], perturbed[moved], gaps], axis=1).reshape(-1, 3)
    traces = [
        _trace(original, "before", "0.7", size=2),
        _trace(perturbed[~moved], f"after, {STAYED_LABEL}", STAYED),
        _trace(perturbed[moved], f"after, {MOVED_LABEL}", MOVED, size=3.5),
        _trace(paths, "their paths", "0.4", mode="lines", line={"color": "#666666"}, hoverinfo="skip"),
    ]
    scene = {f"{axis}axis": {"title": {"text": f"{axis} (m)"}} for axis in "xyz"}
    layout = {
        "title": {"text": html.escape(title, quote=False), "font": {"size": 14}},
        "scene": {"aspectmode": "data", "camera": {"eye": {"x": 1.9, "y": 1.9, "z": 1}}, **scene},
        "legend": {"orientation": "h", "itemsizing": "constant"},
        "margin": {"l": 0, "r": 0, "t": 40, "b": 0},
        "height": 520,
        "template": "none",
    }
    return plotly.graph_objects.Figure(traces, layout)

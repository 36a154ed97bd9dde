"""Point clouds and sweeps."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nirvana.study.plots.style import PALETTE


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

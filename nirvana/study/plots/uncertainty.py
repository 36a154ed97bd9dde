"""Predictions in the plane of entropy and variance: the validator paper's Figs 3 and 11."""

from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import ndimage

from nirvana.study.plots.general import COLOURS

ErrorScore = Callable[[pd.DataFrame], np.ndarray]


def _shade_regions(panels: np.ndarray, error_score: ErrorScore) -> int:
    """Shade where `error_score` is above 0 in the plane of entropy and variance, and count those regions."""
    left, right, bottom, top = extent = panels[0].axis()
    entropy, variance = np.meshgrid(np.linspace(left, right, 200), np.linspace(bottom, top, 200))
    grid = pd.DataFrame({"entropy": entropy.ravel(), "variance": variance.ravel()})
    flagged = error_score(grid).reshape(entropy.shape) > 0
    for axes in panels:
        axes.imshow(flagged, cmap="Greys", vmin=0, vmax=2.5, origin="lower", extent=extent, aspect="auto", zorder=0)
        axes.grid(False)
    return ndimage.label(flagged)[1]


def entropy_and_variance(tables: dict[str, pd.DataFrame], validators: dict[str, ErrorScore] | None = None) -> Figure:
    """Right and wrong predictions side by side on the same axes, so that neither hides the other.

    There is a row for each table. Where `validators` has the same key, the regions that it flags are grey.
    """
    figure, rows = plt.subplots(
        len(tables), 2, figsize=(7.5, 2.9 * len(tables)), sharex="row", sharey="row", squeeze=False
    )
    for panels, (name, table) in zip(rows, tables.items(), strict=True):
        for axes, outcome, points in zip(
            panels, ("right", "wrong"), (table[~table.wrong], table[table.wrong]), strict=True
        ):
            style: dict[str, Any] = {"s": 5, "alpha": 0.6, "linewidth": 0, "rasterized": True}
            axes.scatter(points.entropy, points.variance, color=COLOURS[outcome], **style)
            axes.set(title=f"{name}: {len(points):,} {outcome}", xlabel="entropy (bits)")
        panels[0].set_ylabel("variance")
        if validators and name in validators:
            regions = _shade_regions(panels, validators[name])
            panels[1].set_title(f"{panels[1].get_title()}; {regions} grey region(s)")
    figure.tight_layout()
    return figure

"""The validator paper's figures of single predictions and their uncertainty: Figs 3 and 7 to 11."""

from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import ndimage

from nirvana.study.plots.style import COLOURS, PALETTE

ErrorScore = Callable[[pd.DataFrame], np.ndarray]
MOST_CLASS_PANELS = 6


def _classes_to_show(outputs: np.ndarray, truth: int) -> list[int]:
    """The true class and the most probable others, in the order of the classes."""
    by_probability = np.argsort(-outputs.mean(axis=0))
    return sorted([truth, *by_probability[by_probability != truth][: MOST_CLASS_PANELS - 1]])


def _class_panels(figure: Any, outputs: np.ndarray, row: pd.Series, classes: list[str]) -> str:
    shown = _classes_to_show(outputs, int(row.truth))
    panels = figure.subplots(1, len(shown), sharex=True, sharey=True, squeeze=False)[0]
    for axes, index in zip(panels, shown, strict=True):
        colour = COLOURS["right"] if index == row.truth else PALETTE[7]
        axes.hist(outputs[:, index], bins=20, range=(0, 1), color=colour, linewidth=0)
        axes.set(xlabel="probability", xticks=[0, 0.5, 1], xticklabels=["0", "0.5", "1"])
        axes.set_title(f"{classes[index]}\nmean {outputs[:, index].mean():.2f}", size="small")
    panels[0].set_ylabel("passes")
    return f"True class: {classes[int(row.truth)]}. Predicted: {classes[int(row.prediction)]}"


def _value_panel(figure: Any, outputs: np.ndarray, row: pd.Series) -> str:
    axes = figure.subplots()
    axes.hist(outputs[:, 0], bins=20, color=PALETTE[7], linewidth=0)
    axes.axvline(row.truth, color=COLOURS["right"])
    axes.set(xlabel="predicted value", ylabel="passes")
    return f"True value: {row.truth:.4g}. Predicted: {row.prediction:.4g}"


def most_uncertain(samples: np.ndarray, table: pd.DataFrame, classes: list[str]) -> Figure:
    """The outputs over all passes for the two most uncertain rows by each measure, with a panel for each class."""
    examples = [
        (f"{rank} {measure}", row)
        for measure in ("entropy", "variance")
        for rank, row in zip(("Highest", "Second highest"), table[measure].nlargest(2).index, strict=True)
    ]
    width = max(6.4, 1.5 * min(len(classes), MOST_CLASS_PANELS))
    figure = plt.figure(figsize=(width, 2.1 * len(examples)), layout="constrained")
    parts = figure.subfigures(len(examples), squeeze=False)[:, 0]
    for part, letter, (title, index) in zip(parts, "abcd", examples, strict=True):
        row, outputs = table.loc[index], samples[:, index]
        labels = _class_panels(part, outputs, row, classes) if classes else _value_panel(part, outputs, row)
        measures = f"entropy {row.entropy:.2f} bits, variance {row.variance:.3f}"
        verdict = "wrong" if row.wrong else "right"
        part.suptitle(f"({letter}) {title}: {measures}\n{labels} ({verdict})", x=0.01, ha="left", size="medium")
    return figure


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

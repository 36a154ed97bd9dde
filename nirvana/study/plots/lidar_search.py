"""What the generators find: Pareto fronts, a comparison of the methods, and what alpha and beta pick."""

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from nirvana.study.plots.general import dots
from nirvana.study.plots.style import COLOURS

NOISE = "noise (cm rms a point)"


def fronts(solutions: dict[str, pd.DataFrame], picks: dict[str, int]) -> Figure:
    """A panel for each search's front, from `lidar.solutions`. `picks` has the row that Eq 5 chooses in each."""
    figure, panels = plt.subplots(1, len(solutions), figsize=(8.5, 3.3), sharex=True, sharey=True, layout="constrained")
    for axes, (name, front) in zip(panels, solutions.items(), strict=True):
        for answer, rows in (("right", front[~front.wrong]), ("wrong", front[front.wrong])):
            axes.scatter(rows.noise, rows.variance, s=28, color=COLOURS[answer], label=f"the class is {answer}")
        pick = front.iloc[picks[name]]
        axes.scatter(pick.noise, pick.variance, s=160, facecolor="none", edgecolor="black", label="picked by Eq 5")
        axes.set(title=name, xlabel=NOISE)
    panels[0].set_ylabel("mean variance")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def generators(changes: pd.DataFrame) -> sns.FacetGrid:
    """For each method and network: how often the class turns wrong, the variance gained, and the noise spent."""
    measures = {"wrong": "share with a wrong class", "gained": "mean variance gained", "noise": NOISE}
    by_split = changes.groupby(["network", "method", "repeat"], sort=False)[list(measures)].mean()
    tidy = by_split.rename(columns=measures).melt(var_name="measure", ignore_index=False).reset_index()
    grid = dots(tidy, "value", "method", "", hue="network", col="measure", sharex=False, aspect=1, errorbar=("pi", 100))
    for measure, axes in grid.axes_dict.items():
        axes.set(title="", xlabel=measure)
    return grid


def picks(picked: pd.DataFrame) -> Figure:
    """Over alpha and beta: the noise that the picked objects have, and how many of them are classed wrongly."""
    networks = list(picked.network.unique())
    measures = {"noise": (NOISE, ".2f"), "wrong": ("share with a wrong class", ".0%")}
    figure, panels = plt.subplots(
        len(networks), 2, figsize=(7.5, 2.5 * len(networks)), squeeze=False, layout="constrained"
    )
    for row, network in zip(panels, networks, strict=True):
        for axes, (column, (title, style)) in zip(row, measures.items(), strict=True):
            means = picked[picked.network == network].pivot_table(column, "alpha", "beta").astype(float)
            sns.heatmap(means.iloc[::-1], annot=True, fmt=style, cmap="Blues", vmin=0, cbar=False, ax=axes)
            axes.set_title(f"{network}: {title}")
    return figure

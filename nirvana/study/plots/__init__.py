"""The notebooks' figures. Each function takes tables and returns a figure, so that no notebook lays one out."""

from nirvana.study.plots.curves import detection, discarding, equation4, retraining
from nirvana.study.plots.forest import forest
from nirvana.study.plots.general import SHARE, calibration, counts, dots, histograms, lines, scatter
from nirvana.study.plots.lidar import before_and_after, clouds, sweep, turnable
from nirvana.study.plots.lidar_retraining import (
    differences,
    loss_and_accuracy,
    robustness,
    scores_before_and_after,
    scores_by_round,
    uncertainty_before_and_after,
    under_faults,
)
from nirvana.study.plots.lidar_search import fronts, generators, picks
from nirvana.study.plots.networks import layers
from nirvana.study.plots.style import log_scale, mark_published
from nirvana.study.plots.uncertainty import entropy_and_variance, entropy_by_class, most_uncertain

__all__ = [
    "SHARE",
    "before_and_after",
    "calibration",
    "clouds",
    "counts",
    "detection",
    "differences",
    "discarding",
    "dots",
    "entropy_and_variance",
    "entropy_by_class",
    "equation4",
    "forest",
    "fronts",
    "generators",
    "histograms",
    "layers",
    "lines",
    "log_scale",
    "loss_and_accuracy",
    "mark_published",
    "most_uncertain",
    "picks",
    "retraining",
    "robustness",
    "scatter",
    "scores_before_and_after",
    "scores_by_round",
    "sweep",
    "turnable",
    "uncertainty_before_and_after",
    "under_faults",
]

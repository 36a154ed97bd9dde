"""The notebooks' figures. Each function takes tables and returns a figure, so that no notebook lays one out."""

from nirvana.study.plots.curves import detection, discarding, equation4, retraining
from nirvana.study.plots.forest import forest
from nirvana.study.plots.general import SHARE, calibration, counts, dots, histograms, lines, scatter
from nirvana.study.plots.lidar import clouds, sweep
from nirvana.study.plots.networks import layers
from nirvana.study.plots.style import log_scale, mark_published
from nirvana.study.plots.uncertainty import entropy_and_variance, entropy_by_class, most_uncertain

__all__ = [
    "SHARE",
    "calibration",
    "clouds",
    "counts",
    "detection",
    "discarding",
    "dots",
    "entropy_and_variance",
    "entropy_by_class",
    "equation4",
    "forest",
    "histograms",
    "layers",
    "lines",
    "log_scale",
    "mark_published",
    "most_uncertain",
    "retraining",
    "scatter",
    "sweep",
]

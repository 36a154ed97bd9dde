"""General plots in the workbook's style, and the figures whose layout is too long for a notebook's cell."""

from nirvana.study.plots.forest import differences, forest
from nirvana.study.plots.general import (
    SHARE,
    calibration,
    counts,
    dots,
    histograms,
    interval_of_three_or_more,
    lines,
    scatter,
)
from nirvana.study.plots.lidar import before_and_after, clouds, sweep, turnable
from nirvana.study.plots.networks import layers
from nirvana.study.plots.style import log_scale, mark_published
from nirvana.study.plots.uncertainty import entropy_and_variance, most_uncertain

__all__ = [
    "SHARE",
    "before_and_after",
    "calibration",
    "clouds",
    "counts",
    "differences",
    "dots",
    "entropy_and_variance",
    "forest",
    "histograms",
    "interval_of_three_or_more",
    "layers",
    "lines",
    "log_scale",
    "mark_published",
    "most_uncertain",
    "scatter",
    "sweep",
    "turnable",
]

"""General plots in the workbook's style, and the figures that several notebooks draw."""

from nirvana.study.plots.forest import differences, forest
from nirvana.study.plots.general import (
    SHARE,
    calibration,
    counts,
    dots,
    histograms,
    interval_of_three_or_more,
    lines,
    log_scale,
    mark_estimate,
    mark_published,
    scatter,
)
from nirvana.study.plots.networks import layers
from nirvana.study.plots.uncertainty import entropy_and_variance

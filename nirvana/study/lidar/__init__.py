"""What the three LIDAR chapters share: their sizes, the choice of objects, and the tables of results."""

from nirvana.study.faults import FAULTS, turned
from nirvana.study.lidar.objects import centimetres, evenly_by_class, first_sweep, fullest_of_each_class
from nirvana.study.lidar.results import (
    History,
    accuracy_by_budget,
    balanced_mean,
    estimates,
    paired_with,
    scores_by_class,
    settings_table,
)
from nirvana.study.lidar.searching import SETTINGS, fronts, picked
from nirvana.study.lidar.setup import networks, over, sizes, with_weights

__all__ = [
    "FAULTS",
    "SETTINGS",
    "History",
    "accuracy_by_budget",
    "balanced_mean",
    "centimetres",
    "estimates",
    "evenly_by_class",
    "first_sweep",
    "fronts",
    "fullest_of_each_class",
    "networks",
    "over",
    "paired_with",
    "picked",
    "scores_by_class",
    "settings_table",
    "sizes",
    "turned",
    "with_weights",
]

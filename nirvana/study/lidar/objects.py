"""Choosing LIDAR objects to show or to perturb, and the unit in which their noise is told."""

from typing import Any

import numpy as np
import pandas as pd

from nirvana.study import loading
from nirvana.study.study import Study
from nirvana.study.trials import Part
from nirvana_core.data.lidar import objects


def centimetres(norm: Any) -> Any:
    """The L2 norm of an object's noise, in metres, as the root mean square of its points' moves, in centimetres."""
    return 100 * norm / objects.POINTS**0.5


def first_sweep(study: Study) -> tuple[np.ndarray, pd.DataFrame]:
    """The points of the case's first labelled sweep, and the label and box of each of its objects."""
    return objects.first_sweep(loading.lidar_folder(study.case, study.sizes.scenes))


def fullest_of_each_class(study: Study) -> dict[str, np.ndarray]:
    """For each class, the object with the most distinct points."""
    distinct_points = pd.Series([len(np.unique(cloud, axis=0)) for cloud in study.data.X])
    rows = distinct_points.groupby(study.named(study.data.y)).idxmax()
    return {name: study.data.X[row] for name, row in rows.items()}


def evenly_by_class(part: Part, count: int, seed: int) -> Part:
    """Up to `count` random objects of a part, taken from each class in turn."""
    shuffled = np.random.default_rng(seed).permutation(len(part.y))
    turn = pd.Series(shuffled).groupby(part.y[shuffled]).cumcount().to_numpy()
    return part.take(shuffled[np.argsort(turn, kind="stable")[:count]])

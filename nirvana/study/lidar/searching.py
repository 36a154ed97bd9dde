"""NSGA-II's Pareto fronts themselves, so that many settings of alpha and beta can pick from one search."""

import itertools

import numpy as np

from nirvana.study.trials import Part, Trial
from nirvana_core.generating import nsga2
from nirvana_core.generating.nsga2 import Front, Search
from nirvana_core.generating.request import Request

WEIGHTS = (0.9, 0.6, 0.3, 0.1)
# The 16 settings of the paper's Table 2, by the names that its printed values have.
SETTINGS = {f"alpha={alpha} beta={beta}": (alpha, beta) for alpha, beta in itertools.product(WEIGHTS, WEIGHTS)}


def fronts(trial: Trial, part: Part, search: Search, epsilon: float, per_point: float | None) -> list[Front]:
    """Each object's front against the trial's network."""
    target = Request(trial.network, *part.xy, epsilon, per_point=per_point, seed=trial.seed).target
    return list(nsga2.fronts(target, search, trial.seed))


def picked(part: Part, found: list[Front], search: Search, alpha: float, beta: float) -> np.ndarray:
    """The objects, each with the noise that alpha and beta pick from its front."""
    return part.X + np.stack([front.picked(search, alpha, beta) for front in found]).reshape(part.X.shape)

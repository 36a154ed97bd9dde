"""NSGA-II's Pareto fronts themselves, so that many settings of alpha and beta can pick from one search."""

import itertools

import numpy as np
import pandas as pd

from nirvana.study.lidar.objects import centimetres
from nirvana.study.trials import Part, Trial
from nirvana_core.generating import nsga2
from nirvana_core.generating.request import Request

WEIGHTS = (0.9, 0.6, 0.3, 0.1)
# The 16 settings of the paper's Table 2, by the names that its printed values have.
SETTINGS = {f"alpha={alpha} beta={beta}": (alpha, beta) for alpha, beta in itertools.product(WEIGHTS, WEIGHTS)}


def fronts(trial: Trial, part: Part, epsilon: float, per_point: float | None, plain: bool = False) -> list[nsga2.Front]:
    """Each object's front against the trial's network. The `plain` search starts at random, as the paper's does."""
    target = Request(trial.network, *part.xy, epsilon, per_point=per_point, seed=trial.seed).target
    return list(nsga2.fronts(target, nsga2.PLAIN if plain else nsga2.SEEDED, trial.seed))


def picked(part: Part, found: list[nsga2.Front], alpha: float, beta: float) -> np.ndarray:
    """The objects, each with the noise that alpha and beta pick from its front."""
    return part.X + np.stack([front.pick(alpha, beta) for front in found]).reshape(part.X.shape)


def solutions(front: nsga2.Front) -> pd.DataFrame:
    """One row for each solution on a front: its noise in cm rms, its variance, and whether its class is wrong."""
    noise = centimetres(np.linalg.norm(front.noise, axis=1))
    return pd.DataFrame({"noise": noise, "variance": front.uncertainty, "wrong": ~front.still_right})

"""What the three LIDAR chapters share: their sizes and networks, the choice of objects, and their fronts."""

import itertools
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd

from nirvana.study import loading
from nirvana.study.running import Experiment
from nirvana.study.study import Study
from nirvana.study.trials import Part, Trial
from nirvana_core.data.lidar import objects
from nirvana_core.generating import nsga2
from nirvana_core.generating.nsga2 import Front, Search
from nirvana_core.generating.request import Request
from nirvana_core.models.networks import copy_of
from nirvana_core.models.recipes import recipe_for

OWN_NETWORK = "own network"
WEIGHTS = (0.9, 0.6, 0.3, 0.1)
# The 16 settings of the paper's Table 2, by the names that its printed values have.
SETTINGS = {f"alpha={alpha} beta={beta}": (alpha, beta) for alpha, beta in itertools.product(WEIGHTS, WEIGHTS)}


class Sizes(NamedTuple):
    rounds: int  # of retraining
    epochs: int  # in each round
    objects_per_round: int  # the most that are perturbed and merged in
    short_rounds: int  # for the rivals and for L4, whose rounds are longer and fewer
    test_objects: int  # the most that NSGA-II perturbs in a split, to test on
    attack_steps: int
    restarts: int  # of the attack
    compared_folds: int  # for the comparisons that decide no claim
    compared_objects: int  # in each of those folds, on which the generators and the settings are compared


SIZES = {
    "smoke": Sizes(
        rounds=1, epochs=1, objects_per_round=2, short_rounds=1, test_objects=2,
        attack_steps=1, restarts=0, compared_folds=1, compared_objects=3,
    ),
    "default": Sizes(
        rounds=50, epochs=1, objects_per_round=3, short_rounds=5, test_objects=24,
        attack_steps=24, restarts=1, compared_folds=3, compared_objects=20,
    ),
    "paper": Sizes(
        rounds=50, epochs=3, objects_per_round=100, short_rounds=50, test_objects=500,
        attack_steps=50, restarts=4, compared_folds=3, compared_objects=100,
    ),
}  # fmt: skip
SIMULATED_ROUNDS = 20  # at the default profile


def sizes(study: Study | Trial) -> Sizes:
    """The sizes for the profile of a study or a trial. Simulated objects decide no general answer, and get less."""
    if study.case.simulated and study.sizes.name == "default":
        return SIZES["default"]._replace(rounds=SIMULATED_ROUNDS)
    return SIZES[study.sizes.name]


def networks(study: Study) -> dict[str, str | None]:
    """The networks by their names in the report, each with the name that `study.trial` knows it by.

    These are the paper's two. A user's function that builds a model stands in for both, so it runs once.
    """
    if recipe_for("dense", study.network).build is not None:
        return {OWN_NETWORK: None}
    return {"dense": "dense", "PointNet": "PointNet"}


def over(study: Study, experiment: Experiment, **options: Any) -> Any:
    """`study.over` for each of the networks, whose name is in the column `network` of every table."""
    names = networks(study)
    results = study.over(experiment, networks=list(names.values()), **options)
    if OWN_NETWORK in names:
        for table in results.values() if isinstance(results, dict) else [results]:
            table["network"] = OWN_NETWORK
    return results


def with_weights(trial: Trial, weights: list[np.ndarray]) -> keras.Model:
    """A network like the trial's, with the weights that an experiment returned."""
    network = copy_of(trial.network)
    network.set_weights(weights)
    return network


def centimetres(norm: Any) -> Any:
    """The L2 norm of an object's noise, in metres, as the root mean square of its points' moves, in centimetres."""
    return 100 * norm / objects.POINTS**0.5


def first_sweep(study: Study) -> tuple[np.ndarray, pd.DataFrame]:
    """The points of the case's first labelled sweep, and the label and box of each of its objects."""
    return objects.first_sweep(loading.lidar_folder(study.case, study.sizes.scenes))


def from_the_side(points: np.ndarray, like: np.ndarray | None = None) -> pd.DataFrame:
    """An object's points along the horizontal direction in which it, or the object `like`, is longest."""
    direction = np.linalg.svd((points if like is None else like)[:, :2], full_matrices=False)[2][0]
    return pd.DataFrame({"length (m)": points[:, :2] @ direction, "height (m)": points[:, 2]})


def evenly_by_class(part: Part, count: int, seed: int) -> Part:
    """Up to `count` random objects of a part, taken from each class in turn."""
    shuffled = np.random.default_rng(seed).permutation(len(part.y))
    turn = pd.Series(shuffled).groupby(part.y[shuffled]).cumcount().to_numpy()
    return part.take(shuffled[np.argsort(turn, kind="stable")[:count]])


def turned(clouds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each object is rotated about the vertical by a random angle, as if it stood at another bearing from the sensor.

    It keeps the class, so it serves to augment training data.
    """
    angles = 2 * np.pi * rng.random((len(clouds), 1))
    cos, sin = np.cos(angles), np.sin(angles)
    x, y, z = np.moveaxis(clouds, -1, 0)
    return np.stack([cos * x - sin * y, sin * x + cos * y, z], axis=-1, dtype=np.float32)


def fronts(trial: Trial, part: Part, search: Search, epsilon: float, per_point: float | None) -> list[Front]:
    """Each object's front against the trial's network."""
    target = Request(trial.network, *part.xy, epsilon, per_point=per_point, seed=trial.seed).target
    return list(nsga2.fronts(target, search, trial.seed))


def picked(part: Part, found: list[Front], search: Search, alpha: float, beta: float) -> np.ndarray:
    """The objects, each with the noise that alpha and beta pick from its front."""
    return part.X + np.stack([front.picked(search, alpha, beta) for front in found]).reshape(part.X.shape)

"""How large the LIDAR experiments are at each profile, and which networks they run on."""

from typing import Any, NamedTuple

import keras
import numpy as np

from nirvana.study.running import Experiment
from nirvana.study.study import Study
from nirvana.study.trials import Trial
from nirvana_core.models.networks import copy_of
from nirvana_core.models.recipes import recipe_for

OWN_NETWORK = "own network"


class Sizes(NamedTuple):
    rounds: int  # of retraining
    epochs: int  # in each round
    objects_per_round: int  # the most that are perturbed and merged in
    test_objects: int  # the most that NSGA-II perturbs in each split, to test on
    attack_steps: int
    restarts: int  # of the attack
    compared_folds: int  # for the comparisons that decide no claim
    compared_objects: int  # in each of those folds, on which the generators are compared


SIZES = {
    "smoke": Sizes(
        rounds=1, epochs=1, objects_per_round=2, test_objects=2,
        attack_steps=1, restarts=0, compared_folds=1, compared_objects=3,
    ),
    "default": Sizes(
        rounds=5, epochs=6, objects_per_round=32, test_objects=64,
        attack_steps=24, restarts=1, compared_folds=3, compared_objects=20,
    ),
    "paper": Sizes(
        rounds=50, epochs=3, objects_per_round=300, test_objects=500,
        attack_steps=50, restarts=4, compared_folds=3, compared_objects=100,
    ),
}  # fmt: skip


def sizes(study: Study | Trial) -> Sizes:
    """The sizes for the profile of a study or a trial."""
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
    results = study.over(experiment, long=True, networks=list(names.values()), **options)
    if OWN_NETWORK in names:
        for table in results.values() if isinstance(results, dict) else [results]:
            table["network"] = OWN_NETWORK
    return results


def with_weights(trial: Trial, weights: list[np.ndarray]) -> keras.Model:
    """A network like the trial's, with the weights that an experiment returned."""
    network = copy_of(trial.network)
    network.set_weights(weights)
    return network

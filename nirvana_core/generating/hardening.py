"""A hardened copy of a classifier: further training on perturbed rows, by the LIDAR paper's method or by its rivals."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from nirvana_core.errors import InputError, check_whole_number
from nirvana_core.generating import generators, gradients
from nirvana_core.generating.nsga2 import Search
from nirvana_core.generating.request import Request, check_has_gradient
from nirvana_core.generating.target import Target
from nirvana_core.models.networks import copy_of
from nirvana_core.models.recipes import Recipe, recipe_for
from nirvana_core.models.training import Retraining

MERGING_METHODS = [*generators.METHODS, "none"]
METHODS = ["friendly", "pgd", *MERGING_METHODS]
NEED_A_GRADIENT = ("friendly", "pgd", "gradient", "attack")
SHARE_PER_ROUND = 0.3  # of the rows, as in the LIDAR paper
PGD_STEPS = 7  # as in Madry and colleagues (2018)
# The settings of `friendly` were chosen on simulated scenes that no study tests.
FRIENDLY_STEPS = 4
FRIENDLY_SHARE = 0.75
FRIENDLY_RATE_FACTOR = 3
AVERAGED_SHARE = 0.3  # of the epochs, at the end
NOTABLE_LOSS = 0.1  # of accuracy on the clean training rows
TRAINING = {"optimizer": "adam", "learning_rate": 0.001, "batch": 32, "dropout_in_training": True}

Augment = Callable[[Any, np.random.Generator], Any]


class _WeightAverage:
    """The running mean of a model's weights (stochastic weight averaging)."""

    def __init__(self, model: keras.Model) -> None:
        # Statistics such as BatchNormalization's go with the weights, and seeds and counters have no mean.
        self.variables = [variable for variable in model.weights if "float" in variable.dtype]
        self.means = [variable.numpy() for variable in self.variables]
        self.count = 0

    def add_current(self) -> None:
        self.count += 1
        pairs = zip(self.means, self.variables, strict=True)
        self.means = [mean + (variable.numpy() - mean) / self.count for mean, variable in pairs]

    def assign(self) -> None:
        for variable, mean in zip(self.variables, self.means, strict=True):
            variable.assign(mean)


def _augmented(request: Request, augment: Augment | None, rng: np.random.Generator) -> Target:
    return request.target if augment is None else request.with_rows(augment(request.X, rng)).target


def _merging_rounds(
    retraining: Retraining,
    request: Request,
    method: str | Search,
    augment: Augment | None,
    rounds: int,
    rows_per_round: int,
    settings: generators.Settings,
) -> Iterator[int]:
    """The LIDAR paper's loop: perturb some rows, merge them in, and train. Yields the number of each round done."""
    rng = np.random.default_rng(settings.seed)
    for number in range(1, rounds + 1):
        target = _augmented(request, augment, rng)
        picked = target.take(rng.permutation(len(target))[:rows_per_round])
        noise = picked.no_noise()
        if method != "none" and picked.epsilon.any():
            noise = generators.noise_by(method, picked, settings._replace(seed=settings.seed + number))
        retraining.train_round((request.grouped(picked.with_noise(noise)), picked.y))
        yield number


def _attack_for_training(target: Target, method: str, rng: np.random.Generator) -> np.ndarray:
    """For `pgd`, each row's most wrong noise. For `friendly`, noise that takes most rows just past the boundary."""
    noise = target.no_noise()
    if not target.epsilon.any():
        return noise
    share = 1 if method == "pgd" else FRIENDLY_SHARE
    rows = rng.permutation(len(target))[: math.ceil(share * len(target))]
    found = []
    for chunk in target.take(rows).chunks():
        start = gradients.random_start(chunk, rng)
        if method == "pgd":
            found.append(gradients.attack(chunk, start, PGD_STEPS))
        else:
            found.append(gradients.attack_until_wrong(chunk, start, FRIENDLY_STEPS))
    noise[rows] = np.concatenate(found)
    return noise


def _attacking_rounds(
    retraining: Retraining, request: Request, method: str, augment: Augment | None, rounds: int, seed: int
) -> Iterator[int]:
    """Attack the rows anew for each epoch, and train on the result. Yields the number of each round done."""
    rng, average = np.random.default_rng(seed), _WeightAverage(retraining.network)
    all_epochs = rounds * retraining.epochs
    for epoch in range(1, all_epochs + 1):
        target = _augmented(request, augment, rng)
        attacked = target.with_noise(_attack_for_training(target, method, rng))
        retraining.train_epoch((request.grouped(attacked), target.y))
        if method == "friendly" and epoch > (1 - AVERAGED_SHARE) * all_epochs:
            average.add_current()
            if epoch == all_epochs:
                average.assign()
        if epoch % retraining.epochs == 0:
            yield epoch // retraining.epochs


def _recipe(training: Recipe | dict | None, method: str | Search) -> Recipe:
    if not isinstance(training, Recipe):
        for name in training or {}:
            if name not in TRAINING:
                raise InputError(f'training has no setting "{name}". Its settings are: {", ".join(TRAINING)}.')
        training = recipe_for("table", TRAINING | (training or {}))
    if method == "friendly":  # Averaging the weights smooths out the longer steps.
        return replace(training, learning_rate=FRIENDLY_RATE_FACTOR * training.learning_rate)
    return training


def _warn_of_lost_accuracy(original: Target, hardened: Target) -> None:
    before, after = (1 - target.is_wrong(target.no_noise()).mean() for target in (original, hardened))
    if after < before - NOTABLE_LOSS:
        warnings.warn(
            f"Retraining lowered the accuracy on the clean rows of X from {before:.2f} to {after:.2f}. The classes may "
            "lie closer together than epsilon. Try a smaller one, more epochs, or a lower learning rate.",
            stacklevel=3,
        )


def retrain(
    model: keras.Model,
    X: Any,
    y: Any,
    epsilon: float,
    method: str | Search = "friendly",
    *,
    bounds: Any = None,
    frozen: Any = None,
    per_point: float | None = None,
    augment: Augment | None = None,
    rounds: int = 5,
    epochs: int = 6,
    rows_per_round: int | None = None,
    alpha: float = 0.6,
    beta: float = 0.6,
    training: Recipe | dict | None = None,
    callback: Callable[[int, keras.Model], None] | None = None,
    seed: int = 0,
) -> keras.Model:
    """A copy of a Keras classifier, trained further so that noise within `epsilon` misleads it less.

    X and y are its training rows, and the limits on the noise are those of `generate`. `model` is left as it is. Every
    method trains for `rounds` rounds of `epochs` epochs, with the same number of steps:

    - `friendly` attacks three quarters of the rows anew each epoch, and stops each attack once the answer is wrong. It
      trains at three times the learning rate, and returns the mean of the last epochs' weights.
    - `pgd` is standard adversarial training: each epoch, every row is replaced by its most wrong version.
    - A method of `generate`, such as the LIDAR paper's `nsga2`, perturbs `rows_per_round` rows each round, by default
      30%, and merges them into the training rows. `none` merges them unchanged, as a control.

    `augment(X, rng)` returns other versions of the rows that keep their classes, and is applied before the noise.
    `training` may set optimizer, learning_rate, batch and dropout_in_training. `callback(round, model)` is called
    before the first round, with 0, and after each. A warning tells if accuracy on the clean rows has fallen much.
    """
    settings = generators.checked_settings(method, METHODS, seed, alpha, beta)
    check_whole_number("rounds", rounds, least=1)
    check_whole_number("epochs", epochs, least=1)
    seed = settings.seed
    given = Request(model, X, y, epsilon, bounds, frozen, per_point, seed)
    original = given.target
    if not len(original):
        raise InputError("X has no rows to train on.")
    if rows_per_round is None:
        rows_per_round = math.ceil(SHARE_PER_ROUND * len(original))
    check_whole_number("rows_per_round", rows_per_round, least=1)
    if method in NEED_A_GRADIENT:
        check_has_gradient(original)

    hardened = copy_of(model)
    request = Request(hardened, given.X, *given.other_arguments)
    train = request.grouped(request.target.inputs), request.target.y
    retraining = Retraining(hardened, _recipe(training, method), train, epochs, seed, task="classification")
    if isinstance(method, Search) or method in MERGING_METHODS:
        finished_rounds = _merging_rounds(retraining, request, method, augment, rounds, rows_per_round, settings)
    else:
        finished_rounds = _attacking_rounds(retraining, request, method, augment, rounds, seed)
    for number in itertools.chain([0], finished_rounds):
        if callback is not None:
            callback(number, hardened)
    _warn_of_lost_accuracy(original, request.target)
    return hardened

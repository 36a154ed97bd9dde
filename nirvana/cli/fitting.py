"""A calibrated validator: from a user's files and maybe their model, as in `nirvana fit`, or from a trial."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from scipy.optimize import linear_sum_assignment

from nirvana.data import datasets, splits
from nirvana.data.cases import CHOICES, Case
from nirvana.data.scaling import Scaling
from nirvana.errors import InputError
from nirvana.mc_dropout.sampling import predict
from nirvana.models import training
from nirvana.models.networks import RECIPES
from nirvana.study.profiles import Profile
from nirvana.validator.inputs import Inputs, image_inputs
from nirvana.validator.validator import Validator


def _inputs(case: Case, data: datasets.Data, rows: np.ndarray, model: keras.Model | None) -> Inputs:
    """Unlike the study, this keeps constant and correlated columns: a fault in one of them must still be seen."""
    shape = data.X.shape[1:] if model is None else tuple(model.input_shape[1:])
    if None in shape or np.prod(shape) != np.prod(data.X.shape[1:]):
        columns = f": {', '.join(data.schema.columns[:30])}. Leave out the others with --drop" if data.schema else ""
        raise InputError(f"The model takes rows of shape {shape}, but the data gives {data.X.shape[1:]}{columns}.")
    scaling = None
    if data.X.ndim == 2 or (model is not None and case.scale != "none"):  # images and points: per channel
        scaling = Scaling.fit(data.X[rows].reshape(-1, data.X.shape[-1]), case.scale, data.indicators)
    return Inputs(case.kind, data.classes, shape, case.label, data.schema, scaling)


def _mismatch(output: np.ndarray, y: np.ndarray, classes: list[str]) -> str:
    """A warning if a user's model is no better than one fixed answer, or fits another order of classes better."""
    advice = "This is likely a mismatch: check --scale, --classes and the order of the columns."
    if not classes:
        return (
            f"The model is no better than the mean. {advice}" if training.mean_loss(output, y) > 0.9 * y.var() else ""
        )
    if output.shape[1] != len(classes):
        raise InputError(
            f"The model has {output.shape[1]} classes and the data {len(classes)}. Name all of them in order with "
            "--classes."
        )
    counts = np.bincount(output.argmax(axis=1) * len(classes) + y, minlength=len(classes) ** 2).reshape(
        len(classes), -1
    )
    outputs, labels = linear_sum_assignment(counts, maximize=True)
    accuracy, matched, chance = (
        hits / len(y) for hits in (counts.trace(), counts[outputs, labels].sum(), counts.sum(axis=0).max())
    )
    right = f"The model is right on {accuracy:.0%} of rows"
    if matched > max(accuracy, chance) + 0.1:
        order = " ".join(f'"{classes[label]}"' for label in labels)
        return f"{right}. This is likely a mismatch: with --classes {order} it would be {matched:.0%}."
    if accuracy < chance + 0.1 * (1 - chance):
        return f"{right}, and always giving the commonest class on {chance:.0%}. {advice}"
    return ""


def _better_scale(model: keras.Model, case: Case, data: datasets.Data, task: str) -> str:
    """A warning if another scaling of its inputs suits a user's model far better."""
    sample = data.take(np.random.default_rng(0).permutation(len(data.y))[:2000])
    errors = {}
    for scale in CHOICES["scale"]:
        inputs = _inputs(replace(case, scale=scale), sample, np.arange(len(sample.y)), model)
        output = predict(model, inputs.scaled(sample.X), task)
        errors[scale] = (
            np.mean(output.argmax(axis=1) != sample.y) + 0.05 if data.classes else training.mean_loss(output, sample.y)
        )
    best = min(errors, key=errors.__getitem__)
    return f"This is likely a mismatch: the model errs far less with --scale {best}." * bool(
        2 * errors[best] < errors[case.scale]
    )


def fit_validator(
    case: Case,
    sizes: Profile,
    say: Callable[[str], None],
    model: keras.Model | None,
    calibration: Case | None,
    classes: list[str],
    **settings: Any,
) -> Validator:
    """`say` gets each note as it arises, before the long work. `settings` go to `Validator`."""
    if model is not None and (
        isinstance(model.input_shape, list | dict) or isinstance(model.output_shape, list | dict)
    ):
        raise InputError("The model must have one input and one output.")
    pixels = model is not None and len(model.input_shape) == 4
    read: Callable[[list[Path]], np.ndarray] = functools.partial(
        image_inputs, shape=tuple(model.input_shape[1:]) if model and pixels else None
    )
    data = datasets.load(case, classes=classes, image_inputs=read, keep_all=model is not None)
    task = "classification" if data.classes else "regression"
    rng = np.random.default_rng(settings["seed"])
    if calibration is None:
        split = splits.for_deployment(data.strata, data.groups, data.ordered, rng)
        fresh = data.take(split.calibration)
    else:
        split = splits.for_training(data.strata, rng)
        like = replace(calibration, task=task, split="time" if data.ordered else "random")
        fresh = datasets.load(like, classes=data.classes, image_inputs=read, schema=data.schema)
    known = np.sort(np.concatenate([split.train, split.stop]))
    unlearnt = [name for place, name in enumerate(data.classes) if place in data.y and place not in data.y[known]]
    for note in dict.fromkeys(
        [*data.notes, *fresh.notes, *(f'No training row is of the class "{name}".' for name in unlearnt)]
    ):
        say(note)

    # A user's model was scaled on all its rows, as far as we can know.
    inputs = _inputs(case, data, known if model is None else np.arange(len(data.y)), model)
    X, fresh_X = inputs.scaled(data.X), inputs.scaled(fresh.X)
    unseen, tolerance = model is None or calibration is not None, case.tolerance
    if unseen and calibration is not None:
        copies = np.isin(
            *(
                np.reshape(rows, (len(rows), -1)) @ np.random.default_rng(0).random(X[0].size)
                for rows in (fresh_X, X[known])
            )
        )
        if copies.mean() > 0.9 and len(np.unique(X[known], axis=0)) > 0.5 * len(known):
            raise InputError(
                f"{copies.mean():.0%} of the calibration rows are also training rows. Give rows that the model never "
                "saw."
            )
    if model is None:
        recipe = RECIPES["PointNet" if case.kind == "points" else case.kind]
        train = splits.rebalanced(split.train, data.y, rng) if case.kind == "points" else split.train
        stop = X[split.stop], data.y[split.stop]
        say(f"Training the network on {len(known):,} rows.")
        model = training.fit(recipe, (X[train], data.y[train]), stop, len(data.classes), sizes.epochs, settings["seed"])
    else:
        for warning in _mismatch(predict(model, X, task), data.y, data.classes), _better_scale(model, case, data, task):
            if warning:
                say(warning)
    if not data.classes and tolerance is None:
        tolerance = training.mean_loss(predict(model, X[split.stop], task), data.y[split.stop]) ** 0.5

    settings |= {"passes": sizes.passes, "ordered": data.ordered, "task": task, "tolerance": tolerance}
    rows = {"train_X": X[known], "train_y": data.y[known], "calibration_X": fresh_X, "calibration_y": fresh.y}
    stored = {"settings": settings, "unseen": unseen, "columns": None, "inputs": inputs.to_dict()}
    return Validator.from_rows(model, stored, rows | ({} if fresh.groups is None else {"groups": fresh.groups}))

"""`nirvana fit --model`: feeding a user's Keras model from their files, and noticing when the two do not match."""

from dataclasses import replace

import keras
import numpy as np
from scipy.optimize import linear_sum_assignment

from nirvana_core.data.arrays import Data
from nirvana_core.data.scaling import Scaling
from nirvana_core.data.sources import CHOICES, Source
from nirvana_core.data.splits import Split
from nirvana_core.errors import InputError, say
from nirvana_core.mc_dropout.sampling import predict
from nirvana_core.models.training import default_tolerance, mean_loss
from nirvana_core.validator.inputs import Inputs

ROWS_TO_TRY_SCALINGS_ON = 2_000
ADVICE = "This is likely a mismatch: check --scale, --classes and the order of the columns."


def _row_shape(model: keras.Model) -> tuple[int, ...]:
    inputs = getattr(model, "inputs", None) or []
    if len(inputs) != 1:
        raise InputError(
            f"The model declares {len(inputs)} inputs, and a file can feed only one. In Python, a Validator takes "
            "any number."
        )
    return tuple(inputs[0].shape[1:])


def image_shape(model: keras.Model) -> tuple[int, ...] | None:
    """The size of the images that the model takes, or None if it takes no pixels."""
    shape = _row_shape(model)
    if len(shape) == 3 and None in shape:
        raise InputError(
            f"The model takes images of any size, {shape}. Give its Input the size that it was trained on."
        )
    return shape if len(shape) == 3 else None


def _inputs(model: keras.Model, source: Source, data: Data) -> Inputs:
    """The scaling is fitted on all rows, since the model's own presumably was."""
    shape = _row_shape(model)
    if data.schema and len(shape) == 2 and shape[1] == data.X.shape[1] and shape[0] != 1:
        raise InputError(
            f"The model takes windows of {shape[0] or 'any number of'} rows, and a file feeds it one row at a time. In "
            "Python, give a Validator an array of (windows, steps, sensors). Or add the model's predictions to the "
            "table, and name their column with --predictions."
        )
    if None in shape or np.prod(shape) != np.prod(data.X.shape[1:]):
        columns = f": {', '.join(data.schema.columns[:30])}. Leave out the others with --drop" if data.schema else ""
        raise InputError(f"The model takes rows of shape {shape}, but the data gives {data.X.shape[1:]}{columns}.")
    scaling = None
    if data.X.ndim == 2 or source.scale != "none":  # images and points are scaled by channel
        scaling = Scaling.fit(data.X.reshape(-1, data.X.shape[-1]), source.scale, data.indicators)
    whole_numbers = "int" in model.inputs[0].dtype
    return Inputs(source.kind, data.classes, shape, source.label, data.schema, scaling, whole_numbers=whole_numbers)


def _mismatch(output: np.ndarray, y: np.ndarray, classes: list[str]) -> str:
    """A warning if the model is no better than one fixed answer, or fits another order of the classes better."""
    if not classes:
        return f"The model is no better than the mean. {ADVICE}" if mean_loss(output, y) > 0.9 * y.var() else ""
    if output.shape[1] != len(classes):
        raise InputError(
            f"The model has {output.shape[1]} classes and the data {len(classes)}. Name all of them in order with "
            "--classes."
        )
    confusion = np.zeros((len(classes), len(classes)))
    np.add.at(confusion, (output.argmax(axis=1), y), 1 / len(y))
    outputs, labels = linear_sum_assignment(confusion, maximize=True)
    accuracy = confusion.trace()
    best_accuracy = confusion[outputs, labels].sum()
    commonest = confusion.sum(axis=0).max()
    right = f"The model is right on {accuracy:.0%} of rows"
    if best_accuracy > max(accuracy, commonest) + 0.1:
        order = " ".join(f'"{classes[label]}"' for label in labels)
        return f"{right}. This is likely a mismatch: with --classes {order} it would be {best_accuracy:.0%}."
    if accuracy < commonest + 0.1 * (1 - commonest):
        return f"{right}, and always giving the commonest class on {commonest:.0%}. {ADVICE}"
    return ""


def _better_scale(model: keras.Model, source: Source, data: Data, task: str) -> str:
    """A warning if another scaling of its inputs suits the model far better."""
    rows = min(ROWS_TO_TRY_SCALINGS_ON, max(30, 20_000_000 // data.X[0].size))
    sample = data.take(np.random.default_rng(0).permutation(len(data.y))[:rows])
    errors = {}
    for scale in CHOICES["scale"]:
        output = predict(model, _inputs(model, replace(source, scale=scale), sample).scaled(sample.X), task)
        # The 0.05 keeps a step from 2% to 1% of rows from counting as far better.
        errors[scale] = (
            np.mean(output.argmax(axis=1) != sample.y) + 0.05 if data.classes else mean_loss(output, sample.y)
        )
    best = min(errors, key=errors.__getitem__)
    if 2 * errors[best] < errors[source.scale]:
        return f"This is likely a mismatch: the model errs far less with --scale {best}."
    return ""


def fit_to_data(model: keras.Model, source: Source, data: Data, split: Split) -> tuple[Inputs, float | None]:
    """The preprocessing for the model, and a regression's default tolerance. Any likely mismatch is printed."""
    inputs, task = _inputs(model, source, data), "classification" if data.classes else "regression"
    X = inputs.scaled(data.X)
    if len(data.classes) > 2 and model.outputs[0].shape[-1] == 1:
        raise InputError(
            f"The model gives one value a row, and the label was taken for {len(data.classes)} classes. If it is a "
            "count or another number, give --task regression."
        )
    for warning in (_mismatch(predict(model, X, task), data.y, data.classes), _better_scale(model, source, data, task)):
        if warning:
            say(warning)
    return inputs, None if data.classes else default_tolerance(model, (X[split.stop], data.y[split.stop]))

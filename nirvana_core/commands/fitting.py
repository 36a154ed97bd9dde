"""`nirvana fit`: from a user's files, and maybe their model or its predictions, to a calibrated validator."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nirvana_core.commands.updating import ledger_of
from nirvana_core.data import datasets, splits
from nirvana_core.data.arrays import Data
from nirvana_core.data.dependence import overlap
from nirvana_core.data.scaling import Scaling
from nirvana_core.data.sources import Source
from nirvana_core.data.tables.columns import fold
from nirvana_core.data.tables.files import read_chunks
from nirvana_core.errors import InputError, say
from nirvana_core.validator.inputs import Inputs, Preprocessed, image_inputs
from nirvana_core.validator.thresholds import targets_for
from nirvana_core.validator.validator import Validator

MOST_COLUMNS_SHOWN = 12  # beyond this many, columns of one kind share a line
NEARLY_ALL = 0.9


def _column_table(columns: pd.DataFrame) -> str:
    """What each column was taken for. In a wide table, plain columns of numbers are listed together."""
    plain = columns.duplicated(["taken for", "detail"], keep=False) | (columns["taken for"] == "number")
    plain &= ~columns.detail.str.contains("gap|unit|--keep") & (columns["taken for"] != "left out")
    if len(columns) > MOST_COLUMNS_SHOWN and plain.sum() > 3:
        together = [
            (f"{', '.join(names.iloc[:2])}, ... {names.iloc[-1]}", use, f"{len(names):,} columns")
            for use, names in columns[plain].groupby("taken for").column
        ]
        columns = pd.concat([pd.DataFrame(together, columns=columns.columns), columns[~plain]])
    return columns.to_markdown(index=False, tablefmt="simple", disable_numparse=True) + "\n"


def _describe(data: Data, fresh: Data, known: np.ndarray) -> None:
    if data.columns is not None:
        say(_column_table(data.columns))
    unlearnt = set(data.y) - set(data.y[known]) if data.classes else set()
    about_classes = [f'No training row is of the class "{data.classes[index]}".' for index in sorted(unlearnt)]
    for note in dict.fromkeys([*data.notes, *fresh.notes, *about_classes]):
        say(note)


def _refuse_training_rows(data: Data, fresh: Data) -> None:
    """With fewer, the validator leaves them out and states less."""
    share = overlap(data.X, fresh.X, data.times, fresh.times).mean()
    if share > NEARLY_ALL:
        raise InputError(f"{share:.0%} of the calibration rows are also training rows. Give rows the model never saw.")


def _calibration_rows(calibration: Source, data: Data, task: str, **options: Any) -> Data:
    """Read as the training rows were: by their schema, and in their groups if the file names those."""
    if data.group_column and not (calibration.group or calibration.time):
        header = next(read_chunks(calibration.paths[0], [data.group_column], say=lambda note: None)).columns
        if fold(data.group_column) in map(fold, header):
            calibration = replace(calibration, group=data.group_column)
    fresh = datasets.load(replace(calibration, task=task), classes=data.classes, schema=data.schema, **options)
    _refuse_training_rows(data, fresh)
    return fresh


def _trained(
    source: Source, data: Data, split: splits.Split, epochs: int, seed: int
) -> tuple[Any, Inputs, float | None]:
    """A new network, the preprocessing for it, and a regression's tolerance."""
    from nirvana_core.validator.default_network import train

    say(f"Training the network on {len(split.train) + len(split.stop):,} rows.")
    prepared = train(source, data, split, epochs, seed)
    inputs = Inputs(source.kind, data.classes, data.X.shape[1:], source.label, data.schema, prepared.scaling)
    return prepared.network, inputs, prepared.tolerance


def fit_validator(
    source: Source,
    model: Any,
    predictions: str | None,
    calibration: Source | None,
    classes: list[str],
    epochs: int,
    **settings: Any,
) -> Validator:
    """Notes on the data are printed before the long work. `settings` go to `Validator`."""
    may_be_training_rows = model is not None and calibration is None
    options: dict[str, Any] = {"predictions": predictions} if predictions else {}
    if model is not None:
        from nirvana_core.commands import user_model

        options["image_inputs"] = functools.partial(image_inputs, shape=user_model.image_shape(model))
    data = datasets.load(source, classes=classes, keep_all=model is not None, **options)
    task = "classification" if data.classes else "regression"
    rng = np.random.default_rng(settings["seed"])
    if calibration is None:
        if data.ordered and data.times is None:  # Two rows of one log are different events, whatever their readings.
            data = replace(data, times=np.arange(len(data.y), dtype=float))
        split = splits.for_deployment(data.strata, data.groups, data.ordered, rng)
        fresh = data.take(split.calibration)
    else:
        split = splits.for_training(data.strata, rng, data.groups, data.ordered)
        fresh = _calibration_rows(calibration, data, task, **options)
    known = np.sort(np.concatenate([split.train, split.stop]))
    _describe(data, fresh, known)

    inputs = Inputs(source.kind, data.classes, data.X.shape[1:], source.label, data.schema, predictions=predictions)
    targets_for(settings["miss_rate"], inputs.labels)  # so that a misspelt class is named before the long work
    if predictions:
        inputs, tolerance = replace(inputs, scaling=Scaling.fit(data.X[known], "standard", data.indicators)), None
        say(f'The column "{predictions}" is taken as predictions that were made before the labels were known.')
    elif model is None:
        model, inputs, tolerance = _trained(source, data, split, epochs, settings["seed"])
    else:
        inputs, tolerance = user_model.fit_to_data(model, source, data, split)
    if inputs.schema and not inputs.schema.time_columns and fresh.schema:
        inputs = replace(inputs, schema=fresh.schema)  # only the calibration rows may have told the time

    is_log = data.ordered or fresh.ordered
    validator = Validator(model, ordered=is_log, task=task, tolerance=source.tolerance or tolerance, **settings)
    validator.inputs_ = inputs
    training = data.take(known)
    given = inputs.typed_predictions(pd.Series(fresh.predictions, dtype="str")) if predictions else None
    validator.fit(
        Preprocessed.sound(inputs.scaled(training.X), times=training.times),
        inputs.labels.decode(training.y),
        groups=training.group_names,
    )
    validator.calibrate(
        Preprocessed.sound(inputs.scaled(fresh.X), given, fresh.times),
        inputs.labels.decode(fresh.y),
        groups=fresh.groups if fresh.group_names is None else fresh.group_names,
        unseen=not may_be_training_rows,
    )
    validator.ledger_ = ledger_of(validator, [*source.paths, *(calibration.paths if calibration else [])])
    return validator

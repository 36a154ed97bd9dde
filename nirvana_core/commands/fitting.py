"""`nirvana fit`: from a user's files, and maybe their model or its predictions, to a calibrated validator."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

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
from nirvana_core.data.tables.schema import NUMBER, Schema
from nirvana_core.errors import InputError, say
from nirvana_core.validator.inputs import Inputs, Preprocessed, image_inputs
from nirvana_core.validator.thresholds import targets_for
from nirvana_core.validator.trees import TREES
from nirvana_core.validator.validator import Validator

MOST_COLUMNS_SHOWN = 12  # beyond this many, columns of one kind share a line
NEARLY_ALL = 0.9


def _column_table(columns: pd.DataFrame, schema: Schema) -> str:
    """What each column was taken for. In a wide table, inputs that need no remark are listed together."""
    without_remark = [field.name for field in schema.fields if not (field.unit or field.gap_share)]
    is_like_others = columns.duplicated(["taken for", "detail"], keep=False) | (columns["taken for"] == NUMBER)
    plain = is_like_others & columns.column.isin(without_remark)
    if len(columns) > MOST_COLUMNS_SHOWN and plain.sum() > 3:
        together = [
            (f"{', '.join(names.iloc[:2])}, ... {names.iloc[-1]}", use, f"{len(names):,} columns")
            for use, names in columns[plain].groupby("taken for").column
        ]
        columns = pd.concat([pd.DataFrame(together, columns=columns.columns), columns[~plain]])
    return columns.to_markdown(index=False, tablefmt="simple", disable_numparse=True) + "\n"


def _describe(data: Data, fresh: Data, known: np.ndarray) -> None:
    if data.columns is not None and data.schema:
        say(_column_table(data.columns, data.schema))
    unlearnt = set(data.y) - set(data.y[known]) if data.classes else set()
    about_classes = [f'No training row is of the class "{data.classes[index]}".' for index in sorted(unlearnt)]
    for note in dict.fromkeys([*data.notes, *fresh.notes, *about_classes]):
        say(note)


def _refuse_training_rows(data: Data, fresh: Data) -> None:
    """With fewer, the validator leaves them out and states less."""
    share = overlap(data.X, fresh.X, data.times, fresh.times).mean()
    if share > NEARLY_ALL:
        raise InputError(f"{share:.0%} of the calibration rows are also training rows. Give rows the model never saw.")


def _task(data: Data) -> str:
    return "classification" if data.classes else "regression"


def _calibration_rows(calibration: Source, data: Data, **options: Any) -> Data:
    """Read as the training rows were: by their schema, and in their groups if the file names those."""
    if data.group_column and data.ordered:
        calibration = replace(calibration, group=data.group_column, split="time")
    elif data.group_column and not (calibration.group or calibration.time):
        header = next(read_chunks(calibration.paths[0], [data.group_column], say=lambda note: None)).columns
        if fold(data.group_column) in map(fold, header):
            calibration = replace(calibration, group=data.group_column)
    fresh = datasets.load(replace(calibration, task=_task(data)), classes=data.classes, schema=data.schema, **options)
    _refuse_training_rows(data, fresh)
    return fresh


class SplitRows(NamedTuple):
    """A user's rows, shared out for their purposes."""

    data: Data  # those of DATA
    split: splits.Split  # of `data`
    calibration: Data

    @property
    def known(self) -> np.ndarray:
        """The rows of `data` that make the model, or that stand for those that made it."""
        return np.sort(np.concatenate([self.split.train, self.split.stop]))


class Answering(NamedTuple):
    """What gives the predictions, and how rows are prepared for it."""

    model: Any  # None for a column of predictions
    inputs: Inputs
    tolerance: float | None  # a regression's default


def _read_and_split(
    source: Source, calibration: Source | None, seed: int, classes: list[str], keep_all: bool, **options: Any
) -> SplitRows:
    """With `keep_all`, no column is left out on a guess. `options` go to the readers."""
    data = datasets.load(source, classes=classes, keep_all=keep_all, **options)
    rng = np.random.default_rng(seed)
    if calibration is not None:
        split = splits.for_training(data.strata, rng, data.groups, data.ordered)
        return SplitRows(data, split, _calibration_rows(calibration, data, **options))
    if data.ordered and data.times is None:  # Two rows of one log are different events, whatever their readings.
        data = replace(data, times=np.arange(len(data.y), dtype=float))
    split = splits.for_deployment(data.strata, data.groups, data.ordered, rng)
    return SplitRows(data, split, data.take(split.calibration))


def _answering(
    source: Source, parts: SplitRows, inputs: Inputs, model: Any, epochs: int | None, seed: int
) -> Answering:
    """A column of predictions, the user's model, a network that is trained now for `epochs`, or else trees."""
    data = parts.data
    if inputs.predictions:
        say(f'The column "{inputs.predictions}" is taken as predictions that were made before the labels were known.')
        scaling = Scaling.fit(data.X[parts.known], "standard", data.indicators)
        return Answering(None, replace(inputs, scaling=scaling), None)
    if model is not None:
        from nirvana_core.commands.user_model import fit_to_data

        return Answering(model, *fit_to_data(model, source, data, parts.split))
    if source.kind != "points":  # Unlike in the study, constant and correlated columns stay, so that faults show.
        scaling = Scaling.fit(data.X[parts.known], source.scale, data.indicators, clip_outliers=True)
        inputs = replace(inputs, scaling=scaling)
    if epochs is None:
        say(f"Training boosted trees on {len(parts.known):,} rows.")
        return Answering(TREES, inputs, None)
    from nirvana_core.models.training import default_tolerance
    from nirvana_core.validator.default_network import train

    say(f"Training the network on {len(parts.known):,} rows.")
    X, stop = inputs.scaled(data.X), parts.split.stop
    network = train(source.kind, X, data, parts.split, epochs, seed)
    return Answering(network, inputs, None if data.classes else default_tolerance(network, (X[stop], data.y[stop])))


def _calibrate(validator: Validator, inputs: Inputs, parts: SplitRows, unseen: bool) -> None:
    training, fresh = parts.data.take(parts.known), parts.calibration
    if inputs.schema and not inputs.schema.time_columns and fresh.schema:
        inputs = replace(inputs, schema=fresh.schema)  # only the calibration rows may have told the time
    validator.inputs_ = replace(inputs, machine=training.group_column if training.ordered else None)
    training_groups = training.group_names
    fresh_groups = fresh.groups if fresh.group_names is None else fresh.group_names
    if validator.ordered and not validator.inputs_.machine:  # In a log, any groups would be taken for machines.
        training_groups = fresh_groups = None
    given = inputs.typed_predictions(pd.Series(fresh.predictions, dtype="str")) if inputs.predictions else None
    validator.fit(
        Preprocessed.sound(inputs.scaled(training.X), times=training.times),
        inputs.labels.decode(training.y),
        groups=training_groups,
    )
    validator.calibrate(
        Preprocessed.sound(inputs.scaled(fresh.X), given, fresh.times),
        inputs.labels.decode(fresh.y),
        groups=fresh_groups,
        unseen=unseen,
    )


def fit_validator(
    source: Source,
    model: Any,
    predictions: str | None,
    calibration: Source | None,
    classes: list[str],
    epochs: int | None,
    **settings: Any,
) -> Validator:
    """Read, split, train and calibrate. Mistakes are named before the long work.

    `epochs` is None unless a network is to be trained. `settings` go to `Validator`.
    """
    options: dict[str, Any] = {"predictions": predictions} if predictions else {}
    if model is not None:
        from nirvana_core.commands.user_model import image_shape

        options["image_inputs"] = functools.partial(image_inputs, shape=image_shape(model))
    parts = _read_and_split(source, calibration, settings["seed"], classes, model is not None, **options)
    data = parts.data
    _describe(data, parts.calibration, parts.known)
    unscaled = Inputs(source.kind, data.classes, data.X.shape[1:], source.label, data.schema, predictions=predictions)
    targets_for(settings["miss_rate"], unscaled.labels)

    answering = _answering(source, parts, unscaled, model, epochs, settings["seed"])
    validator = Validator(
        answering.model,
        ordered=data.ordered or parts.calibration.ordered,
        task=_task(data),
        tolerance=source.tolerance or answering.tolerance,
        **settings,
    )
    _calibrate(validator, answering.inputs, parts, unseen=model is None or calibration is not None)
    validator.ledger_ = ledger_of(validator, [*source.paths, *(calibration.paths if calibration else [])])
    files = [str(path) for path in source.paths]
    validator.about_ = replace(validator.about_, files=files, tolerance_was_given=source.tolerance is not None)
    return validator

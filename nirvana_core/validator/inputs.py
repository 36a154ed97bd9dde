"""From a user's raw rows to the model's inputs, in order of time. A validator from `nirvana fit` carries this."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from nirvana_core.data.scaling import Scaling
from nirvana_core.data.tables.columns import find_column
from nirvana_core.data.tables.labels import first_unit, typed_classes
from nirvana_core.data.tables.numbers import to_numbers
from nirvana_core.data.tables.schema import Schema
from nirvana_core.data.tables.times import time_order
from nirvana_core.errors import InputError
from nirvana_core.validator.history import machine_names
from nirvana_core.validator.labels import Labels


class Preprocessed(NamedTuple):
    """Rows as the model takes them. A validator's methods accept this in place of raw rows."""

    X: np.ndarray
    problems: np.ndarray  # what is wrong with each row, or ""
    predictions: np.ndarray | None = None  # another system's, if they came in a column
    times: np.ndarray | None = None  # by which `fit` and `calibrate` tell rows with equal readings apart
    machines: np.ndarray | None = None  # if they came in a column

    @classmethod
    def sound(
        cls, X: np.ndarray, predictions: np.ndarray | None = None, times: np.ndarray | None = None
    ) -> Preprocessed:
        """Rows without any problem."""
        return cls(X, np.full(len(X), "", object), predictions, times)

    @classmethod
    def joined(cls, batches: list[Preprocessed]) -> Preprocessed:
        columns: list[Any] = [
            None if parts[0] is None else np.concatenate(parts) for parts in zip(*batches, strict=True)
        ]
        return cls(*columns)

    def take(self, rows: np.ndarray) -> Preprocessed:
        columns: list[Any] = [None if column is None else np.asarray(column[rows]) for column in self]
        return Preprocessed(*columns)


def image_inputs(files: list[Path], shape: tuple[int, ...] | None) -> np.ndarray:
    """Backbone features, or pixels from 0 to 255 for a model that takes images of `shape`. NaN where unreadable."""
    from nirvana_core.data import images

    if shape is None:
        return images.embed(files)
    pixels = np.empty((len(files), *shape), np.float32)
    for row, file in enumerate(files):
        pixels[row] = images.read_image(file, shape)
    return pixels


def _column(table: pd.DataFrame, name: str, source: str) -> pd.Series:
    names = [str(column) for column in table.columns]
    return table.iloc[:, names.index(find_column(name, names, source))]


@dataclass(frozen=True)
class Inputs:
    kind: str  # "table", "images" or "points"
    classes: list[str]  # as the files spell them
    shape: tuple[int, ...]  # of one row, as the model takes it
    label: str | None = None
    schema: Schema | None = None
    scaling: Scaling | None = None
    predictions: str | None = None  # the column that holds another system's predictions
    whole_numbers: bool = False  # the model takes integers, such as identifiers, which float32 would round
    machine: str | None = None  # the column that names each row's machine, in a log of several

    @property
    def names(self) -> list[str]:
        """The column behind each of the model's inputs, if it takes a plain table."""
        return list(self.schema.input_names) if self.schema and len(self.shape) == 1 else []

    @property
    def time_columns(self) -> tuple[str, ...]:
        return self.schema.time_columns if self.schema else ()

    @property
    def labels(self) -> Labels:
        """The classes as Python speaks of them: the label "1" in a file is the number 1."""
        return Labels(typed_classes(self.classes).tolist() if self.classes else [])

    def scaled(self, X: np.ndarray) -> np.ndarray:
        if self.whole_numbers and self.scaling is not None:
            return np.where(np.isnan(X), self.scaling.fill.round(), X).reshape(-1, *self.shape)
        X = np.nan_to_num(X) if self.scaling is None else self.scaling(X.reshape(-1, len(self.scaling.fill)))
        return X.reshape(-1, *self.shape)

    def read_text(self, text: pd.DataFrame, source: str) -> Preprocessed:
        """From a chunk of a table's file."""
        assert self.schema
        X, problems = self.schema.read_text(text, source)
        machines = None if self.machine is None else machine_names(_column(text, self.machine, source))
        return Preprocessed(self.scaled(X), problems, self.predictions_in(text, source), machines=machines)

    def predictions_in(self, table: pd.DataFrame, source: str) -> np.ndarray | None:
        """The column of another system's predictions."""
        if self.predictions is None:
            return None
        cells = _column(table, self.predictions, source)
        if cells.dtype.kind in "biuf":
            return cells.to_numpy()
        return self.typed_predictions(cells.astype("str").fillna(""))

    def typed_predictions(self, text: pd.Series) -> np.ndarray:
        """Cells that hold a regression's value or a fraction become numbers. The others may be class names."""
        if len(self.classes) > 2:
            return text.to_numpy(object)
        numbers = to_numbers(text, f'The column "{self.predictions}"', "" if self.classes else first_unit(text))
        numbers[np.isinf(numbers)] = np.nan
        return np.where(numbers % 1 > 0, numbers, text.to_numpy(object)) if self.classes else numbers

    def read_row(self, row: Any) -> Preprocessed:
        if self.schema is None or not isinstance(row, Mapping | pd.Series):
            return self.read(pd.DataFrame([row]) if self.kind == "points" else [row])
        x, problem = self.schema.read_row(row)
        given = self._any_predictions(pd.DataFrame([row])) if self.predictions else None
        machines = machine_names([row[self.machine]]) if self.machine and self.machine in row else None
        return Preprocessed(self.scaled(x[None]), np.array([problem], object), given, machines=machines)

    def _any_predictions(self, table: pd.DataFrame) -> np.ndarray | None:
        """In Python they may come as an argument instead."""
        return self.predictions_in(table, "X") if self.predictions in table.columns else None

    def read(self, raw: Any) -> Preprocessed:
        """From a DataFrame or array of a table's columns, a list of image files, or the rows of `read_objects`."""
        if not len(raw):
            raise InputError("X has no rows.")
        if self.kind == "images":
            return self._read_images(raw)
        if self.kind == "points":
            return self._read_objects(raw)
        assert self.schema
        columns = self.schema.columns
        if not isinstance(raw, pd.DataFrame):
            if np.ndim(raw) != 2 or np.shape(raw)[1] != len(columns):
                raise InputError(f"Give a DataFrame, or rows of these columns in this order: {', '.join(columns)}.")
            raw = pd.DataFrame(raw, columns=columns)
        X, problems = self.schema.read_frame(raw)
        machines = machine_names(raw[self.machine]) if self.machine and self.machine in raw else None
        return Preprocessed(self.scaled(X), problems, self._any_predictions(raw), machines=machines)

    def _read_images(self, files: Any) -> Preprocessed:
        X = image_inputs([Path(file) for file in files], self.shape if len(self.shape) == 3 else None)
        unreadable = np.isnan(X).reshape(len(X), -1).any(axis=1)
        return Preprocessed(self.scaled(X), np.where(unreadable, "unreadable image", "").astype(object))

    def _read_objects(self, found: pd.DataFrame) -> Preprocessed:
        from nirvana_core.data.lidar import objects

        clouds, kept = objects.clouds(found.reset_index(drop=True))
        X = np.zeros((len(found), *clouds.shape[1:]), np.float32)
        problems = np.full(len(found), f"fewer than {objects.FEWEST_POINTS} points", object)
        X[kept.index] = clouds
        problems[kept.index] = ""
        return Preprocessed(self.scaled(X), problems)

    def to_dict(self) -> dict[str, Any]:
        scaling = self.scaling and {name: values.tolist() for name, values in vars(self.scaling).items()}
        return vars(self) | {"schema": self.schema and self.schema.to_dict(), "scaling": scaling}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        scaling = stored["scaling"] and Scaling(**{name: np.array(part) for name, part in stored["scaling"].items()})
        schema = stored["schema"] and Schema.from_dict(stored["schema"])
        parts: dict[str, Any] = {"shape": tuple(stored["shape"]), "schema": schema, "scaling": scaling}
        return cls(**stored | parts)


def _seconds(times: pd.DatetimeIndex) -> np.ndarray:
    return (times - pd.Timestamp(0, tz=times.tz)).total_seconds().to_numpy()


def _times(X: Any, inputs: Inputs | None) -> np.ndarray | None:
    """From the columns that `nirvana fit` took for the time, a DatetimeIndex, or a column of times that is in order."""
    if isinstance(X, Preprocessed):
        return X.times
    if not isinstance(X, pd.DataFrame) or len(X) < 2:
        return None
    if inputs and inputs.schema and (seconds := inputs.schema.times(X)) is not None:
        return seconds
    if isinstance(X.index, pd.DatetimeIndex):
        return _seconds(X.index)
    for _, column in X.select_dtypes(["datetime", "datetimetz"]).items():
        if column.nunique() > 1 and (column.is_monotonic_increasing or column.is_monotonic_decreasing):
            return _seconds(pd.DatetimeIndex(column))
    return None


class TimeOrder(NamedTuple):
    times: np.ndarray | None = None  # oldest first; None if the rows do not tell the time
    rows: np.ndarray | None = None  # oldest first; None if they are so already

    @classmethod
    def of(cls, X: Any, inputs: Inputs | None) -> TimeOrder:
        if (times := _times(X, inputs)) is None:
            return cls()
        rows = time_order(times)
        return cls(times[rows], None if (np.diff(rows) > 0).all() else rows)

    def apply(self, values: Any) -> Any:
        """Anything with an entry for each row, oldest first. What has another length is left for others to refuse."""
        if self.rows is not None and isinstance(values, Preprocessed):
            return values.take(self.rows)
        if self.rows is None or values is None or len(values) != len(self.rows):
            return values
        return values.iloc[self.rows] if isinstance(values, pd.DataFrame | pd.Series) else np.asarray(values)[self.rows]

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values if self.rows is None else values[np.argsort(self.rows)]

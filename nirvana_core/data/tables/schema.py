"""The schema: what is remembered of the training table, so that new rows are read exactly as its rows were."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from nirvana_core.data.scaling import encode
from nirvana_core.data.tables.categories import MISSING, UNKNOWN, CategoryIndex, to_codes
from nirvana_core.data.tables.columns import find_column, is_headerless
from nirvana_core.data.tables.numbers import LARGEST, PROBABLY_POINT, is_marker, read_number, to_numbers
from nirvana_core.data.tables.times import DAY, read_log_times, read_times
from nirvana_core.errors import InputError

NUMBER, CATEGORY, DATE = "number", "category", "date"
MOST_PROBLEMS = 3  # that are named for one row


class Cells(NamedTuple):
    """One column of a table, typed."""

    values: np.ndarray | pd.Categorical
    missing: np.ndarray
    unreadable: np.ndarray  # the cell holds something that is no value of this column


def as_text(cells: pd.Series) -> pd.Series:
    """A column of any type as the text that a file would hold."""
    return cells.astype("str").fillna("")


@dataclass(frozen=True)
class Column:
    """One input column. Every field after `binary` has a default, which is how format 1 read its rows."""

    name: str
    kind: str  # NUMBER, CATEGORY, or DATE, which becomes a number of days
    categories: tuple[str, ...] = ()  # those that have an indicator among the inputs
    optional: bool = False  # gaps were common in training, so a gap in a new row is no problem
    binary: bool = False  # a number that was always 0 or 1, which a new file may spell FALSE or TRUE
    gap_share: float = 0.0  # of the training rows
    gap_markers: tuple[float, ...] = ()  # such as -999
    gap_words: tuple[str, ...] = ()  # such as "I/O Timeout"
    unit: str = ""
    rare_categories: tuple[str, ...] = ()  # known, but without an indicator
    date_order: str = ""

    @property
    def width(self) -> int:
        """The number of the model's inputs that this column makes."""
        return len(self.categories) if self.kind == CATEGORY else 1

    @functools.cached_property
    def _index(self) -> CategoryIndex:
        return CategoryIndex(self.categories + self.rare_categories)

    def read(self, cells: pd.Series, source: str) -> Cells:
        """The cells may be text, or already typed."""
        if self.kind == CATEGORY:
            codes = self._index.codes(as_text(cells))
            with_indicator = np.where((codes >= 0) & (codes < self.width), codes, -1)
            values = pd.Categorical.from_codes(with_indicator, list(self.categories))
            return Cells(values, codes == MISSING, codes == UNKNOWN)
        numbers = self._days(cells, source) if self.kind == DATE else self._numbers(cells, source)
        numbers[is_marker(numbers, self.gap_markers)] = np.nan
        missing, unreadable = np.isnan(numbers), np.abs(numbers) > LARGEST
        numbers[unreadable] = np.nan
        return Cells(numbers, missing, unreadable)

    def _numbers(self, cells: pd.Series, source: str) -> np.ndarray:
        if cells.dtype.kind == "m":
            cells = cells.dt.total_seconds()
        if cells.dtype.kind in "fiub":
            return cells.to_numpy(float, na_value=np.nan, copy=True)
        text = cells if cells.dtype == "str" else as_text(cells)
        numbers = to_numbers(text, source, self.unit)
        words = np.flatnonzero(np.isinf(numbers))
        if len(words) and not self.unit:  # a column that was learnt as 0.61 may now be shown as 61%
            numbers[words] = to_numbers(text.iloc[words], source, "%") / 100
            words = np.flatnonzero(np.isinf(numbers))
        if len(words) and self.binary:
            codes = to_codes(text.iloc[words], ["0", "1"])
            numbers[words] = np.where(codes < 0, np.inf, codes)
        if len(words) and self.gap_words:
            numbers[words[text.iloc[words].str.strip().isin(self.gap_words).to_numpy()]] = np.nan
        return numbers

    def _days(self, cells: pd.Series, source: str) -> np.ndarray:
        text = as_text(cells)
        days = read_times(text, source, self.date_order).seconds / DAY
        return np.where(np.isnan(days) & (to_codes(text, []) != MISSING), np.inf, days)

    def read_cell(self, cell: Any, source: str) -> float:
        """One cell's number or category index, without the cost of a Series. NaN if missing, infinity if unreadable."""
        if pd.isna(cell):
            return math.nan
        if self.kind == CATEGORY:
            index = self._index.find(str(cell))
            return {MISSING: math.nan, UNKNOWN: math.inf}.get(index, index)
        if self.kind == DATE:
            return float(self._days(pd.Series([cell], name=self.name), source)[0])
        if isinstance(cell, timedelta | np.timedelta64):
            number = pd.Timedelta(cell).total_seconds()
        elif isinstance(cell, float | int | np.number | np.bool_):
            number = float(cell)
        elif str(cell).strip() in self.gap_words:
            number = math.nan
        else:
            number = read_number(str(cell), PROBABLY_POINT, self.unit, self.name, source)
            if math.isinf(number):
                number = self._numbers(pd.Series([cell], name=self.name), source)[0]
        if self.gap_markers and is_marker(np.array([number]), self.gap_markers)[0]:
            return math.nan
        return math.inf if abs(number) > LARGEST else number

    def problem(self, cell: Any, unreadable: bool) -> str:
        """What a row's reason says about this cell."""
        if not unreadable:
            return f"missing value in {self.name}"
        what = "unseen category" if self.kind == CATEGORY else "unreadable value"
        return f'{what} "{" ".join(str(cell).split())[:40]}" in {self.name}'

    def gaps_are_a_problem(self, missing: np.ndarray) -> bool:
        """Gaps are, unless they were common in training. Even then a column that is wholly empty is a dead sensor."""
        is_dead = len(missing) >= 10 and missing.all() and self.gap_share ** len(missing) < 1e-6
        return not self.optional or bool(is_dead)


@dataclass(frozen=True)
class Schema:
    """The input columns, in the order in which the model takes them, and the columns that gave the time."""

    fields: tuple[Column, ...]
    time_columns: tuple[str, ...] = ()  # a timestamp, or a date and a time of day
    date_order: str = ""

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def input_names(self) -> list[str]:
        """The column behind each of the model's inputs."""
        return [field.name for field in self.fields for _ in range(field.width)]

    @property
    def indicators(self) -> np.ndarray:
        """Which of the model's inputs stand for a category."""
        return np.repeat([field.kind == CATEGORY for field in self.fields], [field.width for field in self.fields])

    def to_dict(self) -> dict[str, Any]:
        columns = [asdict(field) for field in self.fields]
        return {"columns": columns, "time_columns": list(self.time_columns), "date_order": self.date_order}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        fields = []
        for column in stored["columns"]:
            tuples = {key: tuple(value) for key, value in column.items() if isinstance(value, list)}
            fields.append(Column(**column | tuples))
        return cls(tuple(fields), tuple(stored.get("time_columns", ())), stored.get("date_order", ""))

    def locate(self, columns: Sequence[str], source: str) -> list[str]:
        """What a table with these columns calls each of the inputs."""
        names = self.columns
        if len(columns) == len(names) and is_headerless(columns) and all(map(str.isdecimal, names)):
            return list(columns)  # the file has only the inputs, so those after the label have moved up by one
        if set(names) <= set(columns):
            return names
        found = [find_column(name, columns, source) for name in names]
        for name, match in zip(names, found, strict=True):
            if match != name and found.count(match) > 1:
                raise InputError(f'{source} has no column "{name}", and "{match}" is another input. Add it.')
        return found

    def parse(self, table: pd.DataFrame, source: str) -> tuple[pd.DataFrame, pd.Series]:
        """The typed input columns, and for each row its first few problems, or "" if it has none."""
        features = {}
        problems = np.full(len(table), "", dtype=object)
        problem_counts = np.zeros(len(table), dtype=int)
        for field, name in zip(self.fields, self.locate(list(table.columns), source), strict=True):
            cells = field.read(table[name], source)
            features[field.name] = cells.values
            has_problem = cells.unreadable | (cells.missing & field.gaps_are_a_problem(cells.missing))
            rows = np.flatnonzero(has_problem & (problem_counts < MOST_PROBLEMS))
            if len(rows):
                contents = table[name].iloc[rows].tolist()
                found = [field.problem(*cell) for cell in zip(contents, cells.unreadable[rows], strict=True)]
                problems[rows] += np.where(problem_counts[rows] > 0, "; ", "").astype(object) + np.array(found, object)
                problem_counts[rows] += 1
        return pd.DataFrame(features, index=table.index, copy=False), pd.Series(problems, table.index, dtype=object)

    def read_text(self, chunk: pd.DataFrame, source: str) -> tuple[np.ndarray, np.ndarray]:
        """From a chunk of `read_chunks` to the model's inputs, not yet scaled, and each row's problems."""
        features, problems = self.parse(chunk, source)
        return encode(features)[0], problems.to_numpy(object, copy=True)

    def read_frame(self, table: pd.DataFrame, source: str = "The table") -> tuple[np.ndarray, np.ndarray]:
        """The same from a user's DataFrame."""
        table = table.set_axis(_as_names(table.columns, source), axis=1)
        if len(table) == 1:
            x, problem = self.read_row(dict(zip(table.columns, table.to_numpy(object)[0], strict=True)), source)
            return x[None], np.array([problem], object)
        return self.read_text(table, source)

    def read_row(self, row: Mapping[Any, Any] | pd.Series, source: str = "The row") -> tuple[np.ndarray, str]:
        """The same for one row, in microseconds a cell."""
        cells = dict(zip(_as_names(row.keys(), source), (cell for _, cell in row.items()), strict=True))
        inputs: list[float] = []
        problems = []
        for field, name in zip(self.fields, self.locate(list(cells), source), strict=True):
            if not pd.api.types.is_scalar(cells[name]):
                raise InputError(f'{source} has several values in "{name}". Give one value for each column.')
            value = field.read_cell(cells[name], source)
            if math.isinf(value) or (math.isnan(value) and not field.optional):
                problems.append(field.problem(cells[name], math.isinf(value)))
            if field.kind == CATEGORY:
                inputs += [index == value for index in range(field.width)]
            else:
                inputs.append(math.nan if math.isinf(value) else value)
        return np.array(inputs, float), "; ".join(problems[:MOST_PROBLEMS])

    def time_cells(self, table: pd.DataFrame, source: str = "The table") -> list[pd.Series]:
        """The text of the columns that gave the time in training. Empty if the table lacks any of them."""
        table = table.set_axis(_as_names(table.columns, source), axis=1)
        try:
            return [as_text(table[find_column(name, list(table.columns), source)]) for name in self.time_columns]
        except InputError:
            return []

    def times(self, table: pd.DataFrame, source: str = "The table") -> np.ndarray | None:
        """Each row's time in seconds, NaN where it is unreadable. None if the table lacks the training's time columns.

        Give it all rows at once, since whether a date is day first may show only in the whole column.
        """
        cells = self.time_cells(table, source)
        if not cells or table.empty:
            return None
        seconds = read_log_times(cells, source, self.date_order).seconds
        return seconds if np.isfinite(seconds).any() else None


def _as_names(keys: Any, source: str) -> list[str]:
    """Column labels of any type, as a file's header would give them."""
    names = [" ".join(str(key).split()) for key in keys]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f'{source} has more than one column "{repeated}". Give each its own name.')
    return names

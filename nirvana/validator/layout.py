"""From X as it is given in Python to what the model takes, and to a table of numbers for the validator's own use."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from nirvana.errors import InputError
from nirvana.validator.predictors import Predictor

USUAL_GAPS = 0.05  # where this share of the training rows had a gap, a gap is no reason for a flag
MOST_CATEGORIES = 30  # of a column, that get an indicator
QUANTILES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
SAMPLED_VALUES = 32


class Rows(NamedTuple):
    model_input: Any
    values: np.ndarray  # (rows, columns) of numbers without gaps
    problems: np.ndarray  # what is wrong with each row, or ""


def _summary(array: np.ndarray) -> np.ndarray:
    """A table's own columns. For images, points or sequences, quantiles of each channel and a few single values."""
    if array.dtype.kind not in "biuf":
        return np.zeros((len(array), 1), np.float32)
    flat = array.reshape(len(array), -1)
    if array.ndim <= 2:
        return flat.astype(np.float32)
    channels = array.reshape(len(array), -1, array.shape[-1])
    blocks = np.array_split(channels, min(len(array), 1 + array.size // 10_000_000))
    by_block = [np.quantile(block.astype(np.float32), QUANTILES, axis=1) for block in blocks]
    quantiles = np.concatenate(by_block, axis=1).transpose(1, 0, 2).reshape(len(array), -1)
    sampled = flat[:, np.linspace(0, flat.shape[1] - 1, SAMPLED_VALUES).astype(int)]
    return np.nan_to_num(np.hstack([quantiles, sampled], dtype=np.float32))


def _as_table(X: Any, predictor: Predictor) -> pd.DataFrame | np.ndarray | None:
    """X as one table, or None if it is several inputs or has more than two dimensions."""
    if isinstance(X, pd.DataFrame):
        return X
    is_array = isinstance(X, np.ndarray | pd.Series)
    arrays = [np.atleast_1d(X)] if is_array else list(predictor.arrays(X).values())
    if isinstance(X, Mapping) or len(arrays) > 1 or arrays[0].ndim > 2:
        return None
    return arrays[0].reshape(len(arrays[0]), 1) if arrays[0].ndim == 1 else arrays[0]


def _without_times(frame: pd.DataFrame) -> pd.DataFrame:
    """With 0 for every timestamp. Each new row has a new time, and would otherwise be far from all known rows."""
    frame = frame.copy(deep=False)
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind == "M":
            frame.isetitem(index, np.zeros(len(frame)))
    return frame


def _holds_numbers(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    return bool(pd.to_numeric(column, errors="coerce").notna().sum() >= column.notna().sum())


@dataclass(frozen=True)
class Layout:
    """What the training rows looked like. Arrays and lists with an entry for each column are empty for other data."""

    dimensions: int  # of X; 0 for several inputs
    columns: list[str]  # of a DataFrame
    names: list[str]  # the input behind each column of `Rows.values`; empty for images and the like
    categories: list[list[Any] | None]  # each column's values, the commonest first; None for a column of numbers
    declared: list[list[Any] | None]  # the categories of each column of pandas' category type, which estimators need
    fill: np.ndarray  # each column's median
    gap_share: np.ndarray

    @classmethod
    def fit(cls, X: Any, predictor: Predictor) -> Self:
        table = _as_table(X, predictor)
        if table is None:
            return cls._of_arrays(X, predictor.arrays(X))
        if not len(table):
            raise InputError("X has no rows.")
        frame = _without_times(pd.DataFrame(table))
        columns = [str(name) for name in frame.columns] if isinstance(X, pd.DataFrame) else []
        titles = columns or [f"X[:, {index}]" for index in range(frame.shape[1])]
        names, categories, fill, gap_share = [], [], [], []
        for title, (_, column) in zip(titles, frame.items(), strict=True):
            values = None if _holds_numbers(column) else column.dropna().astype(object).value_counts().index.tolist()
            if values is None:
                column = pd.to_numeric(column).astype(float).replace([np.inf, -np.inf], np.nan)
            elif not all(isinstance(value, str | int | float) for value in values):
                raise InputError(f'The column "{title}" of X holds neither numbers nor text. Leave it out.')
            names += [title] * (1 if values is None else min(len(values), MOST_CATEGORIES))
            categories.append(values)
            fill.append(column.median() if values is None and column.notna().any() else 0)
            gap_share.append(column.isna().mean())
        declared = [dtype.categories.tolist() if dtype == "category" else None for dtype in frame.dtypes]
        dimensions = getattr(X, "ndim", 2)
        return cls(dimensions, columns, names, categories, declared, np.array(fill, float), np.array(gap_share))

    @classmethod
    def _of_arrays(cls, X: Any, arrays: dict[str, np.ndarray]) -> Self:
        names: list[str] = []
        if all(array.ndim <= 2 for array in cls._checked(list(arrays.values()))):
            for name, array in arrays.items():
                names += [name] * _summary(array[:1]).shape[1]
        dimensions = next(iter(arrays.values())).ndim if len(arrays) == 1 and not isinstance(X, Mapping) else 0
        return cls(dimensions, [], names, [], [], np.zeros(0), np.zeros(0))

    def read(self, X: Any, predictor: Predictor) -> Rows:
        if not self.categories:
            values = np.hstack([_summary(array) for array in self._checked(list(predictor.arrays(X).values()))])
            return Rows(X, values, np.full(len(values), "", object))
        table = _as_table(X, predictor)
        if table is None:
            raise InputError("X must be one table of rows and columns, like the rows that were given to fit.")
        table = self._in_fitted_order(self._checked([table])[0])
        values, gaps, problems = self._numbers(table)
        # A model that never met a gap in a column might fail on one, so it gets the median there.
        unexpected = gaps & (self.gap_share == 0)
        if unexpected.any() or any(self.declared):
            table = self._mended(table, unexpected)
        elif hasattr(X, "toarray"):
            table = X
        if self.dimensions == 1:
            table = np.asarray(table)[:, 0]
        return Rows(table, values, problems)

    def as_batch(self, row: Any) -> Any:
        """One row, as an X of one row."""
        if self.columns and isinstance(row, Mapping | pd.Series):
            cells = list(row.values()) if isinstance(row, Mapping) else row.tolist()
            if all(isinstance(cell, int | float) for cell in cells):  # one array is much faster than many columns
                return pd.DataFrame(np.array([cells]), columns=list(row.keys()))
            return pd.DataFrame([cells], columns=list(row.keys()))
        if self.dimensions:
            return np.asarray(list(row.values()) if isinstance(row, Mapping) else row)[None]
        if isinstance(row, Mapping | pd.Series):
            return {name: np.asarray(part)[None] for name, part in row.items()}
        return [np.asarray(part)[None] for part in row]

    @staticmethod
    def _checked(arrays: list[Any]) -> list[Any]:
        if not len(arrays[0]):
            raise InputError("X has no rows.")
        return arrays

    def _in_fitted_order(self, table: pd.DataFrame | np.ndarray) -> pd.DataFrame | np.ndarray:
        if self.columns and isinstance(table, pd.DataFrame):
            given = [str(name) for name in table.columns]
            if given == self.columns:
                return table
            if missing := [name for name in self.columns if name not in given]:
                raise InputError(f'X has no column "{missing[0]}", which the validator was fitted with.')
            return table.iloc[:, [given.index(name) for name in self.columns]]
        if table.shape[1] != len(self.categories):
            raise InputError(f"X has {table.shape[1]} columns, and the validator was fitted on {len(self.categories)}.")
        return pd.DataFrame(table, columns=self.columns).infer_objects() if self.columns else np.asarray(table)

    def _numbers(self, table: pd.DataFrame | np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The table with indicators for categories and medians for gaps; where its gaps are; each row's problem."""
        has_categories = any(values is not None for values in self.categories)
        numbers = None if has_categories else np.asarray(table)
        if numbers is None or numbers.dtype.kind not in "biuf":
            numbers = np.column_stack(
                [
                    pd.to_numeric(column, errors="coerce").astype(float) if values is None else _codes(column, values)
                    for values, (_, column) in zip(
                        self.categories, _without_times(pd.DataFrame(table)).items(), strict=True
                    )
                ]
            )
        with warnings.catch_warnings(action="ignore"):  # a number too large for float32 becomes a gap
            numbers = numbers.astype(np.float32)
        gaps = ~np.isfinite(numbers)
        problems = np.full(len(numbers), "", object)
        if gaps.any():
            numbers = np.where(gaps, self.fill.astype(np.float32), numbers)
            for index in np.flatnonzero(gaps.any(axis=0) & (self.gap_share < USUAL_GAPS)).tolist():
                _add_problem(problems, gaps[:, index], f"missing value in {self._title(index)}")
        if not has_categories:
            return numbers, gaps, problems

        blocks = []
        for index, values in enumerate(self.categories):
            column = numbers[:, [index]]
            if values is not None:
                _add_problem(problems, column[:, 0] < 0, f"unseen category in {self._title(index)}")
                column = (column == np.arange(min(len(values), MOST_CATEGORIES))) & ~gaps[:, [index]]
            blocks.append(column)
        return np.hstack(blocks, dtype=np.float32), gaps | self._is_unseen(numbers), problems

    def _is_unseen(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers < 0) & np.array([values is not None for values in self.categories])

    def _title(self, index: int) -> str:
        return self.columns[index] if self.columns else f"X[:, {index}]"

    def _mended(self, table: pd.DataFrame | np.ndarray, unexpected: np.ndarray) -> pd.DataFrame | np.ndarray:
        """The table with the usual value in place of each unexpected one, and with its category columns as fitted."""
        frame = pd.DataFrame(table).copy()
        for index, values in enumerate(self.categories):
            column = frame.iloc[:, index]
            if unexpected[:, index].any():
                if values is None:
                    column = pd.to_numeric(column, errors="coerce").astype(float)
                    column = column.mask(unexpected[:, index], self.fill[index])
                else:
                    column = column.astype(object).mask(unexpected[:, index], values[0])
            if declared := self.declared[index]:
                column = column.astype(object).where(column.isin(declared)).astype(pd.CategoricalDtype(declared))
            frame.isetitem(index, column)
        return frame if isinstance(table, pd.DataFrame) else frame.to_numpy()


def _codes(column: pd.Series, categories: list[Any]) -> np.ndarray:
    """Each cell's index among the categories; -1 for another value, and NaN for a gap."""
    return np.where(column.isna(), np.nan, pd.Index(categories, dtype=object).get_indexer(column.astype(object)))


def _add_problem(problems: np.ndarray, rows: np.ndarray, problem: str) -> None:
    problems[rows & (problems != "")] += "; "
    problems[rows] += problem

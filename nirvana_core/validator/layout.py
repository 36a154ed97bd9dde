"""X as it is given in Python: a table of numbers for the validator, and a mended one for a model that rejects it."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse

from nirvana_core.errors import InputError
from nirvana_core.validator.predictors import Predictor

USUAL = 0.05  # where this share of the training rows had a gap, or a value of their own, that is no reason for a flag
MOST_CATEGORIES = 30  # of a column, that get an indicator
QUANTILES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
SAMPLED_VALUES = 32

type Table = pd.DataFrame | np.ndarray
MOST_UNEXPLAINED_ROWS = 1_000  # each takes a few calls of the model to find


class ParsedRows(NamedTuple):
    model_input: Any  # X as it was given, but for the choice and order of a DataFrame's columns
    values: np.ndarray  # (rows, columns) of numbers without gaps
    table: Table | None  # None for several inputs, images and the like
    gaps: np.ndarray  # which cells of the table are missing or unreadable
    unseen: np.ndarray  # which hold a category that no training row had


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


def _as_table(X: Any, predictor: Predictor) -> Table | None:
    """X as one table, or None if it is several inputs or has more than two dimensions."""
    if isinstance(X, pd.DataFrame):
        return X
    is_array = isinstance(X, np.ndarray | pd.Series)
    arrays = [np.atleast_1d(X)] if is_array else list(predictor.arrays(X).values())
    if isinstance(X, Mapping) or len(arrays) > 1 or arrays[0].ndim > 2:
        return None
    return arrays[0].reshape(len(arrays[0]), 1) if arrays[0].ndim == 1 else arrays[0]


def _require_rows(count: int) -> None:
    if not count:
        raise InputError("X has no rows.")


def _plain_cells(column: pd.Series) -> pd.Series:
    """Text and numbers as they are. Anything else, such as a date or an interval, becomes its text."""
    cells = column.astype(object)
    if pd.api.types.infer_dtype(cells) in ("string", "integer", "floating", "boolean"):
        return cells
    return cells.map(lambda cell: cell if isinstance(cell, str | int | float) else str(cell), na_action="ignore")


def _as_numbers(column: pd.Series, fitted: Any) -> pd.Series:
    """NaN where a cell holds no finite number. `fitted` is the column's type among the training rows."""
    if column.dtype.kind == "M":  # Each new row has a new time, and would otherwise be far from all known rows.
        return pd.Series(0.0, column.index)
    if fitted.kind == "m":
        return pd.to_timedelta(column, errors="coerce").dt.total_seconds()
    return pd.to_numeric(column, errors="coerce").astype(float).replace([np.inf, -np.inf], np.nan)


def _holds_numbers(column: pd.Series) -> bool:
    """Text counts as numbers if it holds many different ones. A few, such as "101" and "102", are codes."""
    if column.infer_objects().dtype.kind in "biufmM":
        return True
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    cells = _plain_cells(column).dropna()
    is_numeric = pd.to_numeric(cells, errors="coerce").notna().all()
    return bool(is_numeric and (cells.empty or cells.nunique() > MOST_CATEGORIES))


def _in_type(column: pd.Series, fitted: Any) -> pd.Series:
    """The column in the type that it had among the training rows, as far as that changes no value."""
    if isinstance(fitted, pd.CategoricalDtype):
        cells = column.astype(object)
        new = cells[~cells.isin(fitted.categories)].dropna().unique().tolist()
        return cells.astype(pd.CategoricalDtype([*fitted.categories, *new], fitted.ordered) if new else fitted)
    if fitted.kind in "biuf":
        column = pd.to_numeric(column, errors="coerce")
    with suppress(TypeError, ValueError):
        converted = column.astype(fitted)
        if fitted.kind not in "biu" or (converted == column).all():
            return converted
    return column


@dataclass(frozen=True)
class Layout:
    """What the training rows looked like. Whatever has an entry for each column is empty for other data than tables."""

    dimensions: int  # of X; 0 for several inputs
    columns: list[str]  # of a DataFrame
    names: list[str]  # the input behind each column of `ParsedRows.values`; empty for images and the like
    categories: list[list[Any] | None]  # each column's values, the commonest first; None for a column of numbers
    usual: pd.DataFrame  # one row in the training rows' types, of each column's middle or commonest value
    fill: np.ndarray  # each column's median
    gap_share: np.ndarray
    new_share: np.ndarray  # of rows whose category no other row has, which is the chance that the next is new

    @classmethod
    def fit(cls, X: Any, predictor: Predictor) -> Self:
        table = _as_table(X, predictor)
        if table is None:
            return cls._of_arrays(X, predictor.arrays(X))
        _require_rows(len(table))
        frame = pd.DataFrame(table).reset_index(drop=True)
        columns = [str(name) for name in frame.columns] if isinstance(X, pd.DataFrame) else []
        categories: list[list[Any] | None] = []
        names, usual, statistics = [], {}, []
        for index, (_, column) in enumerate(frame.items()):
            title = columns[index] if columns else f"X[:, {index}]"
            if _holds_numbers(column):
                numbers = _as_numbers(column, column.dtype)
                median = numbers.median() if numbers.notna().any() else 0
                usual_row = (numbers - median).abs().fillna(np.inf).idxmin()
                names.append(title)
                categories.append(None)
                statistics.append((median, numbers.isna().mean(), 0))
            else:
                cells = _plain_cells(column)
                counts = cells.value_counts()
                usual_row = cells.isin(counts.index[:1]).idxmax()
                names += [title] * min(len(counts), MOST_CATEGORIES)
                categories.append(counts.index.tolist())
                statistics.append((0, cells.isna().mean(), (counts == 1).sum() / len(cells)))
            usual[str(index)] = column.iloc[[usual_row]].reset_index(drop=True)
        dimensions = X.ndim if hasattr(X, "ndim") else np.ndim(X)
        return cls(min(dimensions, 2), columns, names, categories, pd.DataFrame(usual), *np.array(statistics).T)

    @classmethod
    def _of_arrays(cls, X: Any, arrays: dict[str, np.ndarray]) -> Self:
        first = next(iter(arrays.values()))
        _require_rows(len(first))
        names: list[str] = []
        if all(array.ndim <= 2 for array in arrays.values()):
            for name, array in arrays.items():
                names += [name] * _summary(array[:1]).shape[1]
        dimensions = first.ndim if len(arrays) == 1 and not isinstance(X, Mapping) else 0
        return cls(dimensions, [], names, [], pd.DataFrame(), np.zeros(0), np.zeros(0), np.zeros(0))

    def read(self, X: Any, predictor: Predictor) -> ParsedRows:
        if not self.categories:
            arrays = list(predictor.arrays(X).values())
            _require_rows(len(arrays[0]))
            no_cells = np.zeros((len(arrays[0]), 0), bool)
            return ParsedRows(X, np.hstack(list(map(_summary, arrays))), None, no_cells, no_cells)
        given = _as_table(X, predictor)
        if given is None:
            raise InputError("X must be one table of rows and columns, like the rows that were given to fit.")
        _require_rows(len(given))
        table = self._in_fitted_order(given)
        values, gaps, unseen = self._numbers(table)
        return ParsedRows(X if table is given else table, values, table, gaps, unseen)

    def problems(self, rows: ParsedRows, replaced: np.ndarray) -> np.ndarray:
        """What is wrong with each row, or "": its unusual gaps and categories, and any cells that were `replaced`."""
        problems = np.full(len(rows.values), "", object)
        for words, cells, share in (
            ("missing value", rows.gaps, self.gap_share),
            ("unseen category", rows.unseen, self.new_share),
        ):
            cells = cells & (replaced | (share < USUAL))
            for index in np.flatnonzero(cells.any(axis=0)):
                problems[cells[:, index] & (problems != "")] += "; "
                problems[cells[:, index]] += f"{words} in {self.columns[index] if self.columns else f'X[:, {index}]'}"
        return problems

    def as_batch(self, row: Any) -> Any:
        """One row, as an X of one row."""
        if self.columns and isinstance(row, Mapping | pd.Series):
            cells = list(row.values()) if isinstance(row, Mapping) else row.tolist()
            is_floats = all(isinstance(cell, float) for cell in cells)  # one array is much faster than many columns
            frame = pd.DataFrame(np.array([cells]) if is_floats else [cells], columns=list(row.keys()))
            return self.in_fitted_types(self._in_fitted_order(frame))
        if self.dimensions:
            return np.asarray(list(row.values()) if isinstance(row, Mapping) else row)[None]
        if isinstance(row, Mapping | pd.Series):
            return {name: np.asarray(part)[None] for name, part in row.items()}
        return [np.asarray(part)[None] for part in row]

    def in_fitted_types(self, table: Table) -> pd.DataFrame:
        frame = pd.DataFrame(table).copy(deep=False)
        for index, (given, fitted) in enumerate(zip(frame.dtypes, self.usual.dtypes, strict=True)):
            if given != fitted or isinstance(fitted, pd.CategoricalDtype):
                frame.isetitem(index, _in_type(frame.iloc[:, index], fitted))
        return frame

    def _in_fitted_order(self, table: Table) -> Table:
        if self.columns and isinstance(table, pd.DataFrame):
            given = [str(name) for name in table.columns]
            if given == self.columns:
                return table
            if missing := [name for name in self.columns if name not in given]:
                raise InputError(f'X has no column "{missing[0]}", which the validator was fitted with.')
            return table.iloc[:, [given.index(name) for name in self.columns]]
        if table.shape[1] != len(self.categories):
            raise InputError(f"X has {table.shape[1]} columns, and the validator was fitted on {len(self.categories)}.")
        if self.columns:
            return self.in_fitted_types(pd.DataFrame(table, columns=self.columns))
        return table.to_numpy() if isinstance(table, pd.DataFrame) else table

    def _numbers(self, table: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The table with indicators for categories and medians for gaps; its gaps; its unseen categories."""
        is_category = np.array([values is not None for values in self.categories])
        numbers = None if is_category.any() else np.asarray(table)
        if numbers is None or numbers.dtype.kind not in "biuf":
            columns = zip(pd.DataFrame(table).items(), self.categories, self.usual.dtypes, strict=True)
            numbers = np.column_stack(
                [
                    _as_numbers(column, fitted) if values is None else _codes(column, values)
                    for (_, column), values, fitted in columns
                ]
            )
        with warnings.catch_warnings(action="ignore"):  # a number too large for float32 becomes a gap
            numbers = numbers.astype(np.float32)
        gaps, unseen = ~np.isfinite(numbers), (numbers < 0) & is_category
        filled = np.where(gaps, self.fill.astype(np.float32), numbers) if gaps.any() else numbers
        if not is_category.any():
            return filled, gaps, unseen
        blocks = [
            filled[:, [index]] if values is None else numbers[:, [index]] == np.arange(len(values[:MOST_CATEGORIES]))
            for index, values in enumerate(self.categories)
        ]
        return np.hstack(blocks, dtype=np.float32), gaps, unseen


def _codes(column: pd.Series, categories: list[Any]) -> np.ndarray:
    """Each cell's index among the categories; -1 for another value, and NaN for a gap."""
    return np.where(column.isna(), np.nan, pd.Index(categories, dtype=object).get_indexer(_plain_cells(column)))


class Mended(NamedTuple):
    table: pd.DataFrame
    replaced: np.ndarray  # which cells now hold their column's usual value
    unanswered: np.ndarray  # which rows the model rejects even so; they were replaced whole


def form_of(X: Any) -> str:
    if scipy.sparse.issparse(X):
        return "sparse"
    return {pd.DataFrame: "frame", pd.Series: "series", list: "list"}.get(type(X), "array")


def in_form(table: Table, form: str, layout: Layout) -> Any:
    """A table as the kind of object that the user gives their model."""
    if layout.columns:
        return table
    array = np.asarray(table)[:, 0] if layout.dimensions == 1 else np.asarray(table)
    if form == "sparse":
        return scipy.sparse.csr_matrix(array)
    if form == "series":
        return pd.Series(array)
    return array.tolist() if form == "list" else array


def _with_usual_values(table: pd.DataFrame, cells: np.ndarray, layout: Layout) -> pd.DataFrame:
    table = table.copy(deep=False)
    for index in np.flatnonzero(cells.any(axis=0)).tolist():
        column = table.iloc[:, index].astype(object).mask(cells[:, index], layout.usual.iloc[0, index])
        table.isetitem(index, column)
    return layout.in_fitted_types(table)


def _rows_by_oddity(rows: ParsedRows, layout: Layout) -> list[np.ndarray]:
    """The rows with gaps or unseen categories, in sets whose odd cells are alike."""
    odd = rows.gaps | rows.unseen
    chosen, columns = np.flatnonzero(odd.any(axis=1)), np.flatnonzero(odd.any(axis=0))
    if not len(chosen):
        return []
    cells = np.ix_(chosen, columns)
    text = pd.DataFrame(rows.table).iloc[chosen, columns].astype(object).map(repr).to_numpy(object)
    always_new = rows.unseen[cells] & (layout.new_share[columns] >= USUAL)  # as in a column of identifiers
    oddities = pd.DataFrame(np.where(always_new, "new", np.where(odd[cells], text, "")))
    return [chosen[members] for members in oddities.groupby(list(oddities.columns)).indices.values()]


def mend(rows: ParsedRows, layout: Layout, predictor: Predictor) -> Mended:
    """Give the columns their fitted types, and replace the gaps and unseen categories that the model rejects."""
    assert rows.table is not None
    form, table = form_of(rows.model_input), layout.in_fitted_types(rows.table)

    def objection(part: pd.DataFrame) -> Exception | None:
        return predictor.objection(in_form(layout.in_fitted_types(part), form, layout))

    replaced = np.zeros_like(rows.gaps)
    for members in _rows_by_oddity(rows, layout):
        if objection(table.iloc[members[:1]]):
            replaced[members] = rows.gaps[members] | rows.unseen[members]
    table = _with_usual_values(table, replaced, layout)

    # The model may reject other rows too, such as those with a new number for a code. Halving finds them.
    unanswered = np.zeros(len(table), bool)
    waiting = [np.arange(len(table))]
    usual_row = _with_usual_values(table[:1], np.ones_like(replaced[:1]), layout)
    while waiting:
        part = waiting.pop()
        if (error := objection(table.iloc[part])) is None:
            continue
        if unanswered.sum() >= MOST_UNEXPLAINED_ROWS or (len(part) == len(table) and objection(usual_row)):
            raise InputError(f"The model fails on these rows with {type(error).__name__}: {error}") from error
        if len(part) == 1:
            unanswered[part] = True
        else:
            waiting += np.array_split(part, 2)
    whole_rows = np.broadcast_to(unanswered[:, None], replaced.shape)
    return Mended(_with_usual_values(table, whole_rows, layout), replaced, unanswered)

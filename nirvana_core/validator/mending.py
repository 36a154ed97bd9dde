"""Making a table acceptable to a model that rejects some of its rows. All other rows reach it as they are."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from nirvana_core.errors import InputError
from nirvana_core.validator.layout import USUAL, Layout, ParsedRows, Table
from nirvana_core.validator.predictors import Predictor

MOST_UNEXPLAINED_ROWS = 1_000  # each takes a few calls of the model to find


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

"""A data set as arrays, whether it came from tables, images or LIDAR sweeps."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from nirvana_core.data.dependence import Dependence
from nirvana_core.data.tables.schema import Schema
from nirvana_core.errors import InputError, suggest


@dataclass(frozen=True)
class Data:
    X: np.ndarray  # numbers, not yet scaled
    y: np.ndarray  # class indices; for regression, values
    classes: list[str]  # empty for regression
    rows: pd.DataFrame  # what a person recognises each row by
    groups: np.ndarray | None = None  # rows of one group must stay on one side of a split
    group_names: np.ndarray | None = None  # each row's group as the files name it, if they do
    group_column: str | None = None  # the column of a table that holds those names
    ordered: bool = False  # the rows are in time order
    indicators: np.ndarray | None = None  # which columns of X stand for categories
    schema: Schema | None = None  # how to read new rows of a user's table
    notes: list[str] = field(default_factory=list)  # what the user should know about how the data was read
    columns: pd.DataFrame | None = None  # what each column of a user's table was taken for
    file_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # each row's number in its file, from 1
    times: np.ndarray | None = None  # in seconds since 1970, or in the unit of a numeric time column
    predictions: np.ndarray | None = None  # another system's, as text, if the table has a column of them

    def __post_init__(self) -> None:
        if not len(self.file_rows):
            object.__setattr__(self, "file_rows", np.arange(1, len(self.y) + 1))

    @property
    def strata(self) -> np.ndarray:
        """What a split keeps even: the class indices, or zeros for regression."""
        return self.y if self.classes else np.zeros(len(self.y), int)

    def take(self, rows: np.ndarray) -> Data:
        return replace(
            self,
            X=self.X[rows],
            y=self.y[rows],
            rows=self.rows.iloc[rows],
            groups=None if self.groups is None else self.groups[rows],
            group_names=None if self.group_names is None else self.group_names[rows],
            file_rows=self.file_rows[rows],
            times=None if self.times is None else self.times[rows],
            predictions=None if self.predictions is None else self.predictions[rows],
        )

    def noting(self, note: str) -> Data:
        return replace(self, notes=[*self.notes, note])

    def split_for(self, found: Dependence) -> Data:
        """This data, set to be split by time or by group if that was found."""
        if found.groups is not None:
            return replace(self, groups=found.groups).noting(f"{found.reason} Each group stays on one side of a split.")
        if not found.ordered:
            return self
        data = replace(self, ordered=True)
        if found.reason:
            data = data.noting(f"{found.reason} Row order is taken as time; --split random overrides this.")
        return data if found.replayed is None else data.without_copies(found.replayed)

    def without_copies(self, is_copy: np.ndarray) -> Data:
        """A log without the rows that it holds for a second time, which would otherwise be on both sides of a split."""
        first = self.file_rows[is_copy][0]
        note = f"Left out {is_copy.sum():,} rows that repeat an earlier part of the log, starting at data row {first}."
        return self.take(np.flatnonzero(~is_copy)).noting(note)


def class_indices(labels: pd.Series, classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each label's index in `classes`, and the classes, which by default are the sorted labels."""
    classes = classes or sorted(set(labels))
    if strays := sorted(set(labels) - set(classes)):
        raise InputError(f'"{strays[0]}" is no known class. {suggest(strays[0], classes, "They")}')
    if len(classes) < 2:
        raise InputError(
            f"A classifier needs two classes with enough examples, and there is only: {', '.join(classes) or 'none'}."
        )
    return pd.Index(classes).get_indexer(labels), classes

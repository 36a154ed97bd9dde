"""Putting the rows of a DataFrame in order of time, if it tells the time."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nirvana.data.tables.times import time_order
from nirvana.validator.inputs import Inputs, Preprocessed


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
    def of(cls, X: Any, inputs: Inputs | None) -> "TimeOrder":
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

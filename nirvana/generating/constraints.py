"""Reading the `bounds` and `frozen` that a user gives, as the lowest and highest value allowed at each entry of X."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nirvana.errors import InputError, suggest

FEWEST_ROWS_TO_SPOT_FLAGS = 10


def for_each_input(option: str, value: Any, names: list[str]) -> list[Any]:
    """An option's value for each input of the model. Several inputs take a dict by name, or a list in their order."""
    if isinstance(value, Mapping):
        for name in value:
            if name not in names:
                raise InputError(
                    f'{option} names "{name}", which is no input. {suggest(str(name), names, "The inputs")}'
                )
        return [value.get(name) for name in names]
    if len(names) == 1 or not isinstance(value, list):
        return [value] * len(names)
    if len(value) != len(names):
        raise InputError(f"The model has {len(names)} inputs, so give {option} as a dict by name, or one for each.")
    return value


def _spread(option: str, value: Any, shape: tuple[int, ...], columns: pd.Index | None) -> np.ndarray:
    """`value` repeated to the shape of X. A Series is matched to a table's columns by name."""
    if isinstance(value, pd.Series) and columns is not None:
        if len(missing := columns.difference(value.index)):
            raise InputError(f'{option} has no value for the column "{missing[0]}".')
        value = value[columns].to_numpy()
    try:
        return np.broadcast_to(value, shape)
    except ValueError as error:
        raise InputError(
            f"{option} has shape {np.shape(value)}, which does not fit rows of shape {shape[1:]}."
        ) from error


def _frozen_mask(frozen: Any, shape: tuple[int, ...], columns: pd.Index | None) -> np.ndarray:
    if frozen is None or not np.size(frozen):
        return np.broadcast_to(False, shape)
    if np.asarray(frozen).dtype == bool:
        return _spread("frozen", frozen, shape, columns)
    names = np.ravel(frozen).tolist()
    if columns is None or not all(isinstance(name, str) for name in names):
        raise InputError(
            "frozen must be a mask of True and False in the shape of a row or, if X is a DataFrame, a list of column "
            "names. Numbers could mean either a mask or positions."
        )
    for name in names:
        if name not in columns:
            raise InputError(f'X has no column "{name}" to freeze. {suggest(name, map(str, columns), "Its columns")}')
    return np.broadcast_to(columns.isin(names), shape)


def _ends(bounds: Any, shape: tuple[int, ...], columns: pd.Index | None) -> list[np.ndarray]:
    """The low and the high bound in the shape of X. An end that is None is open."""
    try:
        low, high = (None, None) if bounds is None else bounds
        ends = [-np.inf if low is None else low, np.inf if high is None else high]
        ends = [end.astype(float) if isinstance(end, pd.Series) else np.asarray(end, float) for end in ends]
    except (TypeError, ValueError) as error:
        raise InputError(
            "bounds must be a pair (low, high), each a number or an array in the shape of a row."
        ) from error
    low, high = (_spread("bounds", end, shape, columns) for end in ends)
    if not (low <= high).all():
        raise InputError("In bounds, low must nowhere be above high, and neither may be NaN.")
    return [low, high]


def allowed_range(X: np.ndarray, bounds: Any, frozen: Any, columns: pd.Index | None) -> list[np.ndarray]:
    """The lowest and highest value that each entry of X may take, in X's shape and type. They always include X."""
    is_frozen = _frozen_mask(frozen, X.shape, columns)
    exact_low, exact_high = _ends(bounds, X.shape, columns)
    low, high = exact_low.astype(X.dtype), exact_high.astype(X.dtype)
    outside = ~is_frozen & ((low > X) | (high < X))
    if outside.any():
        entry = tuple(np.argwhere(outside)[0])
        raise InputError(
            f"Row {entry[0]} of X holds {X[entry]:g}, outside its bounds of {low[entry]:g} to {high[entry]:g}. Give "
            "bounds that include X, in the units that the model takes."
        )
    # A bound such as 0.1 has no exact float32, so take the neighbour that lies inside.
    low = np.where(low < exact_low, np.nextafter(low, X), low)
    high = np.where(high > exact_high, np.nextafter(high, X), high)
    return [np.where(is_frozen, X, low), np.where(is_frozen, X, high)]


def frozen_by_type(table: pd.DataFrame) -> np.ndarray | None:
    """The columns of a table whose type says that they hold categories, or None if there are none."""
    is_category = np.array([dtype.name in ("bool", "boolean", "category") for dtype in table.dtypes])
    return is_category if is_category.any() else None


def warn_of_flags(X: np.ndarray) -> None:
    """Warn if a table seems to hold categories as 0 and 1, since noise there makes rows that cannot occur."""
    if X.ndim != 2 or len(X) < FEWEST_ROWS_TO_SPOT_FLAGS:
        return
    flags = np.flatnonzero(((X == 0) | (X == 1)).all(axis=0) & (X == 0).any(axis=0) & (X == 1).any(axis=0))
    if len(flags):
        warnings.warn(
            f"{len(flags)} column(s) of X, the first at index {flags[0]}, hold only 0 and 1, and will get values in "
            "between. If they stand for categories, give frozen= a mask of them. If not, give frozen=False.",
            stacklevel=2,
        )

"""The arguments that `generate`, `retrain` and `distance_to_flip` share: checked once, and made into a `Target`."""

import numbers
import warnings
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd
import scipy.sparse

from nirvana_core.errors import InputError, suggest
from nirvana_core.generating.target import Classifier, Cloud, Limits, Target, in_shapes_of, is_movable, side_by_side
from nirvana_core.mc_dropout.inputs import named_parts, unbatched
from nirvana_core.mc_dropout.reading import prepare

FEWEST_ROWS_TO_SPOT_FLAGS = 10
ROWS_TO_PROBE = 16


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


def check_not_negative(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < np.inf:
        raise InputError(f"{name} must be a number of at least 0, not {value!r}.")


def check_has_gradient(target: Target) -> None:
    """Refuse a model that a gradient attack cannot move, which would otherwise look perfectly robust."""
    some = target.take(np.unique(np.linspace(0, len(target) - 1, ROWS_TO_PROBE).astype(int)))
    _, gradient = some.margin_and_gradient(some.no_noise())
    if not gradient.any():
        raise InputError(
            "The model's output has no gradient with respect to X, as happens when it rounds its inputs or looks them "
            'up. Of the methods, only "nsga2-plain", "kde" and "random" need none.'
        )


def class_indices(y: Any, rows: int, classes: int) -> np.ndarray:
    """`y` as class indices, from indices or one-hot rows."""
    y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] > 1:
        if y.shape[1] != classes or y.dtype.kind not in "biuf" or not np.allclose(y.sum(axis=1), 1, atol=1e-3):
            raise InputError(f"y must give one class for each row. One-hot rows have {classes} values that sum to 1.")
        y = y.argmax(axis=1)
    y = y.ravel()
    if len(y) != rows or not np.isin(y, range(classes)).all():
        raise InputError(f"y must give each of the {rows} rows its class, as an index from 0 to {classes - 1}.")
    return y.astype(np.int64)


def _classes(y: Any, own_labels: Any, rows: int, classes: int) -> np.ndarray:
    """Each row's class. A dataset's `own_labels` are safer than `y`, since the dataset may shuffle its rows."""
    indices = class_indices(own_labels if y is None else y, rows, classes)
    if own_labels is not None and (indices != class_indices(own_labels, rows, classes)).any():
        raise InputError("The dataset holds labels that differ from y, perhaps because it shuffles. Give y=None.")
    return indices


def _in_own_precision(part: Any) -> np.ndarray:
    array = part.toarray() if scipy.sparse.issparse(part) else np.asarray(part)
    return array if array.dtype == np.float32 else array.astype(float)


def _clouds(arrays: list[np.ndarray]) -> tuple[Cloud, ...]:
    """Where the inputs of shape (rows, points, coordinates) lie in the flat noise."""
    clouds, start = [], 0
    for array in arrays:
        end = start + int(np.prod(array.shape[1:]))
        if array.ndim >= 3:
            clouds.append(Cloud(slice(start, end), array.shape[-1]))
        start = end
    if not clouds:
        raise InputError(
            "per_point caps the move of each point, so X must have shape (rows, points, coordinates). To cap each "
            "value of a table, give bounds=(X - cap, X + cap)."
        )
    return tuple(clouds)


class Request:
    """A user's rows and limits. `target` is what the searches work on, and `perturbed` gives their noise back as X."""

    def __init__(
        self,
        model: keras.Model,
        X: Any,
        y: Any,
        epsilon: float,
        bounds: Any = None,
        frozen: Any = None,
        per_point: float | None = None,
        seed: int = 0,
    ) -> None:
        check_not_negative("epsilon", epsilon)
        X, own_labels = unbatched(X)
        forward, inputs = prepare(model, X, "classification")
        self.model, self.X, self.parts = model, X, named_parts(model, X)
        movable = [name for name, array in zip(self.parts, inputs, strict=True) if is_movable(array)]
        if not movable:
            raise InputError(
                "The model takes only integers or text, such as categories or tokens, and noise has no meaning for "
                "those. If X holds measurements, give it and the model's input a float type."
            )
        self.originals = {name: _in_own_precision(self.parts[name]) for name in movable}
        self.ranges = self._allowed_ranges(bounds, frozen)
        y = _classes(y, own_labels, len(inputs[0]), forward.classes)
        self.other_arguments = y, epsilon, bounds, frozen, per_point, seed
        self.target = Target(Classifier(model, forward, seed), inputs, y, self._limits(len(y), epsilon, per_point))

    def with_rows(self, X: Any) -> Request:
        """The same request for other versions of the rows."""
        return Request(self.model, X, *self.other_arguments)

    def _allowed_ranges(self, bounds: Any, frozen: Any) -> dict[str, list[np.ndarray]]:
        """The lowest and highest values of each movable input. Empty if nothing is bounded or frozen."""
        names = list(self.parts)
        all_bounds = dict(zip(names, for_each_input("bounds", bounds, names), strict=True))
        all_frozen = dict(zip(names, for_each_input("frozen", frozen, names), strict=True))
        tables = {name: part for name, part in self.parts.items() if isinstance(part, pd.DataFrame)}
        for name, original in self.originals.items():
            if all_frozen[name] is None and name in tables:
                all_frozen[name] = frozen_by_type(tables[name])
            if all_frozen[name] is None:
                warn_of_flags(original)
        if all(value is None for value in [*all_bounds.values(), *all_frozen.values()]):
            return {}
        columns = {name: table.columns for name, table in tables.items()}
        return {
            name: allowed_range(original, all_bounds[name], all_frozen[name], columns.get(name))
            for name, original in self.originals.items()
        }

    def _limits(self, rows: int, epsilon: float, per_point: float | None) -> Limits:
        low = high = None
        if self.ranges:
            low = side_by_side([self.ranges[name][0] - X for name, X in self.originals.items()]).astype(np.float32)
            high = side_by_side([self.ranges[name][1] - X for name, X in self.originals.items()]).astype(np.float32)
            if rows and (low == high).all():
                raise InputError("bounds and frozen leave no value of X free to move.")
        clouds: tuple[Cloud, ...] = ()
        if per_point is not None:
            check_not_negative("per_point", per_point)
            if per_point == 0:
                raise InputError("per_point=0 leaves no point free to move. For no cap, give None.")
            clouds = _clouds(list(self.originals.values()))
        return Limits(np.full((rows, 1), epsilon, np.float32), low, high, per_point, clouds)

    def _added(self, noise: np.ndarray) -> dict[str, np.ndarray]:
        """The movable inputs with the noise added, in the user's own precision and inside their bounds."""
        pieces = in_shapes_of(noise, list(self.originals.values()))
        added = {name: original + piece for (name, original), piece in zip(self.originals.items(), pieces, strict=True)}
        for name, (low, high) in self.ranges.items():
            np.clip(added[name], low, high, out=added[name])
        return added

    def _moves(self, added: dict[str, np.ndarray]) -> np.ndarray:
        return side_by_side([np.subtract(added[name], X, dtype=float) for name, X in self.originals.items()])

    def perturbed(self, noise: np.ndarray) -> tuple[Any, np.ndarray]:
        """X with the noise, in X's own form, and whether each row has changed.

        Rounding the sum can overshoot a limit, so such a row's noise is shortened until it does not.
        """
        noise = noise.copy()
        for shortening in 2.0 ** np.arange(-19, 2):
            added = self._added(noise)
            moves = self._moves(added)
            over = self.target.limits.nearly_exceeded_by(moves)
            if not over.any():
                break
            noise[over] *= 1 - shortening
        changed = np.count_nonzero(moves, axis=1) > 0
        parts = [added[name] if name in added else np.array(part) for name, part in self.parts.items()]
        if isinstance(self.X, pd.DataFrame) and len(parts) > 1:
            return self.X.assign(**added), changed
        return self.grouped(parts), changed

    def grouped(self, arrays: list[np.ndarray]) -> Any:
        """One array for each input, grouped as X is: by name, in a list, or alone."""
        if isinstance(self.X, Mapping) or (isinstance(self.X, pd.DataFrame) and len(arrays) > 1):
            return dict(zip(self.parts, arrays, strict=True))
        return arrays[0] if len(arrays) == 1 else list(arrays)

"""What a validator takes from the rows that the model was trained on, and how it reads any rows from then on."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from nirvana_core.data.dependence import find_dependence
from nirvana_core.data.scaling import Scaling
from nirvana_core.errors import InputError
from nirvana_core.validator.answers import Output, noting_wild_values
from nirvana_core.validator.history import ANY_MACHINE, Sensors, machine_names, sensors_by_machine
from nirvana_core.validator.labels import Labels, as_column
from nirvana_core.validator.layout import Layout, ParsedRows, Table, form_of, in_form, mend
from nirvana_core.validator.predictors import Predictor
from nirvana_core.validator.trees import is_trees, most_useful_columns

MOST_FEATURES = 256  # more are reduced to principal components, or for the trees to the most useful
COMPONENTS = 64
ROWS_TO_FIT = 20_000
ROWS_FOR_COMPONENTS = 5_000
CHUNK_ROWS = 10_000
MOST_ROWS = 30_000
BLOCKS = 60  # of a longer log, this many evenly spaced blocks are kept, since a row's history must stay with it
MOST_RAW_COLUMNS = 256
ROWS = 32
ANOTHER_MODEL = (
    "This is not the model that the validator was calibrated for. Load the validator with that model, or fit a new "
    "validator for this one."
)


@dataclass(frozen=True)
class FeatureSpace:
    scaling: Scaling
    components: np.ndarray | None  # (columns, features)
    names: list[str]  # the input behind each column; empty if the columns have no meaning to a user

    @classmethod
    def fit(cls, values: np.ndarray, names: list[str], seed: int, truth: np.ndarray | None = None) -> Self:
        """Given the `truth`, too many columns are reduced to those that tell most about it."""
        sample = values[np.random.default_rng(seed).permutation(len(values))[:ROWS_TO_FIT]]
        is_indicator = ((sample == 0) | (sample == 1)).all(axis=0)
        scaling = Scaling.fit(sample.astype(float), "standard", indicators=is_indicator, clip_outliers=True)
        if values.shape[1] <= MOST_FEATURES:
            return cls(scaling, None, names)
        if truth is not None:
            chosen = most_useful_columns(values, truth, MOST_FEATURES, seed)
            return cls(scaling, np.eye(values.shape[1], dtype=np.float32)[:, chosen], names)
        from sklearn.decomposition import PCA

        pca = PCA(min(COMPONENTS, len(sample)), random_state=seed).fit(scaling(sample[:ROWS_FOR_COMPONENTS]))
        return cls(scaling, pca.components_.T.astype(np.float32), names)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        chunks = []
        for start in range(0, len(values), CHUNK_ROWS):
            scaled = np.clip(self.scaling(values[start : start + CHUNK_ROWS]), -1e6, 1e6)
            chunks.append(scaled if self.components is None else scaled @ self.components)
        return np.concatenate(chunks)

    def by_input(self, shares: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """From a share of something for each feature, (rows, features), to a share for each named input."""
        if self.components is not None:
            shares = shares @ np.square(self.components.T)
        names = list(dict.fromkeys(self.names))
        if len(names) == len(self.names):
            return shares, names
        belongs_to = pd.Index(names).get_indexer(self.names)
        return shares @ (belongs_to[:, None] == np.arange(len(names))), names


class Observed(NamedTuple):
    """Rows as the validator sees them, with what the model says about them."""

    model_input: Any
    table: Table | None  # the same rows, as in `ParsedRows`
    values: np.ndarray
    features: np.ndarray
    output: Output
    problems: np.ndarray
    machines: np.ndarray  # ANY_MACHINE unless the rows are a log of several
    times: np.ndarray  # NaN unless the rows tell it


def _rows_to_keep(truth: np.ndarray, ordered: bool, seed: int) -> np.ndarray:
    if len(truth) <= MOST_ROWS:
        return np.arange(len(truth))
    if ordered:
        length = MOST_ROWS // BLOCKS
        kept = np.linspace(0, len(truth) - length, BLOCKS).astype(int)[:, None] + np.arange(length)
    else:
        kept = np.random.default_rng(seed).permutation(len(truth))[:MOST_ROWS]
    return np.sort(kept.ravel())


def _most_varied_columns(values: np.ndarray) -> np.ndarray:
    different_values = pd.DataFrame(values[:: 1 + len(values) // 2_000]).nunique().to_numpy()
    return np.sort(np.argsort(-different_values, kind="stable")[:MOST_RAW_COLUMNS])


def _one_for_each_row(groups: Any, rows: int) -> np.ndarray:
    if np.shape(groups) != (rows,):
        raise InputError(f"There are {rows} rows but {np.size(groups)} group names. Give one for each.")
    return np.asarray(groups)


def group_hashes(groups: Any, rows: int) -> np.ndarray:
    """A number for each row's group, which depends on the group's name alone."""
    return pd.util.hash_array(_one_for_each_row(groups, rows).astype(str).astype(object))


def as_machines(groups: Any, rows: int) -> np.ndarray:
    return np.full(rows, ANY_MACHINE) if groups is None else machine_names(_one_for_each_row(groups, rows))


def _with_hidden_layer(rows: ParsedRows, layout: Layout, predictor: Predictor, labels: Labels) -> np.ndarray:
    """A table speaks for itself. Pixels or points say little without the model's own view of them."""
    hidden = None if layout.names else predictor.hidden(rows.model_input, labels)
    return rows.values if hidden is None else np.hstack([hidden, rows.values])


@dataclass(frozen=True)
class TrainingRows:
    layout: Layout
    labels: Labels
    space: FeatureSpace
    sensors: dict[str, Sensors]  # by machine
    features: np.ndarray
    truth: np.ndarray
    raw_columns: np.ndarray
    raw: np.ndarray  # those columns of the rows, by which their copies are known
    times: np.ndarray | None  # of the rows, if they tell it
    groups: np.ndarray  # the `group_hashes` that occur, if the rows' groups were named
    machines: np.ndarray  # of each row of a log
    dependence: str  # the sign that the rows are not independent, or ""
    error: float | None  # a regression's root mean square error on these rows, where that says something

    @classmethod
    def fit(
        cls,
        X: Any,
        y: Any,
        predictor: Predictor,
        *,
        labels: Labels | None,
        task: str | None,
        times: np.ndarray | None,
        groups: Any,
        ordered: bool,
        seed: int,
    ) -> Self:
        """`labels` are the classes if they are known already."""
        layout = Layout.fit(X, predictor)
        rows = layout.read(X, predictor)
        y = as_column(y, len(rows.values))
        if len(y) < 2:
            raise InputError("X has one row. Give at least two rows, with one label each.")
        labels = labels or predictor.labels(rows.model_input, y, task)
        truth = labels.truth(y, allow_unknown=False)

        raw_columns = _most_varied_columns(rows.values)
        raw = rows.values[:, raw_columns]
        found = find_dependence(raw, truth)
        has_trees = is_trees(predictor.model)
        if has_trees and not layout.names:
            raise InputError("The trees take a table of rows and columns. For images or points, give a Keras model.")
        # A reference model gains little from more rows, but the model itself must learn from all.
        kept = np.arange(len(y)) if has_trees else _rows_to_keep(truth, ordered or found.ordered, seed)
        values = _with_hidden_layer(rows, layout, predictor, labels)[kept]
        space = FeatureSpace.fit(values, layout.names, seed, truth if has_trees else None)
        machines = as_machines(groups if ordered else None, len(y))
        sensors = sensors_by_machine(rows.values if layout.names else rows.values[:, :0], machines, {})
        # Copies among the training rows, as from oversampling, say nothing about the calibration rows.
        sign = found.reason if found.ordered or found.column is not None else ""
        error = None if labels.classes else predictor.training_error(rows.model_input, truth)
        return cls(
            layout=layout,
            labels=labels,
            space=space,
            sensors=sensors,
            features=space(values),
            truth=truth[kept],
            raw_columns=raw_columns,
            raw=raw[kept],
            times=None if times is None else times[kept],
            groups=np.zeros(0, np.uint64) if groups is None else np.unique(group_hashes(groups, len(truth))),
            machines=machines[kept],
            dependence=sign,
            error=error,
        )

    def named(self, names: list[str]) -> Self:
        """With these names for the columns of a table that came as an array. Columns without names are no sensors."""
        sensors = self.sensors if names else {ANY_MACHINE: Sensors.fit(self.raw[:, :0])}
        return replace(self, space=replace(self.space, names=names), sensors=sensors)

    def thinned(self, ordered: bool, seed: int) -> Self:
        """With no more rows than are worth storing."""
        kept = _rows_to_keep(self.truth, ordered, seed)
        columns = {name: getattr(self, name)[kept] for name in ("features", "truth", "raw", "machines")}
        return replace(self, times=None if self.times is None else self.times[kept], **columns)

    def observe(self, X: Any, predictor: Predictor, predictions: Any, probabilistic: bool | None) -> Observed:
        """`probabilistic` says whether the model gave probabilities for the calibration rows."""
        if predictions is not None and predictor.model is not None:
            raise InputError("This validator has a model, which makes the predictions. Leave out predictions=.")
        rows, output = self._ask(self.layout.read(X, predictor), predictor, predictions, probabilistic)
        if not is_trees(predictor.model) and probabilistic not in (None, output.support is not None):
            kind = "probabilities from 0 to 1" if probabilistic else "plain labels"
            raise InputError(f"The validator was calibrated on predictions that are {kind}. Give them in that form.")
        if not self.labels.classes:
            output = noting_wild_values(output, self.truth.min(), self.truth.max())
        values = _with_hidden_layer(rows, self.layout, predictor, self.labels)
        if values.shape[1] != len(self.space.scaling.fill):
            raise InputError("The rows of X have another shape than those that the validator was fitted on.")
        unknown = as_machines(None, len(values)), np.full(len(values), np.nan)
        return Observed(
            rows.model_input, rows.table, rows.values, self.space(values), output, output.problems, *unknown
        )

    def _ask(
        self, rows: ParsedRows, predictor: Predictor, predictions: Any, probabilistic: bool | None
    ) -> tuple[ParsedRows, Output]:
        """The rows that the model was given, and its answers with each row's problems. X itself is tried first."""

        def answers(X: Any, replaced: np.ndarray) -> Output:
            output = predictor.output(X, len(rows.values), self.labels, predictions, probabilistic)
            problems = self.layout.problems(rows, replaced)
            return output._replace(problems=np.where(problems == "", output.problems, problems))

        untouched = np.zeros_like(rows.gaps)
        if rows.table is None or predictor.model is None or is_trees(predictor.model):
            return rows, answers(rows.model_input, untouched)
        with suppress(Exception):  # Whatever mending cannot cure is raised again below.
            output = answers(rows.model_input, untouched)
            if not pd.isna(output.shown[rows.gaps.any(axis=1)]).any():
                return rows, output
        table, replaced, unanswered = mend(rows, self.layout, predictor)
        mended = rows._replace(model_input=in_form(table, form_of(rows.model_input), self.layout), table=table)
        return mended, answers(mended.model_input, replaced).without(unanswered, self.labels, "rejected by the model")


def _answers(output: Output) -> np.ndarray:
    return np.column_stack([output.prediction, output.prediction if output.support is None else output.support])


def _agree(answers: np.ndarray, others: np.ndarray) -> bool:
    """Whether they differ by far less than the answers do from row to row."""
    return bool(np.allclose(answers, others, rtol=1e-6, atol=1e-3 * np.ptp(answers, axis=0)))


def _storable_rows(rows: Observed, chosen: np.ndarray) -> Any:
    """None if they hold objects that cannot be stored as data."""
    X = rows.model_input if rows.table is None else rows.table
    if isinstance(X, Mapping):
        arrays = {name: np.asarray(part)[chosen] for name, part in X.items()}
        return None if any(array.dtype == object for array in arrays.values()) else arrays
    if not isinstance(X, pd.DataFrame) and np.asarray(X).dtype != object:
        return np.asarray(X)[chosen]
    try:
        table = pd.DataFrame(X).iloc[chosen].reset_index(drop=True)
        pa.Table.from_pandas(table)
    except ValueError, TypeError, NotImplementedError:  # such as text and numbers in one column
        return None
    return table


@dataclass(frozen=True)
class Probe:
    rows: pd.DataFrame | np.ndarray | dict[str, np.ndarray]
    form: str  # as `form_of` names it
    answers: np.ndarray

    @classmethod
    def take(cls, rows: Observed) -> Self | None:
        """The rows are spread over the model's answers, so that a rare class is among them."""
        answers = _answers(rows.output)
        answered = np.flatnonzero(rows.output.problems == "") if "" in rows.output.problems else np.arange(len(answers))
        ranked = answered[np.lexsort(answers[answered].T[::-1])]
        chosen = np.unique(ranked[np.linspace(0, len(ranked) - 1, ROWS).astype(int)])
        stored = _storable_rows(rows, chosen)
        return None if stored is None else cls(stored, form_of(rows.model_input), answers[chosen])

    def verify(self, training: TrainingRows, predictor: Predictor, probabilistic: bool) -> None:
        """Refuse a model that answers otherwise, unless its answers vary from call to call anyway."""
        X: Any = self.rows
        if training.layout.categories:
            X = in_form(X, self.form, training.layout)

        def ask() -> np.ndarray:
            return _answers(training.observe(X, predictor, None, probabilistic).output)

        if not _agree(self.answers, answers := ask()) and _agree(answers, ask()):
            raise InputError(ANOTHER_MODEL)

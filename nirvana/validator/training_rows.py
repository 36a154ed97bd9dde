"""What a validator takes from the rows that the model was trained on, and how it reads any rows from then on."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from nirvana.data.dependence import find_dependence
from nirvana.errors import InputError
from nirvana.validator.answers import Output, noting_wild_values
from nirvana.validator.features import FeatureSpace
from nirvana.validator.history import Sensors
from nirvana.validator.labels import Labels, as_column
from nirvana.validator.layout import Layout, Rows, Table
from nirvana.validator.mending import form_of, in_form, mend
from nirvana.validator.predictors import Predictor

MOST_ROWS = 30_000
BLOCKS = 60  # of a longer log, this many evenly spaced blocks are kept, since a row's history must stay with it
MOST_RAW_COLUMNS = 256


class Observed(NamedTuple):
    """Rows as the validator sees them, with what the model says about them."""

    model_input: Any
    table: Table | None  # the same rows, as in `Rows`
    values: np.ndarray
    features: np.ndarray
    output: Output
    problems: np.ndarray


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


def group_hashes(groups: Any, rows: int) -> np.ndarray:
    """A number for each row's group, which depends on the group's name alone."""
    if np.shape(groups) != (rows,):
        raise InputError(f"There are {rows} rows but {np.size(groups)} group names. Give one for each.")
    return pd.util.hash_array(np.asarray(groups).astype(str).astype(object))


def _with_hidden_layer(rows: Rows, layout: Layout, predictor: Predictor, labels: Labels) -> np.ndarray:
    """A table speaks for itself. Pixels or points say little without the model's own view of them."""
    hidden = None if layout.names else predictor.hidden(rows.model_input, labels)
    return rows.values if hidden is None else np.hstack([hidden, rows.values])


@dataclass(frozen=True)
class TrainingRows:
    layout: Layout
    labels: Labels
    space: FeatureSpace
    sensors: Sensors
    features: np.ndarray
    truth: np.ndarray
    raw_columns: np.ndarray
    raw: np.ndarray  # those columns of the rows, by which their copies are known
    times: np.ndarray | None  # of the rows, if they tell it
    groups: np.ndarray  # the `group_hashes` that occur, if the rows' groups were named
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
        kept = _rows_to_keep(truth, ordered or found.ordered, seed)
        values = _with_hidden_layer(rows, layout, predictor, labels)[kept]
        space = FeatureSpace.fit(values, layout.names, seed)
        sensors = Sensors.fit(rows.values if layout.names else rows.values[:, :0])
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
            dependence=sign,
            error=error,
        )

    def named(self, names: list[str]) -> Self:
        """With these names for the columns of a table that came as an array. Columns without names are no sensors."""
        sensors = self.sensors if names else Sensors.fit(self.raw[:, :0])
        return replace(self, space=replace(self.space, names=names), sensors=sensors)

    def observe(self, X: Any, predictor: Predictor, predictions: Any, probabilistic: bool | None) -> Observed:
        """`probabilistic` says whether the model gave probabilities for the calibration rows."""
        if predictions is not None and predictor.model is not None:
            raise InputError("This validator has a model, which makes the predictions. Leave out predictions=.")
        rows, output = self._ask(self.layout.read(X, predictor), predictor, predictions, probabilistic)
        if probabilistic is not None and probabilistic != (output.support is not None):
            kind = "probabilities from 0 to 1" if probabilistic else "plain labels"
            raise InputError(f"The validator was calibrated on predictions that are {kind}. Give them in that form.")
        if not self.labels.classes:
            output = noting_wild_values(output, self.truth.min(), self.truth.max())
        values = _with_hidden_layer(rows, self.layout, predictor, self.labels)
        if values.shape[1] != len(self.space.scaling.fill):
            raise InputError("The rows of X have another shape than those that the validator was fitted on.")
        return Observed(rows.model_input, rows.table, rows.values, self.space(values), output, output.problems)

    def _ask(
        self, rows: Rows, predictor: Predictor, predictions: Any, probabilistic: bool | None
    ) -> tuple[Rows, Output]:
        """The rows that the model was given, and its answers with each row's problems. X itself is tried first."""

        def answers(X: Any, replaced: np.ndarray) -> Output:
            output = predictor.output(X, len(rows.values), self.labels, predictions, probabilistic)
            problems = self.layout.problems(rows, replaced)
            return output._replace(problems=np.where(problems == "", output.problems, problems))

        untouched = np.zeros_like(rows.gaps)
        if rows.table is None or predictor.model is None:
            return rows, answers(rows.model_input, untouched)
        with suppress(Exception):  # Whatever mending cannot cure is raised again below.
            output = answers(rows.model_input, untouched)
            if not pd.isna(output.shown[rows.gaps.any(axis=1)]).any():
                return rows, output
        table, replaced, unanswered = mend(rows, self.layout, predictor)
        mended = rows._replace(model_input=in_form(table, form_of(rows.model_input), self.layout), table=table)
        return mended, answers(mended.model_input, replaced).without(unanswered, self.labels, "rejected by the model")

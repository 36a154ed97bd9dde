"""What a validator takes from the rows that the model was trained on, and how it reads any rows from then on."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from nirvana.data.dependence import find_dependence
from nirvana.errors import InputError
from nirvana.validator.features import FeatureSpace
from nirvana.validator.history import Sensors
from nirvana.validator.labels import Labels, as_column
from nirvana.validator.layout import Layout, Rows
from nirvana.validator.predictors import Output, Predictor

MOST_ROWS = 30_000
BLOCKS = 60  # of a longer log, this many evenly spaced blocks are kept, since a row's history must stay with it
MOST_RAW_COLUMNS = 256


class Observed(NamedTuple):
    """Rows as the validator sees them, with what the model says about them."""

    model_input: Any
    values: np.ndarray  # as in `Rows`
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
    dependence: str  # the sign that the rows are not independent, or ""
    error: float | None  # a regression's root mean square error on these rows, where that says something

    @classmethod
    def fit(
        cls, X: Any, y: Any, predictor: Predictor, labels: Labels | None, task: str | None, ordered: bool, seed: int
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
        return cls(layout, labels, space, sensors, space(values), truth[kept], raw_columns, raw[kept], sign, error)

    def named(self, names: list[str]) -> Self:
        """With these names for the columns of a table that came as an array. Columns without names are no sensors."""
        sensors = self.sensors if names else Sensors.fit(self.raw[:, :0])
        return replace(self, space=replace(self.space, names=names), sensors=sensors)

    def observe(self, X: Any, predictor: Predictor, predictions: Any, probabilistic: bool | None) -> Observed:
        """`probabilistic` says whether the model gave probabilities for the calibration rows."""
        if predictions is not None and predictor.model is not None:
            raise InputError("This validator has a model, which makes the predictions. Leave out predictions=.")
        rows = self.layout.read(X, predictor)
        output = predictor.output(rows.model_input, len(rows.values), self.labels, predictions, probabilistic)
        if probabilistic is not None and probabilistic != (output.support is not None):
            kind = "probabilities" if probabilistic else "plain labels"
            raise InputError(f"The validator was calibrated on predictions that are {kind}. Give them in that form.")
        values = _with_hidden_layer(rows, self.layout, predictor, self.labels)
        if values.shape[1] != len(self.space.scaling.fill):
            raise InputError("The rows of X have another shape than those that the validator was fitted on.")

        problems = rows.problems
        unreadable = output.prediction == self.labels.unknown if self.labels.classes else np.isnan(output.prediction)
        if unreadable.any():
            problems = np.where(unreadable & (problems == ""), "missing or unknown prediction", problems)
            if not self.labels.classes:  # a value so far off that it counts as an error
                output = output._replace(prediction=np.where(unreadable, 1e30, output.prediction))
        return Observed(rows.model_input, rows.values, self.space(values), output, problems)

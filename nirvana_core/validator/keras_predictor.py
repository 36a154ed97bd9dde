"""A Keras model as a predictor. Where it has dropout, Monte Carlo dropout measures its uncertainty."""

import warnings
from typing import Any

import keras
import numpy as np
import pandas as pd

from nirvana_core.errors import InputError
from nirvana_core.mc_dropout.forward import Forward
from nirvana_core.mc_dropout.inputs import as_arrays, named_parts, unbatched
from nirvana_core.mc_dropout.measures import measure
from nirvana_core.mc_dropout.outputs import loss_kind
from nirvana_core.mc_dropout.reading import prepare
from nirvana_core.mc_dropout.sampling import last_hidden, predict, sample, uncertainty
from nirvana_core.validator.answers import Output, from_probabilities, output_of
from nirvana_core.validator.labels import Labels
from nirvana_core.validator.predictors import Predictor

RATE_IF_ALL_ARE_ZERO = 0.1
FEW_ROWS = 16


def _task(labels: Labels) -> str:
    return "classification" if labels.classes else "regression"


class KerasPredictor(Predictor):
    def __init__(self, model: keras.Model, rate: float | None, passes: int, seed: int) -> None:
        self.model = model
        self.rate = rate
        self.passes = passes
        self.seed = seed

    def unpack(self, X: Any) -> tuple[Any, Any]:
        return unbatched(X)

    def arrays(self, X: Any) -> dict[str, np.ndarray]:
        return dict(zip(named_parts(self.model, X), as_arrays(self.model, X), strict=True))

    def objection(self, X: Any) -> Exception | None:
        try:
            as_arrays(self.model, X)
        except InputError as error:
            return error
        return None

    def hidden(self, X: Any, labels: Labels) -> np.ndarray:
        return last_hidden(self.model, X, _task(labels))

    def training_error(self, X: Any, y: np.ndarray) -> float:
        return float(np.sqrt(np.mean(np.square(predict(self.model, X, "regression")[:, 0] - y))))

    def labels(self, X: Any, y: np.ndarray, task: str | None) -> Labels:
        numbers = pd.to_numeric(pd.Series(y), errors="coerce")
        if numbers.isna().all():
            raise InputError("y must be numbers: for a classifier, the index of each row's class among the outputs.")
        loss, are_whole = loss_kind(self.model), bool((numbers % 1 == 0).all())
        if task is None and are_whole and loss != "regression" and (loss is not None or numbers.isin([0, 1]).all()):
            task = "classification"  # then a single linear output is a logit, and several sigmoids mean one class
        forward, _ = prepare(self.model, X, task)
        if forward.undrivable:
            warnings.warn(f"{forward.undrivable} The validator goes on without Monte Carlo dropout.", stacklevel=4)
        return Labels(list(range(forward.classes)))

    def _active_rate(self, forward: Forward) -> tuple[bool, float | None]:
        """Whether any dropout is active, and the rate to ask for."""
        if forward.undrivable:
            return False, None
        if forward.dropout_rates(self.rate).any():
            return True, self.rate
        return self.rate is None and bool(forward.sites), RATE_IF_ALL_ARE_ZERO

    def output(self, X: Any, rows: int, labels: Labels, predictions: Any, probabilistic: bool | None) -> Output:
        task = _task(labels)
        has_dropout, rate = self._active_rate(prepare(self.model, X, task)[0])
        plain = predict(self.model, X, task)
        if not has_dropout:
            return from_probabilities(plain, labels) if labels.classes else output_of(plain[:, 0].astype(float), labels)

        if rows <= FEW_ROWS:  # for which building a DataFrame would take longer than the sampling
            measures = measure(sample(self.model, X, self.passes, rate, self.seed, task))
        else:
            table = uncertainty(self.model, X, self.passes, rate, self.seed, task)
            measures = {str(name): column.to_numpy() for name, column in table.items()}
        measures = {name: column.astype(float) for name, column in measures.items()}
        under_dropout = measures.pop("prediction")
        if not labels.classes:
            return output_of(plain[:, 0].astype(float), labels, under_dropout, **measures)
        # Where dropout prefers another class, the model's ordinary answer is taken to be its second choice.
        prediction = plain.argmax(axis=1)
        support = measures["confidence"] - measures["margin"] * (prediction != under_dropout)
        return output_of(prediction, labels, support, **measures)

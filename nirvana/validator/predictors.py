"""A model as the validator knows it: something that predicts. Keras models are in `keras_predictor`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nirvana.errors import InputError
from nirvana.mc_dropout.measures import measure
from nirvana.validator.labels import Labels, classes_in, look_like_classes


class Output(NamedTuple):
    """What a model says about some rows."""

    prediction: np.ndarray  # class indices, or a regression's values
    shown: np.ndarray  # the same as the user writes labels
    support: np.ndarray | None  # the model's probability of its prediction; for a regression, the mean over dropout
    measures: dict[str, np.ndarray]  # those of `nirvana.quantify` that the model can give


def is_keras(model: Any) -> bool:
    """Whether this is a Keras model, found out without importing Keras."""
    return any(kind.__name__ == "Model" and "keras" in kind.__module__ for kind in type(model).__mro__)


def from_probabilities(probabilities: np.ndarray, labels: Labels, prediction: np.ndarray | None = None) -> Output:
    """The output of a model without dropout. By default it predicts the most probable class."""
    prediction = probabilities.argmax(axis=1) if prediction is None else prediction
    measures = measure(probabilities[None])
    support = probabilities[np.arange(len(prediction)), prediction]
    kept = {name: measures[name] for name in ("confidence", "entropy", "margin")}
    return Output(prediction, labels.decode(prediction), support, kept)


def _as_probabilities(answer: Any, labels: Labels) -> np.ndarray:
    if isinstance(answer, pd.DataFrame) and set(answer.columns) == set(labels.classes):
        answer = answer[labels.classes]
    probabilities = np.asarray(answer, float)
    if probabilities.shape[1] != len(labels.classes):
        raise InputError(
            f"The predictions have {probabilities.shape[1]} columns, and there are {len(labels.classes)} classes: "
            f"{', '.join(labels.names[:-1])}. Give one probability for each class, in that order."
        )
    if not ((probabilities >= 0).all() and np.allclose(probabilities.sum(axis=1), 1, atol=0.02)):
        raise InputError(
            "The predictions have several columns that are not probabilities which sum to 1. Apply a softmax to "
            "logits. Several labels or several values a row cannot be judged."
        )
    return probabilities


def _from_one_probability(second: np.ndarray, labels: Labels) -> Output:
    """From the probability of the second of two classes, which may have gaps."""
    gaps = np.isnan(second)
    second = np.where(gaps, 0.5, second)
    output = from_probabilities(np.column_stack([1 - second, second]), labels)
    if not gaps.any():
        return output
    shown = output.shown.astype(object)
    shown[gaps] = None
    return output._replace(prediction=np.where(gaps, labels.unknown, output.prediction), shown=shown)


def interpret(answer: Any, labels: Labels, rows: int, probabilistic: bool | None) -> Output:
    """Read labels, values, a probability for each class, or the probability of the second of two classes.

    `probabilistic` is what the calibration rows had, since a few probabilities of 0 and 1 look like labels.
    """
    values = np.asarray(answer)
    if values.ndim not in (1, 2) or len(values) != rows:
        raise InputError(f"X has {rows} rows, but the predictions have shape {values.shape}. Give one for each row.")
    if values.ndim == 2 and values.shape[1] > 1:
        if not labels.classes:
            raise InputError(f"The model predicts {values.shape[1]} values a row, and a validator can judge only one.")
        return from_probabilities(_as_probabilities(answer, labels), labels)

    values = values.reshape(rows)
    if not labels.classes:
        prediction = labels.encode(values)
        return Output(prediction, prediction, None, {})
    if len(labels.classes) == 2 and values.dtype.kind == "f" and not ((values < 0) | (values > 1)).any():
        is_fraction = (values > 0) & (values < 1) & ~pd.Index(values).isin(labels.classes)
        if probabilistic or is_fraction.any():
            return _from_one_probability(values.astype(float), labels)
    prediction = labels.encode(values)
    known = labels.is_given(prediction) & (prediction != labels.unknown)
    shown = labels.decode(np.where(known, prediction, 0))
    if not known.all():
        shown = np.where(known, shown.astype(object), values.astype(object))
    return Output(np.where(known, prediction, labels.unknown), shown, None, {})


class Predictor:
    """An estimator with `predict_proba` or `predict`, a function of X, or None for predictions that come with X."""

    def __init__(self, model: Any) -> None:
        if not (model is None or callable(model) or hasattr(model, "predict") or hasattr(model, "predict_proba")):
            raise InputError(
                f"A {type(model).__name__} is not a model. Give a Keras model, an object with predict_proba or "
                "predict, a function of X, or None if you have only the predictions."
            )
        self.model = model

    def unpack(self, X: Any) -> tuple[Any, Any]:
        """X, and the labels if X holds them too. Only a Keras model's datasets do."""
        return X, None

    def arrays(self, X: Any) -> dict[str, np.ndarray]:
        """X as one array for each input of the model, by name."""
        if isinstance(X, Mapping):
            return {str(name): np.asarray(X[name]) for name in sorted(X)}
        try:
            return {"X": X.toarray() if hasattr(X, "toarray") else np.atleast_1d(X)}
        except ValueError as error:
            raise InputError(f"The rows of X must all have one shape: {error}") from error

    def hidden(self, X: Any, labels: Labels) -> np.ndarray | None:
        """The model's own features of each row, if it shows them."""
        return None

    def training_error(self, X: Any, y: np.ndarray) -> float | None:
        """A regression's root mean square error on its training rows. Trees can fit those exactly, so it is unknown."""
        return None

    def labels(self, X: Any, y: np.ndarray, task: str | None) -> Labels:
        """The model's classes, or none for a regression."""
        if task != "regression" and hasattr(self.model, "classes_"):
            if np.ndim(self.model.classes_[0]):
                raise InputError("The model predicts several labels a row, and a validator can judge only one.")
            return Labels(np.asarray(self.model.classes_).tolist())
        if task == "regression" or (task is None and self._is_regression(y)):
            return Labels([])
        classes = classes_in(y)
        if self.model is not None and all(isinstance(label, int | float) for label in classes):
            # Training rows may lack a class that the model has an output for.
            answer = np.asarray(self._call(X))
            if answer.ndim == 2 and answer.shape[1] > len(classes) and set(classes) < set(range(answer.shape[1])):
                return Labels(list(range(answer.shape[1])))
        return Labels(classes)

    def _is_regression(self, y: np.ndarray) -> bool:
        if hasattr(self.model, "__sklearn_tags__") and self.model.__sklearn_tags__().estimator_type == "regressor":
            return True
        return not look_like_classes(y)

    def _call(self, X: Any) -> Any:
        # XGBoost's Booster takes a plain table only through inplace_predict.
        for name in ("predict_proba", "inplace_predict", "predict"):
            if hasattr(self.model, name):
                return getattr(self.model, name)(X)
        return self.model(X)

    def output(self, X: Any, rows: int, labels: Labels, predictions: Any, probabilistic: bool | None) -> Output:
        if self.model is None:
            if predictions is None:
                raise InputError("This validator has no model, so give the other system's predictions= with X.")
            return interpret(predictions, labels, rows, probabilistic)
        output = interpret(self._call(X), labels, rows, probabilistic)
        if labels.classes and hasattr(self.model, "predict_proba") and hasattr(self.model, "predict"):
            return self._with_own_decisions(X, output, labels)
        return output

    def _with_own_decisions(self, X: Any, output: Output, labels: Labels) -> Output:
        """An estimator may predict another class than its most probable one, as one with a tuned threshold does."""
        prediction = labels.encode(np.asarray(self.model.predict(X)).reshape(-1))
        if len(prediction) != len(output.prediction) or (prediction == labels.unknown).any():
            raise InputError("The model's predict does not give one of its classes for each row.")
        if (prediction == output.prediction).all():
            return output
        return from_probabilities(_as_probabilities(self.model.predict_proba(X), labels), labels, prediction)

"""A model as the validator knows it: something that predicts. Keras models are in `keras_predictor`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nirvana_core.errors import InputError
from nirvana_core.validator.answers import Output, interpret
from nirvana_core.validator.labels import Labels, classes_in, look_like_classes
from nirvana_core.validator.trees import TREES


def _is_a(model: Any, library: str, name: str) -> bool:
    """As `isinstance`, without importing the library."""
    return any(kind.__name__ == name and library in kind.__module__ for kind in type(model).__mro__)


def is_keras(model: Any) -> bool:
    return _is_a(model, "keras", "Model")


class Predictor:
    """An estimator with `predict_proba` or `predict`, a function of X, or None for predictions that come with X."""

    def __init__(self, model: Any) -> None:
        if not (model is None or callable(model) or hasattr(model, "predict") or hasattr(model, "predict_proba")):
            raise InputError(
                f"A {type(model).__name__} is not a model. Give a Keras model, an object with predict_proba or "
                f'predict, a function of X, "{TREES}" to have one trained, or None if you have only the predictions.'
            )
        if _is_a(model, "torch", "Module"):
            raise InputError(
                "A PyTorch module takes tensors and may give logits. Call model.eval(), and give a function such as "
                "lambda X: model(torch.tensor(np.asarray(X)).float()).softmax(1).detach().numpy()."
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

    def objection(self, X: Any) -> Exception | None:
        """The error that the model raises on X, if any. An answer of NaN counts as one."""
        try:
            has_gaps = pd.isna(np.asarray(self._call(X))).any()
        except Exception as error:  # A model may raise anything.
            return error
        return ValueError("It answers NaN.") if has_gaps else None

    def output(self, X: Any, rows: int, labels: Labels, predictions: Any, probabilistic: bool | None) -> Output:
        if self.model is None:
            if predictions is None:
                raise InputError("This validator has no model, so give the other system's predictions= with X.")
            return interpret(predictions, labels, rows, probabilistic)
        decided = None
        # An estimator may predict another class than its most probable one, as one with a tuned threshold does.
        if labels.classes and hasattr(self.model, "predict_proba") and hasattr(self.model, "predict"):
            decided = labels.encode(np.asarray(self.model.predict(X)).reshape(-1))
            if len(decided) != rows or not labels.is_class(decided).all():
                raise InputError("The model's predict does not give one of its classes for each row.")
        return interpret(self._call(X), labels, rows, probabilistic, decided)


class TreesPredictor(Predictor):
    """Stands for the validator's own trees. They answer later, once each row's history is known."""

    def __init__(self) -> None:
        self.model = TREES

    def labels(self, X: Any, y: np.ndarray, task: str | None) -> Labels:
        return Predictor(None).labels(X, y, task)

    def output(self, X: Any, rows: int, labels: Labels, predictions: Any, probabilistic: bool | None) -> Output:
        undecided = np.full(rows, np.nan)
        return Output(undecided, undecided, None, {}, np.full(rows, "", object))

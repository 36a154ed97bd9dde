"""A few rows with a model's answers to them, by which `load` knows whether it has been handed the same model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from nirvana.errors import InputError
from nirvana.validator.predictors import Output, Predictor
from nirvana.validator.training_rows import Observed, TrainingRows

ROWS = 32


def _answers(output: Output) -> np.ndarray:
    return np.column_stack([output.prediction, output.prediction if output.support is None else output.support])


def _agree(answers: np.ndarray, others: np.ndarray) -> bool:
    return bool(np.allclose(answers, others, rtol=1e-3, atol=1e-3 * np.abs(answers).max()))


@dataclass(frozen=True)
class Probe:
    rows: np.ndarray | list[Any]
    columns: list[Any] | None  # if the rows are those of a DataFrame
    answers: np.ndarray

    @classmethod
    def take(cls, rows: Observed) -> Self | None:
        """None for inputs that are neither a DataFrame nor one array."""
        X, chosen = rows.model_input, np.unique(np.linspace(0, len(rows.values) - 1, ROWS).astype(int))
        answers = _answers(rows.output)[chosen]
        if isinstance(X, pd.DataFrame):
            cells = X.iloc[chosen].astype(object)
            cells = cells.where(cells.notna(), np.nan)
            is_plain = cells.map(lambda cell: isinstance(cell, str | int | float)).all(axis=None)
            return cls(cells.to_numpy().tolist(), X.columns.tolist(), answers) if is_plain else None
        if isinstance(X, np.ndarray) and X.dtype != object:
            return cls(X[chosen], None, answers)
        return None

    def verify(self, training: TrainingRows, predictor: Predictor, probabilistic: bool) -> None:
        """Refuse a model that answers otherwise, unless its answers vary from call to call anyway."""
        X = self.rows if self.columns is None else pd.DataFrame(self.rows, columns=self.columns)

        def ask() -> np.ndarray:
            return _answers(training.observe(X, predictor, None, probabilistic).output)

        if not _agree(self.answers, answers := ask()) and _agree(answers, ask()):
            raise InputError(
                "This is not the model that the validator was calibrated for: it gives other answers on the "
                "calibration rows. Load the validator with that model, or fit a new validator for this one."
            )

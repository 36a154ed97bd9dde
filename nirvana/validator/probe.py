"""A few rows with a model's answers to them, by which `load` knows whether it has been handed the same model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from nirvana.errors import InputError
from nirvana.validator.answers import Output
from nirvana.validator.mending import form_of, in_form
from nirvana.validator.predictors import Predictor
from nirvana.validator.training_rows import Observed, TrainingRows

ROWS = 32
ANOTHER_MODEL = (
    "This is not the model that the validator was calibrated for. Load the validator with that model, or fit a new "
    "validator for this one."
)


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
    except (ValueError, TypeError, NotImplementedError):  # such as text and numbers in one column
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

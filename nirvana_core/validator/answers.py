"""What a model or another system answers: labels, values or probabilities, taken as they are given."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nirvana_core import scores
from nirvana_core.data.tables.numbers import is_customary
from nirvana_core.errors import InputError
from nirvana_core.mc_dropout.measures import measure
from nirvana_core.validator.labels import Labels

ROUNDING = 0.02  # by which probabilities may miss their bounds and their sum
MOST_MARKERS = 3  # different numbers such as -999, in a column of probabilities
NO_VALUE = 1e30  # stands for a regression's missing prediction, and is so far off that it counts as an error
MISSING = "missing or unknown prediction"


class Output(NamedTuple):
    """What a model says about some rows."""

    prediction: np.ndarray  # class indices, or a regression's values
    shown: np.ndarray  # the same as the user writes labels
    support: np.ndarray | None  # the model's probability of its prediction; for a regression, the mean over dropout
    measures: dict[str, np.ndarray]  # those of `nirvana.quantify` that the model can give
    problems: np.ndarray  # what is wrong with each answer, or ""

    def noting(self, rows: np.ndarray, problem: str) -> Output:
        """With this problem for those of `rows` that have none yet."""
        return self._replace(problems=np.where(rows & (self.problems == ""), problem, self.problems))

    def without(self, rows: np.ndarray, labels: Labels, problem: str = MISSING) -> Output:
        """With no prediction for these rows, which then count as errors."""
        if not rows.any():
            return self
        prediction = np.where(rows, labels.unknown if labels.classes else NO_VALUE, self.prediction)
        shown = self.shown.astype(object if labels.classes else float)
        shown[rows] = None
        return self._replace(prediction=prediction, shown=shown).noting(rows, problem)


def output_of(
    prediction: np.ndarray, labels: Labels, support: np.ndarray | None = None, **measures: np.ndarray
) -> Output:
    output = Output(prediction, labels.decode(prediction), support, measures, np.full(len(prediction), "", object))
    return output if labels.classes else output.without(~np.isfinite(prediction), labels)


def confidence_in(prediction: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """The probability of each prediction, as "support", and the measures of uncertainty that need no dropout."""
    measures = measure(probabilities[None])
    support = probabilities[np.arange(len(prediction)), prediction]
    return {"support": support} | {name: measures[name] for name in ("confidence", "entropy", "margin")}


def from_probabilities(probabilities: np.ndarray, labels: Labels, prediction: np.ndarray | None = None) -> Output:
    """The output of a model without dropout. By default it predicts the most probable class."""
    prediction = probabilities.argmax(axis=1) if prediction is None else prediction
    return output_of(prediction, labels, **confidence_in(prediction, probabilities))


def _from_doubtful_probabilities(probabilities: np.ndarray, labels: Labels, decided: np.ndarray | None) -> Output:
    """A row that is no set of probabilities has no prediction. One that is only out by rounding is merely flagged."""
    gaps = np.isnan(probabilities).any(axis=1)
    is_valid = (probabilities >= -ROUNDING).all(axis=1) & (np.abs(probabilities.sum(axis=1) - 1) <= ROUNDING)
    usable = np.where(is_valid[:, None], probabilities.clip(0, 1), 1 / probabilities.shape[1])
    output = from_probabilities(usable, labels, decided).noting(gaps, MISSING)
    output = output.noting((usable != probabilities).any(axis=1), "impossible probability")
    return output if decided is not None else output.without(~is_valid, labels)


def _from_columns(answer: Any, labels: Labels, decided: np.ndarray | None) -> Output:
    if isinstance(answer, pd.DataFrame) and set(answer.columns) == set(labels.classes):
        answer = answer[labels.classes]
    probabilities = np.asarray(answer, float)
    if not labels.classes:
        raise InputError(f"The model predicts {probabilities.shape[1]} values a row, and only one can be judged.")
    if probabilities.shape[1] != len(labels.classes):
        raise InputError(
            f"The predictions have {probabilities.shape[1]} columns, and there are {len(labels.classes)} classes: "
            f"{', '.join(labels.names[:-1])}. Give one probability for each class, in that order."
        )
    is_off = (probabilities < -ROUNDING).any(axis=1) | (np.abs(probabilities.sum(axis=1) - 1) > ROUNDING)
    if is_off.sum() > max(1, len(is_off) / 2):
        raise InputError(
            "The predictions have several columns that are not probabilities which sum to 1. Divide percentages by "
            "100, or apply a softmax to logits. Several labels or several values a row cannot be judged."
        )
    return _from_doubtful_probabilities(probabilities, labels, decided)


def _as_floats(values: np.ndarray) -> np.ndarray:
    return pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(float, na_value=np.nan)


def _are_probabilities(values: np.ndarray, labels: Labels, probabilistic: bool | None) -> bool:
    """Whether one column holds the probability of the second of two classes."""
    numbers = _as_floats(values)
    if len(np.unique(numbers[np.abs(numbers - 0.5) > 0.5 + ROUNDING])) > MOST_MARKERS:
        return False
    if probabilistic:  # and a few probabilities of 0 and 1 look like labels
        return not labels.is_class(labels.encode(values[np.isnan(numbers)])).any()
    return bool(((numbers > 0) & (numbers < 1) & ~pd.Index(numbers).isin(labels.classes)).any())


def interpret(
    answer: Any, labels: Labels, rows: int, probabilistic: bool | None, decided: np.ndarray | None = None
) -> Output:
    """Read labels, values, a probability for each class, or the probability of the second of two classes.

    `probabilistic` is what the calibration rows had. `decided` holds the class indices that the model predicts, if it
    gives those beside its probabilities.
    """
    values = np.asarray(answer)
    if values.ndim not in (1, 2) or len(values) != rows:
        raise InputError(
            f"X has {rows} rows, but the predictions have shape {values.shape}. Give one for each row. For a model of "
            "windows, make each window a row of X, as an array of (windows, steps, sensors)."
        )
    if values.ndim == 2 and values.shape[1] > 1:
        return _from_columns(answer, labels, decided)
    values = values.reshape(rows)
    if not labels.classes:
        return output_of(values.astype(float) if values.dtype.kind in "biuf" else _as_floats(values), labels)
    if len(labels.classes) == 2 and _are_probabilities(values, labels, probabilistic):
        second = _as_floats(values)
        return _from_doubtful_probabilities(np.column_stack([1 - second, second]), labels, decided)
    prediction = labels.encode(values)
    known = labels.is_class(prediction)
    output = output_of(np.where(known, prediction, 0), labels).without(~known, labels)
    return output if known.all() else output._replace(shown=np.where(known, output.shown, values.astype(object)))


def noting_wild_values(output: Output, low: float, high: float) -> Output:
    """Flags a regression's predictions that no label from `low` to `high` comes near, such as -999."""
    beyond = np.maximum(low - output.prediction, output.prediction - high)
    markers = [value for value in np.unique(output.prediction[beyond > 0]) if is_customary(value)]
    is_wild = (beyond > (high - low or np.inf)) | np.isin(output.prediction, markers)
    return output.noting(is_wild, "prediction far outside the range of the labels")


def _why_no_classes(strays: np.ndarray, labels: Labels) -> str:
    numbers = _as_floats(pd.Series(strays).astype("str").str.rstrip("% ").to_numpy(object))
    different = np.unique(numbers[np.isfinite(numbers)])
    if len(different) > MOST_MARKERS and len(labels.classes) > 2:
        return 'If they are a regression\'s values, such as of counts, give --task regression or task="regression".'
    if len(different) > MOST_MARKERS and different[0] >= 0 and different[-1] <= 100:
        return "If they are percentages, divide them by 100."
    if len(different) > MOST_MARKERS:
        return "If they are scores or logits, turn them into probabilities from 0 to 1."
    if list(different) == [-1]:
        return "An outlier detector gives -1 for an outlier and 1 for a normal row. Replace both by their labels."
    return "Write each prediction as its label is written."


def refuse_misread(output: Output, truth: np.ndarray, labels: Labels) -> None:
    """Raise an InputError if the answers on the calibration rows evidently mean something else than they seem to."""
    if not labels.classes:
        return
    is_stray = (output.prediction == labels.unknown) & (labels.encode(output.shown) == labels.unknown)
    lacks_a_class = len(np.unique(output.prediction[labels.is_class(output.prediction)])) < len(labels.classes)
    is_a_scale = len(pd.unique(output.shown[is_stray])) > MOST_MARKERS
    if is_stray.mean() > (0.01 if lacks_a_class or is_a_scale else 0.5):
        raise InputError(
            f'{is_stray.mean():.0%} of the predictions, such as "{output.shown[is_stray][0]}", are none of the classes '
            f"({', '.join(labels.names[:-1])}). {_why_no_classes(output.shown[is_stray], labels)}"
        )
    if len(labels.classes) == 2 and output.support is not None and np.bincount(truth, minlength=2)[:2].min() >= 5:
        of_second = np.where(output.prediction == 1, output.support, 1 - output.support)
        if scores.auroc(truth == 1, of_second) < 0.25 and np.mean(output.prediction != truth) > 0.5:
            first, second = labels.names[:2]
            raise InputError(
                f'The probabilities seem to be those of "{first}", but one probability is taken as that of the second '
                f'class, "{second}". Give 1 minus each, or on the command line --classes "{second}" "{first}".'
            )

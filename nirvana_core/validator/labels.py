"""Between a user's labels and the class indices or values that the validator computes with."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nirvana_core.data.tables.categories import MISSING, UNKNOWN, to_codes
from nirvana_core.data.tables.labels import match_labels
from nirvana_core.errors import InputError, suggest

MOST_CODES = 20  # more different whole numbers than this are measurements, not classes


def as_column(y: Any, rows: int) -> np.ndarray:
    """One label for each row, from a column of labels or from one-hot rows."""
    if y is None:
        raise InputError("Give y, the true label of each row of X.")
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2:
        is_numeric = labels.dtype.kind in "biuf"
        if not (is_numeric and labels.min() >= 0 and np.allclose(labels.sum(axis=1), 1, atol=1e-3)):
            raise InputError(
                f"y has {labels.shape[1]} columns that are not one-hot, so a row has several labels or several values. "
                "A validator judges one class or one number a row. Make one validator for each output."
            )
        labels = labels.argmax(axis=1)
    if labels.shape != (rows,):
        raise InputError(f"X has {rows} rows and y has shape {labels.shape}. Give the rows one label each.")
    return labels


def look_like_classes(y: np.ndarray) -> bool:
    """Whether labels are text, or a few whole numbers."""
    values = pd.Series(y).dropna().infer_objects()
    if values.dtype.kind not in "iuf":
        return True
    return bool((values % 1 == 0).all() and values.nunique() <= MOST_CODES)


def classes_in(y: np.ndarray) -> list[Any]:
    """The different labels in sorted order."""
    return pd.Categorical(y).categories.tolist()


@dataclass(frozen=True)
class Labels:
    """The classes in the order of the model's outputs. A regression has none."""

    classes: list[Any]

    @property
    def unknown(self) -> int:
        """The class index of a label that is none of the classes."""
        return len(self.classes)

    @property
    def names(self) -> list[str]:
        """A name for each class index."""
        return [*map(str, self.classes), "(any other)"]

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Class indices, or a regression's values with NaN for a missing one."""
        if not self.classes:
            return self._numbers(y)
        codes, values = pd.factorize(y)
        index_of = {label: index for index, label in enumerate(self.classes)}
        indices = np.array([index_of.get(value, self.unknown) for value in values.tolist()], int)
        if (unmatched := indices == self.unknown).any():
            # As in files, "Fault " is the class "fault", and "1.0" is the class 1.
            text = pd.Series(values[unmatched]).astype("str")
            matched = to_codes(text, self.names[:-1])
            indices[unmatched] = np.where(matched == UNKNOWN, self.unknown, matched)
        return np.append(indices, MISSING)[codes]

    def _numbers(self, y: np.ndarray) -> np.ndarray:
        if y.dtype.kind in "biuf":
            return np.where(np.isfinite(y), y, np.nan).astype(float)
        return match_labels(pd.Series(y).astype("str").fillna(""), [])

    def decode(self, prediction: np.ndarray) -> np.ndarray:
        """Predictions as the user writes labels."""
        if not self.classes:
            return prediction
        is_text = any(isinstance(label, str) for label in self.classes)
        return np.array(self.classes, object if is_text else None)[prediction]

    def is_given(self, encoded: np.ndarray) -> np.ndarray:
        return encoded != MISSING if self.classes else np.isfinite(encoded)

    def as_floats(self, encoded: np.ndarray) -> np.ndarray:
        """With NaN for a missing label."""
        return np.where(self.is_given(encoded), encoded, np.nan)

    def is_class(self, encoded: np.ndarray) -> np.ndarray:
        return (encoded != MISSING) & (encoded != self.unknown)

    def truth(self, y: np.ndarray, *, allow_missing: bool = False, allow_unknown: bool = True) -> np.ndarray:
        """`encode`, with checks. A class that the model does not know may be a new kind of fault, and is an error."""
        truth = self.encode(y)
        if not allow_missing and not (given := self.is_given(truth)).all():
            wanted = "a label" if self.classes else "a finite number"
            raise InputError(f"Row {np.argmin(given)} of y is not {wanted}. Leave out the rows that have no label.")
        if self.classes and (unknown := truth == self.unknown).any():
            label = str(y[unknown][0])
            are_spelt_otherwise = not self.is_class(truth).any() and len(pd.unique(y[unknown])) > 1
            if not allow_unknown or are_spelt_otherwise:
                if self.classes == list(range(len(self.classes))):
                    known = f"the model's {len(self.classes)} classes, numbered from 0"
                    raise InputError(f'Every label must be one of {known}, and "{label}" is not.')
                raise InputError(f'The label "{label}" is no known class. {suggest(label, self.names[:-1], "They")}')
            message = f'{unknown.sum():,} rows have a label that the model cannot predict, such as "{label}".'
            warnings.warn(f"{message} They count as errors.", stacklevel=3)
        return truth

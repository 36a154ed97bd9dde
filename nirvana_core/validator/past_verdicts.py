"""The verdicts that rows got at the time. When their labels arrive, errors and misses count against those."""

import warnings
from collections import deque
from typing import Any

import numpy as np

from nirvana_core.data.repeats import row_hashes
from nirvana_core.errors import InputError
from nirvana_core.validator.labels import Labels

REMEMBERED_ROWS = 200_000
FEWEST_ROWS_TO_SUSPECT_A_SELECTION = 50
ASK_FOR_PREDICTIONS = (
    "Updates change the trees, and an error counts against what they predicted at the time. With flagged, give the "
    "column prediction that these rows got, as predictions=."
)


def _keys(values: np.ndarray, flagged: np.ndarray) -> np.ndarray:
    """A number for each row, which is the same only for the same readings with the same flag."""
    return row_hashes(values) ^ flagged.astype(np.uint64)


class PastPredictions:
    """What the trees predicted for the rows that were checked last. Updates change the trees, and so their answers."""

    def __init__(self) -> None:
        self._batches: deque[tuple[np.ndarray, np.ndarray]] = deque()
        self._rows = 0

    def add(self, values: np.ndarray, flagged: np.ndarray, prediction: np.ndarray) -> None:
        self._batches.append((_keys(values, flagged), prediction))
        self._rows += len(prediction)
        while self._rows - len(self._batches[0][1]) >= REMEMBERED_ROWS:
            self._rows -= len(self._batches.popleft()[1])

    def find(self, values: np.ndarray, flagged: np.ndarray) -> np.ndarray:
        """The predictions of the check that gave these rows, one after another, these flags."""
        batches, wanted = list(self._batches), _keys(values, flagged)
        remembered = b"".join(keys.tobytes() for keys, _ in batches)
        starts, position = [], remembered.find(wanted.tobytes())
        while position >= 0:
            starts.append(position // wanted.itemsize)
            position = remembered.find(wanted.tobytes(), position + wanted.nbytes)
        if not starts:
            raise InputError(ASK_FOR_PREDICTIONS)
        predictions = np.concatenate([prediction for _, prediction in batches])
        first, *others = (predictions[start : start + len(wanted)] for start in starts)
        if not all(np.array_equal(first, other, equal_nan=True) for other in others):
            raise InputError(f"These rows were checked more than once, with other predictions. {ASK_FOR_PREDICTIONS}")
        return first


def read_flags(flagged: Any, rows: int) -> np.ndarray:
    if np.shape(flagged) != (rows,) or not np.isin(flagged, [0, 1]).all():
        raise InputError(f"flagged must hold True or False for each of the {rows:,} rows.")
    return np.asarray(flagged, bool)


def read_predictions(predictions: Any, labelled: np.ndarray, labels: Labels) -> np.ndarray:
    """The column `prediction` of an earlier check, as class indices or values. Only labelled rows need one."""
    if np.shape(predictions) != labelled.shape:
        raise InputError(f"predictions must hold one for each of the {len(labelled):,} rows.")
    encoded = labels.encode(np.asarray(predictions))
    is_readable = labels.is_class(encoded) if labels.classes else np.isfinite(encoded)
    if (unreadable := labelled & ~is_readable).any():
        raise InputError(f'"{np.asarray(predictions)[unreadable][0]}" is no prediction that this validator gives.')
    return encoded


def warn_of_a_selection(flagged: np.ndarray, labelled: np.ndarray, all_may_be_flagged: bool) -> None:
    """`all_may_be_flagged` says whether a whole batch of flags is natural, as in one bad stretch of a log."""
    is_selection = flagged[labelled].all() and labelled.sum() >= FEWEST_ROWS_TO_SUSPECT_A_SELECTION
    if is_selection and not (flagged.all() and all_may_be_flagged):
        warnings.warn(
            "All of these labelled rows were flagged. If only flagged rows get labels, missed errors are never "
            "seen, and the bound on them says nothing. Label rows without regard to their flags.",
            stacklevel=3,
        )

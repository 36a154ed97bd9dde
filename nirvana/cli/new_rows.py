"""The rows that `check` and `update` are given, read in batches as the validator's model takes them."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nirvana.data.tables.columns import find_column, fold
from nirvana.data.tables.files import read_chunks
from nirvana.data.tables.labels import match_labels
from nirvana.data.tables.times import time_order
from nirvana.errors import InputError
from nirvana.publish.terminal import say
from nirvana.validator.inputs import Inputs, Preprocessed
from nirvana.validator.monitor import COLUMNS
from nirvana.validator.validator import Validator

ADDED_COLUMNS = tuple(COLUMNS)  # by `check`
CLASH_PREFIX = "input "  # for a column of the user's that has one of those names
MOST_IMAGE_VALUES = 25_000_000  # in a batch
ROWS_A_BATCH = 20_000


class Batch(NamedTuple):
    text: pd.DataFrame  # the rows as the user knows them
    rows: Preprocessed
    labels: np.ndarray  # class names or "", or a regression's values or NaN
    flagged: pd.Series | None  # if the file is what `check` printed


def inputs_of(validator: Validator) -> Inputs:
    if validator.inputs_ is None:
        raise InputError("This validator was made in Python and holds no preprocessing. Use it through nirvana.load.")
    return validator.inputs_


def _as_before_check(text: pd.DataFrame) -> pd.DataFrame:
    """The user's own columns under their own names, without the apostrophes that were added for spreadsheets."""
    own = text.drop(columns=list(ADDED_COLUMNS), errors="ignore")
    original = {name: name[1:] for name in own if name[:2] in ("'=", "'+", "'-", "'@")}
    original |= {CLASH_PREFIX + name: name for name in ADDED_COLUMNS}
    own = own.rename(columns=original)
    for name in own:
        if own[name].str.startswith("'").any():
            own[name] = own[name].str.replace(r"^'([=+\-@])", r"\1", regex=True)
    marks = text.attrs["decimal"]
    own.attrs["decimal"] = type(marks)({original.get(name, name): mark for name, mark in marks.items()})
    return own


def _labels(text: pd.DataFrame, inputs: Inputs) -> np.ndarray:
    taken = inputs.schema.locate(list(text.columns), "") if inputs.schema else []
    try:
        cells = text[find_column(inputs.label or "label", [name for name in text if name not in taken], "")]
    except InputError:  # the label is optional
        cells = pd.Series("", text.index, dtype="str")
    return cells.to_numpy(object) if inputs.classes else match_labels(cells, [])


def read_batches(inputs: Inputs, path: Path) -> Iterator[Batch]:
    if inputs.kind == "images":
        from nirvana.data.images.images import list_images

        found, size = list_images(path), int(np.clip(MOST_IMAGE_VALUES // np.prod(inputs.shape), 1, 512))
        for start in range(0, len(found), size):
            part = found[start : start + size]
            text = part.assign(file=[file.relative_to(path).as_posix() for file in part.file])
            yield Batch(text, inputs.read(part.file), _labels(text, inputs), None)
    elif inputs.kind == "points":
        from nirvana.data.lidar.objects import read_objects

        found = read_objects(path)
        yield Batch(found[["scene", "frame", "track", "label"]], inputs.read(found), _labels(found, inputs), None)
    elif inputs.schema:
        for text in read_chunks(path, inputs.schema.columns, say):
            own, flagged = text, None
            if {"p_wrong", "flagged"} <= set(text.columns) and "p_wrong" not in inputs.schema.columns:
                own, flagged = _as_before_check(text), text.flagged
            yield Batch(text, inputs.read_text(own, str(path)), _labels(own, inputs), flagged)


def time_columns(inputs: Inputs, text: pd.DataFrame) -> pd.DataFrame:
    wanted = {fold(name) for name in inputs.schema.time_columns} if inputs.schema else set()
    return text[[name for name in text if fold(name) in wanted]]


def times_of(inputs: Inputs, columns: list[pd.DataFrame], path: Path) -> np.ndarray | None:
    """The time of every row of a file, from the `time_columns` of its batches. None if it tells no time."""
    if inputs.schema is None or not inputs.schema.time_columns:
        return None
    times = inputs.schema.times(pd.concat(columns, ignore_index=True), str(path))
    if times is None:
        say(f'{path} has no readable "{inputs.schema.time_columns[0]}", so its rows are taken to be oldest first.')
    return times


def in_judging_order(
    inputs: Inputs, batches: Iterable[Batch], path: Path
) -> Iterator[tuple[np.ndarray, Preprocessed, np.ndarray]]:
    """The rows' indices in the file, the rows, and their labels. A log comes oldest first, whatever the file's order.

    The order is known only once the whole file has been read, so meanwhile a log's rows wait in a temporary file.
    """
    if inputs.schema is None or not inputs.schema.time_columns:
        done = 0
        for batch in batches:
            yield np.arange(done, done + len(batch.labels)), batch.rows, batch.labels
            done += len(batch.labels)
        return

    with tempfile.TemporaryFile() as waiting:
        columns, without_X, labels = [], [], []
        for batch in batches:
            waiting.write(batch.rows.X.tobytes())
            columns.append(time_columns(inputs, batch.text))
            without_X.append(batch.rows._replace(X=np.zeros(0)))
            labels.append(batch.labels)
        waiting.flush()
        all_labels = np.concatenate(labels)
        X = np.memmap(waiting, batch.rows.X.dtype, "r", shape=(len(all_labels), *inputs.shape))
        whole = Preprocessed.joined(without_X)._replace(X=X)
        times = times_of(inputs, columns, path)
        order = np.arange(len(X)) if times is None else time_order(times)
        for start in range(0, len(order), ROWS_A_BATCH):
            rows = order[start : start + ROWS_A_BATCH]
            yield rows, whole.take(rows), all_labels[rows]

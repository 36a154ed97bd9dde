"""The rows that `check` and `update` are given, read in batches as the validator's model takes them."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nirvana.cli.added_columns import as_before_check
from nirvana.data.tables.categories import to_codes
from nirvana.data.tables.columns import find_column, fold
from nirvana.data.tables.files import read_chunks
from nirvana.data.tables.labels import first_unit, match_labels
from nirvana.data.tables.rows import names_a_total
from nirvana.data.tables.schema import NUMBER
from nirvana.data.tables.times import holds_times, time_order
from nirvana.errors import InputError
from nirvana.publish.terminal import say
from nirvana.validator.inputs import Inputs, Preprocessed
from nirvana.validator.validator import Validator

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


def _label_cells(text: pd.DataFrame, inputs: Inputs) -> pd.Series:
    taken = inputs.schema.locate(list(text.columns), "") if inputs.schema else []
    try:
        return text[find_column(inputs.label or "label", [name for name in text if name not in taken], "")]
    except InputError:  # the label is optional
        return pd.Series("", text.index, dtype="str")


def _labels(text: pd.DataFrame, validator: Validator) -> np.ndarray:
    cells = _label_cells(text, inputs_of(validator))
    if validator.training_.labels.classes:
        return cells.to_numpy(object)
    was_learnt_as_a_share = first_unit(cells) == "%" and np.abs(validator.training_.truth).max() <= 1
    return match_labels(cells, []) / (100 if was_learnt_as_a_share else 1)


def _starts_with_units(text: pd.DataFrame, inputs: Inputs, source: str) -> bool:
    """Whether the first row has words in place of its numbers, and neither a class nor a time that make it a record."""
    assert inputs.schema
    first = text[:1]
    named = zip(inputs.schema.fields, inputs.schema.locate(list(text.columns), source), strict=True)
    numbers = [field.read(first[name], source) for field, name in named if field.kind == NUMBER]
    words = sum(cells.unreadable[0] for cells in numbers)
    if words < 2 or not all(np.isnan(cells.values[0]) for cells in numbers):
        return False
    has_class = to_codes(_label_cells(first, inputs), inputs.classes)[0] >= 0
    return not has_class and not any(map(holds_times, inputs.schema.time_cells(first)))


def _table_batches(validator: Validator, path: Path, note: Callable[[str], object]) -> Iterator[Batch]:
    """As in `fit`, a first row of units and a last row of totals are left out."""
    inputs, is_empty = inputs_of(validator), True
    assert inputs.schema
    for text in read_chunks(path, inputs.schema.columns, note):
        is_checked = {"p_wrong", "flagged"} <= set(text.columns) and "p_wrong" not in inputs.schema.columns
        own = as_before_check(text) if is_checked else text
        describing = {}
        if text.index[0] == 0 and _starts_with_units(own, inputs, str(path)):
            describing[0] = "units"
        if np.flatnonzero(names_a_total(text.iloc[:, 0])).tolist() == [len(text) - 1]:
            describing[text.index[-1]] = "totals"
        for row, content in describing.items():
            note(f"{path}: left out data row {row + 1:,}, which holds {content}.")
            text, own = text.drop(index=row), own.drop(index=row)
        if len(text):
            is_empty = False
            flagged = text.flagged if is_checked else None
            yield Batch(text, inputs.read_text(own, str(path)), _labels(own, validator), flagged)
    if is_empty:
        raise InputError(f"{path} has no rows of data. Check that it was saved in full.")


def read_batches(validator: Validator, path: Path, note: Callable[[str], object] = say) -> Iterator[Batch]:
    """`note` is told of whatever is left out."""
    inputs = inputs_of(validator)
    if inputs.kind == "images":
        from nirvana.data.images.images import list_images

        found, size = list_images(path), int(np.clip(MOST_IMAGE_VALUES // np.prod(inputs.shape), 1, 512))
        for start in range(0, len(found), size):
            part = found[start : start + size]
            text = part.assign(file=[file.relative_to(path).as_posix() for file in part.file])
            yield Batch(text, inputs.read(part.file), _labels(text, validator), None)
    elif inputs.kind == "points":
        from nirvana.data.lidar.objects import read_objects

        found = read_objects(path)
        yield Batch(found[["scene", "frame", "track", "label"]], inputs.read(found), _labels(found, validator), None)
    else:
        yield from _table_batches(validator, path, note)


def time_columns(inputs: Inputs, text: pd.DataFrame) -> pd.DataFrame:
    wanted = {fold(name) for name in inputs.time_columns}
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
    if not inputs.time_columns:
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

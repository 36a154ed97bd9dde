"""The rows that `check` and `update` are given, which may be what `check` printed before."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nirvana_core.data.tables.categories import to_codes
from nirvana_core.data.tables.columns import find_column, fold
from nirvana_core.data.tables.files import read_chunks
from nirvana_core.data.tables.labels import first_unit, match_labels
from nirvana_core.data.tables.rows import rows_of_totals
from nirvana_core.data.tables.schema import NUMBER
from nirvana_core.data.tables.streams import STANDARD_INPUT
from nirvana_core.data.tables.times import holds_times, time_order
from nirvana_core.errors import InputError, say
from nirvana_core.storage import checksum
from nirvana_core.validator.inputs import Inputs, Preprocessed
from nirvana_core.validator.monitor import COLUMNS
from nirvana_core.validator.validator import Validator

VERDICTS = tuple(COLUMNS)
CHECK_ID = "check_id"  # for rows that no time tells apart
CLASH_PREFIX = "input "  # for a column that has the name of an added one
ID_PATTERN = r"r[0-9a-f]{12}-[0-9]+"  # It starts with a letter, so that a spreadsheet leaves it alone.
MOST_IMAGE_VALUES = 25_000_000  # in a batch
ROWS_A_BATCH = 20_000


def id_prefix(file: Path) -> str:
    """The same until the file is written again, since a new file with the same readings may hold new events."""
    return f"r{hashlib.sha256(f'{checksum(file)} {file.stat().st_mtime_ns}'.encode()).hexdigest()[:12]}-"


def ids_in(text: pd.DataFrame) -> np.ndarray:
    """The identifier that `check` gave each row, or ""."""
    if CHECK_ID not in text:
        return np.full(len(text), "", object)
    return text[CHECK_ID].where(text[CHECK_ID].str.fullmatch(ID_PATTERN), "").to_numpy(object)


def _namesakes(name: str, columns: Iterable[str]) -> list[str]:
    """Such as "reason", "input reason" and "input input reason", for as long as the table has them."""
    found, columns = [], list(columns)
    while name in columns:
        found.append(name)
        name = CLASH_PREFIX + name
    return found


def making_room(text: pd.DataFrame, added: Iterable[str]) -> pd.DataFrame:
    """The table with other names for those of its columns that would clash with the `added` ones."""
    return text.rename(columns={old: CLASH_PREFIX + old for name in added for old in _namesakes(name, text.columns)})


def without_apostrophes(cells: pd.Series) -> pd.Series:
    return cells.str.replace(r"^'([=+\-@])", r"\1", regex=True)


def as_before_check(text: pd.DataFrame) -> pd.DataFrame:
    """The user's own columns under their own names, without the apostrophes that were added for spreadsheets."""
    original = {name: name[1:] for name in text if name[:2] in ("'=", "'+", "'-", "'@")}
    own = text
    for name in (*VERDICTS, CHECK_ID):
        *added, users = _namesakes(name, text.columns) or [name]
        own = own.drop(columns=added)
        original[users] = name
    own = own.rename(columns=original)
    for name in own:
        if own[name].str.startswith("'").any():
            own[name] = without_apostrophes(own[name])
    marks = text.attrs["decimal"]
    own.attrs["decimal"] = type(marks)(marks | {new: marks[old] for old, new in original.items() if old in marks})
    return own


class Batch(NamedTuple):
    text: pd.DataFrame  # the rows as the user knows them
    rows: Preprocessed
    labels: np.ndarray  # class names or "", or a regression's values or NaN
    checked: pd.DataFrame | None  # if the file is what `check` printed, its flags and predictions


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


def _ends_with_totals(text: pd.DataFrame, inputs: Inputs) -> bool:
    """Whether the last row starts with a word such as "total", and the validator knows no value of that name."""
    assert inputs.schema
    starts = text.iloc[:, 0]
    categories = [name for field in inputs.schema.fields for name in field.categories + field.rare_categories]
    return rows_of_totals(starts)[-1] and to_codes(starts[-1:], [*inputs.classes, *categories])[0] < 0


def table_batches(
    validator: Validator, chunks: Iterable[pd.DataFrame], source: str, note: Callable[[str], object]
) -> Iterator[Batch]:
    """As in `fit`, a first row of units and a last row of totals are left out. A stream has no last row."""
    inputs, is_empty = inputs_of(validator), True
    assert inputs.schema
    for text in chunks:
        is_checked = {"p_wrong", "flagged"} <= set(text.columns) and "p_wrong" not in inputs.schema.columns
        own = as_before_check(text) if is_checked else text
        describing = {}
        if text.index[0] == 0 and _starts_with_units(own, inputs, source):
            describing[0] = "units"
        if source != STANDARD_INPUT and _ends_with_totals(text, inputs):
            describing[text.index[-1]] = "totals"
        for row, content in describing.items():
            note(f"{source}: left out data row {row + 1:,}, which holds {content}.")
            text, own = text.drop(index=row), own.drop(index=row)
        if len(text):
            is_empty = False
            checked = text.filter(["flagged", "prediction"]) if is_checked else None
            yield Batch(text, inputs.read_text(own, source), _labels(own, validator), checked)
    if is_empty:
        raise InputError(f"{source} has no rows of data. Check that it was saved in full.")


def read_batches(validator: Validator, path: Path, note: Callable[[str], object] = say) -> Iterator[Batch]:
    """`note` is told of whatever is left out."""
    inputs = inputs_of(validator)
    if inputs.kind == "images":
        from nirvana_core.data.images import list_images

        found, size = list_images(path), int(np.clip(MOST_IMAGE_VALUES // np.prod(inputs.shape), 1, 512))
        for start in range(0, len(found), size):
            part = found[start : start + size]
            text = part.assign(file=[file.relative_to(path).as_posix() for file in part.file])
            yield Batch(text, inputs.read(part.file), _labels(text, validator), None)
    elif inputs.kind == "points":
        from nirvana_core.data.lidar.objects import read_objects

        found = read_objects(path)
        yield Batch(found[["scene", "frame", "track", "label"]], inputs.read(found), _labels(found, validator), None)
    else:
        assert inputs.schema
        yield from table_batches(validator, read_chunks(path, inputs.schema.columns, note), str(path), note)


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

"""A table that arrives line by line: UTF-8, a header in the first line, and one row in each line after it."""

import codecs
import csv
import os
from collections.abc import Callable, Iterator, Sequence

import pandas as pd
import pyarrow as pa

from nirvana_core.data.tables.blocks import HEAD_ROWS, column_names
from nirvana_core.data.tables.columns import fold
from nirvana_core.data.tables.delimited import MAX_LINE_CHARACTERS, SPACES, decimal_hints, find_separator
from nirvana_core.data.tables.numbers import DecimalMarks
from nirvana_core.errors import InputError

STANDARD_INPUT = "Standard input"
MOST_BYTES = 1 << 22  # at once


def _arriving_lines(descriptor: int) -> Iterator[list[str]]:
    """Each time, the whole lines that have arrived meanwhile and are not blank. It never waits for more than one."""
    decoder, unfinished = codecs.getincrementaldecoder("utf-8-sig")("replace"), ""
    while data := os.read(descriptor, MOST_BYTES):
        *lines, unfinished = (unfinished + decoder.decode(data)).replace("\r", "\n").split("\n")
        if len(unfinished) > MAX_LINE_CHARACTERS:
            raise InputError(f"{STANDARD_INPUT} has a line of over {MAX_LINE_CHARACTERS:,} characters. Is it a table?")
        yield [line for line in lines if line.strip()]
    yield [unfinished] if unfinished.strip() else []


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == SPACES else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:  # a cell of absurd length
        return []


def read_stream(descriptor: int, expect: Sequence[str], say: Callable[[str], object]) -> Iterator[pd.DataFrame]:
    """Chunks as from `read_chunks`, under a header with some of the names in `expect`.

    One broken line must not stop a plant's stream, so it becomes an empty row.
    """
    names: list[str] = []
    rows_done, head = 0, pd.DataFrame()
    for lines in _arriving_lines(descriptor):
        if lines and not names:
            header = lines.pop(0)
            if "\ufffd" in header:
                raise InputError(f"{STANDARD_INPUT} is not UTF-8. Convert it, as with iconv, or give a file.")
            separator = find_separator([header])
            names = column_names(_cells(header, separator), STANDARD_INPUT)
            if not set(map(fold, expect)) & set(map(fold, names)):
                raise InputError(f'{STANDARD_INPUT} must start with the line of column names, not "{header[:60]}".')
        rows = [_cells(line, separator) for line in lines if line.strip(f'{separator} "')]
        if not rows:
            continue
        for index, row in enumerate(rows):
            if len(row) != len(names):
                say(f"Data row {rows_done + index + 1:,} has {len(row)} of {len(names)} cells, so it counts as empty.")
                rows[index] = [""] * len(names)
        text = pd.DataFrame(rows, range(rows_done, rows_done + len(rows)), names, dtype="str")
        if len(head) < HEAD_ROWS:  # Each of the first rows may show which decimal mark the stream has.
            head = pd.concat([head, text])
            marks = DecimalMarks.judge(head, decimal_hints(pa.Table.from_pandas(head, preserve_index=False), separator))
        text.attrs["decimal"] = marks
        rows_done += len(rows)
        yield text

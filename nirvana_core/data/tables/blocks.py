"""From rows of cells, as a text file or a sheet gives them, to named columns. The header may lie below titles."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nirvana_core.data.tables.columns import ROW_NAMES, fold
from nirvana_core.data.tables.numbers import MISSING_AMONG_NUMBERS, split_unit
from nirvana_core.errors import InputError

HEAD_ROWS = 200  # the header is worked out from this many rows
MAX_TITLE_ROWS = 100
MAX_COLUMNS = 2_000

Row = list[str]
CHUNK_ROWS = 50_000
CHUNK_CELLS = 3_000_000  # wide tables get shorter chunks
ROWS_TYPE = pa.list_(pa.large_string())


class Header(NamedTuple):
    names: list[str]  # one for each cell of a row; "" for a blank column, which is skipped
    first_row: int  # the index of the first row of data


def find_header_in(rows: list[Row], expect: Sequence[str], source: str) -> Header:
    """From a file's first rows that are not blank. `expect` names columns that the caller is looking for."""
    width = Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]
    header, first_row = _Head(rows, width).find_header(expect)
    if header is None:
        return Header(column_names([str(number) for number in range(1, width + 1)], source), first_row)
    if header[0] == "#" and len(header) == width + 1:  # as NumPy writes a header above numbers between spaces
        header = header[1:]
    data = rows[first_row:]
    in_use = [any(row[index] for row in data if index < len(row)) for index in range(width)]
    if len(header) == width - 1 > 1 and in_use[-1] and _starts_with_row_names(data):
        header = ["", *header]
    elif not any(header[width:]) and not any(in_use[len(header) :]):  # lines end in a separator
        header = (header + [""] * width)[:width]
    names = column_names(header, source)
    for index, used in enumerate(in_use[: len(header)]):
        if not (used or header[index]):
            names[index] = ""
    return Header(names, first_row)


def column_names(header: Row, source: str) -> list[str]:
    """The header with tidy spaces, and with a name for each column that has none."""
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{source} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}. Keep fewer.")
    names = [" ".join(name.split()) or f"(column {number})" for number, name in enumerate(header, 1)]
    if names[:1] == ["(column 1)"]:
        names[0] = ROW_NAMES
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f'{source} has more than one column "{repeated[0]}". Give each its own name.')
    return names


def _starts_with_row_names(data: list[Row]) -> bool:
    """R writes row names without a header for them."""
    first_cells = [row[0] for row in data]
    return len(set(first_cells)) == len(data) and not any("." in cell for cell in first_cells)


def _is_value(cell: str) -> bool:
    """Whether it looks like a number or a date, as a column's name seldom does."""
    return re.fullmatch(r"[-+\u2212(]?[.,]?\d[\d\s.,:/+\-eETZ)]*([AP]M)?", split_unit(cell)[0]) is not None


def _is_word(cell: str) -> bool:
    return fold(cell) not in MISSING_AMONG_NUMBERS and not _is_value(cell)


def _filled(row: Row) -> int:
    return sum(map(bool, row))


class _Head:
    """A file's first rows, and what its rows of data look like, judged by the last of them."""

    def __init__(self, rows: list[Row], width: int) -> None:
        self.rows = rows
        self.width = width
        self.top = rows[:MAX_TITLE_ROWS]
        late = [row for row in rows[len(rows) // 2 :][-20:] if len(row) == width]
        self.numeric_columns = [i for i in range(width) if 2 * sum(_is_value(row[i]) for row in late) > len(late)]
        self.usually_filled = max(map(_filled, late), default=1)
        self.like_data = [
            index
            for index, row in enumerate(self.top)
            if len(row) == width and self._is_full(row) and self._share(row, _is_value) > 0.5
        ]

    def _is_full(self, row: Row) -> bool:
        return 2 * _filled(row) > self.usually_filled

    def _share(self, row: Row, test: Callable[[str], bool]) -> float:
        """The share of the numeric columns in which this row's cell passes the test."""
        passed = sum(test(row[index]) for index in self.numeric_columns if index < len(row))
        return passed / max(len(self.numeric_columns), 1)

    def find_header(self, expect: Sequence[str]) -> tuple[Row | None, int]:
        """The header, if there is one, and the index of the first row of data."""
        # A small number may be the name of a column in a file without a header, so it is no evidence.
        wanted = {fold(name) for name in expect} - {str(number) for number in range(self.width + 2)}
        titles = self._count_titles()
        found = self._with_expected_names(wanted)
        if found is None and titles == len(self.rows):
            found = 0
        elif found is None and self._counts_from_zero(self.rows[titles]):
            found = titles
        elif found is None and self.numeric_columns:
            found = self._with_words_above_numbers(titles)
        elif found is None and (wanted or not expect):
            found = self._first_unless_it_recurs(titles)
        return (None, titles) if found is None else (self.rows[found], found + 1)

    def _count_titles(self) -> int:
        """How many rows at the top hold a single piece of text."""
        for index, row in enumerate(self.rows):
            if self.width == 1 or _filled(row) > 1 or any(map(_is_value, row)):
                return index
        return len(self.rows)

    @staticmethod
    def _counts_from_zero(row: Row) -> bool:
        """Whether this is the header that pandas writes for columns without names."""
        cells = [cell for cell in row if cell]
        return len(cells) > 3 and cells == [str(number) for number in range(len(cells))]

    def _with_expected_names(self, wanted: set[str]) -> int | None:
        present = [wanted.intersection(map(fold, row)) for row in self.top]
        occurrences = Counter(name for names in present for name in names)
        # A name that occurs in row after row is a value, such as a class given in place of the label's column.
        telling = {name for name, count in occurrences.items() if count < 4 or len(occurrences) > 2}
        candidates = [
            index
            for index, row in enumerate(self.top)
            if present[index] & telling
            and 2 * _filled(row) > min(self.usually_filled, 4)
            and index not in self.like_data[1:]
        ]
        return max(candidates, key=lambda i: (len(present[i] & telling), _filled(self.top[i])), default=None)

    def _with_words_above_numbers(self, titles: int) -> int | None:
        above_data = range(titles, self.like_data[0] if self.like_data else len(self.top))
        candidates = [i for i in above_data if self._share(self.top[i], _is_word) > self._share(self.top[i], _is_value)]
        return max(candidates, key=lambda index: _filled(self.top[index]), default=None)

    def _first_unless_it_recurs(self, titles: int) -> int | None:
        """In a table of text alone, the first full row is the header, unless its cells are values of their columns."""
        first = next((i for i in range(titles, len(self.top)) if self._is_full(self.top[i])), titles)
        below = [row for row in self.rows[first + 1 :] if len(row) == self.width]
        recurring = sum(name in values for name, *values in zip(self.rows[first], *below, strict=False))
        return None if 2 * recurring > self.width else first


class Block(NamedTuple):
    """Consecutive rows of a file."""

    lines: np.ndarray  # each row's line number
    rows: pa.ListArray  # each row's cells


class Chunk(NamedTuple):
    """Consecutive rows of a table, as columns of stripped text."""

    table: pa.Table
    decimal_hints: dict[str, str]  # what the file's format suggests about the decimal mark of each column


def rows_per_chunk(width: int) -> int:
    return min(CHUNK_ROWS, max(1, CHUNK_CELLS // max(width, 1)))


def as_block(rows: Iterable[tuple[int, list[str]]]) -> Block:
    """From line numbers and cells. They go into Arrow a few at a time, since Python strings take far more memory."""
    lines, parts, pending = [], [], []
    for line, cells in rows:
        lines.append(line)
        pending.append(cells)
        if len(pending) == 500:
            parts.append(pa.array(pending, ROWS_TYPE))
            pending = []
    return Block(np.array(lines, int), pa.concat_arrays([*parts, pa.array(pending, ROWS_TYPE)]))


def _stripped(block: Block) -> Block:
    """Without the spaces around each cell, and without blank rows."""
    offsets = np.append(0, np.cumsum(pc.list_value_length(block.rows).to_numpy())).astype(np.int32)
    cells = pc.utf8_trim_whitespace(block.rows.flatten())
    characters_before = np.append(0, np.cumsum(pc.binary_length(cells).to_numpy()))
    has_content = np.diff(characters_before[offsets]) > 0
    rows = pa.ListArray.from_arrays(offsets, cells)
    return Block(block.lines, rows) if has_content.all() else Block(block.lines[has_content], rows.filter(has_content))


def tabulate(blocks: Iterable[Block], source: str, expect: Sequence[str]) -> Iterator[pa.Table]:
    """Find the header among the first rows, and yield the rows below it as columns, a block at a time."""
    remaining = map(_stripped, blocks)
    first_blocks: list[Block] = []
    head: list[list[str]] = []
    while len(head) < HEAD_ROWS and (block := next(remaining, None)) is not None:
        if len(block.rows):
            first_blocks.append(block)
            head += block.rows[: HEAD_ROWS - len(head)].to_pylist()
    if not head:
        return
    names, to_skip = find_header_in(head, expect, source)
    for block in chain(first_blocks, remaining):
        data = Block(block.lines[to_skip:], block.rows[to_skip:])
        to_skip = max(0, to_skip - len(block.rows))
        if len(data.rows):
            yield _columns(data, names, source)


def _columns(block: Block, names: list[str], source: str) -> pa.Table:
    lengths = pc.list_value_length(block.rows).to_numpy()
    if len(ragged := np.flatnonzero(lengths != len(names))):
        raise InputError(
            f"{source}, line {block.lines[ragged[0]]} has {lengths[ragged[0]]} cells where the table has {len(names)} "
            "columns. Complete or delete the line, and put quotes around any value that holds the separator."
        )
    cells = block.rows.flatten()
    row_starts = np.arange(len(lengths)) * len(names)
    columns = {}
    for index, name in enumerate(names):
        column = cells.take(row_starts + index)
        if name:
            columns[name] = column
        elif len(strays := np.flatnonzero(pc.binary_length(column))):
            line = block.lines[strays[0]]
            raise InputError(f"{source}, line {line} has a value in a column with no header. Name or clear it.")
    return pa.table(columns)

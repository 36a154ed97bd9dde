"""From rows of cells, as a text file or a sheet gives them, to named columns. Arrow does the work on each cell."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nirvana_core.data.tables.header import HEAD_ROWS, find_header_in
from nirvana_core.errors import InputError

CHUNK_ROWS = 50_000
CHUNK_CELLS = 3_000_000  # wide tables get shorter chunks
ROWS_TYPE = pa.list_(pa.large_string())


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

"""Excel and OpenDocument workbooks: which sheets hold the table, and their cells as text."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from nirvana.data.tables.blocks import Block, Chunk, as_block, rows_per_chunk, tabulate
from nirvana.data.tables.columns import fold, is_headerless
from nirvana.data.tables.delimited import limit_unpacked_size
from nirvana.data.tables.header import HEAD_ROWS
from nirvana.data.tables.numbers import AMBIGUOUS
from nirvana.errors import InputError

SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
MAX_BYTES = 50_000_000  # a workbook cannot be streamed
MAX_UNPACKED_BYTES = 300_000_000


def read(path: Path, expect: Sequence[str], say: Callable[[str], object]) -> Iterator[Chunk]:
    """The sheet with most of the expected columns, and any sheets that continue it. `say` is told of all others."""
    sheets = _visible_sheets(path)
    if not sheets:
        return
    if len(sheets) == 1:
        yield from (Chunk(table, {}) for table in tabulate(_blocks(sheets[0]), str(path), expect))
        return
    headers = {sheet.name: _header(sheet, expect) for sheet in sheets}
    wanted = set(map(fold, expect))
    main = max(sheets, key=lambda sheet: (len(wanted & set(headers[sheet.name])), sheet.height * sheet.width))
    chosen = [sheet for sheet in sheets if sheet is main or _continues(headers[sheet.name], headers[main.name], wanted)]
    shared = {key: name for key, name in headers[main.name].items() if all(key in headers[s.name] for s in chosen)}

    if len(chosen) > 1:
        say(f"The sheets {_listed([sheet.name for sheet in chosen])} of {path.name} are read as one table.")
    if passed_over := [sheet.name for sheet in sheets if sheet not in chosen]:
        say(f'Passed over {_listed(passed_over)} in {path.name}, for having other columns than sheet "{main.name}".')
    if unshared := [name for sheet in chosen for key, name in headers[sheet.name].items() if key not in shared]:
        say(f"Left out {_listed(unshared)}, which only some sheets of {path.name} have.")
    for sheet in chosen:
        for table in tabulate(_blocks(sheet), f'{path}, sheet "{sheet.name}"', expect):
            if len(chosen) > 1:
                table = pa.table({name: table[headers[sheet.name][key]] for key, name in shared.items()})
            yield Chunk(table, {})


def _listed(names: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in dict.fromkeys(names))


def _visible_sheets(path: Path) -> list[CalamineSheet]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the {MAX_BYTES / 1e6:.0f} MB limit for workbooks. Save it as CSV.")
    if zipfile.is_zipfile(path):
        limit_unpacked_size(path, MAX_UNPACKED_BYTES)
    with CalamineWorkbook.from_path(path) as book:
        sheets = [
            book.get_sheet_by_name(sheet.name, load_merged_cells=False)
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ]
    return [sheet for sheet in sheets if sheet.height]


def _header(sheet: CalamineSheet, expect: Sequence[str]) -> dict[str, str]:
    """The sheet's column names, each under the form in which it is compared. Empty if the sheet is no table."""
    try:
        table = next(tabulate(_blocks(sheet, HEAD_ROWS), sheet.name, expect), None)
    except InputError:
        return {}
    names = [] if table is None else table.column_names
    folded = {fold(name): name for name in names}
    return folded if len(folded) == len(names) else {name: name for name in names}


def _continues(header: dict[str, str], main: dict[str, str], wanted: set[str]) -> bool:
    """Whether a sheet holds more rows of the main sheet's table, though a column may have come or gone."""
    if is_headerless(list(main)):
        return bool(header) and header == main
    shared = set(header) & set(main)
    return wanted & set(main) <= shared and 2 * len(shared) > max(len(main), len(header))


def _blocks(sheet: CalamineSheet, size: int | None = None) -> Iterator[Block]:
    rows = enumerate(([_as_text(cell) for cell in row] for row in sheet.iter_rows()), 1)
    while len((block := as_block(islice(rows, size or rows_per_chunk(sheet.width)))).rows):
        yield block


def _as_text(cell: object) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return text + "0" if AMBIGUOUS.fullmatch(text) else text  # 1.2340 cannot be taken for 1234

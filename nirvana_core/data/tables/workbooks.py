"""Excel and OpenDocument workbooks: which sheets hold the table, and their cells as text."""

import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from datetime import timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from nirvana_core.data.tables.blocks import HEAD_ROWS, Block, Chunk, as_block, rows_per_chunk, tabulate
from nirvana_core.data.tables.columns import fold, is_headerless
from nirvana_core.data.tables.delimited import limit_unpacked_size
from nirvana_core.data.tables.numbers import AMBIGUOUS
from nirvana_core.errors import InputError

SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
MAX_BYTES = 50_000_000  # a workbook cannot be streamed
MAX_UNPACKED_BYTES = 300_000_000


def read(path: Path, expect: Sequence[str], say: Callable[[str], object]) -> Iterator[Chunk]:
    """The sheet with most of the expected columns, and any sheets that continue it. `say` is told of all others."""
    sheets = _visible_sheets(path)
    if not sheets:
        return
    percentages = _columns_shown_as_percentages(path)
    if len(sheets) == 1:
        blocks = _blocks(sheets[0], percentages.get(sheets[0].name, ()))
        yield from (Chunk(table, {}) for table in tabulate(blocks, str(path), expect))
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
        blocks = _blocks(sheet, percentages.get(sheet.name, ()))
        for table in tabulate(blocks, f'{path}, sheet "{sheet.name}"', expect):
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
        table = next(tabulate(_blocks(sheet, size=HEAD_ROWS), sheet.name, expect), None)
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


def _columns_shown_as_percentages(path: Path) -> dict[str, set[int]]:
    """For each sheet, the columns in which 0.61 is shown, and exported to CSV, as 61%. Calamine reads no formats."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return {}
    import openpyxl

    found = {}
    # openpyxl is the stricter reader. A workbook whose styles it refuses is still read, without them.
    bad_styles = suppress(KeyError, IndexError, TypeError, ValueError)
    with (
        bad_styles,
        warnings.catch_warnings(action="ignore"),
        closing(openpyxl.load_workbook(path, read_only=True)) as book,
    ):
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # which some programs state wrongly
            numbers = [cell for row in sheet.iter_rows(max_row=HEAD_ROWS) for cell in row if _is_number(cell.value)]
            formats = {cell.column - 1: cell.number_format for cell in numbers}  # each column's last, below any title
            found[sheet.title] = {column for column, shown in formats.items() if re.search("[0#] ?%", shown)}
    return found


def _is_number(cell: object) -> bool:
    return isinstance(cell, int | float) and not isinstance(cell, bool)


def _blocks(sheet: CalamineSheet, percentages: Collection[int] = (), size: int | None = None) -> Iterator[Block]:
    first_column = sheet.start[1] if sheet.start else 0
    texts = (
        [_as_text(cell, column in percentages) for column, cell in enumerate(row, first_column)]
        for row in sheet.iter_rows()
    )
    rows = enumerate(texts, 1)
    while len((block := as_block(islice(rows, size or rows_per_chunk(sheet.width)))).rows):
        yield block


def _as_text(cell: object, is_percentage: bool) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if not _is_number(cell):
        return str(cell)
    if is_percentage:
        cell = float(100 * Decimal(repr(cell)))
    text = repr(cell).removesuffix(".0")
    if AMBIGUOUS.fullmatch(text):
        text += "0"  # 1.2340 cannot be taken for 1234
    return f"{text}%" if is_percentage else text

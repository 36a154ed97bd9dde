"""From a table on disk to its cells as text, a chunk at a time. `columns` decides what the text means."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from nirvana.data.tables.columns import AMBIGUOUS, NO_NUMBER, DecimalMarks, fold
from nirvana.errors import InputError

MAX_COLUMNS = 2_000
MAX_EXCEL_BYTES = 50_000_000  # a workbook cannot be streamed
MAX_EXCEL_UNPACKED_BYTES = 300_000_000
MAX_UNPACKED_BYTES = 5_000_000_000
MAX_LINE_CHARACTERS = 1_000_000
CHUNK_ROWS = 50_000
CHUNK_CELLS = 3_000_000  # wide tables get shorter chunks
HEAD_ROWS = 200  # the separator and the header are worked out from these
MAX_TITLE_ROWS = 100
ROW_NAMES = "(row names)"
EXCEL = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
PARQUET = {".parquet", ".pq"}

Row = tuple[int, list[str]]  # the line number and the cells


def read_chunks(path: Path, expect: Sequence[str] = ()) -> Iterator[pd.DataFrame]:
    """The file's cells as stripped text, "" where empty, in order and indexed by row from 0.

    `expect` names the columns that the caller is after, which helps to find the header. Without a header the columns
    are "1", "2", ... Each chunk carries the file's decimal marks in `attrs`, so that all chunks are read alike.
    """
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Give the path of a table.")
    suffix, done = path.suffix.lower(), 0
    read = _excel if suffix in EXCEL else _parquet if suffix in PARQUET else _delimited
    try:
        for table, hints in read(path, expect):
            chunk = pa.table(
                [pc.utf8_trim_whitespace(cells) for cells in table.columns], table.column_names
            ).to_pandas()
            if not done:
                marks = DecimalMarks.judge(chunk, hints)
            chunk.index += done
            chunk.attrs["decimal"] = marks
            done += len(chunk)
            yield chunk
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8", or as .xlsx.') from None
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, CalamineError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read ({' '.join(str(error).split())}). Save or copy it again.") from None
    if not done:
        raise InputError(f"{path} has no rows of data. Check that it was saved in full.")


def _delimited(path: Path, expect: Sequence[str]) -> Iterator[tuple[pa.Table, dict[str, str]]]:
    with io.TextIOWrapper(_open(path), encoding="utf-8-sig", newline="") as file:
        lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS), "")
        head = list(islice(lines, HEAD_ROWS))
        if any(len(line) == MAX_LINE_CHARACTERS for line in head):
            raise InputError(f"{path} has a line of over {MAX_LINE_CHARACTERS:,} characters. Is it a table?")
        if head and (declared := re.fullmatch(r'"?sep=([,;|\t])"?\W*', head[0], re.IGNORECASE)):
            separator, head[0] = declared[1], ""
        else:
            separator = _separator(head)
        reader = csv.reader(chain(head, lines), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for table in _tabulate(((reader.line_num, cells) for cells in reader), path, expect):
                # Semicolons come from the countries where 1.234 may be a thousand and more.
                yield table, dict.fromkeys(table.column_names, "?") if separator == ";" else {}
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check the quotes up to there.") from None


def _open(path: Path) -> io.BufferedReader | gzip.GzipFile | zipfile.ZipExtFile:
    if path.suffix.lower() != ".zip":
        return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")
    _limit_unpacked(path, MAX_UNPACKED_BYTES)
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.[^./]", name)]
        names = [name for name in names if name.lower().endswith((".csv", ".tsv"))] or names
        if len(names) != 1 or Path(names[0]).suffix.lower() in EXCEL | PARQUET:
            raise InputError(f"{path} must hold exactly one CSV or TSV file. Unzip it and name the tables to read.")
        return archive.open(names[0])  # type: ignore[return-value]


def _limit_unpacked(path: Path, limit: int) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > min(limit, max(100_000_000, 300 * path.stat().st_size)):  # no real table packs 300-fold
        raise InputError(f"{path} unpacks to {size / 1e6:,.0f} MB, which is too much. Give the table as plain CSV.")


def _separator(lines: list[str]) -> str:
    """The one that gives most lines the same width. A comma loses ties, since it may be a decimal mark."""

    def agreement(separator: str) -> int:
        rows = csv.reader((line[:100_000].rstrip() for line in lines), delimiter=separator, skipinitialspace=True)
        try:
            return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
        except csv.Error:  # under the wrong separator a quote may never close
            return 0

    best = max("\t;|,", key=agreement)
    return best if agreement(best) else ","


def _excel(path: Path, expect: Sequence[str]) -> Iterator[tuple[pa.Table, dict[str, str]]]:
    if path.stat().st_size > MAX_EXCEL_BYTES:
        raise InputError(f"{path} is over the {MAX_EXCEL_BYTES / 1e6:.0f} MB limit for workbooks. Save it as CSV.")
    if zipfile.is_zipfile(path):
        _limit_unpacked(path, MAX_EXCEL_UNPACKED_BYTES)
    wanted = set(map(fold, expect))
    with CalamineWorkbook.from_path(path) as book:
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    sheets = [sheet for sheet in sheets if sheet.height]
    tops = {sheet.name: [[fold(str(cell)) for cell in row] for row in sheet.to_python(nrows=20)] for sheet in sheets}
    headers = {name: set(max(top, key=lambda row: len(wanted & set(row)))) for name, top in tops.items()}
    sheets.sort(key=lambda sheet: (-len(wanted & headers[sheet.name]), -sheet.height * sheet.width))
    if len(sheets) > 1 and headers[sheets[0].name] == headers[sheets[1].name]:
        raise InputError(
            f'{path} has the same columns in sheets "{sheets[0].name}" and "{sheets[1].name}". '
            "Save each sheet to read as a file of its own."
        )
    for sheet in sheets[:1]:
        rows = enumerate(([_excel_text(cell) for cell in row] for row in sheet.iter_rows()), 1)
        yield from ((table, {}) for table in _tabulate(rows, path, expect))


def _excel_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return text + "0" if AMBIGUOUS.fullmatch(text) else text  # 1.2340 cannot be taken for 1234


def _parquet(path: Path, expect: Sequence[str]) -> Iterator[tuple[pa.Table, dict[str, str]]]:
    with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        fields = file.schema_arrow
        names = _names([ROW_NAMES if name == "__index_level_0__" else name for name in fields.names], path)
        if nested := [field.name for field in fields if pa.types.is_nested(field.type)]:
            raise InputError(f'{path}: column "{nested[0]}" holds lists or records. Save one value to a cell.')
        typed = [pa.types.is_floating(kind) or pa.types.is_decimal(kind) for kind in fields.types]
        hints = {name: "." for name, is_typed in zip(names, typed, strict=True) if is_typed}
        for batch in file.iter_batches(_chunk_rows(len(names)), use_threads=False):
            yield pa.table([cells.cast(pa.string()).fill_null("") for cells in batch.columns], names), hints


def _chunk_rows(width: int) -> int:
    return min(CHUNK_ROWS, CHUNK_CELLS // max(width, 1))


def _names(header: list[str], path: Path) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{path} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}. Keep fewer.")
    names = [" ".join(name.split()) or f"(column {place})" for place, name in enumerate(header, 1)]
    names[:1] = [ROW_NAMES if name == "(column 1)" else name for name in names[:1]]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f'{path} has more than one column "{repeated[0]}". Give each its own name.')
    return names


def _tabulate(rows: Iterable[Row], path: Path, expect: Sequence[str]) -> Iterator[pa.Table]:
    """Finds the header among the first rows, then gathers the rows below it into columns."""
    rows = (row for row in rows if any(map(str.strip, row[1])))
    head = [(line, [cell.strip() for cell in cells]) for line, cells in islice(rows, HEAD_ROWS)]
    if not head:
        return
    width = Counter(len(cells) for _, cells in reversed(head)).most_common(1)[0][0]
    header, start = _find_header([cells for _, cells in head], width, expect)
    head = head[start:]
    used = [any(cells[place] for _, cells in head if place < len(cells)) for place in range(width)]
    if header is None:
        header, used = [str(place + 1) for place in range(width)], [True] * width
    elif len(header) == width - 1 > 1 and used[-1] and _starts_with_row_names(head):
        header = ["", *header]
    elif not any(header[width:]) and not any(used[len(header) :]):  # separators at the ends of lines
        header = (header + [""] * width)[:width]
    names, width = _names(header, path), len(header)
    blank = [place for place, in_use in enumerate(used[:width]) if not in_use and not header[place]]
    kept = [place for place in range(width) if place not in blank]

    def checked() -> Iterator[list[str]]:
        for line, cells in chain(head, rows):
            if len(cells) != width:
                raise InputError(
                    f"{path}, line {line} has {len(cells)} cells where the table has {width} columns. "
                    "Complete or delete the line, and put quotes around any value that holds the separator."
                )
            if blank and any(cells[place].strip() for place in blank):
                raise InputError(f"{path}, line {line} has a value in a column with no header. Name or clear it.")
            yield cells

    body = checked()
    # Rows go straight into Arrow, a few at a time: as Python strings a chunk would take five times the memory.
    while True:
        chunk, parts = islice(body, _chunk_rows(width)), []
        while few := list(islice(chunk, 500)):
            parts.append(pa.array(few, pa.list_(pa.string())))
        if not parts:
            return
        lists = pa.chunked_array(parts)
        yield pa.table({names[place]: pc.list_element(lists, place).combine_chunks() for place in kept})


def _starts_with_row_names(rows: list[Row]) -> bool:
    """R writes row names without a header for them."""
    return len({cells[0] for _, cells in rows}) == len(rows) and not any("." in cells[0] for _, cells in rows)


def _is_value(cell: str) -> bool:
    """Whether it looks like a number or a date, as a column's name seldom does."""
    return re.fullmatch(r"[-+\u2212(]?[.,]?\d[\d\s.,:/+\-eETZ)]*([AP]M)?", cell) is not None


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _find_header(rows: list[list[str]], width: int, expect: Sequence[str]) -> tuple[list[str] | None, int]:
    """The header, if there is one, and the index of the first row of data.

    The header is the row with most of the expected names, or else the one with words above the numbers.
    """
    top, late = rows[:MAX_TITLE_ROWS], [row for row in rows[len(rows) // 2 :][-20:] if len(row) == width]
    numeric = [place for place in range(width) if 2 * sum(_is_value(row[place]) for row in late) > len(late)]
    usual = max(map(_filled, late), default=1)

    def is_word(cell: str) -> bool:
        return fold(cell) not in NO_NUMBER and not _is_value(cell)

    def share(row: list[str], test: Callable[[str], bool]) -> float:
        return sum(test(row[place]) for place in numeric if place < len(row)) / max(len(numeric), 1)

    data = [
        i for i, row in enumerate(top) if len(row) == width and 2 * _filled(row) > usual and share(row, _is_value) > 0.5
    ]
    wanted = {fold(name) for name in expect if not (name.isdecimal() and int(name) <= width + 1)}
    # A name that occurs in row after row is a value, such as a class given in place of the label's column.
    seen = Counter(name for row in top for name in wanted.intersection(map(fold, row)))
    matches = {
        i: sum(seen[name] < 4 or len(seen) > 2 for name in wanted.intersection(map(fold, row)))
        for i, row in enumerate(top)
        if 2 * _filled(row) > min(usual, 4) and i not in data[1:]
    }
    if any(matches.values()):
        found = max(matches, key=lambda i: (matches[i], _filled(top[i])))
        return rows[found], found + 1
    titles = len(list(takewhile(lambda row: _filled(row) == 1 < width and not any(map(_is_value, row)), rows)))
    if titles == len(rows):
        return rows[0], 1
    counting = [cell for cell in rows[titles] if cell]
    if len(counting) > 3 and counting == [str(place) for place in range(len(counting))]:  # pandas' default header
        return rows[titles], titles + 1
    if numeric:
        above = range(titles, data[0] if data else len(top))
        words = [i for i in above if share(top[i], is_word) > share(top[i], _is_value)]
        found = max(words, key=lambda i: _filled(top[i]), default=-1)
    else:
        found = next((i for i, row in enumerate(top) if 2 * _filled(row) > usual and i >= titles), titles)
        columns = zip(rows[found], *(row for row in rows[found + 1 :] if len(row) == width), strict=False)
        if (expect and not wanted) or 2 * sum(first in rest for first, *rest in columns if first) > width:
            found = -1
    return (None, titles) if found < 0 else (rows[found], found + 1)

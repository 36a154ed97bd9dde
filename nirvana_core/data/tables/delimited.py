"""Text files whose cells are separated by commas, semicolons, tabs, bars or spaces. They may be zipped or gzipped."""

import csv
import gzip
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nirvana_core.data.tables.blocks import HEAD_ROWS, Block, Chunk, as_block, rows_per_chunk, tabulate
from nirvana_core.data.tables.numbers import PLAIN, UNKNOWN
from nirvana_core.errors import InputError

MAX_UNPACKED_BYTES = 5_000_000_000
MAX_LINE_CHARACTERS = 1_000_000
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference; given a free choice, detection guesses wrongly
SPACES = " "  # as a separator, any run of spaces and tabs


def read(path: Path, expect: Sequence[str]) -> Iterator[Chunk]:
    encoding = _encoding(path)
    with io.TextIOWrapper(_open(path), encoding=encoding, newline="") as file:
        lines = _lines(file, path)
        head = list(islice(lines, HEAD_ROWS))
        if not head:
            return
        head[0] = head[0].lstrip("\ufeff")
        if re.search("[\x01-\x08]", head[0]):
            raise InputError(f'{path} is not a table of text. Save it as "CSV UTF-8", or give it its right suffix.')
        if declared := re.fullmatch(r'"?sep=([,;|\t])"?\W*', head[0], re.IGNORECASE):
            separator, head[0] = declared[1], ""
        else:
            separator = find_separator(head)
        width = max(len(line) // 10 + line.count(separator) for line in head) // 2  # long cells count as several
        blocks = _blocks(chain(head, lines), separator, rows_per_chunk(width), path)
        hints = None
        for table in tabulate(blocks, str(path), expect):
            hints = decimal_hints(table, separator) if hints is None else hints
            yield Chunk(table, hints)


def limit_unpacked_size(path: Path, limit: int) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > min(limit, max(100_000_000, 300 * path.stat().st_size)):  # no real table packs 300-fold
        raise InputError(f"{path} unpacks to {size / 1e6:,.0f} MB, which is too much. Give the table as plain CSV.")


def _open(path: Path) -> IO[bytes]:
    if path.suffix.lower() == ".gz":
        return cast(IO[bytes], gzip.open(path))
    if path.suffix.lower() != ".zip":
        return path.open("rb")
    limit_unpacked_size(path, MAX_UNPACKED_BYTES)
    with zipfile.ZipFile(path) as archive:
        visible_files = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.[^./]", name)]
        tables = [name for name in visible_files if name.lower().endswith((".csv", ".tsv"))] or visible_files
        if len(tables) != 1 or re.search(r"(?i)\.(xls[xmb]?|ods|parquet|pq)$", tables[0]):
            raise InputError(f"{path} must hold exactly one CSV or TSV file. Unzip it and name the tables to read.")
        return archive.open(tables[0])


def _encoding(path: Path) -> str:
    """Judged by the first part of the file that is not plain ASCII, since ASCII is the same in UTF-8 and cp1252."""
    with _open(path) as file:
        while (sample := file.read(1 << 18)) and sample.isascii():
            pass
        # The sample must not end in the middle of a character.
        while sample and (sample[-1] > 127 or len(sample) % 2) and len(sample) < 1 << 19 and (byte := file.read(1)):
            sample += byte
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=ENCODINGS, threshold=np.inf, preemptive_behaviour=False, enable_fallback=False
    )
    possible = {name for match in matches for name in match.could_be_from_charset}
    return next((name for name in ENCODINGS if name in possible), ENCODINGS[0])


def _lines(file: IO[str], path: Path) -> Iterator[str]:
    while line := file.readline(MAX_LINE_CHARACTERS):
        if len(line) == MAX_LINE_CHARACTERS:
            raise InputError(f"{path} has a line of over {MAX_LINE_CHARACTERS:,} characters. Is it a table?")
        yield line.replace("\0", "")  # padding, from fixed-width exports or a logger that lost power


def _single_spaced(line: str) -> str:
    return " ".join(line.split()) + "\n"


def find_separator(lines: list[str]) -> str:
    """The separator that gives most lines the same width. A comma loses ties, since it may be a decimal mark."""

    def split(separator: str) -> list[list[str]]:
        tidy = _single_spaced if separator == SPACES else str.rstrip
        try:
            return list(
                csv.reader((tidy(line[:100_000]) for line in lines), delimiter=separator, skipinitialspace=True)
            )
        except csv.Error:  # under the wrong separator a quote may never close
            return []

    def agreement(separator: str) -> int:
        return max(Counter(len(row) for row in split(separator) if len(row) > 1).values(), default=0)

    best = max("\t;|,", key=agreement)
    # Spaces also occur inside cells, so they separate only where that gives plain numbers, or nothing else does.
    cells = [cell for row in split(SPACES)[-20:] for cell in row]
    numbers = sum(bool(re.fullmatch(PLAIN, cell.replace(",", ".", 1))) for cell in cells)
    best_fails = 2 * agreement(best) < agreement(SPACES)
    commas_are_decimal = best == "," and agreement(SPACES) >= agreement(best) and 2 * numbers > len(cells)
    if (best_fails and (numbers or agreement(SPACES) == len(lines) > 2)) or commas_are_decimal:
        return SPACES
    return best if agreement(best) else ","


def _blocks(lines: Iterator[str], separator: str, size: int, path: Path) -> Iterator[Block]:
    """Arrow splits the lines, unless they have quotes that matter. Those go to the csv module, which is slower."""
    if separator == SPACES:
        lines = map(_single_spaced, lines)
    code = f"\\x{ord(separator):02x}"
    simple_cell = f'(?: *"[^"{code}]*"|[^"{code}]*)'
    lines_done = 0
    while batch := list(islice(lines, size)):
        text = pc.utf8_rtrim(pa.array(batch, pa.large_string()), "\r\n")
        has_quotes = any('"' in line for line in batch)
        if (
            has_quotes
            and not pc.all(pc.match_substring_regex(text, f"^{simple_cell}(?:{code}{simple_cell})*$")).as_py()
        ):
            block = as_block(_quoted_rows(batch, lines, separator, lines_done, path))
        else:
            text = pc.replace_substring(text, '"', "") if has_quotes else text
            block = Block(lines_done + 1 + np.arange(len(batch)), pc.split_pattern(text, separator))
        lines_done = block.lines[-1]
        yield block


def _quoted_rows(
    batch: list[str], later_lines: Iterator[str], separator: str, lines_done: int, path: Path
) -> Iterator[tuple[int, list[str]]]:
    """The rows that begin in `batch`, each with its line number. The last may go on into `later_lines`."""
    reader = csv.reader(chain(batch, later_lines), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        while reader.line_num < len(batch):
            cells = next(reader)
            yield lines_done + reader.line_num, cells
    except csv.Error as error:
        raise InputError(
            f"{path}, line {lines_done + reader.line_num}: {error}. Check the quotes up to there."
        ) from None


def decimal_hints(table: pa.Table, separator: str) -> dict[str, str]:
    """The columns in which 1.234 may be over a thousand, unless other numbers in the file show the decimal mark."""
    if separator == ",":
        return {}
    if separator == ";":  # semicolons come from the countries that write a decimal comma
        return dict.fromkeys(table.column_names, UNKNOWN)
    # With tabs and the like, the point is in doubt only beside whole numbers, as in 976 and 1.805.
    return {
        name: UNKNOWN
        for name in table.column_names
        if pc.any(pc.match_substring_regex(table[name][:2_000], "^-?[1-9][0-9]{0,2}$")).as_py()
    }

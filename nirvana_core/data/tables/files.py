"""From a table on disk to its cells as text, a chunk at a time. Other modules decide what the text means."""

import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from python_calamine import CalamineError

from nirvana_core.data.tables import delimited, workbooks
from nirvana_core.data.tables.blocks import Chunk, column_names, rows_per_chunk
from nirvana_core.data.tables.columns import ROW_NAMES
from nirvana_core.data.tables.numbers import POINT, DecimalMarks
from nirvana_core.errors import InputError

PARQUET_SUFFIXES = {".parquet", ".pq"}
DAMAGED = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, CalamineError, pa.ArrowException)
TICKS_A_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def read_chunks(
    path: Path, expect: Sequence[str] = (), say: Callable[[str], object] = warnings.warn
) -> Iterator[pd.DataFrame]:
    """The file's cells as stripped text, "" where empty, in order and indexed by row from 0.

    `expect` names the columns that the caller is looking for, which helps to find the header. Without a header the
    columns are "1", "2" and so on. Each chunk carries the file's decimal marks in `attrs`, so that all are read alike.
    `say` is told of any part of a workbook that is passed over.
    """
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Give the path of a table.")
    if path.suffix.lower() in workbooks.SUFFIXES:
        chunks = workbooks.read(path, expect, say)
    elif path.suffix.lower() in PARQUET_SUFFIXES:
        chunks = _read_parquet(path)
    else:
        chunks = delimited.read(path, expect)
    rows_done = 0
    try:
        for table, hints in chunks:
            text = table.to_pandas(use_threads=False)
            if not rows_done:
                marks = DecimalMarks.judge(text, hints)
            text.index += rows_done
            text.attrs["decimal"] = marks
            rows_done += len(text)
            yield text
    except UnicodeError:
        raise InputError(f'{path} is not UTF-8, UTF-16 or Windows-1252 throughout. Save it as "CSV UTF-8".') from None
    except DAMAGED as error:
        raise InputError(f"{path} cannot be read ({' '.join(str(error).split())}). Save or copy it again.") from None
    if not rows_done:
        raise InputError(f"{path} has no rows of data. Check that it was saved in full.")


def _read_parquet(path: Path) -> Iterator[Chunk]:
    with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        fields = file.schema_arrow
        names = column_names([ROW_NAMES if name == "__index_level_0__" else name for name in fields.names], str(path))
        if nested := [field.name for field in fields if pa.types.is_nested(field.type)]:
            raise InputError(f'{path}: column "{nested[0]}" holds lists or records. Save one value to a cell.')
        hints = {
            name: POINT
            for name, kind in zip(names, fields.types, strict=True)
            if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_duration(kind)
        }
        for batch in file.iter_batches(rows_per_chunk(len(names)), use_threads=False):
            yield Chunk(pa.table([_as_text(column) for column in batch.columns], names), hints)


def _as_text(column: pa.Array) -> pa.Array:
    """A duration becomes seconds, in whichever unit it was stored."""
    if pa.types.is_duration(column.type):
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        column = pc.divide(ticks, TICKS_A_SECOND[column.type.unit])
    return pc.utf8_trim_whitespace(column.cast(pa.large_string()).fill_null(""))

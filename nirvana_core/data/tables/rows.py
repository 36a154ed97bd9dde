"""The text of one or more training files as one table, with a record of what was left out of it and why."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from nirvana_core.data.tables.categories import respell
from nirvana_core.data.tables.columns import ROW_NAMES, find_column, fold, is_headerless
from nirvana_core.data.tables.files import read_chunks
from nirvana_core.data.tables.numbers import DecimalMarks, split_unit, to_numbers
from nirvana_core.data.tables.schema import Schema
from nirvana_core.errors import InputError

MAX_ROWS = 2_000_000
MAX_CELLS = 100_000_000
LEFT_OUT = "left out"


def count_rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def rows_of_totals(starts: pd.Series, files: int = 1) -> np.ndarray:
    """Which rows start with a word such as "total". One that occurs more than once a file is a value of the column."""
    words = starts[starts.str.fullmatch(r"(?i)(grand )?(totals?|sum|average|mean):?")].value_counts()
    return starts.isin(words.index[words <= files]).to_numpy()


class Rows:
    """Every method that gives a column gives it for the rows that are still `kept`."""

    def __init__(self, paths: Sequence[Path], named: list[str], drop: Sequence[str], schema: Schema | None) -> None:
        """`named` are columns that the files must have. With a `schema`, they need not have those in `drop`."""
        if not paths:
            raise InputError("No table was given. Name at least one file.")
        self.notes: list[str] = []
        self.paths = self._each_once(paths)
        self.source = str(paths[0]) if len(self.paths) == 1 else f"{paths[0]} (with the other files)"
        self.columns: list[str] = []
        self.taken_for: dict[str, tuple[str, str]] = {}  # for each column of the first file, its use and a detail
        self.with_many_texts: set[str] = set()  # the columns that have too many to be categories
        self._chunks: list[tuple[str, pd.DataFrame]] = []  # kept apart, because each file has its own decimal marks
        self._numbers: dict[tuple[str, str], np.ndarray] = {}
        self._read(named, drop, schema)
        self.file_rows = np.concatenate([chunk.index + 1 for _, chunk in self._chunks])
        self.file_numbers = np.cumsum(self.file_rows == 1) - 1  # each row's index in `paths`
        self.kept = np.arange(len(self.file_rows))

    def _each_once(self, paths: Sequence[Path]) -> list[Path]:
        unique: dict[Path, Path] = {}
        for path in map(Path, paths):
            if path.resolve() in unique:
                self.notes.append(f"{path.name} was named more than once, and is read once.")
            unique.setdefault(path.resolve(), path)
        return list(unique.values())

    def _read(self, named: list[str], drop: Sequence[str], schema: Schema | None) -> None:
        rows = cells = 0
        for path in self.paths:
            expect = [*named, *drop, *(schema.columns if schema else self.columns)]
            for chunk in read_chunks(path, expect, self.notes.append):
                rows += len(chunk)
                cells += chunk.size
                if rows > MAX_ROWS or cells > MAX_CELLS:
                    raise InputError(f"{self.source} has over {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Use a sample.")
                if not self._chunks:
                    self._choose_columns(list(chunk.columns), named, drop, must_have_dropped=schema is None)
                elif schema is None and chunk.index[0] == 0:
                    self._note_extra_columns(list(chunk.columns), drop, path)
                self._chunks.append((str(path), self._under_shared_names(chunk, path)))

    def _choose_columns(
        self, header: list[str], named: list[str], drop: Sequence[str], must_have_dropped: bool
    ) -> None:
        source = str(self.paths[0])
        needed = [find_column(name, header, source) for name in named]
        present = [name for name in drop if must_have_dropped or fold(name) in map(fold, header)]
        dropped = {find_column(name, header, source): "as asked" for name in present}
        if len(self.paths) > 1:
            dropped[ROW_NAMES] = "names the rows"  # and the other files may lack it
        self.columns = [name for name in header if name in needed or name not in dropped]
        self.taken_for = {name: (LEFT_OUT, dropped.get(name, "is no input of the model")) for name in header}

    def _note_extra_columns(self, header: list[str], drop: Sequence[str], path: Path) -> None:
        known = {fold(name) for name in (*self.taken_for, *drop, ROW_NAMES)}
        for name in header:
            if fold(name) in known:
                continue
            if is_headerless(header):
                raise InputError(f"{path} has more columns than {self.paths[0]}. Add headers to match them by.")
            self.leave_out_column(name, f"is in {path.name} but not in {self.paths[0].name}")

    def _under_shared_names(self, chunk: pd.DataFrame, path: Path) -> pd.DataFrame:
        header, marks = list(chunk.columns), chunk.attrs["decimal"]
        own_names = [find_column(name, header, str(path)) for name in self.columns]
        chunk = chunk[own_names].set_axis(self.columns, axis=1)
        chunk.attrs["decimal"] = DecimalMarks(zip(self.columns, (marks[name] for name in own_names), strict=True))
        return chunk

    def text(self, name: str) -> pd.Series:
        return self._joined([chunk[name] for _, chunk in self._chunks])

    def respelt(self, name: str) -> pd.Series:
        """The text in a spelling that is the same for all files."""
        return self._joined([respell(chunk[name]) for _, chunk in self._chunks])

    def _joined(self, parts: list[pd.Series]) -> pd.Series:
        column = pd.concat(parts, ignore_index=True)
        return column if len(column) == len(self.kept) else column.iloc[self.kept].reset_index(drop=True)

    def sample(self, name: str) -> list[str]:
        """Up to about a thousand of the column's cells, from all over the table."""
        return self.text(name).iloc[:: max(1, len(self.kept) // 1_000)].tolist()

    def numbers(self, name: str, unit: str = "") -> np.ndarray:
        """NaN where a cell is empty, and infinity where it holds other text."""
        if (name, unit) not in self._numbers:
            parts = [to_numbers(chunk[name], source, unit) for source, chunk in self._chunks]
            self._numbers[name, unit] = np.concatenate(parts)
        return self._numbers[name, unit][self.kept]

    def units(self, name: str) -> pd.Series:
        """The units in a column whose numbers mostly have one, with their counts. Otherwise empty."""
        with_digits = [cell for cell in self.sample(name) if any(map(str.isdigit, cell))]
        units = pd.Series([split_unit(cell)[1] for cell in with_digits], dtype="str")
        units = units[units != ""]
        return units.value_counts() if 2 * len(units) > len(with_digits) else units[:0].value_counts()

    def writes_na_for_gaps(self) -> bool:
        """Whether "NA" stands among numbers anywhere, as in a file from R. It is then no category."""
        for name in self.columns:
            values = self.numbers(name)
            gaps = np.isnan(values)
            if (
                gaps.any()
                and np.isfinite(values).sum() > np.isinf(values).sum()
                and self.text(name)[gaps].eq("NA").any()
            ):
                return True
        return False

    def parse(self, schema: Schema) -> tuple[pd.DataFrame, pd.Series]:
        """What `Schema.parse` gives for the whole table."""
        self._numbers.clear()  # they take as much memory as the result
        parts = [schema.parse(chunk, source) for source, chunk in self._chunks]
        features = pd.concat([features for features, _ in parts], ignore_index=True)
        problems = self._joined([problems for _, problems in parts])
        return features.iloc[self.kept].reset_index(drop=True), problems

    def leave_out_rows(self, unwanted: np.ndarray, which: str) -> None:
        if unwanted.any():
            first = self.kept[unwanted][0]
            where = f"data row {self.file_rows[first]}"
            if len(self.paths) > 1:
                where += f" of {self.paths[self.file_numbers[first]].name}"
            self.notes.append(f"Left out {count_rows(unwanted.sum())} {which}, starting at {where}.")
            self.kept = self.kept[~unwanted]

    def leave_out_column(self, name: str, why: str) -> None:
        """`why` continues a sentence that begins with the column's name."""
        self.notes.append(f'Column "{name}" {why}. It is left out.')
        self.taken_for[name] = (LEFT_OUT, why)

    def leave_out_units_and_totals(self, names: list[str]) -> None:
        """Rows that describe the data and are none, judged by these columns."""
        words = [np.isinf(self.numbers(name)) for name in names if np.isfinite(self.numbers(name)).mean() > 0.9]
        if len(words) > 1:
            self.leave_out_rows(2 * np.sum(words, axis=0) > len(words), "of words in place of numbers, such as units")
        is_total = rows_of_totals(self.text(self.columns[0]), len(self.paths))
        if is_total.sum() <= len(self.paths) and is_total[-1:].all():
            self.leave_out_rows(is_total, "of totals")

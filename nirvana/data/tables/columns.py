"""From text to numbers, categories and times, and the schema that has new rows read as the training rows were."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nirvana.errors import InputError, suggest

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "?"}
NO_NUMBER = MISSING | {"none", "-", "--", "\u2013", "\u2014", "."}  # these can be real categories
TRUTH = dict.fromkeys(["true", "yes", "wahr", "vrai", "verdadero"], "1")
TRUTH |= dict.fromkeys(["false", "no", "falsch", "faux", "falso"], "0")
AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
LARGEST = float(np.finfo(np.float32).max)

_POINT = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:[, '\u2019]\d{2,3})*[, '\u2019]\d{3}(?:\.\d*)?"
_NUMBER = re.compile(f"{_POINT}|{_GROUPED}")
_SWAP = str.maketrans(".,", ",.")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MOMENT = (
    r"(?i)^(?P<date>\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    rf"|\d\d?[-. ]+{_MONTH}[-., ]+\d\d(?:\d\d)?|{_MONTH}[. ]+\d\d?,? \d{{4}})?[T, ]*"
    r"(?:(?P<hour>[012]?\d):(?P<minute>[0-5]\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s*(?P<half>[ap]m)?"
    r"\s*(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?|[a-z]{3,4})?)?$"
)
_DATES = [f"{day} {year}" for day in ("%d %m", "%m %d", "%d %b", "%b %d") for year in ("%Y", "%y")]


def fold(text: str) -> str:
    """What is left of a name or value when case and spaces do not count."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def find_column(name: str, columns: Sequence[str], source: str) -> str:
    """The column called `name`, or else the only one that differs from it in case or spaces."""
    found = [name] if name in columns else [column for column in columns if fold(column) == fold(name)]
    if len(found) == 1:
        return found[0]
    if is_headerless(columns):
        raise InputError(f'{source} has no column "{name}": it has no header, so its columns are 1 to {len(columns)}.')
    raise InputError(f'{source} has no column "{name}". {suggest(name, columns, "Its columns")}')


def is_headerless(columns: Sequence[str]) -> bool:
    return all(name == str(place) for place, name in enumerate(columns, 1))


class DecimalMarks(dict[str, str]):
    """For each column of a file, how to read values such as 1.234 and 1,234. Any other number speaks for itself.

    "." or "," is the decimal mark. With "" a point is decimal and a comma is refused; with "?" both are refused.
    """

    @classmethod
    def judge(cls, text: pd.DataFrame, hints: Mapping[str, str]) -> Self:
        """Goes by the column's other values, then the file's, then the hint. A hint of "." is certain."""
        votes = {}
        for name, cells in text.iloc[:: max(1, text.size // 50_000)].items():
            clear = [cell for cell in set(cells.tolist()) if not AMBIGUOUS.fullmatch(cell)]
            readings = ((_NUMBER.fullmatch(cell), _NUMBER.fullmatch(cell.translate(_SWAP))) for cell in clear)
            votes[name] = Counter("." if point else "," for point, comma in readings if bool(point) != bool(comma))

        def verdict(count: Counter[str]) -> str:
            return next(iter(count)) if len(count) == 1 else "?" if count[","] > count["."] else ""

        overall = sum(votes.values(), Counter[str]())
        marks = {n: verdict(own or overall) if overall else hints.get(n, "") for n, own in votes.items()}
        return cls(marks | {name: hint for name, hint in hints.items() if hint == "."})

    def __deepcopy__(self, memo: object) -> Self:
        return self  # pandas copies attrs at every step, which would take seconds on a wide table


def _mark(text: pd.Series) -> str:
    return text.attrs.get("decimal", {}).get(text.name, "")


def _number(cell: str, mark: str) -> float | None:
    """NaN for a missing value, infinity for an unreadable one, None for an ambiguous one."""
    cell = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    if fold(cell) in NO_NUMBER:
        return math.nan
    if negative := re.fullmatch(r"\((.+)\)|(.+)-", cell):  # as accountants write them
        cell = "-" + (negative[1] or negative[2])
    if AMBIGUOUS.fullmatch(cell) and (mark == "?" or (not mark and "," in cell)):
        return None
    for form in (cell.translate(_SWAP), cell) if mark == "," else (cell, cell.translate(_SWAP)):
        if _NUMBER.fullmatch(form):
            return float(re.sub("[, '\u2019]", "", form))
    return math.inf


def to_numbers(text: pd.Series, source: str) -> np.ndarray:
    """float64, with NaN where a value is missing and infinity where it is not a number that float32 can hold."""
    mark, original = _mark(text), pa.array(text, pa.large_string())
    cells, skip = original, pc.equal(original, "")
    if mark in (",", "?"):
        skip = pc.or_(skip, pc.match_substring(cells, "."))
        cells = pc.replace_substring(cells, ",", ".") if mark == "," else cells
    cells = pc.if_else(skip, None, cells)
    try:
        plain = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        plain = pc.if_else(pc.match_substring_regex(cells, f"^{_POINT}$"), cells, None).cast(pa.float64())
    values = np.array(plain.to_numpy(zero_copy_only=False))
    if (rest := ~np.isfinite(values)).any():
        codes, odd = pd.factorize(text.array[rest], use_na_sentinel=False)
        read = [_number(cell, mark) if isinstance(cell, str) else math.nan for cell in odd.tolist()]
        if None in read:
            cell = odd[read.index(None)]
            raise InputError(
                f'{source}: "{cell}" in column "{text.name}" could be {cell.replace(",", ".")} or '
                f"{re.sub('[.,]', '', cell)}. Save the file as .xlsx, or with commas between cells and plain numbers."
            )
        values[rest] = np.array(read)[codes]
    values[np.abs(values) > LARGEST] = np.inf
    return values


def _plain(cell: str, mark: str) -> str:
    value = _number(cell, mark)
    return repr(value + 0).removesuffix(".0") if value is not None and abs(value) < 1e15 else " ".join(cell.split())


def _key(cell: str, mark: str = "") -> str:
    key = fold(_plain(cell, mark))
    return TRUTH.get(key, key)


def respell(text: pd.Series) -> pd.Series:
    """Writes each number in one way, so that 1.0, "1,0" and 1 from different files are the same value."""
    codes, cells = pd.factorize(text)
    return pd.Series(pd.array([_plain(cell, _mark(text)) for cell in cells], dtype="str").take(codes), name=text.name)


def distinct(text: pd.Series) -> list[str]:
    """The values, sorted, each in its commonest spelling. Case, spaces and the way to write a number do not count."""
    spellings: dict[str, str] = {}
    for cell in text.value_counts().sort_index().sort_values(ascending=False, kind="stable").index:
        spellings.setdefault(_key(cell), cell)
    values = [cell for key, cell in spellings.items() if key not in MISSING]
    return sorted(values, key=float if all(re.fullmatch(_POINT, value) for value in values) else str)


def to_codes(text: pd.Series, known: Sequence[str]) -> np.ndarray:
    """Each value's place in `known`; -1 where it is missing and -2 where it is unknown."""
    places = dict.fromkeys(MISSING, -1) | {_key(value): place for place, value in enumerate(known)}
    codes, cells = pd.factorize(text.fillna(""))
    return np.array([places.get(_key(cell, _mark(text)), -2) for cell in cells], dtype=np.int64)[codes]


def holds_times(text: pd.Series) -> bool:
    """Whether nearly all of the values are dates, times of day, or both."""
    sample = [cell for cell in text.iloc[:: max(1, len(text) // 200)].tolist() if fold(cell) not in NO_NUMBER]
    return sum(bool(re.match(_MOMENT, cell)) and len(cell) > 3 for cell in sample) > 0.8 * len(sample)


def to_times(text: pd.Series, source: str) -> np.ndarray:
    """Seconds since 1970, or since midnight where there are no dates; NaN where unreadable."""
    found = pc.extract_regex(pa.array(text.str.replace("\u202f", " ")), _MOMENT)
    part = {field.name: pd.Series(pc.struct_field(found, field.name), dtype="str") for field in found.type}
    hour, minute, second, hours, minutes = (
        np.nan_to_num(to_numbers(part[name].str.replace(",", "."), source))
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    half = part["half"].str.lower()
    hour = np.where(half.isin(["am", "pm"]), hour % 12 + 12 * (half == "pm"), hour)
    clock = 3600 * hour + 60 * minute + second - np.where(part["sign"] == "-", -1, 1) * (3600 * hours + 60 * minutes)
    codes, dates = pd.factorize(part["date"].fillna(""))
    if not any(dates):
        return np.where(part["hour"].fillna("") != "", clock, np.nan)
    forms = [*_DATES, "%y %m %d"] if dates.str.contains("-").any() else _DATES
    dates = dates.str.replace(r"[-/., ]+", " ", regex=True).str.replace(r"([A-Za-z]{3})[A-Za-z]+", r"\1", regex=True)
    parsed = [pd.to_datetime(dates, format=form, errors="coerce").as_unit("s") for form in ["%Y %m %d", *forms]]
    iso, *days = (np.where(day.isna(), np.nan, day.asi8) for day in parsed)
    days = [np.where(np.isnan(iso), day, iso) for day in days]
    readable = np.isfinite(days).any(axis=0)
    readings = [day[codes] + clock for day in days if np.isfinite(day[readable]).all()]
    if not readings:
        raise InputError(f'{source}: column "{text.name}" mixes ways to write a date. Write all as year-month-day.')
    if ordered := [reading for reading in readings if is_ordered(reading)]:
        return ordered[0]  # a log that is in time order under one reading was not so by chance
    for other in readings[1:]:
        if not np.array_equal(readings[0].argsort(kind="stable"), other.argsort(kind="stable")):
            raise InputError(
                f'{source}: "{text.iloc[np.argmax(np.abs(readings[0] - other) > 0)]}" in column "{text.name}" can be '
                "read as two dates, and the order of the rows depends on which. Write the dates as year-month-day."
            )
    return readings[0]


def is_ordered(values: np.ndarray) -> bool:
    steps = np.diff(values[np.isfinite(values)])
    return bool((steps >= 0).all() or (steps <= 0).all())


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # "number" or "category"
    categories: tuple[str, ...] = ()
    optional: bool = False  # the training rows had gaps here, so a gap in a new row is no problem
    binary: bool = False  # a number that was always 0 or 1, which a new file may spell FALSE or TRUE

    def parse(self, text: pd.Series, source: str) -> tuple[np.ndarray | pd.Categorical, np.ndarray]:
        """The typed values, and which of the cells hold something that is not a value of this column."""
        if self.kind == "category":
            codes = to_codes(text, self.categories)
            return pd.Categorical.from_codes(codes.clip(-1), list(self.categories)), codes == -2
        values = to_numbers(text, source)
        if self.binary and (words := np.isinf(values)).any():
            codes = to_codes(text[words], ["0", "1"])
            values[words] = np.where(codes < 0, np.inf, codes)
        return np.where(np.isinf(values), np.nan, values), np.isinf(values)


@dataclass(frozen=True)
class Schema:
    """The input columns, in the order that the model takes them."""

    fields: tuple[Column, ...]

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self.fields]

    def to_dict(self) -> dict[str, Any]:
        return {"columns": [vars(field) | {"categories": list(field.categories)} for field in self.fields]}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(tuple(Column(**field | {"categories": tuple(field["categories"])}) for field in stored["columns"]))

    def locate(self, columns: Sequence[str], source: str) -> list[str]:
        """What a file with these columns calls each of the inputs."""
        if len(columns) == len(self.fields) and is_headerless(columns) and all(map(str.isdecimal, self.columns)):
            return list(columns)  # only the inputs, so the label's place may have closed up
        found = [find_column(name, columns, source) for name in self.columns]
        for name, match in zip(self.columns, found, strict=True):
            if match != name and found.count(match) > 1:
                raise InputError(f'{source} has no column "{name}", and "{match}" is another input. Add it.')
        return found

    def parse(self, text: pd.DataFrame, source: str) -> tuple[pd.DataFrame, pd.Series]:
        """Typed features, and for each row what is wrong with it: its first three problems, or ""."""
        features = {}
        problems, counts = np.full(len(text), "", dtype=object), np.zeros(len(text), dtype=int)
        for field, name in zip(self.fields, self.locate(list(text.columns), source), strict=True):
            cells = text[name]
            features[field.name], bad = field.parse(cells, source)
            wrong = bad if field.optional else pd.isna(features[field.name])
            if len(rows := np.flatnonzero(wrong & (counts < 3))):
                kind = "unseen category" if field.kind == "category" else "unreadable value"
                problems[rows] += [
                    ("; " if counts[row] else "")
                    + (f'{kind} "{" ".join(cell.split())[:40]}"' if bad[row] else "missing value")
                    + f" in {field.name}"
                    for row, cell in zip(rows, cells.iloc[rows].tolist(), strict=True)
                ]
                counts[rows] += 1
        return pd.DataFrame(features, index=text.index), pd.Series(problems, index=text.index, dtype="str")

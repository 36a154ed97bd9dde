"""From tables to training data: the label, the time or group, and the columns that are safe to learn from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from nirvana.data.tables.columns import (
    Column,
    Schema,
    distinct,
    find_column,
    fold,
    holds_times,
    is_headerless,
    is_ordered,
    respell,
    to_codes,
    to_numbers,
    to_times,
)
from nirvana.data.tables.files import ROW_NAMES, read_chunks
from nirvana.errors import InputError, suggest

MIN_ROWS = 30
MAX_ROWS = 2_000_000
MAX_CELLS = 100_000_000
MAX_CLASSES = 100
MAX_CATEGORIES = 1_000
FEW_VALUES = 20  # up to this many distinct numbers may be codes; more are measurements
DAY = 86_400


@dataclass(frozen=True)
class Labelled:
    """Rows in the order of the files. `y` holds places in `classes`, or values without them; `groups` are codes."""

    features: pd.DataFrame
    y: np.ndarray
    classes: list[str]
    time: np.ndarray | None
    groups: np.ndarray | None
    schema: Schema
    notes: list[str]


def match_labels(text: pd.Series, classes: Sequence[str]) -> np.ndarray:
    """Places in `classes`, -1 for an empty or unknown label. With no classes, the numbers, NaN where there is none."""
    if len(classes):
        return to_codes(text, classes).clip(-1)
    values = to_numbers(text, "The labels")
    return np.where(np.isinf(values), np.nan, values)


def read_labelled(
    paths: Sequence[Path],
    label: str,
    *,
    time: str | None = None,
    group: str | None = None,
    drop: Sequence[str] = (),
    task: str | None = None,
    classes: Sequence[str] = (),
    schema: Schema | None = None,
    keep_all: bool = False,
) -> Labelled:
    """Reads the tables as one. Every row or column that is left out unasked is accounted for in `notes`.

    `schema` fixes the inputs, as for calibration rows. `keep_all` names suspect columns but keeps them.
    """
    if task not in (None, "classification", "regression") or (task == "regression" and classes):
        raise InputError(f'The task cannot be "{task}" here. Use classification, or regression without --classes.')
    rows = _Rows(paths, [name for name in (label, time, group) if name], drop, schema)
    label = find_column(label, rows.columns, rows.source)
    time, group = (name and find_column(name, rows.columns, rows.source) for name in (time, group))
    if label in (time, group):
        raise InputError(f'"{label}" is the label, so it cannot also be the time or the group. Name another column.')
    inputs = [name for name in rows.columns if name not in (label, time, group)]
    _leave_out_non_data(rows, [*inputs, label])
    classes = _classes(rows, label, task, classes)
    stamps = [name for name in inputs if not (schema and name in schema.columns) and _is_timestamp(rows, name)]
    times = _times(rows, time, stamps, automatic=not group)
    if group:
        rows.leave_out(to_codes(rows.spelt(group), []) == -1, f'with no "{group}"')
    if len(rows.kept) < MIN_ROWS:
        needed = f"{rows.source} has {len(rows.kept)} usable rows, and at least {MIN_ROWS} are needed. Add more."
        raise InputError(" ".join([needed, *rows.notes]))
    y = to_codes(rows.spelt(label), classes) if classes else rows.numbers(label)
    if schema is None and (y == y[0]).all():
        raise InputError(f'{rows.source}: "{label}" is always "{rows.spelt(label).iloc[0]}". Add rows of another kind.')

    if schema is None:
        fields = [_infer(rows, name, keep_all) for name in inputs if name not in stamps]
        features, _ = rows.parse(Schema(tuple(filter(None, fields))))
        schema = Schema(
            tuple(
                replace(field, optional=bool(features[field.name].isna().any()))
                for field in filter(None, fields)
                if not _leaks(rows, features[field.name], y, keep_all)
            )
        )
        if not schema.fields:
            raise InputError(
                " ".join([f'{rows.source} has no column to predict "{label}" from. Add one.', *rows.notes])
            )
        features = features[schema.columns]
    else:
        features, problems = rows.parse(schema)
        if len(problems := problems[problems != ""]):
            rows.notes.append(f"{_count(len(problems))} did not fit the training columns, as with {problems.iloc[0]}.")
    groups = to_codes(rows.spelt(group), distinct(rows.spelt(group))) if group else None
    return Labelled(features, y, classes, None if times is None else times[rows.kept], groups, schema, rows.notes)


class _Rows:
    """The files' text under shared column names, the rows still in use, and the notes so far."""

    def __init__(self, paths: Sequence[Path], named: list[str], drop: Sequence[str], schema: Schema | None) -> None:
        if not paths:
            raise InputError("No table was given. Name at least one file.")
        self.source = str(paths[0]) + (" (with the other files)" if len(paths) > 1 else "")
        self.chunks: list[tuple[str, pd.DataFrame]] = []  # apart, because each file has its own decimal marks
        self.columns: list[str] = []
        self.notes: list[str] = []
        self._numbers: dict[str, np.ndarray] = {}
        count = cells = 0
        for path in paths:
            for chunk in read_chunks(Path(path), [*named, *drop, *(schema.columns if schema else self.columns)]):
                count, cells = count + len(chunk), cells + chunk.size
                if count > MAX_ROWS or cells > MAX_CELLS:
                    raise InputError(f"{self.source} has over {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Use a sample.")
                own = list(chunk.columns)
                if not self.chunks:
                    asked = [find_column(name, own, str(path)) for name in named]
                    # Calibration files need not have the columns that were dropped from the training files.
                    dropped = [] if schema else [find_column(name, own, str(path)) for name in drop]
                    dropped += [name for name in own if schema and fold(name) in map(fold, drop)]
                    self.columns = [name for name in own if name in asked or name not in dropped]
                    if len(paths) > 1 and ROW_NAMES in self.columns:
                        self.columns.remove(ROW_NAMES)
                names = {find_column(name, own, str(path)): name for name in self.columns}
                ignored = {fold(name) for name in (*names, *drop, ROW_NAMES)}
                if not schema and not chunk.index[0] and (extra := [n for n in own if fold(n) not in ignored]):
                    if is_headerless(own):
                        raise InputError(f"{path} has more columns than {paths[0]}. Add headers to match them by.")
                    self.notes.append(f'Left out "{extra[0]}" and any other column of {path} that {paths[0]} lacks.')
                marks = chunk.attrs["decimal"]
                chunk = chunk[list(names)].rename(columns=names)
                chunk.attrs["decimal"] = type(marks)({new: marks[old] for old, new in names.items()})
                self.chunks.append((str(path), chunk))
        self.kept = np.arange(count)

    def text(self, name: str) -> pd.Series:
        return pd.concat([chunk[name] for _, chunk in self.chunks], ignore_index=True).iloc[self.kept]

    def spelt(self, name: str) -> pd.Series:
        return pd.concat([respell(chunk[name]) for _, chunk in self.chunks], ignore_index=True).iloc[self.kept]

    def numbers(self, name: str) -> np.ndarray:
        if name not in self._numbers:
            self._numbers[name] = np.concatenate([to_numbers(chunk[name], source) for source, chunk in self.chunks])
        return self._numbers[name][self.kept]

    def parse(self, schema: Schema) -> tuple[pd.DataFrame, pd.Series]:
        parts = zip(*(schema.parse(chunk, source) for source, chunk in self.chunks), strict=True)
        features, problems = (pd.concat(part).iloc[self.kept].reset_index(drop=True) for part in parts)
        return features, problems

    def leave_out(self, unwanted: np.ndarray, which: str) -> None:
        if unwanted.any():
            self.notes.append(
                f"Left out {_count(unwanted.sum())} {which}, starting at data row {self.kept[unwanted][0] + 1}."
            )
            self.kept = self.kept[~unwanted]

    def suspect(self, name: str, why: str, keep: bool) -> bool:
        """Notes a column that should not be an input. True if it is to be left out."""
        self.notes.append(f'Column "{name}" {why}. It is {"kept, as an input of your model" if keep else "left out"}.')
        return not keep


def _count(rows: int) -> str:
    return f"{rows:,} row{'' if rows == 1 else 's'}"


def _leave_out_non_data(rows: _Rows, names: list[str]) -> None:
    words = [np.isinf(rows.numbers(name)) for name in names if np.isfinite(rows.numbers(name)).mean() > 0.9]
    if len(words) > 1:
        rows.leave_out(2 * np.sum(words, axis=0) > len(words), "of words in place of numbers, such as units")
    total = rows.text(rows.columns[0]).str.fullmatch(r"(?i)(grand )?(totals?|sum|average|mean):?").to_numpy()
    if total.sum() <= len({source for source, _ in rows.chunks}) and total[-1:].all():
        rows.leave_out(total, "of totals")


def _classes(rows: _Rows, label: str, task: str | None, given: Sequence[str]) -> list[str]:
    """The classes, or none for regression. Rows without a label are left out."""
    values = rows.numbers(label)
    numbers = np.unique(values[np.isfinite(values)])
    if task is None and not given and np.isfinite(values).sum() > np.isinf(values).sum():
        codes = len(numbers) <= FEW_VALUES and ((numbers % 1 == 0).all() or np.isinf(values).any())
        task = "classification" if codes else "regression"
    if task == "regression":
        if np.isinf(values).any():
            raise InputError(
                f'{rows.source}: "{rows.text(label)[np.isinf(values)].iloc[0]}" in "{label}" is not a number. '
                "Correct it, or use --task classification if the labels are classes."
            )
        rows.leave_out(np.isnan(values), f'with no "{label}"')
        return []
    text = rows.spelt(label)
    if len(numbers) > 1 and not np.isinf(values).any():
        text = text.where(~np.isnan(values), "")  # among numbers, a dash is a gap
    classes = list(given) or distinct(text)
    places = to_codes(text, classes)
    if (to_codes(pd.Series(classes, dtype="str"), classes) != np.arange(len(classes))).any():
        raise InputError(f"--classes names a class twice: {', '.join(classes)}. Name each once.")
    if (places == -2).any():
        stray = text[places == -2].iloc[0]
        raise InputError(f'{rows.source}: "{stray}" in "{label}" is no known class. {suggest(stray, classes, "They")}')
    if len(classes) > MAX_CLASSES and not given:
        raise InputError(
            f'{rows.source}: "{label}" has {len(classes):,} different values, and the limit is {MAX_CLASSES} classes. '
            "Check --label, or merge rare classes."
        )
    for spelling in sorted(set(text[places >= 0].unique()) - set(classes))[:5]:
        rows.notes.append(f'The label "{spelling}" is read as "{classes[places[text == spelling][0]]}".')
    counts = np.bincount(places[places >= 0], minlength=len(classes))
    if rare := [f'"{name}"' for name, count in zip(classes, counts, strict=True) if 0 < count < 3]:
        rows.notes.append(f"Fewer than 3 rows have the label {' or '.join(rare[:5])}. Check the spelling.")
    rows.leave_out(places == -1, f'with no "{label}"')
    return classes


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|#", name)]


def _is_timestamp(rows: _Rows, name: str) -> bool:
    values, words = rows.numbers(name), _words(name)
    if np.isfinite(values).sum() <= np.isinf(values).sum():
        return holds_times(rows.text(name))
    if fold(name) != "t" and not {"time", "timestamp", "datetime", "date", "epoch", "ts", "seconds"} & set(words):
        return False
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    # Each file may start its clock again.
    rising = (steps < 0).sum() < len({source for source, _ in rows.chunks}) and (steps > 0).sum() > FEW_VALUES
    return bool(rising or values.min() > 1e8 or fold(name) in ("timestamp", "datetime", "date"))


def _times(rows: _Rows, time: str | None, stamps: list[str], automatic: bool) -> np.ndarray | None:
    """The time of every row read, by the column asked for or else by the first usable one of `stamps`."""

    def read(name: str) -> np.ndarray:
        if holds_times(rows.text(name)):
            return to_times(rows.text(name), rows.source)
        return np.where(np.isinf(rows.numbers(name)), np.nan, rows.numbers(name))

    clocks = [name for name in [*stamps, time] if name and rows.text(name).str.match(r"\d\d?:").mean() > 0.5]
    rest, times = list(stamps), None
    for name in [time] if time else sorted(stamps, key=clocks.__contains__) if automatic else []:
        values, used = read(name), [name]
        if name in clocks:
            known = np.isfinite(values)
            past_midnight = np.unwrap(values[known], period=DAY)
            if is_ordered(past_midnight):
                values[known] = past_midnight
            elif not time:
                continue  # without dates, these could be durations or hours of many days
        elif clocks and holds_times(rows.text(name)) and not np.nansum(values % DAY):
            values, used = values + read(clocks[0]), [name, clocks[0]]
        if np.isfinite(values).mean() > 0.8 and np.nanmin(values) < np.nanmax(values):
            if not time:
                source = " with ".join(f'"{name}"' for name in used)
                rows.notes.append(f"Column {source} holds the time, so rows are split by time and it is not an input.")
            rest, times = [name for name in stamps if name not in used], np.full(rows.kept[-1] + 1, np.nan)
            times[rows.kept] = values
            rows.leave_out(np.isnan(values), f'with no readable "{name}"')
            break
    if time and times is None and len(rows.kept):
        raise InputError(
            f'{rows.source}: "{time}" does not give each row a time (it starts with "{rows.text(time).iloc[0]}"). '
            "Use numbers, or dates such as 2024-01-31 13:00:00, that change from row to row."
        )
    for name in rest:
        rows.suspect(name, "holds timestamps", keep=False)
    return times


def _infer(rows: _Rows, name: str, keep_all: bool) -> Column | None:
    """The column's kind, or None for one that says nothing or only tells the rows apart."""
    values = rows.numbers(name)
    numbers, words = values[np.isfinite(values)], np.isinf(values)
    different = len(pd.unique(numbers))
    if name == ROW_NAMES or re.fullmatch(r"Unnamed: 0(\.\d+)?", name):
        rows.suspect(name, "names the rows", keep=False)
        return None
    if np.isnan(values).all():
        return None if rows.suspect(name, "is empty", keep_all and not name.isdecimal()) else Column(name, "number")
    share = len(numbers) / (len(numbers) + words.sum())
    example = rows.text(name)[words].iloc[0][:40] if words.any() else ""
    if share >= 0.9 or (share > 0.5 and different > FEW_VALUES):
        column = Column(name, "number", binary=bool(np.isin(numbers, (0, 1)).all()))
        if example:
            rows.notes.append(
                f'Column "{name}" is read as numbers, with gaps for {_count(words.sum())} like "{example}".'
            )
        why = _numbers_identify(name, numbers, different)
    else:
        text = rows.spelt(name) if share else rows.text(name)
        column = Column(name, "category", tuple(distinct(text)))
        many = len(column.categories) > max(FEW_VALUES, min(MAX_CATEGORIES, len(values) // 2))
        with_unit = text.str.fullmatch(r"[$€£]\s?-?[\d.,]+|-?[\d.,]+\s?[^\d\s]{1,6}").mean() > 0.8
        if with_unit and len(column.categories) > FEW_VALUES and text.str.strip("0123456789.,- ").nunique() <= 3:
            raise InputError(
                f'{rows.source}: "{example}" in column "{name}" looks like a number with a unit. '
                "Keep only the numbers in its cells, or --drop the column."
            )
        why = f"has {len(column.categories):,} different texts, like an identifier" if many else ""
        if share > 0.5 and not many:
            rows.notes.append(f'Column "{name}" mixes numbers with text like "{example}", so it is read as categories.')
    if not why and column.kind == "number" and different > max(FEW_VALUES, len(values) / 2) and is_ordered(numbers):
        rows.notes.append(f'Column "{name}" only ever moves one way, like a clock. If it is one, use it as --time.')
    elif not why and _words(name)[-1:] == ["id"]:
        rows.notes.append(f'Column "{name}" is named like an identifier. If it is one, use it as --group or --drop it.')
    return None if why and rows.suspect(name, why, keep_all) else column


def _numbers_identify(name: str, numbers: np.ndarray, different: int) -> str:
    """How these numbers only tell the rows apart, or "" if they may be measurements."""
    if different <= FEW_VALUES or (numbers % 1).any():
        return ""
    steps = np.diff(numbers)
    if max((steps == 1).mean(), (steps == -1).mean()) > 0.95 or np.ptp(numbers) + 1 == different == len(numbers):
        return "counts the rows"
    named = {"id", "index", "idx", "key", "no", "nr", "number", "serial", "row", "uid", "#"} & set(_words(name))
    return "is an identifier" if named and different > 0.9 * len(numbers) else ""


def _leaks(rows: _Rows, feature: pd.Series, y: np.ndarray, keep_all: bool) -> bool:
    """True for a copy or recoding of the label. A column that merely predicts it very well gets only a note."""
    x = feature.cat.codes.to_numpy() if feature.dtype == "category" else feature.fillna(np.inf).to_numpy()
    regression = y.dtype.kind == "f"

    def distance(labels: np.ndarray) -> float:
        return float(np.mean(np.diff(labels) ** 2) if regression else np.count_nonzero(np.diff(labels)))

    # Sorted by a telling column, neighbouring rows share their label. The shuffle keeps file order out of the ties.
    sample = np.random.default_rng(0).choice(len(y), min(len(y), 5_000), replace=False)
    by_column, chance, best = (
        distance(v) for v in (y[sample][x[sample].argsort(kind="stable")], y[sample], np.sort(y[sample]))
    )
    if by_column - best >= 0.01 * (chance - best):
        return False
    pairs = pd.DataFrame({"x": x, "y": y}).drop_duplicates()
    copy = pairs.x.is_unique and pairs.y.is_unique
    if regression:  # any two measurements pair off one to one, so a copy must also keep the order
        known = pairs[np.isfinite(pairs.x)].sort_values(["x", "y"])
        copy = len(known) > 2 and (is_ordered(known.y.to_numpy()) or abs(known.x.corr(known.y)) > 0.999999)
        copy = copy and known.x.nunique() > 0.9 * pairs.y.nunique()
    if copy:
        return rows.suspect(str(feature.name), "is the label in another form", keep_all)
    rows.notes.append(
        f'Column "{feature.name}" alone predicts the label almost perfectly. '
        "If it is not known at the time of prediction, --drop it."
    )
    return False

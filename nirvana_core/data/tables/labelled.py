"""From tables to training data: the label, the time or group, and the columns that are safe to learn from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from nirvana_core.data.tables import kinds
from nirvana_core.data.tables.categories import MISSING, distinct, to_codes
from nirvana_core.data.tables.columns import find_column, fold
from nirvana_core.data.tables.labels import read_label
from nirvana_core.data.tables.rows import LEFT_OUT, Rows, count_rows
from nirvana_core.data.tables.schema import Column, Schema
from nirvana_core.data.tables.time_column import find_time, is_timestamp
from nirvana_core.errors import InputError

MIN_ROWS = 30
COMMON_GAPS = 0.05  # if this share of the training rows have a gap in a column, a new row may have one too


@dataclass(frozen=True)
class Labelled:
    """A table's usable rows, in the order of the files."""

    features: pd.DataFrame  # the input columns, typed
    y: np.ndarray  # class indices; for regression, values
    classes: list[str]
    time: np.ndarray | None
    groups: np.ndarray | None
    group_column: str | None
    identifiers: dict[str, np.ndarray]  # the codes of each column that might name groups, whether an input or not
    file_rows: np.ndarray
    predictions: np.ndarray | None
    schema: Schema
    taken_for: dict[str, tuple[str, str]]  # for each column, its use and a detail
    notes: list[str]
    text: Callable[[str], pd.Series]  # any column's cells, by its name


def read_labelled(
    paths: Sequence[Path],
    label: str,
    *,
    time: str | None = None,
    group: str | None = None,
    predictions: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    task: str | None = None,
    classes: Sequence[str] = (),
    schema: Schema | None = None,
    keep_all: bool = False,
    look_for_time: bool = True,
    are_machines: bool = False,
) -> Labelled:
    """Read the tables as one. Every row or column that is left out unasked is accounted for in the notes.

    `keep` names columns that are inputs as written, whatever they look like. `keep_all` is for a user's model, whose
    inputs are fixed: suspect columns are named, but stay. A `schema` fixes the inputs wholly, as for calibration rows.
    `predictions` names a column that holds another system's predictions, which is passed on as text.
    Beside a `group` no time is looked for, unless the groups `are_machines` of one log.
    """
    if task not in (None, "classification", "regression") or (task == "regression" and classes):
        raise InputError(f'The task cannot be "{task}" here. Use classification, or regression without --classes.')
    if both := [name for name in keep if fold(name) in map(fold, [label, *drop])]:
        raise InputError(f'"{both[0]}" is the label or is dropped, so it cannot also be kept as an input.')
    # A dropped column such as patient_id is no input, but it still shows that the rows are in groups.
    watched = [] if schema else list(filter(kinds.is_named_like_a_group, drop))
    unread = [name for name in drop if name not in watched]
    rows = Rows(paths, [name for name in (label, time, group, predictions, *watched) if name], unread, schema)
    watched = [find_column(name, rows.columns, rows.source) for name in watched]
    rows.taken_for |= dict.fromkeys(watched, (LEFT_OUT, "as asked"))
    label = find_column(label, rows.columns, rows.source)
    time = time and find_column(time, rows.columns, rows.source)
    group = group and find_column(group, rows.columns, rows.source)
    predictions = predictions and find_column(predictions, rows.columns, rows.source)
    keep = [] if schema else [find_column(name, rows.columns, rows.source) for name in keep]
    if label in (time, group, predictions):
        raise InputError(f'"{label}" is the label, so it cannot also be the time, the group or the predictions.')
    others = [name for name in rows.columns if name not in (label, time, group, predictions, *watched)]

    rows.leave_out_units_and_totals([*others, label])
    target = read_label(rows, label, task, classes)
    if group:
        rows.leave_out_rows(to_codes(rows.respelt(group), ["NA"]) == MISSING, f'with no "{group}"')
    _require_enough(rows)
    timestamps = [name for name in others if is_timestamp(rows, name)]
    look_for_time = look_for_time and (are_machines or not group)
    time_column = find_time(rows, time, timestamps) if time or look_for_time else None
    _require_enough(rows)
    y = target.values(rows)
    if schema is None and (y == y[0]).all():
        raise InputError(f'{rows.source}: "{label}" is always "{rows.text(label).iloc[0]}". Add rows of another kind.')

    if predictions:
        rows.taken_for[predictions] = ("predictions", "")
    groups = None
    if group:
        groups = _codes(rows, group)
        rows.taken_for[group] = ("group", f"{groups.max() + 1:,} groups")
    if schema is None:
        candidates = [name for name in rows.columns if name in others or name in keep]
        chooser = _InputChooser(rows, y, keep, keep_all)
        fields, features = chooser.choose(candidates, [*timestamps, *filter(None, [time])])
        if not fields:
            problem = f'{rows.source} has no column to predict "{label}" from. Add one.'
            raise InputError(" ".join([problem, *rows.notes]))
        schema = Schema(fields, time_column.names, time_column.date_order) if time_column else Schema(fields)
    else:
        features = _read_by_schema(rows, schema)
    for column in schema.fields:
        rows.taken_for[column.name] = (column.kind, kinds.describe(column))
    may_be_groups = [name for name in (*others, *watched) if name not in timestamps and _may_name_groups(rows, name)]
    return Labelled(
        features=features,
        y=y,
        classes=target.classes,
        time=time_column.seconds[rows.kept] if time_column else None,
        groups=groups,
        group_column=group,
        identifiers={} if group else {name: _codes(rows, name) for name in may_be_groups},
        file_rows=rows.file_rows[rows.kept],
        predictions=rows.respelt(predictions).to_numpy(object) if predictions else None,
        schema=schema,
        taken_for=rows.taken_for,
        notes=rows.notes,
        text=rows.respelt,
    )


def _require_enough(rows: Rows) -> None:
    if len(rows.kept) < MIN_ROWS:
        problem = f"{rows.source} has {len(rows.kept)} usable rows, and at least {MIN_ROWS} are needed. Add more."
        raise InputError(" ".join([problem, *rows.notes]))


def _codes(rows: Rows, name: str) -> np.ndarray:
    text = rows.respelt(name)
    return to_codes(text, distinct(text, na_is_value=True))


def _may_name_groups(rows: Rows, name: str) -> bool:
    """Whether a column is named like a group or has too many texts to be an input, and its values repeat."""
    is_left_out_text = name in rows.with_many_texts and rows.taken_for[name][0] == LEFT_OUT
    if not (kinds.is_named_like_a_group(name) or is_left_out_text):
        return False
    return rows.text(name).nunique() < 0.9 * len(rows.kept)


def _read_by_schema(rows: Rows, schema: Schema) -> pd.DataFrame:
    features, problems = rows.parse(schema)
    problems = problems[problems != ""]
    if len(problems):
        rows.notes.append(f"{count_rows(len(problems))} did not fit the training columns, as with {problems.iloc[0]}.")
    return features


@dataclass(frozen=True)
class _InputChooser:
    """Decides which columns of a training table are inputs, and how each is read."""

    rows: Rows
    y: np.ndarray
    keep: Sequence[str]
    keep_all: bool

    def choose(self, names: list[str], timestamps: list[str]) -> tuple[tuple[Column, ...], pd.DataFrame]:
        """The input columns, and their typed values."""
        guessed = [self._timestamp(name) if name in timestamps else self._other(name) for name in names]
        columns = [column for column in guessed if column]
        features = self.rows.parse(Schema(tuple(replace(column, optional=True) for column in columns)))[0]
        columns = [column for column in columns if self._is_safe(features[column.name])]
        fields = tuple(self._with_gap_share(column, features[column.name]) for column in columns)
        return fields, features[[column.name for column in columns]]

    def _timestamp(self, name: str) -> Column | None:
        if name in self.keep:
            return kinds.timestamp_as_input(self.rows, name)
        if self.rows.taken_for[name][0] != "time":
            self.rows.leave_out_column(name, "holds dates or times, and does not set the order of the rows")
        return None

    def _other(self, name: str) -> Column | None:
        if kinds.names_the_rows(name) and name not in self.keep:
            self.rows.leave_out_column(name, "names the rows")
            return None
        guess = kinds.guess_kind(self.rows, name, self.y, as_written=name in self.keep, every_category=self.keep_all)
        if guess.objection == kinds.IS_EMPTY and name.isdecimal() and name not in self.keep:
            self.rows.leave_out_column(name, guess.objection)  # the lines of a file without a header end in a separator
            return None
        return guess.column if not guess.objection or self._stays_despite(name, guess.objection) else None

    def _is_safe(self, feature: pd.Series) -> bool:
        """False for a copy of the label. A column that merely predicts it very well gets only a note."""
        if not kinds.predicts_label(feature, self.y):
            return True
        if kinds.is_label_recoded(feature, self.y):
            return self._stays_despite(str(feature.name), "is the label in another form")
        self.rows.notes.append(
            f'Column "{feature.name}" alone predicts the label almost perfectly. '
            "If it is not known at the time of prediction, --drop it."
        )
        return True

    def _stays_despite(self, name: str, objection: str) -> bool:
        if name in self.keep:
            self.rows.notes.append(f'Column "{name}" {objection}. It is kept, as asked.')
        elif self.keep_all:
            self.rows.notes.append(f'Column "{name}" {objection}. It is kept, as an input of your model.')
        else:
            self.rows.leave_out_column(name, objection)
        return name in self.keep or self.keep_all

    def _with_gap_share(self, column: Column, feature: pd.Series) -> Column:
        gaps = feature.isna().to_numpy()
        if column.rare_categories:  # these are blank among the features as well, but they are no gaps
            gaps = gaps & (to_codes(self.rows.text(column.name), []) == MISSING)
        return replace(
            column, gap_share=float(gaps.mean()), optional=bool(gaps.mean() >= COMMON_GAPS and gaps.sum() > 2)
        )

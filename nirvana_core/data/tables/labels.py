"""The label column: whether it holds classes or numbers, and each row's value."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from nirvana_core.data.tables.categories import MISSING, TRUTH_VALUES, UNKNOWN, distinct, is_code, to_codes
from nirvana_core.data.tables.numbers import FEW_VALUES, find_gap_markers, is_marker, split_unit, to_numbers
from nirvana_core.data.tables.rows import Rows
from nirvana_core.errors import InputError, suggest

MAX_CLASSES = 100


class Label(NamedTuple):
    name: str
    classes: list[str]  # empty for regression
    unit: str = ""

    def values(self, rows: Rows) -> np.ndarray:
        """Each row's class index, or for regression its number."""
        return to_codes(rows.respelt(self.name), self.classes) if self.classes else rows.numbers(self.name, self.unit)


def first_unit(text: pd.Series) -> str:
    """The unit of the column's first cell that is not empty, or ""."""
    first = next((cell for cell in text.iloc[:100].tolist() if isinstance(cell, str) and cell), "")
    return split_unit(first)[1]


def match_labels(text: pd.Series, classes: Sequence[str]) -> np.ndarray:
    """Class indices, -1 for an empty or unknown label. With no classes, the numbers, NaN where there is none."""
    if len(classes):
        return to_codes(text, classes).clip(MISSING)
    values = to_numbers(text, "The labels", first_unit(text))
    return np.where(np.isinf(values) | is_marker(values, find_gap_markers(values)), np.nan, values)


def typed_classes(classes: Sequence[str]) -> np.ndarray:
    """The classes as the values that pandas would read from the label column, so that the two can be compared.

    >>> typed_classes(["0", "1"]).tolist(), typed_classes(["07", "7"]).tolist(), typed_classes(["FALSE"]).tolist()
    ([0, 1], ['07', '7'], [False])
    """
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in classes):
        return np.array([int(name) for name in classes])
    if all(re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", name) for name in classes):
        numbers = np.array([float(name) for name in classes])
        if len(set(numbers)) == len(classes) and np.abs(numbers).max() < 1e15:
            return numbers
    if all(name.lower() in ("true", "false") for name in classes):
        return np.array([name.lower() == "true" for name in classes])
    return np.array(classes, dtype=object)


def read_label(rows: Rows, name: str, task: str | None, given_classes: Sequence[str]) -> Label:
    """Decide what the label holds, and leave out the rows that have none."""
    units = rows.units(name)
    unit = units.index[0] if len(units) == 1 else ""
    values = rows.numbers(name, unit)
    named_numbers = to_numbers(pd.Series(given_classes, dtype="str"), "--classes")
    markers = tuple(marker for marker in find_gap_markers(values) if marker not in named_numbers)
    if markers and np.isfinite(values).sum() > np.isinf(values).sum():
        listed = " or ".join(f"{marker:.10g}" for marker in markers)
        rows.leave_out_rows(is_marker(values, markers), f'whose "{name}" is {listed}, which marks a gap')
        values = rows.numbers(name, unit)
    if task is None and not given_classes:
        task = _task(values, rows.sample(name), unit)
    if task != "regression":
        classes = _classes(rows, name, values, given_classes)
        rows.taken_for[name] = ("label", f"{len(classes)} classes: {listing(classes)}")
        return Label(name, classes)
    if np.isinf(values).any():
        raise InputError(
            f'{rows.source}: "{rows.text(name)[np.isinf(values)].iloc[0]}" in "{name}" is not a number. '
            "Correct it, or use --task classification if the labels are classes."
        )
    rows.leave_out_rows(np.isnan(values), f'with no "{name}"')
    rows.taken_for[name] = ("label", f"a number in {unit}, so a regression" if unit else "a number, so a regression")
    return Label(name, [], unit)


def listing(names: Sequence[str]) -> str:
    """The first few names, short enough for a line of a table."""
    shown = ", ".join(name[:20] for name in names[:4])
    return f"{shown}, ..." if len(names) > 4 else shown


def _task(values: np.ndarray, sample: list[str], unit: str) -> str:
    numbers = np.unique(values[np.isfinite(values)])
    if np.isinf(values).sum() >= np.isfinite(values).sum():
        return "classification"
    is_whole = (numbers % 1 == 0).all()
    if is_whole and any(map(is_code, sample)):
        return "classification"
    if len(numbers) <= FEW_VALUES and (is_whole or unit or np.isinf(values).any()):
        return "classification"
    return "regression"


def _classes(rows: Rows, name: str, values: np.ndarray, given: Sequence[str]) -> list[str]:
    text = rows.respelt(name)
    if len(np.unique(values[np.isfinite(values)])) > 1 and not np.isinf(values).any():
        text = text.where(~np.isnan(values), "")  # among numbers, a dash is a gap
    classes = list(given) or distinct(text, _na_is_a_class(rows, text))
    if (to_codes(pd.Series(classes, dtype="str"), classes) != np.arange(len(classes))).any():
        raise InputError(f"--classes names a class twice: {', '.join(classes)}. Name each once.")
    if len(classes) > MAX_CLASSES and not given:
        raise InputError(
            f'{rows.source}: "{name}" has {len(classes):,} different values, and the limit is {MAX_CLASSES} classes. '
            "Check --label, or merge rare classes."
        )
    indices = to_codes(text, classes)
    if (indices == UNKNOWN).any():
        stray = text[indices == UNKNOWN].iloc[0]
        raise InputError(f'{rows.source}: "{stray}" in "{name}" is no known class. {suggest(stray, classes, "They")}')
    for spelling in sorted(set(text[indices >= 0].unique()) - set(classes))[:5]:
        rows.notes.append(f'The label "{spelling}" is read as "{classes[indices[text == spelling][0]]}".')
    counts = np.bincount(indices[indices >= 0], minlength=len(classes))
    if rare := [f'"{label}"' for label, count in zip(classes, counts, strict=True) if 0 < count < 3]:
        rows.notes.append(f"Fewer than 3 rows have the label {' or '.join(rare[:5])}. Check the spelling.")
    if (text[indices == MISSING] == "NA").any():
        rows.notes.append('The label "NA" is read as no label. If it is a class, name all classes with --classes.')
    elif "NA" in classes and not given:
        rows.notes.append('The label "NA" is read as a class. If it means no label, empty those cells.')
    rows.leave_out_rows(indices == MISSING, f'with no "{name}"')
    return classes


def _na_is_a_class(rows: Rows, text: pd.Series) -> bool:
    """NA is a class among other codes in capitals, such as EU and APAC, unless the file uses it for gaps."""
    others = set(text.unique()) - {"NA", ""}
    are_codes = all(re.fullmatch("[A-Z]{1,5}", cell) and cell.lower() not in TRUTH_VALUES for cell in others)
    return bool(are_codes and (text == "NA").any() and not rows.writes_na_for_gaps())

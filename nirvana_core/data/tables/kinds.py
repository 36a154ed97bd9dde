"""What an input column holds: numbers, categories or dates, something that only tells the rows apart, or the label."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from nirvana_core.data.tables.categories import TRUTH_VALUES, distinct, is_code, to_codes
from nirvana_core.data.tables.columns import ROW_NAMES, words_in
from nirvana_core.data.tables.labels import listing
from nirvana_core.data.tables.numbers import FEW_VALUES, find_gap_markers, is_customary, is_marker
from nirvana_core.data.tables.rows import Rows, count_rows
from nirvana_core.data.tables.schema import CATEGORY, DATE, NUMBER, Column
from nirvana_core.data.tables.times import holds_times, is_monotonic, read_times
from nirvana_core.errors import InputError

MAX_CATEGORIES = 1_000
INDICATOR_CELLS = 10_000_000  # one column's indicators may fill this many cells, or FEWEST_INDICATORS a row
FEWEST_INDICATORS = 30
# fmt: off
IDENTIFIER_WORDS = {"id", "index", "idx", "key", "no", "nr", "number", "serial", "row", "uid", "uuid", "#"}
GROUP_WORDS = {
    "patient", "subject", "participant", "person", "user", "customer", "speaker", "unit", "machine", "engine", "device",
    "asset", "vehicle", "serial", "batch", "lot", "run", "session", "trial", "recording", "drive", "group",
}
# fmt: on
AGE_WORDS = {"cycle", "cycles", "age", "hours", "days"}
IS_EMPTY = "is empty"  # an objection to a column that the caller acts on
SAMPLE_ROWS = 5_000


class Guess(NamedTuple):
    column: Column
    objection: str = ""  # why it should not be an input, as the end of a sentence about the column


def is_named_like_a_group(name: str) -> bool:
    """Whether the name is one such as patient, machine_no or customerID."""
    words = set(words_in(name))
    return words_in(name)[-1:] == ["id"] or bool(words & GROUP_WORDS and words <= GROUP_WORDS | IDENTIFIER_WORDS)


def names_the_rows(name: str) -> bool:
    """Whether this is the index that R or pandas wrote."""
    return name == ROW_NAMES or re.fullmatch(r"Unnamed: 0(\.\d+)?", name) is not None


def timestamp_as_input(rows: Rows, name: str) -> Column:
    """How a column of timestamps is read, should the user ask to keep it as an input."""
    if not holds_times(rows.text(name)):
        return Column(name, NUMBER)
    return Column(name, DATE, date_order=read_times(rows.text(name), rows.source).date_order)


def guess_kind(rows: Rows, name: str, y: np.ndarray, as_written: bool, every_category: bool) -> Guess:
    """`as_written` takes no number for a gap marker. `every_category` gives each an indicator, whatever the cost."""
    values = rows.numbers(name)
    if np.isnan(values).all():
        return Guess(Column(name, NUMBER), IS_EMPTY)
    unit = _unit(rows, name) if np.isinf(values).sum() > np.isfinite(values).sum() else ""
    values = rows.numbers(name, unit)
    if not _holds_numbers(rows, name, values):
        return _categories(rows, name, every_category)

    numbers = values[np.isfinite(values)]
    words = rows.text(name)[np.isinf(values)].value_counts() if np.isinf(values).any() else pd.Series()
    if len(words):
        example = words.index[0][:40]
        rows.notes.append(
            f'Column "{name}" is read as numbers, with gaps for {count_rows(words.sum())} like "{example}".'
        )
    markers = () if as_written else _gap_markers(rows, name, values, y)
    column = Column(
        name,
        NUMBER,
        binary=bool(np.isin(numbers, (0, 1, *markers)).all()),
        gap_markers=markers,
        gap_words=tuple(word for word in words.index[:FEW_VALUES] if word.lower() not in TRUTH_VALUES),
        unit=unit,
    )
    objection = _how_numbers_identify(rows, name, values)
    if not objection and is_monotonic(numbers) and len(pd.unique(numbers)) > max(FEW_VALUES, len(values) / 2):
        rows.notes.append(f'Column "{name}" only ever moves one way, like a clock. If it is one, use it as --time.')
    return Guess(column, objection)


def _unit(rows: Rows, name: str) -> str:
    """The unit that the column's numbers are written with, or "" if its cells are not measurements with a unit."""
    units = rows.units(name)
    if units.empty:
        return ""
    cells = {cell for cell in rows.sample(name) if any(map(str.isdigit, cell))}
    many = len(cells) > FEW_VALUES
    if len(units) == 1:
        # A few values such as 2B and 3B are rather names, unless a space or a symbol sets the unit off.
        is_set_off = any(re.search(r"\d\s\D|[%°$€£]|\d[.,]\d", cell) for cell in cells)
        return units.index[0] if many or is_set_off else ""
    if many and len(units) <= 3 and any(re.search(r"\d\s\D|\d[.,]\d", cell) for cell in cells):
        raise InputError(
            f'{rows.source}: column "{name}" mixes numbers in "{units.index[0]}" and in "{units.index[1]}". '
            "Convert them to one unit, or --drop the column."
        )
    return ""


def _holds_numbers(rows: Rows, name: str, values: np.ndarray) -> bool:
    numbers, is_word = values[np.isfinite(values)], np.isinf(values)
    if not len(numbers):
        return False
    if not (numbers % 1).any() and any(map(is_code, rows.sample(name))):
        spellings = rows.text(name)[np.isfinite(values)].nunique()
        if spellings > len(pd.unique(numbers)):
            return False  # 007 and 07 are two codes
    share = len(numbers) / (len(numbers) + is_word.sum())
    if share >= 0.9:
        return True
    # Many different numbers beside a few words, such as "Bad" and "I/O Timeout", are a sensor that is often down.
    are_measurements = len(pd.unique(numbers)) > FEW_VALUES
    return are_measurements and (share > 0.5 or rows.text(name)[is_word].nunique() <= FEW_VALUES)


def _gap_markers(rows: Rows, name: str, values: np.ndarray, y: np.ndarray) -> tuple[float, ...]:
    """The repeated, far values that mark gaps. Each is named in a note, also one that turns out to be a reading."""
    markers = []
    for marker in find_gap_markers(values):
        marked = is_marker(values, (marker,))
        found = f'Column "{name}" holds {marker:.10g} in {count_rows(marked.sum())}, far from its other values.'
        if not is_customary(marker) and _goes_with_label(marked, y):
            # A spoofed sensor or a stopped pump is the very thing to learn, and filling it in would hide it.
            rows.notes.append(f"{found} Those rows go with the label, so it is read as a real reading.")
        else:
            rows.notes.append(f"{found} That is read as a gap. If it is a real reading, --keep the column.")
            markers.append(marker)
    return tuple(markers)


def _goes_with_label(marked: np.ndarray, y: np.ndarray) -> bool:
    """Whether the marked rows' labels differ from those of all rows by much, and by more than chance."""
    if y.dtype.kind == "f":
        ranks = pd.Series(y).rank().to_numpy()
        return bool(abs(ranks[marked].mean() - ranks.mean()) > ranks.std() * max(0.5, 3 / np.sqrt(marked.sum())))
    shares = np.bincount(y) / len(y)
    counts = np.bincount(y[marked], minlength=len(shares))
    chance = stats.binom.sf(counts - 1, marked.sum(), shares)
    return bool(((counts / marked.sum() > shares + 0.2 * (1 - shares)) & (chance < 0.002 / len(shares))).any())


def _how_numbers_identify(rows: Rows, name: str, values: np.ndarray) -> str:
    """How these numbers only tell the rows apart, or "" if they may be measurements."""
    numbers = values[np.isfinite(values)]
    if (numbers % 1).any() or (different := len(pd.unique(numbers))) <= FEW_VALUES:
        return ""
    steps = np.diff(numbers)
    counts = max((steps == 1).mean(), (steps == -1).mean()) > 0.95
    is_shuffled_count = np.ptp(numbers) + 1 == different == len(numbers)
    # A counter that starts again is a machine's age. If it does so only with each file, its name has to say so.
    fewest_restarts = 1 if AGE_WORDS & set(words_in(name)) else len(rows.paths)
    is_an_age = fewest_restarts <= np.count_nonzero(steps < 0) < len(steps) / 2
    if is_shuffled_count or (counts and not is_an_age):
        return "counts the rows"
    if IDENTIFIER_WORDS & set(words_in(name)) and different > 0.9 * len(numbers):
        return "is an identifier"
    return ""


def _categories(rows: Rows, name: str, every_category: bool) -> Guess:
    values = rows.numbers(name)
    has_numbers = np.isfinite(values).any()
    text = rows.respelt(name) if has_numbers else rows.text(name)
    # Beside numbers or truth values, NA is a gap. Beside other words it is a word, as for North America.
    among_words = not has_numbers and not set(map(str.lower, rows.sample(name))) & set(TRUTH_VALUES)
    categories = distinct(text, among_words and bool((text == "NA").any()) and not rows.writes_na_for_gaps())
    objection = ""
    if len(categories) > max(FEW_VALUES, min(MAX_CATEGORIES, len(text) // 2)):
        objection = f"has {len(categories):,} different texts, like an identifier"
        rows.with_many_texts.add(name)
    elif np.isfinite(values).sum() > np.isinf(values).sum() > 0:
        example = text[np.isinf(values)].iloc[0][:40]
        rows.notes.append(f'Column "{name}" mixes numbers with text like "{example}", so it is read as categories.')

    most = max(FEWEST_INDICATORS, min(MAX_CATEGORIES, INDICATOR_CELLS // len(text)))
    if every_category or len(categories) <= most:
        return Guess(Column(name, CATEGORY, tuple(categories)), objection)
    codes = to_codes(text, categories)
    commonest = set(np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:most].tolist())
    common = tuple(category for index, category in enumerate(categories) if index in commonest)
    rare = tuple(category for index, category in enumerate(categories) if index not in commonest)
    if not objection:
        rows.notes.append(
            f'Column "{name}" has {len(categories):,} categories. To keep memory in proportion, the model is told '
            f"the commonest {most} apart, and sees the others as one."
        )
    return Guess(Column(name, CATEGORY, common, rare_categories=rare), objection)


def describe(column: Column) -> str:
    """The detail about an input in the table of what each column was taken for."""
    details = []
    if column.kind == CATEGORY:
        details.append(f"{len(column.categories) + len(column.rare_categories):,} values: {listing(column.categories)}")
    if column.rare_categories:
        details.append(f"the rarest {len(column.rare_categories):,} as one")
    if column.unit:
        details.append(f"in {column.unit}")
    if column.gap_share:
        gaps = f"{column.gap_share:.1%} gaps" if column.gap_share >= 0.001 else "a few gaps"
        written = [f"{marker:.10g}" for marker in column.gap_markers] + list(column.gap_words)
        details.append(f"{gaps}, written as {listing(written)}" if written else gaps)
    return "; ".join(details)


def _as_numbers(feature: pd.Series) -> np.ndarray:
    return feature.cat.codes.to_numpy() if feature.dtype == "category" else feature.fillna(np.inf).to_numpy()


def _roughness(labels: np.ndarray) -> float:
    """How much the label differs from one row to the next."""
    steps = np.diff(labels)
    return float(np.mean(steps**2) if labels.dtype.kind == "f" else np.count_nonzero(steps))


def predicts_label(feature: pd.Series, y: np.ndarray) -> bool:
    """Whether sorting by this column sorts the labels almost perfectly."""
    # The sample is in random order, which keeps the order of the file out of the ties.
    sample = np.random.default_rng(0).choice(len(y), min(len(y), SAMPLE_ROWS), replace=False)
    labels = y[sample]
    best = _roughness(np.sort(labels))
    by_column = _roughness(labels[_as_numbers(feature.iloc[sample]).argsort(kind="stable")])
    return by_column - best < 0.01 * (_roughness(labels) - best)


def is_label_recoded(feature: pd.Series, y: np.ndarray) -> bool:
    """Whether the column is the label under other names, or for regression in other units."""
    pairs = pd.DataFrame({"x": _as_numbers(feature), "y": y}).drop_duplicates()
    if y.dtype.kind != "f":
        return pairs.x.is_unique and pairs.y.is_unique
    # Any two measurements pair off one to one, so a copy must also keep the order.
    known = pairs[np.isfinite(pairs.x)].sort_values(["x", "y"])
    if len(known) <= 2 or known.x.nunique() <= 0.9 * pairs.y.nunique():
        return False
    return is_monotonic(known.y.to_numpy()) or abs(known.x.corr(known.y)) > 0.999999

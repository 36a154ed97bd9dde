"""From text to numbers, with any decimal mark, thousands separator or unit, and the numbers that only mark a gap.

Throughout, NaN stands for a missing value and infinity for text that is no number.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nirvana_core.data.tables.columns import fold
from nirvana_core.errors import InputError

MISSING_WORDS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "?"}
# Among numbers these are gaps as well, but elsewhere they can be real categories.
MISSING_AMONG_NUMBERS = MISSING_WORDS | {"none", "-", "--", "\u2013", "\u2014", "."}
LARGEST = float(np.finfo(np.float32).max)

# How a column's values such as 1.234 and 1,234 are read. Any other number has only one reading.
POINT = "."  # the point is the decimal mark, so 1,234 is over a thousand
COMMA = ","  # the comma is the decimal mark, so 1.234 is over a thousand
PROBABLY_POINT = ""  # 1.234 is read as usual, and 1,234 is refused
UNKNOWN = "?"  # both are refused

AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:[, '\u2019]\d{2,3})*[, '\u2019]\d{3}(?:\.\d*)?"
_WITH_POINT = re.compile(f"{PLAIN}|{_GROUPED}")
_SWAP_MARKS = str.maketrans(".,", ",.")
_DURATION = re.compile(r"(\d{1,9}) days?,? (\d\d?):(\d\d):(\d\d(?:\.\d+)?)")  # as pandas and Python write one
_CURRENCY_FIRST = re.compile(r"(?P<sign>[-+]?)(?P<unit>[$€£¥₹])\s?(?P<number>[-+]?[\d.,' ]*\d)")
_UNIT_LAST = re.compile(
    r"(?P<sign>[-+\u2212]?)(?P<number>[.,]?\d(?:[\d.,'\s]*\d)?(?:[eE][-+]\d+)?)"
    r"\s?(?P<unit>(?:[^\W\d_]|[%‰°$€£¥₹])(?:[^\s\d]|[23](?!\d)| (?=[A-Za-z]$)){0,11})"
)
FEW_VALUES = 20  # a column with up to this many distinct numbers may hold codes; more are measurements
FEWEST_REPEATS = 3
# Distances from a column's usual values, in multiples of their spread.
FAR = 3
FAR_IF_SUSPECT = 0.5  # for a customary marker, or a negative number among positive ones
FAR_AMONG_CODES = 10
INTEGER_LIMITS = {32_767, 32_768, 65_535, 2**31 - 1, 2**31, 2**32 - 1}


def split_unit(cell: str) -> tuple[str, str]:
    """A cell's number and its unit or currency. Any other cell comes back whole, with no unit.

    >>> split_unit("61.0 m3/h"), split_unit("-$5"), split_unit("1e3")
    (('61.0', 'm3/h'), ('-5', '$'), ('1e3', ''))
    """
    found = len(cell) < 50 and (_UNIT_LAST.fullmatch(cell) or _CURRENCY_FIRST.fullmatch(cell))
    if not found or _WITH_POINT.fullmatch(cell.replace(",", ".")):
        return cell, ""
    return found["sign"] + found["number"], found["unit"]


class DecimalMarks(dict[str, str]):
    """For each column of a file, how to read values such as 1.234 and 1,234. It travels in a DataFrame's `attrs`."""

    @classmethod
    def judge(cls, text: pd.DataFrame, hints: Mapping[str, str]) -> Self:
        """Go by the column's other values, then by the file's, then by the hint. A hint of POINT is certain."""
        sample = text.iloc[:: max(1, text.size // 50_000)]
        votes = {str(name): _votes(set(cells.tolist())) for name, cells in sample.items()}
        file_votes = sum(votes.values(), Counter[str]())
        marks = cls()
        for name, column_votes in votes.items():
            if hints.get(name) == POINT or not file_votes:
                marks[name] = hints.get(name, PROBABLY_POINT)
            else:
                marks[name] = _verdict(column_votes or file_votes)
        return marks

    def __deepcopy__(self, memo: object) -> Self:
        return self  # pandas copies attrs at every step, which would take seconds on a wide table


def _votes(cells: set[str]) -> Counter[str]:
    """How many of the cells are numbers only with a decimal point, and how many only with a decimal comma."""
    votes = Counter[str]()
    for cell in cells:
        number = split_unit(cell)[0]
        with_point = bool(_WITH_POINT.fullmatch(number))
        with_comma = bool(_WITH_POINT.fullmatch(number.translate(_SWAP_MARKS)))
        if with_point != with_comma:
            votes[POINT if with_point else COMMA] += 1
    return votes


def _verdict(votes: Counter[str]) -> str:
    if len(votes) == 1:
        return next(iter(votes))
    return UNKNOWN if votes[COMMA] > votes[POINT] else PROBABLY_POINT


def decimal_mark(text: pd.Series) -> str:
    """The decimal mark that `read_chunks` found for this column."""
    return text.attrs.get("decimal", {}).get(text.name, PROBABLY_POINT)


def parse_number(cell: str, mark: str = PROBABLY_POINT, unit: str = "") -> float | None:
    """The number in one cell, or None if it has two readings. The cell may carry `unit`, and no other."""
    if unit:
        number, own_unit = split_unit(cell.strip())
        cell = number if own_unit == unit else cell
    if fold(cell) in MISSING_AMONG_NUMBERS:
        return math.nan
    if len(cell) > 400 or re.search("[²³¹\u2070-\u209f]", cell):  # normalising would turn 10² into 102
        return math.inf
    cell = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    if duration := _DURATION.fullmatch(cell):
        return float(np.dot([86_400, 3_600, 60, 1], [float(part) for part in duration.groups()]))
    if negative := re.fullmatch(r"\((.+)\)|(.+)-", cell):  # as accountants write them
        cell = "-" + (negative[1] or negative[2])
    if AMBIGUOUS.fullmatch(cell) and (mark == UNKNOWN or (mark == PROBABLY_POINT and "," in cell)):
        return None
    swapped = cell.translate(_SWAP_MARKS)
    for form in (swapped, cell) if mark == COMMA else (cell, swapped):
        if _WITH_POINT.fullmatch(form):
            value = float(re.sub("[, '\u2019]", "", form))
            return value if abs(value) <= LARGEST else math.inf
    return math.inf


def read_number(cell: str, mark: str, unit: str, column: str, source: str) -> float:
    """As `parse_number`, but a number with two readings is an error."""
    value = parse_number(cell, mark, unit)
    if value is None:
        number = split_unit(cell)[0]
        raise InputError(
            f'{source}: "{cell}" in column "{column}" could be {number.replace(",", ".")} or '
            f"{re.sub('[.,]', '', number)}. Save the file as .xlsx, or with commas between cells and plain numbers."
        )
    return value


def to_numbers(text: pd.Series, source: str, unit: str = "") -> np.ndarray:
    """A column of text as float64. Arrow converts the plain numbers, and `parse_number` the rest."""
    mark = decimal_mark(text)
    cells = pa.array(text, pa.large_string()).fill_null("")
    values = _plain_numbers(cells, mark, unit)
    rest = np.flatnonzero(~np.isfinite(values))
    if len(rest):
        others = cells.take(rest)
        if not unit:
            # Long words and timestamps are no numbers, and there may be millions of different ones.
            is_text = pc.and_(
                pc.match_substring_regex(others, "[:/a-df-zA-DF-Z]"), pc.greater(pc.utf8_length(others), 6)
            )
            others = pc.if_else(pc.and_not(is_text, pc.match_substring(others, " day")), "text", others)
        codes, distinct = pd.factorize(pd.Series(others, dtype="str"))
        values[rest] = np.array([read_number(cell, mark, unit, str(text.name), source) for cell in distinct])[codes]
    values[np.abs(values) > LARGEST] = np.inf
    return values


def _plain_numbers(cells: pa.Array, mark: str, unit: str) -> np.ndarray:
    """The cells that are numbers of the simplest form, and NaN for all others."""
    if unit:
        literal = "".join(f"\\x{{{ord(character):x}}}" for character in unit)
        cells = pc.replace_substring_regex(cells, f"([0-9]) ?{literal}$", r"\1")
    skipped = pc.equal(cells, "")
    if mark in (COMMA, UNKNOWN):
        skipped = pc.or_(skipped, pc.match_substring(cells, "."))
    if mark == COMMA:
        cells = pc.replace_substring(cells, ",", ".")
    if pc.any(skipped).as_py():
        cells = pc.if_else(skipped, None, cells)
    try:
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = pc.if_else(pc.match_substring_regex(cells, f"^{PLAIN}$"), cells, None).cast(pa.float64())
    return np.array(numbers.to_numpy(zero_copy_only=False))


def is_customary(value: float) -> bool:
    """Whether loggers are known to mark gaps so: with nines, as in 7999, an integer's limit, or a huge number."""
    digits = f"{abs(value):.10g}".replace(".", "")
    return (
        bool(re.fullmatch("[67]?9{3,}", digits) and abs(value) > 99)
        or abs(value) in INTEGER_LIMITS
        or abs(value) > 1e29
    )


def find_gap_markers(values: np.ndarray) -> tuple[float, ...]:
    """The values that stand alone, far outside the rest of the column, and either repeat or are customary markers.

    0 is never one, however far it is from the others: it is what a sensor reads while its machine is off.

    >>> find_gap_markers(np.r_[np.linspace(20, 30, 100), -1, -1, -1, 400])
    (-1.0,)
    """
    numbers, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    find = _markers_among_codes if len(numbers) <= FEW_VALUES else _markers_among_measurements
    return tuple(marker for marker in find(numbers, counts) if marker != 0)


def _markers_among_measurements(numbers: np.ndarray, counts: np.ndarray) -> tuple[float, ...]:
    # Each distinct number counts once, so that it does not matter how common a marker is.
    low, high = np.quantile(numbers, [0.1, 0.9])
    distance = np.maximum(low - numbers, numbers - high) / (high - low)
    outside = np.flatnonzero(distance > FAR_IF_SUSPECT)
    candidates = []
    for index in outside[np.argsort(-counts[outside], kind="stable")][:200]:
        repeats = counts[index] >= FEWEST_REPEATS
        is_only_negative = index == 0 and numbers[0] < 0 <= numbers[1]
        if is_customary(numbers[index]) or (repeats and (distance[index] > FAR or is_only_negative)):
            candidates.append(index)
    if len(candidates) > 4:
        candidates = [index for index in candidates if is_customary(numbers[index])]  # the others are a long tail
    markers = _negative_nines(numbers, counts)
    for index in candidates:
        # A real reading has others around it. A few wild readings do not vouch for a marker.
        around = (distance > distance[index] / 2) & ((numbers < low) == (numbers[index] < low))
        around[candidates] = False
        if 5 * counts[around].sum() <= counts[index]:
            markers.add(float(numbers[index]))
    return tuple(sorted(markers))


def _negative_nines(numbers: np.ndarray, counts: np.ndarray) -> set[float]:
    """In a column of wide range, -999 need not be far. It shows as the only negative, or as by far the commonest."""
    negative = np.flatnonzero(numbers < 0)
    if not len(negative):
        return set()
    commonest = negative[counts[negative].argmax()]
    runner_up = np.delete(counts[negative], counts[negative].argmax()).max(initial=0)
    stands_out = counts[commonest] >= 4 * runner_up
    return {float(numbers[commonest])} if stands_out and is_customary(numbers[commonest]) else set()


def _markers_among_codes(numbers: np.ndarray, counts: np.ndarray) -> tuple[float, ...]:
    """A few numbers have no usual spread, so a marker must be customary, or of quite another size than the rest."""
    suspect = np.array([is_customary(number) for number in numbers], bool)
    if len(numbers) > 2:
        suspect[0] |= counts[0] >= FEWEST_REPEATS and numbers[0] < 0 <= numbers[1]
        for end, neighbour in ((0, 1), (-1, -2)):
            suspect[end] |= counts[end] >= FEWEST_REPEATS and abs(numbers[end]) > 100 * max(1, abs(numbers[neighbour]))
    rest = numbers[~suspect]
    if len(rest) < 2:
        return ()
    far = np.maximum(rest.min() - numbers, numbers - rest.max()) > FAR_AMONG_CODES * np.ptp(rest)
    return tuple(numbers[suspect & far].tolist())


def is_marker(values: np.ndarray, markers: tuple[float, ...]) -> np.ndarray:
    """Which values are markers, also after they were stored as float32."""
    found = np.zeros(len(values), bool)
    for marker in markers:
        found |= (values == marker) | (values == float(np.float32(marker)))
    return found

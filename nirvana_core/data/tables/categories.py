"""From text to categories and class labels.

Case and spaces do not count, nor do the ways in which programs write one value, such as 1 and 1.0, or TRUE and yes.
Codes that merely look like numbers, such as 007 and 1E2, stay as they are written.
"""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nirvana_core.data.tables.columns import fold
from nirvana_core.data.tables.numbers import MISSING_WORDS, PLAIN, PROBABLY_POINT, decimal_mark, parse_number

MISSING = -1
UNKNOWN = -2
TRUTH_VALUES = dict.fromkeys(["true", "yes", "wahr", "vrai", "verdadero"], "1")
TRUTH_VALUES |= dict.fromkeys(["false", "no", "falsch", "faux", "falso"], "0")
_DECIMAL = re.compile(r"-?(?:0|[1-9]\d*)(?:[.,]\d+)+(?:[eE][-+]\d+)?")
_CODE = re.compile(r"0\d+|\d+[eE]\d+")


def is_code(cell: str) -> bool:
    """Whether reading this as a number would lose something of it, as with 007 or 1E2."""
    return _CODE.fullmatch(cell) is not None


def _spelling(cell: str, mark: str) -> str:
    """The cell with single spaces, a decimal point for a decimal comma, and a whole number without its ".0"."""
    value = parse_number(cell, mark) if _DECIMAL.fullmatch(cell) else None
    if value is None or abs(value) >= 1e15:
        return " ".join(cell.split())
    if value.is_integer():
        return str(int(value))
    return cell.replace(",", ".") if re.fullmatch(r"-?\d+[.,]\d+", cell) else repr(value)


def _key(cell: str, mark: str = PROBABLY_POINT) -> str:
    key = fold(_spelling(cell.strip(), mark))
    return TRUTH_VALUES.get(key, key)


def respell(text: pd.Series) -> pd.Series:
    """The column in a spelling that does not depend on its file's decimal mark."""
    codes, cells = pd.factorize(text)
    mark = decimal_mark(text)
    return pd.Series(pd.array([_spelling(cell, mark) for cell in cells], dtype="str").take(codes), name=text.name)


def distinct(text: pd.Series, na_is_value: bool = False) -> list[str]:
    """The categories in a column, sorted, each in its commonest spelling. `na_is_value` makes "NA" one of them."""
    spellings: dict[str, str] = {}
    for cell in text.value_counts().sort_index().sort_values(ascending=False, kind="stable").index:
        spellings.setdefault(_key(cell), cell)
    missing = MISSING_WORDS - {"na"} if na_is_value else MISSING_WORDS
    values = sorted(cell for key, cell in spellings.items() if key not in missing)
    return sorted(values, key=float) if all(re.fullmatch(PLAIN, value) for value in values) else values


class CategoryIndex:
    """Finds a cell among known categories."""

    def __init__(self, known: Sequence[str]) -> None:
        self._known = known
        self._by_key = dict.fromkeys(MISSING_WORDS, MISSING) | {_key(name): index for index, name in enumerate(known)}

    @functools.cached_property
    def _by_number(self) -> dict[float, list[int]]:
        found = defaultdict(list)
        for index, name in enumerate(self._known):
            number = parse_number(name)
            if number is not None and math.isfinite(number) and abs(number) < 1e15:
                found[number].append(index)
        return found

    def find(self, cell: str, mark: str = PROBABLY_POINT) -> int:
        """The index of the cell's category, or MISSING, or UNKNOWN."""
        index = self._by_key.get(_key(cell, mark))
        if index is not None:
            return index
        # A spreadsheet may have turned 07 into 7, or 0.50 into 0.5. But 007 is another code than 07.
        number = parse_number(cell, mark)
        equal = [] if number is None else self._by_number.get(number, [])
        if len(equal) == 1 and not (is_code(cell) and is_code(self._known[equal[0]])):
            return equal[0]
        return UNKNOWN

    def codes(self, text: pd.Series) -> np.ndarray:
        """The same for each cell of a column."""
        codes, cells = pd.factorize(text.fillna(""))
        mark = decimal_mark(text)
        return np.array([self.find(cell, mark) for cell in cells], dtype=np.int64)[codes]


def to_codes(text: pd.Series, known: Sequence[str]) -> np.ndarray:
    """Each cell's index in `known`, or MISSING, or UNKNOWN."""
    return CategoryIndex(known).codes(text)

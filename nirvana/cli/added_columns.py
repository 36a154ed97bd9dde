"""The columns that `check` adds to a user's table, and taking them off again when that table comes back."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from nirvana.storage import checksum
from nirvana.validator.monitor import COLUMNS

VERDICTS = tuple(COLUMNS)
CHECK_ID = "check_id"  # for rows that no time tells apart
CLASH_PREFIX = "input "  # for a column that has the name of an added one
ID_PATTERN = r"r[0-9a-f]{12}-[0-9]+"  # It starts with a letter, so that a spreadsheet leaves it alone.


def id_prefix(file: Path) -> str:
    """The same until the file is written again, since a new file with the same readings may hold new events."""
    return f"r{hashlib.sha256(f'{checksum(file)} {file.stat().st_mtime_ns}'.encode()).hexdigest()[:12]}-"


def ids_in(text: pd.DataFrame) -> np.ndarray:
    """The identifier that `check` gave each row, or ""."""
    if CHECK_ID not in text:
        return np.full(len(text), "", object)
    return text[CHECK_ID].where(text[CHECK_ID].str.fullmatch(ID_PATTERN), "").to_numpy(object)


def _namesakes(name: str, columns: Iterable[str]) -> list[str]:
    """Such as "reason", "input reason" and "input input reason", for as long as the table has them."""
    found, columns = [], list(columns)
    while name in columns:
        found.append(name)
        name = CLASH_PREFIX + name
    return found


def making_room(text: pd.DataFrame, added: Iterable[str]) -> pd.DataFrame:
    """The table with other names for those of its columns that would clash with the `added` ones."""
    return text.rename(columns={old: CLASH_PREFIX + old for name in added for old in _namesakes(name, text.columns)})


def as_before_check(text: pd.DataFrame) -> pd.DataFrame:
    """The user's own columns under their own names, without the apostrophes that were added for spreadsheets."""
    original = {name: name[1:] for name in text if name[:2] in ("'=", "'+", "'-", "'@")}
    own = text
    for name in (*VERDICTS, CHECK_ID):
        *added, users = _namesakes(name, text.columns) or [name]
        own = own.drop(columns=added)
        original[users] = name
    own = own.rename(columns=original)
    for name in own:
        if own[name].str.startswith("'").any():
            own[name] = own[name].str.replace(r"^'([=+\-@])", r"\1", regex=True)
    marks = text.attrs["decimal"]
    own.attrs["decimal"] = type(marks)(marks | {new: marks[old] for old, new in original.items() if old in marks})
    return own

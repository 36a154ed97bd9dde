"""Column names: comparing them, finding one in a file, and what their words suggest."""

import re
import unicodedata
from collections.abc import Sequence

from nirvana_core.errors import InputError, suggest

ROW_NAMES = "(row names)"  # our name for a first column without a header, as R and pandas write it


def fold(text: str) -> str:
    """The form in which names and values are compared, without regard to case or spaces."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def words_in(name: str) -> list[str]:
    """The words of a column's name, in lower case.

    >>> words_in("patientID_2")
    ['patient', 'id']
    """
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|#", name)]


def is_headerless(columns: Sequence[str]) -> bool:
    """Whether these are the names that the columns of a file without a header get: "1", "2" and so on."""
    return all(name == str(number) for number, name in enumerate(columns, 1))


def find_column(name: str, columns: Sequence[str], source: str) -> str:
    """The column called `name`, or else the only one that differs from it in case or spaces.

    `source` is what an error calls the table, as everywhere in this folder.
    """
    if name in columns:
        return name
    similar = [column for column in columns if fold(column) == fold(name)]
    if len(similar) == 1:
        return similar[0]
    if is_headerless(columns):
        raise InputError(f'{source} has no column "{name}": it has no header, so its columns are 1 to {len(columns)}.')
    raise InputError(f'{source} has no column "{name}". {suggest(name, columns, "Its columns")}')

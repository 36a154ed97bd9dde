"""Messages for the person at the terminal, and the errors that they can put right."""

import difflib
import sys
from collections.abc import Iterable
from numbers import Integral
from typing import Any

MOST_LISTED = 20
TASKS = (None, "classification", "regression")


class InputError(ValueError):
    """Says what is wrong with a user's input, where, and what to do."""


class MissingData(InputError):
    """A case's data is not on this machine. The message says how to get it."""


def suggest(name: str, known: Iterable[str], plural: str) -> str:
    """The end of a message about an unknown name: the closest known one, and a list that `plural` introduces.

    >>> suggest("state", ["time", "State"], "Its columns")
    'Did you mean "State"? Its columns are: time, State.'
    """
    names = {option.casefold(): option for option in known}
    close = difflib.get_close_matches(name.casefold(), names, n=1)
    listed = list(names.values())
    if len(listed) > MOST_LISTED:
        listed[MOST_LISTED:] = ["..."]
    options = f"{plural} are: {', '.join(listed)}."
    return f'Did you mean "{names[close[0]]}"? {options}' if close else options


def check_known(kind: str, name: Any, known: Iterable[str]) -> None:
    """`kind` is a word such as "profile"."""
    if name not in known:
        raise InputError(f'There is no {kind} "{name}". {suggest(str(name), known, f"The {kind}s")}')


def check_task(task: Any) -> None:
    if task not in TASKS:
        raise InputError(f'task must be "classification" or "regression", not {task!r}.')


def check_whole_number(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def checked_seed(seed: Any) -> int:
    """Any whole number, as one that NumPy and LightGBM take."""
    if not isinstance(seed, Integral):
        raise InputError(f"The seed must be a whole number, not {seed!r}.")
    return int(seed) % 2**31


def described(error: Exception) -> str:
    """An error as one line. That of the operating system is given as its path and its reason."""
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}."
    return " ".join(str(error).split())


def how_to_install(error: ModuleNotFoundError) -> str:
    return (
        f'This needs the module "{error.name}", which is not installed. The install for tables has only fit, check and '
        "update. For everything else, run `pip install .` in the project's folder, with Python 3.14."
    )


def say(line: str) -> None:
    """Print to standard error, which leaves standard output to a command's result."""
    print(f"{line}\n", end="", file=sys.stderr, flush=True)  # in one piece, so that two threads' lines do not mix

"""How far an experiment is, shown where its user is looking: in the notebook, in a terminal, or under Make."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from IPython import get_ipython
from IPython.display import display
from tqdm import tqdm

T = TypeVar("T")


def _in_file(results: Iterable[T], name: str, total: int, file: Path) -> Iterator[T]:
    """The command that runs the notebook watches this file, and passes its lines on."""

    def write(done: int) -> None:
        with file.open("a", encoding="utf-8") as lines:
            lines.write(f"{name}: {done} of {total}\n")

    write(0)
    for done, result in enumerate(results, start=1):
        write(done)
        yield result


def _in_notebook(results: Iterable[T], name: str, total: int) -> Iterator[T]:
    line = display({"text/plain": f"{name}: 0 of {total} splits done"}, raw=True, display_id=True)
    try:
        for done, result in enumerate(results, start=1):
            line.update({"text/plain": f"{name}: {done} of {total} splits done"}, raw=True)
            yield result
    finally:
        line.update({}, raw=True)


def with_progress(results: Iterable[T], name: str, total: int) -> Iterator[T]:
    """The results as they come. The count shows from the start, and is gone at the end."""
    if file := os.environ.get("NIRVANA_PROGRESS"):
        return _in_file(results, name, total, Path(file))
    if hasattr(get_ipython(), "kernel"):
        return _in_notebook(results, name, total)
    return iter(tqdm(results, name, total, leave=False, disable=None))

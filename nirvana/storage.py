"""Where things are kept, and writing them whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

RECORD = "record.json"  # what one notebook reported
RUN = "run.json"  # what one case reported, and how it was run
SUMMARY = "summary.json"  # which cases the last run covered
SIMULATED = "SIMULATED.txt"  # marks a folder of simulated sweeps
SIMULATED_SCENE = "simulated-"  # starts the name of each of their scenes


def data_folder() -> Path:
    return Path(os.environ.get("NIRVANA_DATA") or "data")


def cache_folder() -> Path:
    return Path(os.environ.get("NIRVANA_CACHE") or platformdirs.user_cache_dir("nirvana"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path at which to build a file or folder, which takes the place of `path` if the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        draft = scratch / path.name
        yield draft
        if path.is_dir():  # a rename cannot replace a folder that has content
            path.rename(scratch / f"{path.name}.previous")
        draft.replace(path)
    finally:
        shutil.rmtree(scratch)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")

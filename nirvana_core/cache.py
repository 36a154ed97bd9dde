"""Results kept on disk, so that notebooks share work and runs resume.

A result is kept by its key, the package's code and the libraries' versions, and is valid while the files that were read
to compute it are unchanged.
"""

import functools
import hashlib
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from filelock import FileLock

from nirvana_core.fingerprints import LIBRARY_FOLDERS, fingerprint, versions
from nirvana_core.own_code import FOLDERS, altered_part, computing_digest, file_stamp
from nirvana_core.storage import cache_folder, replacing

# fmt: off
PUBLISHING_LIBRARIES = {
    "docutils", "furo", "ipykernel", "jupyterlab", "markdown-it-py", "matplotlib", "myst-parser",
    "nbformat", "papermill", "plotly", "psutil", "pyyaml", "seaborn", "sphinx", "tabulate",
}
# fmt: on
NOT_DATA = (*LIBRARY_FOLDERS, "/proc/", "/sys/", "/dev/")

_paths_read: ContextVar[set[str] | None] = ContextVar("paths_read", default=None)  # by the running computation


def _note_reading(event: str, arguments: tuple[Any, ...]) -> None:
    """Python calls this for each file that is opened and each folder that is listed, by whatever code."""
    if event not in ("open", "os.listdir", "os.scandir") or (paths := _paths_read.get()) is None:
        return
    is_import = "importlib" in sys._getframe(1).f_code.co_filename
    is_written = event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)
    if isinstance(arguments[0], str | os.PathLike) and not is_import and not is_written:
        paths.add(os.path.abspath(arguments[0]))  # noqa: PTH100 (this runs often, and a Path is slow)


@functools.cache
def _watch_files() -> None:
    sys.addaudithook(_note_reading)


def _state_of(path: str) -> Any:
    return sorted(entry.name for entry in Path(path).glob("[!.]*")) if Path(path).is_dir() else file_stamp(path)


def _with_files_read[R](compute: Callable[[], R]) -> tuple[dict[str, Any], R]:
    """The state of each file and folder that `compute` reads, and its result."""
    _watch_files()
    paths: set[str] = set()
    token = _paths_read.set(paths)
    try:
        result = compute()
    finally:
        _paths_read.reset(token)
    ignored = (*NOT_DATA, *map(str, FOLDERS.values()), f"{cache_folder().absolute()}{os.sep}")
    data = [path for path in paths if not path.startswith(ignored) and not path.endswith(".py")]  # code is in the key
    return {path: _state_of(path) for path in data}, result


def _stored(entry: Path) -> tuple[dict[str, Any], bytes] | None:
    """The files that a result depends on, and its pickle. None if it is absent, damaged or out of date."""
    content = entry.read_bytes() if entry.exists() else b""
    if hashlib.sha256(content[32:]).digest() != content[:32]:
        return None
    files, result = pickle.loads(content[32:])
    return (files, result) if all(_state_of(path) == state for path, state in files.items()) else None


def _entry_for(kind: str, key: object, packages: tuple[str, ...]) -> Path | None:
    """Where the result for this key is kept. None if nothing can vouch for such a result."""
    if altered := altered_part():
        warnings.warn(f"{altered} has changed since it was imported, so the cache is not used.", stacklevel=1)
        return None
    libraries = {name: version for name, version in versions().items() if name not in PUBLISHING_LIBRARIES}
    name = fingerprint((key, computing_digest(*packages), libraries))
    return None if name is None else cache_folder() / kind / name


def remember[R](kind: str, key: object, compute: Callable[[], R], packages: tuple[str, ...] = ()) -> R:
    """Compute once per key. A second caller waits for the first, and a damaged entry is computed anew.

    `packages` are those whose code `compute` can reach, by default all of the project's.
    """
    if (entry := _entry_for(kind, key, packages)) is None:
        return compute()
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        if (stored := _stored(entry)) is None:
            files, result = _with_files_read(compute)
            stored = files, pickle.dumps(result)
            content = pickle.dumps(stored)
            with replacing(entry) as draft:
                draft.write_bytes(hashlib.sha256(content).digest() + content)
    files, pickled = stored
    if (outer := _paths_read.get()) is not None:  # a result that is built on this one depends on its files too
        outer.update(files)
    return pickle.loads(pickled)


def cached[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Remember the results of one of the library's functions by its arguments."""

    @functools.wraps(function)
    def remembered(*args: P.args, **kwargs: P.kwargs) -> R:
        return remember(function.__name__, (args, kwargs), lambda: function(*args, **kwargs), ("nirvana_core",))

    return remembered

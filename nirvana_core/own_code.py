"""The project's own code: a checksum of its files, and whether the code that runs is still what they say."""

import functools
import hashlib
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

FOLDERS: dict[str, Path] = {}  # of each tracked package
# The size and time, at import, of each file that results depend on.
_stamps_at_import: dict[Path, tuple[int, int] | None] = {}
# Each module, class and dict in those files: its name, its contents, and a copy of them from when it was imported.
_namespaces: list[tuple[str, Mapping[Any, Any], dict[Any, Any]]] = []


def _files(folder: Path, leaving_out: tuple[str, ...]) -> list[Path]:
    files = sorted(file for file in folder.rglob("[!.]*.*") if file.suffix != ".pyc")
    return [file for file in files if not file.relative_to(folder).as_posix().startswith(leaving_out)]


def track(package: str, presentation: tuple[str, ...]) -> None:
    """Make results depend on a package's files, apart from those whose paths start with one of `presentation`."""
    if not FOLDERS:
        sys.meta_path.insert(0, _Finder())
    folder = FOLDERS[package] = Path(sys.modules[package].__path__[0])
    _stamps_at_import.update({file: file_stamp(file) for file in _files(folder, presentation)})


@functools.cache
def _digest(files: tuple[Path, ...]) -> str:
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


def computing_digest(*packages: str) -> str:
    """A checksum of the files that results depend on: those of these packages, or of all that are tracked."""
    folders = [FOLDERS[package] for package in packages or FOLDERS]
    return _digest(tuple(file for folder in folders for file in _stamps_at_import if file.is_relative_to(folder)))


def source_digest(leaving_out: tuple[str, ...] = ()) -> str:
    """A checksum of the tracked packages, without the files whose paths inside them start so."""
    return _digest(tuple(file for folder in FOLDERS.values() for file in _files(folder, leaving_out)))


def is_presentation(module: ModuleType) -> bool:
    return Path(module.__file__ or "") not in _stamps_at_import


def file_stamp(path: str | Path) -> tuple[int, int] | None:
    """What tells, without reading it, whether a file has changed. None if there is no such file."""
    try:
        status = Path(path).stat()
    except OSError, ValueError:
        return None
    return (status.st_size, status.st_mtime_ns) if Path(path).is_file() else None


class _RecordingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        found: dict[str, Mapping[Any, Any]] = {module.__name__: vars(module)}
        for name, value in vars(module).items():
            if isinstance(value, type) and value.__module__ == module.__name__:
                found[f"{module.__name__}.{name}"] = vars(value)
            elif isinstance(value, dict) and name.isupper():
                found[f"{module.__name__}.{name}"] = value
        _namespaces.extend((name, contents, dict(contents)) for name, contents in found.items())


class _Finder:
    """Has the tracked modules loaded by `_RecordingLoader`, and leaves all others to Python."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.partition(".")[0] in FOLDERS else None
        if spec is None or spec.origin is None or Path(spec.origin) not in _stamps_at_import:
            return None
        spec.loader = _RecordingLoader(name, spec.origin)
        return spec


def altered_part() -> str | None:
    """A function or setting that the running program has replaced, or a file that was edited since it started."""
    for place, contents, at_import in _namespaces:
        for name, value in at_import.items():
            if contents.get(name) is not value and not str(name).startswith("__"):
                return f"{place}.{name}"
    return next((str(file) for file, stamp in _stamps_at_import.items() if file_stamp(file) != stamp), None)

"""The package's own code: a checksum of its files, and whether the code that runs is still what they say."""

import functools
import hashlib
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

PACKAGE = Path(__file__).parent
# No experiment's result depends on these parts of the package.
PUBLISHING = ("cli/", "docs/", "notebooks/", "publish/", "study/plots/", "fonts.py")


def _files(leaving_out: tuple[str, ...]) -> list[Path]:
    files = sorted(file for file in PACKAGE.rglob("[!.]*.*") if file.suffix != ".pyc")
    return [file for file in files if not file.relative_to(PACKAGE).as_posix().startswith(leaving_out)]


@functools.cache
def source_digest(leaving_out: tuple[str, ...] = ()) -> str:
    """A checksum of the package's code and settings, without the files whose paths start so."""
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in _files(leaving_out))).hexdigest()


def file_stamp(path: str | Path) -> tuple[int, int] | None:
    """What tells, without reading it, whether a file has changed. None if there is no such file."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return (status.st_size, status.st_mtime_ns) if Path(path).is_file() else None


_stamps_at_import = {file: file_stamp(file) for file in _files(PUBLISHING)}
# Each module, class and dict of the package: its name, its contents, and a copy of them from when it was imported.
_namespaces: list[tuple[str, Mapping[Any, Any], dict[Any, Any]]] = []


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
    """Has the package's own modules loaded by `_RecordingLoader`, and leaves all others to Python."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith("nirvana.") else None
        if spec is None or spec.origin is None or Path(spec.origin) not in _stamps_at_import:
            return None
        spec.loader = _RecordingLoader(name, spec.origin)
        return spec


def record_imports() -> None:
    """From now on, note what each of the package's modules defines, so that `altered_part` can tell a change."""
    sys.meta_path.insert(0, _Finder())


def altered_part() -> str | None:
    """A function or setting that the running program has replaced, or a file that was edited since it started."""
    for place, contents, at_import in _namespaces:
        for name, value in at_import.items():
            if contents.get(name) is not value and not str(name).startswith("__"):
                return f"{place}.{name}"
    return next((str(file) for file, stamp in _stamps_at_import.items() if file_stamp(file) != stamp), None)

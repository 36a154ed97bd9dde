"""Results kept on disk by arguments, code and library versions, so that notebooks share work and runs resume."""

import ast
import functools
import hashlib
import pickle
from collections.abc import Callable
from importlib.metadata import requires, version
from pathlib import Path
from typing import ParamSpec, TypeVar

from filelock import FileLock
from packaging.requirements import Requirement

import nirvana
from nirvana.storage import cache_folder, replacing

P = ParamSpec("P")
R = TypeVar("R")
PACKAGE = Path(__file__).parent
DISTRIBUTION = "nirvana-workbook"


@functools.cache
def versions() -> dict[str, str]:
    """The installed version of each library that the package depends on."""
    found = {}
    for requirement in map(Requirement, requires(DISTRIBUTION) or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            found[requirement.name] = version(requirement.name)
    return dict(sorted(found.items()))


def imports(code: str) -> list[str]:
    """The dotted names in this package that `code` may reach. Some are modules, and some are names inside them."""
    names = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "nirvana":
            names.append(f"nirvana.{node.attr}")
    return [name for name in names if name.startswith("nirvana.")]


def _files_run_by(name: str) -> list[Path]:
    """The source files that importing a dotted name runs: its module, and the `__init__.py` of each folder above.

    The package's own `__init__.py` is left out. It imports nothing until a public name is used, and such a name is
    followed to its module here.
    """
    parts = name.split(".")[1:]
    if parts and parts[0] in nirvana.PUBLIC_NAMES:
        parts = nirvana.PUBLIC_NAMES[parts[0]].split(".")
    paths = [PACKAGE.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1)]
    return [file for path in paths for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()]


@functools.cache
def _source_and_imports(file: Path) -> tuple[str, list[str]]:
    code = file.read_text("utf-8")
    return code, imports(code)


@functools.cache
def code_digest(*modules: str) -> str:
    """A checksum of these modules, and of all that they import from the package."""
    sources: dict[str, str] = {}
    waiting = [file for module in modules for file in _files_run_by(module)]
    while waiting:
        file = waiting.pop()
        place = file.relative_to(PACKAGE).as_posix()
        if place not in sources:
            sources[place], imported = _source_and_imports(file)
            waiting += [other for name in set(imported) for other in _files_run_by(name)]
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


def remember(kind: str, key: object, compute: Callable[[], R]) -> R:
    """Compute once per key. A second caller waits for the first, and a damaged entry is computed anew."""
    import joblib  # here, so that a run with nothing to do need not wait for NumPy

    entry = cache_folder() / kind / joblib.hash((key, versions()), hash_name="sha1")
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        stored = entry.read_bytes() if entry.exists() else b""
        checksum, payload = stored[:32], stored[32:]
        if hashlib.sha256(payload).digest() != checksum:
            payload = pickle.dumps(compute())
            with replacing(entry) as draft:
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
    return pickle.loads(payload)


def cached(function: Callable[P, R]) -> Callable[P, R]:
    """Remember a function's results by its arguments and its code."""

    @functools.wraps(function)
    def remembered(*args: P.args, **kwargs: P.kwargs) -> R:
        key = args, kwargs, code_digest(function.__module__)
        return remember(function.__name__, key, lambda: function(*args, **kwargs))

    return remembered

"""Results kept on disk by arguments, code and library versions, so that notebooks share work and runs resume."""

import ast
import functools
import hashlib
import pickle
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import ParamSpec, TypeVar

from filelock import FileLock

from nirvana.storage import cache_folder, replacing

P = ParamSpec("P")
R = TypeVar("R")
LIBRARIES = ("keras", "numpy", "pandas", "pymoo", "scikit-learn", "scipy", "tensorflow")


@functools.cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


@functools.cache
def imports(code: str) -> list[str]:
    """The modules of this package that `code` imports from, and some names that are not modules."""
    nodes = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.ImportFrom))
    ours = [node for node in nodes if (node.module or "").startswith("nirvana")]
    return [
        name for node in ours for name in (str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names))
    ]


@functools.cache
def code_digest(*modules: str) -> str:
    """A checksum of these modules, and of all that they import from the package."""
    found: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        file = Path(__file__).parent.parent.joinpath(*module.split(".")).with_suffix(".py")
        if module not in found and file.is_file():
            found[module] = file.read_text("utf-8")
            waiting += imports(found[module])
    return hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()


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

"""Results kept on disk by arguments, code and library versions, so that notebooks share work and runs resume."""

import ast
import functools
import hashlib
import pickle
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import ParamSpec, TypeVar

import joblib
from filelock import FileLock

from nirvana.storage import cache_folder, replacing

P = ParamSpec("P")
R = TypeVar("R")
LIBRARIES = ("keras", "numpy", "pandas", "pymoo", "scikit-learn", "scipy", "tensorflow")


@functools.cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


@functools.cache
def sources(module: str) -> frozenset[Path]:
    """The file of a module of this package, and those of all that it imports from the package."""
    root = Path(__file__).parent.parent
    found: set[Path] = set()
    waiting = [module]
    while waiting:
        file = root.joinpath(*waiting.pop().split(".")).with_suffix(".py")
        if file in found or not file.is_file():
            continue
        found.add(file)
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("nirvana"):
                waiting += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    return frozenset(found)


@functools.cache
def code_digest(module: str) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(sources(module)))).hexdigest()


def cached(function: Callable[P, R]) -> Callable[P, R]:
    """Compute once per set of arguments. A second caller waits for the first, and a damaged entry is computed anew."""

    @functools.wraps(function)
    def remembered(*args: P.args, **kwargs: P.kwargs) -> R:
        key = joblib.hash((args, kwargs, code_digest(function.__module__), versions()), hash_name="sha1")
        entry = cache_folder() / function.__name__ / key
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            stored = entry.read_bytes() if entry.exists() else b""
            checksum, payload = stored[:32], stored[32:]
            if hashlib.sha256(payload).digest() != checksum:
                payload = pickle.dumps(function(*args, **kwargs))
                with replacing(entry) as draft:
                    draft.write_bytes(hashlib.sha256(payload).digest() + payload)
        return pickle.loads(payload)

    return remembered

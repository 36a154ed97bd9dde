"""Results kept on disk by arguments, code and library versions, so that notebooks share work and runs resume."""

import functools
import hashlib
import pickle
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from filelock import FileLock

from nirvana.fingerprints import fingerprint, versions
from nirvana.storage import cache_folder, replacing

P = ParamSpec("P")
R = TypeVar("R")


def remember(kind: str, key: object, compute: Callable[[], R]) -> R:
    """Compute once per key. A second caller waits for the first, and a damaged entry is computed anew.

    If the key has no fingerprint, nothing is stored.
    """
    name = fingerprint((key, versions()))
    if name is None:
        return compute()
    entry = cache_folder() / kind / name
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
        return remember(function.__name__, (function, args, kwargs), lambda: function(*args, **kwargs))

    return remembered

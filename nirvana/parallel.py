"""Independent jobs through joblib: on this machine's cores, or on the Dask cluster at NIRVANA_SCHEDULER."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, TypeVar

import joblib
from threadpoolctl import threadpool_limits

from nirvana.environment import make_repeatable
from nirvana.errors import InputError

T = TypeVar("T")
R = TypeVar("R")


def connect(address: str) -> Any:
    """A client of the Dask scheduler at `address`, once it has a worker."""
    from distributed import Client

    try:
        client = Client(address, timeout=5)
        client.wait_for_workers(1, timeout=20)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler with a worker answers at {address}. Start one, or leave it out."
        ) from error
    client.run(make_repeatable)
    return client


def each(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, in parallel and in order.

    Locally the jobs are threads: NumPy, TensorFlow and scikit-learn release the interpreter lock, and threads share
    one import of TensorFlow and its traced graphs.
    """
    with ExitStack() as stack:
        if address := os.environ.get("NIRVANA_SCHEDULER"):
            stack.enter_context(connect(address))
            stack.enter_context(joblib.parallel_config(backend="dask"))
        stack.enter_context(threadpool_limits(1))
        run = joblib.Parallel(n_jobs=-1, prefer="threads", batch_size=1, return_as="generator")
        yield from run(joblib.delayed(function)(item) for item in items)

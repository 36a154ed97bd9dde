"""Work in parallel: independent jobs on this machine or on a Dask cluster, and one array in chunks of rows."""

import math
import os
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from nirvana_core.environment import make_repeatable
from nirvana_core.errors import InputError
from nirvana_core.storage import cache_folder, cache_of_job

CORES = joblib.cpu_count()

# One event for each call of `each` that the running job is part of. Setting any of them cancels the job.
_cancellations: ContextVar[tuple[Any, ...]] = ContextVar("cancellations", default=())


def stop_if_cancelled() -> None:
    """End the running job if its result is no longer wanted. Long computations call this between their steps."""
    if any(event.is_set() for event in _cancellations.get()):
        raise CancelledError


def _run_job[T, R](function: Callable[[T], R], item: T, cancellations: tuple[Any, ...]) -> R:
    token = _cancellations.set(cancellations)
    try:
        stop_if_cancelled()
        return function(item)
    finally:
        _cancellations.reset(token)


class _SharedBlasLimit:
    """Holds BLAS to one thread while any caller needs that.

    The limit belongs to the process. If overlapping callers each restored what they found, the last would restore 1.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.callers = 0

    @contextmanager
    def held(self) -> Iterator[None]:
        with self.lock:
            if self.callers == 0:
                self.limit = threadpool_limits(1, user_api="blas")
            self.callers += 1
        try:
            yield
        finally:
            with self.lock:
                self.callers -= 1
                if self.callers == 0:
                    self.limit.restore_original_limits()


_blas_limit = _SharedBlasLimit()


def connect(address: str) -> Any:
    """A client of the Dask scheduler at `address`, once it has a worker."""
    from distributed import Client, WorkerPlugin

    class Repeatable(WorkerPlugin):
        """The scheduler runs this on every worker before its first job, also on one that joins later."""

        def setup(self, worker: Any) -> None:
            make_repeatable()
            threadpool_limits(1, user_api="blas")

    try:
        client = Client(address, timeout=5)
        client.wait_for_workers(1, timeout=20)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler with a worker answers at {address}. Start one, or leave it out."
        ) from error
    client.register_plugin(Repeatable(), name="nirvana-repeatable")
    return client


def _run_sent_job(job: bytes, cache: Path, cancellations: tuple[Any, ...]) -> Any:
    """Runs on a worker. The job is unpacked here, where a failure reaches the caller as any other does."""
    try:
        function, item = pickle.loads(job)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"A Dask worker cannot run this job: {error}. Install that module on every worker, move its code into the "
            "notebook, or run without a scheduler."
        ) from error
    with tempfile.TemporaryDirectory() as scratch:  # A worker that does not see the run's cache keeps nothing.
        token = cache_of_job.set(cache if cache.is_dir() else Path(scratch))
        try:
            return _run_job(function, item, cancellations)
        finally:
            cache_of_job.reset(token)


def _on_cluster[T, R](address: str, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    import dask
    from distributed import Event

    try:
        jobs = [cloudpickle.dumps((function, item)) for item in items]
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"This job cannot be sent to Dask: {error}. Run it without a scheduler.") from error
    cache_folder().mkdir(parents=True, exist_ok=True)
    carrying_data = dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"})
    with carrying_data, connect(address) as client:
        cancelled = Event(client=client)
        shared = cache_folder().absolute(), (cancelled,)
        futures = [client.submit(_run_sent_job, job, *shared, pure=False) for job in jobs]
        try:
            for future in futures:
                yield future.result()
        except BaseException:
            cancelled.set()
            raise


def _in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    cancelled, pool = threading.Event(), ThreadPoolExecutor(CORES)
    cancellations = (*_cancellations.get(), cancelled)
    try:
        with _blas_limit.held():
            futures = [pool.submit(_run_job, function, item, cancellations) for item in items]
            for future in futures:
                while not future.done():
                    wait([other for other in futures if not other.done()], timeout=1, return_when=FIRST_COMPLETED)
                    for finished in filter(Future.done, futures):
                        finished.result()  # so that a later job's failure does not wait for this one
                yield future.result()
    finally:
        cancelled.set()
        pool.shutdown(wait=False, cancel_futures=True)


def each[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, in parallel and in order: on the Dask cluster at NIRVANA_SCHEDULER if that is set, or else in threads.

    Threads suit these jobs: NumPy, TensorFlow and scikit-learn release the interpreter lock, and threads share one
    import of TensorFlow and its traced graphs. After an interrupt or a failure, the jobs that are still running end at
    their next call of `stop_if_cancelled`.
    """
    if address := os.environ.get("NIRVANA_SCHEDULER"):
        return _on_cluster(address, function, items)
    return _in_threads(function, items)


def in_chunks[R](
    function: Callable[[list[np.ndarray]], R], arrays: list[np.ndarray], most: int, cores: int = CORES
) -> list[R]:
    """Cut arrays of equal length into chunks of at most `most` rows, and give `function`'s result for each in turn."""
    stop_if_cancelled()
    count = math.ceil(len(arrays[0]) / most)
    if count <= 1:
        return [function(arrays)]
    pieces = [np.array_split(array, count) for array in arrays]
    cancellations = _cancellations.get()
    with _blas_limit.held(), ThreadPoolExecutor(cores) as pool:  # The chunks already fill the cores.
        return list(pool.map(lambda *chunk: _run_job(function, list(chunk), cancellations), *pieces))


def joined(chunks: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Put the columns that `in_chunks` computed chunk by chunk back together."""
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

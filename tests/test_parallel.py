import _thread
import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest
from distributed import Client
from threadpoolctl import threadpool_info

from nirvana_core.errors import InputError
from nirvana_core.parallel import CORES, connect, each, in_chunks, stop_if_cancelled
from nirvana_core.storage import cache_folder

PATIENCE = 60  # seconds; only a failing test waits this long


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def cluster(tmp_path):
    """A scheduler on loopback, and a function that starts a worker with none of our settings."""
    address, processes = free_address(), []
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}

    def start(*words):
        command = [sys.executable, "-m", "dask", *words, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        processes.append(subprocess.Popen(command, env=environment, cwd=tmp_path, stderr=subprocess.DEVNULL))
        return processes[-1]

    try:
        start("scheduler", "--host", address)
        with Client(address, timeout=PATIENCE, set_as_default=False) as client:

            def add_worker():
                worker = start("worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny")
                client.wait_for_workers(len(processes) - 1, timeout=PATIENCE)
                return worker

            yield address, add_worker
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_results_are_the_same_on_a_cluster_that_gains_a_worker_and_loses_one(cluster, monkeypatch):
    address, add_worker = cluster
    first = add_worker()
    connect(address).close()
    late = add_worker()
    monkeypatch.setattr("nirvana_core.parallel.connect", Client)  # so that only the first connection prepares workers
    doomed = first.pid

    def job(seed):
        if os.getpid() == doomed:
            os.kill(doomed, 9)
        from nirvana_core.models import recipes, training

        X = np.random.default_rng(seed).normal(size=(300, 5))
        rows = X, X.argmax(axis=1)
        weights = training.fit(recipes.RECIPES["table"], rows, rows, 5, epochs=2, seed=seed).get_weights()[0]
        return weights, (os.getpid(), os.environ.get("TF_NUM_INTRAOP_THREADS"))

    local, _ = zip(*each(job, range(4)), strict=True)
    monkeypatch.setenv("NIRVANA_SCHEDULER", address)
    remote, places = zip(*each(job, range(4)), strict=True)
    assert first.wait(PATIENCE) == -9
    assert set(places) == {(late.pid, "1")}
    np.testing.assert_array_equal(local, remote)


def test_a_cluster_uses_the_runs_cache_and_names_a_job_that_it_cannot_take(cluster, monkeypatch, tmp_path):
    address, add_worker = cluster
    add_worker()
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks/beside.py").write_text("def double(x): return 2 * x")
    monkeypatch.syspath_prepend(tmp_path / "notebooks")
    monkeypatch.setenv("NIRVANA_SCHEDULER", address)
    monkeypatch.setenv("NIRVANA_CACHE", str(tmp_path / "of this run"))
    assert list(each(lambda _: cache_folder(), [0])) == [tmp_path / "of this run"]
    with pytest.raises(InputError, match="No module named 'beside'"):
        list(each(importlib.import_module("beside").double, [1]))
    with pytest.raises(InputError, match="cannot be sent"):
        list(each(repr, [threading.Lock()]))


@pytest.fixture(autouse=True, scope="module")
def _collecting_sockets():
    """Dask leaves sockets behind. Collected later, their warnings would fail a test that allows none."""
    yield
    gc.collect()


def test_an_unreachable_scheduler_is_a_clear_error():
    with pytest.raises(InputError, match="No Dask scheduler"):
        connect(free_address())


def test_results_come_in_order():
    assert list(each(lambda wait: time.sleep(wait) or wait, [0.05, 0, 0.01])) == [0.05, 0, 0.01]


def fail():
    raise ZeroDivisionError


@pytest.fixture
def _interruptible():
    """A shell starts a background job with Ctrl-C ignored, and Python then raises no KeyboardInterrupt."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("_interruptible")
@pytest.mark.skipif(CORES < 2, reason="needs two jobs at once")
@pytest.mark.parametrize(("trouble", "error"), [(fail, ZeroDivisionError), (_thread.interrupt_main, KeyboardInterrupt)])
def test_a_running_job_stops_after_a_failure_or_an_interrupt(trouble, error):
    started, stopped = threading.Event(), threading.Event()

    def slow_chunk(chunk):
        started.set()
        time.sleep(0.01)

    def job(is_long):
        if not is_long:
            started.wait(PATIENCE)
            return trouble()
        try:
            return in_chunks(slow_chunk, [np.arange(2000)], most=1)
        except CancelledError:
            stopped.set()

    with pytest.raises(error):
        list(each(job, [True, False]))
    assert stopped.wait(PATIENCE)
    stop_if_cancelled()  # the caller itself goes on


def test_overlapping_calls_leave_the_thread_settings_as_they_were():
    before = threadpool_info()
    first, second = each(abs, [1, 2]), each(abs, [3, 4])
    assert [next(first), next(second), *first, *second] == [1, 3, 2, 4]
    assert threadpool_info() == before

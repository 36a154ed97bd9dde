import os
import socket
import subprocess
import sys
import time

import pandas as pd
import pytest

import nirvana
from nirvana.cli import main
from nirvana.data.lidar.simulate import simulate
from nirvana.parallel import connect, each
from nirvana.study.study import Study


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two worker processes on loopback, with a cache of their own."""
    address, environment = free_address(), os.environ | {"NIRVANA_CACHE": str(tmp_path / "workers")}
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", *quiet]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *words], env=environment, cwd=tmp_path, stderr=subprocess.DEVNULL
        )
        for words in (["scheduler", "--host", address, *quiet], worker, worker)
    ]
    try:
        from distributed import Client

        with Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_results_are_the_same_on_a_cluster_that_loses_a_worker(cluster, tmp_path, monkeypatch):
    address, workers = cluster
    study, sweeps, doomed = Study("satellite", "smoke"), simulate(tmp_path / "sweeps", scenes=3), workers[0].pid

    def experiment(trial):
        table = trial.judge(trial.test).head(20)
        if os.getpid() == doomed:
            os.kill(doomed, 9)
        return table.assign(process=os.getpid())

    local, objects = study.over(experiment), nirvana.read_objects(sweeps)
    monkeypatch.setenv("NIRVANA_SCHEDULER", address)
    remote = study.over(experiment)
    assert workers[0].wait(10) == -9
    assert set(remote.process) == {workers[1].pid}
    pd.testing.assert_frame_equal(local.drop(columns="process"), remote.drop(columns="process"), check_exact=True)
    pd.testing.assert_frame_equal(objects, nirvana.read_objects(sweeps))
    connect(address).close()


def test_an_unreachable_scheduler_is_a_clear_error(tmp_path, capsys):
    assert main(["reproduce", "--cases", "satellite", "--scheduler", free_address(), "--out", str(tmp_path)]) == 1
    assert "No Dask scheduler" in capsys.readouterr().err


def test_results_come_in_order():
    assert list(each(lambda wait: time.sleep(wait) or wait, [0.05, 0, 0.01])) == [0.05, 0, 0.01]

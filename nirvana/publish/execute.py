"""Has papermill run the jobs of a plan, through Make or directly, and tells the terminal how far they are."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from nirvana.publish.jobs import Job
from nirvana.publish.ownership import RECORD, read_json
from nirvana.study.claims import in_two_lines
from nirvana_core.errors import InputError, say
from nirvana_core.storage import cache_folder, data_folder

AT_ONCE = 2  # while one notebook draws on one core, the other computes on all
SECONDS_BETWEEN_COUNTS = 15
PR_SET_PDEATHSIG = 1  # asks Linux to send a process a signal when its parent ends


def _environment(notebooks: Path) -> dict[str, str]:
    """Makes the kernel this very Python, with the same modules, data and cache."""
    return dict(os.environ) | {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
        "PYTHONPATH": os.pathsep.join(sys.path),
        "JUPYTER_PATH": "",
        "JUPYTER_PREFER_ENV_PATH": "1",
        "NIRVANA_NOTEBOOKS": str(notebooks),
        "NIRVANA_DATA": str(data_folder().absolute()),
        "NIRVANA_CACHE": str(cache_folder().absolute()),
    }


def _kill_with_descendants(process: subprocess.Popen[bytes]) -> None:
    """Asked to stop, papermill would let its kernel work on for some seconds."""
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for descendant in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    descendant.kill()
        process.kill()


def _start(command: list[str], cleanup: ExitStack, **options: Any) -> subprocess.Popen[bytes]:
    """The process is ended when `cleanup` closes or, on Linux, if this command is killed."""
    if sys.platform == "linux":
        prctl = ctypes.CDLL(None).prctl
        options["preexec_fn"] = lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM))
    process = cleanup.enter_context(subprocess.Popen(command, **options))
    cleanup.callback(_kill_with_descendants, process)
    return process


class _Progress:
    """Says when a job starts and ends, and repeats its latest count without flooding the terminal."""

    def __init__(self, jobs: list[Job]) -> None:
        self.unfinished = list(jobs)
        self.started: dict[Path, float] = {}
        self.counted: dict[Path, tuple[str, float]] = {}
        self.bytes_shown = 0  # of the first job's record

    def _show_new_answers(self, job: Job) -> None:
        record = job.out / RECORD
        content = record.read_bytes()[self.bytes_shown :] if record.exists() else b""
        for line in content.split(b"\n")[:-1]:  # The last may be unfinished.
            self.bytes_shown += len(line) + 1
            if (entry := json.loads(line))["kind"] == "claim":
                say(in_two_lines(entry["record"]))

    def wait_and_show(self) -> None:
        time.sleep(0.1)
        now = time.monotonic()
        for job in [job for job in self.unfinished if job.log.exists()]:
            if job.folder not in self.started:
                self.started[job.folder] = now
                say(f"{job} started")
            counts = job.progress.read_text("utf-8").split("\n")[:-1] if job.progress.exists() else []
            last_count, when = self.counted.get(job.folder, ("", -float("inf")))
            if job.is_first:
                self._show_new_answers(job)
            if job.executed.exists():
                self.unfinished.remove(job)
                say(f"{job} done in {now - self.started[job.folder]:.0f} s")
            elif counts and counts[-1] != last_count and now - when >= SECONDS_BETWEEN_COUNTS:
                self.counted[job.folder] = counts[-1], now
                say(f"{job}: {counts[-1]}")


def _raise_the_first_failure(jobs: list[Job]) -> None:
    job = next((job for job in jobs if job.log.exists() and not job.executed.exists()), None)
    if job is None:
        return
    for cell in read_json(job.running).get("cells", []):
        for error in (output for output in cell.get("outputs", []) if output["output_type"] == "error"):
            first_line = "".join(cell["source"]).strip().partition("\n")[0]
            raise InputError(
                f"{job}.ipynb failed in the cell that starts `{first_line}`: {error['ename']}: {error['evalue']} "
                f"(the traceback is in {job.running})"
            )
    raise InputError(f"{job}.ipynb stopped, most likely because its kernel died for lack of memory. See {job.log}.")


def through_make(make: list[str], jobs: list[Job], notebooks: Path, work: Path) -> None:
    """Run this command of Make in the plan's folder, with the jobs that are to be done as FIRST and LATER."""
    progress = _Progress(jobs)
    first, later = (" ".join(job.folder.name for job in jobs if job.is_first == wanted) for wanted in (True, False))
    with ExitStack() as cleanup:
        process = _start([*make, f"FIRST={first}", f"LATER={later}"], cleanup, cwd=work, env=_environment(notebooks))
        while process.poll() is None:
            progress.wait_and_show()
    _raise_the_first_failure(jobs)
    if process.returncode:
        raise InputError("The report was not changed, for the reason above.")


def _papermill(job: Job, notebooks: Path, cleanup: ExitStack) -> subprocess.Popen[bytes]:
    """The same call as the Makefile's."""
    command = [sys.executable, "-m", "papermill", job.source.name, job.running.name, "-f", job.parameter_file.name]
    command += ["--cwd", str(notebooks), "-k", "python3", "-l", "python", "--no-request-save-on-cell-execute"]
    variables = _environment(notebooks) | {"NIRVANA_OUT": str(job.out), "NIRVANA_PROGRESS": str(job.progress)}
    with job.log.open("wb") as log:
        return _start(command, cleanup, cwd=job.folder, env=variables, stdout=log, stderr=log)


def without_make(jobs: list[Job], notebooks: Path) -> None:
    """Run the jobs in this order. After a failure no other starts, but one that is running may finish."""
    progress, waiting = _Progress(jobs), list(jobs)
    running: dict[subprocess.Popen[bytes], Job] = {}
    with ExitStack() as cleanup:
        while waiting or running:
            if waiting and len(running) < AT_ONCE and not any(job.is_first for job in running.values()):
                job = waiting.pop(0)
                running[_papermill(job, notebooks, cleanup)] = job
            for process in [process for process in running if process.poll() is not None]:
                job = running.pop(process)
                if process.returncode:
                    waiting.clear()
                else:
                    job.running.rename(job.executed)
            progress.wait_and_show()
    _raise_the_first_failure(jobs)

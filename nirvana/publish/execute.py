"""Runs jobs through papermill, two at a time, and tells the terminal how far they are."""

import json
import logging
import os
import re
import shutil
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError

from nirvana.publish import kernels
from nirvana.publish.jobs import Job
from nirvana.publish.notebooks import Notebook
from nirvana_core.errors import InputError, say
from nirvana_core.storage import cache_folder, data_folder

AT_ONCE = min(2, os.cpu_count() or 1)  # while one notebook draws on one core, the other computes on all
SECONDS_BETWEEN_COUNTS = 15


def run_notebook(notebook: Notebook, executed: Path, parameters: dict[str, Any], variables: dict[str, str]) -> Any:
    """Run a notebook in its own folder, as JupyterLab does, and save it with its outputs as `executed`."""
    folders = {"NIRVANA_DATA": str(data_folder().absolute()), "NIRVANA_CACHE": str(cache_folder().absolute())}
    logging.getLogger("papermill").setLevel(logging.CRITICAL)  # a failure is reported once, by the caller
    return papermill.execute_notebook(
        nbformat.reads(json.dumps(notebook.content), as_version=4),
        str(executed).replace("{", "{{").replace("}", "}}"),  # papermill takes a path for a template
        parameters,
        kernel_name="python3",
        language="python",
        kernel_manager_class=kernels.manager_for(notebook.path.parent, {**os.environ, **folders, **variables}),
        progress_bar=False,
        request_save_on_cell_execute=False,
        shutdown_kernel="immediate",
    )


def _run_job(job: Job) -> None:
    shutil.rmtree(job.folder, ignore_errors=True)
    job.out.mkdir(parents=True)
    parameters = dict(job.parameters)
    variables = {"NIRVANA_PROGRESS": str(job.progress)}
    if "out" in job.notebook.parameters:
        parameters["out"] = str(job.out)
    else:
        variables["NIRVANA_OUT"] = str(job.out)
    try:
        run_notebook(job.notebook, job.executed, parameters, variables)
    except papermill.PapermillExecutionError as error:
        first_line = error.source.strip().partition("\n")[0]
        raise InputError(
            f"{job}.ipynb failed in the cell that starts `{first_line}`: {error.ename}: {error.evalue} "
            f"(the traceback is in {job.executed})"
        ) from None
    except DeadKernelError:
        raise InputError(f"{job}.ipynb stopped because its kernel died, most likely for lack of memory.") from None
    job.receipt.write_text(job.fingerprint, "utf-8")


class _Progress:
    """Repeats a running job's latest count: the first at once, and later ones without flooding the terminal."""

    def __init__(self) -> None:
        self.last: dict[str, tuple[str, float]] = {}

    def show(self, job: Job) -> None:
        lines = job.progress.read_text("utf-8").split("\n")[:-1] if job.progress.exists() else []
        line, when = self.last.get(str(job), ("", -float("inf")))
        if lines and lines[-1] != line and time.monotonic() - when >= SECONDS_BETWEEN_COUNTS:
            say(f"{job}: {lines[-1]}")
            self.last[str(job)] = lines[-1], time.monotonic()


def run_jobs(jobs: list[Job]) -> None:
    """Run the jobs in this order. After a failure no other starts, and an interrupt ends those that are running."""
    kernels.import_ahead(for_a_study=any(re.search(r"\b(Study|Panel)\(", job.notebook.code) for job in jobs))
    stopping = threading.Event()

    def run(job: Job) -> None:
        if stopping.is_set():
            return
        started = time.monotonic()
        say(f"{job} started")
        try:
            _run_job(job)
        except Exception:
            if not stopping.is_set():
                say(f"{job} failed. A notebook that is still running may finish, so that its work is kept.")
            stopping.set()
            raise
        say(f"{job} done in {time.monotonic() - started:.0f} s")

    progress = _Progress()
    futures: dict[Future[None], Job] = {}
    with ThreadPoolExecutor(AT_ONCE) as pool:
        try:
            for job in jobs:
                futures[pool.submit(run, job)] = job
            while wait(futures, timeout=1).not_done:
                for future, job in futures.items():
                    if future.running():
                        progress.show(job)
        except BaseException:
            stopping.set()
            while wait(futures, timeout=0.1).not_done:
                kernels.kill_all()
            raise
    for future in futures:
        future.result()

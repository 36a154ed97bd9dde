"""Runs one notebook on one case. Make and the command line both start it as `python -m nirvana.publish.execute JOB`."""

import io
import json
import logging
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import papermill

from nirvana.data.cases import Case
from nirvana.environment import make_repeatable
from nirvana.errors import InputError, suggest
from nirvana.publish.pages import notebook_page
from nirvana.publish.runner import NotebookFailed, say
from nirvana.storage import replacing, write_text


class Progress(io.TextIOBase):
    """Takes a notebook's standard error, and passes on how far its progress bars are, at most twice a minute."""

    def __init__(self, who: str) -> None:
        self.who, self.last = who, time.monotonic()

    def write(self, text: str) -> int:
        bars = re.findall(r"(\w+): +\d+%\|.*?\| ([1-9]\d*)/(\d+)", text)
        if bars and time.monotonic() - self.last >= 30:
            say("{}: {}, {} of {}".format(self.who, *bars[-1]))
            self.last = time.monotonic()
        return len(text)


def run_notebook(notebook: Path, executed: Path, parameters: dict[str, Any], progress: Progress | None = None) -> Any:
    """papermill, with this very Python as the kernel, and a misspelt parameter as an error."""
    known = papermill.inspect_notebook(notebook)
    if unknown := [name for name in parameters if name not in known]:
        raise InputError(
            f'{notebook.name} has no parameter "{unknown[0]}". {suggest(unknown[0], known, "Its parameters")}'
        )
    with tempfile.TemporaryDirectory() as jupyter:
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        command += ["--HistoryManager.enabled=False", "--log-level=ERROR"]  # or it warns of plain TCP, on loopback
        write_text(
            Path(jupyter, "kernels/nirvana/kernel.json"),
            json.dumps({"argv": command, "language": "python", "display_name": "NIRVANA"}),
        )
        os.environ["JUPYTER_PATH"] = jupyter
        try:
            return papermill.execute_notebook(
                notebook,
                executed,
                parameters,
                kernel_name="nirvana",
                progress_bar=False,
                request_save_on_cell_execute=False,
                stderr_file=progress,
                shutdown_kernel="immediate",  # a busy kernel logs an orderly shutdown as an error
            )
        except papermill.PapermillExecutionError as error:
            first_line = error.source.splitlines()[0]
            raise NotebookFailed(
                f"{notebook.name} failed in cell {error.exec_count} (`{first_line}`): {error.ename}: {error.evalue}"
            ) from None


def execute(job_file: Path) -> None:
    job, started = json.loads(job_file.read_text("utf-8")), time.monotonic()
    case, name = Case(**job["parameters"]["case"]), job_file.stem
    say(f"{case.name}: {name} started")
    os.environ["NIRVANA_FINGERPRINT"] = job["experiments"]
    executed = job_file.with_suffix(".ipynb")
    with replacing(job_file.with_suffix("")) as draft:
        try:
            parameters = job["parameters"] | {"out": str(draft)}
            notebook = run_notebook(Path(job["notebook"]), executed, parameters, Progress(f"{case.name}: {name}"))
        except NotebookFailed as error:
            raise NotebookFailed(f"{case.name}: {error} (traceback in {executed})") from None
        for private, folder in ((False, draft), (True, draft / "private")):
            write_text(folder / f"{name}.html", notebook_page(notebook, case.heading, private))
        executed.replace(draft / "private" / executed.name)
    write_text(job_file.with_suffix(".done"), job["fingerprint"])
    say(f"{case.name}: {name} done in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    make_repeatable()
    logging.getLogger("papermill").setLevel(logging.ERROR)  # importing Open3D opens a channel that nobody answers
    try:
        execute(Path(sys.argv[1]))
    except (InputError, NotebookFailed) as failure:
        sys.exit(" ".join(str(failure).split()))
    except KeyboardInterrupt:
        sys.exit(130)

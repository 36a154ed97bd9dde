"""Runs one notebook on one case. Make and the command line both start it as `python -m nirvana.execute JOB`."""

import json
import logging
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import papermill

from nirvana.cases import Case
from nirvana.environment import make_repeatable
from nirvana.errors import InputError, suggest
from nirvana.publish.pages import notebook_page
from nirvana.runner import NotebookFailed, say
from nirvana.storage import replacing, write_text


def run_notebook(notebook: Path, executed: Path, parameters: dict[str, Any]) -> Any:
    """papermill, with this very Python as the kernel, and a misspelt parameter as an error."""
    known = papermill.inspect_notebook(notebook)
    if unknown := [name for name in parameters if name not in known]:
        raise InputError(
            f'{notebook.name} has no parameter "{unknown[0]}". {suggest(unknown[0], known, "Its parameters")}'
        )
    with tempfile.TemporaryDirectory() as jupyter:
        command = [
            sys.executable,
            "-m",
            "ipykernel_launcher",
            "-f",
            "{connection_file}",
            "--HistoryManager.enabled=False",
            "--log-level=CRITICAL",  # or a busy kernel logs its own orderly shutdown as an error
        ]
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
            notebook = run_notebook(Path(job["notebook"]), executed, job["parameters"] | {"out": str(draft)})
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

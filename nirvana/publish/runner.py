"""`reproduce`: plan one job per notebook and case, run those that are out of date, then publish.

Jobs work in `<out>/.work`, and the report changes only when all have succeeded.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from nirvana.data.cases import BUILT_IN, Case
from nirvana.errors import InputError, MissingData
from nirvana.storage import RUN, SUMMARY, write_text

PACKAGE = Path(__file__).parents[1]
NOTEBOOK_FOLDER = PACKAGE / "notebooks" if (PACKAGE / "notebooks").is_dir() else PACKAGE.parent / "notebooks"
AT_ONCE = min(2, os.cpu_count() or 1)  # notebooks; while one starts up or draws, the other computes


class NotebookFailed(RuntimeError):
    pass


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _notebooks(case: Case) -> list[Path]:
    return sorted(NOTEBOOK_FOLDER.glob("lidar_*.ipynb" if case.kind == "points" else "rq*.ipynb"))


def _fingerprints(notebook: Path, parameters: dict[str, Any], data: list[Any]) -> dict[str, str]:
    """That of the experiments changes with their code, parameters, data and libraries. The job's also changes with
    prose and drawing, so that an edit to those repeats no experiment."""
    from nirvana.cache import code_digest, imports, versions

    cells = json.loads(notebook.read_text("utf-8"))["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    modules = imports(re.sub(r"(?m)^\s*[%!].*$", "", code))
    computing = [name for name in modules if not name.startswith(("nirvana.study.plots", "nirvana.publish"))]
    experiments = code, code_digest(*computing), parameters, data, versions()
    fixed = [
        (PACKAGE / file).read_text("utf-8")
        for file in ("study/published.csv", "publish/templates/notebook.html", "publish/templates/base.html")
    ]
    job = experiments, [cell["source"] for cell in cells], code_digest(*modules), fixed
    states = {"experiments": experiments, "fingerprint": job}
    return {name: hashlib.sha256(repr(state).encode()).hexdigest() for name, state in states.items()}


def _plan(case: Case, work: Path, parameters: dict[str, Any]) -> dict[Path, str]:
    """Write a job file for each notebook, unless the same is there. Gives each job's fingerprint."""
    files = [file for path in case.paths for file in sorted(path.rglob("*")) or [path]]
    data = [(str(file.resolve()), status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()]]
    jobs, parameters = {}, parameters | {"case": vars(case)}
    for notebook in _notebooks(case):
        job = work / case.name / f"{notebook.stem}.job"
        fingerprints = _fingerprints(notebook, parameters, data)
        jobs[job] = fingerprints["fingerprint"]
        text = json.dumps({"notebook": str(notebook), "parameters": parameters, **fingerprints})
        if not _holds(job, text):
            write_text(job, text)
        if not _holds(job.with_suffix(".done"), jobs[job]):
            job.with_suffix(".done").unlink(missing_ok=True)
    return jobs


def _holds(file: Path, text: str) -> bool:
    return file.exists() and file.read_text("utf-8") == text


def _run(jobs: list[Path], make: str | None) -> bool:
    """Make has a file target for each job. Without it, the same commands run from here."""
    if make and not any(re.search(r"[\s:%#=$'\"]", str(job)) for job in jobs):  # Make cannot name such files
        targets = [str(job.with_suffix(".done")) for job in jobs]
        return not subprocess.run([*shlex.split(make), "--silent", f"--jobs={AT_ONCE}", *targets]).returncode
    failures: list[Path] = []

    def run(job: Path) -> None:
        if not failures and subprocess.run([sys.executable, "-m", "nirvana.publish.execute", str(job)]).returncode:
            failures.append(job)

    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(run, jobs))
    return not failures


def _check_destination(out: Path, cases: list[Case]) -> None:
    if len({case.name for case in cases}) < len(cases):
        raise InputError("Two cases have the same name. Give each once, and set name = in a case file.")
    ours = [out / name for name in ("README.md", "index.html") if not (out / SUMMARY).exists()]
    for path in [*ours, *(out / case.name for case in cases if not (out / case.name / RUN).exists())]:
        if path.exists():
            raise InputError(f"{path} is not from an earlier run, so it is left as it is. Name another output folder.")


def reproduce(
    named: list[Case],
    profile: str,
    out: Path,
    seed: int,
    scheduler: str | None,
    make: str | None = None,
    rate: float | None = None,
) -> None:
    """With no case named, every built-in one that has data. A named case without data is an error."""
    from filelock import FileLock, Timeout

    _check_destination(out, named or list(BUILT_IN.values()))
    if scheduler:
        from nirvana.parallel import connect

        connect(scheduler).close()
        os.environ["NIRVANA_SCHEDULER"] = scheduler
    work = out / ".work"
    work.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(work / "lock", timeout=0):
            _reproduce(named, out, work, {"profile": profile, "seed": seed} | ({"rate": rate} if rate else {}), make)
    except Timeout:
        raise InputError(f"Another run is writing to {out}. Wait for it, or name another output folder.") from None


def _reproduce(named: list[Case], out: Path, work: Path, parameters: dict[str, Any], make: str | None) -> None:
    for leftover in [*out.glob(".partial-*"), *work.glob("*/.partial-*")]:  # of a run that was killed
        shutil.rmtree(leftover, ignore_errors=True)
    planned: list[tuple[Case, dict[Path, str]]] = []
    absent = [case for case in BUILT_IN.values() if not all(path.exists() for path in case.paths)]
    missing = {case.name: case.source for case in absent if not named or any(own.name in BUILT_IN for own in named)}
    for case in map(Case.as_found, named or BUILT_IN.values()):
        try:
            case.fetch()
            jobs = _plan(case, work, parameters)
            if case.kind == "images" and not all(job.with_suffix(".done").exists() for job in jobs):
                from nirvana.data.images.images import weights_folder

                weights_folder()
        except MissingData as error:
            if named:
                raise
            missing.setdefault(case.name, "Its pretrained backbone could not be fetched from huggingface.co.")
            say(f"Not run: {error}")
        else:
            planned.append((case, jobs))
            missing.pop(case.name, None)

    # The LIDAR notebook is the longest, and RQ0 trains the networks that the others wait for.
    stale = sorted(
        (job for _, jobs in planned for job in jobs if not job.with_suffix(".done").exists()), key=lambda job: job.name
    )
    if stale:
        say(f"Running {len(stale)} notebook(s) at the {parameters['profile']} profile.")
        if not _run(stale, make):
            raise NotebookFailed(f"A notebook failed, so the report in {out} is unchanged.")

    status = {"ran": [case.name for case, _ in planned], "missing": missing}
    results = [out / "index.html", *(out / case.name / RUN for case, _ in planned)]

    def state() -> str:
        makers = [file for file in (PACKAGE / "publish").rglob("*") if file.suffix in (".py", ".html", ".md")]
        return repr(
            (
                status,
                [list(jobs.values()) for _, jobs in planned],
                [file.exists() and file.stat().st_mtime_ns for file in results + makers],
            )
        )

    if not _holds(work / "published", state()):
        from nirvana.publish.folders import assemble
        from nirvana.publish.summary import write_summary

        for case, jobs in planned:
            assemble(case, {job.stem: job.with_suffix("") for job in jobs}, out / case.name)
        write_summary(out, status)
        write_text(work / "published", state())
    say(f"The report is up to date: {out / 'index.html'}")

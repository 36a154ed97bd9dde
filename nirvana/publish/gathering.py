"""Puts a case's folder of results together from what its notebooks reported."""

import json
import shutil
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from nirvana.cases import BUILT_IN, Case
from nirvana.publish import ownership
from nirvana.publish.jobs import Job
from nirvana.publish.notebooks import ADVICE_ON_SHARED_NAMES
from nirvana.publish.ownership import CELLS, RECORD, RUN, files_of
from nirvana.study import members
from nirvana_core.errors import InputError
from nirvana_core.storage import checksums

Entry = dict[str, Any]  # a line of a notebook's record


def _entries(job: Job) -> list[Entry]:
    record = job.out / RECORD
    entries = [json.loads(line) for line in record.read_text("utf-8").splitlines()] if record.exists() else []
    for entry in entries:
        if entry["kind"] == "claim" and entry["case"] != job.case.name:  # the notebook made a study of another case
            entry["record"]["variant"] = f"{entry['record']['variant']} on {entry['case']}".strip()
    return entries


def _files(job: Job, entries: list[Entry]) -> dict[str, Path]:
    """Each file of the job by its name in the case's folder. One that no report made may be raw data, so is private."""
    reported = {name for entry in entries if "stem" in entry for name in files_of(entry)}
    files = {f"private/{job.notebook.path.name}": job.executed}
    for file in sorted(job.out.rglob("*")):
        name = file.relative_to(job.out).as_posix()
        if file.is_file() and name != RECORD:
            files[name if name in reported else f"private/{name}"] = file
    return files


def _refuse_shared_names(jobs: list[Job]) -> None:
    writers: dict[str, Job] = {}
    for job in jobs:
        entries = _entries(job)
        names = [name for entry in entries if "stem" in entry for name in files_of(entry)]
        names += [name for name in _files(job, entries) if name not in names]
        claims = [entry["record"] for entry in entries if entry["kind"] == "claim"]
        names += [f"the verdict on {claim['claim']} {claim['variant']}".strip() for claim in claims]
        for name in names:
            if earlier := writers.get(name.casefold()):
                who = f"Both {earlier.notebook.path.name} and {job.notebook.path.name} write {name}"
                if earlier is job:
                    who = f"{job.notebook.path.name} writes {name} twice"
                raise InputError(f"{who} for the case {job.case.name}. {ADVICE_ON_SHARED_NAMES}")
            writers[name.casefold()] = job


def _kind(case: Case) -> str:
    if case == members.CASE:
        return "panel"
    if case.simulated:
        return "simulated"
    if case.published:
        return "paper's data"
    if case.name not in BUILT_IN:
        return "own data"
    return "stand-in" if case.source else "other data"


def _parameters(job: Job) -> dict[str, Any]:
    """What the notebook ran with: papermill's values, else its own. Paths on this machine are left out."""
    ran = job.notebook.parameters | job.parameters
    if isinstance(job.parameters.get("case"), dict):
        ran |= {"case": job.case.name, "label": job.case.label}
    return {name: value for name, value in ran.items() if name != "out"}


def _shared_settings(studies: list[dict[str, Any]]) -> dict[str, Any]:
    """For each setting, the value that most of the case's notebooks had."""
    values = defaultdict(list)
    for study in studies:
        for name, value in study.items():
            if value != {}:  # a notebook that trained nothing has no network
                values[name].append(value)
    return {name: max(found, key=found.count) for name, found in values.items()}


def _cells(job: Job, entries: list[Entry]) -> list[dict[str, Any]]:
    """The notebook's cells, each with what it showed through a report. Other output could be raw data."""
    by_id = {entry["id"]: entry for entry in entries if "id" in entry}
    cells = []
    for cell in json.loads(job.executed.read_text("utf-8"))["cells"]:
        tags = cell["metadata"].get("tags", [])
        if "injected-parameters" in tags or cell["cell_type"] == "raw":
            continue
        shown = []
        for output in cell.get("outputs", []):
            entry = by_id.get(output.get("metadata", {}).get("nirvana"), {})
            if "stem" in entry:
                shown.append({"item": entry["stem"], "kind": entry["kind"]})
            elif "record" in entry:
                shown.append({"claim": entry["record"]["claim"], "variant": entry["record"]["variant"]})
            elif entry and not entry["private"]:
                shown.append({"sentence": entry["text"]})
        kind = "parameters" if "parameters" in tags else cell["cell_type"]
        cells.append({"type": kind, "source": "".join(cell["source"]), "shown": shown})
    return cells


def _item(entry: Entry, notebook: str) -> dict[str, Any]:
    item = {key: entry[key] for key in ("kind", "name", "stem", "formats", "private")}
    caption = "" if entry["private"] else entry["caption"]  # a caption may quote the raw data too
    return item | {"caption": caption, "claims": entry.get("claims", []), "notebook": notebook}


def _write_case(jobs: list[Job], options: dict[str, Any], folder: Path) -> None:
    case = jobs[0].case
    found: dict[str, list[Any]] = {"claims": [], "findings": [], "limits": [], "items": []}
    studies, cells, tables = {}, {}, {}
    for job in jobs:
        notebook, entries = job.notebook.name, _entries(job)
        for name, file in _files(job, entries).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / name)
        cells[notebook] = _cells(job, entries)
        for entry in entries:
            if entry["case"] == case.name:
                studies[notebook] = entry["study"]
            if "stem" in entry:
                found["items"].append(_item(entry, notebook))
            if "grid" in entry and not entry["private"]:
                tables[entry["stem"]] = entry["grid"]
            if entry["kind"] == "claim":
                found["claims"].append(entry["record"] | {"notebook": notebook})
            if entry["kind"] != "sentence" or entry["private"]:
                continue
            if entry["limit"]:
                found["limits"].append({key: entry[key] for key in ("text", "claims")})
            elif entry["finding"] or entry["claims"]:
                found["findings"].append({key: entry[key] for key in ("text", "finding", "claims")})
    (folder / CELLS).write_text(json.dumps({"cells": cells, "tables": tables}, ensure_ascii=False) + "\n", "utf-8")

    shared = {"profile": {"name": options["profile"]}, "seed": options.get("seed", 0)} | _shared_settings(
        [*studies.values()]
    )
    exceptions = {
        notebook: {name: value for name, value in study.items() if value not in ({}, shared.get(name))}
        for notebook, study in studies.items()
    }
    finished = datetime.fromtimestamp(max(job.executed.stat().st_mtime for job in jobs), UTC)
    run = {
        "name": case.name,
        "title": case.title,
        "heading": case.heading,
        "kind": _kind(case),
        "lidar": case.kind == "points",
        "finished": finished.isoformat(timespec="seconds"),
        "notebooks": list(cells),
        "parameters": {job.notebook.name: _parameters(job) for job in jobs},
        "run": shared,
        "exceptions": {notebook: settings for notebook, settings in exceptions.items() if settings},
    }
    ownership.write_ours(folder / RUN, run | found | {"files": checksums(folder)})


def gather(jobs: list[Job], options: dict[str, Any], out: Path) -> None:
    """Replace the results of these finished jobs' cases in `out`. Other cases, and the user's own files, stay."""
    by_case = defaultdict(list)
    for job in jobs:
        by_case[job.case.name].append(job)
    for name, its_jobs in by_case.items():
        _refuse_shared_names(its_jobs)
        files = [f"{name}/{file}" for job in its_jobs for file in _files(job, _entries(job))]
        ownership.case_destination(out, name).check(files)
    for name, its_jobs in by_case.items():
        with ownership.case_destination(out, name).writing() as draft:
            _write_case(its_jobs, options, draft / name)

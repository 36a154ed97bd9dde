"""`reproduce`: run the notebooks that are out of date, gather their results, and write the pages.

Notebooks work in a hidden folder, and the report changes only when all of them have succeeded. A run with nothing to
do must be quick, so whatever needs pandas or Sphinx is imported only where it is used.
"""

import json
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from nirvana.cases import BUILT_IN, Case
from nirvana.publish import execute, ownership
from nirvana.publish.jobs import Job, digest, plan, sizes_and_dates
from nirvana.publish.notebooks import read_notebooks, refuse_shared_items, shipped
from nirvana.study import members
from nirvana_core.errors import InputError, MissingData, say
from nirvana_core.own_code import source_digest
from nirvana_core.storage import BOOKKEEPING, Destination, write_text

PLAN = "plan.pickle"  # in the work folder: what `publish_plan` is to publish
ANSWERS = "answers.json"  # in the work folder: the answers, and the state of the report that gave them


class Plan(NamedTuple):
    jobs: list[Job]
    out: Path
    options: dict[str, Any]
    about: str | None
    named: list[str]  # the cases that were asked for

    def state(self) -> str:
        """A checksum that changes when the report would, or when any of its files has been touched."""
        paths = [*sorted(self.out.glob("[!.]*")), shipped("docs"), *(job.executed for job in self.jobs)]
        fingerprints = [job.fingerprint for job in self.jobs]
        return digest(fingerprints, self.about, self.named, source_digest(), sizes_and_dates(paths))


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Keep other runs out of a folder of reports."""
    Destination(out, ownership.PAGES).check()
    (out / BOOKKEEPING).mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / BOOKKEEPING / "run.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing to {out}. Wait for it, or name another output folder.") from None
    try:
        yield
    finally:
        lock.release()


def _cases_with_data(wanted: list[Case], profile: str, were_named: bool) -> list[Case]:
    """Download what may be downloaded. A built-in case without data is passed over, unless it was asked for."""
    ready = []
    for case in wanted:
        try:
            case.fetch()
        except MissingData as error:
            if were_named:
                raise
            say(f"Not run: {error}")
        else:
            ready.append(case.as_found())
    if members.CASE in ready and (messages := members.fetch(profile)):
        say(f"The panel lacks data for {len(messages)} of its members. `nirvana data` says how to get it.")
    return ready


def _without_missing_backbone(jobs: list[Job], were_named: bool) -> list[Job]:
    """Images need a pretrained network, which is fetched here rather than halfway through a notebook."""
    needing = {job.case.name: job.case.backbone for job in jobs if job.case.kind == "images" and not job.is_done()}
    for name, backbone in needing.items():
        from nirvana_core.data.images import weights_folder

        try:
            weights_folder(backbone)
        except MissingData as error:
            if were_named:
                raise
            say(f"Not run: {name}. {error}")
            jobs = [job for job in jobs if job.case.name != name]
    return jobs


def check_destination(out: Path, cases: list[Case], notebooks: Path | None = None) -> None:
    """Raise an InputError now if the results of these cases could not be written to `out` later."""
    if len({case.name for case in cases}) < len(cases):
        raise InputError("Two cases have the same name. Give each once, and set name = in a case file.")
    found = read_notebooks(notebooks or shipped("notebooks"))
    for case in cases:
        refuse_shared_items([each for each in found if each.runs_on(case)])
    ownership.check(out, {case.name: [each.name for each in found if each.runs_on(case)] for case in cases})
    if (out / BOOKKEEPING).exists():
        with locked(out):  # raises if another run holds the lock
            pass


def _use_cluster(scheduler: str) -> None:
    from nirvana_core.parallel import connect

    connect(scheduler).close()
    os.environ["NIRVANA_SCHEDULER"] = scheduler


def publish_plan(work: Path) -> None:
    """Gather the results of a plan whose jobs are all done, and write the pages."""
    from nirvana.publish.gathering import gather
    from nirvana.publish.site.building import publish

    planned: Plan = pickle.loads((work / PLAN).read_bytes())
    gather(planned.jobs, planned.options, planned.out)
    answers = publish(planned.out, planned.about)
    write_text(work / ANSWERS, json.dumps({"state": planned.state(), "answers": answers}))


def reproduce(
    named: list[Case],
    out: Path,
    options: dict[str, Any],
    notebooks: Path | None = None,
    scheduler: str | None = None,
    about: str | None = None,
    make: list[str] | None = None,
) -> str | None:
    """Bring the report in `out` up to date, and give its answers as text.

    With no case named, the panel and every built-in case that has data are run. `options` are parameters of the
    notebooks, among them the profile. `about` names the user's case that the front page is to be about. `make` is a
    command that carries out the plan. If it only says what it would do, there are no answers.
    """
    out = out.expanduser().absolute()
    work = out / BOOKKEEPING / "work"
    folder = (notebooks or shipped("notebooks")).resolve()
    found, wanted = read_notebooks(folder), named or [members.CASE, *BUILT_IN.values()]

    # This comes before any download, since one that fails can take seconds.
    at_hand = [case.as_found() for case in wanted if members.has_data(case)]
    planned = Plan(plan(at_hand, found, options, work), out, options, about, [case.name for case in named])
    last = ownership.read_json(work / ANSWERS)
    if last and last["state"] == planned.state():
        return last["answers"]

    cases = _cases_with_data(wanted, options["profile"], bool(named))
    jobs = _without_missing_backbone(plan(cases, found, options, work), bool(named))
    for case in named:
        if not any(job.case.name == case.name for job in jobs):
            raise InputError(f"No notebook in {folder} runs on the case {case.name}.")
    check_destination(out, cases, notebooks)
    with locked(out):
        # A case's first notebook trains the networks that its others would wait for, so cases take turns.
        stale = sorted(
            (job for job in jobs if not job.is_done()), key=lambda job: (not job.is_first, job.notebook.name)
        )
        if stale:
            say(f"{len(stale)} notebook(s) to run at the {options['profile']} profile.")
            if scheduler:
                _use_cluster(scheduler)
        for job in stale:
            job.lay_out()
        work.mkdir(exist_ok=True)
        (work / ANSWERS).unlink(missing_ok=True)
        (work / PLAN).write_bytes(pickle.dumps(planned._replace(jobs=jobs)))
        if make:
            execute.through_make(make, stale, folder, work)
        else:
            execute.without_make(stale, folder)
            publish_plan(work)
        return ownership.read_json(work / ANSWERS).get("answers")

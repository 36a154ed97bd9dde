"""The plan: a job for each notebook and case, whose folder is laid out anew when one of its inputs changes."""

import hashlib
import importlib.util
import json
import re
import shutil
from pathlib import Path
from typing import Any

import yaml

from nirvana.cases import BUILT_IN, Case
from nirvana.publish.notebooks import Notebook
from nirvana.study import members
from nirvana_core.fingerprints import versions
from nirvana_core.own_code import source_digest
from nirvana_core.storage import data_folder

# No notebook's result depends on these parts of the package.
NOT_USED_BY_NOTEBOOKS = ("command.py", "docs/", "notebooks/", "publish/pages/", "publish/site/")


class Job:
    """`parameters` are those that papermill sets, apart from `out`. `fingerprint` is a checksum of all inputs."""

    def __init__(
        self, case: Case, notebook: Notebook, parameters: dict[str, Any], fingerprint: str, folder: Path
    ) -> None:
        self.case, self.notebook, self.parameters = case, notebook, parameters
        self.fingerprint, self.folder = fingerprint, folder
        self.is_first = notebook.name == "panel"  # It gives the general answers, so it gets all cores, and runs first.
        self.source = folder / "notebook.ipynb"  # a copy, under a name that Make and papermill take as it is
        self.parameter_file = folder / "parameters.yaml"
        self.out = folder / "out"  # where the notebook's report saves its files
        self.log = folder / "log.txt"  # what papermill has printed; it exists once the job has started
        self.progress = folder / "progress.txt"  # a long experiment appends how far it is
        self.running = folder / "running.ipynb"  # renamed to `executed` if the notebook runs to its end
        self.executed = folder / "executed.ipynb"

    def __str__(self) -> str:
        return f"{self.case.name}: {self.notebook.name}"

    def _parameter_text(self) -> str:
        out = {"out": str(self.out)} if "out" in self.notebook.parameters else {}
        return f"# The checksum of all inputs: {self.fingerprint}\n{yaml.safe_dump(self.parameters | out)}"

    def is_done(self) -> bool:
        return self.executed.exists() and self.parameter_file.read_text("utf-8") == self._parameter_text()

    def lay_out(self) -> None:
        """Give the job an empty folder with what papermill needs."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.out.mkdir(parents=True)
        self.source.write_text(json.dumps(self.notebook.content), "utf-8")
        self.parameter_file.write_text(self._parameter_text(), "utf-8")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def sizes_and_dates(paths: list[Path]) -> list[tuple[str, int, int]]:
    """What tells, without reading them, whether the files at or below these paths have changed."""
    files = [
        file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()
    ]
    return [(str(file.absolute()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _data_files(case: Case, profile: str) -> list[Path]:
    cases = members.members(profile) if case == members.CASE else [case]
    paths = [path for each in cases for path in each.paths]
    return [*paths, data_folder() / members.AUTHORS_NETWORK] if BUILT_IN["robot"] in cases else paths


def _builder_files(case: Case) -> list[Path]:
    """The source of the module that a case names as the builder of its network."""
    module = re.match(r"\w+", str((case.network or {}).get("build", "")))
    found = importlib.util.find_spec(module[0]) if module else None
    if found is None:
        return []
    in_packages = [file for folder in found.submodule_search_locations or [] for file in Path(folder).rglob("*.py")]
    return sorted(in_packages) or [Path(str(found.origin))]


def _safe_name(name: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return safe if safe == name else f"{safe}-{digest(name)[:6]}"


def plan(cases: list[Case], notebooks: list[Notebook], options: dict[str, Any], work: Path) -> list[Job]:
    """The jobs of these cases. Each notebook gets those of the `options` that it has a parameter for."""
    package = source_digest(NOT_USED_BY_NOTEBOOKS), versions()
    jobs = []
    for case in cases:
        data = sizes_and_dates([*_data_files(case, options["profile"]), *_builder_files(case)])
        is_built_in = case in (members.CASE, *BUILT_IN.values())
        # A case brings its own label, so one that was saved in the notebook for another table must not stay.
        offered = options | {"case": case.name if is_built_in else vars(case), "label": None}
        for notebook in notebooks:
            if notebook.runs_on(case):
                declared = notebook.parameters
                parameters = {name: value for name, value in offered.items() if name in declared}
                cells = [(cell["cell_type"], cell["source"]) for cell in notebook.content["cells"]]
                used = list(notebook.files_used(str(case.network or "")).values())
                fingerprint = digest(cells, declared, used, parameters, vars(case), data, package)
                folder = work / f"{case.name}.{_safe_name(notebook.name)}"
                jobs.append(Job(case, notebook, parameters, fingerprint, folder))
    return jobs

"""A job is one notebook on one case. It runs again only when something that it depends on has changed."""

import hashlib
import importlib.util
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nirvana.cases import BUILT_IN, Case
from nirvana.publish.notebooks import Notebook
from nirvana.study import members
from nirvana_core.fingerprints import versions
from nirvana_core.own_code import source_digest
from nirvana_core.storage import data_folder

# No notebook's result depends on these parts of the package.
NOT_USED_BY_NOTEBOOKS = ("command.py", "commands/", "docs/", "notebooks/", "publish/pages/", "publish/site/")


@dataclass(frozen=True)
class Job:
    case: Case
    notebook: Notebook
    parameters: dict[str, Any]  # those that papermill sets, apart from `out`
    fingerprint: str
    folder: Path

    def __str__(self) -> str:
        return f"{self.case.name}: {self.notebook.name}"

    @property
    def out(self) -> Path:
        """Where the notebook's report saves its files."""
        return self.folder / "out"

    @property
    def executed(self) -> Path:
        return self.folder / self.notebook.path.name

    @property
    def progress(self) -> Path:
        """The file to which a long experiment appends how far it is."""
        return self.folder / "progress.txt"

    @property
    def receipt(self) -> Path:
        """The file that holds the fingerprint once the notebook has run to its end."""
        return self.folder / "done.txt"

    def is_done(self) -> bool:
        return self.receipt.exists() and self.receipt.read_text("utf-8") == self.fingerprint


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
                jobs.append(Job(case, notebook, parameters, fingerprint, work / case.name / notebook.name))
    return jobs

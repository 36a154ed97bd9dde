"""Which files in a folder of reports, or in a site, are ours to replace.

A `Destination` knows what was written on this machine. But reports also come with a clone, so three of their files list
the others with their checksums.
"""

import json
from pathlib import Path
from typing import Any

from nirvana_core.storage import Destination, checksum

RECORD = "record.jsonl"  # in a job's folder: a line for each thing that its notebook has reported
RUN = "run.json"  # in a case's folder: how it was run and what it found
CELLS = "notebooks.json"  # in a case's folder: the text of its notebooks and tables, from which its pages are made
SUMMARY = "summary.json"  # the pages, and the cases that they were made from
COMMITTED = "committed.json"  # the results that reruns are compared with
SITE_FILES = "_static/files.json"  # what the site generator wrote
SIGNATURE = {"written_by": "nirvana", "format": 2}
PAGES = "pages"  # the name under which the pages are written


def read_json(file: Path) -> dict[str, Any]:
    """The file's content, or nothing if it is absent or is not a JSON object."""
    try:
        content = json.loads(file.read_text("utf-8"))
    except OSError, ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def read_ours(file: Path) -> dict[str, Any]:
    content = read_json(file)
    return content if SIGNATURE.items() <= content.items() else {}


def write_ours(file: Path, content: dict[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(SIGNATURE | content, indent=1, ensure_ascii=False) + "\n", "utf-8")


def files_of(item: dict[str, Any]) -> list[str]:
    return [f"{item['stem']}.{suffix}" for suffix in item["formats"]]


def _listed(folder: Path, listing: str) -> list[str]:
    """One of our lists, and those of its files that are still as they were written."""
    content = read_ours(folder / listing)
    unchanged = [name for name, digest in content.get("files", {}).items() if checksum(folder / name) == digest]
    return [listing, *unchanged] if content else []


def case_destination(out: Path, case: str) -> Destination:
    return Destination(out, f"case-{case}", [f"{case}/{name}" for name in _listed(out / case, RUN)])


def pages_destination(out: Path) -> Destination:
    return Destination(out, PAGES, [*_listed(out, SUMMARY), *_listed(out, SITE_FILES)])


def site_destination(site: Path) -> Destination:
    return Destination(site, "site", _listed(site, SITE_FILES))


def check(out: Path, notebooks: dict[str, list[str]]) -> None:
    """Raise an InputError if a file whose name is known before the run is in the way. `notebooks` are by case."""
    pages = [SUMMARY, SITE_FILES, "README.md", "index.html", "search.html", "scorecard.csv", "scorecard.tex"]
    pages += ["claims/README.md", "docs/reference.html"]
    for case, names in notebooks.items():
        case_destination(out, case).check([f"{case}/{RUN}", f"{case}/{CELLS}"])
        pages += [f"{case}/README.md", f"{case}/index.html", *(f"{case}/{name}.md" for name in names)]
    pages_destination(out).check(pages)

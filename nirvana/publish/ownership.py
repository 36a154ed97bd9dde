"""Which files in a folder of reports, or in a site, are ours to replace.

A `Destination` knows what was written on this machine. But reports also come with a clone, so three of their files list
the others with their checksums. Release 0.1.0 kept no such lists, and its files are known by their names.
"""

import json
from pathlib import Path
from typing import Any

from nirvana_core.storage import Destination, checksum, checksums

RUN = "run.json"  # in a case's folder: how it was run and what it found
CELLS = "notebooks.json"  # in a case's folder: the text of its notebooks and tables, from which its pages are made
SUMMARY = "summary.json"  # the pages, and the cases that they were made from
COMMITTED = "committed.json"  # the results that reruns are compared with
SITE_FILES = "_static/files.json"  # what the site generator wrote
SIGNATURE = {"written_by": "nirvana", "format": 2}
PAGES = "pages"  # the name under which the pages are written

RELEASED_TITLE = "Does Monte Carlo dropout tell when a network is wrong?"
# The pages of release 0.1.0, each with some text by which it is told from a user's file of the same name.
RELEASED_PAGES = {
    "README.md": RELEASED_TITLE,
    "scorecard.csv": "claim,variant,case,",
    "scorecard.tex": r"as\_published",
}


def read_json(file: Path) -> dict[str, Any]:
    """The file's content, or nothing if it is absent or is not a JSON object."""
    try:
        content = json.loads(file.read_text("utf-8"))
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def read_ours(file: Path) -> dict[str, Any]:
    content = read_json(file)
    return content if SIGNATURE.items() <= content.items() else {}


def write_ours(file: Path, content: dict[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(SIGNATURE | content, indent=1, ensure_ascii=False) + "\n", "utf-8")


def is_released_run(run: dict[str, Any]) -> bool:
    return "written_by" not in run and {"heading", "lidar", "notebooks", "items", "claims", "findings"} <= set(run)


def is_released_folder(folder: Path) -> bool:
    summary = read_json(folder / SUMMARY)
    return set(summary) == {"ran", "missing"} and isinstance(summary["ran"], list)


def files_of(item: dict[str, Any]) -> list[str]:
    return [f"{item['stem']}.{suffix}" for suffix in item["formats"]]


def _listed(folder: Path, listing: str) -> list[str]:
    """One of our lists, and those of its files that are still as they were written."""
    content = read_ours(folder / listing)
    unchanged = [name for name, digest in content.get("files", {}).items() if checksum(folder / name) == digest]
    return [listing, *unchanged] if content else []


def _released_case(folder: Path) -> list[str]:
    """The files that release 0.1.0 wrote in a case's folder."""
    # Files that git ignores outlive an update of the clone. They are known by their copies in the old work folder.
    names = [
        name
        for work in (folder.parent / ".work" / folder.name).glob("*/")
        for name, digest in checksums(work).items()
        if (name.startswith("private/") or name.endswith(".html")) and checksum(folder / name) == digest
    ]
    run = read_json(folder / RUN)
    if is_released_run(run):
        names += [RUN, *(name for item in run["items"] for name in files_of(item))]
        for notebook in run["notebooks"]:
            names += [f"{notebook}.html", f"private/{notebook}.html", f"private/{notebook}.ipynb"]
        if run["lidar"]:
            names.append("private/generated_test_set.parquet")
    return names


def _released_pages(folder: Path) -> list[str]:
    def has(name: str, text: str) -> bool:
        return (folder / name).is_file() and text in (folder / name).read_text("utf-8", errors="replace")

    names = ["index.html"] if has("index.html", f"<title>{RELEASED_TITLE}</title>\n<style>") else []
    if is_released_folder(folder):
        names += [SUMMARY, *(name for name, text in RELEASED_PAGES.items() if has(name, text))]
    return names


def case_destination(out: Path, case: str) -> Destination:
    names = [*_listed(out / case, RUN), *_released_case(out / case)]
    return Destination(out, f"case-{case}", [f"{case}/{name}" for name in names])


def pages_destination(out: Path) -> Destination:
    names = [*_listed(out, SUMMARY), *_listed(out, SITE_FILES), *_released_pages(out)]
    for run in out.glob(f"*/{RUN}"):
        pages = [name for name in _released_case(run.parent) if name.endswith(".html") and "/" not in name]
        names += [f"{run.parent.name}/{name}" for name in pages]
    return Destination(out, PAGES, names)


def site_destination(site: Path) -> Destination:
    names = _listed(site, SITE_FILES)
    if is_released_folder(site) and (site / ".nojekyll").exists():
        names += [".nojekyll", *_released_pages(site)]
        names += [f"{run.parent.name}/{name}" for run in site.glob(f"*/{RUN}") for name in _released_case(run.parent)]
    return Destination(site, "site", names)


def check(out: Path, notebooks: dict[str, list[str]]) -> None:
    """Raise an InputError if a file whose name is known before the run is in the way. `notebooks` are by case."""
    pages = [
        SUMMARY,
        SITE_FILES,
        *RELEASED_PAGES,
        "index.html",
        "search.html",
        "claims/README.md",
        "docs/reference.html",
    ]
    for case, names in notebooks.items():
        case_destination(out, case).check([f"{case}/{RUN}", f"{case}/{CELLS}"])
        pages += [f"{case}/README.md", f"{case}/index.html", *(f"{case}/{name}.md" for name in names)]
    pages_destination(out).check(pages)

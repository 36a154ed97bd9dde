"""Writes all the Markdown pages of a report, and summary.json, which lists them."""

from pathlib import Path
from typing import Any

from nirvana.publish.ownership import SUMMARY, write_ours
from nirvana.publish.pages import front
from nirvana.publish.pages.blocks import Page
from nirvana.publish.pages.cases import case_page
from nirvana.publish.pages.claims import scorecard_page
from nirvana.publish.pages.papers import PAPERS, paper_page
from nirvana.publish.results import CaseResult
from nirvana_core.storage import checksums


def _write(page: Page, folder: Path) -> dict[str, Any]:
    """Write a page and those below it, and give their part of the menu."""
    (folder / page.path).parent.mkdir(parents=True, exist_ok=True)
    (folder / page.path).write_text(page.text, "utf-8")
    children = [_write(child, folder) for child in page.children]
    return {"path": page.path, "title": page.menu or page.title, "children": children}


def write_pages(results: list[CaseResult], folder: Path, about: str | None = None) -> None:
    """Write into the empty `folder`. `about` names the user's case, if the report is a study of it."""
    studied = [result for result in results if result.name == about]
    if studied and (studied[0].folder.parent / front.VALIDATOR_REPORT).exists():
        first = front.study_front_page(studied[0], results, folder)
    else:
        first = front.claims_front_page(results, folder)
    _write(first, folder)
    parts = {
        "Claims": [scorecard_page(results, folder)],
        "Figures and tables": [paper_page(key, results, folder) for key in PAPERS],
        "Cases and notebooks": [case_page(result, results) for result in results],
    }
    menu = {heading: [_write(page, folder) for page in pages] for heading, pages in parts.items()}
    cases = {result.name: result.checksum for result in results}
    write_ours(folder / SUMMARY, {"about": about, "cases": cases, "menu": menu, "files": checksums(folder)})

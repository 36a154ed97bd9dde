"""Writes a report's pages, and builds its site: beside them, or in a folder of its own for publishing."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from sphinx.cmd.build import build_main

from nirvana.publish import answers, ownership
from nirvana.publish.ownership import SITE_FILES, SUMMARY, read_ours, write_ours
from nirvana.publish.pages import front
from nirvana.publish.pages.blocks import Page
from nirvana.publish.pages.cases import case_page
from nirvana.publish.pages.claims import scorecard_page
from nirvana.publish.pages.front import VALIDATOR_PAGE
from nirvana.publish.pages.papers import PAPERS, paper_page
from nirvana.publish.results import CaseResult, read_results
from nirvana.publish.site.sources import lay_out
from nirvana_core.errors import InputError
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


def _public_files(pages: Path, results: list[CaseResult]) -> dict[str, Path]:
    """All that may be published, by its path from the top of the report. Only files that are listed are taken."""
    files = {name: pages / name for name in read_ours(pages / SUMMARY)["files"]}
    for result in results:
        files |= {f"{result.name}/{name}": result.folder / name for name in result.public_files()}
    for file in files.values():
        if not file.is_file():
            raise InputError(f"{file} is missing from the report. Restore it, or run its case again.")
    return files


def _write_html(pages: Path, results: list[CaseResult], folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sources, html = Path(scratch, "sources"), Path(scratch, "html")
        lay_out(_public_files(pages, results), read_ours(pages / SUMMARY)["menu"], sources)
        settings = ["--conf-dir", str(Path(__file__).parent), "--doctree-dir", f"{scratch}/doctrees", "--quiet"]
        if build_main([*settings, str(sources), str(html)]):
            raise InputError("Sphinx could not build the site, for the reason above.")
        shutil.copytree(html, folder, ignore=shutil.ignore_patterns(".buildinfo", "objects.inv"), dirs_exist_ok=True)


def publish(out: Path, about: str | None = None) -> str:
    """Write the pages of the results in `out`, as Markdown and as HTML. Gives the general answers as text."""
    results = read_results(out)
    with ownership.pages_destination(out).writing() as draft:
        write_pages(results, draft, about or read_ours(out / SUMMARY).get("about"))
        pages = checksums(draft)
        _write_html(draft, results, draft)
        html = {name: digest for name, digest in checksums(draft).items() if name not in pages}
        write_ours(draft / SITE_FILES, {"files": html})
    return answers.as_text(results)


def build_site(reports: Path, site: Path) -> None:
    """The site of a finished report, without its private files. No notebook is run."""
    reports = reports.expanduser()
    results, summary = read_results(reports), read_ours(reports / SUMMARY)
    if not results:
        raise InputError(f"{reports} holds no finished report. Run `make reproduce` first.")
    destination = ownership.site_destination(site.expanduser())
    if destination.folder.resolve() == reports.resolve():
        raise InputError(f"{reports} holds private files, so the site needs a folder of its own.")
    destination.check(["index.html", "search.html", SITE_FILES])

    with tempfile.TemporaryDirectory() as scratch, destination.writing() as draft:
        # After `git checkout reports`, a case that is not in git may be left over. The pages do not list it.
        listed = [result for result in results if result.name in summary.get("cases", {})]
        if summary and summary["cases"] == {result.name: result.checksum for result in listed}:
            pages, results = reports, listed
        else:  # the pages are those of another run
            pages = Path(scratch)
            write_pages(results, pages, summary.get("about"))
        _write_html(pages, results, draft)
        for name, file in _public_files(pages, results).items():
            if file.suffix != ".md":  # so that each figure and table has an address that does not change
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, draft / name)
        if summary.get("about") and (reports / VALIDATOR_PAGE).exists():  # which shows no rows
            (draft / VALIDATOR_PAGE).parent.mkdir()
            shutil.copyfile(reports / VALIDATOR_PAGE, draft / VALIDATOR_PAGE)
        (draft / ".nojekyll").touch()  # or GitHub Pages leaves out the folders that start with an underscore
        write_ours(draft / SITE_FILES, {"files": checksums(draft)})

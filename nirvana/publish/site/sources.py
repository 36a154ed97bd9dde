"""Lays out the report's pages and the manual as one tree of sources for Sphinx."""

import posixpath
import re
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from nirvana.publish.notebooks import shipped
from nirvana.publish.pages.blocks import with_links_moved
from nirvana.publish.site.python_reference import python_reference

# The manual's pages in the order of the menu. Any others follow.
MANUAL = ("own-data", "logs", "validator", "files", "models", "lidar", "method", "data", "reference", "reports")


def _site_path(path: str) -> str:
    """Where a file of the project is among the sources. The report is at the top, and each README is an index.

    A case's figures and tables get its name, which is then that of their downloads.
    """
    path = re.sub(r"^(?!papers/|docs/)([^/]+)/(figures|tables)/", r"\1/\2/\1_", path.removeprefix("reports/"))
    return re.sub(r"(^|/)README\.md$", r"\1index.md", path)


def _contents(entries: list[dict[str, Any]], caption: str = "") -> str:
    """Sphinx's instruction to put these pages into the menu, below the page that holds it."""
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    lines = []
    for entry in entries:
        target = "/" + _site_path(entry["path"]).removesuffix(".md")
        title = re.sub(r"[<>`]", "", " ".join(entry["title"].split()))
        lines.append(f"{title} <{target}>" if title else target)
    return "\n".join(["", "```{toctree}", *options, "", *lines, "```", ""])


def _copy_page(path: str, files: dict[str, Path], sources: Path) -> None:
    """A link to a file that is not in the site, such as a source file, becomes plain text."""

    def moved(target: str) -> str | None:
        linked = posixpath.normpath(posixpath.join(posixpath.dirname(path), unquote(target)))
        if linked not in files:
            return None
        return quote(posixpath.relpath(_site_path(linked), posixpath.dirname(_site_path(path)) or "."))

    (sources / _site_path(path)).write_text(with_links_moved(files[path].read_text("utf-8"), moved), "utf-8")


def lay_out(report: dict[str, Path], menu: dict[str, list[dict[str, Any]]], sources: Path) -> None:
    """`report` holds the public files by their paths from the top of the report."""
    docs = shipped("docs")
    manual = {f"docs/{file.relative_to(docs).as_posix()}": file for file in sorted(docs.rglob("*.*"))}
    files = {f"reports/{name}": file for name, file in report.items()} | manual
    for path, file in files.items():
        (sources / _site_path(path)).parent.mkdir(parents=True, exist_ok=True)
        if path.endswith(".md"):
            _copy_page(path, files, sources)
        else:
            shutil.copyfile(file, sources / _site_path(path))
    (sources / "docs/python.md").write_text(python_reference(), "utf-8")

    pages = dict.fromkeys([*(f"docs/{name}.md" for name in MANUAL), *manual])
    paths = [*(path for path in pages if path in manual and path.endswith(".md")), "docs/python.md"]
    menu = menu | {"Manual": [{"path": path, "title": "", "children": []} for path in paths]}
    for caption, entries in menu.items():
        _append(sources / "index.md", _contents(entries, caption))
        for entry in entries:
            if entry["children"]:
                _append(sources / _site_path(entry["path"]), _contents(entry["children"]))


def _append(file: Path, text: str) -> None:
    with file.open("a", encoding="utf-8") as stream:
        stream.write(text)

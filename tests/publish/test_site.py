import json
import shutil
import subprocess
import sys

import pytest

from nirvana.command import main
from nirvana.publish.notebooks import shipped
from nirvana.publish.pages.blocks import with_links_moved
from nirvana.publish.site import building
from nirvana_core.storage import checksums


def site(reports, out):
    return main(["site", "--reports", str(reports), "--out", str(out)])


@pytest.fixture
def without_sphinx(monkeypatch):
    """The site's pages are then its Markdown."""

    def copy_pages(pages, results, folder):
        for name in json.loads((pages / "summary.json").read_text())["files"]:
            if name.endswith(".md") and pages != folder:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(pages / name, folder / name)

    monkeypatch.setattr(building, "_write_html", copy_pages)


def test_nothing_private_is_published_or_left_for_git(awkward):
    assert "raw-row" in awkward.read("satellite/private/table01_inputs.csv")
    assert "raw-row" in awkward.read("satellite/private/dump.txt")
    assert "raw-row" in awkward.read("satellite/private/mine.ipynb")
    for_git = [name for name in checksums(awkward.out) if not name.startswith(".") and "/private/" not in name]
    files = [*(awkward.out / name for name in for_git), *(awkward.site / name for name in checksums(awkward.site))]
    assert len(files) > 100
    assert not [file for file in files if b"raw-row" in file.read_bytes()]


def test_an_added_notebook_has_its_page_its_claim_and_its_links(awkward):
    assert "Added notebooks" in awkward.read("README.md")
    assert "**Yes." in awkward.read("claims/my-2fclaim.md")
    page = awkward.read("satellite/mine.md")
    assert "See [the other](../satellite/other.md), nothing and [the method](../../docs/method.md)." in page
    assert 'href="../docs/method.html"' in (awkward.site / "satellite/mine.html").read_text()


def test_a_papers_table_has_the_rows_of_all_cases(awkward):
    lines = awkward.read("papers/tables/table06_wide.csv").splitlines()
    assert [line.strip('"').split()[0] for line in lines[1:]] == ["power-plant", "satellite"]


def test_the_site_keeps_a_users_files(awkward, tmp_path, tmp_path_factory, without_sphinx):
    smaller = tmp_path_factory.mktemp("smaller")
    shutil.copytree(awkward.out / "satellite", smaller / "satellite")
    assert site(awkward.out, tmp_path) == 0
    (tmp_path / "CNAME").write_text("example.org")
    assert site(smaller, tmp_path) == 0
    assert (tmp_path / "CNAME").read_text() == "example.org"
    assert not (tmp_path / "power-plant").exists()
    (tmp_path / "index.html").write_text("mine")
    assert site(awkward.out, tmp_path) == 1
    assert (tmp_path / "index.html").read_text() == "mine"


def test_a_site_is_built_without_tensorflow(awkward, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "nirvana", "site", "--reports", awkward.out]
    imported = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr.split()
    assert "sphinx" in imported and "tensorflow" not in imported
    assert "fig14_bars.png" in (tmp_path / "site/papers/validator.html").read_text()
    reference = (tmp_path / "site/docs/python.html").read_text()
    assert 'id="validator-calibrate"' in reference
    assert "Validator.calibration_" not in reference


def test_after_a_rerun_is_undone_by_git_the_site_shows_only_the_committed_results(workbook, tmp_path, without_sphinx):
    workbook.write("first", "report.say(f'The seed is {seed}.')")
    assert workbook.run() == 0
    committed = shutil.copytree(workbook.out, tmp_path / "git", ignore=shutil.ignore_patterns(".*", "private"))
    workbook.write("second", "report.table('new', pd.DataFrame({'x': [seed]}), 'A table.')")
    assert workbook.run("satellite", "power-plant", "--seed", "5") == 0
    shutil.copytree(committed, workbook.out, dirs_exist_ok=True)
    assert site(workbook.out, tmp_path / "site") == 0
    assert "The seed is 0." in (tmp_path / "site/satellite/first.md").read_text()
    assert not [name for name in checksums(tmp_path / "site") if "second" in name or "new" in name or "power" in name]
    assert workbook.run("satellite", "--seed", "6") == 0  # what git left behind is still known to be ours


def test_links_inside_code_and_escaped_text_are_left_alone():
    text = "[a](x.md#top) `[b](x.md)` \\[c\\](x.md) [d](https://x.md) [e](gone.py)\n```\nf[0](x.md)\n```"
    assert with_links_moved(text, {"x.md": "y.md"}.get) == text.replace("x.md#", "y.md#").replace("[e](gone.py)", "e")


def test_every_link_of_the_manual_leads_somewhere():
    """The site would turn a broken one into plain text without a word."""
    links = []
    for page in shipped("docs").glob("*.md"):
        with_links_moved(page.read_text(), lambda path, page=page: links.append((page.name, path)))
    assert len(links) > 20
    assert not [(page, path) for page, path in links if not (shipped("docs") / path).exists()]

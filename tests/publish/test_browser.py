import json
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from nirvana.command import main

pytestmark = pytest.mark.browser
SIZES = {"desktop": {"width": 1280, "height": 768}, "phone": {"width": 390, "height": 844}}
# The text of each cell with a digit, if some of it is to be seen and some is not.
CUT_NUMBERS = """async () => {
    await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
    return [...document.querySelectorAll("article td")].filter((cell) => {
        const isBlank = getComputedStyle(cell).color === "rgba(0, 0, 0, 0)";
        if (!/\\d/.test(cell.textContent) || !cell.checkVisibility() || isBlank) return false;
        const range = document.createRange();
        range.selectNodeContents(cell);
        const text = range.getBoundingClientRect(), view = cell.closest("table").parentElement.getBoundingClientRect();
        const first = cell.parentElement.cells[0], isSticky = getComputedStyle(first).position === "sticky";
        const left = isSticky && cell !== first ? first.getBoundingClientRect().right : view.left;
        return [left, view.right].some((edge) => text.left < edge - 1 && text.right > edge + 1);
    }).map((cell) => cell.textContent);
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need Chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--enable-unsafe-swiftshader"])


@pytest.fixture(params=SIZES)
def page(browser, request):
    """A page that fails its test if it asks the network for anything, or if a script fails or opens a dialog."""
    page, problems = browser.new_page(viewport=SIZES[request.param]), []
    page.on("request", lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or problems.append(sent.url))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert not problems


@pytest.fixture(scope="module")
def site(committed_reports, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    assert main(["site", "--reports", str(committed_reports), "--out", str(folder)]) == 0
    return folder


def visit(page, file):
    """Open a page, check what every page must get right, and give its text."""
    page.goto(file.as_uri())
    found = page.evaluate(
        """() => ({
            fits: document.documentElement.scrollWidth <= innerWidth,
            images: [...document.querySelectorAll("article img")].every((image) => image.naturalWidth && image.alt),
            links: [...document.querySelectorAll("article a")].map((link) => link.href),
            text: document.querySelector("article").innerText,
        })"""
    )
    assert found["fits"] and found["images"] and not page.evaluate(CUT_NUMBERS), file
    for link in set(found["links"]):
        assert not link.startswith("file:") or Path(unquote(urlparse(link).path)).is_file(), (file, link)
    return found["text"]


def test_every_listed_case_has_its_pages_and_they_agree_with_run_json(page, site):
    visit(page, site / "index.html")
    links = page.locator("#the-cases td:first-child a").evaluate_all("links => links.map((link) => link.href)")
    cases = [Path(unquote(urlparse(link).path)).parent for link in links]
    assert set(cases) == {file.parent for file in site.glob("*/run.json")} and len(cases) > 5
    for case in cases:
        run = json.loads((case / "run.json").read_text())
        origin = f"the committed result: profile {run['run']['profile']['name']}, seed {run['run']['seed']}"
        text = visit(page, case / "index.html")
        assert origin in text and all(claim["headline"] in text for claim in run["claims"])
        for notebook, parameters in run["parameters"].items():
            text = visit(page, case / f"{notebook}.html")
            assert origin in text and parameters["case"] == case.name
            assert all(f"{name} = {value!r}" in text for name, value in parameters.items())
            assert all(claim["headline"] in text for claim in run["claims"] if claim["notebook"] == notebook)
            code = page.locator("details pre")
            assert code.count() > 0 and code.locator("visible=true").count() == 0


def test_the_front_page_answers_on_its_first_screen_and_every_other_page_is_sound(page, site):
    text = visit(page, site / "index.html")
    expect(page.locator("article h1 + p strong")).to_be_in_viewport()
    expect(page.locator("article a[href*='10.1145/3527451']")).to_be_in_viewport()
    assert all(claim["headline"] in text for claim in json.loads((site / "panel/run.json").read_text())["claims"])
    others = [file for folder in ("claims", "papers", "docs") for file in site.glob(f"{folder}/*.html")]
    assert len(others) > 25
    for file in others:
        visit(page, file)


@pytest.mark.parametrize("query", ["Table 6", "Fig 14", "figure 14", "table 6 robot"])
def test_the_search_finds_the_papers_items_by_their_names(page, site, query):
    page.goto(f"{(site / 'search.html').as_uri()}?q={query}")
    page.locator("#search-results li a").first.click()
    heading = page.get_by_role("heading", name=query.replace("figure", "Fig").removesuffix(" robot") + ":")
    expect(heading).to_be_in_viewport()


def test_users_text_stays_text_and_a_3d_view_is_drawn_offline(page, awkward):
    for name in ("index", "claims/RQ2a", "papers/validator", "satellite/index", "satellite/mine"):
        assert awkward.text in visit(page, awkward.out / f"{name}.html"), name
    expect(page.locator(".view canvas").first).to_be_visible()


def test_the_search_finds_how_to_validate_a_model(page, site):
    page.goto(f"{(site / 'search.html').as_uri()}?q=validate my own model")
    expect(page.locator("#search-results li a").first).to_have_attribute("href", re.compile("own-data"))


def test_each_number_of_a_wide_table_can_be_brought_into_view_and_none_is_ever_cut(page, site):
    page.goto((site / "papers/validator.html").as_uri())
    table, seen = page.locator("#table-6-the-svm-s-kernels table").first, set()
    for left in range(0, table.evaluate("table => table.offsetWidth"), 37):
        table.evaluate("(table, left) => table.parentElement.scrollTo(left, 0)", left)
        assert not page.evaluate(CUT_NUMBERS)
        seen |= set(table.locator("tbody tr:first-child td:not(.cut)").evaluate_all("c => c.map((c) => c.cellIndex)"))
    assert len(seen) == table.locator("tbody tr:first-child td").count()


@pytest.mark.parametrize("size", [{"width": 390, "height": 760}, {"width": 844, "height": 390}], ids=["height", "turn"])
@pytest.mark.parametrize(("name", "anchor"), [("papers/validator", "fig-13-entropy-by-class"), ("index", "the-cases")])
def test_the_reader_keeps_their_place_through_a_resize(browser, site, name, anchor, size):
    page = browser.new_page(viewport=SIZES["phone"])
    page.goto((site / f"{name}.html").as_uri())
    heading = page.locator(f"#{anchor} > h2")
    heading.evaluate("heading => scrollBy({ top: heading.getBoundingClientRect().top - 20, behavior: 'instant' })")
    for viewport in (size, SIZES["phone"]):
        page.wait_for_timeout(200)
        page.set_viewport_size(viewport)
        page.wait_for_timeout(200)
        assert 0 <= heading.bounding_box()["y"] < 100


def test_a_claim_links_to_its_table_and_downloads_name_their_case(page, site):
    page.goto((site / "claims/RQ2a.html").as_uri())
    page.locator("article").get_by_role("link", name="Table 6").click()
    expect(page.get_by_role("heading", name="Table 6:")).to_be_in_viewport()
    names = [Path(link).name for link in page.locator("a.download").evaluate_all("all => all.map((link) => link.href)")]
    assert len(set(names)) == len(names) > 50


def test_a_copied_notebook_runs_in_jupyterlab_with_a_changed_parameter(browser, tmp_path):
    assert main(["notebooks", str(tmp_path / "mine")]) == 0
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        f"--port={port}",
        "--IdentityProvider.token=test",
        "--LabApp.news_url=",
        "--expose-app-in-browser",
        f"--LabApp.workspaces_dir={tmp_path}/lab",
    ]
    lab = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options, tmp_path / "mine"], stderr=subprocess.DEVNULL)
    try:
        page = browser.new_page(viewport={"width": 1300, "height": 12000})  # JupyterLab draws only the cells in view
        for _ in range(120):
            try:
                page.goto(f"http://127.0.0.1:{port}/lab/tree/rq1_uncertain_inputs.ipynb?token=test")
                break
            except Error:
                time.sleep(0.5)
        parameters = page.locator(".jp-CodeCell .cm-content").first
        expect(parameters).to_contain_text("satellite", timeout=60_000)
        expect(page.get_by_text("| Idle")).to_be_visible(timeout=60_000)
        parameters.fill(parameters.inner_text().replace('"default"', '"smoke"').replace('"satellite"', '"power-plant"'))
        page.evaluate("void jupyterapp.commands.execute('runmenu:run-all')")  # the menu's Run All Cells
        expect(page.get_by_text(re.compile(r"^RQ1 .*variance\."))).to_be_visible(timeout=120_000)
        expect(page.locator(".jp-OutputArea img").first).to_be_visible()
        assert "red soil" not in page.content()
    finally:
        lab.terminate()
        lab.wait()

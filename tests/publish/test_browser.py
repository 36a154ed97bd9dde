import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from nirvana.cli import main

pytestmark = pytest.mark.browser
ROOT = Path(__file__).parents[2]


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need Chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


def test_the_site_is_whole_offline_described_and_fits_a_phone(page, tmp_path):
    """The committed results, with one case run afresh so that it has notebook pages."""
    reports = shutil.copytree(ROOT / "reports", tmp_path / "reports", ignore=shutil.ignore_patterns(".*"))
    assert main(["reproduce", "--cases", "power-plant", "--profile", "smoke", "--out", str(reports)]) == 0
    assert main(["site", "--reports", str(reports), "--out", str(tmp_path / "site")]) == 0
    requests, pages = (
        [],
        [*(tmp_path / "site").rglob("*.html"), reports / "index.html", *reports.glob("power-plant/private/*.html")],
    )
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 375, "height": 700})
    assert len(pages) >= 12
    for file in pages:
        page.goto(file.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt.length > 20)"), (
            file
        )
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), file
        assert not any(code.is_visible() for code in page.locator("details pre").all()), file
        for link in page.evaluate("[...document.links].map(link => link.href)"):
            assert Path(unquote(urlparse(link).path)).is_file(), (file, link)
    assert all(url.startswith(("file:", "data:")) for url in requests)


def test_a_copied_notebook_runs_in_jupyterlab_with_a_changed_parameter(page, tmp_path):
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
        page.set_viewport_size({"width": 1300, "height": 9000})  # JupyterLab draws only the cells in view
        for _ in range(60):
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
        expect(page.get_by_text("RQ1 by variance.")).to_be_visible(timeout=120_000)
        assert page.locator(".jp-OutputArea img").count() == 2
        assert "red soil" not in page.content()
    finally:
        lab.terminate()
        lab.wait()

"""Reports to test on. Most come from tiny notebooks, which try the runner and the pages without TensorFlow."""

import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from nirvana import cases
from nirvana.command import main
from nirvana.publish.site import building
from nirvana_core.errors import MissingData

PARAMETERS = 'case = "satellite"\nprofile = "default"\nseed = 0\nrate = 0.1\nout = None'
SET_UP = """
from types import SimpleNamespace
import matplotlib.pyplot as plt
import pandas as pd
from nirvana import Claim, Report
from nirvana.cases import BUILT_IN, Case
from nirvana.study import members
from nirvana.study.intervals import Estimate
from nirvana.study.profiles import PROFILES

found = Case(**case) if isinstance(case, dict) else (BUILT_IN | {"panel": members.CASE})[case]
settings = {"profile": {"name": profile}, "seed": seed, "rate": rate, "rows": 100}
report = Report(SimpleNamespace(case=found, sizes=PROFILES[profile], departures=[], record=lambda: settings), out)
"""


class Workbook:
    """A folder of notebooks, and the folder of reports that they are run into."""

    def __init__(self, folder):
        self.notebooks, self.out = folder / "my notebooks", folder / "run{v2} out"
        self.notebooks.mkdir()
        self.downloads = []

    def write(self, name, *code, parameters=PARAMETERS, cases=None, prose=""):
        cells = [new_markdown_cell(f"# About {name}\n\n{prose}")]
        if parameters:
            cells += [new_code_cell(parameters, metadata={"tags": ["parameters"]}), new_code_cell(SET_UP)]
        metadata = {} if cases is None else {"nirvana": {"cases": cases}}
        notebook = new_notebook(cells=cells + [new_code_cell(source) for source in code], metadata=metadata)
        nbformat.write(notebook, self.notebooks / f"{name}.ipynb")

    def command(self, *options):
        return ["reproduce", "--notebooks", str(self.notebooks), "--out", str(self.out), "--cases", *options]

    def run(self, *options):
        return main(self.command(*options or ["satellite"]))

    def read(self, name):
        return (self.out / name).read_text("utf-8")


@pytest.fixture
def workbook(tmp_path, monkeypatch):
    """Sphinx takes seconds, so these runs stop at the Markdown. They have no network."""
    book = Workbook(tmp_path)

    def offline(url, sha256, path):
        book.downloads.append(url)
        raise MissingData(f"Could not download {url}.")

    monkeypatch.setattr(cases, "download", offline)
    monkeypatch.setattr(building, "_write_html", lambda *arguments: None)
    return book


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """A finished report and its site, from a notebook whose text looks like markup and whose data is private."""
    book = Workbook(tmp_path_factory.mktemp("awkward"))
    book.text = "<script>alert(1)</script> $x_1$ & 100% {ref}`a` [b](c) *d* | 故障 Авария"
    book.write(
        "mine",
        f"text = {book.text!r}\nsecret = 'raw' + '-row'\nprint(secret)",
        "report.say(text, finding=True, claim='RQ2a')\nreport.say(secret, finding=True, private=True)",
        "axes = plt.subplots()[1]\naxes.bar(['故障', 'ok'], [1, 2])\nreport.figure('fig14_bars', axes, text)",
        "wide = pd.DataFrame([[0.5] * 24], [text], pd.MultiIndex.from_product([[text, 'b', 'c'], [*'pqrstuvw']]))\n"
        "report.table('table06_wide', wide, text, claim='RQ2a')\n"
        "report.table('extra_flat', pd.Series([1, 2], [text, '=1+1']), text)",
        "report.table('table01_inputs', pd.DataFrame({'x': [secret]}), secret, private=True)\n"
        "open(f'{out}/dump.txt', 'w').write(secret)",
        "import plotly.graph_objects as go\n"
        "view = go.Figure(go.Scatter3d(x=[0, 1], y=[0, 1], z=[0, 1], name='</script>'))\n"
        "report.interactive('view', view, 'Two points to turn.')",
        "report.claim('RQ2a', Estimate(0.6, 0.5, 0.7, 0.95, '100 rows'))\n"
        "report.claim(Claim('my/claim', text, 'a gain'), Estimate(0.3, 0.2, 0.4))",
        prose="See [the other](other.ipynb), [nothing](absent.ipynb) and [the method](../docs/method.md).",
    )
    book.write("other", "report.say('Another notebook.')")
    book.site = book.out.with_name("site")
    assert book.run("satellite", "power-plant") == 0
    assert main(["site", "--reports", str(book.out), "--out", str(book.site)]) == 0
    return book


@pytest.fixture(scope="session")
def committed_reports(tmp_path_factory):
    """The reports as git has them, whatever has been run in this clone since."""
    folder, root = tmp_path_factory.mktemp("clone"), Path(__file__).parents[2]
    if not (root / ".git").exists():
        pytest.skip("needs a clone")
    files = subprocess.check_output(["git", "archive", "HEAD", "reports"], cwd=root)
    subprocess.run(["tar", "-x"], input=files, cwd=folder, check=True)
    return folder / "reports"


@pytest.fixture
def latex(tmp_path):
    """latex(tables) compiles them on A4 pages, and fails if one does not compile or runs off the page."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")

    def compile_tables(tables):
        preamble = r"\documentclass[a4paper]{article}\usepackage{booktabs,graphicx}\begin{document}"
        (tmp_path / "all.tex").write_text("\n".join([preamble, *tables, r"\end{document}"]), "utf-8")
        done = subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, input=b"")
        assert done.returncode == 0, done.stdout[-1000:]
        assert b"Overfull" not in done.stdout

    return compile_tables

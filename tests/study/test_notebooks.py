import ast
import re
from pathlib import Path

import nbformat
import pytest

import nirvana
from nirvana_core.errors import InputError

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def code_cells(file):
    return [cell.source for cell in nbformat.read(file, 4).cells if cell.cell_type == "code"]


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_a_notebook_imports_only_documented_names_from_the_top_level(file):
    manual = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    nodes = list(ast.walk(ast.parse("\n".join(code_cells(file)))))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("nirvana")]
    assert {node.module for node in imports} == {"nirvana"}
    for name in (alias.name for node in imports for alias in node.names):
        assert getattr(nirvana, name)
        assert re.search(rf"`(nirvana\.)?{name}\b", manual), name


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_cells_are_short_and_hold_no_nested_function(file):
    for cell in code_cells(file):
        assert len(cell.splitlines()) <= 25, cell
        assert not re.search(r"(?m)^ +def ", cell), cell


def test_a_chapter_gives_its_definitions_and_runs_nothing_else(tmp_path, monkeypatch):
    cells = [
        "%time 1 / 0",
        "import math\nfrom nirvana import Study\nhalf = 1\nSCALE = 2 * half\nshift = math.sqrt(0)\nresult = 1 / 0",
        "study = Study('no such case')\nCLASSES = study.classes",
        "def twice(x):\n    return math.floor(SCALE * x + shift)",
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), tmp_path / "mine.ipynb")
    monkeypatch.syspath_prepend(tmp_path)
    assert nirvana.chapter("mine").twice(1.6) == 3
    with pytest.raises(InputError, match=r"no notebook other\.ipynb"):
        nirvana.chapter("other")


def test_the_start_notebook_runs_from_split_to_flags(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "notebooks")
    parameters, *cells = code_cells(ROOT / "notebooks/start.ipynb")
    exec("\n".join([parameters, "profile = 'smoke'", *cells]), found := {"__name__": "__main__"})
    assert found["checked"].flagged[found["wrong"]].mean() > 0.8 > found["checked"].flagged.mean()


def test_the_manuals_worked_example_runs_and_gives_its_own_verdict(tmp_path):
    parameters, *cells = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/extending.md").read_text())
    exec("\n".join([parameters, f"profile, out = 'smoke', {str(tmp_path)!r}", *cells]), {"__name__": "__main__"})
    assert list(tmp_path.rglob("extra_margin.png"))
    assert any('"claim": "RQ5"' in file.read_text() for file in tmp_path.rglob("*.jsonl"))

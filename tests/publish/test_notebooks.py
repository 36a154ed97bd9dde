"""The project's own notebooks, run once through Make at the smoke profile."""

import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import papermill
import pytest
from generated import MARKUP, plant_with_markup

from nirvana.publish.notebooks import shipped
from nirvana.publish.pages.papers import PAPERS
from nirvana.study.claims import CLAIMS
from nirvana_core.storage import checksums

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(shipped("notebooks").glob("*.ipynb"))


def make(out):
    environment = [f"VENV={sys.prefix}", f"--old-file={sys.prefix}/.installed"]
    options = [f"CASES=panel {out.parent}/plant.csv lidar-sim", "LABEL=state", "PROFILE=smoke", f"OUT={out}"]
    done = subprocess.run(["make", "reproduce", *environment, *options], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    out = tmp_path_factory.mktemp("study") / "reports"
    plant_with_markup(600).to_csv(out.parent / "plant.csv", index=False)
    said = make(out).stderr
    assert "WARNING" not in said
    before_any_other = re.split(r"(?m)^(?!panel: panel ).* started$", said)[0]
    assert all(CLAIMS[key].question in before_any_other for key in CLAIMS if key.startswith("RQ"))
    return out


def test_every_figure_table_and_claim_of_both_papers_is_made(reports):
    made = {Path(name).name for name in checksums(reports) if not name.startswith((".", "_"))}
    prefixes = {item["prefix"] for paper in PAPERS.values() for item in paper["items"] if "prefix" in item}
    for prefix in prefixes - {"fig08_", "fig09_", "fig10_"}:  # these are Fig 7 for other data sets
        suffixes = {Path(name).suffix for name in made if name.startswith(prefix)}
        assert suffixes >= ({".png", ".pdf"} if "fig" in prefix else {".csv", ".tex"}), prefix
    card = pd.read_csv(reports / "scorecard.csv")
    assert set(card.claim) == set(CLAIMS)
    assert (card.case == "panel").sum() == 20


def test_simulated_data_is_marked_and_other_data_reproduces_no_number(reports):
    card = pd.read_csv(reports / "scorecard.csv")
    assert card.published.isna().all()
    assert set(card.case[card.claim.str.startswith("L")]) == {"lidar-sim (simulated)"}
    assert all("simulated" in table.read_text() for table in reports.glob("lidar-sim/tables/*"))
    front = (reports / "README.md").read_text()
    assert "claims/L1.md" not in front
    assert "lidar-lyft" in front.split("Not run here")[1]


def test_every_download_says_that_it_is_a_smoke_run_and_none_that_the_method_was_changed(reports):
    for table in [*reports.glob("*/tables/*"), reports / "scorecard.csv"]:
        assert "smoke run" in table.read_text() and "not the paper's method" not in table.read_text(), table


def test_text_that_looks_like_markup_stays_text(reports):
    assert not any(MARKUP in page.read_text() for page in reports.rglob("*.html"))
    assert "'=ok" in (reports / "plant/private/table01_inputs.csv").read_text()
    assert r"\$x\_1\$ \& 100\%" in (reports / "plant/private/table01_inputs.tex").read_text()


def test_the_lidar_case_hands_over_its_objects_and_networks(reports):
    assert len(pd.read_parquet(reports / "lidar-sim/private/generated_test_set.parquet"))
    assert list(reports.glob("lidar-sim/private/*.keras"))
    assert list(reports.glob("lidar-sim/interactive/*.json"))


def test_a_second_run_does_nothing_but_print_each_general_answer(reports):
    again = make(reports)
    assert "started" not in again.stderr
    assert all(CLAIMS[key].question in again.stdout for key in CLAIMS if key.startswith("RQ"))


def test_no_path_of_this_machine_is_published(reports):
    for file in [*reports.glob("*/*.json"), *reports.glob("*/*.md")]:
        assert str(reports) not in file.read_text() and str(ROOT) not in file.read_text(), file


def test_the_summary_notebook_reads_the_reports(reports, tmp_path):
    notebook, parameters = shipped("notebooks") / "summary.ipynb", {"reports": str(reports)}
    executed = papermill.execute_notebook(notebook, tmp_path / "out.ipynb", parameters, progress_bar=False)
    assert "RQ2a" in json.dumps(executed.cells[-3].outputs)


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_a_notebook_has_one_parameters_cell_and_no_outputs(file):
    cells = nbformat.read(file, 4).cells
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in cells) == 1
    assert not any(cell.get("outputs") for cell in cells)

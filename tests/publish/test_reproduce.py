import json
import os
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from filelock import FileLock

from nirvana.data.cases import BUILT_IN
from nirvana.errors import InputError
from nirvana.publish import runner
from nirvana.publish.execute import Progress, run_notebook
from nirvana.publish.site import build_site
from nirvana.publish.summary import headlines
from nirvana.study.claims import CLAIMS, FAILS, HOLDS, UNTESTABLE

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(runner.NOTEBOOK_FOLDER.glob("*.ipynb"))


def make(out):
    return ["make", "-C", str(ROOT), "reproduce", "CASES=satellite lidar-sim", "PROFILE=smoke", f"OUT={out}"]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """A smoke run through Make that was killed twice before it could finish."""
    out, moments = tmp_path_factory.mktemp("reports"), random.Random(0)
    for _ in range(2):
        process = subprocess.Popen(make(out), start_new_session=True)
        time.sleep(moments.uniform(5, 14))
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        assert not (out / "index.html").exists()
    subprocess.run(make(out), check=True)
    return out


def test_every_figure_table_and_claim_of_both_papers_is_made(reports):
    made = {file.name for file in reports.glob("[!.]*/*/*")}
    items = [f"fig{n:02}_" for n in (3, 4, 5, 6, 7, 11, 12, 13, 14)] + [f"table{n:02}_" for n in range(1, 9)]
    items += [f"lidar_fig{n:02}_" for n in (3, 5, 6, 7, 8, 9, 10)] + ["lidar_table02_", "lidar_table03_"]
    for item in items:
        assert {Path(name).suffix for name in made if name.startswith(item)} >= (
            {".png", ".pdf"} if "fig" in item else {".csv", ".tex"}
        ), item
    assert set(pd.read_csv(reports / "scorecard.csv").claim) == set(CLAIMS)


def test_simulated_data_decides_nothing_and_other_data_reproduces_no_number(reports):
    card = pd.read_csv(reports / "scorecard.csv")
    assert set(card.verdict[card.case == "lidar-sim (simulated)"]) == {"not testable here"}
    assert card.published.isna().all()
    assert all("simulated" in table.read_text() for table in reports.glob("lidar-sim/tables/*"))
    assert "lidar-lyft" in (reports / "README.md").read_text().split("Not run here")[1]


def test_the_generated_test_set_stays_within_its_budget(reports):
    objects = pd.read_parquet(reports / "lidar-sim/private/generated_test_set.parquet")
    assert {"object", "label", "prediction_before", "prediction_after", "variance_before", "variance_after"} <= set(
        objects
    )
    assert 0 < objects.noise_norm.max() <= 1.83


def test_a_second_run_does_nothing(reports):
    before = (reports / "index.html").stat().st_mtime_ns
    assert "started" not in subprocess.run(make(reports), check=True, capture_output=True, text=True).stderr
    assert (reports / "index.html").stat().st_mtime_ns == before


def test_a_notebook_run_again_from_an_empty_cache_gives_the_same_tables(reports, tmp_path):
    before = {file: file.read_bytes() for file in reports.glob("satellite/tables/*")}
    (reports / ".work/satellite/rq4_retraining.done").unlink()
    (reports / "satellite/notes.txt").write_text("mine")
    (reports / "index.html").unlink()
    done = subprocess.run(
        make(reports), check=True, capture_output=True, text=True, env=os.environ | {"NIRVANA_CACHE": str(tmp_path)}
    )
    assert done.stderr.count("started") == 1
    assert {file: file.read_bytes() for file in before} == before
    assert (reports / "satellite/notes.txt").read_text() == "mine"


def test_the_site_holds_no_raw_rows(reports, tmp_path):
    build_site(reports, tmp_path / "site")
    assert "input 0" in (reports / "satellite/private/rq1_uncertain_inputs.html").read_text()
    assert (tmp_path / "site/satellite/rq1_uncertain_inputs.html").exists()
    for file in (tmp_path / "site").rglob("*.*"):
        assert "private" not in file.relative_to(tmp_path).parts
        assert b"input 0" not in file.read_bytes()


def test_the_summary_notebook_reads_the_reports(reports, tmp_path):
    executed = run_notebook(runner.NOTEBOOK_FOLDER / "summary.ipynb", tmp_path / "out.ipynb", {"reports": str(reports)})
    assert "RQ2a" in json.dumps(executed.cells[-3].outputs)


def test_a_notebooks_progress_reaches_the_terminal_without_flooding_it(tmp_path, capfd):
    code = "from tqdm import tqdm\nfor _ in tqdm(range(9), 'sweep', mininterval=0): pass"
    notebook = nbformat.read(NOTEBOOKS[1], 4)
    notebook.cells = [nbformat.v4.new_code_cell(code)]
    nbformat.write(notebook, tmp_path / "bar.ipynb")
    progress = Progress("robot: rq3")
    progress.last -= 30
    run_notebook(tmp_path / "bar.ipynb", tmp_path / "out.ipynb", {}, progress)
    assert len(re.findall(r"robot: rq3: sweep, \d of 9\n", capfd.readouterr().err)) == 1


def test_headlines_count_each_verdict_among_the_cases_that_could_test_the_claim():
    verdicts = {
        "RQ2a": [FAILS, FAILS, "inconclusive", UNTESTABLE],
        "RQ2b": [HOLDS, FAILS, FAILS, "inconclusive"],
        "RQ2c": ["inconclusive"] * 4,
        "RQ3": [UNTESTABLE] * 4,
    }
    row = {"variant": "", "held_out": 0, "low": 0, "high": 0}
    cases = [
        {
            "run": {"profile": {"name": "default"}},
            "claims": [row | {"claim": key, "says": key, "verdict": found[case]} for key, found in verdicts.items()],
        }
        for case in range(4)
    ]
    assert headlines(cases) == [
        "Fails on some cases, and holds on none: RQ2a (2 of 3).",
        "Holds on some cases, and fails on others: RQ2b (1 and 2 of 4).",
        "Inconclusive on every case: RQ2c.",
    ]


def test_an_edit_reruns_one_notebook_and_its_failure_leaves_the_report(reports, tmp_path, monkeypatch, capfd):
    for source in NOTEBOOKS:
        notebook = nbformat.read(source, 4)
        if source.name.startswith("rq1"):
            notebook.cells.insert(2, nbformat.v4.new_code_cell("1 / 0"))
        nbformat.write(notebook, tmp_path / source.name)
    monkeypatch.setattr(runner, "NOTEBOOK_FOLDER", tmp_path)
    before = {file: file.read_bytes() for file in reports.glob("[!.]*/**/*.*")}
    with pytest.raises(runner.NotebookFailed):
        runner.reproduce([BUILT_IN["satellite"]], "smoke", reports, 0, None)
    said = capfd.readouterr().err
    assert "Running 1 notebook" in said
    assert "satellite: rq1_uncertain_inputs.ipynb failed in cell 3 (`1 / 0`): ZeroDivisionError" in said
    assert {file: file.read_bytes() for file in before} == before


def test_an_edit_to_prose_keeps_the_experiments_and_one_to_code_does_not(tmp_path):
    notebook, found = nbformat.read(NOTEBOOKS[1], 4), []
    for cell in (
        nbformat.v4.new_markdown_cell("a"),
        nbformat.v4.new_markdown_cell("b"),
        nbformat.v4.new_code_cell("1"),
    ):
        notebook.cells.append(cell)
        nbformat.write(notebook, tmp_path / "edited.ipynb")
        found.append(runner._fingerprints(tmp_path / "edited.ipynb", {}, []))
    assert found[0]["experiments"] == found[1]["experiments"] != found[2]["experiments"]
    assert len({each["fingerprint"] for each in found}) == 3


def test_a_busy_or_foreign_folder_is_refused(tmp_path):
    with FileLock(tmp_path / ".work/lock"), pytest.raises(InputError, match="Another run"):
        runner.reproduce([BUILT_IN["satellite"]], "smoke", tmp_path, 0, None)
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match="left as it is"):
        runner.reproduce([BUILT_IN["satellite"]], "smoke", tmp_path, 0, None)


def test_a_misspelt_parameter_is_an_error(tmp_path):
    with pytest.raises(InputError, match='Did you mean "profile"'):
        run_notebook(NOTEBOOKS[0], tmp_path / "out.ipynb", {"profil": "smoke"})


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_a_notebook_has_one_parameters_cell_and_no_outputs(file):
    cells = nbformat.read(file, 4).cells
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in cells) == 1
    assert not any(cell.get("outputs") for cell in cells)

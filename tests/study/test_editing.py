"""The methods in the notebooks' cells: they are right as shipped, and results follow an edit and say so."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nirvana
from nirvana import Panel, Report, Study, chapter, lidar, protocols, scores
from nirvana.study import loading
from nirvana.study.departures import SHIPPED, parts_of
from nirvana.study.intervals import Estimate
from nirvana_core.errors import InputError
from nirvana_core.models.recipes import RECIPES

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
METHODS = {
    "rq2_validator": "svm_flags",
    "rq3_dropout_rate": "sweep",
    "rq4_retraining": "with_uncertain_picks",
    "lidar2_generating": "perturbed",
    "lidar3_retraining": "retrained",
}


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """edited(name, old, new) is a chapter in which one piece of code was replaced."""
    monkeypatch.syspath_prepend(NOTEBOOKS)

    def edit(name, old="", new=""):
        text, (old, new) = (NOTEBOOKS / f"{name}.ipynb").read_text(), (json.dumps(code)[1:-1] for code in (old, new))
        assert old in text
        (tmp_path / "edited.ipynb").write_text(text.replace(old, new))
        return chapter(str(tmp_path / "edited"))

    return edit


@pytest.mark.parametrize("name", METHODS)
def test_the_shipped_methods_are_those_of_departures_toml(name, edited):
    parts = parts_of(getattr(edited(name), METHODS[name]))
    assert parts == SHIPPED[METHODS[name]], "\n".join(f"{part} = {json.dumps(text)}" for part, text in parts.items())


def test_the_papers_svm_memorises_noise(edited):
    rng, rq2 = np.random.default_rng(0), edited("rq2_validator")
    fitted, fresh = (
        pd.DataFrame({"entropy": rng.random(150), "variance": rng.random(150), "wrong": rng.random(150) < 0.3})
        for _ in "ab"
    )
    svm = rq2.fit_validator(rq2.kernels()["rbf"], fitted, 0)
    assert np.mean((rq2.error_score(svm, fitted) > 0) == fitted.wrong) > 0.95
    assert abs(scores.auroc(fresh.wrong, rq2.error_score(svm, fresh)) - 0.5) < 0.15


def test_equation4_by_hand(edited):
    table = pd.DataFrame({"truth": [0, 1, 0, 1], "prediction": [0, 1, 1, 0], "entropy": [0.1, 0.3, 0.5, 1.0]})
    found = edited("rq3_dropout_rate").equation4(table.assign(wrong=table.truth != table.prediction, confidence=1))
    assert found == pytest.approx({"text": 0.2 + 1.5 + 2, "code": 0.2 + 1 / 0.75 + 2})


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("C = 1000", "C = 0.01", "C = 0.01"),
        ("smote = 0.5", "smote = None", "smote = None"),
        (
            '"linear": SVC(kernel="linear"),',
            '"linear": SVC(kernel="linear"), "sigmoid": SVC(kernel="sigmoid"),',
            "kernels edited",
        ),
    ],
)
def test_an_edit_of_the_svm_changes_table_6_which_says_so(old, new, said, edited, small_study, tmp_path):
    study, tables = small_study(network=None), []
    for rq2 in (edited("rq2_validator", "# of the RBF kernel:", "# a comment is no edit:"), None):
        rq2 = rq2 or edited("rq2_validator", old, new)
        study.use_method(rq2.svm_flags)
        assert study.departures == ([said] if tables else [])
        results = rq2.scores_by_split(study.over(rq2.svm_flags, protocols.PUBLISHED), rq2.kernels())
        tables.append(study.as_in_paper("table6", results, ["protocol"], ["variant", "metric"]))
        assert tables[-1].shape == (1, 4 * len(rq2.kernels()))
    assert not tables[0].equals(tables[1])
    Report(study, tmp_path).table("table06", tables[1], "Table 6.")
    assert f"not the paper's method: {said}" in (tmp_path / "tables/table06.csv").read_text()


def test_a_third_form_of_equation4_reaches_the_panel_which_then_quotes_no_number_of_the_paper(edited, tmp_path):
    rq3 = edited("rq3_dropout_rate", 'FORMS = {"text"', 'FORMS = {"mine": lambda right, wrong, f1: -f1, "text"')
    panel = Panel(profile="smoke")
    assert "mine" in panel.over(rq3.sweep)["rows"]
    report = Report(panel, tmp_path)
    for function in (edited("rq2_validator").svm_flags, edited("rq2_validator", "C = 1000", "C = 1").svm_flags):
        panel.use_method(function)
        report.claim("RQ2a", Estimate(0.6, 0.5, 0.7))
    shipped, changed = (json.loads(line)["record"] for line in (tmp_path / "record.jsonl").read_text().splitlines()[1:])
    assert shipped["paper_prints"] and not changed["paper_prints"]
    assert "not the paper's method: C = 1" in changed["effect"]


def test_the_shipped_layers_are_the_librarys_and_edited_ones_are_what_runs(edited):
    shipped = edited("networks")
    for case, layers, name in (
        ("satellite", shipped.VALIDATOR_PAPER, "table"),
        ("lidar-sim", shipped.LIDAR_PAPER, "dense"),
    ):
        study = Study(case, "smoke", layers=layers)
        assert (study.recipe, study.departures) == (RECIPES[name], [])
    assert Study("satellite", "smoke", rate=0.3).departures == ["dropout rate 0.3"]
    changed = edited("networks", 'Dense(200, "relu")', 'Dense(7, "tanh")')
    study = Study("satellite", "smoke", layers=changed.VALIDATOR_PAPER)
    assert (study.trial().network.layers[2].units, study.departures) == (7, ["another network"])
    asked_for = Study("satellite", "smoke", network={"widths": [100, 200, 100]}, layers=changed.VALIDATOR_PAPER)
    assert asked_for.recipe == RECIPES["table"]
    study = Study("lidar-sim", "smoke", layers=changed.LIDAR_PAPER)
    assert list(lidar.networks(study)) == ["dense", "PointNet"]
    assert study.trial(network="dense").network.layers[3].units == 7


def test_a_notebook_names_the_chapters_for_a_case_of_another_kind(edited):
    with pytest.raises(InputError, match="Open the LIDAR chapters"):
        Study("lidar-sim", "smoke", layers=edited("networks").VALIDATOR_PAPER)


def test_a_table_in_the_projects_root_is_found_from_a_notebook(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    pd.DataFrame({"flow": rng.random(90), "state": rng.choice(["a", "b"], 90)}).to_csv(tmp_path / "p.csv", index=False)
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    assert len(Study("p.csv", "smoke", label="state").data.y) == 90


def test_the_notebooks_search_equals_the_librarys_until_an_objective_is_changed(edited):
    trial = Study("lidar-sim", "smoke").trial(network="dense")

    def noisy(method):
        return nirvana.generate(trial.network, *trial.test.take([0, 1]).xy, 1.83, method)

    for name, search in edited("lidar2_generating").SEARCHES.items():
        np.testing.assert_array_equal(noisy(search), noisy(name))
    changed = edited(
        "lidar2_generating", "[certainty, candidates.budget_spent,", "[-certainty, 1 - candidates.budget_spent,"
    )
    assert (noisy(changed.SEARCHES["nsga2"]) != noisy("nsga2")).any()


def test_the_notebooks_crop_equals_the_librarys(edited):
    study = Study("lidar-sim", "smoke")
    points, boxes = lidar.first_sweep(study)
    crop, objects = (
        edited("lidar1_objects").crop,
        nirvana.read_objects(loading.lidar_folder(study.case, study.sizes.scenes)),
    )
    assert sum(len(inside) for inside in objects.points[: len(boxes)]) > 100
    for box, inside in zip(boxes.box, objects.points, strict=False):
        np.testing.assert_array_equal(crop(points, box), inside)

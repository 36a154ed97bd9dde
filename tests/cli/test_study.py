import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from generated import MARKUP, plant, plant_with_markup

from nirvana.cases import case_named
from nirvana.command import main
from nirvana.publish.notebooks import shipped
from nirvana.study import loading
from nirvana_core.errors import InputError

README = (Path(__file__).parents[2] / "README.md").read_text()


def test_the_readmes_commands(tmp_path, monkeypatch):
    """Of the notebooks it runs only the one that takes the validator's options. The others have tests of their own."""
    monkeypatch.chdir(tmp_path)
    for name, seed in (("plant", 0), ("today", 1)):
        plant_with_markup(600, seed).to_csv(f"{name}.csv", index=False)
    shutil.copytree(shipped("notebooks"), "notebooks", ignore=shutil.ignore_patterns("rq[0134]_*"))
    commands = [shlex.split(line, comments=True) for line in re.findall(r"(?m)^nirvana (.*)", README)]
    commands = {words[0]: words for words in commands}
    check = commands["check"][: commands["check"].index(">")]
    assert main([*commands["fit"], "--profile", "smoke"]) == 0
    assert main(check) == 0
    options = ["--notebooks", "notebooks", "--miss-rate", "0.25", "--confidence", "0.8"]
    assert main([*commands["study"], "--profile", "smoke", *options]) == 0

    study = tmp_path / commands["study"][commands["study"].index("--out") + 1]
    assert main(["check", str(study), "today.csv"]) == 0
    parameters = json.loads((study / "plant/run.json").read_text())["parameters"]
    assert (parameters["rq2_validator"]["miss_rate"], parameters["rq2_validator"]["confidence"]) == (0.25, 0.8)
    front = (study / "README.md").read_text()
    assert front.index("The model is wrong on") < front.index("The papers' claims on your data") < front.index("RQ2a")
    assert main(["update", str(study), "today.csv"]) == 0
    assert "80% confidence" not in (page := (study / "index.html").read_text())
    assert 'href="validator/report.html"' in page
    assert "While labels keep arriving" in (study / "validator/report.html").read_text()
    assert main([*commands["study"], "--profile", "smoke"]) == 1
    assert not any(MARKUP in page.read_text() for page in study.rglob("*.html"))


def test_a_study_finds_a_file_in_its_way_before_it_trains(tmp_path, capsys):
    plant(600).to_csv(tmp_path / "plant.csv", index=False)
    (tmp_path / "summary.json").write_text("{}")
    assert main(["study", str(tmp_path / "plant.csv"), "--label", "state", "--out", str(tmp_path)]) == 1
    assert "summary.json" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["plant.csv", "summary.json"]


def test_the_readmes_python_runs(tmp_path):
    code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", README))
    assert (
        "p_wrong"
        in subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    )


def test_a_regression_from_a_case_file_goes_through_every_notebook(tmp_path):
    plant(600).to_csv(tmp_path / "pump.csv", index=False)
    (tmp_path / "pump.toml").write_text('data = ["*.csv"]\nlabel = "strain"\ndrop = ["state"]\n')
    options = ["--cases", str(tmp_path / "pump.toml"), "--profile", "smoke", "--out", str(tmp_path / "out")]
    assert main(["reproduce", *options]) == 0
    card = pd.read_csv(tmp_path / "out/scorecard.csv")
    assert set(card.verdict) == {"not testable here"}
    assert card.held_out.notna().any()


def test_a_table_on_which_the_network_makes_no_error_gives_no_verdict(tmp_path):
    state = np.random.default_rng(0).integers(2, size=400)
    readings = np.random.default_rng(1).uniform(1, 3, size=(400, 8)) * (2 * state - 1)[:, None]
    pd.DataFrame(readings).add_prefix("s").assign(state=state).to_csv(tmp_path / "easy.csv", index=False)
    (tmp_path / "easy.toml").write_text('data = ["easy.csv"]\nlabel = "state"\nnetwork = { batch = 8 }\n')
    options = ["--cases", str(tmp_path / "easy.toml"), "--profile", "smoke"]
    assert main(["reproduce", *options, "--out", str(tmp_path / "out")]) == 0
    assert set(pd.read_csv(tmp_path / "out/scorecard.csv").reason.str.split(";").str[0]) == {"too few errors"}


def test_a_misspelt_key_in_a_case_file_is_an_error(tmp_path):
    (tmp_path / "case.toml").write_text('data = ["a.csv"]\nlable = "state"\n')
    with pytest.raises(InputError, match='Did you mean "label"'):
        case_named(str(tmp_path / "case.toml"))


@pytest.mark.parametrize(("name", "shape", "classes"), [("satellite", (6435, 36), 6), ("power-plant", (9568, 4), 0)])
def test_bundled_cases_have_their_documented_size(name, shape, classes):
    data = loading.load(case_named(name))
    assert (data.X.shape, len(data.classes)) == (shape, classes)

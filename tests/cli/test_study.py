import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from generated import plant

from nirvana.cli import main
from nirvana.data import datasets
from nirvana.data.cases import case_named
from nirvana.errors import InputError

README = (Path(__file__).parents[2] / "README.md").read_text()
MARKUP = "<script>$x_1$ & 100%"


def test_the_readmes_commands_and_text_that_looks_like_markup(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, seed in (("plant", 0), ("today", 1)):
        plant(600, seed).drop(columns="strain").replace({"fault": MARKUP, "ok": "=ok"}).to_csv(
            f"{name}.csv", index=False
        )
    commands = [shlex.split(line, comments=True) for line in re.findall(r"(?m)^nirvana (.*)", README)]
    assert {words[0] for words in commands} == {"fit", "check", "study"}
    for words in commands:
        words = words[: words.index(">")] if ">" in words else [*words, "--profile", "smoke"]
        assert main(words) == 0
    study = tmp_path / next(words[-1] for words in commands if words[0] == "study")
    assert main(["check", str(study), "today.csv"]) == 0
    assert not any("<script>" in page.read_text() for page in study.glob("[!.]*/**/*.html"))
    assert "'=ok" in (study / "plant/private/table01_inputs.csv").read_text()
    assert r"\$x\_1\$ \& 100\%" in (study / "plant/private/table01_inputs.tex").read_text()


def test_the_readmes_python_runs(tmp_path):
    code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", README))
    assert (
        "p_wrong"
        in subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    )


def test_a_regression_from_a_case_file_goes_through_every_notebook(tmp_path):
    plant(600).to_csv(tmp_path / "pump.csv", index=False)
    (tmp_path / "pump.toml").write_text('data = ["*.csv"]\nlabel = "strain"\ndrop = ["state"]\n')
    assert (
        main(
            [
                "reproduce",
                "--cases",
                str(tmp_path / "pump.toml"),
                "--profile",
                "smoke",
                "--out",
                str(tmp_path / "out dir"),
            ]
        )
        == 0
    )
    card = pd.read_csv(tmp_path / "out dir/scorecard.csv").set_index("claim")
    assert card.verdict["RQ0c"] == "not testable here"
    assert card.held_out.notna().all()


def test_a_misspelt_key_in_a_case_file_is_an_error(tmp_path):
    (tmp_path / "case.toml").write_text('data = ["a.csv"]\nlable = "state"\n')
    with pytest.raises(InputError, match='Did you mean "label"'):
        case_named(str(tmp_path / "case.toml"))


@pytest.mark.parametrize(("name", "shape", "classes"), [("satellite", (6435, 36), 6), ("power-plant", (9568, 4), 0)])
def test_bundled_cases_have_their_documented_size(name, shape, classes):
    data = datasets.load(case_named(name))
    assert (data.X.shape, len(data.classes)) == (shape, classes)

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

from nirvana.command import main
from nirvana.publish import answers, runner
from nirvana.publish.results import read_results
from nirvana_core.storage import checksums

ROOT = Path(__file__).parents[2]
TABLE = "report.table({!r}, pd.DataFrame({{'x': [{}]}}), 'A table.')"
CLAIM = "report.claim('RQ2a', Estimate({0}, {0} - 0.01, {0} + 0.01, evidence='some rows'))"


def results(workbook):
    return {name: digest for name, digest in checksums(workbook.out).items() if not name.startswith(".")}


def test_only_what_an_edit_reaches_is_run_again(workbook, capfd):
    (workbook.notebooks / "helper.py").write_text("from deeper import VALUE")
    (workbook.notebooks / "deeper.py").write_text("VALUE = 1")
    workbook.write("uses_module", "import helper", TABLE.format("a", "helper.VALUE"))
    workbook.write("uses_notebook", "source = 'library'")
    workbook.write("library", "x = 1", cases=[])

    def started():
        assert workbook.run() == 0
        return sorted(line.split()[1] for line in capfd.readouterr().err.splitlines() if line.endswith("started"))

    assert started() == ["uses_module", "uses_notebook"]
    before = (workbook.out / "README.md").stat().st_mtime_ns
    assert started() == []
    assert (workbook.out / "README.md").stat().st_mtime_ns == before
    (workbook.notebooks / "deeper.py").write_text("VALUE = 22")
    assert started() == ["uses_module"]
    assert pd.read_csv(workbook.out / "satellite/tables/a.csv").x.tolist() == [22]
    workbook.write("library", "x = 2", cases=[])
    assert started() == ["uses_notebook"]
    (workbook.notebooks / "uses_module.ipynb").unlink()
    assert started() == []
    assert not [name for name in results(workbook) if "uses_module" in name or "tables/a" in name]


def test_run_json_and_the_page_give_the_parameters_that_ran(workbook):
    for name, rate in (("first", None), ("saved", 0.3), ("third", None)):
        workbook.write(name, parameters=f'case = "robot"\nprofile = "paper"\nseed = 0\nrate = {rate}\nout = None')
    assert workbook.run("power-plant", "--seed", "7") == 0
    run = json.loads(workbook.read("power-plant/run.json"))
    assert run["parameters"]["saved"] == {"case": "power-plant", "profile": "default", "seed": 7, "rate": 0.3}
    assert (run["run"]["rate"], run["exceptions"]) == (None, {"saved": {"rate": 0.3}})
    page = workbook.read("power-plant/saved.md")
    assert "case = 'power-plant'" in page and "rate = 0.3" in page and '"robot"' not in page


def test_a_saved_seed_stays_and_a_notebook_runs_by_its_name(workbook):
    parameters = 'case = "robot"\nprofile = "paper"\nseed = 3\nrate = None\nout = None'
    workbook.write("my {chapter} #1: $5", "report.say(f'The seed is {seed}.')", parameters=parameters)
    for name in ("Untitled", "Untitled1", "lidar4_mine"):
        workbook.write(name, "1 / 0")
    assert workbook.run() == 0
    assert "The seed is 3." in workbook.read("satellite/my {chapter} #1: $5.md")


def test_a_copied_chapter_is_refused_before_anything_runs(workbook, capfd):
    for name in ("first", "first-Copy1"):
        workbook.write(name, TABLE.format("a", 1))
    assert workbook.run() == 1
    said = capfd.readouterr().err
    assert "needs a name of its own" in said and "started" not in said


def test_make_shows_a_papermill_call_for_each_job_that_is_out_of_date(workbook):
    def make(*flags):
        environment = [f"VENV={sys.prefix}", f"--old-file={sys.prefix}/.installed", "CASES=satellite power-plant"]
        folders = [f"NOTEBOOKS={workbook.notebooks}", f"OUT={workbook.out}"]
        command = ["make", *flags, "reproduce", *environment, *folders]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        calls = [line.split()[1].split("/")[0] for line in done.stdout.splitlines() if line.startswith("papermill")]
        return sorted(calls), done.returncode, done.stderr

    workbook.write("first", TABLE.format("a", 1))
    workbook.write("second", "1 / 0", parameters="")
    assert make("-n")[0] == ["power-plant.first", "power-plant.second", "satellite.first", "satellite.second"]
    assert results(workbook) == {}
    _, failed, said = make()
    assert failed and "second.ipynb failed in the cell that starts `1 / 0`" in said
    workbook.write("second", "1 / 1", parameters="")
    assert make("-n")[0] == ["power-plant.second", "satellite.second"]
    assert workbook.run("satellite", "power-plant") == 0  # the command goes on from the same plan
    assert make("-n")[:2] == ([], 0)


def test_an_option_goes_only_to_the_notebooks_that_declare_it(workbook):
    workbook.write(
        "declares", "assert miss_rate == 0.2", parameters="case = profile = seed = rate = out = miss_rate = 0"
    )
    workbook.write("has_no_parameters", "assert 'miss_rate' not in dir()", parameters="")
    options = {"profile": "default", "seed": 0, "miss_rate": 0.2}
    runner.reproduce([runner.BUILT_IN["satellite"]], workbook.out, options, workbook.notebooks)
    assert json.loads(workbook.read("satellite/run.json"))["parameters"] == {
        "declares": {"case": "satellite", "rate": 0} | options,
        "has_no_parameters": {},
    }


def test_a_notebook_that_goes_wrong_is_named_and_changes_no_result(workbook, capfd):
    messages = {
        f"if True: {TABLE.format('a', 2)}": "Both first.ipynb and second.ipynb write tables/a.csv",
        CLAIM.format(0.99): "Both first.ipynb and second.ipynb write the verdict on RQ2a",
        "1 / 0": "satellite: second.ipynb failed in the cell that starts `1 / 0`: ZeroDivisionError",
        "import os; os._exit(1)": "its kernel died",
    }
    workbook.write("first", TABLE.format("a", 1), CLAIM.format(0.5))
    assert workbook.run() == 0
    before = results(workbook)
    for code, message in messages.items():
        workbook.write("second", code)
        assert workbook.run() == 1
        assert message in capfd.readouterr().err
        assert results(workbook) == before


@pytest.mark.parametrize(
    "name", ["README.md", "summary.json", "scorecard.csv", "index.html", "satellite", "satellite/run.json"]
)
def test_a_users_file_in_the_way_is_found_before_any_notebook_runs(workbook, capfd, name):
    workbook.write("first")
    (workbook.out / name).parent.mkdir(parents=True)
    (workbook.out / name).write_text('{"ran": "mine"}')
    assert workbook.run() == 1
    said = capfd.readouterr().err
    assert "left as it is" in said and "started" not in said
    assert list(results(workbook)) == [name]


def test_a_clones_reports_are_replaced_but_not_what_the_user_added_or_edited(workbook, capfd):
    workbook.write("first", TABLE.format("a", "seed"))
    assert workbook.run() == 0
    shutil.rmtree(workbook.out / ".nirvana")  # git keeps none of it
    (workbook.out / "satellite/tables/notes.txt").write_text("mine")
    assert workbook.run("satellite", "--seed", "1") == 0
    assert workbook.read("satellite/tables/a.csv").endswith(",1\n")
    (workbook.out / "satellite/tables/a.csv").write_text("edited")
    assert workbook.run("satellite", "--seed", "2") == 1
    assert (workbook.read("satellite/tables/a.csv"), workbook.read("satellite/tables/notes.txt")) == ("edited", "mine")


def test_a_rerun_is_compared_with_the_committed_result_and_a_smoke_run_counts_for_nothing(workbook, capfd):
    members = "settings['members'] = [dict(name=n, group='', rows=1, classes=2) for n in range(5 - seed)]"
    workbook.write("panel", members, CLAIM.format("[0.5, 0.95, 0.95][seed]"), cases=["panel"])
    workbook.write("chapter", CLAIM.format(0.97))
    assert workbook.run("panel", "satellite") == 0
    assert "    No. " in capfd.readouterr().out
    assert main(["accept", "--reports", str(workbook.out)]) == 0
    assert "These are the committed results" in workbook.read("README.md")
    assert "**the committed result**" in workbook.read("panel/panel.md")

    assert workbook.run("panel", "--seed", "1") == 0
    for text in (capfd.readouterr().out, workbook.read("README.md")):
        assert "0 of 1 verdicts match" in text and 'went from "does not hold" to "holds"' in text
        assert "Your panel had 4 data sets, and the committed one has 5." in text
    assert "your own rerun" in workbook.read("panel/panel.md")
    assert "**the committed result**" in workbook.read("satellite/chapter.md")

    assert workbook.run("panel", "--seed", "2", "--profile", "smoke") == 0
    assert "    No. " in capfd.readouterr().out
    assert "**Yes." not in workbook.read("README.md")
    assert main(["accept", "--reports", str(workbook.out)]) == 1


def test_a_table_can_be_a_case_and_a_smoke_run_has_its_own_folder(workbook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plant.csv").write_text("x,state\n1,a\n")
    workbook.write("first", "assert pd.read_csv(found.paths[0])[found.label].tolist() == ['a']")
    options = ["--cases", "plant.csv", "--label", "state", "--profile", "smoke", "--notebooks", "my notebooks"]
    assert main(["reproduce", *options]) == 0
    assert not Path("reports").exists()
    assert str(tmp_path) not in Path("reports-smoke/plant/run.json").read_text()


def test_a_module_beside_a_case_file_imports_and_its_edits_are_noticed(workbook, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "pump.csv").write_text("x,state\n1,a\n")
    (tmp_path / "pump.toml").write_text('data = ["pump.csv"]\nlabel = "state"\n[network]\nbuild = "nets:build"')
    workbook.write("first", "import pkgutil", "report.say(pkgutil.resolve_name(found.network['build']))")
    for text in ("narrow", "rather wide"):
        (tmp_path / "nets.py").write_text(f"build = {text!r}")
        assert workbook.run(str(tmp_path / "pump.toml")) == 0
        assert text in workbook.read("pump/first.md")


def test_make_keeps_spaces_and_sends_a_smoke_run_to_its_own_folder(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nirvana").write_text('#!/bin/sh\nprintf "%s\\n" "$NIRVANA_DATA" "$@"')
    (tmp_path / "bin/nirvana").chmod(0o755)
    options = [f"VENV={tmp_path}", f"--old-file={tmp_path}/.installed", "PROFILE=smoke", "LABEL=pump's state"]
    environment = os.environ | {"NIRVANA_DATA": "my data", "MAKEFLAGS": ""}
    environment.pop("OUT", None)
    environment.pop("MAKELEVEL", None)  # or under `make test`, Make would announce its folder
    words = subprocess.check_output(["make", "reproduce", *options], cwd=ROOT, env=environment, text=True).splitlines()
    assert words[0] == f"{ROOT}/my data"
    assert {"reports-smoke", "--label=pump's state"} <= set(words)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_long_cell_shows_progress_holds_the_lock_and_ends_with_the_command(workbook, capfd, stop):
    count = "open(os.environ['NIRVANA_PROGRESS'], 'a').write(f'sweep: 0 of {os.getpid()}\\n')"
    workbook.write("slow", f"import os, time\n{count}\ntime.sleep(600)")
    with subprocess.Popen(
        [sys.executable, "-m", "nirvana", *workbook.command("satellite")],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as command:
        line = next(line for line in command.stderr if "satellite: slow: sweep: 0 of" in line)
        kernel = psutil.Process(int(line.split()[-1]))
        assert workbook.run() == 1
        assert "Another run" in capfd.readouterr().err
        command.send_signal(stop)
        assert command.wait(60) == (130 if stop == signal.SIGINT else -stop)
    for _ in range(600):
        if not kernel.is_running() or kernel.status() == psutil.STATUS_ZOMBIE:
            break
        time.sleep(0.1)
    else:
        pytest.fail("The kernel is still running.")
    assert results(workbook) == {}


def test_a_run_with_nothing_to_do_imports_no_heavy_library(workbook):
    workbook.write("first", CLAIM.format(0.5))
    assert workbook.run() == 0
    command = [sys.executable, "-X", "importtime", "-m", "nirvana", *workbook.command("satellite")]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "RQ2a" in done.stdout
    assert not {"numpy", "pandas", "papermill", "sphinx"} & set(done.stderr.split())


def test_offline_a_bare_run_has_the_panel_and_the_next_one_tries_no_download(workbook):
    workbook.write("panel", CLAIM.format(0.5), cases=["panel"])
    command = workbook.command()[:-1]
    assert main(command) == 0
    assert pd.read_csv(workbook.out / "scorecard.csv").case.tolist() == ["panel"]
    tried = len(workbook.downloads)
    assert main(command) == 0
    assert len(workbook.downloads) == tried > 0
    assert workbook.run("panel", "robot") == 1


def test_copied_notebooks_are_never_overwritten(tmp_path):
    assert main(["notebooks", str(tmp_path)]) == 0
    (tmp_path / "start.ipynb").write_text("edited")
    assert main(["notebooks", str(tmp_path)]) == 1
    assert (tmp_path / "start.ipynb").read_text() == "edited"


def test_a_general_answer_says_where_the_papers_own_data_gives_the_opposite(workbook):
    workbook.write("panel", CLAIM.format(0.5), cases=["panel"])
    workbook.write("chapter", CLAIM.format(0.97))
    assert workbook.run("panel", "satellite") == 0
    cases = read_results(workbook.out)
    general = answers.general_answers(cases)[0]
    assert answers.exceptions(general, cases) == []
    cases[1].kind = "paper's data"
    assert answers.exceptions(general, cases) == ["On satellite, which is the paper's own data, the answer is yes."]

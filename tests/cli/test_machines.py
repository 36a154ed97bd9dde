"""The default of `fit` on a log of three machines, through to a stream."""

import io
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
from generated_logs import SENSORS, readings

import nirvana
from nirvana.command import main
from nirvana_core.data.datasets import load
from nirvana_core.data.sources import Source
from nirvana_core.errors import InputError

TIMES = pd.date_range("2024-01-01", periods=1500, freq="min")
BLOCKS = pd.concat(
    [readings(1500, number, slow=True).drop(columns="strain").assign(pump=number, time=TIMES) for number in (1, 2, 3)],
    ignore_index=True,
)
PAST = BLOCKS[BLOCKS.time < TIMES[1000]]
NEW = BLOCKS[BLOCKS.time >= TIMES[1000]].reset_index(drop=True)
ADDED = ["prediction", "p_wrong", "flagged", "reason"]


def table(text, **options):
    return pd.read_csv(io.StringIO(text), **options).fillna({"reason": ""})


def interleaved(rows):
    return rows.sort_values("time", kind="stable")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machines") / "it's `here`"
    folder.mkdir()
    PAST.to_csv(folder / "past.csv", index=False)
    assert main(["fit", str(folder / "past.csv"), "--label", "state", "--out", str(folder / "v")]) == 0
    return folder / "v"


@pytest.mark.parametrize("order", [interleaved, lambda rows: rows], ids=["interleaved", "blocks"])
@pytest.mark.parametrize("options", [{}, {"time": "time", "group": "pump"}], ids=["found", "named"])
def test_the_machines_number_is_no_sensor(order, options, tmp_path):
    order(PAST).to_csv(tmp_path / "log.csv", index=False)
    data = load(Source(data=[str(tmp_path / "log.csv")], label="state", **options))
    assert (data.group_column, data.schema.columns, data.ordered) == ("pump", SENSORS, True)
    assert (np.diff(data.times) >= 0).all()


def test_an_hour_beside_a_date_names_no_machine(tmp_path):
    rows = readings(1200, slow=True).assign(date=TIMES[0] + pd.to_timedelta(np.arange(1200) // 24, "D"))
    rows.assign(hour=np.arange(1200) % 24).to_csv(tmp_path / "log.csv", index=False)
    assert "hour" in load(Source(data=[str(tmp_path / "log.csv")], label="state")).schema.columns


def test_each_machine_gets_the_verdicts_that_it_would_get_alone(fitted, run):
    validator = nirvana.load(fitted)
    alone = pd.concat([validator.explain(rows) for _, rows in NEW.groupby("pump")])[ADDED]
    for rows in (NEW, interleaved(NEW)):
        found = table(run("check", fitted, "new.csv", new=rows)[1]).set_axis(rows.index).sort_index()
        pd.testing.assert_frame_equal(found[ADDED], alone, atol=1e-5, check_dtype=False)
    monitor, first = validator.monitor(), interleaved(NEW)[:30]
    single = [monitor.check(row[SENSORS], group=float(row.pump)).p_wrong for _, row in first.iterrows()]
    np.testing.assert_allclose(single, alone.p_wrong[first.index], atol=1e-6)
    with pytest.raises(InputError, match='the column "pump" or groups='):
        validator.check(NEW[SENSORS])


def test_a_frozen_sensor_and_drift_are_found_on_their_own_machine(fitted, run):
    rows = NEW.assign(heat=NEW.heat.mask(NEW.pump == 2, 0.25), level=NEW.level + 2 * (NEW.pump == 3))
    _, out, err = run("check", fitted, "new.csv", new=interleaved(rows))
    assert table(out).query("reason == 'stuck sensor: heat'").pump.value_counts().to_dict() == {2: 495}
    assert 'The sensor "heat" of machine "2" is stuck in 495 of its rows' in err
    assert 'machine "3" have drifted from the calibration rows, most in level' in err
    assert 'machine "1"' not in err


def test_python_takes_the_machines_as_groups():
    rows, new = interleaved(PAST).set_index("time"), NEW.assign(heat=NEW.heat.mask(NEW.pump == 2, 0.25))
    validator = nirvana.Validator("trees").fit(rows[SENSORS][:1800], rows.state[:1800], rows.pump[:1800])
    validator.calibrate(rows[SENSORS][1800:], rows.state[1800:], rows.pump[1800:])
    found = validator.explain(new[SENSORS], groups=new.pump)
    assert (found.reason == "stuck sensor: heat").sum() == 495
    validator.update(new[SENSORS], new.state, found.flagged, groups=new.pump)
    assert 'At the last update: The sensor "heat" of machine "2"' in validator.report()


def test_update_counts_each_machines_errors_as_they_were_predicted(fitted, run, tmp_path):
    folder = shutil.copytree(fitted, tmp_path / "v")
    parts = NEW[NEW.time < TIMES[1250]], NEW[NEW.time >= TIMES[1250]]
    early, late = (table(run("check", folder, "new.csv", new=part)[1]) for part in parts)
    assert "Keep that column" in run("update", folder, "bare.csv", bare=early.drop(columns="prediction"))[2]
    run("update", folder, "early.csv", early=early)
    promise, both = run("update", folder, "late.csv", late=late)[1], pd.concat([early, late])
    wrong = both.prediction != both.state
    assert f"So far {(wrong & ~both.flagged).sum()} of {wrong.sum()} did" in promise
    report = (folder / "report.md").read_text()
    assert "from 2024-01-01 20:50 to 2024-01-02 00:59" in report
    for pump, rows in late.groupby("pump"):
        assert re.search(rf"\| {pump} +\| +250 \| +{(rows.prediction != rows.state).mean():.1%} \|", report)


def test_a_machine_is_known_after_a_spreadsheet_has_dropped_its_leading_zero(run):
    past, new = (rows.assign(pump="0" + rows.pump.astype(str)) for rows in (PAST, NEW))
    run("fit", "past.csv", "--label", "state", "--out", "v", past=past)
    checked = table(run("check", "v", "new.csv", new=new)[1], dtype={"pump": str})
    _, out, err = run("check", "v", "new.csv", new=NEW)
    pd.testing.assert_frame_equal(table(out)[ADDED], checked[ADDED])
    assert "New machines" not in err
    assert 'such as "7"' in run("check", "v", "new.csv", new=NEW.replace({"pump": {3: 7}}))[2]
    run("update", "v", "saved.csv", saved=table(out))
    run("update", "v", "checked.csv", checked=checked)
    assert nirvana.load("v").calibration_.policy.updates == 1


def test_the_page_shows_a_whole_period_whose_flagged_rows_were_labelled_first(fitted, run, tmp_path):
    folder = shutil.copytree(fitted, tmp_path / "v")
    checked = table(run("check", folder, "new.csv", new=NEW)[1])
    run("update", folder, "first.csv", first=checked[checked.flagged])
    run("update", folder, "rest.csv", rest=checked[~checked.flagged])
    shown = re.search(r"of the latest ([\d,]+)", nirvana.load(folder).report())[1]
    assert int(shown.replace(",", "")) > 0.95 * len(NEW)


def test_a_file_that_comes_again_from_its_start_gets_the_same_verdicts(fitted, run):
    rows, history = interleaved(NEW), ("--history", "history.json")
    expected = table(run("check", fitted, "new.csv", new=rows[:900])[1])[ADDED][300:].reset_index(drop=True)
    run("check", fitted, "yesterday.csv", *history, yesterday=rows[:300])
    run("check", fitted, "today.csv", *history, today=rows[300:600])
    again = table(run("check", fitted, "today.csv", *history, today=rows[300:900])[1])
    pd.testing.assert_frame_equal(again[ADDED], expected, atol=1e-5)


def test_a_history_that_does_not_say_where_its_run_began_still_serves(fitted, run):
    rows, file = interleaved(NEW), Path("history.json")
    expected = table(run("check", fitted, "new.csv", new=rows[:60])[1])[ADDED][30:].reset_index(drop=True)
    run("check", fitted, "first.csv", "--history", file, first=rows[:30])
    file.write_text(json.dumps({key: part for key, part in json.loads(file.read_text()).items() if key != "start"}))
    found = table(run("check", fitted, "next.csv", "--history", file, next=rows[30:60])[1])
    pd.testing.assert_frame_equal(found[ADDED], expected, atol=1e-5)


def test_the_pages_commands_run_as_printed(fitted, run):
    report = (fitted / "report.md").read_text()
    assert report.startswith('# Validator of "state" in past.csv')
    commands = re.findall("^nirvana (check .*)", report, re.MULTILINE)
    shares = [table(run(*shlex.split(command))[1]).flagged.mean() for command in (commands[0], commands[-1])]
    assert shares[0] > shares[1]
    assert table(run("check", "--miss-rate", "40%", fitted, fitted.parent / "past.csv")[1]).flagged.mean() == shares[1]


def test_an_error_rate_is_an_estimate_that_updates_keep_current(run):
    options = "--label", "state", "--error-rate", "3%", "--out", "v"
    assert "A log gets an estimate" in run("fit", "past.csv", *options, past=PAST)[1]
    checked = table(run("check", "v", "new.csv", new=NEW)[1])
    passed = (checked.prediction != checked.state)[~checked.flagged]
    assert passed.mean() < 0.04
    assert f"{passed.sum()} of {len(passed):,} unflagged rows" in run("update", "v", "done.csv", done=checked)[1]


def test_a_stream_answers_each_row_before_the_next_and_goes_on_after_a_restart(fitted, run, tmp_path):
    rows = interleaved(NEW)[:90]
    expected = table(run("check", fitted, "new.csv", new=rows)[1])
    header, *lines = rows.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n").splitlines(keepends=True)
    command = [sys.executable, "-m", "nirvana", "check", fitted, "-", "--history", tmp_path / "history.json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        process.stdin.write(header + lines[0])
        answers = [process.stdout.readline(), process.stdout.readline()]
        for line in lines[1:30]:
            process.stdin.write(line)
            answers.append(process.stdout.readline())
        process.kill()
    program = "import sys; from nirvana.command import main; main(sys.argv[1:]); assert 'keras' not in sys.modules"
    rest = header + "".join(lines[30:]) + ";;;;;\n0,5;cut off"
    done = subprocess.run(
        [sys.executable, "-c", program, *command[3:]], input=rest, capture_output=True, text=True, check=True
    )
    found = pd.concat([table("".join(answers)), table(done.stdout)], ignore_index=True)
    pd.testing.assert_frame_equal(found[ADDED][:90], expected[ADDED], atol=1e-5)
    assert (len(found), found.flagged[90]) == (91, True)
    assert "Data row 61 has 2 of 6 cells" in done.stderr


@pytest.mark.parametrize("first", ["state", "supplier"])
def test_a_class_or_category_called_average_makes_no_row_of_totals(run, monkeypatch, first):
    rows = readings(400).drop(columns="strain").replace({"state": {"fault": "average"}})
    rows["supplier"] = np.where(rows.state == "average", "Total", "Shell")
    rows = rows[[first, *rows.columns.drop(first)]]
    totals = pd.DataFrame([{first: "Sum", "flow": 9}])
    past = pd.concat([rows, totals])
    assert (
        "1 row of totals"
        in run("fit", "past.csv", "--label", "state", "--keep", "supplier", "--out", "v", past=past)[2]
    )
    new = pd.concat([rows[rows.state == "ok"][:5], rows[rows.state == "average"][:1]])
    assert len(table(run("check", "v", "new.csv", new=pd.concat([new, totals]))[1])) == 6
    assert len(table(run("check", "v", "new.csv", new=new)[1])) == 6
    with Path("new.csv").open() as lines:
        monkeypatch.setattr(sys, "stdin", lines)
        assert len(table(run("check", "v", "-")[1])) == 6


def test_a_stream_has_no_last_row_of_totals(fitted, run, monkeypatch):
    rows = NEW[:5].assign(note=["", "", "", "", "sum"])[["note", *NEW.columns]]
    assert len(table(run("check", fitted, "new.csv", new=rows)[1])) == 4
    with Path("new.csv").open() as lines:
        monkeypatch.setattr(sys, "stdin", lines)
        assert len(table(run("check", fitted, "-")[1])) == 5


def test_groups_or_copies_in_one_file_are_no_machines_of_the_other_files_log(run):
    log, rows = readings(400, slow=True).drop(columns="strain"), readings(400, 1).drop(columns="strain")
    pairs = [(log, pd.concat([rows, rows[:100]])), (rows.assign(patient_id=np.arange(400) % 40), log)]
    for data, later in pairs:
        options = "--label", "state", "--calibration", "later.csv", "--out", "v"
        assert run("fit", "data.csv", *options, data=data, later=later)[0] == 0
        assert run("check", "v", "later.csv")[0] == 0

"""`fit`, `check` and `update` on a log that comes with another system's predictions, so no network is trained."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from generated_logs import readings

import nirvana
from nirvana.command import main
from nirvana_core.commands import new_rows
from nirvana_core.data.tables import files

LOG = readings(2000, slow=True).drop(columns="strain")
LOG = LOG.assign(
    time=pd.date_range("2024-01-01", periods=2000, freq="min").strftime("%d.%m.%Y %H:%M"),
    state=(LOG.state == "fault").astype(int),
    prediction=(LOG.flow > 0.6).astype(int),
    valve=np.where(np.arange(2000) // 7 % 2, "-open", "shut"),
)
NEW = LOG[1400:]
FIT = ["--label", "state", "--predictions", "prediction"]


def table(text):
    return pd.read_csv(io.StringIO(text)).fillna({"reason": ""})


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    LOG[:1400].to_csv(folder / "log.csv", index=False)
    assert main(["fit", "--miss-rate", "0.2", "1=0.05", str(folder / "log.csv"), *FIT, "--out", str(folder / "v")]) == 0
    return folder / "v"


@pytest.fixture
def folder(fitted, tmp_path):
    return shutil.copytree(fitted, tmp_path / "v")


def test_python_speaks_in_the_labels_own_type(fitted):
    validator = nirvana.load(fitted)
    assert (validator.check(NEW).prediction == NEW.prediction).all()
    assert [target.miss_rate for target in validator.calibration_.policy.targets] == [0.2, 0.05]
    assert list(validator.promise_.by_class) == [1]


def test_chunks_row_order_and_a_monitor_all_give_the_same_verdicts(fitted, run, monkeypatch):
    validator = nirvana.load(fitted)
    expected = validator.explain(NEW).reset_index(drop=True)
    monitor = validator.monitor()
    single = pd.DataFrame([monitor.check(row) for row in NEW[:40].to_dict("records")])
    pd.testing.assert_frame_equal(single, expected[:40], check_dtype=False)

    def in_small_chunks(*args):
        for chunk in files.read_chunks(*args):
            yield from (chunk[start : start + 170] for start in range(0, len(chunk), 170))

    monkeypatch.setattr(new_rows, "read_chunks", in_small_chunks)
    monkeypatch.setattr(new_rows, "ROWS_A_BATCH", 130)
    for order in (np.arange(600), np.arange(600)[::-1], np.random.default_rng(0).permutation(600)):
        found = table(run("check", fitted, "new.csv", new=NEW.iloc[order])[1])
        assert list(found.time) == list(NEW.time.iloc[order])
        pd.testing.assert_frame_equal(
            found[list(expected)].set_axis(order), expected.loc[order], atol=1e-5, check_dtype=False
        )


@pytest.mark.parametrize(("reading", "reason"), [(0, "stuck sensor: heat"), (np.nan, "missing value in heat")])
def test_a_dead_sensor_is_named_and_fails_the_gate(fitted, run, reading, reason):
    status, out, err = run("check", fitted, "dead.csv", "--fail-on-drift", dead=NEW.assign(heat=reading))
    assert (status, set(table(out).reason[5:])) == (3, {reason})
    assert '"heat"' in err


def test_check_moves_along_the_curve(fitted, run):
    options = ["--flag-share", 0.1], [], ["--miss-rate", 0.01], ["--flag-share", 0.95]
    shares = [table(run("check", fitted, "new.csv", *words, new=NEW)[1]).flagged.mean() for words in options]
    assert shares[0] < shares[1] <= shares[2] < shares[3]
    assert (shares[0], shares[3]) == (0.1, 0.95)


def test_update_takes_checks_own_output_with_the_flags_given_then(folder, run):
    out = run("check", folder, "new.csv", "--sort", "--flag-share", 0.01, new=NEW)[1]
    checked = table(out)
    wrong = checked.prediction != checked.state
    status, promise, _ = run("update", folder, "checked.csv", checked=checked)
    assert status == 0
    assert f"So far {(wrong & ~checked.flagged).sum()} of {wrong.sum()} did" in promise

    in_python = nirvana.load(folder.parent / "v")
    assert not in_python.calibration_.policy.record.unusual[-600:].any()
    np.testing.assert_array_equal(in_python.calibration_.policy.record.truth[-600:], NEW.state)


def test_rows_are_learnt_once_however_often_they_are_given(folder, run):
    partly = NEW.assign(state=NEW.state.where(NEW.index % 2 == 0))
    assert "learnt from 300 labelled rows" in run("update", folder, "partly.csv", partly=partly)[2]
    err = run("update", folder, "all.csv", all=LOG[1000:])[2]
    assert "passed over 700 rows" in err
    assert "learnt from 300 labelled rows" in err
    before = (folder / "arrays.npz").read_bytes()
    assert run("update", folder, "all.csv")[0] == 0
    assert (folder / "arrays.npz").read_bytes() == before
    assert "has no labels" in run("update", folder, "bare.csv", bare=NEW.drop(columns="state"))[2]


def test_fit_shows_what_it_took_each_column_for_and_keep_overrides_it(run):
    rows = LOG[:200].assign(row=np.arange(200))
    lines = run("fit", "log.csv", *FIT, "--out", "v", log=rows)[2].splitlines()
    taken_for = {line.split()[0]: line.split()[1] for line in lines[2 : lines.index("")]}
    assert taken_for == dict.fromkeys(["flow", "level", "heat"], "number") | {
        "state": "label",
        "time": "time",
        "prediction": "predictions",
        "valve": "category",
        "row": "left",
    }
    run("fit", "log.csv", *FIT, "--keep", "row", "--out", "v")
    assert "row" in nirvana.load("v").inputs_.names


INDEPENDENT = (
    readings(500, 1).drop(columns="strain").assign(prediction=lambda rows: np.where(rows.flow > 0.6, "fault", "ok"))
)
UNTIMED = LOG[:300].drop(columns=["time", "valve"])


@pytest.mark.parametrize(
    ("data", "calibration", "words"),
    [
        (UNTIMED, None, "A log gets an estimate"),
        (pd.concat([INDEPENDENT] * 2), None, "groups with errors"),
        (INDEPENDENT[:300], INDEPENDENT[60:360], "80% of the calibration rows are also training rows"),
        (INDEPENDENT[:300], INDEPENDENT[300:].assign(time=LOG.time[:200].to_numpy()), "A log gets an estimate"),
        (INDEPENDENT.sort_values("state", kind="stable"), None, "of the errors on new rows"),
    ],
    ids=["no timestamps", "every row twice", "mostly training rows", "timestamps in calibration", "sorted by label"],
)
def test_a_guarantee_needs_grounds(run, data, calibration, words):
    tables = {"data": data} if calibration is None else {"data": data, "unseen": calibration}
    options = [] if calibration is None else ["--calibration", "unseen.csv"]
    assert words in run("fit", "data.csv", *FIT, *options, "--out", "v", **tables)[1]

"""Each labelled row counts once, and nothing that was learnt is lost."""

import contextlib
import io
import itertools
import re
import resource
import shutil
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from generated_logs import readings
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import nirvana
from nirvana.command import main
from nirvana_core.errors import InputError
from nirvana_core.validator import ledger

pytestmark = pytest.mark.usefixtures("no_figures")
FIT = ["--label", "state", "--predictions", "alarm"]
SPELLINGS = ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%Y-%m-%dT%H:%M:%S.000Z", "%b %d %Y %I:%M %p"]


def rows_of(kind):
    """The first 200 rows are for `fit`. Switches have so few values that most rows equal another."""
    rows = readings(1200, slow=kind == "log").drop(columns="strain")
    rows["alarm"] = np.where(rows.flow > 0.6, "fault", "ok")
    if kind == "switches":
        rows[["flow", "level", "heat"]] = (rows[["flow", "level", "heat"]] > 0).astype(int)
    if kind == "log":
        rows["time"] = pd.date_range("2024-01-20", periods=len(rows), freq="min")
    return rows


def errors_in(rows):
    return int((rows.state.notna() & (rows.alarm != rows.state)).sum())


def counted(folder):
    """The errors that went unflagged and all errors, as the promise states them."""
    found = re.search(r"So far ([\d,]+) of ([\d,]+) did", str(nirvana.load(folder).promise_))
    return (0, 0) if found is None else tuple(int(number.replace(",", "")) for number in found.groups())


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    for kind in ("log", "table", "switches"):
        rows_of(kind)[:200].to_csv(folder / f"{kind}.csv", index=False)
        assert main(["fit", str(folder / f"{kind}.csv"), *FIT, "--out", str(folder / kind)]) == 0
    return folder


@pytest.fixture
def copy_of(fitted, tmp_path):
    return lambda kind: shutil.copytree(fitted / kind, tmp_path / "v")


@pytest.mark.parametrize("kind", ["log", "table", "switches"])
def test_however_checked_rows_are_cut_repeated_reordered_or_delayed_each_counts_once(fitted, run, kind):
    rows, folders = rows_of(kind), map("v{}".format, itertools.count())

    class Plant(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder = shutil.copytree(fitted / kind, next(folders))
            self.checked, self.learnt, self.waiting = pd.DataFrame(), set(), rows[200:]
            self.check(40)

        @precondition(lambda self: len(self.waiting) > 60)
        @rule(count=st.integers(1, 60))
        def check(self, count):
            new, self.waiting = self.waiting[:count], self.waiting[count:]
            printed = run("check", self.folder, "new.csv", new=new.drop(columns="state"))[1]
            verdicts = pd.read_csv(io.StringIO(printed)).set_axis(new.index)
            self.checked = pd.concat([self.checked, verdicts.assign(state=new.state)])

        @rule(seed=st.integers(0, 999), spelling=st.sampled_from(SPELLINGS), files=st.integers(1, 2))
        def update(self, seed, spelling, files):
            random, tables = np.random.default_rng(seed), {}
            for number in range(files):
                given = self.checked.sample(frac=random.uniform(0.2, 1.5), replace=True, random_state=random)
                given = given.sort_index() if random.random() < 0.5 else given
                has_label = (random.random(len(given)) < 0.7) | (np.arange(len(given)) == 0)
                given = given.assign(state=given.state.where(has_label))
                if kind == "log":
                    given["time"] = pd.to_datetime(given.time).dt.strftime(spelling)
                tables[f"labels{number}"] = given
                self.learnt |= set(given.index[has_label])
            status, _, notes = run("update", self.folder, *(f"{name}.csv" for name in tables), **tables)
            assert status == 0, notes

        @rule()
        def load_and_save(self):
            nirvana.load(self.folder).save(self.folder)

        @invariant()
        def the_account_holds_each_error_once(self):
            learnt = self.checked.loc[sorted(self.learnt)]
            assert counted(self.folder) == (errors_in(learnt[~learnt.flagged]), errors_in(learnt))

    run_state_machine_as_test(Plant, settings=settings(max_examples=3, stateful_step_count=9))


@pytest.mark.parametrize("kind", ["table", "switches"])
@pytest.mark.parametrize("again", ["a label filled in", "sorted", "overlapping", "the file of fit"])
def test_rows_with_neither_time_nor_identifier_that_look_learnt_are_a_question(copy_of, run, kind, again):
    folder, rows = copy_of(kind), rows_of(kind)
    first = rows[200:500].assign(state=rows.state.where(rows.index != 210))
    second = {
        "a label filled in": rows[200:500],
        "sorted": first.sort_values(["flow", "level"]),
        "overlapping": rows[400:600],
        "the file of fit": rows[:200],
    }[again]
    assert run("update", folder, "first.csv", first=first)[0] == 0
    status, _, question = run("update", folder, "second.csv", second=second)
    assert (status, counted(folder)[1]) == (1, errors_in(first))
    assert all(words in question for words in ("--same-rows", "--new-rows", "Nothing was saved"))

    as_new = shutil.copytree(folder, "as new")
    assert run("update", as_new, "second.csv", "--new-rows")[0] == 0
    assert counted(as_new)[1] == errors_in(first) + errors_in(second)
    if (kind, again) != ("switches", "overlapping"):  # where equal readings cannot show which rows are meant
        assert run("update", folder, "second.csv", "--same-rows")[0] == 0
        assert counted(folder)[1] == errors_in(pd.concat([second, first]).groupby(level=0).first().loc[200:])


@pytest.mark.parametrize("kind", ["table", "switches"])
def test_other_rows_are_no_question_and_equal_readings_are_two_events(copy_of, run, kind):
    folder, rows = copy_of(kind), rows_of(kind)
    for start in (200, 500):
        assert run("update", folder, "new.csv", new=rows[start : start + 300])[0] == 0
    error = rows[800:].query("alarm != state")[:1]
    for copies in (2, 1):
        Path("checked.csv").write_text(run("check", folder, "event.csv", event=pd.concat([error] * copies))[1])
        assert run("update", folder, "checked.csv")[0] == 0
    assert counted(folder)[1] == errors_in(rows[200:800]) + 3


def test_a_file_that_was_checked_twice_or_has_grown_is_not_learnt_twice(copy_of, run):
    folder, rows = copy_of("table"), rows_of("table")
    statuses = []
    for tables in ({"new": rows[200:300]}, {}, {"new": rows[200:400]}):
        Path("checked.csv").write_text(run("check", folder, "new.csv", **tables)[1])
        statuses.append(run("update", folder, "checked.csv")[0])
    assert statuses == [0, 0, 1]
    run("update", folder, "checked.csv", "--same-rows")
    assert counted(folder)[1] == errors_in(rows[200:400])


def test_a_logs_readings_at_a_later_time_are_new_and_in_another_zone_a_question(copy_of, run):
    folder, rows = copy_of("log"), rows_of("log")[200:300]
    run("update", folder, "a.csv", a=rows)
    assert run("update", folder, "b.csv", b=rows.assign(time=rows.time + pd.Timedelta(days=1)))[0] == 0
    assert run(
        "update", folder, "c.csv", c=rows_of("log")[:200].assign(time=lambda log: log.time.dt.tz_localize("CET"))
    )[0]
    assert counted(folder)[1] == 2 * errors_in(rows)


def test_a_log_that_outgrows_the_memory_of_rows_is_still_learnt_once(copy_of, run, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_ROWS", 150)
    folder, rows = copy_of("log"), rows_of("log")
    for end in (400, 600):
        run("update", folder, "grown.csv", grown=rows[:end])
    assert counted(folder)[1] == errors_in(rows[200:600])


def test_a_corrected_label_is_refused_in_words(copy_of, run):
    folder, rows = copy_of("log"), rows_of("log")[200:400]
    run("update", folder, "a.csv", a=rows[:100])
    corrected = rows.assign(state=rows.state.mask(rows.index == 204, rows.state.map({"ok": "fault", "fault": "ok"})))
    status, _, message = run("update", folder, "a.csv", a=corrected)
    assert status == 1
    assert "1 row(s) were learnt with another label, starting at data row 5" in message
    assert run("update", folder, "a.csv", "--same-rows")[0] == 0
    assert counted(folder)[1] == errors_in(rows)


@pytest.mark.filterwarnings("ignore:.*a label that the model cannot predict")
def test_a_batch_that_is_mostly_of_a_new_class_counts_as_errors(copy_of, run):
    folder, rows = copy_of("log"), rows_of("log")[200:300]
    assert run("update", folder, "a.csv", a=rows.assign(state=(rows.state == "ok").astype(int)))[0] == 1
    rows = rows.assign(state=rows.state.mask(rows.index < 260, "leak"))
    assert run("update", folder, "a.csv", a=rows)[0] == 0
    assert counted(folder)[1] == errors_in(rows)


def test_units_and_totals_are_left_out_and_checking_again_gives_distinct_headings(copy_of, run):
    folder, rows = copy_of("table"), rows_of("table")[200:260].rename(columns={"state": "State"}).assign(reason="mine")
    units, totals = pd.DataFrame([{"flow": "m3/h", "level": "m", "heat": "°C"}]), pd.DataFrame([{"flow": "Total"}])
    _, printed, notes = run("check", folder, "a.csv", a=pd.concat([units, rows, totals])[list(rows)])
    assert "data row 1, which holds units" in notes
    assert "data row 62, which holds totals" in notes
    for _ in range(2):
        Path("a.csv").write_text(printed + "Total" + "," * printed.partition("\n")[0].count(",") + "\n")
        printed = run("check", folder, "a.csv")[1]
    headings = printed.partition("\n")[0].split(",")
    assert len(set(headings)) == len(headings)
    assert set(pd.read_csv(io.StringIO(printed))["input input input reason"]) == {"mine"}
    assert run("update", folder, "a.csv")[0] == 0
    assert counted(folder)[1] == errors_in(rows_of("table")[200:260])


def test_a_reader_sees_one_whole_version_while_others_are_saved(copy_of):
    folder, rows = copy_of("table"), rows_of("table")
    versions = [nirvana.load(folder), nirvana.load(folder).update(rows[200:500], rows.state[200:500])]
    expected = [(version.promise_, version.check(rows[-20:]).p_wrong.tolist()) for version in versions]

    def save_in_turn():
        for version in itertools.cycle(versions):
            version.save(folder, replace=True)
            if done.is_set():
                return

    done, seen = threading.Event(), Counter()
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(save_in_turn)
        try:
            while min(seen[0], seen[1]) < 3 and not writer.done():
                loaded = nirvana.load(folder)
                seen[expected.index((loaded.promise_, loaded.check(rows[-20:]).p_wrong.tolist()))] += 1
        finally:
            done.set()
    writer.result()
    assert set(seen) == {0, 1}


@pytest.mark.parametrize("is_undone", [False, True])
def test_saves_in_the_middle_of_loading_give_the_last_version_whole(copy_of, monkeypatch, is_undone):
    folder, rows = copy_of("table"), rows_of("table")
    original, updated = nirvana.load(folder), nirvana.load(folder).update(rows[200:500], rows.state[200:500])
    original.save(folder)
    read_arrays = np.load

    def read_among_saves(*arguments, **options):
        monkeypatch.setattr(np, "load", read_arrays)
        if is_undone:  # The folder ends as it began, but the arrays that are read are another version's.
            updated.save(folder, replace=True)
        arrays = dict(read_arrays(*arguments, **options))
        last.save(folder, replace=True)
        return contextlib.nullcontext(arrays)

    last = original if is_undone else updated
    monkeypatch.setattr(np, "load", read_among_saves)
    pd.testing.assert_frame_equal(nirvana.load(folder).check(rows[-50:]), last.check(rows[-50:]))


def test_nothing_overwrites_an_update_unasked(copy_of, fitted, run):
    folder, rows = copy_of("log"), rows_of("log")
    in_python = nirvana.load(folder)
    run("update", folder, "a.csv", a=rows[200:300])
    with pytest.raises(InputError, match="saved by another program"):
        in_python.update(rows[300:400], rows.state[300:400]).save(folder)
    with pytest.raises(InputError, match="1 update"):
        nirvana.load(fitted / "table").save(folder)
    status, _, message = run("fit", fitted / "log.csv", *FIT, "--out", folder)
    assert (status, "--replace" in message, counted(folder)[1]) == (1, True, errors_in(rows[200:300]))

    in_python = nirvana.load(folder).update(rows[300:400], rows.state[300:400])
    for _ in range(2):
        in_python.save(folder)
    assert run("update", folder, "a.csv", a=rows[300:400])[0] == 1
    assert run("fit", fitted / "log.csv", *FIT, "--replace", "--out", folder)[0] == 0
    assert counted(folder) == (0, 0)


def test_when_the_disk_is_full_update_names_the_folder_and_has_changed_nothing(copy_of, tmp_path):
    folder = copy_of("log")
    rows_of("log")[200:300].to_csv(tmp_path / "a.csv", index=False)
    done = subprocess.run(
        [sys.executable, "-B", "-m", "nirvana", "update", folder, tmp_path / "a.csv"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stderr.endswith(f"{folder}: File too large. Nothing was saved, so {folder} is as it was.\n")
    assert (done.returncode, counted(folder)) == (1, (0, 0))


def test_format_2_still_knows_its_rows_and_learns_new_ones(run):
    released = Path(__file__).parents[1] / "released"
    folder = shutil.copytree(released / "format2-log", "v")
    rows, (_, before) = pd.read_csv(released / "format2-log.csv"), counted(folder)
    for _ in range(2):
        assert "passed over" in run("update", folder, released / "format2-log.csv")[2]
        assert counted(folder)[1] == before + errors_in(rows[90:])

import copy

import numpy as np
import pandas as pd
import pytest
from generated_logs import by_flow, xy
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import nirvana
from nirvana_core.errors import InputError
from nirvana_core.validator import assessment, drift, history, policy, signals

X, Y = xy(4000, 0, slow=True)
NEW = X[2000:]


@pytest.fixture(scope="module")
def fitted():
    return nirvana.Validator(by_flow).fit(X[:1000], Y[:1000]).calibrate(X[1000:2000], Y[1000:2000])


@pytest.fixture
def validator(fitted):
    return copy.copy(fitted)


def test_a_monitor_gives_the_verdicts_of_the_whole_file(validator):
    log = NEW[:90].copy()
    log.loc[2040:2070, "heat"] = 0.25
    forms = [dict, lambda row: row, np.asarray]
    monitor = validator.monitor()
    single = [monitor.check(forms[number % 3](row)) for number, (_, row) in enumerate(log[:60].iterrows())]
    found = pd.concat([pd.DataFrame(single, log.index[:60]), monitor.check(log[60:])])
    pd.testing.assert_frame_equal(found, validator.explain(log), atol=1e-6, check_dtype=False)


@pytest.mark.parametrize("where", ["index", "column"])
def test_a_frame_that_tells_the_time_is_a_log_even_if_it_comes_newest_first(where):
    rows, y = xy(400)  # whose readings give no sign of order
    times = pd.date_range("2024-03-31", periods=400, freq="min", tz="Europe/Berlin")
    rows = rows.set_axis(times) if where == "index" else rows.assign(time=times)
    model = lambda X: by_flow(X[["flow"]])  # noqa: E731
    validator = nirvana.Validator(model).fit(rows[:150], y[:150]).calibrate(rows[299:149:-1], y[299:149:-1])
    assert "A log gets an estimate" in str(validator.promise_)
    checked = validator.explain(rows[300:])
    pd.testing.assert_frame_equal(validator.explain(rows[:299:-1])[::-1], checked, check_freq=False)
    assert not checked.reason.str.contains("time").any()


@given(st.lists(st.integers(1, 199), unique=True, max_size=5))
def test_history_is_pandas_moving_average_however_the_log_is_cut(cuts):
    log, state, parts = X[:200].to_numpy(np.float32), None, []
    for part in np.split(log, sorted(cuts)):
        widened, _, state = history.with_history(part, state)
        parts.append(widened)
    recent, longer = (pd.DataFrame(log).ewm(halflife=rows).mean() for rows in (3, 20))
    np.testing.assert_allclose(np.concatenate(parts), np.hstack([log, recent, log - longer]), atol=1e-5)


def test_one_glitch_neither_hides_a_logs_order_nor_lingers():
    log = X[:400].to_numpy(np.float32)
    glitched = log.copy()
    glitched[100] = 1e6
    widened, in_sequence, _ = history.with_history(glitched, limit=history.step_limit(log, np.full(400, "")))
    assert in_sequence[5:].all()
    np.testing.assert_allclose(widened[200:], history.with_history(log)[0][200:], atol=0.02)


def test_history_serves_rows_in_time_order_and_is_not_trusted_when_they_are_shuffled():
    rng = np.random.default_rng(0)
    y = np.where(np.arange(5000) // 100 % 2, "fault", "ok")
    X = 0.1 + (y == "fault")[:, None] + 0.6 * rng.normal(size=(5000, 4))
    X[:, 2:] = xy(5000, 1, slow=True)[0].to_numpy()[:, :2]
    validator = nirvana.Validator(by_flow, ordered=True).fit(X[:1500], y[:1500]).calibrate(X[1500:3000], y[1500:3000])
    flagged = []
    for order in (np.arange(3000, 5000), 3000 + rng.permutation(2000)):
        checked = validator.check(X[order])
        flagged.append(checked.flagged.mean())
        assert (~checked.flagged[checked.prediction != y[order]]).mean() < 0.12
    assert flagged[0] < 0.8 * flagged[1]


@pytest.mark.parametrize("reading", [0.0, NEW.heat.iloc[99]], ids=["dead", "frozen"])
def test_a_stuck_sensor_flags_its_rows_by_name(validator, reading):
    log = NEW[:400].reset_index(drop=True)
    assert not validator.explain(log).reason.str.contains("stuck").any()
    log.loc[100:299, "heat"] = reading
    stuck = validator.explain(log).reason == "stuck sensor: heat"
    assert stuck[105:300].all()
    assert not stuck[300:].any()
    assert 'The sensor "heat" is stuck' in validator.drift(log)


def test_a_sensor_may_rest_at_its_usual_value_but_not_at_another():
    light = np.where(np.arange(1000) % 200 < 100, 0, np.random.default_rng(0).random(1000))[:, None]
    sensors = history.Sensors.fit(light)
    assert not sensors.stuck(np.zeros((150, 1)), None)[0].any()
    assert sensors.stuck(np.full((150, 1), 0.5), None)[0][5:].all()


def test_updates_learn_a_new_kind_of_error_and_keep_the_miss_rate(validator):
    changed = pd.Series(np.where(NEW.heat < -0.3, "fault", Y[2000:]), NEW.index)
    frozen, monitor, batches = validator.check(NEW), validator.monitor(), []
    for start in range(0, 2000, 200):
        batches.append(monitor.check(NEW[start : start + 200]))
        if start:  # the labels come one batch late
            late = batches[-2]
            assert validator.update(NEW.loc[late.index], changed[late.index], late.flagged) is validator
    updated = pd.concat(batches)
    wrong = updated.prediction != changed
    assert (~updated.flagged[wrong]).mean() < 0.15 < 0.25 < (~frozen.flagged[wrong]).mean()
    assert updated.flagged[1000:].mean() < 0.75
    known = wrong[:1800]
    assert f"So far {(known & ~updated.flagged[:1800]).sum()} of {known.sum()} did" in str(validator.promise_)
    assert validator.promise_.kind == "long run"


def test_what_is_stored_stays_bounded(validator, monkeypatch, tmp_path):
    monkeypatch.setattr(policy, "RECORD_ROWS", 1500)
    monkeypatch.setattr(signals, "RECENT_ROWS", 500)
    sizes = []
    for seed in range(1, 7):
        validator.update(*xy(3000, seed, slow=True))
        state = validator.calibration_
        sizes.append((len(state.policy.record), len(state.recent.examples), len(state.reference.rows)))
    assert set(sizes[1:]) == {(1500, 500, 5000)}


def test_rows_without_a_label_are_passed_over_and_a_new_class_is_an_error(validator):
    labels = pd.Series(validator.check(NEW[:100]).prediction, dtype=object)
    labels[:50], labels[95:] = None, "leak"
    with pytest.warns(UserWarning, match='5 rows have a label that the model cannot predict, such as "leak"'):
        validator.update(NEW[:100], labels)
    assert validator.calibration_.policy.targets[0].errors == 5


def test_labels_for_flagged_rows_only_are_called_out(validator):
    flagged = validator.check(NEW).flagged
    with pytest.warns(UserWarning, match="missed errors are never seen"):
        validator.update(NEW, Y[2000:].where(flagged), flagged)


def test_a_failed_update_changes_nothing(validator):
    before = validator.calibration_
    with pytest.raises(InputError, match="True or False"):
        validator.update(NEW, Y[2000:], flagged=["yes"] * 2000)
    assert validator.calibration_ is before


def test_a_slow_plant_that_never_changes_seldom_raises_an_alarm_and_a_shifted_one_does():
    random = np.random.default_rng(0)

    def slow(rows):
        """Readings of unit variance, each correlated 0.95 with the one before."""
        return lfilter([0.31], [1, -0.95], random.normal(size=(rows + 200, 4)), axis=0)[200:]

    def has_drifted(shift):
        known, sample = slow(2000), drift.Sample()
        sample.add(slow(400) + np.array([shift, 0, 0, 0]))
        return drift.Reference.fit(known[:, :3], known[:, 3], np.full(2000, ""), True).shifts(sample).any()

    def has_worsened():
        wrong = slow(2000)[:, 0] > 1.3
        return assessment.is_beyond_chance(wrong[:1600], wrong[1600:])

    assert sum(has_drifted(0) for _ in range(30)) <= 2
    assert all(has_drifted(3) for _ in range(5))
    assert sum(has_worsened() for _ in range(100)) <= 4

"""Independent rows. The model is a plain function, so none of this needs TensorFlow."""

import numpy as np
import pandas as pd
import pytest
from generated_logs import by_flow, xy

import nirvana
from nirvana_core import scores
from nirvana_core.errors import InputError
from nirvana_core.validator import cross_fitting

TRAIN, CALIBRATION, FRESH = xy(800, 0), xy(1500, 1), xy(6000, 2)


@pytest.fixture(scope="module")
def validator():
    return nirvana.Validator(by_flow).fit(*TRAIN).calibrate(*CALIBRATION)


@pytest.fixture(scope="module")
def checked(validator):
    return validator.explain(FRESH[0]).assign(wrong=lambda table: table.prediction != FRESH[1])


def test_it_judges_the_models_own_answers(validator, checked):
    assert list(validator.check(FRESH[0][:3])) == ["prediction", "p_wrong", "flagged", "entropy", "variance"]
    assert list(checked.prediction) == list(np.where(FRESH[0].flow >= 0.6, "fault", "ok"))


def test_it_misses_far_fewer_errors_than_entropy(checked):
    missed = {name: scores.detection(checked.wrong, checked[name])["missed"] for name in ("p_wrong", "entropy")}
    assert missed["p_wrong"] < 0.5 * missed["entropy"]


def test_the_promise_its_price_and_p_wrong_hold_on_fresh_rows(validator, checked):
    assert validator.promise_.kind == "guarantee"
    assert 0.02 < (~checked.flagged[checked.wrong]).mean() < 0.11
    assert checked.flagged.mean() == pytest.approx(validator.promise_.flagged, abs=0.03)
    bins = checked.groupby(pd.qcut(checked.p_wrong, 5))[["p_wrong", "wrong"]].mean()
    np.testing.assert_allclose(bins.p_wrong, bins.wrong, atol=0.06)


def test_the_guarantee_holds_where_learning_from_the_thresholds_rows_would_break_it():
    """The labels are coin flips, so errors can only be memorised: a leak would miss most of the fresh ones."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 8)), rng.choice(["fault", "ok"], 5000)
    validator = nirvana.Validator(by_flow).fit(X[:100], y[:100]).calibrate(X[100:900], y[100:900])
    checked = validator.check(X[900:])
    assert (~checked.flagged[checked.prediction != y[900:]]).mean() < 0.12
    record = validator.calibration_.policy.record
    assert nirvana.scores.detection(record.wrong, record.error_score[:, 0])["missed"] > 0.8


def test_a_rows_suspicion_is_pooled_with_weights_that_were_fitted_without_it(monkeypatch):
    """The weights are made to carry the rows that they saw, and each use of them is checked against its rows."""
    seen, real_fit, real_pooled = [], cross_fitting.fit_weights, cross_fitting.pooled

    def marking_fit(signals, wrong, defaults):
        seen.append(signals["model"])
        return real_fit(signals, wrong, defaults) | {"fit number": len(seen) - 1}

    def marking_pooled(signals, weights):
        if "fit number" not in weights:
            return real_pooled(signals, weights)
        return np.where(np.isin(signals["model"], seen[weights["fit number"]]), 99.0, -1.0)

    monkeypatch.setattr(cross_fitting, "fit_weights", marking_fit)
    monkeypatch.setattr(cross_fitting, "pooled", marking_pooled)
    X, y = CALIBRATION
    rows = X.flow.sub(0.6).abs().round(4).drop_duplicates().index[:300]  # each has a probability of its own
    validator = nirvana.Validator(by_flow).fit(*xy(100)).calibrate(X.loc[rows], y[rows])
    assert (validator.calibration_.policy.record.error_score == -1).all()


def test_a_row_is_judged_the_same_alone_and_with_its_columns_reordered(validator, checked):
    alone = validator.explain(FRESH[0].iloc[[17], ::-1])
    pd.testing.assert_frame_equal(alone, checked.drop(columns="wrong").iloc[[17]], atol=1e-6)


def test_each_reason_is_true_of_its_row(checked):
    assert ((checked.reason != "") == checked.flagged).all()
    by_suspicion = checked[~checked.reason.str.startswith("far")]
    assert (by_suspicion.reason.str.startswith("likely wrong") == (by_suspicion.p_wrong > 0.5)).all()
    assert checked.reason.str.startswith("possibly wrong").any()


def test_a_reason_names_the_input_that_makes_the_model_wrong():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 6)), columns=["flow", "a", "b", "heat", "c", "d"])
    y = np.where((X.flow > 0.6) | (X.heat > 1), "fault", "ok")
    validator = nirvana.Validator(by_flow).fit(X[:1000], y[:1000]).calibrate(X[1000:2000], y[1000:2000])
    checked = validator.explain(X[2000:])
    assert checked.reason[checked.prediction != y[2000:]].str.contains("going by heat").mean() > 0.9


def test_odd_rows_are_flagged_by_name_and_a_shifted_file_has_drifted(validator):
    odd = pd.DataFrame({"flow": [0, 0, np.nan], "level": [40, 0, 0], "heat": [0, "n/a", 0]})
    reasons = ["far from the training data in level", "missing value in heat", "missing value in flow"]
    assert list(validator.explain(odd).reason) == reasons
    assert validator.drift(FRESH[0]) == ""
    assert "most in level" in validator.drift(FRESH[0].assign(level=FRESH[0].level + 0.6))


def test_the_threshold_moves_along_the_curve_without_changing_the_original(validator, checked):
    strict = validator.with_threshold(miss_rate=0.02).check(FRESH[0])
    assert (~strict.flagged[checked.wrong]).mean() < 0.03
    assert (strict.flagged >= checked.flagged).all()
    assert validator.promise_.miss_rate == 0.1


def test_contributions_score_each_signal_as_an_outside_count_does(validator, checked):
    table = validator.contributions(*FRESH).set_index("signal")
    assert table.loc["model", "own accuracy"] == pytest.approx(1 - checked.wrong.mean())
    assert table.loc["model", "missed alone"] == pytest.approx(
        scores.detection(checked.wrong, checked.entropy)["missed"]
    )


def test_calibrating_again_starts_afresh():
    validator = nirvana.Validator(by_flow).fit(*xy(200))
    first = validator.calibrate(*xy(200, 1)).promise_
    assert validator.calibrate(*xy(60, 5), groups=np.arange(60) % 3).promise_.miss_rate > 0.5
    assert validator.update(*xy(50, 6)).calibrate(*xy(200, 1)).promise_ == first


def test_calibration_rows_without_an_error_still_rank(checked):
    right = ~checked.wrong.to_numpy()
    validator = nirvana.Validator(by_flow).fit(*TRAIN).calibrate(FRESH[0][right][:200], FRESH[1][right][:200])
    assert validator.promise_.kind == "none"
    assert scores.auroc(checked.wrong, validator.check(FRESH[0]).p_wrong) > 0.85


@pytest.mark.parametrize("unit", [1, 3e-7])
def test_a_regressions_suspects_are_further_off_in_any_unit(unit):
    (X, y), (new_X, new_y) = xy(1200, 0, label="strain"), xy(2000, 2, label="strain")
    validator = nirvana.Validator(lambda X: unit * X.flow).fit(X[:600], unit * y[:600])
    checked = validator.calibrate(X[600:], unit * y[600:]).check(new_X)
    off, suspect = (checked.prediction - unit * new_y).abs(), checked.p_wrong.rank(pct=True) > 0.8
    assert off[suspect].mean() > 2.5 * off[~suspect].mean()
    assert validator.tolerance_ == pytest.approx(unit * np.sqrt(np.mean((X.flow - y)[600:] ** 2)))


X, Y = xy(600, 3)
TWICE = np.repeat(np.arange(300, 600), 2)
SORTED = 300 + np.argsort(Y[300:].to_numpy(), kind="stable")
SLOW = xy(600, 4, slow=True)


@pytest.mark.parametrize(
    ("calibration", "ordered", "kind", "words"),
    [
        ((X[:300], Y[:300]), None, "none", "100% of the calibration rows are also training rows"),
        ((X[60:360], Y[60:360]), None, "estimate", "80% of the calibration rows are also training rows"),
        (SLOW, None, "estimate", "A log gets an estimate"),
        (SLOW, False, "estimate", "Neighbouring rows are alike"),
        ((X.loc[TWICE], Y[TWICE]), None, "guarantee", "groups with errors"),
        ((X.loc[SORTED], Y[SORTED]), None, "guarantee", "on new rows"),
    ],
    ids=[
        "training rows",
        "mostly training rows",
        "log",
        "log said not to be one",
        "every row twice",
        "sorted by label",
    ],
)
def test_a_guarantee_needs_grounds(calibration, ordered, kind, words):
    promise = nirvana.Validator(by_flow, ordered=ordered).fit(X[:300], Y[:300]).calibrate(*calibration).promise_
    assert promise.kind == kind
    assert words in promise.sentence
    if "groups" in words:
        assert f"evidence: {np.sum((X.flow[300:] > 0.6) != (Y[300:] == 'fault'))} groups" in promise.sentence


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda new: new.check(X), "not calibrated"),
        (lambda new: new.calibrate(X, Y), "Call fit"),
        (lambda new: new.fit(X, Y[1:]), "one label each"),
        (lambda new: new.fit(X[:0], Y[:0]), "no rows"),
        (lambda new: new.fit(X, X.to_numpy() > 0), "several labels or several values"),
        (lambda new: new.fit(X, X), "several labels or several values"),
        (lambda new: new.fit(X, Y).calibrate(X, Y.where(X.flow < 2)), "is not a label"),
        (lambda new: new.fit(X, Y).calibrate(X[["flow"]], Y), 'no column "level"'),
        (lambda new: new.fit(X, Y).calibrate(X, Y, [1, 2]), "2 group names"),
        (lambda new: new.fit(X, Y).calibrate(X, Y, predictions=Y), "has a model"),
        (lambda new: nirvana.Validator(None).fit(X, Y).calibrate(X, Y), "predictions="),
        (lambda new: nirvana.Validator("model.keras").fit(X, Y), "A str is not a model"),
        (lambda new: nirvana.Validator(lambda X: 5 * by_flow(X)).fit(X, Y).calibrate(X, Y), "softmax"),
        (lambda new: nirvana.Validator(by_flow, miss_rate=10), "between 0 and 1"),
        (lambda new: nirvana.Validator(by_flow, miss_rate={"falt": 0.02}).fit(X, Y), 'Did you mean "fault"'),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(nirvana.Validator(by_flow))


@pytest.mark.parametrize("shift", [0, 2])
def test_a_share_to_flag_is_a_budget_however_the_rows_have_drifted(validator, shift):
    rows = FRESH[0][:500].assign(
        flow=lambda rows: rows.flow + shift, heat=lambda rows: rows.heat.mask(rows.index % 50 == 0)
    )
    found, is_unreadable = validator.with_threshold(flag_share=0.1).explain(rows), rows.heat.isna()
    assert found.flagged.sum() == 50
    assert found.flagged[is_unreadable].all()
    assert found.p_wrong[found.flagged & ~is_unreadable].min() >= found.p_wrong[~found.flagged].max()
    assert ((found.reason != "") == found.flagged).all()
    assert (validator.with_threshold(flag_share=0.001).check(rows).flagged == is_unreadable).all()
    with pytest.raises(InputError, match="cannot serve a stream"):
        validator.with_threshold(flag_share=0.1).monitor()


def test_a_budget_stays_when_labels_arrive(validator):
    (X, y), budgeted = FRESH, validator.with_threshold(flag_share=0.1)
    budgeted.update(X[:500], y[:500])
    assert budgeted.check(X[500:1000]).flagged.sum() == 50
    assert "Nothing is promised" in str(budgeted.promise_)


def test_an_error_rate_holds_on_new_rows(validator):
    moved = validator.with_threshold(error_rate=0.02)
    found = moved.check(FRESH[0])
    assert "at most 2% of the unflagged rows" in str(moved.promise_)
    assert (found.prediction != FRESH[1])[~found.flagged].mean() <= 0.02
    assert found.flagged.mean() < 0.6

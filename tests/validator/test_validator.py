import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from generated import plant
from keras import layers

import nirvana
from nirvana import scores
from nirvana.errors import InputError
from nirvana.models import training
from nirvana.models.networks import RECIPES
from nirvana.validator.reference_models import in_sequence, with_history

RELEASED = Path(__file__).parents[1] / "released"


def rows(count, seed, target="state"):
    table = plant(count, seed)
    X = ((table[["flow", "level", "heat"]] - [30, 2, 70]) / [4, 1 / 3, 5]).assign(manual=table["mode"] == "manual")
    return X.astype(np.float32), (table.state == "fault").to_numpy(
        int
    ) if target == "state" else table.strain.to_numpy()


TRAIN, CALIBRATION, FRESH = rows(1500, 0), rows(3000, 1), rows(6000, 2)


@pytest.fixture(scope="module")
def model():
    train = TRAIN[0].to_numpy(), TRAIN[1]
    return training.fit(RECIPES["table"], train, train, 2, epochs=2, seed=0)


@pytest.fixture(scope="module")
def validator(model):
    return nirvana.Validator(model, passes=20).fit(*TRAIN).calibrate(*CALIBRATION)


@pytest.fixture(scope="module")
def checked(validator):
    return validator.check(FRESH[0]).assign(wrong=lambda table: table.prediction != FRESH[1])


def test_it_judges_the_models_own_answers(model, checked):
    assert list(checked)[:5] == ["prediction", "p_wrong", "flagged", "entropy", "variance"]
    np.testing.assert_array_equal(checked.prediction, model(FRESH[0].to_numpy()).numpy().argmax(axis=1))


def test_it_misses_far_fewer_errors_than_entropy(checked):
    missed = {name: scores.detection(checked.wrong, checked[name])["missed"] for name in ("p_wrong", "entropy")}
    assert missed["p_wrong"] < 0.7 * missed["entropy"]


def test_the_promise_its_price_and_p_wrong_hold_on_fresh_rows(validator, checked):
    assert validator.promise_.kind == "guarantee"
    assert 0.02 < (~checked.flagged[checked.wrong]).mean() < 0.115
    assert checked.flagged.mean() == pytest.approx(validator.promise_.flagged, abs=0.03)
    bins = checked.groupby(pd.qcut(checked.p_wrong, 5))[["p_wrong", "wrong"]].mean()
    np.testing.assert_allclose(bins.p_wrong, bins.wrong, atol=0.06)


def test_the_threshold_rows_did_not_fit_the_combiner(validator):
    rule = validator.rules_[False]
    assert rule.combiner.regression is not None
    assert rule.fresh.mean() == pytest.approx(0.5, abs=0.01)


def test_a_row_is_judged_the_same_alone_and_with_its_columns_reordered(validator, checked):
    alone = validator.check(FRESH[0].iloc[[17], ::-1])
    pd.testing.assert_frame_equal(alone, checked.drop(columns="wrong").iloc[[17]], atol=1e-4)


def test_a_far_row_is_flagged_and_a_shifted_file_has_drifted(validator):
    assert validator.explain(FRESH[0][:1].assign(flow=40)).reason.item() == "far from the training data"
    assert validator.drift(FRESH[0]) == ""
    assert "most in level" in validator.drift(FRESH[0].assign(level=FRESH[0].level + 0.6))


def test_calibrating_again_replaces_the_calibration(model, validator):
    again = nirvana.Validator(model, passes=20).fit(*TRAIN).calibrate(*rows(60, 5), groups=np.arange(60) % 3)
    assert again.promise_.miss_rate > 0.5
    assert again.calibrate(*CALIBRATION).promise_ == validator.promise_


def test_calibration_rows_without_an_error_still_rank(model, checked):
    right = ~checked.wrong.to_numpy()
    validator = nirvana.Validator(model, passes=20).fit(*TRAIN).calibrate(FRESH[0][right][:200], FRESH[1][right][:200])
    assert validator.promise_.kind == "none"
    assert scores.auroc(checked.wrong, validator.check(FRESH[0]).p_wrong) > 0.85


@pytest.mark.parametrize("activation", ["sigmoid", None])
def test_one_output_and_no_dropout(activation):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1, activation)])
    checked = nirvana.Validator(model).fit(*TRAIN).calibrate(*CALIBRATION).check(FRESH[0])
    assert scores.auroc(checked.prediction != FRESH[1], checked.p_wrong) > 0.85
    assert checked.variance.isna().all()


def test_regression_suspects_are_further_off():
    (X, y), fresh = rows(1500, 0, "strain"), rows(3000, 2, "strain")
    model = training.fit(RECIPES["table"], (X.to_numpy(), y), (X.to_numpy(), y), 0, epochs=3, seed=0)
    checked = nirvana.Validator(model, passes=20).fit(X, y).calibrate(*rows(1500, 1, "strain")).check(fresh[0])
    off, suspect = (checked.prediction - fresh[1]).abs(), checked.p_wrong.rank(pct=True) > 0.8
    assert off[suspect].mean() > 1.5 * off[~suspect].mean()


def test_history_serves_rows_in_time_order_and_is_not_trusted_when_they_are_shuffled():
    rng = np.random.default_rng(0)
    y = np.arange(6000) // 100 % 2
    X = (y[:, None] + 0.8 * rng.normal(size=(6000, 2))).astype(np.float32)
    model = training.fit(RECIPES["table"], (X[:2000], y[:2000]), (X[:2000], y[:2000]), 2, epochs=3, seed=0)
    validator = (
        nirvana.Validator(model, passes=10, ordered=True).fit(X[:2000], y[:2000]).calibrate(X[2000:4000], y[2000:4000])
    )
    found = {}
    for name, order in (("in order", np.arange(4000, 6000)), ("shuffled", 4000 + rng.permutation(2000))):
        checked = validator.check(X[order])
        found[name] = checked.flagged.mean()
        assert (~checked.flagged[checked.prediction != y[order]]).mean() < 0.15
    assert found["in order"] < 0.6 * found["shuffled"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fresh: fresh.check(FRESH[0]), "not calibrated"),
        (lambda fresh: fresh.calibrate(*CALIBRATION), "Call fit"),
        (lambda fresh: fresh.fit(TRAIN[0], TRAIN[1] + 1), "2 classes, numbered from 0"),
        (lambda fresh: fresh.fit(TRAIN[0], TRAIN[1][1:]), "one label each"),
        (lambda fresh: nirvana.Validator(fresh.model, miss_rate=10), "between 0 and 1"),
    ],
)
def test_mistakes_are_named(model, call, message):
    with pytest.raises(InputError, match=message):
        call(nirvana.Validator(model))


def test_saving_keeps_the_answers_and_the_users_other_files(validator, tmp_path):
    validator.save(tmp_path / "v")
    (tmp_path / "v/notes.txt").write_text("mine")
    validator.save(tmp_path / "v")
    pd.testing.assert_frame_equal(nirvana.load(tmp_path / "v").check(FRESH[0]), validator.check(FRESH[0]))
    assert (tmp_path / "v/notes.txt").read_text() == "mine"
    with pytest.raises(InputError, match="not a validator, so it is left"):
        validator.save(tmp_path)


def test_a_validator_saved_in_format_1_still_opens():
    expected = pd.read_csv(RELEASED / "format1.csv")
    found = nirvana.load(RELEASED / "format1").check(expected[["flow", "level", "heat", "mode"]])
    assert list(found.prediction) == list(expected.prediction)
    np.testing.assert_allclose(found.entropy, expected.entropy, atol=1e-4)
    assert (found.p_wrong - expected.p_wrong).abs().mean() < 0.03  # the trees are refitted by today's scikit-learn
    assert (found.flagged == expected.flagged).mean() > 0.9


def test_loading_refuses_code_damage_and_later_formats(tmp_path):
    folder = shutil.copytree(RELEASED / "format1", tmp_path / "v")
    keras.Sequential([keras.Input((5,)), layers.Lambda(lambda x: x)]).save(folder / "model.keras")
    with pytest.raises(InputError, match=r"Cannot open model\.keras"):
        nirvana.load(folder)
    np.savez(folder / "rows.npz", train_X=np.array([print], object))
    with pytest.raises(InputError, match="damaged"):
        nirvana.load(folder)
    (folder / "validator.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="later release"):
        nirvana.load(folder)


def test_one_glitch_in_a_log_neither_hides_its_order_nor_lingers():
    log = np.sin(np.arange(400)[:, None] / [7, 19]).astype(np.float32)
    glitched = log.copy()
    glitched[100] = 1e6
    assert in_sequence(glitched)
    assert not in_sequence(np.random.default_rng(0).permutation(glitched))
    np.testing.assert_allclose(with_history(glitched)[200:], with_history(log)[200:], atol=0.02)

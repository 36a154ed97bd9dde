from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from nirvana import chapter

CHAPTER = chapter(str(Path(__file__).parents[2] / "notebooks/is_it_the_dropout"))


def test_the_temperature_undoes_an_overconfidence_that_is_known(small_study):
    trial, rng = small_study().trial(), np.random.default_rng(0)
    logits = rng.normal(0, 2, (20_000, 3))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    trial.calibration, trial.predict = trial.calibration._replace(y=y), lambda *_: softmax(3 * logits, axis=1)
    assert CHAPTER.temperature_of(trial, None) == pytest.approx(3, rel=0.05)


def test_a_fault_hits_its_share_of_sensors_by_its_size_and_leaves_the_clean_rows_alone(small_study):
    trial = small_study().trial()
    clean, found = trial.test.X.copy(), CHAPTER.conditions(trial)
    np.testing.assert_array_equal(found["clean"].X, clean)
    moves = {name: (part.X - clean) / trial.train.X.std(axis=0) for name, part in found.items()}
    hit = moves["offset 3"].any(axis=0)
    assert hit.sum() == round(0.2 * len(hit))
    np.testing.assert_allclose(np.abs(moves["offset 3"][:, hit]), 3, rtol=1e-3)
    assert moves["noise 2"][:, hit].std() == pytest.approx(2, rel=0.1)
    assert (np.ptp(found["stuck 0.4"].X, axis=0) == 0).sum() == round(0.4 * len(hit))


def test_an_unseen_class_is_in_the_test_part_alone_and_is_never_predicted(small_study):
    trial = small_study().trial()
    other = trial.without_class(2)
    assert 2 not in {*other.train.y, *other.stop.y, *other.calibration.y, *other.judge_plain(other.test).prediction}
    assert 2 in other.test.y and 2 in trial.train.y

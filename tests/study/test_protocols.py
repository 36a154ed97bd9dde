import numpy as np
import pandas as pd
import pytest

from nirvana.study.protocols import FOLDS, FORWARD, HELD_OUT, NO_LEAKS, PUBLISHED, SMALLER_TRAINING, draw_split
from nirvana_core.data.arrays import Data

ROWS = 1800


def data(**structure):
    X = np.zeros((ROWS, 1))
    return Data(X=X, y=np.arange(ROWS) // 7 % 2, classes=["a", "b"], rows=pd.DataFrame(X), **structure)


@pytest.mark.parametrize("structure", [{}, {"ordered": True}, {"groups": np.arange(ROWS) % 20}])
def test_each_deal_tests_every_row_once_and_deals_differ(structure):
    tests = [draw_split(data(**structure), "table", HELD_OUT, repeat, 0).test for repeat in range(2 * FOLDS)]
    for deal in (tests[:FOLDS], tests[FOLDS:]):
        assert sorted(np.concatenate(deal)) == list(range(ROWS))
    assert set(tests[0]) != set(tests[FOLDS])


def test_each_step_between_the_protocols_changes_one_thing():
    steps = (PUBLISHED, NO_LEAKS, SMALLER_TRAINING, HELD_OUT)
    published, no_leaks, smaller, held_out = (draw_split(data(ordered=True), "table", step, 0, 0) for step in steps)
    assert set(published.stop) == set(published.test)
    assert set(no_leaks.train) == set(published.train)
    assert not set(no_leaks.test) & {*no_leaks.train, *no_leaks.stop, *no_leaks.calibration}
    assert len(smaller.train) == pytest.approx(len(held_out.train), rel=0.15)
    assert np.isin(smaller.test + 1, smaller.train).mean() > 0.3
    assert not np.isin(held_out.test + 1, held_out.train).any()


@pytest.mark.parametrize("repeat", range(3))
def test_forward_in_time_nothing_is_learnt_from_later_rows(repeat):
    split = draw_split(data(ordered=True), "table", FORWARD, repeat, 0)
    assert max(*split.train, *split.stop) < split.calibration.min() <= split.calibration.max() < split.test.min()


def test_single_training_rows_stop_the_training_and_none_of_them_is_near_a_test_row():
    split = draw_split(data(ordered=True), "table", HELD_OUT, 0, 0)
    assert np.isin(split.stop + 1, split.train).mean() > 0.7
    assert not np.isin(np.r_[split.test + 1, split.test - 1], split.stop).any()


def test_every_object_that_neither_tests_nor_stops_is_trained_on_once():
    split = draw_split(data(groups=np.arange(ROWS) % 20), "points", HELD_OUT, 0, 0)
    assert sorted([*split.train, *split.stop, *split.test]) == list(range(ROWS))
    assert not set(split.train % 20) & set(split.test % 20)

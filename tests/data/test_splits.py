import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirvana_core.data import splits
from nirvana_core.data.scaling import Scaling
from nirvana_core.errors import InputError


@given(st.integers(60, 600), st.integers(3, 30), st.integers(0, 99))
def test_no_group_is_in_two_parts_and_no_row_is_lost(count, group_count, seed):
    rng = np.random.default_rng(seed)
    groups = np.arange(count) % group_count
    split = splits.cross_fitted(rng.integers(3, size=count), groups, False, rng)[0]
    parts = split if group_count > 20 else (np.r_[split.train, split.stop], split.calibration, split.test)
    assert all(len(part) for part in split)
    assert sorted(np.concatenate(split)) == list(range(count))
    for a, b in itertools.combinations(parts, 2):
        assert not set(groups[a]) & set(groups[b])


@given(st.integers(0, 99))
def test_parts_of_a_time_series_are_a_gap_apart(seed):
    rng = np.random.default_rng(seed)
    split = splits.cross_fitted(rng.integers(2, size=3600), None, True, rng)[0]
    for a, b in itertools.combinations(split, 2):
        assert np.abs(a[:, None] - b).min() > 10
    assert 0.3 < len(split.test) / 3600 < 0.36


def test_a_deployed_time_series_is_calibrated_on_later_rows():
    split = splits.for_deployment(np.arange(1000) % 2, None, True, np.random.default_rng(0))
    assert split.train.max() + 1 < split.stop.min()
    assert split.stop.max() + 1 < split.calibration.min()


def test_with_one_recording_for_each_class_every_class_is_trained_on_and_calibrated():
    y = np.repeat([0, 1, 2], 300)
    split = splits.for_deployment(y, None, True, np.random.default_rng(0))
    for label in range(3):
        assert split.train[y[split.train] == label].max() < split.calibration[y[split.calibration] == label].min()


@given(st.integers(0, 99), st.sampled_from(["rows", "groups", "time"]))
def test_cross_fitting_tests_each_row_once_and_keeps_units_whole(seed, kind):
    rng = np.random.default_rng(seed)
    y, groups = rng.integers(3, size=1800), rng.integers(40, size=1800) if kind == "groups" else None
    folds = splits.cross_fitted(y, groups, kind == "time", rng)
    units = splits.resampling_units(1800, groups, kind == "time")
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(1800))
    for fold in folds:
        assert all(set(y[part]) == {0, 1, 2} for part in fold)
        assert 0.25 < len(fold.calibration) / (1800 - len(fold.test)) < 0.42
        for a, b in itertools.combinations(fold, 2):
            assert not set(units[a]) & set(units[b])
            assert kind != "time" or np.abs(a[:, None] - b).min() > 5


def test_too_few_groups_is_an_error():
    with pytest.raises(InputError, match="too few to split"):
        splits.cross_fitted(np.arange(40) % 2, np.arange(40) // 20, False, np.random.default_rng(0))


def test_rebalancing_evens_the_classes_out_of_the_given_rows():
    y = np.repeat([0, 1, 0], [90, 10, 50])
    rows = splits.rebalanced(np.arange(100), y, np.random.default_rng(0))
    assert list(np.bincount(y[rows])) == [50, 50]
    assert rows.max() < 100


def test_scaling_fills_gaps_and_drops_constant_and_correlated_columns():
    a, b = np.random.default_rng(0).normal(size=(2, 100))
    scaling = Scaling.fit(np.column_stack([a, np.ones(100), -3 * a, b]), "minmax", correlation=0.95)
    scaled = scaling(np.array([[a.max(), 1, 0, np.nan]]))
    np.testing.assert_allclose(scaled, [[1, (np.median(b) - b.min()) / np.ptp(b)]], rtol=1e-5)

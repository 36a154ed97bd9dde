import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirvana.data import splits
from nirvana.data.scaling import Scaling
from nirvana.errors import InputError


@given(st.integers(60, 600), st.integers(3, 30), st.integers(0, 99))
def test_no_group_is_in_two_parts_and_no_row_is_lost(count, group_count, seed):
    rng = np.random.default_rng(seed)
    groups = np.arange(count) % group_count
    split = splits.held_out(rng.integers(3, size=count), groups, False, rng)
    parts = np.r_[split.train, split.stop], split.calibration, split.test
    assert all(len(part) for part in split)
    assert sorted(np.concatenate(split)) == list(range(count))
    for a, b in itertools.combinations(parts, 2):
        assert not set(groups[a]) & set(groups[b])


@given(st.integers(0, 99))
def test_parts_of_a_time_series_are_a_gap_apart(seed):
    rng = np.random.default_rng(seed)
    split = splits.held_out(rng.integers(2, size=3600), None, True, rng)
    for a, b in itertools.combinations([np.r_[split.train, split.stop], split.calibration, split.test], 2):
        assert np.abs(a[:, None] - b).min() > 10
    assert 0.28 < len(split.test) / 3600 < 0.35


def test_a_deployed_time_series_is_calibrated_on_later_rows():
    split = splits.for_deployment(np.arange(1000) % 2, None, True, np.random.default_rng(0))
    assert max(*split.train, *split.stop) + 1 < split.calibration.min()


def test_too_few_groups_is_an_error():
    with pytest.raises(InputError, match="too few to split"):
        splits.held_out(np.arange(40) % 2, np.arange(40) // 20, False, np.random.default_rng(0))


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

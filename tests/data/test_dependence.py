import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from nirvana_core.data.dependence import find_dependence, overlap

seeds = st.integers(0, 9999)


def independent(rng, rows=1000):
    X = rng.normal(size=(rows, 5)) @ rng.normal(size=(5, 5))
    return X, np.digitize(X[:, 0] + rng.normal(size=rows), [-1, 1])


def slow_sensors(rng, rows=2000, columns=4):
    X = lfilter([1], [1, -0.98], rng.normal(size=(rows, columns)), axis=0)
    y = np.isin(np.arange(rows) * 10 // rows, [2, 7]).astype(int)
    return X + 3 * y[:, None], y


def switches(rng, rows=1500):
    """Few discrete, correlated columns, so that most rows repeat by chance."""
    X = (rng.normal(size=(rows, 1)) + rng.normal(size=(rows, 7)) > 0.5).astype(float)
    return X, (X[:, 0] + rng.random(rows) > 1.2).astype(int)


def amounts(rng, rows=1000):
    """Skewed counts and mostly empty amounts, whose rows cluster around zero."""
    X, y = independent(rng, rows)
    X = np.exp(X / X.std())
    return np.c_[rng.poisson(2 * X), X.round(2) * (rng.random(X.shape) < 0.2)].astype(float), y


def same_partition(a, b):
    return np.array_equal(pd.factorize(a)[0], pd.factorize(b)[0])


@settings(max_examples=12)
@given(seeds, st.sampled_from([30, 100, 1000]), st.sampled_from([independent, switches]))
def test_independent_rows_give_no_sign_however_they_are_sorted(seed, rows, make):
    X, y = make(np.random.default_rng(seed), rows)
    for order in np.arange(rows), y.argsort(kind="stable"), X[:, 0].argsort(), np.lexsort([*X.T, y]):
        assert find_dependence(X[order], y[order]).reason == ""


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_cluster_around_zero_give_no_sign(seed):
    X, y = amounts(np.random.default_rng(seed))
    for columns in slice(5), slice(5, 7), slice(None):
        assert find_dependence(X[y.argsort(), columns], np.sort(y)).reason == ""


def test_rows_sorted_by_a_numeric_target_are_independent():
    X, _ = independent(np.random.default_rng(0))
    y = X[:, 0] ** 3 + X[:, 1]
    assert find_dependence(X[y.argsort()], np.sort(y)).reason == ""


def test_a_table_of_all_configurations_is_independent():
    X = np.array(list(itertools.product(range(4), range(3), range(6), range(3), range(2), range(7))))
    y = (X[:, 0] > X[:, 2]).astype(int)
    valid = X.sum(axis=1) % 5 > 0
    assert find_dependence(X, y).reason == find_dependence(X[valid], y[valid]).reason == ""
    assert find_dependence(np.c_[X, np.random.default_rng(0).normal(size=len(X))], y).reason == ""


def test_rows_sorted_by_a_site_that_shifts_their_readings_are_independent():
    rng = np.random.default_rng(0)
    X, y = independent(rng)
    site = np.sort(rng.integers(4, size=1000))
    assert find_dependence(np.c_[X + 5 * site[:, None] ** 2, np.eye(4)[site]], y).reason == ""


@settings(max_examples=5)
@given(seeds)
def test_slow_sensors_are_a_log_even_if_the_label_seldom_changes(seed):
    rng = np.random.default_rng(seed)
    X, y = slow_sensors(rng)
    noise = rng.normal(size=(len(y), 9))
    two_machines = np.stack([X, slow_sensors(rng)[0]], axis=1).reshape(-1, 4)[: len(y)]
    for table in X, np.c_[noise, X[:, 0]], np.c_[np.arange(len(y)), X], two_machines:
        found = find_dependence(table, y)
        assert found.ordered and found.replayed is None


@pytest.mark.parametrize(("noise", "step"), [(1.5, 0.001), (0.3, 0.3), (0, 0.25)])
def test_noisy_and_coarse_sensors_are_a_log_also_beside_a_running_total(noise, step):
    rng = np.random.default_rng(0)
    waves = np.sin(np.arange(2000)[:, None] / [100, 150, 220, 290])
    X = ((waves + noise * rng.normal(size=waves.shape)) / step).round()
    y = np.arange(2000) // 200 % 5 == 2
    assert find_dependence(X, y).ordered
    assert noise > 1 or find_dependence(np.c_[X, rng.random(2000).cumsum()], y).ordered


def test_a_log_of_switches_is_a_log():
    rng = np.random.default_rng(0)
    X, y = switches(rng, 400)
    held = np.repeat(np.arange(400), rng.integers(1, 12, 400))
    assert find_dependence(X[held, :4], y[held]).ordered


def test_a_stretch_that_a_log_repeats_is_found():
    X, y = slow_sensors(np.random.default_rng(0))
    rows = np.r_[0:1200, 900:2000]
    assert np.flatnonzero(find_dependence(X[rows], y[rows]).replayed).tolist() == list(range(1200, 1500))


@pytest.mark.parametrize("make", [independent, switches])
@pytest.mark.parametrize("copying", [lambda rows: np.tile(rows, 2), lambda rows: np.repeat(rows, 3)])
def test_copies_of_a_row_share_its_group(make, copying):
    X, y = make(np.random.default_rng(0), 300)
    rows = copying(np.arange(300))
    groups = find_dependence(X[rows], y[rows]).groups
    assert same_partition(groups, np.unique(X[rows], axis=0, return_inverse=True)[1])


def test_oversampled_rows_are_groups_but_one_common_idle_row_is_not():
    rng = np.random.default_rng(0)
    X, y = independent(rng)
    rows = rng.integers(1000, size=1500)
    assert same_partition(find_dependence(X[rows], y[rows]).groups, rows)
    X[rng.random(1000) < 0.3] = 0
    assert find_dependence(X, y).reason == ""


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_column_whose_rows_are_alike_holds_groups(shuffled):
    rng = np.random.default_rng(0)
    patient = rng.permutation(np.arange(1000) // 20) if shuffled else np.arange(1000) // 20
    X = np.c_[rng.normal(size=(50, 4))[patient] + rng.normal(size=(1000, 4)), (patient - 25) / 7]
    found = find_dependence(X, patient % 2)
    assert found.column == 4 and same_partition(found.groups, patient)


def test_a_rounded_measurement_holds_no_groups():
    X, y = independent(np.random.default_rng(0))
    assert find_dependence(np.c_[X, (3 * X.sum(axis=1)).round()], y).reason == ""


def test_shuffled_near_copies_are_groups():
    rng = np.random.default_rng(0)
    original = rng.permutation(np.arange(1000) // 5)
    X = rng.normal(size=(200, 6))[original] + rng.normal(0, 0.03, (1000, 6))
    groups = find_dependence(X, original % 2).groups
    assert (pd.Series(groups).groupby(original).nunique() == 1).mean() > 0.95
    assert len(set(groups)) > 180


@given(seeds, st.sampled_from([independent, switches]))
def test_overlap_is_found_only_beyond_chance(seed, make):
    X, _ = make(np.random.default_rng(seed), 1000)
    assert not overlap(X[:600], X[600:]).any()
    assert overlap(X[:600], X[:600].astype(np.float32)).all()


def test_overlap_names_the_shared_rows_also_if_they_were_copied_before_the_split():
    rng = np.random.default_rng(0)
    X, _ = independent(rng)
    assert overlap(X[:600], X[500:]).tolist() == [True] * 100 + [False] * 400
    rows = rng.permutation(np.tile(np.arange(1000), 2))
    assert overlap(X[rows[:1200]], X[rows[1200:]]).tolist() == np.isin(rows[1200:], rows[:1200]).tolist()

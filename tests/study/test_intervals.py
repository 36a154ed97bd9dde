import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nirvana.study.intervals import over_data_sets, over_repeats, over_units_and_deals, summarise


def mean(rows):
    return rows.value.mean()


def t_interval(values):
    return pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


def test_over_data_sets_it_is_students_interval():
    values = np.random.default_rng(0).normal(size=20)
    assert over_data_sets(pd.Series([*values, np.nan])) == t_interval(values)


def test_for_a_mean_over_equal_blocks_it_is_students_interval_over_the_blocks():
    values = np.random.default_rng(0).normal(size=(30, 8))
    rows = pd.DataFrame({"value": values.ravel(), "unit": np.repeat(np.arange(30), 8), "repeat": 0, "deal": 0})
    estimate = over_units_and_deals(rows, mean)
    assert (estimate.low, estimate.high) == t_interval(values.mean(axis=1))


def test_more_deals_of_the_same_rows_narrow_nothing_and_deals_that_disagree_widen_it():
    rows = pd.DataFrame({"value": np.random.default_rng(0).normal(size=500), "unit": np.arange(500), "repeat": 0})

    def width(shifts):
        deals = [rows.assign(deal=deal, value=rows.value + shift) for deal, shift in enumerate(shifts)]
        estimate = over_units_and_deals(pd.concat(deals), mean)
        return estimate.high - estimate.low

    assert width([0]) == pytest.approx(width([0, 0, 0, 0]))
    assert width([-0.3, 0, 0.3]) > 3 * width([0])


def test_rows_that_come_in_runs_are_covered_only_by_resampling_their_blocks():
    rng, blocks, covered = np.random.default_rng(0), np.repeat(np.arange(12), 25), {"blocks": [], "rows": []}
    for _ in range(60):
        rows = pd.DataFrame({"value": rng.normal(size=12)[blocks] + rng.normal(size=300), "repeat": 0, "deal": 0})
        for units, found in covered.items():
            estimate = over_units_and_deals(rows.assign(unit=blocks if units == "blocks" else rows.index), mean)
            found.append(estimate.low < 0 < estimate.high)
    assert np.mean(covered["blocks"]) >= 0.9 > 0.7 > np.mean(covered["rows"])


def test_a_summary_stays_within_what_the_quantity_can_be():
    results = pd.DataFrame({"metric": "precision", "value": [1, 1, 0.4]})
    assert summarise(results, ["metric"]).high.item() > 1
    assert summarise(results, ["metric"], within=(0, 1))[["mean", "high"]].iloc[0].tolist() == pytest.approx([0.8, 1])


def test_intervals_cover_the_truth_although_splits_share_their_rows():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        rows = rng.normal(size=300)
        low, high = over_repeats([rng.permutation(rows)[:100].mean() for _ in range(20)])
        covered.append(low < 0 < high)
    assert 0.92 < np.mean(covered) < 0.995


def test_the_degrees_of_freedom_are_those_of_welchs_test():
    rng = np.random.default_rng(0)
    units, shifts = rng.normal(size=30), rng.normal(0, 0.3, size=2)
    rows = pd.concat(
        pd.DataFrame({"value": units + shift, "unit": range(30), "repeat": 0, "deal": deal})
        for deal, shift in enumerate(shifts)
    )
    estimate, expected = over_units_and_deals(rows, mean), stats.ttest_ind(units, -shifts, equal_var=False)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected.confidence_interval()))

import numpy as np
import pytest
from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value
from scipy import stats

from nirvana.validator.promise import make_promise


def promise(errors, **options):
    suspicion = np.r_[errors, np.full(50, -9.0)]
    if "groups" in options:
        options["groups"] = np.r_[options["groups"], np.zeros(50, int)]
    return make_promise(suspicion, np.arange(len(suspicion)) < len(errors), 0.1, 0.9, **options)


@pytest.mark.parametrize("errors", [5, 22, 100, 1000])
def test_the_stated_bound_is_broken_as_often_as_the_confidence_allows(errors):
    rng = np.random.default_rng(errors)
    promises = [promise(rng.random(errors)) for _ in range(1500)]  # a uniform score's threshold is its true miss rate
    broken = np.mean([made.threshold > made.miss_rate for made in promises])
    assert 0.03 < broken < 0.12
    assert (promises[0].miss_rate > 0.1) == (errors < 22) == ("weaker" in promises[0].sentence)


def test_groups_keep_a_promise_that_their_rows_alone_would_break():
    rng, groups, broken = np.random.default_rng(0), np.repeat(np.arange(40), 25), {True: [], False: []}
    for _ in range(300):
        errors = rng.normal(size=40)[groups] * 0.99 + rng.normal(size=1000) * (1 - 0.99**2) ** 0.5
        for grouped, found in broken.items():
            found.append(stats.norm.cdf(promise(errors, **({"groups": groups} if grouped else {})).threshold) > 0.1)
    assert np.mean(broken[True]) <= 0.1
    assert np.mean(broken[False]) > 0.25


def test_the_grouped_threshold_is_the_last_that_mapie_accepts():
    errors, groups = np.linspace(0, 1, 600), np.arange(600) % 200
    missed = np.sum(errors < promise(errors, groups=groups).threshold)
    p_values = compute_hoeffding_bentkus_p_value(np.array([missed, missed + 1]) / 600, 200, np.array([0.1])).ravel()
    assert p_values[0] <= 0.1 < p_values[1]


def test_without_errors_or_unseen_rows_nothing_is_promised():
    assert make_promise(np.arange(100.0), np.zeros(100, bool), 0.1, 0.9).flagged == 0.1
    assert (
        promise(np.arange(100.0), unseen=False).kind
        == make_promise(np.arange(9.0), np.zeros(9, bool), 0.1, 0.9).kind
        == "none"
    )


def test_a_time_series_gets_a_forward_estimate_that_shows_decay():
    rng = np.random.default_rng(0)
    wrong, noise = rng.random(5000) < 0.3, rng.normal(size=5000)
    steady, decaying = (
        make_promise(noise - np.linspace(0, slope, 5000), wrong, 0.1, 0.9, ordered=True) for slope in (0, 4)
    )
    assert steady.kind == decaying.kind == "estimate"
    assert steady.miss_rate < 0.12 < 0.3 < decaying.miss_rate

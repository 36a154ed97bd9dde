import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value
from scipy import stats

from nirvana_core.validator.assumptions import Assumptions
from nirvana_core.validator.error_rates import learn_then_test
from nirvana_core.validator.labels import Labels
from nirvana_core.validator.policy import Policy
from nirvana_core.validator.thresholds import MissTarget, Record, across_stretches, with_confidence

LABELS = Labels(["ok", "fault"])
LOG = Assumptions("estimate", is_log=True)


def record(error_score, wrong, truth=None, flagged=None, groups=None):
    never = np.zeros(len(wrong), bool)
    truth = wrong.astype(int) if truth is None else truth
    flagged = never if flagged is None else flagged
    groups = np.arange(len(wrong)) if groups is None else groups
    origin = np.full(len(wrong), ""), np.full(len(wrong), np.nan), np.zeros(len(wrong), int)
    return Record(error_score[:, None], never, never, truth, truth ^ wrong, wrong, groups, flagged, *origin)


def policy(rows, assumptions=Assumptions("guarantee"), targets=(MissTarget(None, 0.1),)):  # noqa: B008
    return Policy.of(rows, assumptions, list(targets), 0.9, 0, LABELS)


@pytest.mark.parametrize("errors", [22, 100, 1000])
def test_the_bound_is_broken_as_often_as_the_confidence_allows(errors):
    rng = np.random.default_rng(errors)
    # A uniform score's threshold is its true miss rate.
    true_rates = np.array([with_confidence(rng.random(errors), np.arange(errors), 0.1, 0.9) for _ in range(1000)])
    assert 0.03 < np.mean(true_rates > 0.1) < 0.125


def test_few_errors_give_the_weaker_bound_that_they_support():
    promise = policy(record(np.linspace(-9, -1, 100), np.arange(100) % 20 == 7)).promise
    assert stats.binom.cdf(0, 5, promise.miss_rate) == pytest.approx(0.1)
    assert "weaker than the 10.0% asked for, which takes 22" in promise.sentence


def test_groups_keep_a_promise_that_their_rows_alone_would_break():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(40), 25)
    broken = []
    for _ in range(300):
        errors = rng.normal(size=40)[groups] * 0.99 + rng.normal(size=1000) * (1 - 0.99**2) ** 0.5
        broken.append([stats.norm.cdf(with_confidence(errors, by, 0.1, 0.9)) > 0.1 for by in (groups, np.arange(1000))])
    as_groups, as_rows = np.mean(broken, axis=0)
    assert as_groups <= 0.1 < 0.25 < as_rows


def test_the_grouped_threshold_is_the_last_that_mapie_accepts():
    errors = np.linspace(0, 1, 600)
    missed = np.sum(errors < with_confidence(errors, np.arange(600) % 200, 0.1, 0.9))
    p_values = compute_hoeffding_bentkus_p_value(np.array([missed, missed + 1]) / 600, 200, np.array([0.1])).ravel()
    assert p_values[0] <= 0.1 < p_values[1]


def test_without_errors_nothing_is_promised_and_a_tenth_is_flagged():
    promise = policy(record(np.linspace(-9, -3, 100), np.zeros(100, bool))).promise
    assert (promise.kind, promise.flagged) == ("none", 0.1)


def test_a_logs_threshold_holds_in_its_hardest_stretch():
    rng = np.random.default_rng(0)
    wrong, stretch = rng.random(10_000) < 0.1, np.arange(10_000) // 1000
    error_score = rng.normal(size=10_000) + wrong * np.where(stretch == 6, 2, 6)
    threshold = across_stretches(error_score, wrong, 0.1)
    assert 0.05 < np.mean(error_score[wrong & (stretch == 6)] < threshold) <= 0.1


def test_one_stretch_of_invisible_errors_does_not_flag_nearly_every_row():
    rng = np.random.default_rng(0)
    wrong, stretch = rng.random(10_000) < 0.05, np.arange(10_000) // 1000
    error_score = rng.normal(size=10_000) + wrong * np.where(stretch == 6, 0, 6)
    assert np.mean(error_score >= across_stretches(error_score, wrong, 0.1)) == pytest.approx(0.5, abs=0.01)


def test_a_log_gets_a_forward_estimate_that_shows_decay():
    rng = np.random.default_rng(0)
    wrong = rng.random(5000) < 0.2
    noise = rng.normal(size=5000) + 3 * wrong - 5
    steady, decaying = (policy(record(noise - np.linspace(0, fall, 5000), wrong), LOG).promise for fall in (0, 8))
    assert steady.kind == decaying.kind == "estimate"
    assert steady.miss_rate < 0.12 < 0.2 < decaying.miss_rate


def test_a_class_gets_its_own_miss_rate_without_flags_on_rows_that_predict_it():
    rng = np.random.default_rng(0)
    wrong, truth = rng.random(20_000) < 0.1, rng.integers(2, size=20_000)
    rows = record(rng.normal(size=20_000) + 2 * wrong - 4, wrong, truth)
    plain, strict = policy(rows), policy(rows, targets=[MissTarget(None, 0.1), MissTarget(1, 0.02)])
    flagged = strict.rule.flags(rows)
    assert np.mean(~flagged[wrong & (truth == 1)]) <= 0.02 < np.mean(~plain.rule.flags(rows)[wrong & (truth == 1)])
    np.testing.assert_array_equal(flagged[rows.prediction == 1], plain.rule.flags(rows)[rows.prediction == 1])
    assert strict.promise.by_class == {"fault": 0.02}


@settings(max_examples=10)
@given(seed=st.integers(0, 999), delay=st.integers(0, 4), jumps=st.lists(st.floats(-9, 4), min_size=2, max_size=6))
def test_missed_errors_stay_within_the_bound_under_delays_and_abrupt_changes(seed, delay, jumps):
    rng = np.random.default_rng(seed)

    def batch(shift_of_errors):
        wrong = rng.random(150) < 0.3
        return rng.normal(size=150) - 3 + shift_of_errors * wrong, wrong

    current, waiting = policy(record(*batch(3)), LOG), []
    errors = missed = most_waiting = 0
    for shift in np.repeat(jumps, 36 // len(jumps)):
        error_score, wrong = batch(shift)
        flagged = current.rule.flags(record(error_score, wrong))
        waiting.append(record(error_score, wrong, flagged=flagged))
        errors, missed = errors + wrong.sum(), missed + (wrong & ~flagged).sum()
        most_waiting = max(most_waiting, sum(rows.wrong.sum() for rows in waiting))
        assert missed <= 0.1 * errors + current.targets[0].debt_limit + most_waiting
        if len(waiting) > delay:
            current = current.after(waiting.pop(0), LABELS)


def test_errors_that_always_hide_below_the_threshold_are_repaid():
    """The hardest drift: each batch's errors are less suspect than any row before them."""
    wrong = np.arange(100) < 20
    current = policy(record(np.where(wrong, 2.0, -2.0), wrong), LOG)
    for step in range(250):
        error_score = np.where(wrong, -3.0 - step, -2.0)
        flagged = current.rule.flags(record(error_score, wrong))
        current = current.after(record(error_score, wrong, flagged=flagged), LABELS)
    account = current.targets[0]
    assert 0.09 < account.missed / account.errors <= 0.1 + (150 + 20) / 5000
    assert len(current.record) == 20_000


GRID = (np.arange(20_000) + 0.5) / 20_000
CHANCE_WRONG = {  # by the error score, which is uniform
    "rising": lambda score: 0.2 * score**3,
    "just above the rate": lambda score: np.full_like(score, 0.0205),
    "not monotone": lambda score: np.where((score > 0.1) & (score < 0.2), 0.08, 0.06 * score**2),
}


@pytest.mark.parametrize("shape", CHANCE_WRONG)
def test_an_error_rate_is_exceeded_no_more_often_than_the_confidence_allows(shape):
    rng, chance, thresholds = np.random.default_rng(0), CHANCE_WRONG[shape], []
    for _ in range(300):
        score = rng.random(2500)
        thresholds.append(learn_then_test(score, rng.random(2500) < chance(score), np.arange(2500), 0.02, 0.9))
    assert np.mean([limit > 0 and chance(GRID[limit > GRID]).mean() > 0.02 for limit in thresholds]) <= 0.1
    if shape == "rising":  # where the rate allows a threshold of 0.737
        assert np.median(thresholds) > 0.62


def test_groups_keep_an_error_rate_that_their_rows_alone_would_break():
    rng, groups, passed = np.random.default_rng(0), np.repeat(np.arange(100), 20), []
    for _ in range(400):
        wrong = (rng.random(100) < 0.055)[groups]  # so every threshold is above 5%
        passed.append([learn_then_test(rng.random(2000), wrong, by, 0.05, 0.9) > 0 for by in (groups, np.arange(2000))])
    as_groups, as_rows = np.mean(passed, axis=0)
    assert as_groups <= 0.1 < 0.15 < as_rows


@pytest.mark.parametrize(
    ("rows", "words"), [(150, "takes at least 230 labelled rows, and there are 150"), (3000, "have too many errors")]
)
def test_an_error_rate_out_of_reach_flags_all_rows_and_names_one_within_reach(rows, words):
    rng = np.random.default_rng(1)
    start = policy(record(rng.normal(size=rows) - 4, rng.random(rows) < 0.03))
    promise = start.with_error_rate(0.01, LABELS).promise
    assert (promise.kind, promise.flagged) == ("none", 1)
    assert words in promise.sentence
    offered = float(promise.sentence.rstrip(".").split()[-1])
    assert start.with_error_rate(offered, LABELS).promise.kind == "guarantee"

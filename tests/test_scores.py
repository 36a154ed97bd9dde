import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from nirvana_core import scores


def detector(seed, count=2000):
    rng = np.random.default_rng(seed)
    wrong = rng.random(count) < 0.2
    return wrong, rng.normal(size=count) + wrong


@given(st.integers(0, 999), st.sampled_from(["macro", "weighted"]))
def test_scores_are_scikit_learns(seed, average):
    truth, prediction = np.random.default_rng(seed).choice([0, 1, 2, 5], size=(2, 12))
    expected = metrics.precision_recall_fscore_support(truth, prediction, average=average, zero_division=0)[:3]
    found = scores.classification(truth, prediction, average)
    assert [found[name] for name in ("precision", "recall", "f1")] == pytest.approx(expected)


@given(st.integers(0, 99))
def test_curves_have_the_areas_that_theory_gives(seed):
    wrong, error_score = detector(seed)
    area, rate, curves = (
        metrics.roc_auc_score(wrong, error_score),
        wrong.mean(),
        scores.curves(wrong, error_score, 1000),
    )
    augrc = np.trapezoid((curves.risk * curves.share).fillna(0), curves.share)
    assert augrc == pytest.approx((1 - area) * rate * (1 - rate) + rate**2 / 2, abs=1e-4)
    positions = np.flatnonzero(wrong[np.argsort(-error_score)]) + 1
    apfd = 1 - positions.mean() / len(wrong) + 1 / (2 * len(wrong))
    assert scores.detection(wrong, error_score)["apfd"] == pytest.approx(apfd)
    assert np.trapezoid(curves.found, curves.share) == pytest.approx(apfd, abs=1e-4)


def test_missed_errors_are_counted_at_ten_percent_false_alarms():
    assert scores.detection(*detector(0, 200_000))["missed"] == pytest.approx(
        stats.norm.cdf(stats.norm.ppf(0.9) - 1), abs=0.01
    )


def test_discarding_by_hand():
    table = pd.DataFrame({"truth": [0, 1, 0, 1], "prediction": [0, 1, 1, 0], "entropy": [0.1, 0.3, 0.5, 1.0]})
    table["wrong"] = table.truth != table.prediction
    assert list(scores.discard_curve(table, ["entropy"], [0.25, 0.5]).score) == pytest.approx([2 / 3, 1])


def test_the_nearest_threshold_recovers_the_one_that_raised_the_alarms():
    wrong, entropy = detector(0)
    alarms, caught = np.mean(entropy[~wrong] > 1), np.mean(entropy[wrong] > 1)
    found = scores.nearest_threshold(pd.DataFrame({"wrong": wrong, "entropy": entropy}), alarms)
    assert found == pytest.approx({"threshold": 1, "fpr": alarms, "tpr": caught}, abs=0.015)
    assert scores.caught_at(wrong, entropy, alarms) == pytest.approx(caught, abs=0.005)


@given(st.integers(0, 99))
def test_the_rows_contributions_give_the_auroc_of_all_rows_and_nearly_that_of_most(seed):
    wrong, error_score = detector(seed)
    error_score = error_score.round(1)
    contributions = scores.auroc_by_row(wrong, error_score)
    assert contributions.mean() == pytest.approx(metrics.roc_auc_score(wrong, error_score))
    assert contributions[60:].mean() == pytest.approx(metrics.roc_auc_score(wrong[60:], error_score[60:]), abs=3e-4)


def test_ties_in_uncertainty_are_not_broken_by_the_order_of_the_rows():
    chosen = scores.most_uncertain(pd.DataFrame({"entropy": [0.0] * 999 + [1.0]}), "entropy", 0.2)
    assert chosen.sum() == 200 and chosen[-1]
    assert 80 < chosen[:500].sum() < 120


@given(st.integers(0, 999))
def test_the_areas_are_those_under_the_risk_curves_drawn_row_by_row(seed):
    wrong, score = detector(seed, 300)
    errors_kept = np.array([wrong[score <= threshold].sum() for threshold in np.sort(score)])
    found = scores.areas(wrong, score)
    assert found["AURC"] == pytest.approx(np.mean(errors_kept / np.arange(1, 301)))
    assert found["AUGRC"] == pytest.approx(np.trapezoid(np.r_[0, errors_kept] / 300, dx=1 / 300))
    assert scores.areas(wrong, 0 * score)["AURC"] == pytest.approx(wrong.mean())


def test_log_loss_is_scikit_learns_and_the_calibration_error_is_the_mean_gap():
    rng = np.random.default_rng(0)
    p_wrong = rng.uniform(0, 0.8, 50_000)
    wrong = rng.random(50_000) < p_wrong
    assert scores.calibration(wrong, p_wrong)["log loss"] == pytest.approx(metrics.log_loss(wrong, p_wrong))
    assert scores.calibration(wrong, p_wrong)["calibration error"] < 0.01
    assert scores.calibration(wrong, p_wrong + 0.1)["calibration error"] == pytest.approx(0.1, abs=0.01)

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from nirvana import scores
from nirvana.study import claims
from nirvana.study.svm import PaperValidator, against_threshold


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
    wrong, suspicion = detector(seed)
    area, rate, curves = metrics.roc_auc_score(wrong, suspicion), wrong.mean(), scores.curves(wrong, suspicion, 1000)
    augrc = np.trapezoid((curves.risk * curves.share).fillna(0), curves.share)
    assert augrc == pytest.approx((1 - area) * rate * (1 - rate) + rate**2 / 2, abs=1e-4)
    positions = np.flatnonzero(wrong[np.argsort(-suspicion)]) + 1
    apfd = 1 - positions.mean() / len(wrong) + 1 / (2 * len(wrong))
    assert scores.detection(wrong, suspicion)["apfd"] == pytest.approx(apfd)
    assert np.trapezoid(curves.found, curves.share) == pytest.approx(apfd, abs=1e-4)


def test_missed_errors_are_counted_at_ten_percent_false_alarms():
    assert scores.detection(*detector(0, 200_000))["missed"] == pytest.approx(
        stats.norm.cdf(stats.norm.ppf(0.9) - 1), abs=0.01
    )


def test_equation4_and_discarding_by_hand():
    table = pd.DataFrame({"truth": [0, 1, 0, 1], "prediction": [0, 1, 1, 0], "entropy": [0.1, 0.3, 0.5, 1.0]})
    table["wrong"] = table.truth != table.prediction
    assert scores.equation4(table) == pytest.approx({"text": 0.2 + 1.5 + 2, "code": 0.2 + 1 / 0.75 + 2})
    assert list(scores.discard_curve(table, ["entropy"], [0, 0.5]).score) == [0.5, 1]


def test_the_papers_svm_memorises_noise():
    rng = np.random.default_rng(0)
    fitted, fresh = (
        pd.DataFrame({"entropy": rng.random(150), "variance": rng.random(150), "wrong": rng.random(150) < 0.3})
        for _ in "ab"
    )
    svm = PaperValidator().fit(fitted)
    assert np.mean((svm.suspicion(fitted) > 0) == fitted.wrong) > 0.95
    assert abs(scores.auroc(fresh.wrong, svm.suspicion(fresh)) - 0.5) < 0.15


def test_a_threshold_ties_with_itself_in_table7():
    wrong, entropy = detector(0)
    rates = against_threshold(pd.DataFrame({"wrong": wrong, "entropy": entropy}), entropy > 1)
    assert rates["svm", "tpr"] == pytest.approx(rates["entropy_threshold", "tpr"], abs=0.01)


@pytest.mark.parametrize(
    ("key", "low", "high", "verdict"),
    [
        ("RQ0b", 0.01, 0.02, claims.HOLDS),
        ("RQ0b", -0.01, 0.02, claims.INCONCLUSIVE),
        ("RQ0b", 0, 0, claims.FAILS),
        ("RQ0c", -0.005, 0.005, claims.HOLDS),
        ("RQ0c", 0.005, 0.02, claims.INCONCLUSIVE),
        ("RQ0c", 0.02, 0.03, claims.FAILS),
        ("L3", -0.2, -0.1, claims.HOLDS),
        ("RQ2a", np.nan, np.nan, claims.UNTESTABLE),
    ],
)
def test_verdicts(key, low, high, verdict):
    assert claims.CLAIMS[key].verdict(low, high) == verdict


def test_intervals_cover_the_truth_although_splits_share_their_rows():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        rows = rng.normal(size=300)
        low, high = claims.interval([rng.permutation(rows)[:100].mean() for _ in range(20)])
        covered.append(low < 0 < high)
    assert 0.92 < np.mean(covered) < 0.995

from dataclasses import replace

import pytest

from nirvana import Claim
from nirvana.cases import BUILT_IN
from nirvana.study import members
from nirvana.study.claims import CLAIMS, judge
from nirvana.study.intervals import Estimate
from nirvana_core.errors import InputError

SATELLITE = BUILT_IN["satellite"]
BAND = Claim("X", "It makes no difference", "a difference", above=-0.01, below=0.01)


@pytest.mark.parametrize(
    ("claim", "low", "mean", "high", "verdict"),
    [
        ("RQ4a", -0.03, -0.02, -0.01, "does not hold"),
        ("RQ4a", 0, 0, 0, "too small to matter"),
        ("RQ4a", -0.01, 0.0, 0.01, "too small to matter"),
        ("RQ4a", 0.005, 0.01, 0.015, "too small to matter"),
        ("RQ4a", 0.005, 0.015, 0.025, "inconclusive"),
        ("RQ4a", 0.005, 0.025, 0.045, "holds"),
        ("RQ4a", -0.01, 0.03, 0.07, "inconclusive"),
        ("RQ0a", -0.009, 0.0, 0.009, "holds"),
        ("RQ0b", 0.001, 0.002, 0.003, "holds"),
        (BAND, -0.005, 0.0, 0.005, "holds"),
        (BAND, 0.005, 0.02, 0.035, "inconclusive"),
        (BAND, 0.015, 0.02, 0.025, "does not hold"),
        (BAND, -0.025, -0.02, -0.015, "does not hold"),
        ("RQ2a", 0.5, 0.6, 0.7, "does not hold"),
        ("L3", -0.003, -0.002, -0.001, "holds"),
        ("L3", 0.001, 0.002, 0.003, "does not hold"),
        ("RQ1", float("nan"), 0.1, float("nan"), "not testable here"),
    ],
)
def test_the_verdict_follows_the_interval_the_line_and_the_margin(claim, low, mean, high, verdict):
    assert judge(claim, Estimate(mean, low, high), SATELLITE)["verdict"] == verdict


def test_a_verdict_reads_as_an_answer_in_plain_units():
    record = judge("RQ4a", Estimate(0.005, 0.002, 0.008), SATELLITE)
    assert (record["answer"], record["headline"]) == ("no", "No: any gain is under 2 points.")
    assert record["effect"].endswith("+0.5 points (95% interval +0.2 to +0.8).")


@pytest.mark.parametrize(("value", "text"), [(0, "0.0"), (-0.00003, "0.0"), (-0.0003, "-0.03"), (0.012, "+1.2")])
def test_a_sign_shows_only_where_the_digits_bear_it_out(value, text):
    assert CLAIMS["RQ4a"].number(value) == text


def test_an_interval_stays_within_what_the_statistic_can_be():
    assert judge("RQ2a", Estimate(0.9, 0.7, 1.1), SATELLITE)["high"] == 1


def test_the_papers_number_stands_only_beside_the_same_statistic_on_its_own_data():
    def published(claim, case):
        return judge(claim, Estimate(0, -1, 1), BUILT_IN[case])["published"]

    assert published("RQ2a", "robot") == 0.96
    assert published("RQ2c", "swat") == pytest.approx(0.92 - 0.83)
    assert published("RQ0a", "robot") == pytest.approx(0.98 - 0.97)
    assert [published(*pair) for pair in [("RQ0a", "swat"), ("RQ4a", "robot"), ("RQ2a", "satellite")]] == [None] * 3
    assert judge("RQ2a", Estimate(0, -1, 1), members.CASE)["paper_prints"] == "0.92 to 0.97 on 4 data sets"


def test_a_regression_decides_none_of_the_papers_claims_but_may_decide_a_notebooks_own():
    regression, estimate = replace(SATELLITE, task="regression"), Estimate(0.5, 0.4, 0.6)
    assert {judge(key, estimate, regression)["verdict"] for key in CLAIMS} == {"not testable here"}
    assert judge(Claim("RQ5", "It helps", "the gain"), estimate, regression)["headline"] == "Yes. It helps."


@pytest.mark.parametrize(("claim", "message"), [("RQ9", "nirvana.Claim"), (Claim("RQ1", "Mine", "gain"), "another")])
def test_an_unknown_or_taken_key_is_an_error(claim, message):
    with pytest.raises(InputError, match=message):
        judge(claim, Estimate(0, 0, 0), SATELLITE)


def test_the_papers_gains_from_retraining_are_quoted_as_having_no_control():
    def prints(claim, case, variant=""):
        record = judge(claim, Estimate(0, -0.1, 0.1), case, variant)
        assert record["published"] is None
        return record["paper_prints"]

    assert prints("RQ4a", members.CASE).startswith("+2.1 to +13.6 points of accuracy on 4 data sets")
    assert prints("RQ4a", BUILT_IN["robot"]).startswith("+13.6 points of accuracy on its own data")
    assert prints("L1", BUILT_IN["lidar-kitti"], "PointNet").startswith("+11.0 points")
    assert prints("L1", BUILT_IN["lidar-kitti"], "dense").endswith("with no control")

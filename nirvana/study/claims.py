"""The papers' claims, fixed before any result, and the rule that turns repeats into a verdict."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import stdtrit

HOLDS, FAILS, INCONCLUSIVE, UNTESTABLE = "holds", "does not hold", "inconclusive", "not testable here"
TEST_TO_TRAINING = 0.5


@dataclass(frozen=True)
class Claim:
    says: str
    statistic: str
    above: float = 0
    below: float = math.inf

    @property
    def line(self) -> str:
        return " and ".join(
            f"{side} {at:g}" for side, at in (("above", self.above), ("below", self.below)) if math.isfinite(at)
        )

    def verdict(self, low: float, high: float) -> str:
        if math.isnan(low):
            return UNTESTABLE
        if self.above < low and high < self.below:
            return HOLDS
        return FAILS if high <= self.above or low >= self.below else INCONCLUSIVE


CLAIMS = {
    "RQ0a": Claim("Dropout at prediction costs no accuracy", "macro F1, MC dropout minus plain", above=-0.01),
    "RQ0b": Claim("Discarding by entropy helps", "F1 after discarding 20% by entropy, minus at random"),
    "RQ0c": Claim(
        "Discarding by variance does not help", "F1 after discarding 20% by variance, minus at random", -0.01, 0.01
    ),
    "RQ1": Claim("The most uncertain inputs are likely wrong", "error rate of the top 5%, minus the overall rate"),
    "RQ2a": Claim("The SVM finds errors well", "its macro F1", above=0.92),
    "RQ2b": Claim("The SVM beats a threshold", "its TPR minus the entropy threshold's, at equal FPR"),
    "RQ2c": Claim("RBF is the best kernel", "its F1 minus the better of linear and polynomial"),
    "RQ3": Claim("Eq 4 picks a good dropout rate", "error-detection AUROC at its rate, minus the median over rates"),
    "RQ4a": Claim("Retraining on uncertain inputs helps", "accuracy, minus training on with no new rows"),
    "RQ4b": Claim("Uncertainty is why retraining helps", "accuracy, minus random picks"),
    "L1": Claim("Adversarial retraining raises accuracy", "balanced accuracy, minus equal training with no noise"),
    "L2": Claim("Adversarial retraining adds robustness", "balanced accuracy under attack, minus that with no noise"),
    "L3": Claim("Adversarial retraining lowers uncertainty", "mean variance, minus that with no noise", -math.inf, 0),
    "L4": Claim("alpha = beta = 0.6 is best", "its accuracy minus the mean of the other 15 settings"),
}


def interval(repeats: np.ndarray | pd.Series) -> tuple[float, float]:
    """A 95% interval for the mean over splits, by Nadeau and Bengio's corrected resampled t.

    Splits of one data set overlap, so the plain t interval would shrink to nothing as repeats are added.
    """
    values = np.asarray(repeats, float)
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return math.nan, math.nan
    half = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) * math.sqrt(1 / len(values) + TEST_TO_TRAINING)
    return values.mean() - half, values.mean() + half


def summarise(results: pd.DataFrame, by: list[str], value: str = "value") -> pd.DataFrame:
    """The mean of `value` over repeats, with its interval, for each combination of `by`."""
    groups = results.groupby(by, sort=False)[value]
    rows = [(*key, values.mean(), *interval(values)) for key, values in groups]
    return pd.DataFrame(rows, columns=[*by, "mean", "low", "high"])


def published(case: str, item: str) -> pd.DataFrame:
    """The values that the papers print for one table or figure: variant, metric, published."""
    values = pd.read_csv(Path(__file__).with_name("published.csv")).rename(columns={"value": "published"})
    return values.loc[(values["case"] == case) & (values["item"] == item), ["variant", "metric", "published"]]

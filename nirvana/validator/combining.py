"""From signals to one suspicion per row, and from suspicion to a probability."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit
from sklearn.linear_model import LogisticRegression

LEVELS = ("variance", "distance")  # the signals that are not probabilities that the answer is wrong
PRIOR_ROWS = 10


def pooled(signals: pd.DataFrame) -> np.ndarray:
    """The log-odds of the opinions' mean, which needs no errors to learn from. The noisy neighbours count half."""
    weights = np.array([0 if name in LEVELS else 0.5 if name == "neighbours" else 1 for name in signals])
    return logit(np.clip(signals.to_numpy() @ weights / weights.sum(), 1e-9, 1 - 1e-9))


class Combiner:
    """The pooled opinion, corrected by a logistic regression on all signals once it has been fitted."""

    regression: LogisticRegression | None = None

    @staticmethod
    def _terms(signals: pd.DataFrame) -> np.ndarray:
        values = signals.to_numpy()
        is_level = np.array([name in LEVELS for name in signals])
        return np.column_stack(
            [pooled(signals), np.where(is_level, np.log(values + 1e-3), logit(np.clip(values, 0.002, 0.998)))]
        )

    def fit(self, signals: pd.DataFrame, wrong: np.ndarray) -> "Combiner":
        terms = self._terms(signals)
        self.units = np.maximum(terms.std(axis=0), 1e-3)
        self.units[0] /= 10  # the penalty then shrinks towards the pooled opinion, not towards nothing
        self.centre = terms.mean(axis=0)
        regression = LogisticRegression(C=0.1, max_iter=1000, tol=1e-8, solver="newton-cholesky")
        self.regression = regression.fit((terms - self.centre) / self.units, wrong)
        return self

    def __call__(self, signals: pd.DataFrame) -> np.ndarray:
        if self.regression is None:
            return pooled(signals)
        terms = (self._terms(signals) - self.centre) / self.units
        return terms @ self.regression.coef_[0] + self.regression.intercept_[0]


def platt(suspicion: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Platt's slope and intercept. They keep the order, and with few errors stay near the suspicion's own odds."""
    prior = PRIOR_ROWS / len(wrong)
    target = (wrong + prior * expit(suspicion)) / (1 + prior)
    terms = np.column_stack([suspicion, np.ones(len(wrong))])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        odds = terms @ line
        return -np.mean(target * log_expit(odds) + (1 - target) * log_expit(-odds)), (
            expit(odds) - target
        ) @ terms / len(wrong)

    return minimize(loss, [1, 0], jac=True, bounds=[(0.05, None), (None, None)], tol=1e-12).x

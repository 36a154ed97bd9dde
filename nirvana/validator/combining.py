"""From several signals to one suspicion for each row, and from suspicion to a probability.

A signal is one source's probability that a prediction is wrong. Suspicion is the log-odds of their weighted mean.
"""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

INDEPENDENT_WEIGHTS = {
    "model": 0.5,
    "neighbours": 0.25,
    "small network": 1,
    "extra trees": 1,
    "boosting": 1,
    "past errors": 0.25,
    "recent neighbours": 0.1,
    "recent extra trees": 0.5,
    "recent boosting": 0.5,
}
# On a log, what was learnt last says most.
LOG_WEIGHTS = {
    "model": 0.1,
    "neighbours": 0.05,
    "small network": 0.2,
    "extra trees": 0.2,
    "boosting": 0.2,
    "extra trees with history": 0.4,
    "boosting with history": 0.4,
    "past errors": 1,
    "recent neighbours": 0.25,
    "recent extra trees": 1,
    "recent boosting": 1,
}
WEIGHT_PRIOR_ROWS = 5  # the default weights count as this many rows
PLATT_PRIOR_ROWS = 10


def pooled(signals: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> np.ndarray:
    """Each row's suspicion."""
    mean = sum(weights[name] * signal for name, signal in signals.items()) / sum(weights[name] for name in signals)
    return logit(np.clip(mean, 1e-9, 1 - 1e-9))


def fit_weights(
    signals: Mapping[str, np.ndarray], wrong: np.ndarray, defaults: Mapping[str, float]
) -> dict[str, float]:
    """The weights under which the errors that happened are most likely, by expectation maximisation.

    With few errors they stay near the defaults. Signals that are not given keep their default.
    """
    probabilities = np.column_stack(list(signals.values()))
    likelihoods = np.where(wrong[:, None], probabilities, 1 - probabilities) + 1e-4
    total = sum(defaults[name] for name in signals)
    weights = prior = np.array([defaults[name] for name in signals]) / total
    for _ in range(50):
        credit = weights * (likelihoods / (likelihoods @ weights)[:, None]).sum(axis=0)
        weights = (credit + WEIGHT_PRIOR_ROWS * prior) / (len(wrong) + WEIGHT_PRIOR_ROWS)
    return {**defaults, **dict(zip(signals, (total * weights).tolist(), strict=True))}


def platt(suspicion: np.ndarray, wrong: np.ndarray, prior_share: float = 0) -> np.ndarray:
    """The slope and intercept that turn suspicion into the log-odds of an error (Platt's scaling).

    The slope is positive, so the order of rows stays. With few errors the result stays near the suspicion itself,
    which counts as at least `prior_share` of the rows.
    """
    prior = max(PLATT_PRIOR_ROWS / len(wrong), prior_share)
    target = (wrong + prior * expit(suspicion)) / (1 + prior)
    terms = np.column_stack([suspicion, np.ones(len(wrong))])

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = terms @ coefficients
        loss = -np.mean(target * log_expit(log_odds) + (1 - target) * log_expit(-log_odds))
        return loss, (expit(log_odds) - target) @ terms / len(wrong)

    return minimize(loss_and_gradient, [1, 0], jac=True, bounds=[(0.05, None), (None, None)], tol=1e-12).x

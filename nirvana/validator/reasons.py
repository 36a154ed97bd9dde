"""Why a row is flagged, in words that are true of that row and name the inputs behind it."""

import numpy as np

from nirvana.validator.features import FeatureSpace
from nirvana.validator.rules import LIKELY, Verdicts

LIKELY_WRONG = "likely wrong"
POSSIBLY_WRONG = "possibly wrong"
REPAYING = "flagged to make up for missed errors"
FAR = "far from the training data"
STUCK = "stuck sensor"
SECOND_INPUT = 0.5  # a second input is named if it counts at least this much of the first


def _naming(shares: np.ndarray, space: FeatureSpace, lead_in: str) -> np.ndarray:
    """For each row of (rows, features), `lead_in` and the one or two inputs with the largest shares."""
    if not space.names:
        return np.full(len(shares), "", object)
    shares, names = space.by_input(shares)
    # If no input speaks against a prediction, those that weigh most in the judgement are named.
    shares = np.where(shares.max(axis=1, keepdims=True) > 0, shares, np.abs(shares))
    ranked = np.argsort(-shares, axis=1)[:, :2]
    top = np.take_along_axis(shares, ranked, axis=1)
    words = np.array(names, object)[ranked]
    phrases = lead_in + words[:, 0]
    if len(names) > 1:
        has_second = top[:, 1] >= SECOND_INPUT * top[:, 0]
        phrases[has_second] += " and " + words[has_second, 1]
    return np.where(top[:, 0] > 0, phrases, "")


def for_suspicion(verdicts: Verdicts, disagreement: np.ndarray, space: FeatureSpace) -> np.ndarray:
    """`disagreement` is how much each feature turns the reference models against the prediction."""
    words = np.where(verdicts.p_wrong > LIKELY, LIKELY_WRONG, POSSIBLY_WRONG).astype(object)
    reasons = words + _naming(disagreement, space, ", going by ")
    return np.where(verdicts.repaying & (verdicts.p_wrong <= LIKELY), REPAYING, reasons)


def for_distance(parts: np.ndarray, space: FeatureSpace) -> np.ndarray:
    """`parts` is each feature's part of the squared distance to the nearest labelled row."""
    return FAR + _naming(parts, space, " in ")


def for_stuck_sensors(stuck: np.ndarray, names: list[str]) -> np.ndarray:
    """`stuck` is (rows, sensors), with at least one in each row."""
    patterns, rows = np.unique(stuck, axis=0, return_inverse=True)
    reasons = []
    for pattern in patterns:
        named = list(dict.fromkeys(name for name, is_stuck in zip(names, pattern, strict=True) if is_stuck))
        reasons.append(f"{STUCK}: {', '.join(named)}")
    return np.array(reasons, object)[rows.ravel()]

"""Why a row is flagged, in words. An input is named only on evidence."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from nirvana_core.validator.thresholds import LIKELY, Flags
from nirvana_core.validator.training_rows import FeatureSpace

LIKELY_WRONG = "likely wrong"
POSSIBLY_WRONG = "possibly wrong"
MAKING_UP = "flagged to make up for missed errors"
FAR = "far from the training data"
STUCK = "stuck sensor"
SECOND_INPUT = 0.5  # a second input is named if it counts at least this much of the first
TENTHS = np.arange(10) / 10
WIDTHS = (1, 3)  # of the ranges that are tested, in tenths of the rows
FALSE_ALARMS = 0.01  # the chance that any input is named if the errors depend on none
LEAST_EXCESS = 1.25  # the error rate in a range, over that of all rows


@dataclass(frozen=True)
class ErrorRanges:
    """Ranges of single features, above `low` and up to `high`, in which the model has clearly erred more often."""

    feature: np.ndarray
    low: np.ndarray
    high: np.ndarray
    strength: np.ndarray  # in standard errors

    @classmethod
    def fit(cls, features: np.ndarray, wrong: np.ndarray, units: np.ndarray) -> Self:
        """The rows of one unit, such as a group or a block of time, count as one piece of evidence."""
        found = []
        if 0 < wrong.sum() < len(wrong):
            least = -ndtri(FALSE_ALARMS / (features.shape[1] * len(WIDTHS) * len(TENTHS)))
            units = np.unique(units, return_inverse=True)[1]
            for index, column in enumerate(features.T):
                found += [(index, *each) for each in _excess_by_range(column, wrong, units) if each[2] > least]
        feature, low, high, strength = np.array(found).reshape(-1, 4).T
        return cls(feature.astype(int), low, high, strength)

    def strengths(self, features: np.ndarray) -> np.ndarray:
        """For each cell, that of the strongest range which holds it, or 0."""
        result = np.zeros(features.shape)
        values = features[:, self.feature]
        rows, ranges = np.nonzero((self.low < values) & (values <= self.high))
        np.maximum.at(result, (rows, self.feature[ranges]), self.strength[ranges])
        return result


def _excess_by_range(column: np.ndarray, wrong: np.ndarray, units: np.ndarray) -> list[tuple[float, float, float]]:
    """The ranges with many errors: their limits, and the excess in standard errors that are robust within units."""
    limits = np.concatenate([[-np.inf], np.unique(np.quantile(column, TENTHS, method="lower")), [np.inf]])
    bins, count = np.searchsorted(limits[1:-1], column), len(limits) - 1
    rows, errors = np.bincount(bins, minlength=count), np.bincount(bins, wrong, count)
    excess = np.bincount(bins * (units.max() + 1) + units, wrong - wrong.mean(), count * (units.max() + 1))
    excess, found = excess.reshape(count, -1), []
    for width in WIDTHS:
        for first in range(count - width + 1):
            inside = slice(first, first + width)
            if errors[inside].sum() > LEAST_EXCESS * wrong.mean() * rows[inside].sum():
                by_unit = excess[inside].sum(axis=0) - rows[inside].sum() / len(wrong) * excess.sum(axis=0)
                found.append((limits[first], limits[first + width], by_unit.sum() / np.linalg.norm(by_unit)))
    return found


def _naming(shares: np.ndarray, space: FeatureSpace, lead_in: str) -> np.ndarray:
    """For each row of (rows, features), `lead_in` and the one or two inputs with the largest shares, if any has one."""
    if not space.names:
        return np.full(len(shares), "", object)
    shares, names = space.by_input(shares)
    ranked = np.argsort(-shares, axis=1)[:, :2]
    top = np.take_along_axis(shares, ranked, axis=1)
    words = np.array(names, object)[ranked]
    phrases = lead_in + words[:, 0]
    if len(names) > 1:
        has_second = top[:, 1] >= SECOND_INPUT * top[:, 0]
        phrases[has_second] += " and " + words[has_second, 1]
    return np.where(top[:, 0] > 0, phrases, "")


def for_error_score(flags: Flags, strengths: np.ndarray, space: FeatureSpace) -> np.ndarray:
    """`strengths` are those of `ErrorRanges`."""
    words = np.where(flags.p_wrong > LIKELY, LIKELY_WRONG, POSSIBLY_WRONG).astype(object)
    reasons = words + _naming(strengths, space, ", going by ")
    return np.where(flags.flags_all & (flags.p_wrong <= LIKELY), MAKING_UP, reasons)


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

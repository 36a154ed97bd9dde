"""95% intervals: over the rows and deals of one data set, over its repeats, and over many data sets."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

Statistic = Callable[[pd.DataFrame], float]
Limits = tuple[float, float]

MOST_BUNDLES = 36  # the jackknife leaves out units in at most this many bundles
TEST_TO_TRAINING = 0.5
UNBOUNDED = (-math.inf, math.inf)


class Estimate(NamedTuple):
    """A statistic on held-out data with its interval, beside its value under the authors' protocol."""

    mean: float
    low: float
    high: float
    as_published: float = math.nan
    evidence: str = ""  # how much data it rests on, in words


def _around(mean: float, variance: float, degrees_of_freedom: float) -> Limits:
    half = stdtrit(degrees_of_freedom, 0.975) * math.sqrt(variance)
    return mean - half, mean + half


def _known(values: np.ndarray | pd.Series | list[float]) -> np.ndarray:
    values = np.asarray(values, float)
    return values[~np.isnan(values)]


def mean_of_known(values: np.ndarray | pd.Series | list[float]) -> float:
    """The mean of the values that are not NaN, or NaN if there are none."""
    return float(pd.Series(_known(values)).mean())


def over_data_sets(values: pd.Series) -> Limits:
    """Student's t interval for the mean of independent observations."""
    known = _known(values)
    if len(known) < 2:
        return math.nan, math.nan
    return _around(known.mean(), known.var(ddof=1) / len(known), len(known) - 1)


def over_repeats(values: np.ndarray | pd.Series, within: Limits = UNBOUNDED) -> Limits:
    """Nadeau and Bengio's corrected resampled t interval, for the mean over splits of one data set.

    The splits overlap, so the plain t interval would shrink to nothing as repeats are added.
    """
    known = _known(values)
    if len(known) < 2:
        return math.nan, math.nan
    variance = known.var(ddof=1) * (1 / len(known) + TEST_TO_TRAINING)
    low, high = np.clip(_around(known.mean(), variance, len(known) - 1), *within)
    return low, high


class _Variance(NamedTuple):
    value: float
    degrees_of_freedom: float


def _sum_of(first: _Variance, second: _Variance) -> _Variance:
    """Satterthwaite's approximation: a variance that rests on few observations widens the interval as it should."""
    total = first.value + second.value
    doubt = sum(part.value**2 / part.degrees_of_freedom for part in (first, second))
    return _Variance(total, total**2 / doubt if doubt else first.degrees_of_freedom)


def _variance_from_training(by_deal: np.ndarray, rows: pd.DataFrame, statistic: Statistic) -> _Variance:
    """With a single deal, the spread between its folds has to stand in for that between deals."""
    if len(by_deal) > 1:
        return _Variance(by_deal.var(ddof=1) / 2, len(by_deal) - 1)
    by_fold = _known([statistic(fold) for _, fold in rows.groupby("repeat")])
    return _Variance(by_fold.var(ddof=1) / len(by_fold), len(by_fold) - 1) if len(by_fold) > 1 else _Variance(0, 1)


def over_units_and_deals(rows: pd.DataFrame, statistic: Statistic) -> Estimate:
    """The mean over deals of a statistic of cross-fitted test rows, which have the columns unit, repeat and deal.

    Two things make it uncertain. Which units (rows, blocks of time or groups) happen to be in the data is measured by
    the jackknife, which leaves out one bundle of units at a time. Which of them happen to train the networks shows in
    the spread between deals. That variance is halved, as for a mean of two deals, however many there are: all deals
    draw their training rows from the same data, so more of them cannot average its luck away.
    """
    rows = rows.assign(bundle=np.unique(rows.unit, return_inverse=True)[1] % MOST_BUNDLES)
    deals = [deal for _, deal in rows.groupby("deal")]
    by_deal = _known([statistic(deal) for deal in deals])
    left_out = _known(
        [
            mean_of_known([statistic(deal[deal.bundle.to_numpy() != bundle]) for deal in deals])
            for bundle in rows.bundle.unique()
        ]
    )
    if len(left_out) < 2 or not len(by_deal):
        return Estimate(mean_of_known(by_deal), math.nan, math.nan)
    from_units = _Variance((len(left_out) - 1) * left_out.var(), len(left_out) - 1)
    variance = _sum_of(from_units, _variance_from_training(by_deal, rows, statistic))
    return Estimate(by_deal.mean(), *_around(by_deal.mean(), *variance))


def summarise(results: pd.DataFrame, by: list[str], value: str = "value", within: Limits = UNBOUNDED) -> pd.DataFrame:
    """The mean of `value` over repeats with its 95% interval, for each combination of the columns `by`.

    `within` gives the lowest and highest that the quantity can be, such as (0, 1) for a share.
    """
    groups = results.groupby(by, sort=False)[value]
    rows = [(*key, values.mean(), *over_repeats(values, within)) for key, values in groups]
    return pd.DataFrame(rows, columns=[*by, "mean", "low", "high"])

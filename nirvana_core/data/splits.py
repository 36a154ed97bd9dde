"""Which rows train the network, stop its training, calibrate the validator, and test both.

Every function takes `strata`, each row's class index (all zeros for regression). `groups` holds each row's group, or
is None, and `ordered` says that the rows are in time order. A group or a block of time is never divided between parts.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_dilation

from nirvana_core.errors import InputError

CALIBRATION_SHARE = 1 / 3  # of the rows outside the test part
DEPLOYED_TRAINING_SHARE = 0.6
STOP_SHARE = 0.15  # of the training part
TIME_BLOCKS = 36
GAP = 0.1  # of a block of time; this much is left out between two parts
ATTEMPTS = 20  # random assignments of groups, of which the most even is kept

TRAIN, STOP, CALIBRATION, TEST = range(4)
LEFT_OUT = -1


class Split(NamedTuple):
    """The indices of each part's rows. `stop` holds the rows that decide when training stops."""

    train: np.ndarray
    stop: np.ndarray
    calibration: np.ndarray
    test: np.ndarray


def time_blocks(rows: int) -> np.ndarray:
    """Each row's block, when this many rows in time order are cut into blocks of equal length."""
    return np.arange(rows) * min(TIME_BLOCKS, rows) // rows


def resampling_units(rows: int, groups: np.ndarray | None, ordered: bool) -> np.ndarray:
    """For each of this many rows, its block of time, or its group, or for independent rows its own index."""
    if ordered:
        return time_blocks(rows)
    return np.arange(rows) if groups is None else groups


def assign_parts(
    strata: np.ndarray, units: np.ndarray, shares: tuple[float, ...], rng: np.random.Generator
) -> np.ndarray:
    """Each row's part, as an index into `shares`. Units stay whole, and each class is spread as evenly as may be."""
    unit_of_row = np.unique(units, return_inverse=True)[1]
    unit_count = len(np.unique(unit_of_row))
    if unit_count < len(shares):
        raise InputError(
            f"The data has {unit_count} group(s), too few to split {len(shares)} ways. Add drives, scenes or groups."
        )
    if unit_count == len(strata):
        parts = _assign_rows(strata, shares, rng)
        if len(np.unique(parts)) == len(shares):
            return parts
    attempts = (_assign_units(unit_of_row, shares, rng) for _ in range(ATTEMPTS))
    return min(attempts, key=lambda parts: _unevenness(parts, strata, shares))


def _assign_rows(strata: np.ndarray, shares: tuple[float, ...], rng: np.random.Generator) -> np.ndarray:
    """A stratified random assignment. A class of one row goes to the first part."""
    parts = np.empty(len(strata), int)
    for stratum in np.unique(strata):
        rows = rng.permutation(np.flatnonzero(strata == stratum))
        positions = (np.arange(len(rows)) + rng.random()) / len(rows)
        parts[rows] = np.searchsorted(np.cumsum(shares)[:-1], positions)
        parts[rows[0]] = 0
    return parts


def _assign_units(unit_of_row: np.ndarray, shares: tuple[float, ...], rng: np.random.Generator) -> np.ndarray:
    sizes = np.bincount(unit_of_row)
    order = rng.permutation(len(sizes))
    midpoints = (np.cumsum(sizes[order]) - sizes[order] / 2) / len(unit_of_row)
    parts = np.searchsorted(np.cumsum(shares)[:-1], midpoints)
    if len(np.unique(parts)) < len(shares):
        # With few or very unequal units a part came out empty. Each later part gets one unit, and the first the rest.
        parts = np.maximum(np.arange(len(sizes)) - (len(sizes) - len(shares)), 0)
    return parts[np.argsort(order)][unit_of_row]


def _unevenness(parts: np.ndarray, strata: np.ndarray, shares: tuple[float, ...]) -> float:
    """How far the classes are from their shares. It is worst when the first part, which trains, lacks a class."""
    classes = strata.max() + 1
    counts = np.bincount(parts * classes + strata, minlength=len(shares) * classes).reshape(len(shares), classes)
    deviations = counts / np.maximum(counts.sum(axis=0), 1) - np.array(shares)[:, None]
    return float(np.abs(deviations).sum() + (counts == 0).sum() + 10 * (counts[0] == 0).sum())


def _choose_stop_rows(parts: np.ndarray, strata: np.ndarray, units: np.ndarray, rng: np.random.Generator) -> None:
    """Move a share of the training part to the stop part, in place."""
    training = np.flatnonzero(parts == TRAIN)
    if len(np.unique(units[training])) > 1:
        stops = assign_parts(strata[training], units[training], (1 - STOP_SHARE, STOP_SHARE), rng) == 1
        if set(strata[training[~stops]]) == set(strata[training]):
            parts[training[stops]] = STOP
            return
    # No whole unit can be spared without losing a class, so the last rows of each class stop the training.
    is_late = _position_within(strata[training]) >= 1 - STOP_SHARE
    is_late[-1] |= not is_late.any()
    parts[training[is_late]] = STOP


def _position_within(strata: np.ndarray) -> np.ndarray:
    """For each row, the share of its stratum's rows that come before it."""
    positions = np.empty(len(strata))
    for stratum in np.unique(strata):
        members = strata == stratum
        positions[members] = np.arange(members.sum()) / members.sum()
    return positions


def _as_split(parts: np.ndarray, ordered: bool) -> Split:
    """In a time series, the gap between two parts is taken from the one that comes first in `Split`."""
    gap = round(GAP * len(parts) / TIME_BLOCKS)
    if ordered and gap:
        parts = parts.copy()
        for part in (TEST, CALIBRATION, STOP):
            near = binary_dilation(parts == part, iterations=gap)
            parts[near & (parts < part)] = LEFT_OUT
    return Split(*(np.flatnonzero(parts == part) for part in (TRAIN, STOP, CALIBRATION, TEST)))


def cross_fitted(
    strata: np.ndarray, groups: np.ndarray | None, ordered: bool, rng: np.random.Generator, folds: int = 3
) -> list[Split]:
    """One split for each fold, such that every row is tested exactly once."""
    units = resampling_units(len(strata), groups, ordered)
    fold_of_row = assign_parts(strata, units, (1 / folds,) * folds, rng)
    splits = []
    for fold in range(folds):
        rest = fold_of_row != fold
        calibrates = assign_parts(strata[rest], units[rest], (1 - CALIBRATION_SHARE, CALIBRATION_SHARE), rng) == 1
        parts = np.full(len(strata), TEST)
        parts[rest] = np.where(calibrates, CALIBRATION, TRAIN)
        _choose_stop_rows(parts, strata, units, rng)
        splits.append(_as_split(parts, ordered))
    return splits


def for_deployment(strata: np.ndarray, groups: np.ndarray | None, ordered: bool, rng: np.random.Generator) -> Split:
    """60% of the rows train and 40% calibrate, with no test part. A time series is split forward in time."""
    if ordered:
        return _forward_in_time(strata, DEPLOYED_TRAINING_SHARE)
    units = resampling_units(len(strata), groups, ordered)
    calibrates = assign_parts(strata, units, (DEPLOYED_TRAINING_SHARE, 1 - DEPLOYED_TRAINING_SHARE), rng) == 1
    parts = np.where(calibrates, CALIBRATION, TRAIN)
    _choose_stop_rows(parts, strata, units, rng)
    return _as_split(parts, ordered)


def for_training(
    strata: np.ndarray, rng: np.random.Generator, groups: np.ndarray | None = None, ordered: bool = False
) -> Split:
    """All rows train or stop the training, for when the calibration rows come from elsewhere."""
    if ordered:
        return _forward_in_time(strata, 1.0)
    parts = np.full(len(strata), TRAIN)
    _choose_stop_rows(parts, strata, resampling_units(len(strata), groups, ordered), rng)
    return _as_split(parts, ordered)


def _forward_in_time(strata: np.ndarray, training_share: float) -> Split:
    """The earliest rows train, the next stop the training, and those after `training_share` calibrate."""
    position = np.arange(len(strata)) / len(strata)
    if np.count_nonzero(np.diff(strata)) < len(np.unique(strata)):
        # Each class is one recording. Cutting the whole would keep the last class out of training, so each is cut.
        position = _position_within(strata)
    parts = np.digitize(position, [training_share * (1 - STOP_SHARE), training_share])
    return _as_split(parts, ordered=True)


def rebalanced(rows: np.ndarray, y: np.ndarray, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
    """`size` of `rows` from each class, by default the mean class size up to 500. Small classes are repeated."""
    classes = np.unique(y[rows])
    size = size or min(len(rows) // len(classes), 500)
    return np.concatenate([np.resize(rng.permutation(rows[y[rows] == label]), size) for label in classes])


def stopping_on_single_rows(split: Split, strata: np.ndarray, rng: np.random.Generator) -> Split:
    """The same split, but the rows that stop the training are drawn one by one from all that could train.

    Neighbours of training rows make a lenient judge. Whole blocks make so harsh a one that training may end at once.
    """
    known = np.union1d(split.train, split.stop)
    within = for_training(strata[known], rng)
    return split._replace(train=known[within.train], stop=known[within.stop])

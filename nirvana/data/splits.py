"""Which rows train the network, stop its training, calibrate the validator, and test both."""

from typing import NamedTuple

import numpy as np

from nirvana.errors import InputError

PUBLISHED, RANDOM_ROWS, HELD_OUT = "as published", "no leak, random rows", "held out"
PROTOCOLS = (PUBLISHED, HELD_OUT)
SHARES = (0.45, 0.22, 0.33)  # training, calibration, test
STOP_SHARE = 0.15  # of the training part
TIME_BLOCKS = 36
GAP = 0.1  # of a block, left out wherever the next block belongs to another part


class Split(NamedTuple):
    train: np.ndarray
    stop: np.ndarray
    calibration: np.ndarray
    test: np.ndarray


def deal(strata: np.ndarray, groups: np.ndarray, shares: tuple[float, ...], rng: np.random.Generator) -> np.ndarray:
    """The part of each row. Whole groups are dealt at random, and of 20 deals the most even in classes is kept."""
    codes = np.unique(groups, return_inverse=True)[1]
    sizes, width = np.bincount(codes), strata.max() + 1
    if len(sizes) < len(shares):
        raise InputError(
            f"The data has {len(sizes)} group(s), too few to split {len(shares)} ways. Add drives, scenes or groups."
        )

    def one_deal() -> np.ndarray:
        order = rng.permutation(len(sizes))
        middles = (np.cumsum(sizes[order]) - sizes[order] / 2) / len(codes)
        parts = np.searchsorted(np.cumsum(shares), middles)
        if len(np.unique(parts)) < len(shares):  # one huge group must not leave a part empty
            parts = np.arange(len(sizes)) % len(shares)
        return parts[np.argsort(order)][codes]

    def unevenness(parts: np.ndarray) -> float:
        counts = np.bincount(parts * width + strata, minlength=len(shares) * width).reshape(len(shares), width)
        off = counts / np.maximum(counts.sum(axis=0), 1) - np.array(shares)[:, None]
        return float(np.abs(off).sum() + (counts == 0).sum() + 10 * (counts[0] == 0).sum())

    return min((one_deal() for _ in range(20)), key=unevenness)


def _with_stop(
    train: np.ndarray, calibration: np.ndarray, test: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> Split:
    stopping = deal(strata[train], train, (1 - STOP_SHARE, STOP_SHARE), rng) == 1
    return Split(train[~stopping], train[stopping], calibration, test)


def time_blocks(rows: int) -> np.ndarray:
    return np.arange(rows) * min(TIME_BLOCKS, rows) // rows


def held_out(strata: np.ndarray, groups: np.ndarray | None, ordered: bool, rng: np.random.Generator) -> Split:
    """No group or block of time is in two parts."""
    rows = np.arange(len(strata))
    parts = deal(strata, time_blocks(len(rows)) if ordered else rows if groups is None else groups, SHARES, rng)
    if ordered:
        ahead = np.minimum(rows + round(GAP * len(rows) / TIME_BLOCKS), rows[-1])
        parts = np.where(parts[ahead] == parts, parts, -1)
    return _with_stop(rows[parts == 0], rows[parts == 1], rows[parts == 2], strata, rng)


def as_published(rows: np.ndarray, rng: np.random.Generator) -> Split:
    """A random third is the test part, and it also stops the training and makes every choice."""
    test, train = np.split(rng.permutation(rows), [round(SHARES[2] * len(rows))])
    return Split(train, test, test, test)


def for_deployment(strata: np.ndarray, groups: np.ndarray | None, ordered: bool, rng: np.random.Generator) -> Split:
    """60% trains and 40% calibrates, with no test part. A time series is calibrated on its latest rows."""
    rows = np.arange(len(strata))
    if ordered:
        parts = np.where(rows < 0.6 * len(rows), 0, np.where(rows < (0.6 + GAP / TIME_BLOCKS) * len(rows), -1, 1))
    else:
        parts = deal(strata, rows if groups is None else groups, (0.6, 0.4), rng)
    return _with_stop(rows[parts == 0], rows[parts == 1], rows[:0], strata, rng)


def for_training(strata: np.ndarray, rng: np.random.Generator) -> Split:
    """All rows train, for when the calibration rows come from elsewhere."""
    rows = np.arange(len(strata))
    return _with_stop(rows, rows[:0], rows[:0], strata, rng)


def rebalanced(rows: np.ndarray, y: np.ndarray, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
    """`size` rows of each class, by default the mean class size up to 500. Small classes are repeated."""
    classes = np.unique(y[rows])
    size = size or min(len(rows) // len(classes), 500)
    return np.concatenate([np.resize(rng.permutation(rows[y[rows] == label]), size) for label in classes])

"""The labelled rows that a validator has learnt from, so that `nirvana update` learns each of them once.

A row is known by its key: its time with its readings, or the identifier that `check` gave it. Readings alone prove
nothing, since two events may have the same. They can only make a file look like one that was learnt.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from nirvana_core.data import repeats
from nirvana_core.validator.signals import ColumnsOfRows

MOST_ROWS = 200_000
FALSE_ALARMS = 1e-5  # the chance that independent rows repeat a whole run of earlier ones
SHORTEST_RUN, LONGEST_RUN = 4, 64
FEWEST_ALIKE = 10  # rows with keys of their own, that must equal learnt ones to raise a doubt
EARLIEST_DATE = 1e8  # seconds since 1970; a smaller time may be a counter that starts again in each file


@dataclass(frozen=True)
class Identities(ColumnsOfRows):
    """Hashes of rows. A key or a series is 0 where the row has none."""

    key: np.ndarray
    series: np.ndarray  # keys can be compared within one series: one run of `check`, or one way to write the time
    readings: np.ndarray
    file: np.ndarray  # the same for two files with the same readings in any order
    time: np.ndarray  # NaN where there is none
    label: np.ndarray  # a class index or a regression's value; NaN where there is none

    @classmethod
    def without_keys(cls, readings: np.ndarray, label: np.ndarray) -> Self:
        zeros = np.zeros(len(label), np.uint64)
        return cls(zeros, zeros, readings, zeros + readings.sum(), np.full(len(label), np.nan), label)


def readings_of(X: np.ndarray, machines: np.ndarray | None = None) -> np.ndarray:
    """Two machines may have the same readings at the same time, as when both are off."""
    hashes = repeats.row_hashes(X.reshape(len(X), int(np.prod(X.shape[1:]))))
    return hashes if machines is None else hashes + pd.util.hash_array(machines.astype(object))


def _telling_length(old: np.ndarray, new: np.ndarray) -> int:
    """Where sensors have few values, single rows recur by chance. Runs of this many rows do not."""
    equal_by_chance = np.clip(np.square(pd.Series(old).value_counts(normalize=True)).sum(), 1e-9, 0.99)
    length = np.log(FALSE_ALARMS / max(len(old) * len(new), 1)) / np.log(equal_by_chance)
    return int(np.clip(np.ceil(length), SHORTEST_RUN, LONGEST_RUN))


def _runs(readings: np.ndarray, length: int) -> np.ndarray:
    """A hash of each run of consecutive rows, by its first row."""
    if len(readings) < length:
        return readings[:0]
    return repeats.combined(np.lib.stride_tricks.sliding_window_view(readings, length))


def _recurring(old: np.ndarray, new: np.ndarray, fewest: int) -> np.ndarray:
    """Which old hashes occur just once, and again among the new. All are False if chance would give as many."""
    codes = pd.factorize(old)[0]
    copies = np.bincount(codes)[codes]
    recurs = (copies == 1) & np.isin(old, new)
    # A new row equals one that was seen once about as often as an old row was seen twice (Good and Turing).
    by_chance = len(new) * np.count_nonzero(copies == 2) / max(len(old), 1)
    return recurs & (recurs.sum() >= max(fewest, 2 * by_chance + 5 * np.sqrt(by_chance)))


def _numbered(rows: Identities) -> pd.MultiIndex:
    """Each row's readings and label, and how many such rows came before it."""
    table = pd.DataFrame({"readings": rows.readings, "label": rows.label})
    return pd.MultiIndex.from_frame(table.assign(copy=table.groupby(["readings", "label"]).cumcount()))


def _once(hashes: np.ndarray) -> np.ndarray:
    return ~pd.Series(hashes).duplicated(keep=False).to_numpy()


def same_rows(learnt: Identities, rows: Identities) -> np.ndarray:
    """Which labelled rows are among the `learnt` ones, if equal readings mean the same row."""
    has_no_twin = _once(rows.readings) & np.isin(rows.readings, learnt.readings[_once(learnt.readings)])
    return has_no_twin | _numbered(rows).isin(_numbered(learnt))


def _no_rows() -> Identities:
    return Identities.without_keys(np.zeros(0, np.uint64), np.zeros(0))


@dataclass(frozen=True)
class Ledger:
    by_time: bool  # whether a row's time and readings tell it from all others
    rows: Identities = field(default_factory=_no_rows)
    forgotten_until: float = -np.inf  # rows up to this time were learnt, but no longer fit in
    format_2_hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # of rows learnt before

    def extended(self, new: Identities) -> Self:
        rows = self.rows + new[~np.isnan(new.label)]
        dropped, kept = rows.time[:-MOST_ROWS], rows.time[-MOST_ROWS:]
        until = self.forgotten_until
        if (dropped > EARLIEST_DATE).any() and (kept > EARLIEST_DATE).any():
            until = max(until, min(np.nanmax(dropped), np.nanmedian(kept)))  # One wrong date must not hide the rest.
        return replace(self, rows=rows[-MOST_ROWS:], forgotten_until=float(until))

    def labels_by_key(self, rows: Identities) -> np.ndarray:
        """The label that each row was learnt with, or NaN if its key is not known."""
        keyed = self.rows[self.rows.key != 0]
        return pd.Series(keyed.label).groupby(keyed.key).first().reindex(rows.key).to_numpy()

    def is_forgotten(self, rows: Identities) -> np.ndarray:
        return (rows.time > EARLIEST_DATE) & (rows.time <= self.forgotten_until)

    def alike(self, rows: Identities) -> Identities:
        """The learnt rows that these labelled rows of one file, whose keys are not known, seem to repeat."""
        others = self.rows[~np.isin(self.rows.series, rows.series[rows.series != 0])]
        fewest = FEWEST_ALIKE if rows.key.all() else 1
        if _recurring(others.readings, rows.readings, fewest).any():
            return others
        length = _telling_length(others.readings, rows.readings)
        starts = np.flatnonzero(_recurring(_runs(others.readings, length), _runs(rows.readings, length), fewest))
        files = [*others.file[starts], *others.file[starts + length - 1]]
        if len(np.unique(rows.readings)) >= fewest:
            files.append(rows.file[0])
        return others[np.isin(others.file, np.array(files, np.uint64))]

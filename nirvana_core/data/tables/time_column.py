"""Which column of a training table, if any, says when each row was recorded."""

from typing import NamedTuple

import numpy as np

from nirvana_core.data.tables.columns import fold, words_in
from nirvana_core.data.tables.numbers import FEW_VALUES
from nirvana_core.data.tables.rows import Rows
from nirvana_core.data.tables.times import DAY, Times, holds_times, is_monotonic, is_mostly_in_order, read_log_times
from nirvana_core.errors import InputError

# fmt: off
CLOCK_WORDS = {"time", "timestamp", "datetime", "date", "epoch", "ts", "seconds", "when", "datum", "zeit", "fecha"}
# A date with one of these words says when the row came about, even if the rows are not sorted by it.
EVENT_WORDS = CLOCK_WORDS | {
    "day", "month", "dt", "data", "utc", "local", "at", "on", "of", "stamp",
    "created", "recorded", "record", "measured", "measurement", "logged", "log", "sample", "sampled", "sampling",
    "reading", "event", "observed", "observation", "order", "sale", "transaction", "visit", "test", "inspection",
    "report", "start",
}
DURATION_WORDS = {"time", "seconds"}
UNIT_WORDS = {"t", "s", "ms", "us", "ns", "unix"}
# A date with one of these says something about the person or machine in the row, even if the rows are sorted by it.
ATTRIBUTE_PREFIXES = (
    "birth", "born", "dob", "geburt", "nacimiento", "naissance", "install", "manufactur", "built", "commission", "hire",
    "expir", "due", "warranty",
)
# fmt: on


class TimeColumn(NamedTuple):
    names: tuple[str, ...]  # a timestamp, or a date and a time of day
    seconds: np.ndarray  # for every row that was read, also those since left out
    date_order: str


def _describes_an_attribute(name: str) -> bool:
    return any(word.startswith(ATTRIBUTE_PREFIXES) for word in words_in(name))


def is_timestamp(rows: Rows, name: str) -> bool:
    """Whether a column holds dates or times of day, or numbers that are named and behave like a clock."""
    values = rows.numbers(name)
    if np.isfinite(values).sum() <= np.isinf(values).sum():
        return holds_times(rows.text(name))
    if (fold(name) != "t" and not CLOCK_WORDS & set(words_in(name))) or _describes_an_attribute(name):
        return False
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    runs_one_way = min(rises, falls) < len(rows.paths) and max(rises, falls) > FEW_VALUES  # each file may start anew
    words = set(words_in(name))
    may_be_a_duration = bool(words & DURATION_WORDS) and not words <= EVENT_WORDS | UNIT_WORDS  # as response_time is
    counts_down = falls > rises and not words <= EVENT_WORDS | UNIT_WORDS  # as time_to_failure does
    is_since_1970 = values.min() > 1e8 and not may_be_a_duration
    return bool((runs_one_way and not counts_down) or is_since_1970 or fold(name) in ("timestamp", "datetime", "date"))


def find_time(rows: Rows, asked: str | None, timestamps: list[str]) -> TimeColumn | None:
    """The column that was `asked` for, or else the best of `timestamps`. Rows without a time are left out."""
    clocks = [name for name in (*timestamps, asked) if name and _holds_times_of_day(rows, name)]
    dates_first = sorted(timestamps, key=lambda name: name in clocks)
    usable: list[tuple[tuple[str, ...], Times]] = []
    for name in [asked] if asked else [name for name in dates_first if not _describes_an_attribute(name)]:
        names: tuple[str, ...] = (name,)
        times = read_log_times([rows.text(name)], rows.source)
        is_date_alone = name not in clocks and holds_times(rows.text(name)) and not np.nansum(times.seconds % DAY)
        if is_date_alone and clocks:
            names = (name, clocks[0])
            times = read_log_times([rows.text(part) for part in names], rows.source)
        varies = np.isfinite(times.seconds).mean() > 0.8 and np.nanmin(times.seconds) < np.nanmax(times.seconds)
        if varies and (asked or _is_time_of_recording(names, times)):
            usable.append((names, times))
            if is_mostly_in_order(times.seconds):
                usable = usable[-1:]  # the column that the rows are sorted by beats any other
                break
    if not usable:
        if asked:
            first = rows.text(asked).iloc[0]
            raise InputError(
                f'{rows.source}: "{asked}" does not give each row a time (it starts with "{first}"). '
                "Use numbers, or dates such as 2024-01-31 13:00:00, that change from row to row."
            )
        return None
    names, times = usable[0]
    if not asked:
        listed = " with ".join(f'"{name}"' for name in names)
        rows.notes.append(f"Column {listed} holds the time, so rows are split by time.")
    seconds = np.full(len(rows.file_rows), np.nan)
    seconds[rows.kept] = times.seconds
    rows.leave_out_rows(np.isnan(times.seconds), f'with no readable "{names[0]}"')
    for name in names:
        rows.taken_for[name] = ("time", times.date_order if name == names[0] else "time of day")
    return TimeColumn(names, seconds, times.date_order)


def _holds_times_of_day(rows: Rows, name: str) -> bool:
    return bool(rows.text(name).str.match(r"\d\d?:").mean() > 0.5)


def _is_time_of_recording(names: tuple[str, ...], times: Times) -> bool:
    if not times.has_dates:
        return is_monotonic(times.seconds)  # otherwise these could be durations, or hours of many days
    has_time_of_day = bool(np.nansum(times.seconds % DAY))
    words = set(words_in(names[0]))
    return is_mostly_in_order(times.seconds) or has_time_of_day or words <= EVENT_WORDS

"""From timestamps to seconds, and from seconds to the order of a log's rows.

pandas and dateutil read the dates. This module makes sure that a whole column is read by one convention, since they
would read 01/02/2024 and 13/02/2024 by two.
"""

import re
import warnings
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser, tz

from nirvana_core.data.tables.columns import fold
from nirvana_core.data.tables.numbers import MISSING_AMONG_NUMBERS, to_numbers
from nirvana_core.errors import InputError

HOUR = 3_600
DAY = 86_400
LEAP_YEAR = 366 * DAY
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = DATE_ORDERS = ("day first", "month first", "year first")
# Hours east of Greenwich. Only the difference between a zone's summer and winter can change the order of a log.
# fmt: off
ZONES = {
    "Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2,
    "EEST": 3, "MSK": 3, "JST": 9, "KST": 9, "AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12,
    "NZDT": 13, "NST": -3.5, "NDT": -2.5, "AST": -4, "ADT": -3, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7,
    "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10,
}
# fmt: on

# A log has few dates and many times of day. Cutting the two apart leaves dateutil, which is slow, little to read.
_DATE_AND_CLOCK = (
    r"(?i)^(?:(?P<date>.*?)[T_,:; -]+)??"
    r"(?P<hour>[01]?[0-9]|2[0-4]):(?P<minute>[0-5][0-9])(?::(?P<second>[0-6][0-9](?:[.,:][0-9]+)?))?"
    r" *(?:(?P<half>[ap])\.?m\.?)? *(?P<zone>[a-z]{1,5}|[a-z]+/[a-z_/-]+)?"
    r" *(?:(?P<sign>[-+])(?P<offset_hours>[0-9][0-9]?):?(?P<offset_minutes>[0-9][0-9])?)?"
    r"(?: *\[.*\]| *\(.*\)| [a-z]{3,5})?(?P<year> [0-9]{4})?$"
)
_NUMERIC_DATE = re.compile(r"(?:[A-Za-z]{2,9}\.?,? )?(\d{1,4})([-/. ]) ?(\d\d?)\2 ?(\d{1,4})(?!\d)")
_MONTH_BETWEEN_NUMBERS = re.compile(r"\d\d[-/. ]?[A-Za-z]{3,9}[-/. ]?\d\d(?![\d:])")  # 24-Jan-31: which is the year?
_OTHER_DATE = re.compile(
    r"(?i)(19|20)\d\d(\d{4}([T ]\d.*)?|[-/]\d\d)|(?=.*\d).*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*"
)


class Times(NamedTuple):
    seconds: np.ndarray  # since 1970, or since midnight if there are no dates; NaN where unreadable
    date_order: str = ""  # one of DATE_ORDERS, if the dates could be written in several
    has_dates: bool = True
    has_years: bool = True  # dates without one are taken to be in 2000, a leap year


def _read_date(date: str, order: str, year: int = 2000) -> float:
    """One date in seconds since 1970, or NaN if it is no date in this order of day, month and year.

    `year` is for a date that names none.
    """
    date = date.replace("_", "-")
    numeric = _NUMERIC_DATE.match(date)
    expected: tuple[int, ...] = ()  # the month and the day
    if numeric and len(numeric[1]) == 4:
        order, expected = YEAR_FIRST, (int(numeric[3]), int(numeric[4]))
    elif numeric:
        first, separator, second, third = numeric.groups()
        is_version_number = separator != "/" and len(third) != 4 and len(first + second + third) != 6
        if is_version_number or len(third) in (1, 3):
            return np.nan
        month_and_day = {DAY_FIRST: (second, first), MONTH_FIRST: (first, second), YEAR_FIRST: (second, third)}
        expected = tuple(map(int, month_and_day[order]))
    elif not _OTHER_DATE.fullmatch(date):
        return np.nan
    try:
        with warnings.catch_warnings(action="ignore"):  # about zones that it does not know
            moment = parser.parse(
                date,
                default=datetime(year, 1, 1),
                dayfirst=bool(numeric) and order == DAY_FIRST,
                yearfirst=bool(numeric or _MONTH_BETWEEN_NUMBERS.match(date)) and order == YEAR_FIRST,
                tzinfos={name: round(hours * HOUR) for name, hours in ZONES.items()},
            )
        if expected and (moment.month, moment.day) != expected:
            return np.nan  # dateutil swapped day and month to make it fit
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError, ArithmeticError:
        return np.nan


def _tidied(text: pd.Series) -> pd.Series:
    """Without the quotes that some exports leave in a cell, and with colons in times such as 10.30.00."""
    text = text.fillna("").str.strip("\"' ").str.replace("[\u202f\xa0]", " ", regex=True)
    return text.str.replace(r"^(.{8,}[T_ ][0-9][0-9]?)[.-]([0-9][0-9])[.-]([0-9][0-9])$", r"\1:\2:\3", regex=True)


def _cut(text: pd.Series) -> pd.DataFrame:
    """The named parts of `_DATE_AND_CLOCK`, "" where absent. A cell without a time of day is all date."""
    found = pc.extract_regex(pa.array(text, pa.large_string()), _DATE_AND_CLOCK)
    parts = pd.DataFrame({part.name: pd.Series(pc.struct_field(found, part.name), dtype="str") for part in found.type})
    parts["date"] = (parts["date"] + parts["year"]).fillna(text.reset_index(drop=True))
    return parts.fillna("")


def _time_of_day(parts: pd.DataFrame) -> np.ndarray:
    """Seconds since midnight, less any offset such as +02:00."""

    def number(name: str) -> np.ndarray:
        return np.nan_to_num(to_numbers(parts[name].str.replace("[,:]", ".", regex=True), ""))

    half = parts["half"].str.lower().to_numpy()
    hour = np.where(half == "", number("hour"), number("hour") % 12 + 12 * (half == "p"))
    offset = np.where(parts["sign"] == "-", -1, 1) * (HOUR * number("offset_hours") + 60 * number("offset_minutes"))
    return HOUR * hour + 60 * number("minute") + number("second") - offset


def _in_utc(seconds: np.ndarray, parts: pd.DataFrame, column: str, source: str) -> np.ndarray:
    """Apply zones such as CEST and Europe/Berlin, where no offset was written."""
    zones = parts["zone"].where(parts["sign"] == "", "")
    names = [name for name in zones.unique() if name]
    seconds = seconds.copy()
    for name in names:
        rows = np.flatnonzero((zones == name).to_numpy() & np.isfinite(seconds))
        if name.upper() in ZONES:
            seconds[rows] -= HOUR * ZONES[name.upper()]
        elif re.fullmatch(r"\w+(/[\w-]+)+", name) and (zone := tz.gettz(name)):
            # In the hour that autumn repeats, a row is in summer time until the clock has gone back.
            is_summer = ~_was_reached_before(seconds[rows])
            local = pd.to_datetime(seconds[rows], unit="s").tz_localize(zone, is_summer, pd.Timedelta(hours=1))
            seconds[rows] = (local - pd.Timestamp(0, tz="UTC")).total_seconds()
        elif len(names) > 1:
            raise InputError(
                f'{source}: column "{column}" mixes time zones, and "{name}" is unknown. Write offsets such as +01:00.'
            )
    return seconds


def _was_reached_before(seconds: np.ndarray) -> np.ndarray:
    """For each row of a log, whether an older row already had this time or a later one."""
    direction = -1 if _is_newest_first(seconds) else 1
    oldest_first = seconds[::direction]
    latest = np.maximum.accumulate(np.append(-np.inf, oldest_first))[:-1]
    return (oldest_first <= latest)[::direction]


def holds_times(text: pd.Series) -> bool:
    """Whether nearly all of the values are dates, times of day, or both."""
    sample = text.iloc[:: max(1, len(text) // 100)]
    sample = sample[[fold(cell) not in MISSING_AMONG_NUMBERS for cell in sample.tolist()]]
    if sample.empty:
        return False
    dates = _cut(_tidied(sample))["date"].tolist()  # empty for a time of day alone
    readable = [not date or any(np.isfinite(_read_date(date, order)) for order in DATE_ORDERS) for date in dates]
    # Eight digits alone are left to be a number, and a month with one small number, such as MAR-1, to be a code.
    is_whole = sample.str.contains(r"[0-9][^0-9]+[0-9]|[A-Za-z].*[0-9]{4}").to_numpy()
    return bool(np.mean(readable & is_whole) > 0.8)


def read_times(text: pd.Series, source: str, date_order: str = "") -> Times:
    """A column of timestamps. `date_order` settles dates such as 01/02/2024, unless the column contradicts it."""
    column = str(text.name)
    text = _tidied(text)
    if text.str.fullmatch(r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9:.]+Z?").all():
        moments = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
        if moments.notna().all():
            return Times((moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(copy=True))
    parts = _cut(text)
    clock = _time_of_day(parts)
    has_clock = (parts["hour"] != "").to_numpy()
    if np.sum(has_clock & (parts["date"] == "")) > np.sum(parts["date"] != ""):
        return Times(np.where(has_clock & (parts["date"] == ""), clock, np.nan), has_dates=False)

    codes, dates = pd.factorize(parts["date"])
    orders: tuple[str, ...] = (YEAR_FIRST,)
    if any(re.match(r"\D*\d\d?[-/._ ]+\d", date) for date in dates):
        orders = DATE_ORDERS
    elif any(map(_MONTH_BETWEEN_NUMBERS.match, dates)):
        orders = (DAY_FIRST, YEAR_FIRST)
    days = {order: np.array([_read_date(date, order) for date in dates]) for order in orders}
    readable = np.isfinite(list(days.values())).any(axis=0)
    readings = {
        order: _in_utc(day[codes] + clock, parts, column, source)
        for order, day in days.items()
        if np.isfinite(day[readable]).all()
    }
    if not readings:
        raise InputError(f'{source}: column "{column}" mixes ways to write a date. Write all as year-month-day.')
    order = date_order if date_order in readings else _likeliest_order(readings, text, source)
    has_years = all(_read_date(date, order) == _read_date(date, order, year=2004) for date in dates[readable][:1])
    return Times(readings[order], order if len(orders) > 1 else "", has_years=has_years)


def _likeliest_order(readings: dict[str, np.ndarray], text: pd.Series, source: str) -> str:
    """Of the readings that fit every date, the one that makes a log of the rows."""
    if len(readings) == 1 or not np.isfinite(next(iter(readings.values()))).any():
        return next(iter(readings))
    spans = {order: np.nanmax(seconds) - np.nanmin(seconds) for order, seconds in readings.items()}
    # A log that is in time order under one reading is not so by chance.
    candidates = [order for order, seconds in readings.items() if is_monotonic(mended(seconds))]
    if not candidates:
        # A year of two digits seldom comes first, so that is considered only if it brings the dates closest together.
        candidates = [order for order in readings if order != YEAR_FIRST or order == min(spans, key=spans.__getitem__)]
        first = readings[candidates[0]]
        for other in (readings[order] for order in candidates):
            if not np.array_equal(first.argsort(kind="stable"), other.argsort(kind="stable")):
                raise InputError(
                    f'{source}: "{text.iloc[np.argmax(np.abs(first - other) > 0)]}" in column "{text.name}" can be '
                    "read as two dates, and the order of the rows depends on which. Write the dates as year-month-day."
                )
    # These agree on the order of the rows. Consecutive days are likelier than the first days of consecutive months.
    return min(candidates, key=spans.__getitem__)


def as_written(columns: Sequence[pd.Series], source: str, date_order: str = "") -> Times:
    """The time that each row states, in a column of timestamps or numbers, or in a date and a time of day."""
    if not holds_times(columns[0]):
        numbers = to_numbers(columns[0], source)
        return Times(np.where(np.isinf(numbers), np.nan, numbers))
    times = read_times(columns[0], source, date_order)
    if len(columns) > 1:
        return times._replace(seconds=times.seconds + read_times(columns[1], source).seconds)
    return times


def _running_on(seconds: np.ndarray, period: int) -> np.ndarray:
    """The times of a clock that starts again after each `period`, as if it did not."""
    known = np.isfinite(seconds)
    result = seconds.copy()
    result[known] = np.unwrap(seconds[known], period=period)
    return result


def read_log_times(columns: Sequence[pd.Series], source: str, date_order: str = "") -> Times:
    """`as_written`, corrected where the neighbouring rows show that a midnight or a new year has passed."""
    times = as_written(columns, source, date_order)
    seconds = times.seconds
    if not holds_times(columns[0]):
        return times
    if not times.has_dates:
        past_midnight = _running_on(seconds, DAY)
        return times._replace(seconds=past_midnight if is_monotonic(past_midnight) else seconds)
    if not times.has_years and not is_monotonic(seconds) and np.nanmax(seconds) - np.nanmin(seconds) > LEAP_YEAR / 2:
        seconds = _running_on(seconds, LEAP_YEAR)
        if not is_mostly_in_order(seconds):
            raise InputError(
                f'{source}: the dates in column "{columns[0].name}" have no year, and the order of the rows depends on '
                "it. Add the year, or sort the rows oldest first."
            )
    return times._replace(seconds=mended(seconds))


def is_monotonic(values: np.ndarray) -> bool:
    """Whether the values that are not missing never fall, or never rise."""
    steps = np.diff(values[np.isfinite(values)])
    return bool((steps >= 0).all() or (steps <= 0).all())


def _rises_and_falls(seconds: np.ndarray) -> tuple[int, int]:
    steps = np.diff(seconds[np.isfinite(seconds)])
    return int((steps > 0).sum()), int((steps < 0).sum())


def is_mostly_in_order(seconds: np.ndarray) -> bool:
    """Whether the rows run forward or backward in time, but for a few jumps such as those between files."""
    rises, falls = _rises_and_falls(seconds)
    return 4 * min(rises, falls) < max(rises, falls)


def _is_newest_first(seconds: np.ndarray) -> bool:
    rises, falls = _rises_and_falls(seconds)
    return falls > 4 * rises


def mended(seconds: np.ndarray) -> np.ndarray:
    """A log's times, without two kinds of backward step that do not mean that its rows are out of order.

    Some loggers stamp midnight with the day that it ends. And local time repeats an hour on a Sunday night in autumn,
    whose second pass is given the time at which the clock went back.
    """
    if not is_mostly_in_order(seconds):
        return seconds
    rows = np.flatnonzero(np.isfinite(seconds))[:: -1 if _is_newest_first(seconds) else 1]
    times = seconds[rows]
    for row in np.flatnonzero(np.diff(times) < 0) + 1:
        before = times[row - 1]
        day, clock = divmod(times[row], DAY)
        is_sunday = day % 7 == 3  # 1970 began on a Thursday
        is_last_of_its_day = row + 1 == len(times) or times[row + 1] >= times[row] + DAY
        if clock == 0 and before // DAY == day and is_last_of_its_day:
            times[row] += DAY
        elif is_sunday and clock <= 4 * HOUR and before - times[row] <= HOUR:
            while row < len(times) and before - HOUR <= times[row] < before:
                times[row] = before
                row += 1
    result = seconds.copy()
    result[rows] = times
    return result


def time_order(seconds: np.ndarray) -> np.ndarray:
    """The indices of the rows, oldest first. Rows of equal or unknown time keep their place beside their neighbours."""
    rows = np.arange(len(seconds))[:: -1 if _is_newest_first(seconds) else 1]
    filled = pd.Series(seconds[rows]).ffill().bfill().to_numpy()
    return rows[filled.argsort(kind="stable")]

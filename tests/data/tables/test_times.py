import numpy as np
import pandas as pd
import pytest

from nirvana_core.data.tables.times import holds_times, read_log_times, read_times, time_order
from nirvana_core.errors import InputError


def seconds(moments):
    return np.array([moment.timestamp() for moment in moments])


def read(*cells):
    return read_log_times([pd.Series(cells, name="when")], "a.csv").seconds


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        '"%Y-%m-%dT%H:%M:%S.%fZ"',
        "%d/%m/%Y %I:%M:%S %p",
        "%m/%d/%y %H:%M",
        "%m/%d/%y %H",
        "%d %m %Y %H:%M",
        "%d.%m.%Y %H.%M.%S",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d %H:%M",
        "%Y-%m-%d_%H-%M-%S",
        "%Y/%m/%d %H:%M UTC",
        "%B %d, %Y %H:%M",
        "%d-%b-%y %R",
        "%a %b %d %H:%M:%S %Y",
        "%a, %d %b %Y %H:%M:%S +0000",
        "%d%b%Y:%H:%M:%S",
    ],
)
def test_shuffled_timestamps_are_read_in_every_form(form):
    moments = pd.Series(pd.date_range("2023-12-25", periods=60, freq="7h")).sample(frac=1, random_state=0)
    text = moments.dt.strftime(form)
    assert holds_times(text)
    np.testing.assert_array_equal(read_times(text, "a.csv").seconds, seconds(moments))


@pytest.mark.parametrize(
    "cell", ["1.2.3", "10.0.0.1", "T-12", "2024-001", "Monday", "May", "12345678", "3 kg", "1-5", "MAR-1"]
)
def test_other_text_is_no_timestamp(cell):
    assert not holds_times(pd.Series([cell] * 5))


@pytest.mark.parametrize("zone", ["%Z", "%z", "Europe/Berlin"])
@pytest.mark.parametrize("direction", [1, -1])
def test_the_hour_that_autumn_repeats_is_told_apart_by_its_zone(zone, direction):
    moments = pd.date_range("2024-10-27 00:00", periods=20, freq="20min", tz="Europe/Berlin")[::direction]
    np.testing.assert_array_equal(read(*moments.strftime(f"%Y-%m-%d %H:%M {zone}")), seconds(moments))


@pytest.mark.parametrize("direction", [1, -1])
def test_a_log_in_local_time_keeps_its_order_when_the_clock_goes_back(direction):
    moments = pd.date_range("2024-10-27 00:00", periods=20, freq="20min", tz="Europe/Berlin")[::direction]
    assert time_order(read(*moments.strftime("%d.%m.%Y %H:%M"))).tolist() == list(range(20))[::direction]


def test_midnight_that_is_stamped_with_the_day_before_ends_that_day():
    moments = pd.date_range("2018-01-01 01:00", periods=72, freq="h")
    stamps = (moments - pd.Timedelta("1s")).strftime("%d/%m/%Y ") + moments.strftime("%H:%M")
    np.testing.assert_array_equal(read(*stamps), seconds(moments))


def test_ambiguous_dates_go_by_the_order_of_the_rows_or_are_refused():
    assert np.diff(read("01/11/2024", "01/12/2024", "02/01/2024"))[0] == 86_400
    assert np.diff(read("24/03/01", "24/03/02", "24/03/03"))[0] == 86_400
    with pytest.raises(InputError, match="two dates"):
        read("01/02/2024", "05/06/2024", "02/01/2024")
    with pytest.raises(InputError, match="mixes"):
        read("13/02/2024", "02/14/2024")


def test_a_newest_first_log_is_reversed_also_within_one_second():
    assert time_order(np.array([9, 9, 8, 7, 7, np.nan, 6, 5, 4.0])).tolist() == list(range(9))[::-1]


@pytest.mark.parametrize(
    "cells",
    [
        ["Dec 31 23:58:00", "Dec 31 23:59:00", "Jan  1 00:00:00", "Jan  1 00:01:00"],
        ["31 Dec 23:59", "1 Jan 00:00", "2 Jan 00:00"],
        ["24-Jan-30", "24-Jan-31", "24-Feb-01", "24-Feb-02"],
        ["24-Jan-31 23:00", "24-Feb-01 00:00", "24-Feb-01 01:00"],
        ["30-Dec-23", "31-Dec-23", "01-Jan-24", "02-Jan-24"],
    ],
)
def test_a_log_keeps_its_order_where_the_year_is_missing_or_has_two_digits(cells):
    assert list(time_order(read(*cells))) == list(range(len(cells)))
    assert list(time_order(read(*cells[::-1]))) == list(range(len(cells)))[::-1]


@pytest.mark.parametrize(
    "cells",
    [
        ["Jan  1 00:00:00", "Dec 31 23:58:00", "Jan  1 00:01:00", "Dec 31 23:59:00"],
        ["24-Jan-31", "24-Feb-01", "24-Jan-30", "24-Feb-02"],
    ],
)
def test_such_dates_in_no_order_are_a_question(cells):
    with pytest.raises(InputError, match="the order of the rows depends on"):
        read(*cells)

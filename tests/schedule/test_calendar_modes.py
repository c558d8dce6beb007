"""The five modes and their field rules, by example."""

from datetime import UTC, date, datetime, time
from itertools import islice

import pytest

from relay_schedule import (
    Calendar,
    ScheduleError,
    day_times,
    every_n_weeks,
    month_end,
    month_start,
    nth_dow,
    on_dom,
    on_dow,
    parse,
)


def fires(schedule, after, count):
    found = schedule.occurrences(after=datetime.fromisoformat(after).replace(tzinfo=UTC))
    return " ".join(f"{at.astimezone(UTC):%m-%d/%H%M}" for at in islice(found, count))


@pytest.mark.parametrize(
    ("schedule", "after", "expected"),
    [
        (on_dow("weekdays", "04:30,17:00"), "2027-01-01", "01-01/0430 01-01/1700 01-04/0430"),
        (on_dow("mon,wed,fri", 9), "2027-01-02", "01-04/0900 01-06/0900 01-08/0900"),
        (on_dow("WEEKENDS", 9), "2027-01-01", "01-02/0900 01-03/0900 01-09/0900"),
        (on_dow("everyday", 9), "2027-01-02", "01-02/0900 01-03/0900 01-04/0900"),
        (on_dow("7", 9), "2027-01-01", "01-03/0900 01-10/0900"),
        (on_dow("sat-mon", 9), "2027-01-01", "01-02/0900 01-03/0900 01-04/0900 01-09/0900"),
        (nth_dow("tue", "09:00", 2), "2027-01-01", "01-12/0900 02-09/0900 03-09/0900"),
        (nth_dow("fri", "16:00", -1), "2027-01-01", "01-29/1600 02-26/1600 03-26/1600"),
        (nth_dow("tue", 9, 5), "2027-01-01", "03-30/0900 06-29/0900"),  # no clamping
        (nth_dow("tue", 9, [4, -1]), "2027-02-01", "02-23/0900 03-23/0900 03-30/0900"),
        (every_n_weeks("tue", 9, 1), "2027-01-01", "01-05/0900 01-12/0900"),
        (every_n_weeks("tue", 9, 2), "1970-01-01", "01-06/0900 01-20/0900"),  # the epoch's week
        (every_n_weeks("tue", 9, 2, "1970-01-12"), "1970-01-01", "01-13/0900 01-27/0900"),
        # Weeks run Monday to Sunday, and an anchor is a phase, not a start.
        (every_n_weeks("mon,sun", 9, 3, "2027-01-31"), "2027-01-01", "01-04/0900 01-10/0900"),
        (on_dom([3, 5, 22], 9), "2027-01-04", "01-05/0900 01-22/0900 02-03/0900"),
        (on_dom(31, 9), "2027-02-01", "02-28/0900 03-31/0900 04-30/0900"),
        (on_dom(31, 9), "2028-02-01", "02-29/0900"),
        (on_dom([30, 31], 9), "2027-04-01", "04-30/0900 05-30/0900 05-31/0900"),
        (on_dom(-31, 9), "2027-01-15", "02-01/0900 03-01/0900 04-01/0900"),
        (month_start("6"), "2027-01-15", "02-01/0600 03-01/0600"),
        (month_end("23:59"), "2027-01-15", "01-31/2359 02-28/2359"),
        (
            day_times("mon=0500;tue=1730,2000;wed=1200"),
            "2027-01-01",
            "01-04/0500 01-05/1730 01-05/2000 01-06/1200 01-11/0500",
        ),
        (on_dow("everyday", "0430"), "2027-03-27", "03-27/0430 03-28/0430"),  # always UTC
        (
            on_dow("everyday", "0430", timezone="Europe/Berlin"),
            "2027-03-27",
            "03-27/0330 03-28/0230",
        ),
    ],
    ids=str,
)
def test_occurrences(schedule, after, expected):
    assert fires(schedule, after, len(expected.split())) == expected


def test_mode_is_the_name_of_the_constructor():
    for build, arguments in {
        on_dow: ("mon", 9),
        nth_dow: ("mon", 9, 2),
        every_n_weeks: ("mon", 9, 2),
        on_dom: (3, 9),
        day_times: ("mon=9",),
    }.items():
        assert build(*arguments).mode == build.__name__


def test_the_times_grammar():
    assert on_dow("mon", "330,4:30,05:30,645,1700").times == "03:30,04:30,05:30,06:45,17:00"
    assert on_dow("mon", "17, 5,0,17:00").times == "00:00,05:00,17:00"


def test_groups_are_a_union():
    assert day_times("mon=0500;mon=0600") == day_times("mon=0500,0600")
    assert day_times("Weekdays = 9; sat=9; sun=10;").day_times == "mon-sat=09:00;sun=10:00"


def test_the_text_of_the_busiest_value_can_be_read_back():
    all_day = ",".join(f"{hour}{minute:02}" for hour in range(24) for minute in range(1, 60))
    value = day_times(f"everyday={all_day};" + ";".join(f"{day}={day}" for day in range(1, 8)))
    assert parse(str(value)) == value


def test_an_anchor_becomes_its_monday():
    for anchor in ("2026-03-08", date(2026, 3, 4), datetime(2026, 3, 2, 23, tzinfo=UTC)):
        assert every_n_weeks("tue", 9, 2, anchor).anchor == date(2026, 3, 2)


def test_python_values_stand_for_text():
    assert on_dow([1, "wed"], [time(4, 30), 17]) == on_dow("mon,wed", "0430,1700")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dom": 1, "dow": "mon", "times": 9}, "dom: cannot be combined with dow"),
        ({"dom": 1, "nth": 1, "times": 9}, "dom: cannot be combined with nth"),
        ({"dom": 1, "week_interval": 1, "times": 9}, "dom: cannot be combined with week_interval"),
        ({"dom": 1, "anchor": "2026-03-02", "times": 9}, "dom: cannot be combined with anchor"),
        ({"day_times": "mon=5", "times": 9}, "day_times: cannot be combined with times"),
        ({"nth": 1, "times": 9}, "dow: is required"),
        ({"dow": 1, "nth": 1, "week_interval": 2, "times": 9}, "nth: cannot be combined with week"),
        ({"dow": 1, "anchor": "2026-03-02", "times": 9}, "anchor: needs week_interval"),
        ({"dow": 1}, "times: is required"),
        ({"dow": 1, "times": time(9, 0, 30)}, "times: '09:00:30' has seconds"),
        ({"dow": 1, "times": time(9, tzinfo=UTC)}, "times: .* is not a time of day"),
        ({"dow": 1, "nth": [True], "times": 9}, "nth: 'true' is not valid"),
        ({"dom": [1.5], "times": 9}, "dom: '1.5' is not valid"),
        ({"dom": [], "times": 9}, "dom: '{}' has a value missing"),
        ({"dom": range(10**12), "times": 9}, "dom: is longer than"),
    ],
)
def test_refused_fields(fields, message):
    with pytest.raises(ScheduleError, match=message):
        Calendar(**fields)


@pytest.mark.parametrize(
    ("build", "field"),
    [
        (lambda: nth_dow("tue", 9, None), "nth"),
        (lambda: every_n_weeks("tue", 9, None), "week_interval"),
        (lambda: on_dom(None, 9), "dom"),
        (lambda: day_times(None), "day_times"),
    ],
)
def test_a_constructor_never_makes_another_mode(build, field):
    with pytest.raises(ScheduleError, match=f"^{field}: "):
        build()

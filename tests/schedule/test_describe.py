"""Descriptions: natural by example, and true by property."""

import re
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise, product

import pytest
from hypothesis import given

from relay_schedule import ScheduleError, parse
from tests.schedule import strategies
from tests.schedule.strategies import examples

START = datetime(2027, 1, 1, tzinfo=UTC)

DESCRIPTIONS = [
    ("0 3 * * *", "At 03:00 every day"),
    ("TZ=Europe/Berlin 0 3 * * *", "At 03:00 every day (Europe/Berlin time)"),
    ("* * * * *", "Every minute"),
    ("*/15 * * * *", "Every 15 minutes"),
    ("*/50 * * * *", "At minutes 0 and 50 of every hour"),
    ("5/15 * * * *", "At minutes 5, 20, 35 and 50 of every hour"),
    ("@hourly", "Every hour on the hour"),
    ("17 * * * *", "At minute 17 of every hour"),
    ("0 */2 * * *", "Every 2 hours from 00:00 to 22:00"),
    ("0 */5 * * *", "At 00:00, 05:00, 10:00, 15:00 and 20:00 every day"),
    ("30 9-17 * * mon-fri", "Every hour from 09:30 to 17:30 on Monday through Friday"),
    ("0 1,2,3,5,8,13,21 * * *", "At 01:00, 02:00, 03:00, 05:00, 08:00, 13:00 and 21:00 every day"),
    ("*/15 9-17 * * mon-fri", "Every 15 minutes from 09:00 to 17:45 on Monday through Friday"),
    ("*/10 0-5,22 * * *", "Every 10 minutes from 00:00 to 05:50 and from 22:00 to 22:50"),
    ("*/7 9 * * *", "At minutes 0, 7, 14, 21, 28, 35, 42, 49 and 56 from 09:00 to 09:56"),
    ("* * * * * *", "Every second"),
    ("*/10 * * * * *", "Every 10 seconds"),
    ("*/45 * * * * *", "At seconds 0 and 45 of every minute"),
    ("*/10 0-4 9 * * *", "Every 10 seconds during minutes 0 through 4 from 09:00:00 to 09:04:50"),
    ("30 0 9 * * *", "At 09:00:30 every day"),
    ("5,10 0 * * * *", "At seconds 5 and 10 during minute 0 of every hour"),
    ("0 0 * * sat,sun", "At 00:00 on Saturdays and Sundays"),
    ("0 0 * jun-aug *", "At 00:00 every day in June through August"),
    ("* * * dec *", "Every minute in December"),
    ("0 9 * jan,jul mon", "At 09:00 on Mondays in January and July"),
    ("@monthly", "At 00:00 on the 1st of each month"),
    ("@yearly", "At 00:00 on the 1st of January"),
    ("0 0 31 * *", "At 00:00 on the 31st of each month that has one"),
    (
        "0 0 1-7,11,12,22,23,30 * *",
        "At 00:00 on the 1st through 7th, 11th, 12th, 22nd, 23rd and 30th of each month (where "
        "the month has that day)",
    ),
    (
        "0 0 L,LW,15W * *",
        "At 00:00 on the weekday nearest the 15th, last day and last weekday of each month",
    ),
    ("0 9 * * tue#2", "At 09:00 on the second Tuesday of each month"),
    (
        "0 9 * * 5L,thu#5,mon",
        "At 09:00 on Mondays and on the fifth Thursday and the last Friday of each month (where"
        " the month has that day)",
    ),
    ("0 13 3,4 * fri", "At 13:00 on the 3rd and 4th of each month or on Fridays"),
    ("0 13 1 jan fri#1", "At 13:00 on the 1st of January or on the first Friday of January"),
    ("0 0 1-31 * mon", "At 00:00 every day"),
    (
        "0 7 */2 * thu",
        "At 07:00 on the odd-numbered days of each month, and only when that day is a Thursday",
    ),
    (
        "0 13 */10 * mon,fri#1",
        "At 13:00 on the 1st, 11th, 21st and 31st of each month (where the month has that day),"
        " and only when that day is a Monday or the first Friday of the month",
    ),
    (
        "0 0 13 * */2",
        "At 00:00 on the 13th of each month, and only when that day is a Tuesday, a Thursday, a"
        " Saturday or a Sunday",
    ),
    ("1s", "Every second"),
    ("45s", "Every 45 seconds"),
    ("1m", "Every minute"),
    ("90m", "Every 90 minutes"),
    ("1h", "Every hour"),
    ("1 day", "Every 24 hours"),
    ("1 week", "Every 7 days of elapsed time"),
    ("26:00:05", "Every 1 day 2 hours 5 seconds of elapsed time"),
    ("4h30m", "Every 4 hours 30 minutes"),
    ("1h from 2027-01-01T09:00+01", "Every hour, in step with 2027-01-01 08:00:00 UTC"),
    ("(everyday,,,,,9,)", "At 09:00 every day"),
    ('(weekdays,,,,,"430,17",)', "At 04:30 and 17:00 on Monday through Friday"),
    ("(tue,{2},,,,09:00,)", "At 09:00 on the second Tuesday of each month"),
    (
        '(fri,"{1,-1,-2}",,,,16,)',
        "At 16:00 on the first, second-to-last and last Friday of each month",
    ),
    ("(tue,{5},,,,9,)", "At 09:00 on the fifth Tuesday of each month that has one"),
    ("(tue,,1,,,9,)", "At 09:00 on Tuesdays"),
    ("(tue,,2,,,9,)", "At 09:00 on Tuesday every 2 weeks, in step with the week of 5 January 1970"),
    (
        '("mon,thu",,3,2026-03-04,,9,)',
        "At 09:00 on Monday and Thursday every 3 weeks, in step with the week of 2 March 2026",
    ),
    ('(,,,,"{3,5,22}",9,)', "At 09:00 on the 3rd, 5th and 22nd of each month"),
    ("(,,,,{-1},9,)", "At 09:00 on the last day of each month"),
    (
        "(,,,,{31},9,)",
        "At 09:00 on the 31st of each month, or the nearest day that a shorter month has",
    ),
    ('(,,,,"{-3,-10}",9,)', "At 09:00 on the 10th-to-last day and third-to-last day of each month"),
    (
        '(,,,,,,"mon=5;tue=1730,20;sat-sun=12")',
        "At 05:00 on Mondays; at 17:30 and 20:00 on Tuesdays; at 12:00 on Saturdays and Sundays",
    ),
]


@pytest.mark.parametrize(("spec", "description"), DESCRIPTIONS, ids=[s for s, _ in DESCRIPTIONS])
def test_description(spec, description):
    assert parse(spec).describe() == description


@pytest.mark.parametrize("template", ["{} * * * * *", "{} * * * *"])
def test_every_n_is_said_exactly_when_each_gap_is_n(template):
    for step in range(1, 60):
        schedule = parse(template.format(f"*/{step}"))
        gaps = {b - a for a, b in pairwise(islice(schedule.occurrences(after=START), 70))}
        said = re.fullmatch(r"Every (?:(\d+) )?(second|minute)s?", schedule.describe())
        assert bool(said) == (len(gaps) == 1)
        if said:
            assert gaps == {timedelta(**{f"{said[2]}s": int(said[1] or 1)})}


def assert_one_meaning_each(specs):
    meanings = {}
    for spec in specs:
        try:
            schedule = parse(spec)
        except ScheduleError:
            continue
        fires = list(islice(schedule.occurrences(after=START), 150))
        assert meanings.setdefault(schedule.describe(), fires) == fires, spec


def test_schedules_that_differ_are_described_differently():
    sixty = ["*", "0", "30", "*/30", "*/25", "0-29", "0,30,45", "5/15"]
    hours = ["*", "0", "9-17", "*/2", "1-23/2", "0,12", "9,10", "0-3,9"]
    assert_one_meaning_each(f"{s} {m} {h} * * *" for s, m, h in product(sixty, sixty, hours))
    dates = ["*", "1", "1-31", "*/2", "1-31/2", "*/2,L", "31", "L", "LW", "31W", "1-7"]
    weekdays = ["*", "mon", "0-7", "*/2", "0,2,4,6", "mon#1", "monL", "mon,fri#5"]
    months = ["*", "feb", "1-3", "1,3"]
    assert_one_meaning_each(f"0 0 {d} {m} {w}" for d, m, w in product(dates, months, weekdays))


@examples(150)
@given(strategies.models())
def test_any_description_is_one_tidy_sentence(model):
    assert re.fullmatch(r"(At|Every)( [\w:,;()-]+)+", parse(model.spec).describe())

"""The presets and the preview, against the library."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from relay_pg.tools.web import display, presets
from relay_pg.tools.web.preview import Preview
from relay_schedule import parse

NOW = datetime(2024, 3, 5, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("spec", "preset"),
    [
        ("@hourly", "hourly"),
        ("@daily", "daily"),
        ("5 4 * * 0-6", "daily"),
        ("5 4 * * fri-mon", "weekly"),
        ("5 4 * * 0", "weekly"),
        ("5 4 28 * *", "monthly"),
        ('(weekends,,,,,"9,17",)', "weekly"),
        ("(,,,,{31},9,)", "monthly"),
        ("(,,,,{-1},9,)", "month_end"),
        ("(sun,{-2},,,,9,)", "nth"),
        ("(sat-tue,,3,2026-03-04,,9,)", "weeks"),
        ("(mon,,2,,,9,)", "weeks"),
        ('(,,,,,,"tue-thu=5,6;sun=7")', "day_times"),
        ("PT90M", "interval"),
        ("48 hours", "interval"),
        ("5 4 31 * *", "custom"),
        ("5 4 1 * mon", "custom"),
        ("5 * * * mon", "custom"),
        ("5 4 L * *", "custom"),
        ("5 4 * * 5L", "custom"),
        ("5 4 * * tue#2", "custom"),
        ("5 4 * jan *", "custom"),
        ("7 5 4 * * *", "custom"),
        ("(,,,,{-3},9,)", "custom"),
        ('("mon,tue",{1},,,,9,)', "custom"),
        ("tz=Asia/Tokyo 5 4 * * *", "custom"),
        ("1 hour from 2027-01-01T00:10Z", "custom"),
    ],
)
def test_a_stored_spec_opens_as_a_preset_that_means_the_same(spec, preset):
    fields = presets.read(spec)
    assert fields["preset"] == preset
    written, stored = (parse(text).occurrences(NOW) for text in (presets.write(fields), spec))
    assert list(islice(written, 40)) == list(islice(stored, 40))


def test_a_spec_from_a_newer_version_opens_as_custom():
    assert presets.write(presets.read("@fortnightly")) == "@fortnightly"


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Havana", "America/Santiago"])
@pytest.mark.parametrize("spec", ["*/30 * * * *", "30 0,2,23 * * sat,sun", "7 hours"])
def test_calendar_agrees_with_walking_the_occurrences(spec, zone):
    first, end = NOW + timedelta(days=1, seconds=7), NOW + timedelta(days=40)
    schedule = Preview.of(parse(spec, zone), first, end).schedule
    preview = Preview(schedule, NOW, first, end)
    runs = [first, *schedule.occurrences(first, end - timedelta(microseconds=1))]
    days = [day for month in preview.months() for week in month.weeks for day in week if day]
    expected = Counter(at.astimezone(preview.zone).date() for at in runs)
    assert {day.date: day.runs for day in days if day.runs} == expected
    assert sum(bool(day.change) for day in days) == 1


@pytest.mark.parametrize(
    ("spec", "month", "sentence"),
    [
        ("30 2 * * *", 3, "forward 1 h on Sun 31 Mar 2024. The 02:30 run moves to 03:00."),
        (
            "30 2 * * *",
            9,
            "back 1 h on Sun 27 Oct 2024. 02:30 comes twice, and it runs at the first.",
        ),
        ("30 * * * *", 9, "back 1 h on Sun 27 Oct 2024. 02:30 comes twice, and it runs at both."),
        ("30 9 * * *", 9, "back 1 h on Sun 27 Oct 2024."),
    ],
)
def test_next_clock_change(spec, month, sentence):
    preview = Preview(parse(spec, "Europe/Berlin"), NOW.replace(month=month))
    assert preview.next_change() == f"Clocks go {sentence}"
    assert Preview(parse(spec), NOW).next_change() == ""


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0 ms"), (0.0004, "<1 ms"), (1.54, "1.5 s"), (59.6, "1 min"), (3605, "1 h")],
)
def test_lengths(seconds, text):
    assert display.span(timedelta(seconds=seconds)) == text

"""Arguments, the ends of time, clock changes by example, and what the library costs."""

import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from itertools import islice

import pytest

from relay_schedule import Interval, ScheduleError, parse

at = datetime.fromisoformat
NOW = at("2027-01-01T00:00Z")
FIRST, LAST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


@pytest.mark.parametrize("spec", ["@daily", "TZ=Europe/Berlin @daily", "1 hour"])
@pytest.mark.parametrize("bad", [at("2027-01-01T00:00"), date(2027, 1, 1), "2027-01-01T00:00Z"])
def test_only_aware_datetimes_are_taken(spec, bad):
    schedule = parse(spec)
    for call in (
        schedule.next_after,
        schedule.previous_before,
        schedule.matches,
        schedule.moved_from,
        schedule.occurrences,
        lambda bad: schedule.occurrences(after=NOW, until=bad),
        lambda bad: schedule.count(after=bad, until=NOW),
        lambda bad: schedule.count(after=NOW, until=bad),
    ):
        with pytest.raises(ScheduleError, match=r"^datetime: .* Pass an aware one"):
            call(bad)


@pytest.mark.parametrize(
    ("zone", "first", "last"),
    [
        ("UTC", "0001-01-01T00:00Z", "9999-12-31T23:00Z"),
        ("Etc/GMT-9", "0001-01-01T09:00+09", "9999-12-31T23:00+09"),
        ("Etc/GMT+5", "0001-01-01T00:00-05", "9999-12-31T18:00-05"),
    ],
)
@pytest.mark.parametrize("spec", ["@hourly", "1 hour from 2027-01-01T00:00Z"])
def test_occurrences_lie_in_years_1_to_9999_both_locally_and_in_utc(spec, zone, first, last):
    schedule, first, last = parse(spec, zone), at(first), at(last)
    assert schedule.previous_before(LAST) == last
    assert schedule.previous_before(at("9999-12-31T23:59-23")) == last
    assert schedule.next_after(last) is schedule.next_after(LAST) is None
    assert list(schedule.occurrences(after=at("9999-12-20T00:00Z")))[-1] == last
    assert schedule.next_after(at("0001-01-01T00:00+23")) == first
    assert schedule.previous_before(first) is schedule.previous_before(FIRST) is None
    assert schedule.matches(first) and schedule.matches(last)
    assert not schedule.matches(at("9999-12-31T23:00-23"))
    assert schedule.count(after=last - timedelta(9), until=LAST) == 9 * 24
    assert schedule.count(after=at("0001-01-01T00:00+23"), until=first + timedelta(9)) == 9 * 24 + 1


def test_an_interval_ends_with_time():
    hourly = parse("1 hour")
    assert hourly.next_after(LAST) is hourly.previous_before(FIRST) is None
    assert len(list(hourly.occurrences(after=at("9999-12-31T20:30Z")))) == 3
    assert parse("1 hour", "Asia/Tokyo").count(after=at("9999-12-31T12:30Z"), until=LAST) == 2


def test_an_interval_without_an_origin_counts_from_any_instant():
    start = at("2027-01-01T00:00:00.25Z")
    assert Interval("90m").next_after(start) == at("2027-01-01T01:30:00.25Z")
    assert Interval("90m").matches(start)
    assert Interval("90m").moved_from(start) is None
    assert Interval("90m").count(after=start, until=NOW - timedelta(1)) == 0


def test_an_interval_with_an_origin_keeps_to_its_grid():
    grid = Interval("90m", origin=at("2027-01-01T00:00:00.25Z"))
    assert grid.next_after(NOW) == grid.origin
    assert grid.previous_before(NOW) == at("2026-12-31T22:30:00.25Z")
    assert grid.previous_before(grid.origin) == at("2026-12-31T22:30:00.25Z")
    assert grid.matches(NOW) and not grid.matches(NOW + timedelta(hours=1))


def test_a_rare_schedule_is_found():
    schedule = parse("0 0 * 2 mon#5")
    assert schedule.next_after(at("2072-03-01T00:00Z")) == at("2112-02-29T00:00Z")
    assert schedule.previous_before(at("2112-02-01T00:00Z")) == at("2072-02-29T00:00Z")


def test_a_wildcard_that_always_falls_in_the_gap_has_no_next():
    assert parse("* 2 * mar sun#2", "America/New_York").next_after(at("9000-01-01T00:00Z")) is None


def test_counting_does_not_visit_each_occurrence():
    until = at("2127-07-01T00:00Z")
    every_second = parse("* * * * * *", "Europe/Berlin")
    assert every_second.count(after=NOW, until=until) == (until - NOW).total_seconds()
    assert every_second.count(after=until, until=NOW) == 0
    assert parse("* * * * * sat").count(after=NOW, until=NOW + timedelta(3)) == 86_400


@pytest.mark.parametrize(
    ("spec", "fired"),
    [
        ("*/20 * * * *", ["02:40+02", "02:00+01", "02:20+01", "02:40+01", "03:00+01"]),
        ("0,20,40 2,3 * * *", ["02:40+02", "03:00+01", "03:20+01"]),
    ],
)
def test_a_repeated_hour(spec, fired):
    schedule, start = parse(spec, "Europe/Berlin"), at("2027-10-31T02:30+02")
    expected = [at(f"2027-10-31T{time}") for time in fired]
    found = schedule.occurrences(after=start, until=expected[-1])
    assert [x.isoformat() for x in found] == [x.isoformat() for x in expected]
    assert [schedule.count(after=start, until=x) for x in expected] == [*range(1, len(fired) + 1)]
    assert [schedule.previous_before(x).astimezone(UTC) for x in expected[1:]] == expected[:-1]

    second_pass = at("2027-10-31T02:20+01")
    earlier = [x for x in expected if x < second_pass]
    assert schedule.matches(second_pass) == (second_pass in expected)
    assert schedule.previous_before(second_pass).astimezone(UTC) == earlier[-1]
    assert schedule.count(after=start, until=second_pass - timedelta(seconds=1)) == len(earlier)


def test_moved_from_names_the_skipped_time():
    schedule = parse("15,45 2 * * *", "Europe/Berlin")
    before, _, moved, after = islice(schedule.occurrences(after=at("2027-03-27T00:00Z")), 4)
    assert moved.isoformat() == "2027-03-28T03:00:00+02:00"
    assert schedule.moved_from(moved) == at("2027-03-28T02:15")
    assert schedule.moved_from(before) is schedule.moved_from(after) is None
    assert parse("0 3 * * *", "Europe/Berlin").moved_from(moved) is None
    assert parse("*/15 * * * *", "Europe/Berlin").moved_from(moved) is None


def test_a_start_that_the_clock_skipped_is_read_as_python_reads_it():
    schedule = parse("15,45 3 * * *", "Europe/Berlin")
    skipped = at("2027-03-28T02:30").replace(tzinfo=schedule.next_after(NOW).tzinfo)
    assert skipped.astimezone(UTC) == at("2027-03-28T03:30+02")
    assert schedule.next_after(skipped) == at("2027-03-28T03:45+02")
    assert schedule.previous_before(skipped) == at("2027-03-28T03:15+02")


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Africa/Casablanca", "America/Santiago"])
@pytest.mark.parametrize("spec", ["30 0,2,23 * * *", "*/40 0,2 * * sun"])
def test_iterating_for_years_equals_stepping(zone, spec):
    schedule = parse(spec, zone)
    for start in (at("1979-01-01T00:00Z"), at("2025-01-01T00:00Z"), at("2099-01-01T00:00Z")):
        for found in islice(schedule.occurrences(after=start), 2500):
            start = schedule.next_after(start)
            assert found.isoformat() == start.isoformat()


def test_results_pickle_with_their_zone():
    second_pass = parse("@hourly", "Europe/Berlin").next_after(at("2027-10-31T00:30Z"))
    twin = pickle.loads(pickle.dumps(second_pass))
    assert (twin.isoformat(), twin.tzinfo.key) == ("2027-10-31T02:00:00+01:00", "Europe/Berlin")


def test_one_value_serves_many_threads():
    schedule, starts = parse("7 7 7,L * *"), [NOW + timedelta(200 * n) for n in range(400)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(schedule.next_after, starts))
    assert found == list(map(schedule.next_after, starts))


def test_a_parsed_schedule_takes_under_a_kilobyte():
    specs = [f"* {m}-59 {h}-23 * * *" for m in range(60) for h in range(24)]
    tracemalloc.start()
    kept = [parse(spec) for spec in specs]
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size / len(kept) < 1000


def test_it_needs_only_attrs_and_tzdata_and_ignores_the_hosts_zones(tmp_path):
    (tmp_path / "Asia").mkdir()
    (tmp_path / "Asia/Tokyo").write_text("not a zone")
    script = f"""
import sys, zoneinfo
from datetime import datetime
zoneinfo.reset_tzpath([{str(tmp_path)!r}])
before = set(sys.modules)
from relay_schedule import parse
print(parse("@daily", "Asia/Tokyo").next_after(datetime.fromisoformat("2027-01-01T00:00Z")))
loaded = {{name.split(".")[0] for name in set(sys.modules) - before}}
print(*sorted(loaded - sys.stdlib_module_names))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.splitlines() == ["2027-01-02 00:00:00+09:00", "attr attrs relay_schedule tzdata"]

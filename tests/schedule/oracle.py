"""Slow, obvious answers. Nothing here imports the library or shares its arithmetic.

A model is a spec's text together with what it means: a test for a day, and sets of times.
"""

import calendar
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from importlib.resources import files
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

SECOND, MINUTE, DAY = timedelta(seconds=1), timedelta(minutes=1), timedelta(days=1)
ZONES = sorted(set(files("tzdata").joinpath("zones").read_text().split()) - {"Factory"})


class Model(NamedTuple):
    spec: str
    fires_on: Callable[[date], bool]
    minutes_on: Callable[[date], set]
    """Pairs of hour and minute."""
    seconds: tuple = (0,)
    fixed: bool = True

    def __repr__(self):
        return f"Model({self.spec!r})"

    def fires_in(self, wall):
        return (wall.hour, wall.minute) in self.minutes_on(wall) and self.fires_on(wall.date())

    def ever_fires(self):
        # These 28 years have each month in each of its shapes.
        return any(self.fires_on(date(2001, 1, 1) + n * DAY) for n in range(28 * 366))


@cache
def month_of(year, month):
    return [date(year, month, n + 1) for n in range(calendar.monthrange(year, month)[1])]


def is_nth(day, n):
    """Whether this is the nth such weekday of its month, counted from the end if negative."""
    peers = [d for d in month_of(day.year, day.month) if d.weekday() == day.weekday()]
    return abs(n) <= len(peers) and peers[n - 1 if n > 0 else n] == day


def is_clamped(day, n):
    month = month_of(day.year, day.month)
    return day == (month[:n][-1] if n > 0 else month[n:][0])


def is_working_day_near(day, n):
    month = month_of(day.year, day.month)
    working = [d for d in month if d.weekday() < 5]
    return n <= len(month) and day == min(working, key=lambda d: abs(d.day - n))


def is_last_working_day(day):
    return day == [d for d in month_of(day.year, day.month) if d.weekday() < 5][-1]


def weeks_apart(day, anchor):
    def monday(of):
        return date.fromisocalendar(*of.isocalendar()[:2], 1)

    return (monday(day) - monday(anchor)).days // 7


def walk_days(model, start, direction=1):
    """The occurrences in UTC strictly after `start`, or strictly before it."""
    day = start.date()
    while True:
        if model.fires_on(day):
            for hour, minute in sorted(model.minutes_on(day))[::direction]:
                for second in model.seconds[::direction]:
                    at = datetime.combine(day, time(hour, minute, second), UTC)
                    if at > start if direction == 1 else at < start:
                        yield at
        if day == (date.max if direction == 1 else date.min):
            return
        day += direction * DAY


def watch_clock(zone, start, stop):
    """Each real minute from `start` up to `stop`, with what the zone's clock shows."""
    minutes = (start + n * MINUTE for n in range((stop - start) // MINUTE))
    return [(at, at.astimezone(zone).replace(tzinfo=None)) for at in minutes]


def walk_minutes(model, clock):
    """The occurrences, in UTC, after the first minute of `clock`.

    A wildcard schedule fires whenever the clock shows one of its times. A fixed-time one fires when
    the clock first reaches or passes one.
    """
    found, highest = [], clock[0][1]
    for at, wall in clock[1:]:
        seconds = set()
        if (wall > highest or not model.fixed) and model.fires_in(wall):
            seconds.update(model.seconds)
        while highest < wall:
            highest += MINUTE
            if highest < wall and model.fixed and model.fires_in(highest):
                seconds.add(0)
        found += [at + n * SECOND for n in sorted(seconds)]
    return found


def zone_bytes(name):
    return files("tzdata").joinpath("zoneinfo", *name.split("/")).read_bytes()


@cache
def zone(name):
    with files("tzdata").joinpath("zoneinfo", *name.split("/")).open("rb") as file:
        return ZoneInfo.from_file(file, name)


@cache
def clock_changes(name, first_year=2000, last_year=2040):
    """Each change, as its instant and how far the clock moved."""

    def offset(at):
        return at.astimezone(zone(name)).utcoffset()

    start, stop = (datetime(year, 1, 1, tzinfo=UTC) for year in (first_year, last_year + 1))
    probes = [start + n * DAY for n in range(0, (stop - start).days + 5, 5)]
    changes = []
    for (low, before), (high, after) in pairwise((at, offset(at)) for at in probes):
        if before != after:
            while high - low > SECOND:
                middle = low + (high - low) // SECOND // 2 * SECOND
                low, high = (middle, high) if offset(middle) == before else (low, middle)
            changes.append((high, after - before))
    return changes

"""Reads a schedule as pg_cron does, and writes a spec that fires at the same instants.

pg_cron takes text that our grammar reads differently or not at all, so a schedule is never
handed over unread.
"""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from relay_schedule import Cron, ScheduleError
from relay_schedule.zones import load_zone

_MINUTE, _HOUR, _DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
_YEARS_AHEAD = 12  # In that time every date falls on every weekday.

_MACROS = {
    **dict.fromkeys(["@yearly", "@annually"], "0 0 1 1 *"),
    **dict.fromkeys(["@daily", "@midnight"], "0 0 * * *"),
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@hourly": "0 * * * *",
}
_SECONDS = re.compile(r"\s*\+?0*([1-9]|[1-5]\d)\s*seconds?\s*", re.ASCII | re.IGNORECASE)
_ITEM = re.compile(r"(?:\*|([a-z0-9]+)(?:-([a-z0-9]*))?)(?:/([a-z0-9]*))?")
_UNREADABLE = "pg_cron itself cannot read its schedule, so it never fires. Correct it there."


class NoEquivalentError(Exception):
    """No spec is known to fire at the same instants. The message says why, and what to do."""


class Dialect(NamedTuple):
    """What decides how a server reads a schedule."""

    version: tuple[int, ...]
    timezone: str = "UTC"
    match_dom_and_dow: bool = False


class Translation(NamedTuple):
    """`differs_at` is the first clock change, if any, at which the two would disagree."""

    spec: str
    notes: tuple[str, ...] = ()
    differs_at: datetime | None = None


class _Range(NamedTuple):
    low: int
    high: int
    period: int
    names: str = ""


_RANGES = (
    _Range(0, 59, 60),
    _Range(0, 23, 24),
    _Range(1, 31, 31),
    _Range(1, 12, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Range(0, 7, 7, "sun mon tue wed thu fri sat"),
)


class _Field(NamedTuple):
    values: frozenset[int]
    star: bool = False
    last_day: bool = False
    junk: str = ""


def translate(schedule: str, dialect: Dialect) -> Translation:
    """Raises `NoEquivalentError`."""
    if (seconds := _SECONDS.fullmatch(schedule)) and dialect.version >= (1, 5):
        return Translation("1 second" if seconds[1] == "1" else f"{seconds[1]} seconds")
    words, ignored = _words(schedule, dialect)
    fields = [
        _Field(frozenset(), last_day=True)
        if word == "$" and position == 2 and dialect.version >= (1, 6)
        else _read_field(word.lower(), _RANGES[position], dialect)
        for position, word in enumerate(words)
    ]
    notes = []
    if junk := [*(field.junk for field in fields if field.junk), *ignored]:
        notes.append(f"pg_cron ignores {' '.join(junk)!r} in its schedule, so that is left out.")
    if dialect.match_dom_and_dow and not (fields[2].star or fields[4].star):
        fields = _both_days(fields)
        notes.append("A day field starts with * so that both must match, as they do in pg_cron.")
    try:
        ours = Cron(" ".join(map(_write_field, fields, _RANGES)), dialect.timezone)
    except ScheduleError as error:
        raise NoEquivalentError(f"Its schedule cannot be kept here: {error}") from None
    spec = ours.expression
    with suppress(ScheduleError):  # The owner's spelling, if it means the same.
        if Cron(" ".join(words), dialect.timezone) == ours:
            spec = " ".join(words)
    return Translation(spec, tuple(notes), _first_difference(fields, ours))


def _words(schedule: str, dialect: Dialect) -> tuple[list[str], list[str]]:
    """The five fields, and whatever follows them."""
    line, _, below = schedule.lstrip(" \t\n").partition("\n")
    words = re.findall(r"[^ \t]+", line) or [""]
    if words[0] in ("@reboot", "@restart"):
        raise NoEquivalentError(
            "Nothing here fires when the server starts. Call pgrelay.run_sql() from your start-up."
        )
    if words[0] in ("@yearly", "@annually") and dialect.version >= (1, 6):
        raise NoEquivalentError(
            "In some releases of pg_cron 1.6, @yearly never fires. "
            "If it should, change it there to '0 0 1 1 *'."
        )
    if words[0] in _MACROS:
        words[:1] = _MACROS[words[0]].split()
    if len(words) < 5:
        raise NoEquivalentError(_UNREADABLE)
    return words[:5], words[5:] + below.split()


def _read_field(text: str, bounds: _Range, dialect: Dialect) -> _Field:
    values: set[int] = set()
    rest = f",{text}"
    while rest.startswith(","):
        if not (item := _ITEM.match(rest, 1)):
            raise NoEquivalentError(_UNREADABLE)
        start, end, step = item.groups()
        first, last = bounds.low, bounds.high
        if start:
            first, last = _number(start, bounds), _number(start if end is None else end, bounds)
        if step is not None and (not step.isdigit() or not int(step) or (start and end is None)):
            raise NoEquivalentError(_UNREADABLE)
        if first > last:
            raise NoEquivalentError(
                f"What the reversed range {item[0]!r} matches depends on the release of pg_cron. "
                "Write it there as a list."
            )
        if int(step or 1) > bounds.high and dialect.version >= (1, 5):
            raise NoEquivalentError(
                f"Some releases of pg_cron never fire a step as long as {item[0]!r}. "
                "Write it there without the step."
            )
        values.update(range(first, last + 1, int(step or 1)))
        rest = rest[item.end() :]
    if bounds.period == 7:
        values = {day % 7 for day in values}
    return _Field(frozenset(values), star=text.startswith("*"), junk=rest)


def _number(text: str, bounds: _Range) -> int:
    if text in (names := bounds.names.split()):
        return bounds.low + names.index(text)
    if text.isdigit() and bounds.low <= int(text) <= bounds.high:
        return int(text)
    raise NoEquivalentError(_UNREADABLE)


def _write_field(field: _Field, bounds: _Range) -> str:
    """A star with the longest step keeps the star's meaning, and adds only the lowest value."""
    if field.last_day:
        return "L"
    return ",".join([f"*/{bounds.period}"] * field.star + list(map(str, sorted(field.values))))


def _both_days(fields: list[_Field]) -> list[_Field]:
    for position in (2, 4):
        if _RANGES[position].low in fields[position].values:
            starred = fields[position]._replace(star=True)
            return [*fields[:position], starred, *fields[position + 1 :]]
    raise NoEquivalentError(
        "With cron.match_dom_and_dow on, both day fields must match, and no spec here says that "
        "for these days. Schedule it by hand, perhaps with a weekday such as tue#2."
    )


def _first_difference(fields: list[_Field], ours: Cron) -> datetime | None:
    """pg_cron tests each real minute against the wall clock. So it passes over a time that a
    clock change skips and fires twice at one that it repeats, where a fixed time here fires once.
    """
    minute, hour, dom, month, dow = fields
    if (minute.star or hour.star) and not dom.last_day:
        return None

    def fires(wall: datetime, day_after: datetime) -> bool:
        if not (wall.minute in minute.values and wall.hour in hour.values):
            return False
        by_date = day_after.day == 1 if dom.last_day else wall.day in dom.values
        days = by_date, wall.isoweekday() % 7 in dow.values
        return wall.month in month.values and (all if dom.star or dow.star else any)(days)

    for minutes in _around_clock_changes(ours.timezone):
        theirs = {at for at, wall, day_after in minutes if fires(wall, day_after)}
        here = ours.occurrences(after=minutes[0][0] - _MINUTE, until=minutes[-1][0])
        if odd := theirs ^ {at.astimezone(UTC) for at in here}:
            return min(odd).astimezone(load_zone(ours.timezone))
    return None


@functools.lru_cache(maxsize=1)
def _around_clock_changes(timezone: str) -> list[list[tuple[datetime, datetime, datetime]]]:
    """For each coming change, the minutes near it: the instant, its wall time, and that of 24 hours
    later, by which pg_cron tells the last day of a month."""
    zone = load_zone(timezone)

    def offset(at: datetime) -> timedelta | None:
        return at.astimezone(zone).utcoffset()

    def changes() -> Iterator[datetime]:
        at = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
        for _ in range(366 * _YEARS_AHEAD):
            if offset(at) != offset(at + _DAY):
                hours = (at + n * _HOUR for n in range(25))
                yield next(each for each in hours if offset(each) != offset(at))
            at += _DAY

    def near(change: datetime) -> Iterator[tuple[datetime, datetime, datetime]]:
        for n in range(-26 * 60, 3 * 60):
            at = change + n * _MINUTE
            yield at, at.astimezone(zone), (at + _DAY).astimezone(zone)

    return [list(near(change)) for change in changes()]

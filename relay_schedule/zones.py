"""Time zones, read from the `tzdata` package so that every host agrees, and their clock changes.

Two facts about zone rules keep this small, and the tests check both against `tzdata`: no change
moves a clock by more than a day, and no two changes in one zone come within three days.
"""

import pkgutil
from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from io import BytesIO
from typing import NamedTuple, cast
from zoneinfo import ZoneInfo

from relay_schedule.errors import ScheduleError, near_miss, refusal
from relay_schedule.text import pattern, tidy

SECOND = timedelta(seconds=1)
DAY = timedelta(days=1)


class _PackagedZone(ZoneInfo):
    """A zone that pickles by name, which one read from a file otherwise refuses to do."""

    def __reduce__(self) -> tuple[Callable[[str], tzinfo], tuple[str]]:
        return load_zone, (self.key,)


def _read(resource: str) -> bytes:
    return cast(bytes, pkgutil.get_data("tzdata", resource))


@cache
def zone_names() -> dict[str, str]:
    """Every IANA name, by its lower-case spelling."""
    names = _read("zones").decode().split()
    return {name.lower(): name for name in names if name != "Factory"}


def zone_name(text: str) -> str:
    """The IANA spelling of a zone's name."""
    if text == "UTC":
        return text
    text = tidy("timezone", text)
    if name := zone_names().get(text.lower()):
        return name
    if pattern("offset").match(text.lower()):
        raise refusal("timezone", text, "zone_offset")
    raise refusal("timezone", text, "zone", hint=near_miss(text, zone_names().values()))


@cache
def load_zone(name: str) -> tzinfo:
    """The rules of the zone with this IANA spelling."""
    if name == "UTC":
        return UTC
    return _PackagedZone.from_file(BytesIO(_read(f"zoneinfo/{name}")), key=name)


def offset_of(moment: datetime) -> timedelta:
    """The UTC offset of an argument, which must be an aware datetime."""
    if not isinstance(moment, datetime):
        raise ScheduleError(
            f"datetime: got {type(moment).__name__}. Pass an aware datetime, "
            "such as datetime.now(UTC)."
        )
    if (offset := moment.utcoffset()) is None:
        raise ScheduleError(
            f"datetime: '{moment}' has no time zone. Pass an aware datetime, "
            "such as datetime.now(UTC)."
        )
    return offset


_START = datetime.min.replace(tzinfo=UTC)


def instant(moment: datetime) -> timedelta:
    """The time since year 1 began in UTC: unlike datetimes, these compare across a fold."""
    offset_of(moment)
    return moment - _START


def at_instant(since_start: timedelta, zone: tzinfo) -> datetime | None:
    """The reverse of `instant`, or None outside years 1 to 9999 in UTC or in the zone."""
    try:
        return (_START + since_start).astimezone(zone)
    except OverflowError:
        return None


class Change(NamedTuple):
    """The wall times from `start` up to `end`, which a clock change skipped or repeated."""

    start: datetime
    end: datetime
    skipped: bool


def change_at(wall: datetime) -> Change | None:
    """The change that skipped or repeated this wall time, if one did."""
    before, after = offset_of(wall.replace(fold=0)), offset_of(wall.replace(fold=1))
    return None if before == after else change_within(wall.replace(fold=0), abs(after - before))


def change_within(wall: datetime, span: timedelta) -> Change:
    """The one change that is known to end at most `span` after this wall time."""
    wall = wall.replace(microsecond=0)
    before = offset_of(wall)
    # With fold=0, a wall time keeps the old offset until the skipped or repeated stretch ends.
    seconds = bisect_left(
        range(span // SECOND), True, key=lambda n: (wall + n * SECOND).utcoffset() != before
    )
    end = wall + seconds * SECOND
    shift = offset_of(end) - before
    return Change(end - abs(shift), end, skipped=shift > timedelta())

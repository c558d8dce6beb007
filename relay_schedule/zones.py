"""Time zones, instants and clock changes.

Two facts about zone rules keep this small, and the tests check both against `tzdata`: no change
moves a clock by more than a day, and no two changes in one zone come within three days.
"""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import MAXYEAR, UTC, date, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple, cast

from relay_schedule.days import YEARS
from relay_schedule.errors import ScheduleError, near_miss, quoted, refusal
from relay_schedule.text import pattern, tidy

if TYPE_CHECKING:
    from relay_schedule.tzfile import PackagedZone

SECOND = timedelta(seconds=1)
DAY = timedelta(days=1)
_START = datetime.min.replace(tzinfo=UTC)
LAST_INSTANT = datetime.max.replace(tzinfo=UTC) - _START
_TWO_DAYS = timedelta(days=2)
_MINUTE = timedelta(minutes=1)
_MODEL_YEARS = {YEARS[year % 400][0]: year for year in range(9001, 9029)}


@cache
def zone_names() -> dict[str, str]:
    """Every IANA name, by its lower-case spelling."""
    from relay_schedule.tzfile import read_names  # slow to import, and UTC does without

    return {name.lower(): name for name in read_names()}


def zone_name(text: str) -> str:
    """The IANA spelling of a zone's name."""
    if text == "UTC":
        return "UTC"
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
    from relay_schedule.tzfile import read_zone

    return read_zone(name)


def naive(moment: object) -> ScheduleError:
    """The error for an argument that is not an aware datetime."""
    fault = "has no time zone" if isinstance(moment, datetime) else "is not a datetime"
    return ScheduleError(
        f"datetime: {quoted(str(moment))} {fault}. Pass an aware one, such as datetime.now(UTC)."
    )


def offset_of(moment: datetime) -> timedelta:
    """The UTC offset of an argument, which must be an aware datetime."""
    if not isinstance(moment, datetime) or (offset := moment.utcoffset()) is None:
        raise naive(moment)
    return offset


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


@cache
def limits(zone: tzinfo) -> tuple[timedelta, timedelta]:
    """The first and last instants that are in years 1 to 9999 both in the zone and in UTC."""
    first, last = datetime.min.replace(tzinfo=zone), datetime.max.replace(tzinfo=zone)
    return max(instant(first), timedelta()), min(instant(last), LAST_INSTANT)


def in_range(moment: datetime, zone: tzinfo) -> datetime:
    """The wall time at an instant, or at the nearest one within the zone's `limits`."""
    first, last = limits(zone)
    return (_START + min(max(instant(moment), first), last)).astimezone(zone)


class Change(NamedTuple):
    """The wall times from `start` up to `end`, which a clock change skipped or repeated."""

    start: datetime
    end: datetime
    skipped: bool


def change_at(wall: datetime) -> Change | None:
    """The change that skipped or repeated this wall time, if one did."""
    first = wall.replace(fold=0, microsecond=0)
    shift = offset_of(first.replace(fold=1)) - offset_of(first)
    return _change_within(first, abs(shift)) if shift else None


def changes_near(first: datetime, last: datetime) -> Iterator[Change]:
    """The changes that end after one wall time and by a day past another, and perhaps one more."""
    wall = first.replace(fold=0, microsecond=0)
    days = min((last - first).days + 2, (date.max - wall.date()).days - 1)
    for _ in range(0, days, 2):
        if wall.utcoffset() != (later := wall + _TWO_DAYS).utcoffset():
            yield _change_within(wall, _TWO_DAYS)
        wall = later


def _change_within(wall: datetime, span: timedelta) -> Change:
    """The one change that is known to end at most `span` after this wall time."""
    before = offset_of(wall)
    # With fold=0, a wall time keeps the old offset until the skipped or repeated stretch ends.
    seconds = bisect_left(
        range(span // SECOND), True, key=lambda n: (wall + n * SECOND).utcoffset() != before
    )
    end = wall + seconds * SECOND
    shift = offset_of(end) - before
    return Change(end - abs(shift), end, skipped=shift > timedelta())


def unsteady_days(zone: tzinfo, year: int, minutes: int) -> int:
    """A bit for each day of the year on which one of these minutes may not happen exactly once."""
    if zone is UTC:
        return 0
    # Once a zone follows one rule for ever, years of one shape have the same changes.
    by_rule = year > cast("PackagedZone", zone).last_listed_year
    model = _MODEL_YEARS[YEARS[year % 400][0]] if by_rule else year
    days, touched = _changes_in(zone, model)
    ending = 1 << 364 if year == MAXYEAR else 0  # its last day may be past the end of UTC
    return days | ending if touched & minutes else ending


@lru_cache(maxsize=4096)
def _changes_in(zone: tzinfo, year: int) -> tuple[int, int]:
    """Masks of the days of the year, and of the minutes of the day, that its changes touch."""
    new_year = datetime(year, 1, 1, tzinfo=zone)
    days = minutes = 0
    for change in changes_near(new_year, new_year + 366 * DAY):
        first = max((change.start - new_year) // _MINUTE, 0)
        for minute in range(first, (change.end - SECOND - new_year) // _MINUTE + 1):
            days |= 1 << minute // 1440
            minutes |= 1 << minute % 1440
    return days, minutes

"""A fixed length of elapsed time between occurrences."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import attrs

from relay_schedule.errors import ScheduleError, near_miss, refusal
from relay_schedule.grammar import MAX_INTERVAL_DAYS, UNITS
from relay_schedule.schedule import Schedule
from relay_schedule.text import pattern, rewrite, tidy
from relay_schedule.zones import SECOND, at_instant, instant, limits, load_zone, zone_name

_END = datetime.max.replace(tzinfo=UTC)
_TICK = timedelta(microseconds=1)
_FRACTION_DIGITS = 9
_SCALE = 1000 * 10**_FRACTION_DIGITS  # units are in milliseconds


def read_length(text: str) -> timedelta:
    """Read tidy, lower-case text as a length."""
    terms = rewrite("interval", text)
    if not pattern("terms").match(terms):
        for message in ("bare_number", "short_clock"):
            if pattern(message).match(terms):
                raise refusal("interval", text, message)
        raise refusal("spec", text, "no_form")
    total = 0
    for number, unit in pattern("term").findall(terms):
        if unit not in UNITS:
            raise refusal("interval", unit, "unit", hint=near_miss(unit, UNITS))
        if not UNITS[unit]:
            raise refusal("interval", text, "months")
        whole, _, fraction = number.partition(".")
        total += int(whole + fraction.ljust(_FRACTION_DIGITS, "0")) * UNITS[unit]
    seconds, rest = divmod(total, _SCALE)
    if rest:
        raise refusal("interval", text, "fraction")
    if not 1 <= seconds <= MAX_INTERVAL_DAYS * 86_400:
        raise refusal("interval", text, "length")
    return timedelta(seconds=seconds)


def read_origin(text: str) -> datetime:
    """Read tidy, lower-case text as an instant."""
    if pattern("origin").match(text):
        with suppress(ValueError, OverflowError):
            return datetime.fromisoformat(text.upper()).astimezone(UTC)
    raise refusal("origin", text, "origin")


def write_length(length: timedelta) -> str:
    """Spell a length in days, hours, minutes and seconds."""
    seconds = length.seconds
    parts = {"day": length.days, "hour": seconds // 3600, "minute": seconds // 60 % 60}
    parts["second"] = seconds % 60
    return " ".join(f"{n} {unit}{'s' * (n != 1)}" for unit, n in parts.items() if n)


def _length(every: timedelta | str) -> timedelta:
    if isinstance(every, str):
        return read_length(tidy("interval", every).lower())
    if not isinstance(every, timedelta):
        raise ScheduleError(
            f"interval: got {type(every).__name__}. Pass a timedelta, or text such as '90 minutes'."
        )
    if every.microseconds:
        raise refusal("interval", str(every), "fraction")
    if not SECOND <= every <= timedelta(MAX_INTERVAL_DAYS):
        raise refusal("interval", str(every), "length")
    return every


def _origin(origin: datetime | None) -> datetime | None:
    if origin is None:
        return None
    if in_utc := at_instant(instant(origin), UTC):
        return in_utc
    raise refusal("origin", str(origin), "origin")


@attrs.frozen(init=False)
class Interval(Schedule):
    """Fires each time `every` has elapsed. A day is 24 hours, whatever the clocks do.

    With an `origin`, the occurrences are the grid through that instant, on both sides of it.
    Without one, the grid runs through whichever instant a method is given, so `next_after(t)` is
    `t + every` and `matches` is always true. The zone only sets how results are shown.
    """

    every: timedelta
    origin: datetime | None = None
    timezone: str = "UTC"

    def __init__(
        self, every: timedelta | str, *, origin: datetime | None = None, timezone: str = "UTC"
    ) -> None:
        object.__setattr__(self, "every", _length(every))
        object.__setattr__(self, "origin", _origin(origin))
        object.__setattr__(self, "timezone", zone_name(timezone))

    def _grid(self, after: datetime, until: datetime) -> tuple[timedelta, range]:
        """An instant on the grid, and the steps from it that land after one time and by another."""
        first, last = limits(load_zone(self.timezone))
        base = instant(self.origin or after)
        low, high = max(instant(after), first - _TICK), min(instant(until), last)
        return base, range((low - base) // self.every + 1, (high - base) // self.every + 1)

    def next_after(self, moment: datetime, /) -> datetime | None:
        base, steps = self._grid(moment, _END)
        return at_instant(base + steps.start * self.every, load_zone(self.timezone))

    def previous_before(self, moment: datetime, /) -> datetime | None:
        zone = load_zone(self.timezone)
        high = min(instant(moment) - _TICK, limits(zone)[1])
        return at_instant(high - (high - instant(self.origin or moment)) % self.every, zone)

    def occurrences(self, after: datetime, until: datetime | None = None) -> Iterator[datetime]:
        base, steps = self._grid(after, _END if until is None else until)
        zone = load_zone(self.timezone)
        return filter(None, (at_instant(base + n * self.every, zone) for n in steps))

    def count(self, after: datetime, until: datetime) -> int:
        return len(self._grid(after, until)[1])

    def matches(self, moment: datetime, /) -> bool:
        if not at_instant(instant(moment), load_zone(self.timezone)):
            return False
        second = instant(moment) // SECOND
        return (second - instant(self.origin or moment) // SECOND) % (self.every // SECOND) == 0

    def _gap_below(self, limit: timedelta) -> timedelta | None:
        return self.every if self.every < limit else None

    def _text(self) -> str:
        if self.origin is None:
            return write_length(self.every)
        return f"{write_length(self.every)} from {self.origin.isoformat().replace('+00:00', 'Z')}"

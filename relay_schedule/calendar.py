"""The seven-field calendar value and its five modes."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

import attrs

from relay_schedule import days
from relay_schedule.engine import WallSchedule
from relay_schedule.errors import ScheduleError, refusal
from relay_schedule.grammar import (
    CALENDAR_FIELDS,
    CALENDAR_RULES,
    DAY_NAMES,
    DOM,
    DOW,
    DOW_ALIASES,
    MAX_SPEC_LENGTH,
    NTH,
    WEEK_INTERVAL,
    Field,
)
from relay_schedule.text import expand, pattern, rewrite, tidy, value_of, write_list
from relay_schedule.wall import WallTimes, bits
from relay_schedule.zones import zone_name

EPOCH = date(1970, 1, 5)
"""Week zero for `week_interval` when no anchor is given."""

Days: TypeAlias = str | int | Iterable[str | int]
Times: TypeAlias = str | int | time | Iterable[str | int | time]
Numbers: TypeAlias = int | str | Iterable[int]
Mode: TypeAlias = Literal["on_dow", "nth_dow", "every_n_weeks", "on_dom", "day_times"]


@attrs.frozen(init=False, kw_only=True)
class Calendar(WallSchedule):
    """A schedule in one of five modes, chosen by which of the seven fields are set.

    The fields are stored in canonical form: `dow="1-5", times="430"` becomes
    `dow="mon-fri", times="04:30"`, and `anchor` becomes the Monday of its week.
    """

    dow: str | None = None
    nth: tuple[int, ...] | None = None
    week_interval: int | None = None
    anchor: date | None = None
    dom: tuple[int, ...] | None = None
    times: str | None = None
    day_times: str | None = None
    timezone: str = "UTC"

    def __init__(
        self,
        *,
        dow: Days | None = None,
        nth: Numbers | None = None,
        week_interval: int | str | None = None,
        anchor: date | str | None = None,
        dom: Numbers | None = None,
        times: Times | None = None,
        day_times: str | None = None,
        timezone: str = "UTC",
    ) -> None:
        zone = zone_name(timezone)
        given = zip(
            CALENDAR_FIELDS, (dow, nth, week_interval, anchor, dom, times, day_times), strict=True
        )
        self._load(
            {
                name: rewrite("calendar", tidy(name, _as_text(value)).lower())
                for name, value in given
                if value is not None
            },
            zone,
        )

    def _load(self, given: dict[str, str], zone: str) -> None:
        if message := broken_rule(tuple(given)):
            raise ScheduleError(message)
        get = given.get
        dow, nth, interval, anchor, dom, picked, weeks = _read_days(
            get("dow"), get("nth"), get("week_interval"), get("anchor"), get("dom")
        )
        times = day_times = None
        minutes: tuple[int, ...]
        if "times" in given:
            mask, times = _read_times(given["times"])
            minutes = (mask,) * 7
        else:
            minutes = _read_day_times(given["day_times"])
            day_times = _write_day_times(minutes)
            picked = days.by_year(days.union(days.on_weekday(n) for n in range(7) if minutes[n]))
        put = object.__setattr__
        put(self, "dow", dow)
        put(self, "nth", nth)
        put(self, "week_interval", interval)
        put(self, "anchor", anchor)
        put(self, "dom", dom)
        put(self, "times", times)
        put(self, "day_times", day_times)
        self._bind(WallTimes(picked, minutes, 1, weeks), zone, True)

    @property
    def mode(self) -> Mode:
        """Which of the five modes this is, by the name of its constructor."""
        if self.day_times:
            return "day_times"
        if self.dom:
            return "on_dom"
        return "nth_dow" if self.nth else "every_n_weeks" if self.week_interval else "on_dow"

    def _text(self) -> str:
        fields = []
        for name in CALENDAR_FIELDS:
            value = getattr(self, name)
            text = f"{{{_as_text(value)}}}" if isinstance(value, tuple) else str(value or "")
            fields.append(f'"{text}"' if "," in text else text)
        return f"({','.join(fields)})"


def split_fields(text: str) -> dict[str, str]:
    """The fields that are set in tidy, lower-case text of the composite type."""
    if not (found := pattern("calendar").match(rewrite("calendar", text) if " " in text else text)):
        raise refusal("spec", text, "calendar")
    fields = zip(CALENDAR_FIELDS, found.groups(), strict=True)
    return {name: value.strip('"') for name, value in fields if value}


def _as_text(value: object) -> str:
    """Spell a Python argument as the grammar does, so that one reader checks everything."""
    if isinstance(value, datetime):
        return str(value.date())
    if isinstance(value, time):
        return value.isoformat("auto" if value.second or value.microsecond else "minutes")
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return ",".join(map(_as_text, islice(value, MAX_SPEC_LENGTH)))  # any more is refused
    return str(value)


@cache
def broken_rule(names: tuple[str, ...]) -> str | None:
    """The message that refuses this combination of fields, if one does."""
    given = set(names)
    for rule in CALENDAR_RULES:
        if given.issuperset(rule.given) and given.isdisjoint(rule.absent):
            return f"{rule.field}: {rule.message}"
    return None


class _Days(NamedTuple):
    dow: str | None
    nth: tuple[int, ...] | None
    week_interval: int | None
    anchor: date | None
    dom: tuple[int, ...] | None
    picked: days.DaysByYear
    weeks: tuple[int, int, int] | None


@lru_cache(maxsize=512)
def _read_days(
    dow: str | None, nth: str | None, week_interval: str | None, anchor: str | None, dom: str | None
) -> _Days:
    """The five fields that pick days, in canonical form, and what they pick."""
    weekdays = [] if dow is None else read_dow(dow)
    places = None if nth is None else _read_numbers(NTH, nth)
    interval = (
        None if week_interval is None else value_of(WEEK_INTERVAL, week_interval, week_interval)
    )
    monday = None if anchor is None else _read_anchor(anchor)
    dates = None if dom is None else _read_numbers(DOM, dom)
    masks = [days.on_weekday(day - 1, place) for day in weekdays for place in places or [0]]
    picked = days.by_year(days.union([*masks, *map(days.on_clamped_day, dates or ())]))
    weeks = WallTimes.week_cycle(interval, monday or EPOCH) if interval else None
    return _Days(
        write_list(weekdays, DAY_NAMES) or None, places, interval, monday, dates, picked, weeks
    )


def read_dow(text: str) -> list[int]:
    """The ISO numbers of the days named."""
    found: set[int] = set()
    for item in text.split(","):
        start, dash, end = DOW_ALIASES.get(item, item).partition("-")
        first = value_of(DOW, start, text)
        found.update(expand(DOW, first, value_of(DOW, end, text) if dash else first))
    return sorted(found)


def _read_numbers(field: Field, text: str) -> tuple[int, ...]:
    items = text.lstrip("{").rstrip("}")
    whole = f"{{{items}}}"
    found = {value_of(field, item, whole) for item in items.split(",")}
    return tuple(sorted(found, key=lambda n: (n < 0, n)))  # in the order they come in a month


def _read_anchor(text: str) -> date:
    if pattern("date").match(text):
        with suppress(ValueError):
            day = date.fromisoformat(text)
            return day - timedelta(day.weekday())
    raise refusal("anchor", text, "anchor")


@lru_cache(maxsize=2048)
def _read_times(text: str) -> tuple[int, str]:
    """A mask with a bit for each minute of the day named, and the canonical text."""
    mask = 0
    for item in text.split(","):
        if not item:
            raise refusal("times", text, "no_time")
        if not (found := pattern("time").match(item) or pattern("time_with_seconds").match(item)):
            raise refusal("times", item, "time")
        hour, minute = int(found[1]), int(found[2] or 0)
        if hour > 23 or found.re is not pattern("time"):
            message = "time" if hour > 23 else "seconds"
            raise refusal("times", item, message, hint=f"{hour % 24:02}:{minute:02}")
        mask |= 1 << hour * 60 + minute
    return mask, _write_times(mask)


def _write_times(mask: int) -> str:
    return ",".join(f"{minute // 60:02}:{minute % 60:02}" for minute in bits(mask))


def _read_day_times(text: str) -> tuple[int, ...]:
    minutes = [0] * 7
    for group in text.rstrip(";").split(";"):
        if group.count("=") != 1:
            raise refusal("day_times", group, "group")
        dow, times = group.split("=")
        weekdays, (mask, _) = read_dow(dow), _read_times(times)
        for day in weekdays:
            minutes[day - 1] |= mask
    return tuple(minutes)


def _write_day_times(minutes: tuple[int, ...]) -> str:
    """Write each time once, with all its days, which keeps any value within the length limit."""
    groups: dict[tuple[int, ...], int] = {}
    for minute in bits(days.union(minutes)):
        weekdays = tuple(day for day, mask in enumerate(minutes, 1) if mask >> minute & 1)
        groups[weekdays] = groups.get(weekdays, 0) | 1 << minute
    return ";".join(
        f"{write_list(list(weekdays), DAY_NAMES)}={_write_times(mask)}"
        for weekdays, mask in sorted(groups.items())
    )

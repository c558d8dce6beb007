"""Cron, with five fields or with six."""

from functools import lru_cache
from itertools import count
from typing import NamedTuple

import attrs

from relay_schedule import days
from relay_schedule.engine import WallSchedule
from relay_schedule.errors import near_miss, refusal
from relay_schedule.grammar import (
    CRON_FIELDS,
    DAY_NAMES,
    DAY_OF_MONTH,
    DAY_OF_WEEK,
    HOUR,
    LAST,
    MACROS,
    MONTH,
    MONTH_NAMES,
    PLACES,
    SECOND,
    SPECIALS,
    Field,
)
from relay_schedule.text import expand, pattern, rewrite, tidy, value_of, write_list
from relay_schedule.wall import WallTimes
from relay_schedule.zones import zone_name


class Picked(NamedTuple):
    """What one field picks."""

    text: str
    """The canonical spelling."""
    star: bool
    """Whether it starts with `*`, which decides the rules for days and for clock changes."""
    values: list[int]
    specials: list[str]
    mask: int
    """A bit for each value, 60 apart for hours. For a day field, a day mask."""
    days: int
    """For the month field, the day mask of its months."""


@attrs.frozen(init=False)
class Cron(WallSchedule):
    """Debian cron with its common extensions. A sixth field, for seconds, comes first.

    `Cron("30 4 * * 1-5").expression` is `"30 4 * * mon-fri"`: equal schedules have equal text.
    """

    expression: str
    timezone: str = "UTC"

    def __init__(self, expression: str, timezone: str = "UTC") -> None:
        zone = zone_name(timezone)
        text = tidy("spec", expression).lower()
        self._load(text, split_fields(text), zone)

    def _load(self, text: str, words: list[str], zone: str) -> None:
        second, minute, hour, dom, month, dow = read_fields(words)
        picked = dom.mask & dow.mask if dom.star or dow.star else dom.mask | dow.mask
        if not picked & month.days:
            raise refusal("spec", text, "never")
        expression = f"{minute.text} {hour.text} {dom.text} {month.text} {dow.text}"
        if second.mask != 1:
            expression = f"{second.text} {expression}"
        object.__setattr__(self, "expression", expression)
        minutes = (minute.mask * hour.mask,) * 7
        walls = WallTimes(days.by_year(picked, month.mask), minutes, second.mask)
        self._bind(walls, zone, not (minute.star or hour.star))

    def _text(self) -> str:
        return self.expression


def split_fields(text: str) -> list[str]:
    """Split tidy, lower-case cron into its five or six fields."""
    if text.startswith("@"):
        if text in MACROS:
            return MACROS[text].split()
        if text == "@reboot":
            raise refusal("spec", text, "reboot")
        raise refusal("spec", text, "macro", hint=near_miss(text, MACROS))
    words = text.split()
    if len(words) > 6 or ", " in text or " ," in text:
        words = rewrite("cron", text).split()
    if len(words) == 7 or (len(words) == 6 and pattern("year").match(words[5])):
        raise refusal("spec", text, "year_field")
    if not 5 <= len(words) <= 6:
        raise refusal("spec", text, "field_count")
    return words


def read_fields(words: list[str]) -> tuple[Picked, ...]:
    """Read five or six fields as six."""
    return (
        _read_field(0, words[0] if len(words) == 6 else "0"),
        _read_field(1, words[-5]),
        _read_field(2, words[-4]),
        _read_field(3, words[-3]),
        _read_field(4, words[-2]),
        _read_field(5, words[-1]),
    )


@lru_cache(maxsize=4096)
def _read_field(position: int, text: str) -> Picked:
    field = CRON_FIELDS[position]
    known = SPECIALS.get(field.name, {})
    if known and text == "?":
        text = "*"
    found: set[int] = set()
    tokens = set()
    for item in text.split(","):
        if item in known:
            tokens.add(known[item])
        else:
            found.update(_read_item(field, item, text))
    values, specials, star = sorted(found), sorted(tokens), text.startswith("*")
    if known:
        picks: list[int | str] = [*values, *specials]
        mask = days.union(day_mask(field, pick) for pick in picks)
    else:
        spacing = 60 if field is HOUR else 1
        mask = sum([1 << n * spacing for n in values])
    in_months = days.union(map(days.in_month, values)) if field is MONTH else 0
    spelling = ",".join(filter(None, [_write(field, values, star), *specials]))
    return Picked(spelling, star, values, specials, mask, in_months)


def _read_item(field: Field, item: str, whole: str) -> list[int]:
    span, slash, step = item.partition("/")
    if span == "*":
        first, last = field.low, field.high
    else:
        start, dash, end = span.partition("-")
        first = value_of(field, start, whole)
        last = value_of(field, end, whole) if dash else field.high if slash else first
    if not slash:
        return expand(field, first, last)
    size = int(step) if pattern("step").match(step) else 0
    if size > field.period and field.step_unit:
        raise refusal(field.name, item, "large_step", field.period, f"{size} {field.step_unit}")
    if not 1 <= size <= field.period:
        raise refusal(field.name, item, "step", field.period)
    return expand(field, first, last, size)


def day_mask(field: Field, token: int | str) -> int:
    """The days that one value or special token of a day field picks."""
    if field is DAY_OF_MONTH:
        if isinstance(token, int):
            return days.on_day(token)
        if token == LAST:
            return days.on_clamped_day(-1)
        return days.on_working_day_near(-1 if token == "LW" else int(token[:-1]))
    if isinstance(token, int):
        return days.on_weekday((token - 1) % 7)
    return days.on_weekday(field.values[token[:3]] - 1, PLACES[token[3:]])


def _write(field: Field, values: list[int], star: bool) -> str:
    """Spell values canonically, with a leading star exactly where the meaning has one."""
    step = values[1] - values[0] if values[1:] else 0
    even = step and values == list(range(values[0], values[-1] + 1, step))
    if field is SECOND or field is MONTH:  # here a star changes nothing
        star = bool(even) and values[0] == field.low and field.period == step * len(values)
    items = []
    if star:
        low, high, rest = field.low, field.high, set(values)
        # The star's own step is among these, so one fits.
        step = next(n for n in count(1) if rest.issuperset(expand(field, low, high, n)))
        items.append("*" if step == 1 else f"*/{step}")
        values = sorted(rest.difference(expand(field, low, high, step)))
    elif even and step > 1 and len(values) > 4:
        return f"{values[0]}-{values[-1]}/{step}"
    if field is DAY_OF_WEEK:
        items.append(write_list(sorted(day or 7 for day in values), DAY_NAMES))
    else:
        items.append(write_list(values, MONTH_NAMES if field is MONTH else ()))
    return ",".join(filter(None, items))

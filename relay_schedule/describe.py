"""Plain English for a schedule. "Every n" is said only where the gap really is n each time."""

from collections.abc import Callable, Iterable
from typing import cast

from relay_schedule.calendar import EPOCH, Calendar, read_dow
from relay_schedule.cron import Cron, Picked, read_fields
from relay_schedule.grammar import DAY_NAMES, DOW, LAST, MONTH_NAMES, PLACES
from relay_schedule.interval import Interval, write_length
from relay_schedule.schedule import Schedule
from relay_schedule.text import runs
from relay_schedule.wall import bits

_PLACE_WORDS = ("first", "second", "third", "fourth", "fifth")
_MOST_TIMES_LISTED = 6


def describe(schedule: Schedule) -> str:
    """One sentence, without a full stop, that names the zone unless it is UTC."""
    if isinstance(schedule, Interval):
        return _interval(schedule)
    text = _cron(schedule) if isinstance(schedule, Cron) else _calendar(cast(Calendar, schedule))
    text = text[0].upper() + text[1:]
    return text if schedule.timezone == "UTC" else f"{text} ({schedule.timezone} time)"


def _interval(interval: Interval) -> str:
    minutes, seconds = divmod(int(interval.every.total_seconds()), 60)
    length = write_length(interval.every)
    if not seconds and minutes % 60 and minutes < 180:
        text = _every(minutes, "minute")
    elif not seconds and not minutes % 60 and minutes <= 48 * 60:
        text = _every(minutes // 60, "hour")
    else:
        text = "every second" if length == "1 second" else f"every {length}"
        text += " of elapsed time" if interval.every.days else ""
    text = text.capitalize()
    if interval.origin:
        text += f", in step with {interval.origin.replace(tzinfo=None)} UTC"
    return text


def _calendar(value: Calendar) -> str:
    groups: dict[int, list[int]] = {}
    for day, mask in enumerate(value._walls.minutes, 1):
        if mask:
            groups.setdefault(mask, []).append(day)
    if value.day_times:
        return "; ".join(f"{_at(mask)} {_on_weekdays(days)}" for mask, days in groups.items())
    at = _at(next(iter(groups)))
    if value.dom:
        days = [n for n in value.dom if n > 0]
        parts = _ranges(days, _ordinal) + [f"{_from_end(-n)} day" for n in value.dom if n < 0]
        text = f"{at} on the {_join(parts)} of each month"
        if max(map(abs, value.dom)) > 28:
            text += ", or the nearest day that a shorter month has"
        return text
    weekdays = read_dow(cast(str, value.dow))
    if value.nth:
        names = _join(map(_day_name, weekdays))
        places = _join(map(_place, value.nth))
        return f"{at} on the {places} {names} of each month{_has_one(value.nth, 4)}"
    if (value.week_interval or 1) == 1:
        return f"{at} {_on_weekdays(weekdays)}"
    monday = value.anchor or EPOCH
    return (
        f"{at} on {_join(_ranges(weekdays, _day_name))} every {value.week_interval} weeks, "
        f"in step with the week of {monday.day} {_month_name(monday.month)} {monday.year}"
    )


def _cron(cron: Cron) -> str:
    second, minute, hour, dom, month, dow = read_fields(cron.expression.lower().split())
    times, listed = _cron_times(second.values, minute.values, hour.values)
    days = _cron_days(dom, month, dow)
    return f"{times} {days}" if listed else times + f" {days}".removeprefix(" every day")


def _cron_times(seconds: list[int], minutes: list[int], hours: list[int]) -> tuple[str, bool]:
    """The times of day, and whether they are given as a plain list."""

    def clock(hour: int, at: int) -> str:
        return _clock(hour, minutes[at], None if seconds == [0] else seconds[at])

    once_an_hour = len(seconds) == len(minutes) == 1
    if len(seconds) * len(minutes) * len(hours) <= _MOST_TIMES_LISTED:
        shown = [None] if seconds == [0] else seconds
        return f"at {_join(_clock(h, m, s) for h in hours for m in minutes for s in shown)}", True
    if once_an_hour and len(hours) < 24:
        step = hours[1] - hours[0]
        if hours == list(range(hours[0], hours[-1] + 1, step)):
            return (
                f"{_every(step, 'hour')} from {clock(hours[0], 0)} to {clock(hours[-1], 0)}",
                False,
            )
        return f"at {_join(clock(hour, 0) for hour in hours)}", True
    if once_an_hour and seconds == minutes == [0]:
        return "every hour on the hour", False

    hourly = " of every hour" if hours[1:] else ""
    if seconds == [0]:
        text = _cycle(minutes, "minute") or f"at {_numbered(minutes, 'minute')}{hourly}"
    elif len(minutes) == 60:
        text = _cycle(seconds, "second") or f"at {_numbered(seconds, 'second')} of every minute"
    else:
        text = _cycle(seconds, "second") or f"at {_numbered(seconds, 'second')}"
        text += f" during {_numbered(minutes, 'minute')}{hourly}"
    if len(hours) < 24:
        stretches = (f"from {clock(a, 0)} to {clock(b, -1)}" for a, b in runs(hours, 2))
        text += f" {_join(stretches)}"
    return text, False


def _cron_days(dom: Picked, month: Picked, dow: Picked) -> str:
    months = _join(_ranges(month.values, _month_name)) if len(month.values) < 12 else ""
    of_months, in_months = f"of {months or 'each month'}", f" in {months}" if months else ""
    any_date, any_weekday = len(dom.values) == 31, len(dow.values) == 7
    both = dom.star or dow.star
    if (any_date and any_weekday) if both else (any_date or any_weekday):
        return f"every day{in_months}"

    weekdays = sorted(day or 7 for day in dow.values)
    places = [(PLACES[token[3:]], DOW.values[token[:3]]) for token in dow.specials]
    places.sort(key=lambda pair: (pair[0] < 0, pair))
    nth = [f"the {_place(place)} {_day_name(day)}" for place, day in places]
    by_weekday = [f"{_on_weekdays(weekdays)}{in_months}"] if weekdays else []
    if nth:
        by_weekday.append(f"on {_join(nth)} {of_months}{_has_one([n for n, _ in places], 4)}")
    if any_date:
        return " and ".join(by_weekday)

    dates = _ranges(dom.values, _ordinal)
    dates += [_special_date(token) for token in dom.specials]
    numbers = dom.values + [int(token[:-1]) for token in dom.specials if token[0] != LAST]
    by_date = f"on the {_join(dates)} {of_months}{'' if months else _has_one(numbers, 28)}"
    if dom.values == list(range(1, 32, 2)) and not dom.specials:
        by_date = f"on the odd-numbered days {of_months}"
    if any_weekday:
        return by_date
    if not both:
        return f"{by_date} or {' or '.join(by_weekday)}"
    choices = [f"a {_day_name(day)}" for day in weekdays] + [f"{n} of the month" for n in nth]
    return f"{by_date}, and only when that day is {_join(choices, 'or')}"


def _special_date(token: str) -> str:
    if token == LAST:
        return "last day"
    return "last weekday" if token == "LW" else f"weekday nearest the {_ordinal(int(token[:-1]))}"


def _has_one(numbers: Iterable[int], always: int) -> str:
    """Qualify "each month" when some months have none of these days."""
    sizes = [abs(n) for n in numbers]
    if not sizes or max(sizes) <= always:
        return ""
    return " that has one" if len(sizes) == 1 else " (where the month has that day)"


def _on_weekdays(days: list[int]) -> str:
    if len(days) == 7:
        return "every day"
    parts = _ranges(days, _day_name)
    return f"on {_join(part if ' ' in part else f'{part}s' for part in parts)}"


def _at(minutes: int) -> str:
    return f"at {_join(_clock(*divmod(minute, 60)) for minute in bits(minutes))}"


def _clock(hour: int, minute: int, second: int | None = None) -> str:
    return f"{hour:02}:{minute:02}" + ("" if second is None else f":{second:02}")


def _cycle(values: list[int], unit: str) -> str | None:
    """Say "every n" of seconds or minutes that start at 0 and stay evenly spaced past 59."""
    step = 60 // len(values)
    even = step < 60 and step * len(values) == 60 and values == list(range(0, 60, step))
    return _every(step, unit) if even else None


def _every(step: int, unit: str) -> str:
    return f"every {unit}" if step == 1 else f"every {step} {unit}s"


def _numbered(values: list[int], unit: str) -> str:
    return f"{unit}{'s' * (len(values) > 1)} {_join(_ranges(values, str))}"


def _ranges(values: list[int], name: Callable[[int], str]) -> list[str]:
    return [name(a) if a == b else f"{name(a)} through {name(b)}" for a, b in runs(values)]


def _join(parts: Iterable[str], word: str = "and") -> str:
    *others, last = parts
    return f"{', '.join(others)} {word} {last}" if others else last


def _ordinal(n: int) -> str:
    return f"{n}{'th' if 11 <= n <= 13 else {1: 'st', 2: 'nd', 3: 'rd'}.get(n % 10, 'th')}"


def _place(n: int) -> str:
    return _PLACE_WORDS[n - 1] if n > 0 else _from_end(-n)


def _from_end(n: int) -> str:
    return "last" if n == 1 else f"{_PLACE_WORDS[n - 1] if n <= 5 else _ordinal(n)}-to-last"


def _day_name(day: int) -> str:
    return DAY_NAMES[day - 1].title()


def _month_name(month: int) -> str:
    return MONTH_NAMES[month - 1].title()

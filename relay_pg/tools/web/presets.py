"""The schedule presets: from a form's fields to a spec, and from a spec back to the fields."""

import re
from collections.abc import Mapping
from datetime import timedelta

from relay_schedule import (
    Calendar,
    Cron,
    Interval,
    Schedule,
    ScheduleError,
    day_times,
    month_end,
    nth_dow,
    on_dom,
    on_dow,
    parse,
)

PRESETS = {
    "hourly": "Hourly",
    "daily": "Daily",
    "weekly": "Weekly",
    "monthly": "Monthly",
    "nth": "Nth weekday",
    "weeks": "Every N weeks",
    "month_end": "Month end",
    "day_times": "Per-day times",
    "interval": "Interval",
    "custom": "Custom",
}
DAYS = {
    name[:3].lower(): name
    for name in ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
}
PLACES = {
    "1": "First",
    "2": "Second",
    "3": "Third",
    "4": "Fourth",
    "5": "Fifth",
    "-1": "Last",
    "-2": "Second to last",
}
UNITS = {unit: unit.capitalize() for unit in ("seconds", "minutes", "hours", "days")}

DEFAULTS = {
    "preset": "daily",
    "minute": "0",
    "time": "03:00",
    "days": "mon",
    "dom": "1",
    "nth": "1",
    "weekday": "mon",
    "weeks": "2",
    "anchor": "",
    **{f"times_{day}": "" for day in DAYS},
    "times_mon": "09:00",
    "every": "15",
    "unit": "minutes",
    "spec": "",
}


def write(fields: Mapping[str, str]) -> str:
    """The spec that the fields stand for: cron where cron can say it, since everyone reads that."""
    preset, time = fields["preset"], fields["time"].strip()
    if preset in ("weekly", "weeks") and not fields["days"]:
        raise ScheduleError("days: none is picked. Pick at least one.")
    if preset in ("daily", "weekly", "monthly", "nth", "weeks", "month_end") and not time:
        raise ScheduleError("time: it is empty. Give one, such as 03:00.")
    match preset:
        case "hourly":
            if not (minute := re.sub(r"\s*,\s*", ",", fields["minute"].strip())) or " " in minute:
                raise ScheduleError("minute: this is not a minute. Give one from 0 to 59.")
            return str(Cron(f"{minute} * * * *"))
        case "daily":
            return _as_cron(on_dow("everyday", time), "* * *")
        case "weekly":
            weekly = on_dow(fields["days"], time)
            return _as_cron(weekly, f"* * {weekly.dow}")
        case "monthly":
            monthly = on_dom(fields["dom"], time)
            match monthly.dom:
                case (day,) if 1 <= day <= 28:  # Past that, cron would skip short months.
                    return _as_cron(monthly, f"{day} * *")
            return str(monthly)
        case "nth":
            return str(nth_dow(fields["weekday"], time, fields["nth"]))
        case "weeks":
            anchor = fields["anchor"].strip() or None
            return str(
                Calendar(
                    dow=fields["days"], times=time, week_interval=fields["weeks"], anchor=anchor
                )
            )
        case "month_end":
            return str(month_end(time))
        case "day_times":
            times = {day: fields[f"times_{day}"].strip() for day in DAYS}
            if not any(times.values()):
                raise ScheduleError("times: no day has one. Give at least one, such as 09:00.")
            return str(day_times(";".join(f"{day}={at}" for day, at in times.items() if at)))
        case "interval":
            if not re.fullmatch(r"[0-9.]+", every := fields["every"].strip()):
                raise ScheduleError(f"every: {every[:40]!r} is not a number. Give one, such as 15.")
            return str(Interval(f"{every} {fields['unit']}"))
    return fields["spec"].strip()


def _as_cron(calendar: Calendar, days: str) -> str:
    if not (time := re.fullmatch(r"(\d\d):(\d\d)", str(calendar.times))):
        return str(calendar)
    return str(Cron(f"{int(time[2])} {int(time[1])} {days}"))


def read(spec: str) -> dict[str, str]:
    """The fields that show a stored spec: its preset if it has one, and otherwise Custom."""
    found: dict[str, str] = {}
    match None if "TZ=" in spec.upper() else parsed(spec):  # A preset would hide the spec's zone.
        case Cron(expression=expression):
            found = _read_cron(expression)
        case Calendar() as calendar:
            found = _read_calendar(calendar)
        case Interval(every=every, origin=None):
            unit = next(unit for unit in reversed(UNITS) if not every % timedelta(**{unit: 1}))
            count = every // timedelta(**{unit: 1})
            found = {"preset": "interval", "every": str(count), "unit": unit}
    return DEFAULTS | {"preset": "custom", "spec": " ".join(spec.split())} | found


def parsed(spec: str, timezone: str | None = None) -> Schedule | None:
    """A stored spec, or None if a newer version wrote it and this one cannot read it."""
    try:
        return parse(spec, timezone)
    except ScheduleError:
        return None


def _read_cron(expression: str) -> dict[str, str]:
    if not (found := re.fullmatch(r"(\d+) (\d+|\*) (\d+|\*) \* ([a-z,-]+|\*)", expression)):
        return {}
    match found.groups():
        case minute, "*", "*", "*":
            return {"preset": "hourly", "minute": minute}
        case _, "*", _, _:
            return {}
    minute, hour, dom, dow = found.groups()
    time = f"{hour:0>2}:{minute:0>2}"
    if dom == "*":
        return _read_calendar(on_dow("everyday" if dow == "*" else dow, time))
    return _read_calendar(on_dom(dom, time)) if dow == "*" and int(dom) <= 28 else {}


def _read_calendar(calendar: Calendar) -> dict[str, str]:
    if calendar.day_times:
        groups = (group.split("=") for group in calendar.day_times.split(";"))
        times = {day: at.replace(",", ", ") for dow, at in groups for day in _days(dow)}
        return {"preset": "day_times"} | {f"times_{day}": times.get(day, "") for day in DAYS}
    time = str(calendar.times).replace(",", ", ")
    days = _days(calendar.dow) if calendar.dow else []
    match calendar:
        case Calendar(dom=(-1,)):
            found = {"preset": "month_end"}
        case Calendar(dom=(int(day),)) if day > 0:
            found = {"preset": "monthly", "dom": str(day)}
        case Calendar(nth=(nth,)) if str(nth) in PLACES and len(days) == 1:
            found = {"preset": "nth", "nth": str(nth), "weekday": days[0]}
        case Calendar(mode="every_n_weeks", week_interval=weeks, anchor=anchor):
            found = {"preset": "weeks", "weeks": str(weeks), "anchor": str(anchor or "")}
        case Calendar(mode="on_dow"):
            found = {"preset": "daily" if len(days) == len(DAYS) else "weekly"}
        case _:
            return {}
    return found | {"time": time, "days": ",".join(days) or DEFAULTS["days"]}


def _days(dow: str) -> list[str]:
    """Each day in a canonical list such as `mon-wed,sat`, whose ranges never wrap."""
    names = list(DAYS)
    ranges = ((names.index(item[:3]), names.index(item[-3:])) for item in dow.split(","))
    return [day for first, last in ranges for day in names[first : last + 1]]

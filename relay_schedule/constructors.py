"""One function for each calendar mode, with the names and argument order they have in SQL."""

from datetime import date
from typing import TypeVar

from relay_schedule.calendar import Calendar, Days, Numbers, Times

_T = TypeVar("_T")


def _required(value: _T | None) -> _T | str:
    # Left as None, the field would be unset and the value would quietly be of another mode.
    return "" if value is None else value


def on_dow(dow: Days, times: Times, *, timezone: str = "UTC") -> Calendar:
    """On these days of every week: `on_dow("mon-fri", "04:30,17:00")`."""
    return Calendar(dow=dow, times=times, timezone=timezone)


def nth_dow(dow: Days, times: Times, nth: Numbers, *, timezone: str = "UTC") -> Calendar:
    """On the nth such weekday of each month, -1 being the last: `nth_dow("tue", "09:00", 2)`."""
    return Calendar(dow=dow, nth=_required(nth), times=times, timezone=timezone)


def every_n_weeks(
    dow: Days,
    times: Times,
    week_interval: int,
    anchor: date | str | None = None,
    *,
    timezone: str = "UTC",
) -> Calendar:
    """On these days of every nth week, in step with the week of `anchor`."""
    return Calendar(
        dow=dow,
        week_interval=_required(week_interval),
        anchor=anchor,
        times=times,
        timezone=timezone,
    )


def on_dom(dom: Numbers, times: Times, *, timezone: str = "UTC") -> Calendar:
    """On these days of each month, or the nearest that a short month has: `on_dom([3, 22], 9)`."""
    return Calendar(dom=_required(dom), times=times, timezone=timezone)


def month_start(times: Times, *, timezone: str = "UTC") -> Calendar:
    """On the first day of each month."""
    return on_dom(1, times, timezone=timezone)


def month_end(times: Times, *, timezone: str = "UTC") -> Calendar:
    """On the last day of each month."""
    return on_dom(-1, times, timezone=timezone)


def day_times(text: str, *, timezone: str = "UTC") -> Calendar:
    """At each day's own times: `day_times("mon=0500;tue=1730,2000")`."""
    return Calendar(day_times=_required(text), timezone=timezone)

"""Recurrence rules: cron, seconds cron, intervals and calendar modes, in any time zone.

The library reads no clock and does no I/O beyond loading zone rules. Start with `parse`.
"""

from relay_schedule.calendar import Calendar
from relay_schedule.constructors import (
    day_times,
    every_n_weeks,
    month_end,
    month_start,
    nth_dow,
    on_dom,
    on_dow,
)
from relay_schedule.cron import Cron
from relay_schedule.errors import ScheduleError
from relay_schedule.interval import Interval
from relay_schedule.parsing import Form, parse
from relay_schedule.schedule import Schedule

__all__ = [
    "Calendar",
    "Cron",
    "Form",
    "Interval",
    "Schedule",
    "ScheduleError",
    "day_times",
    "every_n_weeks",
    "month_end",
    "month_start",
    "nth_dow",
    "on_dom",
    "on_dow",
    "parse",
]

"""From text in any of the four forms to a schedule."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Literal, TypeAlias

from relay_schedule import calendar, cron
from relay_schedule.errors import ScheduleError, quoted, refusal
from relay_schedule.interval import Interval, read_length, read_origin, write_length
from relay_schedule.schedule import Schedule
from relay_schedule.text import pattern, tidy
from relay_schedule.zones import zone_name

Form: TypeAlias = Literal["cron", "seconds_cron", "interval", "calendar"]

_EXAMPLES: dict[str, str] = {
    "cron": "five-field cron such as '30 4 * * mon-fri'",
    "seconds_cron": "six-field cron such as '*/10 * * * * *'",
    "interval": "an interval such as '90 minutes'",
    "calendar": "a calendar value such as '(tue,{2},,,,09:00,)'",
}


def parse(
    spec: str,
    timezone: str | None = None,
    *,
    forms: Form | Iterable[Form] | None = None,
    min_gap: timedelta | str | None = None,
) -> Schedule:
    """Read cron, seconds cron, an interval or a calendar value, or raise `ScheduleError`.

    Args:
        spec: The text, which may start with `CRON_TZ=<zone>`. Case and spacing do not matter.
        timezone: An IANA name. Without it or a prefix, the zone is UTC.
        forms: Accept only these of `cron`, `seconds_cron`, `interval` and `calendar`.
        min_gap: Refuse a schedule that ever has two occurrences closer than this on the clock.
    """
    written = tidy("spec", spec)
    text = written.lower()
    zone = "UTC" if timezone is None else zone_name(timezone)
    if "=" in text and (prefix := pattern("zone_prefix").match(text)):
        name, _, rest = written[prefix.end() :].partition(" ")
        named = zone_name(name)
        if timezone is not None and named != zone:
            raise refusal("timezone", zone, "two_zones", named)
        text, zone = rest.lower(), named
    form, schedule = _read(text, zone)
    if forms is not None:
        _check_form(text, form, [forms] if isinstance(forms, str) else list(forms))
    if min_gap is not None:
        _check_gap(text, schedule, min_gap)
    return schedule


def _read(text: str, zone: str) -> tuple[Form, Schedule]:
    # The text is tidy and the zone is checked, so the constructors' own steps are passed over.
    if not text:
        raise refusal("spec", None, "empty")
    if text[0] == "(":
        value = object.__new__(calendar.Calendar)
        value._load(calendar.split_fields(text), zone)
        return "calendar", value
    if pattern("interval_form").match(text):
        length, has_origin, origin = text.partition(" from ")
        every = read_length(length)
        return "interval", Interval(
            every, origin=read_origin(origin) if has_origin else None, timezone=zone
        )
    words = cron.split_fields(text)
    expression = object.__new__(cron.Cron)
    expression._load(text, words, zone)
    return "cron" if len(words) == 5 else "seconds_cron", expression


def _check_form(text: str, form: Form, allowed: list[Form]) -> None:
    if not allowed or not _EXAMPLES.keys() >= set(allowed):
        raise ScheduleError(f"forms: {allowed} is not valid. Name some of {', '.join(_EXAMPLES)}.")
    if form not in allowed:
        choices = ", or ".join(_EXAMPLES[name] for name in _EXAMPLES if name in allowed)
        raise ScheduleError(f"spec: {quoted(text)} is in a form not allowed here. Use {choices}.")


def _check_gap(text: str, schedule: Schedule, min_gap: timedelta | str) -> None:
    if isinstance(min_gap, str):
        min_gap = Interval(min_gap).every
    if not isinstance(min_gap, timedelta):
        raise ScheduleError(
            f"min_gap: got {type(min_gap).__name__}. Pass a timedelta, or text such as '5 minutes'."
        )
    if gap := schedule._gap_below(min_gap):
        raise ScheduleError(
            f"spec: {quoted(text)} has occurrences only {write_length(gap)} apart. "
            f"Keep them at least {write_length(min_gap + -min_gap % timedelta(seconds=1))} apart."
        )

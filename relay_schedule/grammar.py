"""The grammar of a spec, as data: fields, names, patterns, field rules and messages.

The parsers in this package and the checker in schema `pgrelay` both read it, so they give the same
verdict in the same words. Patterns keep to the regular expressions that Python and PostgreSQL
share, and each can match a text in one way only. Messages take `%s`, as both languages do.
"""

from collections.abc import Iterable
from typing import NamedTuple

MAX_SPEC_LENGTH = 16_384
MAX_QUOTED_LENGTH = 60
MAX_INTERVAL_DAYS = 3653  # the longest that ten years can be

DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)


class Field(NamedTuple):
    """The words that one field accepts."""

    name: str
    help: str
    values: dict[str, int]
    words: tuple[str, ...]
    """What a misspelling is compared with."""
    low: int
    high: int
    period: int
    """After this many values the field comes round: Sunday is both 0 and 7."""
    step_unit: str
    """The unit of the interval to suggest for a step that is too large."""


def _numbers(numbers: Iterable[int]) -> dict[str, int]:
    return {spelling: n for n in numbers for spelling in (str(n), f"{n:02}")}


def _names(names: tuple[str, ...]) -> dict[str, int]:
    return {spelling: n for n, name in enumerate(names, 1) for spelling in (name[:3], name)}


def _field(
    name: str,
    help: str,
    low: int,
    high: int,
    names: tuple[str, ...] = (),
    *,
    period: int = 0,
    step_unit: str = "",
    aliases: Iterable[str] = (),
) -> Field:
    values = _numbers(n for n in range(low, high + 1) if n or not low) | _names(names)
    words = (*_names(names), *aliases)
    return Field(name, help, values, words, low, high, period or high - low + 1, step_unit)


SECOND = _field("second", "0 to 59", 0, 59, step_unit="seconds")
MINUTE = _field("minute", "0 to 59", 0, 59, step_unit="minutes")
HOUR = _field("hour", "0 to 23", 0, 23, step_unit="hours")
DAY_OF_MONTH = _field(
    "day of month",
    "1 to 31, L (the last day), LW (the last weekday) or 15W (the weekday nearest the 15th)",
    1,
    31,
    step_unit="days",
)
MONTH = _field("month", "1 to 12 or jan to dec", 1, 12, MONTH_NAMES)
DAY_OF_WEEK = _field(
    "day of week",
    "0 to 7 (both are Sunday), mon to sun, tue#2 (the second Tuesday) or 5L (the last Friday)",
    0,
    7,
    DAY_NAMES,
    period=7,
    step_unit="days",
)
CRON_FIELDS = (SECOND, MINUTE, HOUR, DAY_OF_MONTH, MONTH, DAY_OF_WEEK)

# Items that stand alone in a day field's list, outside any range: each spelling and its token.
LAST = "L"
PLACES = {"#1": 1, "#2": 2, "#3": 3, "#4": 4, "#5": 5, LAST: -1}
SPECIALS = {
    DAY_OF_MONTH.name: {"l": LAST, "$": LAST, "lw": "LW"}
    | {f"{word}w": f"{day}W" for word, day in DAY_OF_MONTH.values.items()},
    DAY_OF_WEEK.name: {
        word + place.lower(): DAY_NAMES[day - 1][:3] + place
        for word, day in DAY_OF_WEEK.values.items()
        for place in PLACES
    },
}

MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}

DOW_ALIASES = {"weekdays": "mon-fri", "weekends": "sat-sun", "everyday": "mon-sun"}
DOW = _field(
    "dow",
    "mon to sun, 1 (Monday) to 7 (Sunday), weekdays, weekends or everyday",
    1,
    7,
    DAY_NAMES,
    aliases=DOW_ALIASES,
)
NTH = _field("nth", "1 to 5, or -1 to -5 to count from the end of the month", -5, 5)
WEEK_INTERVAL = _field("week_interval", "1 to 52", 1, 52)
DOM = _field("dom", "1 to 31, or -1 to -31 to count from the end of the month", -31, 31)
CALENDAR_FIELDS = ("dow", "nth", "week_interval", "anchor", "dom", "times", "day_times")


class Rule(NamedTuple):
    """A combination of calendar fields that is refused: all of `given` and none of `absent`."""

    field: str
    given: tuple[str, ...]
    absent: tuple[str, ...]
    message: str


CALENDAR_RULES = (
    *(
        Rule(
            "day_times",
            ("day_times", other),
            (),
            f"cannot be combined with {other}. It is a complete mode: leave the other fields out.",
        )
        for other in CALENDAR_FIELDS[:6]
    ),
    *(
        Rule(
            "dom",
            ("dom", other),
            (),
            f"cannot be combined with {other}. Pick days of the month or days of the week.",
        )
        for other in CALENDAR_FIELDS[:4]
    ),
    Rule(
        "dow",
        (),
        ("dow", "dom", "day_times"),
        "is required unless dom or day_times is set. Give days such as 'mon-fri'.",
    ),
    Rule(
        "nth",
        ("nth", "week_interval"),
        (),
        "cannot be combined with week_interval. Count within the month or count weeks, not both.",
    ),
    Rule(
        "anchor",
        ("anchor",),
        ("week_interval",),
        "needs week_interval. Set week_interval, or leave anchor out.",
    ),
    Rule(
        "times",
        (),
        ("times", "day_times"),
        "is required unless day_times is set. Give times such as '04:30,17:00'.",
    ),
)

# Milliseconds in each unit of an interval. Months and years have no length.
UNITS = {
    word: length
    for words, length in (
        ("seconds second secs sec s", 1000),
        ("minutes minute mins min m", 60_000),
        ("hours hour hrs hr h", 3_600_000),
        ("days day d", 86_400_000),
        ("weeks week wks wk w", 604_800_000),
        ("milliseconds millisecond ms", 1),
        ("months month mons mon mo years year yrs yr y", 0),
    )
    for word in words.split()
}

_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CALENDAR_FIELD = '("[^"]*"|[{][^{}"]*[}]|[^,{}"]*)'

PATTERNS = {
    # What `str.split` takes for white space.
    "spaces": r"[\t-\r\u001c-\u0020\u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]+",
    "not_plain": "[^ -~].*$",
    "zone_prefix": "^(?:cron_)?tz ?= ?",
    "offset": "^(?:utc|gmt)? ?[-+] ?[0-9]",
    # Cron has no letter or colon in its first two fields, and an interval has no star.
    "interval_form": r"^(?:@every|[-+.0-9]+$|(?!@)(?:[^ *?a-z:]+ )?[^ *?a-z:]*[a-z:][^*?]*$)",
    "step": "^[0-9]{1,9}$",
    "year": "^[0-9]{4}",
    "bare_number": "^[-+.0-9]+$",
    "short_clock": "^[0-9]{1,2}:[0-9]{2}$",
    "terms": f"^ ?(?:{_NUMBER} ?[a-z]+[ ,]?)+$",
    "term": "([0-9.]+) ?([a-z]+)",
    "origin": (
        rf"^{_DATE}[t ](?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{{1,6}})?)?"
        "(?:z|[-+](?:0[0-9]|1[0-5])(?::[0-5][0-9])?)$"
    ),
    "calendar": f"^[(]{','.join([_CALENDAR_FIELD] * 7)}[)]$",
    "date": f"^{_DATE}$",
    "time": "^([0-9]{1,2})(?::?([0-5][0-9]))?$",
    "time_with_seconds": r"^([0-9]{1,2}):?([0-5][0-9]):?[0-5][0-9](?:\.[0-9]+)?$",
}

# Substitutions, applied in order, that bring the spellings of one thing to a single spelling.
REWRITES = {
    # Only marks that cannot begin or end a field may pull their neighbours together.
    "cron": ((" ?, ?", ","), (" ([-/#]) ", r"\1")),
    "calendar": ((' ?([-,;:=(){}"]) ?', r"\1"),),
    "interval": (
        ("^@every ?", ""),
        (" ?, ?| and ", " "),
        ("^(p[^tm]*[0-9])m", r"\1mo"),
        ("^p([0-9][^t ]*)?(?:t([0-9][^ ]*))?$", r"\1 \2"),
        (r"(^| )([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)$", r"\1\2h\3m\4s"),
    ),
}

_FORMS = (
    "Use cron such as '30 4 * * mon-fri', an interval such as '90 minutes', "
    "or a calendar value such as '(tue,{2},,,,09:00,)'."
)
_CRON_ORDER = (
    "Use five fields (minute, hour, day of month, month, day of week), or six with seconds first."
)

# Each follows "<field>: '<value>' ".
MESSAGES = {
    "too_long": f"is longer than {MAX_SPEC_LENGTH:,} characters. Shorten it with ranges and steps.",
    "not_plain": (
        "is followed by a character that is not plain ASCII, such as a typographic dash or quote. "
        "Retype it."
    ),
    "starts_not_plain": (
        "starts with a character that is not plain ASCII, such as a typographic dash or quote. "
        "Retype it."
    ),
    "empty": f"is empty. {_FORMS}",
    "no_form": f"is not a schedule. {_FORMS}",
    "near_miss": " Did you mean '%s'?",
    "zone": "is not a known time zone. Use an IANA name such as 'Europe/Berlin', or 'UTC'.",
    "zone_offset": (
        "is an offset, whose sign programs read in opposite ways. "
        "Use an IANA name such as 'Europe/Berlin'."
    ),
    "two_zones": "differs from '%s', which the spec names. Give the zone once.",
    "macro": f"is not a macro. Use {', '.join(MACROS)} or @every.",
    "reboot": "is not supported: a schedule has no start-up. Run the work once instead.",
    "field_count": f"has the wrong number of fields for cron. {_CRON_ORDER}",
    "year_field": f"has a year field, which is not supported. {_CRON_ORDER}",
    "value": "is not valid. Use %s.",
    "missing": "has a value missing. Use %s.",
    "step": (
        "needs a step of 1 to %s after the slash. "
        "For any other gap, use an interval such as '90 minutes'."
    ),
    "large_step": (
        "has a step larger than the field, which starts again after %s. "
        "Use the interval '%s' instead."
    ),
    "never": "never fires: none of its months has such a day. Change the days or the months.",
    "bare_number": "has no unit. Add one, as in '30 seconds' or '5 minutes'.",
    "short_clock": (
        "could be a time of day or a length. "
        "Use cron for a time of day ('30 9 * * *'), or add seconds for a length ('09:30:00')."
    ),
    "unit": "is not a unit. Use seconds, minutes, hours, days or weeks.",
    "months": (
        "counts months or years, which vary in length. "
        "Use cron such as '0 0 1 * *', or month_start."
    ),
    "fraction": "is not a whole number of seconds. Round it to 1 second or more.",
    "length": f"is out of range. Use 1 second to 10 years ({MAX_INTERVAL_DAYS} days).",
    "origin": "is not an instant. Use ISO 8601 with an offset, such as '2027-01-31T09:00:00Z'.",
    "calendar": (
        f"is not a calendar value. Write the seven fields ({','.join(CALENDAR_FIELDS)}), "
        "with double quotes around any that holds a comma, or use a constructor such as on_dow."
    ),
    "anchor": "is not an ISO date. Write year-month-day, such as '2026-03-02'.",
    "time": "is not a time of day. Use 00:00 to 23:59, written like 17, 330, 4:30 or 1700.",
    "no_time": "has a time missing. Give times such as '04:30,17:00'.",
    "seconds": "has seconds, but times are to the minute. Drop them, or use six-field cron.",
    "group": "is not a group of days=times. Write groups such as 'mon=0500;tue=1730,2000'.",
}

"""Values as people read them. These are the templates' filters."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from rich import filesize

from relay_pg import Job, exact_json
from relay_pg.tools.web.presets import parsed
from relay_schedule import Schedule
from relay_schedule.zones import load_zone, zone_names

_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))

# The colour of each outcome and state. Any other is grey.
_TONES = {
    "good": ("ok",),
    "bad": ("error", "lost", "unreadable"),
    "warn": ("missed", "overlap_skipped", "retrying", "channel disabled", "draining"),
    "busy": ("running",),
}
_WORDS = {"ok": "Succeeded", "error": "Failed", "overlap_skipped": "Skipped"}


def zone(name: str) -> tzinfo:
    """The zone's rules, or UTC if it is newer than this machine's `tzdata`."""
    return load_zone(zone_names().get(name.lower(), "UTC"))


def stamp(moment: datetime, zone_name: str = "UTC") -> str:
    """`Tue 9 Mar, 09:00 CET`, with the year and the seconds only where they say something."""
    at = moment.astimezone(zone(zone_name))
    year = "" if at.year == datetime.now(at.tzinfo).year else f" {at.year}"
    return f"{at:%a} {at.day} {at:%b}{year}, {at:%H:%M}{f':{at:%S}' if at.second else ''} {at:%Z}"


def span(length: timedelta | None) -> str:
    """A length to about three figures: `12 ms`, `1.5 s`, `3 h 20 min`."""
    if length is None:
        return ""
    seconds = max(length.total_seconds(), 0)
    if seconds < 0.9995:
        return "<1 ms" if 0 < seconds < 0.001 else f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    return _in_units(round(seconds))


def relative(moment: datetime) -> str:
    """`in 5 min`, `2 h 10 min ago`."""
    ahead = round((moment - datetime.now(UTC)).total_seconds())
    if ahead == 0:
        return "now"
    seconds = abs(ahead)
    step = 1 if seconds < 60 else 60 if seconds < 7 * 86_400 else 86_400
    text = _in_units(round(seconds / step) * step)
    return f"in {text}" if ahead > 0 else f"{text} ago"


def _in_units(seconds: int) -> str:
    parts: list[str] = []
    for unit, length in _UNITS:
        count, seconds = divmod(seconds, length)
        if count or parts:
            parts.append(f"{count} {unit}" if count else "")
    return " ".join(parts[:2]).strip()


def in_words(schedule: Schedule) -> str:
    """The schedule in English. The zone is shown beside it, so it is left out."""
    return schedule.describe().removesuffix(f" ({schedule.timezone} time)")


def describe(job: Job) -> str:
    if schedule := parsed(job.schedule, job.timezone):
        return in_words(schedule)
    return "This version of relay-pg cannot read the schedule"


def tone(word: str) -> str:
    return next((name for name, words in _TONES.items() if word in words), "plain")


def label(word: str) -> str:
    return _WORDS.get(word, word.capitalize().replace("processor", "Processor"))


def pretty(value: Any) -> str:
    return exact_json.dumps(value, indent=2)


def gist(result: Any) -> str:
    """A run's result on one line: a command tag, or the start of its JSON."""
    if isinstance(result, dict) and isinstance(result.get("command"), str):
        return str(result["command"]) + (", with warnings" if result.get("warnings") else "")
    return json.dumps(result, ensure_ascii=False)[:80]


def code_spans(message: str, prefix: str) -> list[str]:
    """The message in pieces, of which every second one stood between backticks."""
    return re.split(f"`({prefix}[^`]*)`", message)


_NAMED = (stamp, span, relative, in_words, describe, tone, label, pretty, gist, code_spans)
FILTERS: dict[str, Callable[..., Any]] = {
    "size": filesize.decimal,
    "number": "{:,}".format,
    **{function.__name__: function for function in _NAMED},
}

"""Reads a job file and checks its shape. What the values may be is for the database to say."""

import difflib
import json
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import attrs

from relay_pg.errors import InvalidInputError
from relay_schedule import ScheduleError, parse

Settings = dict[str, Any]

JOB_KEYS = {
    **dict.fromkeys(["schedule", "channel", "timezone", "run_as"], "text"),
    **dict.fromkeys(["overlap", "missed", "on_failure"], "text"),
    **dict.fromkeys(["timeout_seconds", "max_retries", "keep_last"], "number"),
    **dict.fromkeys(["jitter_seconds", "schema_version"], "number"),
    **dict.fromkeys(["first_run_at", "expire_at"], "time"),
    "payload": "payload",
    "detached": "flag",
    "metadata": "table",
}
CHANNEL_KEYS = {
    **dict.fromkeys(["action", "concurrency_mode", "node"], "text"),
    **dict.fromkeys(["max_retries", "timeout_seconds"], "number"),
    **dict.fromkeys(["public", "keep_log"], "flag"),
}
_KINDS: dict[str, tuple[tuple[type, ...], str]] = {
    "text": ((str,), "text in quotes"),
    "number": ((int,), "a whole number, such as 10"),
    "flag": ((bool,), "true or false"),
    "time": ((datetime,), "a time with its offset, such as 2027-06-30T23:00:00+02:00"),
    "table": ((dict,), "a table, such as { tenant = 7 }"),
    "payload": ((str, dict, list), "text in quotes, a table or an array"),
}
_ADVICE = {
    **dict.fromkeys(["sql", "command"], "Did you mean payload?"),
    **dict.fromkeys(["cron", "spec", "every"], "Did you mean schedule?"),
    **dict.fromkeys(["paused", "enabled", "active"], "Pauses are kept in the database, not here."),
    "name": "A name stands in a header, as in [jobs.nightly], and the file's own is its source.",
}


@attrs.frozen
class JobFile:
    """What a file declares.

    Attributes:
        source: The label that its jobs carry in the database.
        channels: Arguments of `register`, by name.
        jobs: Arguments of `schedule_job`, by name.
    """

    source: str
    channels: dict[str, Settings]
    jobs: dict[str, Settings]


def read(content: bytes) -> JobFile:
    """Read TOML. An error names the job or channel, and the key."""
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InvalidInputError("The file is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"The file is not valid TOML: {error}.") from None
    top = _known(document, ["source", "channels", "jobs"])
    source = top.get("source")
    if not isinstance(source, str) or not source.strip():
        raise InvalidInputError(
            'source: the file needs a name of its own, above the first table: source = "my-app". '
            "It tells this file's jobs from those of other files."
        )
    return JobFile(
        f"file:{_value('source', source, 'text').strip().lower()}",
        _section("channel", top.get("channels", {})),
        _section("job", top.get("jobs", {})),
    )


def shown(value: object) -> str:
    """A value as a message quotes it: on one line, and short."""
    text = value.isoformat() if isinstance(value, datetime) else as_json(value)
    return text if len(text) <= 200 else f"{text[:200]}..."


def as_json(value: object) -> str:
    """JSON in which equal values are equal text."""
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)


def _section(kind: str, section: object) -> dict[str, Settings]:
    if not isinstance(section, dict):
        raise InvalidInputError(f"{kind}s: give each {kind} a table of its own: [{kind}s.NAME].")
    entries, seen = {}, set()
    for name, table in section.items():
        try:
            if not isinstance(table, dict):
                raise InvalidInputError(f"this is not a table. Put keys under [{kind}s.NAME].")
            if (key := _value("name", name, "text").strip().lower()) in seen:
                raise InvalidInputError("name: it is there twice, as letter case does not count.")
            seen.add(key)
            entries[name.strip()] = _job(table) if kind == "job" else _entry(table, CHANNEL_KEYS)
        except InvalidInputError as error:
            raise InvalidInputError(f"{kind} {shown(name)}: {error}") from None
    return entries


def _job(table: Settings) -> Settings:
    job = _entry(table, JOB_KEYS)
    if "schedule" not in job:
        raise InvalidInputError('schedule: it is missing. Add one, such as schedule = "0 3 * * *".')
    try:
        job["timezone"] = parse(job["schedule"], timezone=job.get("timezone")).timezone
    except ScheduleError as error:
        message = str(error).removeprefix("spec: ")
        key = "" if message.startswith("timezone:") else "schedule: "
        raise InvalidInputError(key + message) from None
    return job


def _entry(table: Settings, kinds: Mapping[str, str]) -> Settings:
    return {key: _value(key, value, kinds[key]) for key, value in _known(table, kinds).items()}


def _known(table: Settings, keys: Collection[str]) -> Settings:
    """The table with its keys spelled as ours."""
    found = {}
    for written, value in table.items():
        key = written.strip().lower().replace("-", "_")
        if key in found:
            raise InvalidInputError(f"{key}: it is there twice. Keep one.")
        if key not in keys:
            raise InvalidInputError(f"{shown(written)} is not a key. {_advise(key, value, keys)}")
        found[key] = value
    return found


def _advise(key: str, value: object, keys: Collection[str]) -> str:
    if "action" in keys and key in ("sql", "command", "payload"):
        return "Did you mean action?"
    if key in _ADVICE:
        return _ADVICE[key]
    if guesses := difflib.get_close_matches(key, keys, n=1):
        return f"Did you mean {guesses[0]}?"
    if isinstance(value, dict) and "source" not in keys:
        return 'A name with a dot needs quotes, as in [jobs."billing.nightly"].'
    return f"Use one of: {', '.join(sorted(keys))}."


def _value(key: str, value: Any, kind: str) -> Any:
    types, expected = _KINDS[kind]
    if kind == "time" and isinstance(value, str):
        with suppress(ValueError):
            value = datetime.fromisoformat(value.strip())
    if type(value) not in types or (isinstance(value, datetime) and value.tzinfo is None):
        raise InvalidInputError(f"{key}: {shown(value)} does not fit. Write {expected}.")
    if kind == "number" and abs(value) >= 2**31:
        raise InvalidInputError(f"{key}: the number is too large. Use a smaller one.")
    if _has_nul(value):
        raise InvalidInputError(f"{key}: PostgreSQL cannot store a NUL character. Remove it.")
    return value


def _has_nul(value: object) -> bool:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(map(_has_nul, value))
    return isinstance(value, str) and "\0" in value

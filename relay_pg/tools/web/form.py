"""The job form: what it shows for a job, and what its fields mean when they come back.

A form carries a digest of each field as it was first shown. Saving writes only the fields that
differ from that, onto the job as it is by then. So an option that the form cannot show exactly,
or that a colleague changed meanwhile, stays as it is.
"""

import hashlib
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, ClassVar, Self, cast

import attrs
from werkzeug.datastructures import MultiDict

from relay_pg import InvalidInputError, Job, JobDefinition
from relay_pg.channels.backup import CHANNEL, FIELDS, BackupOptions
from relay_pg.exact_json import read_metadata
from relay_pg.models import ADHOC
from relay_pg.tools.web import display, presets
from relay_pg.tools.web.preview import Preview
from relay_schedule import Form, Interval, Schedule, parse

_WORDS = ("channel", "timezone", "run_as", "overlap", "missed", "on_failure")
_NUMBERS = ("timeout_seconds", "max_retries", "keep_last", "jitter_seconds", "schema_version")
_TIMES = ("first_run_at", "expire_at")
_OPTIONS = ("payload", "detached", "metadata", *_WORDS, *_NUMBERS, *_TIMES)


@attrs.frozen
class JobForm:
    """The text of each field, and the digests of what it began as. A new job's has no digests."""

    noun: ClassVar[str] = "job"
    custom_form: ClassVar[Form | None] = None

    fields: dict[str, str]
    shown: dict[str, str] = attrs.Factory(dict)

    @classmethod
    def blank(cls, channel: str) -> Self:
        empty = dict.fromkeys(("name", *_OPTIONS), "")
        return cls(
            empty | presets.DEFAULTS | {"channel": channel, "timezone": "UTC"} | cls._own(None)
        )

    @classmethod
    def of(cls, job: Job) -> Self:
        options = _definition(job)
        fields = {name: _text(name, options[name], job.timezone) for name in _OPTIONS}
        own = cls._own(job)
        form = cls(fields | own | presets.read(job.schedule) | {"name": job.name})
        return cls(form.fields, {name: form._digest(name) for name in ("schedule", *fields, *own)})

    @classmethod
    def posted(cls, data: MultiDict[str, str]) -> Self:
        names = cls.blank("").fields
        fields = {name: _lines(",".join(data.getlist(name))) for name in names}
        return cls(fields, dict(pair.partition(":")[::2] for pair in data.getlist("shown")))

    def touched(self, name: str) -> bool:
        return self.shown.get(name) != self._digest(name)

    def definition(self, job: Job | None) -> JobDefinition:
        """The arguments of `schedule_job` that make this of `job`, or that create a new one."""
        options: dict[str, Any] = _definition(job) if job else {"name": self.fields["name"]}
        options |= self._timing(job)
        for name in _OPTIONS:
            if name not in ("payload", "timezone", *_TIMES) and self.touched(name):
                options[name] = _value(name, self.fields[name])
        options["payload"] = self._payload(job)
        if options.get("channel") != ADHOC:  # The form hides these for other channels.
            options |= {"run_as": None, "detached": False}
        return cast(JobDefinition, options)

    def changes(self, job: Job) -> bool:
        # Numbers that differ beyond a float's precision compare equal.
        return self.touched("metadata") or self.definition(job) != _definition(job)

    def preview(self, job: Job | None) -> tuple[str, Preview]:
        """The spec that saving would store, and its runs."""
        timing = self._timing(job)
        schedule = parse(timing["schedule"], timing["timezone"])
        on_grid = _grid(job, schedule) if job else None
        preview = Preview.of(schedule, timing["first_run_at"], timing["expire_at"], on_grid)
        return timing["schedule"], preview

    def _timing(self, job: Job | None) -> dict[str, Any]:
        stored = _definition(job) if job else {}
        timing = {name: stored.get(name) for name in ("schedule", "timezone", *_TIMES)}
        if self.touched("schedule"):
            timing["schedule"] = presets.write(self.fields)
            if self.fields["preset"] == "custom":
                parse(str(timing["schedule"]), forms=self.custom_form)
        if self.touched("timezone"):
            timing["timezone"] = self.fields["timezone"].strip() or None
        if self.touched("schedule") or self.touched("timezone"):
            timing["timezone"] = parse(str(timing["schedule"]), timing["timezone"]).timezone
        for name in _TIMES:
            if self.touched(name):
                timing[name] = _instant(name, self.fields[name], str(timing["timezone"]))
        return timing

    @classmethod
    def _own(cls, job: Job | None) -> dict[str, str]:
        """The fields that this kind of form has besides."""
        return {}

    def _payload(self, job: Job | None) -> str | None:
        if job and not self.touched("payload"):
            payload = job.payload
        else:
            payload = self.fields["payload"] or None
        if self.fields["channel"] == CHANNEL and any(map(self.touched, ("payload", "channel"))):
            BackupOptions.from_payload(payload)
        return payload

    def _digest(self, name: str) -> str:
        text = presets.write(self.fields) if name == "schedule" else self.fields[name]
        return hashlib.sha256(text.encode()).hexdigest()[:32]


class BackupForm(JobForm):
    """The form for a backup job, whose payload is a field for each of the dump's options."""

    noun = "backup schedule"
    custom_form = "cron"

    @classmethod
    def _own(cls, job: Job | None) -> dict[str, str]:
        options = BackupOptions.from_payload(job.payload).to_dict() if job else {}
        return {f.name: _text(f.name, options.get(f.name, f.default), "UTC") for f in FIELDS}

    def _payload(self, job: Job | None) -> str | None:
        touched = {f.name: self.fields[f.name] for f in FIELDS if self.touched(f.name)}
        if job and not touched:
            return job.payload
        stored = BackupOptions.from_payload(job.payload).to_dict() if job else {}
        return BackupOptions.from_dict(stored | touched).to_payload()


def form_of(job: Job) -> JobForm:
    """The form that suits a job. A backup with a broken payload is mended as text."""
    if job.channel == CHANNEL:
        with suppress(InvalidInputError):
            return BackupForm.of(job)
    return JobForm.of(job)


def posted_form(data: MultiDict[str, str]) -> JobForm:
    return (BackupForm if "database" in data else JobForm).posted(data)


def _definition(job: Job) -> dict[str, Any]:
    """The job's options, with None for a default, since `overlap`'s follows from `detached`."""
    options: dict[str, Any] = dict(job.definition())
    if job.overlap == ("skip" if job.detached else "wait"):
        options["overlap"] = None
    if job.missed == "once":
        options["missed"] = None
    return options


def _grid(job: Job, schedule: Schedule) -> datetime | None:
    """An interval that keeps its length keeps its grid."""
    stored = presets.parsed(job.schedule)
    same = isinstance(stored, Interval) and stored.every == getattr(schedule, "every", None)
    return job.next_scheduled_at if same else None


def _lines(text: str) -> str:
    """Browsers turn every kind of line end into CRLF."""
    return re.sub(r"\r\n?", "\n", text)


def _text(name: str, value: Any, zone: str) -> str:
    if name == "metadata":
        return "" if value == {} else display.pretty(value)
    if isinstance(value, datetime):
        wall = value.astimezone(display.zone(zone)).replace(tzinfo=None)
        return wall.isoformat(timespec="minutes")
    if isinstance(value, list | tuple):
        return "\n".join(value)
    if isinstance(value, bool):
        return "on" if value else ""
    return "" if value is None else _lines(str(value))


def _value(name: str, text: str) -> Any:
    if name == "detached":
        return bool(text)
    if not (text := text.strip()):
        return None
    if name in _NUMBERS:
        return _whole_number(name, text)
    return read_metadata(text) if name == "metadata" else text


def _whole_number(name: str, text: str) -> int:
    if re.fullmatch(r"-?[0-9]{1,9}", text):
        return int(text)
    raise InvalidInputError(
        f"{name}: {text[:40]!r} is not a whole number of up to nine digits. "
        "Give one, or leave it empty."
    )


def _instant(name: str, text: str, zone: str) -> datetime | None:
    if not text:
        return None
    with suppress(ValueError):
        if 1900 < (wall := datetime.fromisoformat(text)).year < 9999:
            return wall.replace(tzinfo=display.zone(zone)).astimezone(UTC)
    raise InvalidInputError(f"{name}: this is not a time in the years 1901 to 9998. Pick one.")

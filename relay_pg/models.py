"""The values that the client takes and returns. Every time in a result is aware, and in UTC."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Required, Self, TypedDict, cast, get_args, get_origin

import attrs

from relay_schedule import Schedule, parse

ADHOC = "pg_relay_adhoc"
"""The reserved channel that runs its payloads as SQL."""

Payload = str | Mapping[str, Any] | Sequence[Any]
"""Text is sent as it is. A dict or a list is sent as JSON."""

Overlap = Literal["wait", "skip", "parallel"]
Missed = Literal["once", "skip", "all"]
ConcurrencyMode = Literal["parallel", "channel"]
Outcome = Literal["ok", "error", "cancelled", "expired", "overlap_skipped", "missed", "lost"]
JobState = Literal[
    "scheduled",
    "running",
    "retrying",
    "paused",
    "awaiting processor",
    "channel disabled",
    "unreadable",
]


class JobDefinition(TypedDict, total=False):
    """The arguments of one `schedule_job` call."""

    name: Required[str]
    schedule: Required[str | Schedule]
    payload: Payload | None
    channel: str | None
    first_run_at: datetime | None
    expire_at: datetime | None
    run_as: str | None
    timeout_seconds: int | None
    detached: bool
    timezone: str | None
    overlap: Overlap | None
    missed: Missed | None
    max_retries: int | None
    keep_last: int | None
    jitter_seconds: int | None
    on_failure: str | None
    metadata: Mapping[str, Any] | None
    schema_version: int | None
    source: str | None
    keep_pause: bool


@attrs.frozen
class Result:
    """A row that a function in schema `pgrelay` returned."""

    def to_json(self) -> dict[str, Any]:
        """The fields as a dict that `json.dumps` takes, with times in ISO 8601."""
        fields = attrs.asdict(self, recurse=False)
        return {name: _json_value(value) for name, value in fields.items()}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """The reverse of `to_json`."""
        values = {
            name: value if (value := fields[name]) is None or read is None else read(value)
            for name, read in _readers(cast(type, cls)).items()
        }
        return cls(**values)


@attrs.frozen(kw_only=True)
class Job(Result):
    """A scheduled job. Its options are those of `schedule_job`; None means the default.

    Attributes:
        id: Stays the same for the job's whole life.
        schedule: The spec, as it was given.
        next_run_at: None while the job is paused or awaits a Processor.
        next_scheduled_at: The same time, but kept while the job is paused.
        pending_first_run_at: The `first_run_at` option, until that run fires.
        last_scheduled_at: The last occurrence that fired. Manual runs do not move it.
        first_run_at: When the job first ran.
        system_id: Identifies this installation of the schema.
    """

    id: int
    name: str
    channel: str
    payload: str | None
    schedule: str
    timezone: str
    state: JobState
    paused: bool
    next_run_at: datetime | None
    next_scheduled_at: datetime | None
    pending_first_run_at: datetime | None
    last_scheduled_at: datetime | None
    last_run_at: datetime | None
    last_outcome: Outcome | None
    run_count: int
    success_count: int
    created_at: datetime
    first_run_at: datetime | None
    expire_at: datetime | None
    run_as: str | None
    timeout_seconds: int | None
    detached: bool
    overlap: Overlap
    missed: Missed
    max_retries: int | None
    keep_last: int | None
    jitter_seconds: int | None
    on_failure: str | None
    metadata: dict[str, Any] = attrs.field(hash=False)
    schema_version: int | None
    source: str | None
    system_id: int

    def json(self) -> Any:
        """The payload, read as JSON. None if there is no payload."""
        return None if self.payload is None else json.loads(self.payload)

    def parse_schedule(self) -> Schedule:
        """The spec as a `relay_schedule` value, in the job's zone."""
        return parse(self.schedule, timezone=self.timezone)

    def definition(self) -> JobDefinition:
        """The arguments with which `schedule_job` would leave the job as it is."""
        special = {"first_run_at": self.pending_first_run_at, "keep_pause": True}
        names = JobDefinition.__annotations__.keys() - special.keys()
        return cast(JobDefinition, {name: getattr(self, name) for name in sorted(names)} | special)


@attrs.frozen(kw_only=True)
class LogEntry(Result):
    """What became of a run or a job: one row of `pgrelay.log`.

    Attributes:
        queue_id: The id of the job, or of the event or one-shot.
        due_at: `scheduled_at` plus jitter; for a manual run, when it was asked for.
        result: The command tag and warnings, or what a handler returned.
        artifact: Whether `result` names something that is kept outside the database.
        payload: Kept for an event or one-shot that did not succeed.
    """

    id: int
    queue_id: int
    run_id: int | None
    job: str | None
    channel: str
    outcome: Outcome
    scheduled_at: datetime | None
    due_at: datetime | None
    started_at: datetime | None
    finished_at: datetime
    attempt: int | None
    manual: bool
    processor: str | None
    error: str | None
    sqlstate: str | None
    result: Any = attrs.field(hash=False)
    artifact: bool
    payload: str | None

    @property
    def subject(self) -> str:
        """The job's name or, for an event or one-shot, the channel's."""
        return self.job or self.channel

    @property
    def duration(self) -> timedelta | None:
        """How long the run took, if it started."""
        return self.finished_at - self.started_at if self.started_at else None

    @property
    def lateness(self) -> timedelta | None:
        """How long after it was due the run started."""
        due = self.due_at or self.scheduled_at
        return self.started_at - due if self.started_at and due else None


@attrs.frozen(kw_only=True)
class JobCounts(Result):
    """How many jobs there are, in all and under three of the listing's filters."""

    total: int
    running: int
    failing: int
    paused: int


@attrs.frozen(kw_only=True)
class RunInfo(Result):
    """A run that is waiting or running. `pid` is its PostgreSQL backend's."""

    id: int
    queue_id: int
    job: str | None
    channel: str
    state: Literal["waiting", "running", "retrying"]
    scheduled_at: datetime
    run_at: datetime
    started_at: datetime | None
    attempt: int
    manual: bool
    processor: str | None
    pid: int | None
    progress: str | None


@attrs.frozen(kw_only=True)
class Channel(Result):
    """A channel's settings and load. `backlog` counts due runs, up to 100,000."""

    name: str
    lane: Literal["adhoc", "action", "handler"]
    action: str | None
    enabled: bool
    max_retries: int
    concurrency_mode: ConcurrencyMode
    timeout_seconds: int
    node: str | None
    public: bool
    keep_log: bool
    processors: int
    running: int
    backlog: int
    oldest_due_at: datetime | None
    artifact_count: int


@attrs.frozen(kw_only=True)
class ProcessorInfo(Result):
    """A member of the fleet."""

    id: str
    state: Literal["running", "draining", "lost"]
    alive: bool
    host: str
    pid: int
    node: str | None
    workers: int
    handlers: tuple[str, ...]
    version: str
    started_at: datetime
    heartbeat_at: datetime
    running: int


@attrs.frozen(kw_only=True)
class Cancellation(Result):
    """What `unschedule_job` or `cancel` did. `skipped` means that nothing changed."""

    channel: str | None
    outcome: Literal["cancelled", "skipped"]
    log_id: int | None


@attrs.frozen(kw_only=True)
class Check(Result):
    """One finding of `status`."""

    name: str
    ok: bool
    detail: str


@attrs.frozen(kw_only=True)
class Option(Result):
    """A setting of the whole fleet."""

    name: str
    value: str | None


@attrs.frozen(kw_only=True)
class Access(Result):
    """What the connected role may do. `channels` is None if it may manage them all."""

    role_name: str
    manages: bool
    channels: tuple[str, ...] | None


def _json_value(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    return list(value) if isinstance(value, tuple) else value


@functools.cache
def _readers(cls: type) -> dict[str, Callable[[Any], Any] | None]:
    """For each field, what turns its JSON value into its type."""

    def reader(annotation: Any) -> Callable[[Any], Any] | None:
        kinds = {get_origin(kind) or kind for kind in (annotation, *get_args(annotation))}
        if datetime in kinds:
            return lambda text: datetime.fromisoformat(text).astimezone(UTC)
        return tuple if tuple in kinds else None

    return {field.name: reader(field.type) for field in attrs.fields(cls)}

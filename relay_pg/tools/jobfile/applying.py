"""Brings the database into line with a job file, in one transaction.

The database decides how a value is stored, so a change is found by making it and reading the
result back. A job that plainly matches its entry is never locked or written.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, cast

import attrs
import psycopg

from relay_pg.client import Relay
from relay_pg.errors import AlreadyExistsError, NotFoundError, RelayError
from relay_pg.install import check_schema
from relay_pg.models import ADHOC, Channel, Job, JobDefinition
from relay_pg.tools.jobfile.reading import CHANNEL_KEYS, JOB_KEYS, JobFile, Settings, as_json, shown

Action = Literal["create", "change", "remove", "unchanged", "unlisted", "expired"]

_SQL = {path.stem: path.read_bytes() for path in Path(__file__).parent.glob("*.sql")}

# What a setting goes back to when its key leaves the file. An empty text removes one.
_CHANNEL_DEFAULTS = {
    "action": "",
    "concurrency_mode": "parallel",
    "node": "",
    "max_retries": 0,
    "timeout_seconds": 300,
    "keep_log": False,
}


@attrs.frozen
class Change:
    """What `apply` does with one channel or job.

    Attributes:
        action: `unlisted` is a job that `prune` would remove. `expired` is one that is not
            created, because its `expire_at` has passed.
        fields: For a `change`, the old and new value of each setting that differs.
    """

    kind: Literal["channel", "job"]
    name: str
    action: Action
    fields: dict[str, tuple[Any, Any]] = attrs.field(factory=dict)

    def to_json(self) -> dict[str, Any]:
        """The change as a dict."""
        fields = {key: {"old": old, "new": new} for key, (old, new) in self.fields.items()}
        return attrs.asdict(self, recurse=False) | {"fields": fields}


def apply(
    conn: psycopg.Connection[Any],
    file: JobFile,
    *,
    prune: bool = False,
    adopt: bool = False,
    dry_run: bool = False,
) -> list[Change]:
    """Make all the changes or none, and return them.

    Args:
        conn: A connection with no transaction open.
        file: What is wanted.
        prune: Unschedule the jobs that this file made and no longer names.
        adopt: Take over jobs of the same name that something else made, rather than refuse.
        dry_run: Roll everything back.
    """
    check_schema(conn)
    relay = Relay(conn)
    with conn.transaction(force_rollback=dry_run):
        conn.execute(_SQL["lock"])
        changes = list(_apply_channels(relay, file.channels))
        before = _named(conn, file.jobs)
        for name, job in before.items():
            if job.source != file.source and not adopt:
                owner = f"source {shown(job.source)}" if job.source else "no file"
                raise AlreadyExistsError(
                    f"job {shown(name)}: name: a job of this name exists, and belongs to {owner}. "
                    "Choose another name, or pass --adopt to take it over."
                )
        kept = [job.id for job in before.values()]
        leftovers = conn.execute(_SQL["leftovers"], (file.source, kept)).fetchall()
        changes += _apply_jobs(conn, file, before)
        for (name,) in leftovers:
            if prune:
                _remove(relay, name)
            changes.append(Change("job", name, "remove" if prune else "unlisted"))
    return changes


def _apply_channels(relay: Relay, wanted: Mapping[str, Settings]) -> Iterator[Change]:
    before = _channels(relay)
    for name, settings in wanted.items():
        try:
            if (old := before.get(name.lower())) is None:
                relay.register(name, **settings)
                continue
            if not old.name.startswith(("pg_relay_", "pg_relay.")):  # Those have other defaults.
                public = bool(settings.get("action", "").strip())
                settings = _CHANNEL_DEFAULTS | {"public": public} | settings
            if any(getattr(old, key) != _stored(value) for key, value in settings.items()):
                relay.update(name, **settings)
        except RelayError as error:
            raise type(error)(f"channel {shown(name)}: {error}", error.sqlstate) from None
    after = _channels(relay)
    for name in wanted:
        if (old := before.get(name.lower())) is None:
            yield Change("channel", name, "create")
        else:
            fields = _differences(attrs.asdict(old), attrs.asdict(after[old.name]), CHANNEL_KEYS)
            yield Change("channel", name, "change" if fields else "unchanged", fields)


def _channels(relay: Relay) -> dict[str, Channel]:
    return {channel.name: channel for channel in relay.list_channels()}


def _stored(value: object) -> object:
    return value.strip() or None if isinstance(value, str) else value


def _apply_jobs(
    conn: psycopg.Connection[Any], file: JobFile, before: Mapping[str, Job]
) -> list[Change]:
    now = datetime.now(UTC)
    changes, doubtful = {}, {}
    for name, settings in file.jobs.items():
        wanted = {"name": name, **settings, "source": file.source, "keep_pause": True}
        if name in before and _plainly_matches(before[name], wanted):
            changes[name] = Change("job", name, "unchanged")
        elif name not in before and "expire_at" in wanted and wanted["expire_at"] <= now:
            changes[name] = Change("job", name, "expired")
        else:
            changes[name] = Change("job", name, "create")
            doubtful[name] = wanted
    while doubtful:  # Again if some turn out the same, so as to leave no trace on them.
        with conn.transaction() as attempt:
            _schedule(Relay(conn), doubtful.values())
            for name, job in _named(conn, doubtful.keys() & before.keys()).items():
                keys = ["name", *JOB_KEYS, "source"]
                fields = _differences(before[name].definition(), job.definition(), keys)
                changes[name] = Change("job", name, "change" if fields else "unchanged", fields)
            if same := [name for name in doubtful if changes[name].action == "unchanged"]:
                raise psycopg.Rollback(attempt)
            break
        for name in same:
            del doubtful[name]
    return list(changes.values())


def _plainly_matches(job: Job, wanted: Settings) -> bool:
    """True only if it does. A job may also match in a spelling that this does not know."""
    usual = {
        "channel": ADHOC,
        "detached": False,
        "overlap": "skip" if wanted.get("detached") else "wait",
        "missed": "once",
        "metadata": {},
    }
    wanted = usual | wanted
    if isinstance(wanted.get("payload"), dict | list):
        wanted["payload"] = json.dumps(wanted["payload"], ensure_ascii=False, default=repr)
    return not _differences(job.definition(), wanted, ["name", *JOB_KEYS, "source"])


def _differences(
    old: Mapping[str, Any], new: Mapping[str, Any], keys: Iterable[str]
) -> dict[str, tuple[Any, Any]]:
    pairs = ((key, old[key], new.get(key)) for key in keys)
    return {
        key: (was, now)
        for key, was, now in pairs
        # To Python, though not to a handler, {"on": 1} equals {"on": true}.
        if was != now or (was and key == "metadata" and as_json(was) != as_json(now))
    }


def _named(conn: psycopg.Connection[Any], names: Iterable[str]) -> dict[str, Job]:
    rows = conn.execute(_SQL["named"], (list(names),))
    return {name: Job.from_json(job) for name, job in rows}


def _schedule(relay: Relay, jobs: Iterable[Settings]) -> None:
    definitions = cast(list[JobDefinition], list(jobs))
    used = {(job.get("channel") or ADHOC).strip().lower() for job in definitions}
    with _briefly_enabled(relay, used):
        relay.schedule_jobs(definitions)


@contextmanager
def _briefly_enabled(relay: Relay, channels: set[str]) -> Iterator[None]:
    """A disabled channel takes no jobs, but must not block a deploy. Nobody else sees this."""
    disabled = [c.name for c in relay.list_channels() if not c.enabled and c.name in channels]
    for name in disabled:
        relay.enable(name)
    yield
    for name in disabled:
        relay.disable(name)


def _remove(relay: Relay, name: str) -> None:
    if relay.unschedule_job(name).outcome == "skipped":
        with suppress(NotFoundError):  # Somebody else has removed it.
            relay.pause_job(name)  # Unlike unschedule_job, this waits for the job's lock.
            relay.unschedule_job(name)

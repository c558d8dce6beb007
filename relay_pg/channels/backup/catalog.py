"""The record of backups, which is the log of their channel."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Self

import attrs

from relay_pg.channels.backup.options import BackupOptions
from relay_pg.client import Relay
from relay_pg.errors import InvalidInputError, NotFoundError
from relay_pg.models import LogEntry, Outcome, Result, RunInfo

CHANNEL = "pg_relay.backup"


@attrs.frozen(kw_only=True)
class Artifact(Result):
    """A complete dump. This is the run's `result`, and the `backup.json` beside the dump.

    Attributes:
        name: Its folder in `directory`.
        file: The dump in that folder.
        size: In bytes.
        sha256: Of the dump; for format directory, of what `sha256sum *` prints in it.
        options: The payload, as `BackupOptions.to_dict` gives it.
        started_at: When `pg_dump` started, which is the moment that the dump shows.
        dbname: What the server calls the database.
        server_version: The major version of the server.
        pg_dump_version: The major version of `pg_dump`.
        host: Where it was written.
        directory: That host's `RELAY_PG_BACKUP_DIR`.
        warnings: What `pg_dump` had to say.
    """

    name: str
    file: str
    size: int
    sha256: str
    options: dict[str, Any] = attrs.field(hash=False)
    started_at: datetime
    dbname: str
    server_version: int
    pg_dump_version: int
    host: str
    directory: str
    warnings: str | None = None


@attrs.frozen(kw_only=True)
class Backup(Result):
    """One attempt at a backup.

    Attributes:
        id: The id of its log entry.
        job: The schedule that made it, which may since have been removed.
        manual: Whether it was asked for by hand, so that retention leaves it alone.
        state: `ok` for a complete backup, else the log's outcome.
        database: The payload's name for it. None for a scheduled run that failed.
        size: In bytes.
        path: The dump's place on `host`.
    """

    id: int
    job: str | None
    manual: bool
    state: Outcome
    database: str | None
    format: str | None
    size: int | None
    sha256: str | None
    host: str | None
    path: str | None
    started_at: datetime | None
    finished_at: datetime
    error: str | None
    artifact: Artifact | None

    @property
    def duration(self) -> timedelta | None:
        """How long it took, if it started."""
        return self.finished_at - self.started_at if self.started_at else None

    @classmethod
    def from_entry(cls, entry: LogEntry) -> Self:
        """Read a log entry of the backup channel."""
        made = Artifact.from_json(entry.result) if entry.artifact else None
        options = None
        with suppress(InvalidInputError):
            options = (
                BackupOptions(**made.options) if made else BackupOptions.from_payload(entry.payload)
            )
        return cls(
            id=entry.id,
            job=entry.job,
            manual=entry.manual or entry.job is None,
            state=entry.outcome,
            database=options.database if options else None,
            format=options.format if options else None,
            size=made.size if made else None,
            sha256=made.sha256 if made else None,
            host=made.host if made else None,
            path=f"{made.directory}/{made.name}/{made.file}" if made else None,
            started_at=entry.started_at,
            finished_at=entry.finished_at,
            error=entry.error,
            artifact=made,
        )

    def to_json(self) -> dict[str, Any]:
        """The fields as a dict that `json.dumps` takes."""
        made = self.artifact.to_json() if self.artifact else None
        return super().to_json() | {"artifact": made}


def list_backups(
    relay: Relay, job: str | None = None, *, before: int | None = None, limit: int = 20
) -> list[Backup]:
    """Finished backups, failed ones too, newest first: all of them, or one schedule's.

    For the next page, pass the last `id` as `before`.
    """
    found: list[Backup] = []
    while True:
        if job is None:
            page = relay.list_log(channel=CHANNEL, before=before, limit=limit)
        else:
            page = relay.job_history(job, limit, before=before)
        found += [Backup.from_entry(entry) for entry in page if _is_attempt(entry)]
        if len(found) >= limit or len(page) < limit:
            return found[:limit]
        before = page[-1].id


def get_backup(relay: Relay, id: int) -> Backup:
    """The backup with that id. Raises `NotFoundError`."""
    if 0 < id < 2**63 - 1:
        for backup in list_backups(relay, before=id + 1, limit=1):
            if backup.id == id:
                return backup
    raise NotFoundError(f"There is no backup {id}. See the backups with `relay-pg backup list`.")


def running_backups(relay: Relay) -> list[RunInfo]:
    """The backups that are running or waiting."""
    return relay.list_runs(channel=CHANNEL)


def backup_count(relay: Relay) -> int:
    """How many backups have ever succeeded. Pruning and unscheduling do not lower it."""
    return sum(each.artifact_count for each in relay.list_channels() if each.name == CHANNEL)


def _is_attempt(entry: LogEntry) -> bool:
    """The log also tells of schedules that ended and of occurrences that were dropped."""
    return entry.channel == CHANNEL and entry.started_at is not None


def size_text(size: int) -> str:
    """A number of bytes as people read it, such as `1.2 MB`."""
    from rich.filesize import decimal

    return decimal(size)

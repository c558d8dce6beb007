# mypy: disable-error-code="empty-body"
"""Every operation of `Relay` and `AsyncRelay`, declared once.

Each is the function of the same name in schema `pgrelay`, which holds all the rules.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal

from relay_pg.calls import operation
from relay_pg.models import (
    Access,
    Cancellation,
    Channel,
    Check,
    ConcurrencyMode,
    Job,
    JobCounts,
    JobDefinition,
    JobState,
    LogEntry,
    Missed,
    Option,
    Outcome,
    Overlap,
    Payload,
    ProcessorInfo,
    RunInfo,
)
from relay_schedule import Schedule


class Operations:
    """The methods that `Relay` and `AsyncRelay` share. On `AsyncRelay`, await them."""

    # Jobs

    @operation
    def schedule_job(
        self,
        name: str,
        schedule: str | Schedule,
        payload: Payload | None = None,
        channel: str | None = None,
        *,
        first_run_at: datetime | None = None,
        expire_at: datetime | None = None,
        run_as: str | None = None,
        timeout_seconds: int | None = None,
        detached: bool = False,
        timezone: str | None = None,
        overlap: Overlap | None = None,
        missed: Missed | None = None,
        max_retries: int | None = None,
        keep_last: int | None = None,
        jitter_seconds: int | None = None,
        on_failure: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        schema_version: int | None = None,
        source: str | None = None,
        keep_pause: bool = False,
    ) -> int:
        """Create a job, or replace the one of that name, and return its id.

        Replacing keeps the id and the history, resumes the job, and resets every option that is
        left out.

        Args:
            name: The job's identity. Letter case does not matter.
            schedule: A spec in any form, or a `relay_schedule` value.
            payload: The SQL to run or, with `channel`, what its action or handler receives.
            channel: Where runs go. By default the payload is run as SQL.
            first_run_at: Replaces the first occurrence. A past time gives one run at once.
            expire_at: Nothing starts at or after this time.
            run_as: The role that runs the SQL. Ad-hoc jobs only.
            timeout_seconds: The limit for one run. The default is the channel's.
            detached: Run beside the workers, for long maintenance. Ad-hoc jobs only.
            timezone: The IANA zone of the spec. The default is UTC.
            overlap: What to do when an earlier run is unfinished. The default is `wait`.
            missed: What to do with occurrences that passed. The default is `once`.
            max_retries: How often to retry a failed run. The default is the channel's.
            keep_last: Keep only this many successful scheduled runs in the history.
            jitter_seconds: Delay each run by a stable amount below this bound.
            on_failure: A channel that gets an event when a run fails for good.
            metadata: Stored with the job and handed to handlers.
            schema_version: The version of the payload's format, handed to handlers.
            source: A label for what created the job, to filter listings by.
            keep_pause: If the job that is replaced is paused, leave it paused.
        """

    @operation
    def schedule_jobs(self, jobs: Iterable[JobDefinition]) -> list[int]:
        """Schedule all the jobs or none, in one round trip. The ids are in the same order."""

    @operation
    def unschedule_job(self, name: str) -> Cancellation:
        """Remove a job and keep its history. An unknown or locked job is `skipped`."""

    @operation
    def pause_job(self, name: str) -> None:
        """Stop firing a job, and withdraw its scheduled runs that have not started."""

    @operation
    def resume_job(self, name: str) -> None:
        """Fire a paused job again, counting from now."""

    @operation
    def run_job_now(self, name: str, scheduled_at: datetime | None = None) -> int:
        """Queue an extra run, or replay the occurrence `scheduled_at`. Returns the run's id."""

    @operation
    def get_job(self, name: str) -> Job | None:
        """The job of that name, or None."""

    @operation
    def list_scheduled_jobs(
        self,
        *,
        search: str | None = None,
        channel: str | None = None,
        state: JobState | None = None,
        failing: bool | None = None,
        source: str | None = None,
        after: str | None = None,
        before: str | None = None,
        limit: int | None = None,
    ) -> list[Job]:
        """Jobs by name. `search` is part of a name; `after` and `before` are names to page from."""

    @operation
    def count_jobs(self) -> JobCounts:
        """How many jobs there are, and how many are running, failing and paused."""

    # Work that runs once

    @operation
    def notify(
        self,
        channel: str,
        payload: Payload | None = None,
        *,
        run_at: datetime | None = None,
        expire_at: datetime | None = None,
    ) -> int:
        """Send one event to a channel and return its id."""

    @operation
    def notify_many(
        self,
        channel: str,
        payloads: Iterable[Payload | None],
        *,
        run_at: datetime | None = None,
        expire_at: datetime | None = None,
    ) -> list[int]:
        """Send an event for each payload, or none, in one round trip. The ids are in order."""

    @operation
    def run_sql(
        self,
        sql: str,
        *,
        run_at: datetime | None = None,
        expire_at: datetime | None = None,
        run_as: str | None = None,
        timeout_seconds: int | None = None,
        detached: bool = False,
    ) -> int:
        """Have a Processor run SQL once, and return the run's id."""

    @operation
    def cancel(self, id: int) -> Cancellation:
        """Withdraw a job, or a run that has not started."""

    # Runs and history

    @operation
    def list_runs(
        self, *, channel: str | None = None, job: str | None = None, limit: int | None = None
    ) -> list[RunInfo]:
        """Running work, then waiting work in the order it is due."""

    @operation
    def stop_run(self, id: int) -> Literal["cancelled", "stopping", "skipped"]:
        """Withdraw a waiting run, or ask its Processor to stop a running one."""

    @operation
    def job_history(
        self, name: str, limit: int | None = 20, *, before: int | None = None
    ) -> list[LogEntry]:
        """A job's log, newest first. `before` is the last id of the page before."""

    @operation
    def list_log(
        self,
        queue_id: int | None = None,
        *,
        channel: str | None = None,
        outcome: Outcome | None = None,
        before: int | None = None,
        limit: int | None = 20,
    ) -> list[LogEntry]:
        """The log, newest first: all of it, or that of one job, event or one-shot."""

    @operation
    def recent_runs(self, job_ids: Iterable[int], limit: int | None = 20) -> list[LogEntry]:
        """The newest log entries of each of several jobs."""

    @operation
    def purge(self, hours: int = 168, *, limit: int | None = None) -> int:
        """Delete log entries older than `hours`, and return how many."""

    @operation
    def purge_queue(self, hours: int = 24) -> int:
        """Delete jobs and one-shots that ended over `hours` ago, and return how many."""

    # Channels

    @operation
    def register(
        self,
        channel: str,
        action: str | None = None,
        *,
        max_retries: int | None = None,
        concurrency_mode: ConcurrencyMode | None = None,
        timeout_seconds: int | None = None,
        node: str | None = None,
        public: bool | None = None,
        keep_log: bool | None = None,
    ) -> None:
        """Create a channel.

        Args:
            channel: Its name. Letter case does not matter.
            action: SQL that gets each payload as `$1`. Without it, a Python handler runs.
            max_retries: How often to retry a failed run. The default is 0.
            concurrency_mode: `channel` runs one at a time over the whole fleet.
            timeout_seconds: The limit for one run. The default is 300, and 0 is no limit.
            node: Run only on Processors started with this node name.
            public: Whether any role may notify it. The default is true if it has an action.
            keep_log: Whether purging by age spares its log entries.
        """

    @operation
    def update(
        self,
        channel: str,
        action: str | None = None,
        *,
        max_retries: int | None = None,
        concurrency_mode: ConcurrencyMode | None = None,
        timeout_seconds: int | None = None,
        node: str | None = None,
        public: bool | None = None,
        keep_log: bool | None = None,
    ) -> None:
        """Change a channel. None keeps a setting; an empty `action` or `node` removes it."""

    @operation
    def unregister(self, channel: str) -> None:
        """Remove a channel that no job uses."""

    @operation
    def enable(self, channel: str) -> None:
        """Let a disabled channel run again."""

    @operation
    def disable(self, channel: str) -> None:
        """Start no more runs on a channel, and refuse new work for it."""

    @operation
    def list_channels(self) -> list[Channel]:
        """Channels by name."""

    # The fleet

    @operation
    def status(self) -> list[Check]:
        """Health checks. One that is not `ok` says what is wrong."""

    @operation
    def list_processors(self) -> list[ProcessorInfo]:
        """Processors, oldest first."""

    @operation
    def set_option(self, name: str, value: str | int | None) -> None:
        """Change a setting of the fleet. Running Processors pick it up."""

    @operation
    def list_options(self) -> list[Option]:
        """The settings of the fleet."""

    # Access

    @operation
    def grant_user(self, role: str, channels: Iterable[str] | None = None) -> None:
        """Let a role manage everything, or only these channels and their jobs."""

    @operation
    def grant_reader(self, role: str) -> None:
        """Let a role read everything and change nothing."""

    @operation
    def revoke_user(self, role: str) -> None:
        """Take back what `grant_user` or `grant_reader` gave."""

    @operation
    def get_access(self) -> Access:
        """What the connected role may do."""

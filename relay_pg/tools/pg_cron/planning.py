"""Decides what becomes of each pg_cron job. It leaves both databases as they are."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Literal

import attrs

from relay_pg.client import Relay
from relay_pg.errors import ConnectionFailedError, NotFoundError, RelayError
from relay_pg.install import check_schema
from relay_pg.models import Job, JobDefinition
from relay_pg.tools.pg_cron.schedules import NoEquivalentError, translate
from relay_pg.tools.pg_cron.source import CronJob, Source

SOURCE = "pg_cron"
_ID = "pg_cron_jobid"
_LOCAL_HOSTS = ("", "localhost", "127.0.0.1", "::1")
# Settings that change what a statement means, and not only how it runs.
_MEANINGFUL = ("search_path=", "role=", "timezone=", "datestyle=", "intervalstyle=")
_STEERS_PG_CRON = re.compile(r'\bcron"?\s*\.\s*"?(schedule|unschedule|alter_job)', re.IGNORECASE)

Outcome = Literal["paused", "cut over", "already here", "left", "elsewhere"]


@attrs.frozen
class Move:
    """What becomes of one job. A job is `left` for a reason, or `elsewhere` in another database.

    Attributes:
        definition: For a job that is `paused` or `cut over`.
        remarks: Why it is left, or else what its owner should know.
    """

    job: CronJob
    name: str
    outcome: Outcome
    remarks: tuple[str, ...] = ()
    definition: JobDefinition | None = None


@attrs.frozen
class Plan:
    """`max_detached` is the new value of option `exec_max_detached`, if it must rise."""

    source: Source
    moves: list[Move]
    max_detached: int | None


def plan(
    source: Source,
    *,
    cutover: bool = False,
    roles: Mapping[str, str] | None = None,
    only: Collection[int] = (),
    accept_differences: bool = False,
) -> Plan:
    """Plan the move.

    Args:
        source: Where the jobs are.
        cutover: Switch active jobs off there and on here. Otherwise all arrive paused.
        roles: For a role that jobs have there, the one that they get here.
        only: The ids of the jobs to move. The default is all.
        accept_differences: Also move jobs that would behave a little differently here.
    """
    check_schema(source.target)
    for unknown in sorted({*only} - {job.id for job in source.jobs}):
        raise NotFoundError(f"--job: pg_cron has no job {unknown}. Give a jobid from cron.job.")
    for stranger in sorted((roles or {}).keys() - {job.role for job in source.jobs}):
        raise NotFoundError(f"--role: no pg_cron job belongs to {stranger!r}. Check the name.")
    planner = _Planner(source, cutover, roles or {}, accept_differences)
    moves = [planner.move(job) for job in source.jobs if not only or job.id in only]

    # pg_cron starts every due job at once. Here a job waits for one of a Processor's slots.
    definitions = [move.definition for move in moves if move.definition]
    needed = len({*planner.imported, *(move.job.id for move in moves if move.definition)})
    options = {option.name: option.value for option in planner.relay.list_options()}
    present = int(options["exec_max_detached"] or 0)
    slots = min(needed, source.throttle or int(source.settings["max_connections"]) // 2, 1000)
    for definition in definitions:
        # pg_cron makes up for no downtime, but does run a job that had to wait for a slot.
        definition["missed"] = "skip" if max(slots, present) >= needed else "once"
    return Plan(source, moves, slots if definitions and slots > present else None)


class _Planner:
    def __init__(
        self, source: Source, cutover: bool, roles: Mapping[str, str], accept: bool
    ) -> None:
        self._source, self._cutover, self._roles, self._accept = source, cutover, roles, accept
        self.relay = Relay(source.target)
        self.imported: dict[int, Job] = {
            job.metadata[_ID]: job
            for job in self.relay.list_scheduled_jobs(source=SOURCE)
            if isinstance(job.metadata, dict) and _ID in job.metadata
        }
        here = (job for job in source.jobs if job.database == source.database)
        self._names = Counter(_plain_name(job).lower() for job in here)

    def move(self, job: CronJob) -> Move:
        name = _plain_name(job)
        if job.database != self._source.database:
            how = "Import again with a DSN for that database."
            return Move(job, name, "elsewhere", (f"It runs in database {job.database}. {how}",))
        active = job.active and self._source.settings.get("cron.launch_active_jobs") != "off"
        if earlier := self.imported.get(job.id):
            name = earlier.name
            if not active:
                return Move(job, name, "already here")
            if not earlier.paused and not self._cutover:
                both = "It is on both here and in pg_cron. Pause it here, or use --cutover."
                return Move(job, name, "already here", (both,))
        elif self._names[name.lower()] > 1:
            name = f"{name}-{job.id}"
            while name.lower() in self._names:
                name += f"-{job.id}"
        try:
            definition, notes = self._define(job, name)
            self._try(job, definition, is_new=not earlier)
        except NoEquivalentError as reason:
            return Move(job, name, "left", (str(reason),))
        if not active:
            notes.append("It is switched off in pg_cron, so a cutover leaves it paused.")
        outcome: Outcome = "cut over" if active and self._cutover else "paused"
        return Move(job, name, outcome, tuple(notes), definition)

    def _define(self, job: CronJob, name: str) -> tuple[JobDefinition, list[str]]:
        settings = self._source.settings
        is_local = job.host in (*_LOCAL_HOSTS, settings.get("cron.host")) or job.host[0] in "/@"
        if settings.get("cron.use_background_workers") != "on" and not (
            is_local and job.port == int(settings["port"])
        ):
            raise NoEquivalentError(
                f"It runs on another server, {job.host} port {job.port}. Schedule it there."
            )
        spec, notes, differs_at = translate(job.schedule, self._source.dialect)
        differences = []
        if differs_at:
            differences.append(
                f"A clock change moves its run of {differs_at:%Y-%m-%d}: pg_cron may then fire "
                "twice or not at all, and here it fires once."
            )
        if _STEERS_PG_CRON.search(job.command):
            differences.append("Its SQL changes pg_cron's jobs, which does not reach jobs here.")
        remarks = list(notes)
        for setting in job.role_settings:
            name_only = setting.partition("=")[0]  # A custom setting may hold a secret.
            (differences if setting.lower().startswith(_MEANINGFUL) else remarks).append(
                f"Role {job.role} logs in with its own {name_only}, and a job here gets that of "
                "role pgrelay. To keep it, set it for pgrelay too."
            )
        if differences and not self._accept:
            raise NoEquivalentError(
                f"{' '.join(differences)} Pass --accept-differences to move it as it is."
            )
        role = self._roles.get(job.role, job.role)
        definition: JobDefinition = {
            "name": name,
            "schedule": spec,
            "payload": job.command,
            "timezone": self._source.dialect.timezone,
            "run_as": None if role == "pgrelay" else role,
            "detached": True,  # The one kind of job that has no timeout.
            "metadata": {_ID: job.id},
            "source": SOURCE,
        }
        return definition, differences + remarks

    def _try(self, job: CronJob, definition: JobDefinition, *, is_new: bool) -> None:
        """Let the database judge the job, and take it back."""
        if is_new and self.relay.get_job(definition["name"]):
            raise NoEquivalentError(
                "A job of its name is here, and no import made it. Rename one of them."
            )
        try:
            with self._source.target.transaction(force_rollback=True):
                self.relay.schedule_job(**definition)
        except ConnectionFailedError:
            raise
        except RelayError as error:
            reason = str(error)
            if reason.startswith("run_as: "):
                reason = f"{reason[8:]} To use another role, pass --role {job.role}=ROLE."
            raise NoEquivalentError(reason) from None


def _plain_name(job: CronJob) -> str:
    return (job.name or "").strip() or f"pg_cron-{job.id}"

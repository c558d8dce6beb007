"""Commands that create, change and list jobs."""

from datetime import UTC, datetime
from typing import Any, get_args

import click

from relay_pg.cli.options import Database, choice, database_options, json_option
from relay_pg.cli.output import cell, print_json, print_table
from relay_pg.cli.times import read_time
from relay_pg.client import Relay
from relay_pg.errors import NotFoundError, StateError
from relay_pg.exact_json import read_metadata
from relay_pg.models import Job, JobState, Missed, Overlap
from relay_schedule import parse
from relay_schedule.zones import load_zone, zone_names


@click.command()
@click.argument("name")
@click.argument("spec")
@click.argument("payload", required=False)
@click.option("--channel", metavar="NAME", help="Send PAYLOAD to this channel; do not run it.")
@click.option("--timezone", metavar="ZONE", help="The IANA zone of SPEC and TIME. Default: UTC.")
@click.option("--first-run-at", metavar="TIME", help="Replace the first occurrence.")
@click.option("--expire-at", metavar="TIME", help="Start nothing from this time on.")
@click.option("--run-as", metavar="ROLE", help="Run the SQL as this role.")
@click.option(
    "--timeout-seconds", "--timeout", type=int, help="The limit for a run. Default: the channel's."
)
@click.option("--detached", is_flag=True, help="Run beside the workers, for long maintenance.")
@click.option(
    "--overlap", type=choice(get_args(Overlap)), help="If a run is unfinished. Default: wait."
)
@click.option(
    "--missed", type=choice(get_args(Missed)), help="For occurrences that passed. Default: once."
)
@click.option("--max-retries", type=int, help="Retry a failed run. Default: the channel's.")
@click.option("--keep-last", type=int, help="Keep only this many successful runs in the history.")
@click.option("--jitter-seconds", "--jitter", type=int, help="Delay runs by a stable amount.")
@click.option("--on-failure", metavar="CHANNEL", help="Send an event when a run fails for good.")
@click.option("--metadata", metavar="JSON", help="Stored with the job and handed to handlers.")
@click.option("--schema-version", type=int, help="The version of the payload's format.")
@click.option("--source", metavar="LABEL", help="What created the job, to filter listings by.")
@click.option("--keep-pause", is_flag=True, help="If the job is paused, leave it paused.")
@json_option
@database_options
def schedule(database: Database, name: str, spec: str, as_json: bool, **options: Any) -> None:
    """Create a job, or replace the one of that name.

    SPEC is cron, seconds cron, an interval or a calendar value. PAYLOAD is the SQL to run. TIME is
    `now` or ISO 8601. Replacing a job resumes it, and resets the options that you leave out.

    \b
      relay-pg schedule report '0 3 * * *' 'CALL report()' --timezone Europe/Berlin
      relay-pg schedule warm '90 minutes' eu-region --channel cache
    """
    zone = parse(spec, timezone=options["timezone"]).timezone
    for option in ("first_run_at", "expire_at"):
        if options[option] is not None:
            options[option] = read_time(option, options[option], zone)
    if options["metadata"] is not None:
        options["metadata"] = read_metadata(options["metadata"])
    conn = database.connect()
    with conn.transaction():  # Read it back before a Processor can change it.
        Relay(conn).schedule_job(name, spec, **options)
        job = require_job(Relay(conn), name)
    if as_json:
        print_json(job)
    else:
        description = job.parse_schedule().describe().removesuffix(".")
        click.echo(f"Scheduled {cell(job.name)} (job {job.id}): {description}.")
    if job.expire_at and job.expire_at <= datetime.now(UTC):
        click.echo("Its --expire-at has passed, so it ends without running.", err=True)


@click.command()
@click.argument("name")
@database_options
def unschedule(database: Database, name: str) -> None:
    """Remove a job and keep its history."""
    relay = database.relay()
    if relay.unschedule_job(name).outcome == "skipped":
        job = require_job(relay, name)
        raise StateError(f"Another transaction is changing {job.name}. Try again when it ends.")
    click.echo(f"Unscheduled {cell(name)}.")


@click.command()
@click.argument("name")
@database_options
def pause(database: Database, name: str) -> None:
    """Stop firing a job until it is resumed."""
    database.relay().pause_job(name)
    click.echo(f"Paused {cell(name)}.")


@click.command()
@click.argument("name")
@database_options
def resume(database: Database, name: str) -> None:
    """Fire a paused job again, counting from now."""
    database.relay().resume_job(name)
    click.echo(f"Resumed {cell(name)}.")


@click.command("run-now")
@click.argument("name")
@click.option(
    "--scheduled-at", metavar="TIME", help="Replay this occurrence: ISO 8601, in the job's zone."
)
@database_options
def run_now(database: Database, name: str, scheduled_at: str | None) -> None:
    """Queue an extra run of a job, even a paused one."""
    relay = database.relay()
    job = require_job(relay, name)
    at = None if scheduled_at is None else read_time("scheduled_at", scheduled_at, job.timezone)
    run_id = relay.run_job_now(name, at)
    click.echo(f"Queued run {run_id} of {cell(job.name)}.")


@click.command()
@click.argument("name", required=False)
@click.option("--search", metavar="TEXT", help="Only jobs with this in their name.")
@click.option("--channel", metavar="NAME", help="Only this channel's jobs.")
@click.option("--state", type=choice(get_args(JobState)), metavar="STATE", help="Such as paused.")
@click.option("--failing", is_flag=True, default=None, help="Only jobs whose last run failed.")
@click.option("--source", metavar="LABEL", help="Only jobs with this source.")
@click.option("--after", metavar="NAME", help="Start after this job, for the next page.")
@click.option("-n", "--limit", type=int, help="At most this many jobs.")
@json_option
@database_options
def jobs(database: Database, name: str | None, as_json: bool, **filters: Any) -> None:
    """List jobs, or show everything about one."""
    relay = database.relay()
    found = relay.list_scheduled_jobs(**filters) if name is None else require_job(relay, name)
    if as_json:
        print_json(found)
    elif isinstance(found, Job):
        fields = [(field, getattr(found, field)) for field in found.to_json()]
        print_table(["Field", "Value"], fields)
    else:
        filtered = any(value is not None for value in filters.values())
        print_table(
            ["Name", "Schedule", "Zone", "State", "Next run", "Last outcome", "Runs"],
            map(_row, found),
            empty="No job matches." if filtered else "No jobs. Add one with `relay-pg schedule`.",
        )


def require_job(relay: Relay, name: str) -> Job:
    """The job of that name, or an error for the user."""
    if job := relay.get_job(name):
        return job
    raise NotFoundError(f'name: there is no job "{cell(name)}". See the jobs with `relay-pg jobs`.')


def _row(job: Job) -> list[object]:
    next_run = job.next_run_at
    if next_run and job.timezone.lower() in zone_names():  # Our tzdata may be the older one.
        next_run = next_run.astimezone(load_zone(job.timezone))
    return [
        job.name, job.schedule, job.timezone, job.state, next_run, job.last_outcome, job.run_count
    ]  # fmt: skip

"""Commands that show what has run, what is running and what is wrong."""

import sys
from typing import Any

import click

from relay_pg.cli.options import Database, database_options, json_option
from relay_pg.cli.output import print_results
from relay_pg.errors import NotFoundError


@click.command()
@click.argument("name", required=False)
@click.option("-n", "--limit", default=20, show_default=True, help="At most this many entries.")
@click.option("--before", type=int, metavar="ID", help="Start below this entry, for the next page.")
@json_option
@database_options
def history(database: Database, name: str | None, as_json: bool, **page: Any) -> None:
    """Show the log of one job or of all, newest first."""
    relay = database.relay()
    entries = relay.list_log(**page) if name is None else relay.job_history(name, **page)
    columns = {
        "ID": "id",
        **({"Job or channel": "subject"} if name is None else {"Scheduled": "scheduled_at"}),
        "Logged": "finished_at",
        "Outcome": "outcome",
        "Late": "lateness",
        "Took": "duration",
        "Error": "error",
    }
    print_results(entries, columns, as_json, empty="Nothing has been logged.")


@click.command()
@json_option
@database_options
def status(database: Database, as_json: bool) -> None:
    """Check the fleet. Exits with 1 if something is wrong."""
    checks = database.relay().status()
    print_results(checks, {"Check": "name", "OK": "ok", "Detail": "detail"}, as_json)
    if not all(check.ok for check in checks):
        sys.exit(1)


@click.command()
@click.option("--job", metavar="NAME", help="Only this job's runs.")
@click.option("--channel", metavar="NAME", help="Only this channel's runs.")
@click.option("-n", "--limit", default=100, show_default=True, help="At most this many runs.")
@json_option
@database_options
def runs(database: Database, as_json: bool, **filters: Any) -> None:
    """List running work, then waiting work."""
    columns = {
        "ID": "id",
        "Job": "job",
        "Channel": "channel",
        "State": "state",
        "Due": "run_at",
        "Started": "started_at",
        "Attempt": "attempt",
        "Processor": "processor",
        "Backend": "pid",
    }
    found = database.relay().list_runs(**filters)
    print_results(found, columns, as_json, empty="Nothing is running or waiting.")


@click.command("stop-run")
@click.argument("run_id", metavar="ID", type=int)
@database_options
def stop_run(database: Database, run_id: int) -> None:
    """Stop a running run, or withdraw a waiting one."""
    match database.relay().stop_run(run_id):
        case "cancelled":
            click.echo(f"Withdrew run {run_id}.")
        case "stopping":
            click.echo(f"Asked the Processor to stop run {run_id}.")
        case "skipped":
            raise NotFoundError(
                f"Run {run_id} is not running or waiting. See those that are with `relay-pg runs`."
            )


@click.command()
@json_option
@database_options
def channels(database: Database, as_json: bool) -> None:
    """List channels and their backlogs."""
    columns = {
        "Name": "name",
        "Lane": "lane",
        "Enabled": "enabled",
        "Node": "node",
        "Processors": "processors",
        "Running": "running",
        "Backlog": "backlog",
        "Action": "action",
    }
    print_results(database.relay().list_channels(), columns, as_json)

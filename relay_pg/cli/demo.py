"""`relay-pg demo`."""

import math
import os
import shlex
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import click

from relay_pg.cli.options import Database
from relay_pg.cli.output import cell, print_table
from relay_pg.cli.web import has_web_extra
from relay_pg.models import LogEntry
from relay_pg.processor import Processor
from relay_pg.tools.demo import TABLE, LogFollower, demo_jobs


@click.command()
@click.option(
    "--seconds",
    type=click.FloatRange(min=0),
    metavar="N",
    help="Stop after this long, not at Ctrl-C.",
)
@click.option("--embedded", is_flag=True, hidden=True, expose_value=False)
@click.pass_context
def demo(ctx: click.Context, seconds: float | None) -> None:
    """Watch jobs run on a private PostgreSQL.

    It needs no set-up, and touches no other database.
    """
    database = Database(ctx, embedded=True)
    click.echo("Starting a private PostgreSQL...")
    conn = database.connect()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    log = LogFollower(database.relay())
    address = _serve_page(ctx, database)  # First, or the jobs' first runs would wait for it.
    with suppress(KeyboardInterrupt), demo_jobs(conn) as jobs:
        version = conn.info.server_version // 10000
        click.echo(f"PostgreSQL {version} is up, with one job for each form of schedule:\n")
        rows = [(job.name, job.schedule, job.parse_schedule().describe()) for job in jobs]
        print_table(["Job", "Schedule", "Meaning"], rows)
        click.echo()
        if address:
            click.echo(f"Watch and change them on the Schedules page:\n  {address}\n")
        _print_invitation()
        with Processor(database.processor_dsn()) as processor:
            click.echo("A Processor is running them. Ctrl-C stops it.\n")
            deadline = time.monotonic() + (math.inf if seconds is None else seconds)
            while time.monotonic() < deadline and not processor.wait(0.1):
                for entry in log.new_entries():
                    click.echo(_line(entry))
    click.echo("\nThe demo's jobs are unscheduled. Yours are kept, and run again with:")
    click.echo(f"  {_command()} run --embedded")


def _serve_page(ctx: click.Context, database: Database) -> str | None:
    """Serve the Schedules page until the command ends, if its extra is installed."""
    if not has_web_extra():
        return None
    from relay_pg.tools.web import serve

    return ctx.with_resource(serve(database.dsn()))


def _print_invitation() -> None:
    """What the user can do while the demo runs."""
    command = _command()
    click.echo("Schedule your own from another terminal:")
    click.echo(f"  {command} schedule --embedded hello '3 seconds' 'SELECT 1'")
    click.echo(f"  {command} jobs --embedded")
    click.echo(f"  {command} psql --embedded -c 'TABLE {TABLE}'\n")


def _command() -> str:
    """How to call this program, on this database, from a terminal with nothing activated."""
    script = Path(sys.argv[0]).absolute()
    if script.name != "relay-pg":
        words = [sys.executable, "-m", "relay_pg"]
    elif shutil.which("relay-pg") == str(script) and not script.is_relative_to(sys.prefix):
        words = ["relay-pg"]
    else:
        words = [str(script)]
    if home := os.environ.get("RELAY_PG_HOME", "").strip():
        words = ["env", f"RELAY_PG_HOME={Path(home).expanduser().absolute()}", *words]
    return shlex.join(words)


def _line(entry: LogEntry) -> str:
    outcome = click.style(f"{entry.outcome:<5}", fg="green" if entry.outcome == "ok" else "yellow")
    line = f"{entry.finished_at.astimezone():%H:%M:%S}  {cell(entry.subject):<14} {outcome}"
    if entry.error:
        return f"{line}  {cell(entry.error)}"
    if entry.started_at:
        return f"{line}  started {cell(entry.lateness)} late, took {cell(entry.duration)}"
    return line

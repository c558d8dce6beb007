"""`relay-pg backup`."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click
from psycopg.conninfo import make_conninfo

from relay_pg.channels.backup import (
    CHANNEL,
    FIELDS,
    Artifact,
    Backup,
    BackupOptions,
    backup_count,
    get_backup,
    list_backups,
    running_backups,
)
from relay_pg.channels.backup.catalog import size_text
from relay_pg.channels.inputs import require_posix
from relay_pg.cli import jobs
from relay_pg.cli.options import (
    Database,
    database_options,
    dsn_option,
    embedded_option,
    json_option,
)
from relay_pg.cli.output import cell, print_json, print_table
from relay_pg.client import Relay
from relay_pg.connection import parse_dsn
from relay_pg.errors import (
    AlreadyExistsError,
    InvalidInputError,
    NotFoundError,
    RelayError,
    StateError,
    one_line,
)
from relay_pg.models import Job, LogEntry

Command = TypeVar("Command", bound=Callable[..., None])

_NOT_SERVED = (
    "No running Processor makes backups. Start `relay-pg run` with RELAY_PG_BACKUP_DIR and "
    "RELAY_PG_BACKUP_DSN_{} in its environment."
)
_JOB_OPTIONS = (
    "timezone", "keep_last", "first_run_at", "expire_at", "timeout_seconds", "overlap", "missed",
    "max_retries", "jitter_seconds", "on_failure",
)  # fmt: skip


@click.group()
@dsn_option
@embedded_option
def backup() -> None:
    """Back up databases with pg_dump, and restore them.

    A Processor does the dumping. Its environment names each database, as in
    RELAY_PG_BACKUP_DSN_SHOP for shop, and the directory, RELAY_PG_BACKUP_DIR.
    """


def _dump_options(command: Command) -> Command:
    """One option for each field of the payload. `BackupOptions` checks the values."""
    for field in reversed([field for field in FIELDS if not field.required]):
        flag = "--" + field.name.replace("_", "-")
        settings: dict[str, Any] = {"help": field.help}
        if field.kind == "flag":
            settings["is_flag"] = True
        elif field.kind == "list":
            flag = flag.removesuffix("s")
            settings = {"multiple": True, "metavar": "NAME", "help": f"{field.help} Repeatable."}
        elif field.choices:
            settings = {
                "metavar": f"[{'|'.join(field.choices)}]",
                "help": f"Default: {field.default}.",
            }
        elif field.kind == "number":
            settings["metavar"] = "N"
        command = click.option(flag, field.name, **settings)(command)
    return command


@backup.command(params=[each for each in jobs.schedule.params if each.name in _JOB_OPTIONS])
@click.argument("source", metavar="DATABASE")
@click.argument("spec")
@click.option("--name", help="The job's name. Default: backup-DATABASE.")
@_dump_options
@json_option
@database_options
def schedule(
    database: Database, source: str, spec: str, name: str | None, as_json: bool, **given: Any
) -> None:
    """Back up DATABASE on a schedule, or replace that schedule.

    It is an ordinary job, so jobs, pause, resume, run-now and unschedule work on it.

    \b
      relay-pg backup schedule shop '0 2 * * *' --timezone Europe/Berlin --keep-last 7
    """
    job_options = {option: given.pop(option) for option in _JOB_OPTIONS}
    options = BackupOptions(database=source, **given)
    name = f"backup-{options.database}" if name is None else name
    relay = database.relay()
    if (job := relay.get_job(name)) and not _backs_up(job, options.database):
        # Its retention would go on to prune the other database's backups.
        raise AlreadyExistsError(
            f"name: job {cell(job.name)} exists, and is not a backup of {options.database}. "
            "Choose another --name, or unschedule it first."
        )
    click.get_current_context().invoke(
        jobs.schedule,
        name=name,
        spec=spec,
        payload=options.to_payload(),
        channel=CHANNEL,
        as_json=as_json,
        **job_options,
    )
    if not _is_served(relay):
        click.echo(_NOT_SERVED.format(options.database.upper()), err=True)


def _backs_up(job: Job, source: str) -> bool:
    try:
        same = BackupOptions.from_payload(job.payload).database == source
    except InvalidInputError:
        same = True  # A payload that never worked is being repaired.
    return job.channel == CHANNEL and same


@backup.command()
@click.argument("source", metavar="DATABASE")
@click.option("--no-wait", is_flag=True, help="Queue the backup, print its run's id and return.")
@_dump_options
@json_option
@database_options
def now(database: Database, source: str, no_wait: bool, as_json: bool, **given: Any) -> None:
    """Back up DATABASE once. Retention never prunes such a backup.

    This waits for the Processor and shows its progress. Ctrl-C stops the backup.
    """
    options = BackupOptions(database=source, **given)
    relay = database.relay()
    if not no_wait and not _is_served(relay):
        raise StateError(_NOT_SERVED.format(options.database.upper()))
    run_id = relay.notify(CHANNEL, options.to_payload())
    if no_wait:
        click.echo(f'{{"run_id": {run_id}}}' if as_json else f"Queued run {run_id}.")
        return
    try:
        made = Backup.from_entry(_follow(relay, run_id))
    except KeyboardInterrupt:
        relay.stop_run(run_id)
        raise
    if made.state != "ok":
        raise RelayError(f"The backup of {options.database} failed: {made.error or made.state}")
    if made.artifact and made.artifact.warnings:
        click.echo(cell(one_line(made.artifact.warnings)), err=True)
    if as_json:
        print_json(made)
    else:
        size, place = size_text(made.size or 0), cell(f"{made.path} on {made.host}")
        click.echo(f"Backup {made.id} of {made.database}: {size} in {place}.")


def _is_served(relay: Relay) -> bool:
    return any(each.name == CHANNEL and each.processors for each in relay.list_channels())


def _follow(relay: Relay, run_id: int) -> LogEntry:
    with _progress() as show:
        while run := next((each for each in running_backups(relay) if each.id == run_id), None):
            waiting = "Waiting for a Processor" if run.state == "waiting" else "Waiting to retry"
            show((run.progress or "Starting") if run.state == "running" else waiting, None)
            time.sleep(0.2)
    return relay.list_log(run_id, limit=1)[0]


@backup.command("list")
@click.argument("name", required=False)
@click.option("-n", "--limit", default=20, show_default=True, help="At most this many backups.")
@click.option("--before", type=int, metavar="ID", help="Start below this one, for the next page.")
@json_option
@database_options
def list_(database: Database, name: str | None, as_json: bool, **page: Any) -> None:
    """List backups, newest first: all of them, or those of the job NAME."""
    relay = database.relay()
    found = list_backups(relay, name, **page)
    if as_json:
        print_json(found)
        return
    print_table(
        ["ID", "Database", "Job", "Manual", "Finished", "State", "Format", "Size", "Took", "Error"],
        (
            [
                each.id, each.database, each.job, each.manual, each.finished_at, each.state,
                each.format, each.size and size_text(each.size), each.duration,
                each.error and one_line(each.error),
            ]
            for each in found
        ),
        empty="No backups. Make one with `relay-pg backup now`.",
    )  # fmt: skip
    unfinished = len(running_backups(relay))
    click.echo(
        f"\nBackups ever made: {backup_count(relay)}."
        + (f" Running or waiting: {unfinished} (see `relay-pg runs`)." if unfinished else "")
    )


@backup.command()
@click.argument("which", metavar="BACKUP")
@click.option(
    "--to",
    required=True,
    metavar="DATABASE",
    envvar="RELAY_PG_RESTORE_DSN",
    show_envvar=True,
    help="A DSN, or the name of a database on the same server as the jobs.",
)
@click.option("--create", is_flag=True, help="Create the database if it does not exist.")
@click.option("--force", is_flag=True, help="Restore even if the database is not empty.")
@click.option("--clean", is_flag=True, help="With --force: drop the backup's objects first.")
@click.option("--no-owner", is_flag=True, help="Let the restoring role own everything.")
@click.option("--no-acl", is_flag=True, help="Do not restore privileges.")
@click.option(
    "--jobs",
    type=click.IntRange(1, 64),
    default=1,
    metavar="N",
    help="Restore in parallel, and so not in one transaction.",
)
@click.option(
    "--no-transaction",
    is_flag=True,
    help="Commit step by step, for more tables than one transaction can lock.",
)
@database_options
def restore(database: Database, which: str, to: str, **given: Any) -> None:
    """Check a backup's checksum, and load it into an empty database.

    BACKUP is an id from `backup list`, or a backup's folder, which needs no jobs database. Run
    this on a host that has the files.

    \b
      relay-pg backup restore 42 --to shop_copy --create
    """
    require_posix()
    from relay_pg.channels.backup import restore as restoring

    folder, artifact = _locate(database, which.strip())
    if "=" not in to and "://" not in to:
        to = make_conninfo(**parse_dsn(database.dsn()) | {"dbname": to.strip()})
    with _progress() as show:
        restoring.restore(folder, artifact, to, restoring.RestoreOptions(**given), show)
    click.echo(f"Restored {cell(artifact.name)} into {cell(parse_dsn(to)['dbname'])}.")


def _locate(database: Database, which: str) -> tuple[Path, Artifact]:
    from relay_pg.channels.backup.store import MANIFEST, read_manifest

    setting = os.environ.get("RELAY_PG_BACKUP_DIR", "").strip()
    stores = [Path(setting).expanduser()] if setting else []
    if not (which.isdecimal() and len(which) < 30):
        path = Path(which).expanduser()
        places = [path, *(store / path for store in stores), *[path.parent] * path.exists()]
        folder = next((place for place in places if (place / MANIFEST).exists()), path)
        return folder.absolute(), read_manifest(folder)
    found = get_backup(database.relay(), int(which))
    if not (artifact := found.artifact):
        raise StateError(f"Backup {found.id} ended as {found.state}, and has no dump. Use another.")
    for store in (*stores, Path(artifact.directory)):
        if (store / artifact.name).exists():
            return (store / artifact.name).absolute(), artifact
    raise NotFoundError(
        f"Backup {found.id} is not here: it was written to {artifact.directory}/{artifact.name} on "
        f"{artifact.host}. Run this there, or copy that folder and give its path."
    )


@contextmanager
def _progress() -> Iterator[Callable[[str, float | None], None]]:
    """A bar on a terminal. Elsewhere, a line for each stage and one every ten seconds."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=None)
            yield lambda doing, part: bar.update(
                task,
                description=_worded(doing, part),
                total=None if part is None else 1.001,  # A finished bar would stop its clock.
                completed=part,
            )
        return
    stage, due = "", 0.0

    def show(doing: str, part: float | None) -> None:
        nonlocal stage, due
        if doing.partition(":")[0] != stage or time.monotonic() > due:
            stage, due = doing.partition(":")[0], time.monotonic() + 10
            click.echo(_worded(doing, part), err=True)

    yield show


def _worded(doing: str, part: float | None) -> str:
    return cell(doing if part is None else f"{doing}: {part:.0%}")

"""`relay-pg import`."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import click

from relay_pg.cli.options import Database, choice, database_options
from relay_pg.cli.output import cell, print_table
from relay_pg.errors import InvalidInputError
from relay_pg.tools import pg_cron


@click.command("import")
@click.argument("scheduler", type=choice(["pg_cron"]), metavar="pg_cron")
@click.option("--dry-run", is_flag=True, help="Print the SQL, and change nothing.")
@click.option("--cutover", is_flag=True, help="Switch the jobs off in pg_cron, and on here.")
@click.option(
    "--role",
    "roles",
    metavar="OLD=NEW",
    multiple=True,
    help="Run the jobs of role OLD as role NEW. May be repeated.",
)
@click.option(
    "--job",
    "only",
    type=int,
    metavar="JOBID",
    multiple=True,
    help="Only this job. May be repeated.",
)
@click.option(
    "--accept-differences",
    is_flag=True,
    help="Also move jobs that were left because they would behave a little differently.",
)
@database_options
def import_jobs(
    database: Database,
    scheduler: str,
    dry_run: bool,
    cutover: bool,
    roles: tuple[str, ...],
    only: tuple[int, ...],
    accept_differences: bool,
) -> None:
    """Move this database's jobs from pg_cron.

    They arrive paused, and pg_cron goes on running them, until you pass --cutover. A job that
    cannot move is listed with the reason, and the command then exits with 1.
    """
    mapping = dict(map(_role_pair, roles))
    with pg_cron.open_source(database.dsn()) as source:
        plan = pg_cron.plan(
            source, cutover=cutover, roles=mapping, only=only, accept_differences=accept_differences
        )
        if dry_run:
            click.echo("".join(f"-- {line}\n" for line in _summary(plan)))
            click.echo(pg_cron.script(plan).encode())
        else:
            pg_cron.execute(plan)
            print_table(["JOBID", "NAME", "SCHEDULE", "ROLE", "RESULT"], map(_row, plan.moves))
            click.echo("\n" + "\n".join(_summary(plan)))
    if left := sum(move.outcome == "left" for move in plan.moves):
        raise click.ClickException(f"pg_cron keeps {left} of the jobs, for the reasons given.")


def _role_pair(text: str) -> tuple[str, str]:
    old, _, new = map(str.strip, text.partition("="))
    if not (old and new):
        raise InvalidInputError(
            f"--role: {text!r} is not a pair. Write it as postgres=maintenance."
        )
    return old, new


def _row(move: pg_cron.Move) -> list[object]:
    schedule, role = move.job.schedule, move.job.role
    if move.definition:
        schedule, role = str(move.definition["schedule"]), move.definition["run_as"] or "pgrelay"
    return [move.job.id, move.name, schedule, role, move.outcome]


def _summary(plan: pg_cron.Plan) -> Iterator[str]:
    """Each remark once, with the jobs that it is about, and then the totals."""
    about = defaultdict(list)
    for move in plan.moves:
        for remark in move.remarks:
            label = "Left" if move.outcome in ("left", "elsewhere") else "Note"
            about[label, remark].append(str(move.job.id))
    for (label, remark), ids in sorted(about.items(), key=lambda item: item[0][0]):
        yield cell(f"{label}, job{'s' * (len(ids) > 1)} {', '.join(ids)}: {remark}")
    if plan.source.partial:
        yield "pg_cron shows this role only its own jobs. A superuser would see them all."
    if plan.max_detached:
        yield f"Option exec_max_detached rises to {plan.max_detached}, so jobs start on time."
    count = Counter(move.outcome for move in plan.moves)
    totals = ", ".join(f"{number} {outcome}" for outcome, number in count.items()) or "none"
    yield cell(f"Jobs: {totals}. Time zone: {plan.source.dialect.timezone}.")

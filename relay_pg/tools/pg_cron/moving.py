"""Turns a plan into SQL. What a dry run prints is what a real run executes."""

import json
from collections.abc import Iterator
from contextlib import ExitStack

import psycopg
from psycopg import sql

from relay_pg.client import Relay
from relay_pg.errors import PermissionDeniedError, RelayError, StateError, one_line, translate
from relay_pg.tools.pg_cron.planning import Move, Plan
from relay_pg.tools.pg_cron.source import SQL

# Under an older snapshot, the wait for a quiet moment would not see pg_cron's jobs change.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED;"


def script(plan: Plan) -> str:
    """The move as a script for psql, connected to the database whose jobs move."""
    source = plan.source
    ours, before, switch_off = _ours(plan), *_theirs(plan)
    if source.conn is source.target or not before:
        return "\n\n".join([_BEGIN, *before, *ours, *switch_off, "COMMIT;"])

    def go_to(database: str) -> str:
        return f"\\connect {sql.Identifier(database).as_string()}"

    home = source.settings["cron.database_name"]
    return "\n\n".join(
        [
            "-- Two databases need two transactions. pg_cron's goes first, so nothing runs twice.",
            "\\set ON_ERROR_STOP on",
            *(go_to(home), _BEGIN, *before, *switch_off, "COMMIT;"),
            *(go_to(source.database), _BEGIN, *ours, "COMMIT;"),
        ]
    )


def execute(plan: Plan) -> None:
    """Make the move. With two databases, both sides are ready before either commits."""
    source = plan.source
    before, switch_off = _theirs(plan)
    if before:
        _check_cutover(plan)
    for conn in (source.target, source.conn):
        conn.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    switched_off = False
    try:
        with source.target.transaction():
            with ExitStack() as stack:
                if source.conn is not source.target:
                    stack.enter_context(source.conn.transaction())
                steps = (
                    (source.conn, before),
                    (source.target, _ours(plan)),
                    (source.conn, switch_off),
                )
                for conn, statements in steps:
                    if statements:
                        conn.execute("\n".join(statements).encode())
            switched_off = bool(before) and source.conn is not source.target
    except psycopg.Error as error:
        if not switched_off:
            raise translate(error) from error
        raise RelayError(
            f"pg_cron's jobs {', '.join(map(str, _cut_over(plan)))} are off, but the commit here "
            f"failed: {translate(error)} If `relay-pg jobs` does not show them as scheduled, "
            "switch them on again with cron.alter_job() and repeat the cutover."
        ) from error


def _check_cutover(plan: Plan) -> None:
    if not plan.source.may_switch_off:
        raise PermissionDeniedError(
            "--cutover needs cron.alter_job(), which came with pg_cron 1.4. Update the extension, "
            "or have its owner grant EXECUTE on that function."
        )
    channels = Relay(plan.source.target).list_channels()
    if not any(channel.lane == "adhoc" and channel.processors for channel in channels):
        raise StateError(
            "No Processor is running, so after a cutover nothing would run these jobs. "
            "Start one with `relay-pg run`."
        )


def _cut_over(plan: Plan) -> list[int]:
    return [move.job.id for move in plan.moves if move.outcome == "cut over"]


def _theirs(plan: Plan) -> tuple[list[str], list[str]]:
    """What runs in pg_cron's database, before our side and after it."""
    if not (ids := _cut_over(plan)):
        return [], []
    switch_off = "\n".join(f"SELECT cron.alter_job({each}, active := false);" for each in ids)
    before = SQL["before_cutover"].format(ids=", ".join(map(str, ids)))
    return [before], [switch_off, SQL["after_cutover"]]


def _ours(plan: Plan) -> list[str]:
    statements = ["\n".join(_statements_for(move)) for move in plan.moves if move.definition]
    if plan.max_detached:
        option = f"SELECT pgrelay.set_option('exec_max_detached', '{plan.max_detached}');"
        statements.insert(0, f"-- So that jobs which are due together start together.\n{option}")
    return statements


def _statements_for(move: Move) -> Iterator[str]:
    job = move.job
    for comment in (f"pg_cron job {job.id}: {job.schedule}, as {job.role}", *move.remarks):
        yield f"-- {one_line(comment)}"
    arguments = (
        f"    p_{name} := {_literal(json.dumps(value) if name == 'metadata' else value)}"
        for name, value in (move.definition or {}).items()
        if value is not None
    )
    yield "SELECT pgrelay.schedule_job(\n{});".format(",\n".join(arguments))
    if move.outcome == "paused":
        yield f"SELECT pgrelay.pause_job({_literal(move.name)});"


def _literal(value: object) -> str:
    return sql.Literal(value).as_string().strip()

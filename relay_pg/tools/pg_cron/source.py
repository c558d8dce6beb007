"""Reads pg_cron's jobs and settings."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import psycopg

from relay_pg.connection import connect
from relay_pg.errors import NotFoundError, PermissionDeniedError
from relay_pg.tools.pg_cron.schedules import Dialect

SQL = {path.stem: path.read_text("utf-8").strip() for path in Path(__file__).parent.glob("*.sql")}


class CronJob(NamedTuple):
    """A row of `cron.job`. `role_settings` are those of its role that role pgrelay lacks."""

    id: int
    name: str | None
    schedule: str
    command: str
    host: str
    port: int
    database: str
    role: str
    active: bool
    role_settings: list[str]


@attrs.frozen(kw_only=True)
class Source:
    """One server's pg_cron.

    Attributes:
        conn: To the database that holds `cron.job`. It is `target` if that is the same one.
        target: To the database whose jobs are to move.
        database: The name of that database.
        settings: pg_cron's, and the server's `port` and `max_connections`.
        throttle: `cron.max_running_jobs`, if somebody has set it.
        partial: Whether row-level security hides other roles' jobs.
        may_switch_off: Whether the caller may call `cron.alter_job`.
    """

    conn: psycopg.Connection[Any]
    target: psycopg.Connection[Any]
    database: str
    jobs: list[CronJob]
    dialect: Dialect
    settings: dict[str, str]
    throttle: int | None
    partial: bool
    may_switch_off: bool


@contextmanager
def open_source(dsn: str) -> Iterator[Source]:
    """Connect to the database of `dsn`, and to pg_cron's on the same server."""
    with ExitStack() as stack:
        conn = target = stack.enter_context(connect(dsn))
        settings, throttle, sees_all, database = target.execute(SQL["settings"]).fetchall()[0]
        if not sees_all:
            raise PermissionDeniedError(
                "This role cannot read pg_cron's settings, such as its time zone. Import as a "
                "superuser, or as a role that was granted pg_read_all_settings."
            )
        if (home := settings.get("cron.database_name", database)) != database:
            conn = stack.enter_context(connect(dsn, dbname=home))
        if not (extension := conn.execute(SQL["extension"]).fetchone()):
            raise NotFoundError(
                f"pg_cron is not installed in database {home}. Check that the DSN names its server."
            )
        version, partial, may_switch_off = extension
        zone = settings.get("cron.timezone", "GMT")
        yield Source(
            conn=conn,
            target=target,
            database=database,
            jobs=list(map(CronJob._make, conn.execute(SQL["jobs"]))),
            dialect=Dialect(
                tuple(map(int, re.findall(r"\d+", version))),
                "UTC" if zone.upper() == "GMT" else zone,
                settings.get("cron.match_dom_and_dow") == "on",
            ),
            settings=settings,
            throttle=throttle,
            partial=partial,
            may_switch_off=may_switch_off,
        )

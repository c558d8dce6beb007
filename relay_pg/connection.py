"""Open connections that behave alike whatever the server's, role's or database's settings."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from relay_pg.errors import ConnectionFailedError, InvalidInputError, one_line

# An unescaped @ or / in a password moves part of it into the host, port or database name,
# which error messages repeat.
_SPLIT_PASSWORD = re.compile(r"postgres(ql)?://([^/@]*@[^/?]*@|[^/]*/[^?]*@)")

# psycopg reads timestamps and intervals in these styles only. They are set after connecting,
# and only if they differ, because PgBouncer refuses them as startup options.
_STYLES = {"DateStyle": "ISO", "IntervalStyle": "postgres"}
_SET = "SELECT pg_catalog.set_config(%s, %s, false)"


def connect(dsn: str, **kwargs: Any) -> psycopg.Connection[Any]:
    """Open an autocommit connection. `kwargs` go to `psycopg.connect`.

    An empty `dsn` means libpq's defaults. No error shows the password.
    """
    with _explained():
        conn = psycopg.connect(**_parameters(dsn) | kwargs)
        for style in _wrong_styles(conn.info):
            conn.execute(_SET, style)
    return conn


async def connect_async(dsn: str, **kwargs: Any) -> psycopg.AsyncConnection[Any]:
    """The asyncio form of `connect`."""
    with _explained():
        conn = await psycopg.AsyncConnection.connect(**_parameters(dsn) | kwargs)
        for style in _wrong_styles(conn.info):
            await conn.execute(_SET, style)
    return conn


def default_dsn() -> str:
    """`RELAY_PG_DSN`, or the empty DSN that means libpq's defaults."""
    return os.environ.get("RELAY_PG_DSN", "")


def parse_dsn(dsn: str) -> dict[str, Any]:
    """The keywords and values in a DSN. The error for a bad one repeats no part of it."""
    dsn = dsn.strip()
    if not _SPLIT_PASSWORD.match(dsn):
        try:
            return conninfo_to_dict(dsn)
        except (psycopg.ProgrammingError, UnicodeError):
            pass  # Raise outside this block, or the traceback would carry libpq's message.
    raise InvalidInputError(
        "The DSN is not valid. Write it as postgresql://user:password@host:5432/database, with "
        "any @, / or % in the password percent-encoded, or as 'host=... dbname=... user=...'."
    )


def _parameters(dsn: str) -> dict[str, Any]:
    return {
        "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", 10),
        "fallback_application_name": "relay-pg",
        **parse_dsn(dsn),
        "client_encoding": "UTF8",
        "autocommit": True,
        "prepare_threshold": None,  # A pooler may hand the next statement to another backend.
    }


def _wrong_styles(info: psycopg.ConnectionInfo) -> list[tuple[str, str]]:
    return [
        (name, style)
        for name, style in _STYLES.items()
        if (info.parameter_status(name) or style).split(",")[0] != style
    ]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (psycopg.Error, UnicodeError) as error:
        cause = one_line(str(error)).removeprefix("connection failed: ")
        cause = cause.removeprefix("connection is bad: ").split(" Is the server running")[0]
        raise ConnectionFailedError(
            f"Cannot connect to the database: {cause.rstrip('.')}. "
            "Check that the server is running and that the DSN is right."
        ) from None

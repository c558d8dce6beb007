"""Install, upgrade and check schema `pgrelay`.

Migrations hold tables and types, and each is applied once. Routines, the grammar and the grants
are applied whole every time.
"""

from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql
from psycopg.pq import TransactionStatus
from psycopg.rows import scalar_row

from relay_pg.errors import SchemaError, translate

_SQL = Path(__file__).with_name("sql")
_TOO_NEW = (
    "Schema pgrelay is at version %s, but this relay-pg knows only version %s. Upgrade relay-pg."
)
_TOO_OLD = (
    "Schema pgrelay is at version %s, but this relay-pg needs version %s. Run `relay-pg migrate`."
)


def _migrations(root: Path) -> dict[int, Path]:
    return {int(path.name[:4]): path for path in sorted(root.glob("migrations/*.sql"))}


SCHEMA_VERSION = max(_migrations(_SQL), default=0)


def schema_sql() -> str:
    """The SQL that installs or upgrades the schema: one statement, safe to repeat."""
    return build_script(_SQL)


def build_script(root: Path) -> str:
    """The installer for the `migrations` and `routines` folders under `root`."""
    from relay_pg.grammar import grammar_sql

    migrations = _migrations(root)
    steps = [
        _template("migration.sql").format(version=version, name=path.stem, step=_file_step(path))
        for version, path in migrations.items()
    ]
    routines = sorted(root.glob("routines/*.sql"))
    steps += [_file_step(path) for path in routines if path.name != "grants.sql"]
    steps.append(_step("The grammar of relay_schedule", grammar_sql()))
    steps += [_file_step(path) for path in routines if path.name == "grants.sql"]
    return _template("install.sql").format(
        version=max(migrations, default=0), too_new=sql.quote(_TOO_NEW), steps="\n".join(steps)
    )


def migrate(conn: psycopg.Connection[Any]) -> None:
    """Install or upgrade the schema in one transaction; in the caller's, if one is open."""
    outermost = conn.info.transaction_status == TransactionStatus.IDLE
    try:
        with conn.transaction(), psycopg.Cursor(conn) as cursor:
            if outermost:  # After waiting for another installer, see what it did.
                cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            cursor.execute(schema_sql(), prepare=False)
    except psycopg.Error as error:
        raise translate(error) from error


def check_schema(conn: psycopg.Connection[Any]) -> None:
    """Raise `SchemaError` unless the database has the schema version that this package needs."""
    try:
        with psycopg.Cursor(conn, row_factory=scalar_row) as cursor:
            version = cursor.execute("SELECT max(version) FROM pgrelay.migration").fetchone() or 0
    except psycopg.Error as error:
        raise translate(error) from error
    if version != SCHEMA_VERSION:
        message = _TOO_NEW if version > SCHEMA_VERSION else _TOO_OLD
        raise SchemaError(message % (version, SCHEMA_VERSION))


def _template(name: str) -> str:
    return (_SQL / "install" / name).read_text(encoding="utf-8")


def _file_step(path: Path) -> str:
    return _step(f"{path.parent.name}/{path.name}", path.read_text(encoding="utf-8"))


def _step(title: str, statements: str) -> str:
    return f"-- {title}\nEXECUTE $step$\n{statements.strip()}\n$step$;\n"

"""Commands for the database itself: `migrate` and `psql`."""

import os
import shutil
import signal
import subprocess
import sys

import click
from psycopg.conninfo import make_conninfo

from relay_pg import install
from relay_pg.cli.options import Database, database_options
from relay_pg.connection import parse_dsn
from relay_pg.errors import RelayError


@click.command()
@click.option("--sql", is_flag=True, help="Print the SQL instead. Needs no database.")
@database_options
def migrate(database: Database, sql: bool) -> None:
    """Install or upgrade schema pgrelay.

    It needs no superuser and is safe to repeat. The role that first runs it owns the schema.
    """
    if sql:
        click.echo(install.schema_sql().encode(), nl=False)
        return
    conn = database.connect()
    install.migrate(conn)
    click.echo(f"Schema pgrelay in {conn.info.dbname} is at version {install.SCHEMA_VERSION}.")


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@database_options
def psql(database: Database, arguments: tuple[str, ...]) -> None:
    """Open psql on the database.

    Other arguments go to psql: relay-pg psql -c 'TABLE pgrelay.log'
    """
    bindir = database.embedded.cluster.bindir if database.embedded else None
    program = shutil.which("psql", path=bindir)
    if program is None:
        raise RelayError("psql is not on PATH. Install PostgreSQL's client programs.")
    parameters = parse_dsn(database.dsn())
    env = dict(os.environ)
    # Every user of the machine can read a command line.
    if "password" in parameters:
        env["PGPASSWORD"] = parameters.pop("password")
    parameters.pop("sslpassword", None)  # It has no variable: psql asks for it.
    target = ["--dbname", make_conninfo(**parameters)] if parameters else []
    with subprocess.Popen([program, *target, *arguments], env=env) as child:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # In psql, Ctrl-C cancels a query.
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    sys.exit(child.returncode)

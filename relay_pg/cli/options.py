"""The options that commands share. Importing this module does not import psycopg."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from relay_pg.errors import RelayError

if TYPE_CHECKING:
    import psycopg

    from relay_pg.client import Relay
    from relay_pg.tools.embedded import EmbeddedDatabase


class Database:
    """The database that the user chose. What is opened through it closes when the command ends."""

    def __init__(self, ctx: click.Context, *, embedded: bool = False) -> None:
        dsn: str | None = ctx.meta.get("relay_pg.dsn")
        embedded = embedded or "relay_pg.embedded" in ctx.meta
        if embedded and dsn is not None:
            raise click.UsageError("--dsn and --embedded name different databases. Give only one.")
        if dsn is not None and not dsn.strip():  # Most likely a shell variable that is not set.
            raise click.UsageError("--dsn is empty. Give a DSN, or leave the option out.")
        self._ctx = ctx
        self._dsn = dsn
        self._use_embedded = embedded

    @functools.cached_property
    def embedded(self) -> "EmbeddedDatabase | None":
        """The private database, started, if the user asked for it."""
        if not self._use_embedded:
            return None
        if sys.platform == "win32":
            raise RelayError("The embedded database does not work on Windows. Use --dsn.")
        from relay_pg.tools.embedded import embedded_database

        return self._ctx.with_resource(embedded_database())

    def dsn(self) -> str:
        """The DSN for managing jobs; empty for libpq's defaults."""
        from relay_pg.connection import default_dsn

        return self.embedded.dsn() if self.embedded else self._dsn or default_dsn()

    def processor_dsn(self) -> str:
        """The DSN for running jobs. In the embedded database it logs in as `pgrelay`."""
        return self.embedded.dsn("pgrelay") if self.embedded else self.dsn()

    def connect(self) -> "psycopg.Connection[Any]":
        """A new autocommit connection."""
        from relay_pg.connection import connect

        return self._ctx.with_resource(connect(self.dsn()))

    def relay(self) -> "Relay":
        """A client."""
        from relay_pg.client import Relay

        return self._ctx.with_resource(Relay(self.dsn()))


def _remember(ctx: click.Context, param: click.Parameter, value: object) -> None:
    """Keep the value where a subcommand finds it, so that it may stand before or after its name."""
    if value is not None and value is not False:
        ctx.meta[f"relay_pg.{param.name}"] = value


dsn_option = click.option(
    "--dsn",
    metavar="DSN",
    expose_value=False,
    callback=_remember,
    help="The database, as a URL or key=value pairs. Default: $RELAY_PG_DSN, else libpq's.",
)
embedded_option = click.option(
    "--embedded",
    is_flag=True,
    expose_value=False,
    callback=_remember,
    help="Use the private PostgreSQL in your data directory or $RELAY_PG_HOME.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def choice(values: Iterable[str]) -> "click.Choice[str]":
    """One of `values`, in any letter case."""
    return click.Choice(list(values), case_sensitive=False)


def database_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --dsn and --embedded to a command, and pass it a `Database` as `database`."""

    @functools.wraps(command)
    def with_database(**kwargs: object) -> None:
        command(database=Database(click.get_current_context()), **kwargs)

    return dsn_option(embedded_option(with_database))

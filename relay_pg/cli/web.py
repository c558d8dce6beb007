"""`relay-pg web`."""

import signal
import time
from contextlib import suppress
from importlib.util import find_spec

import click

from relay_pg.cli.options import Database, database_options
from relay_pg.errors import RelayError


def has_web_extra() -> bool:
    """Whether the packages that the page needs are installed."""
    return all(map(find_spec, ("flask", "waitress")))


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8432,
    show_default=True,
    help="The port to listen on. 0 picks a free one.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="The address to listen on.",
)
@click.option(
    "--public-url",
    metavar="URL",
    help="Where people open the page, if that is through a proxy or by another name.",
)
@database_options
def web(database: Database, port: int, host: str, public_url: str | None) -> None:
    """Serve the Schedules page.

    Whoever has the printed address can do all that the database role can. Its token is
    $RELAY_PG_WEB_TOKEN, or else a new one at each start.
    """
    if not has_web_extra():
        raise RelayError("The page needs the web extra. Install relay-pg again as relay-pg[web].")
    from relay_pg.tools.web import serve

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serve(database.dsn(), host, port, public_url) as address:
        click.echo(f"The Schedules page is at {address}\nCtrl-C stops it.")
        while True:
            time.sleep(3600)

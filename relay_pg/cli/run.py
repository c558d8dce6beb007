"""`relay-pg run`."""

import logging
import pkgutil
import signal
import sys
from pathlib import Path

import click

from relay_pg.cli.options import Database, database_options
from relay_pg.errors import InvalidInputError
from relay_pg.handlers import Handlers
from relay_pg.processor.processor import DEFAULT_WORKERS, Processor

log = logging.getLogger("relay_pg.processor")


@click.command()
@click.option(
    "--workers",
    type=click.IntRange(1, 1000),
    default=DEFAULT_WORKERS,
    show_default=True,
    help="How many runs may be in progress at once. Detached jobs come on top.",
)
@click.option("--node", metavar="NAME", help="Also serve the channels restricted to this node.")
@click.option(
    "--handlers",
    "handler_names",
    metavar="MODULE:NAME",
    multiple=True,
    help="A Handlers object to serve, such as myapp.tasks:handlers. May be repeated.",
)
@database_options
def run(database: Database, workers: int, node: str | None, handler_names: tuple[str, ...]) -> None:
    """Run a Processor, which fires jobs and does their work.

    Connect as role pgrelay. Start as many as you like, on any hosts. SIGTERM or Ctrl-C lets
    running work finish, and a second signal cancels it.
    """
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    handlers = Handlers(*map(_load, handler_names))
    processor = Processor(database.processor_dsn(), workers=workers, node=node, handlers=handlers)
    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        processor.stop(cancel=len(signals) > 1)
        if len(signals) == 1:
            log.info("Draining: running work will finish. Signal again to cancel it")
        else:
            log.info("Cancelling running work")

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    processor.start()
    processor.wait()


def _load(name: str) -> Handlers:
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(name.strip())
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidInputError(
            f"--handlers: cannot load {name!r}: {error}. Write it as package.module:name."
        ) from error
    if not isinstance(found, Handlers):
        raise InvalidInputError(
            f"--handlers: {name!r} is a {type(found).__name__}, not a relay_pg.Handlers. "
            "Write it as package.module:name."
        )
    return found

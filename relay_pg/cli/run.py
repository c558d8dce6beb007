"""`relay-pg run`."""

import gc
import pkgutil
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from relay_pg.channels import builtin_handlers
from relay_pg.cli.options import Database, choice, database_options
from relay_pg.cli.signals import stop_on_signals, wait_until_stopped
from relay_pg.client import Relay
from relay_pg.errors import InvalidInputError, RelayError
from relay_pg.handlers import Handlers
from relay_pg.processor import Finished
from relay_pg.processor.processor import DEFAULT_WORKERS, Processor
from relay_pg.tools import logs
from relay_pg.tools.logs import log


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
@click.option("--log-format", type=choice(logs.FORMATS), default="text", show_default=True)
@click.option(
    "--log-level",
    type=choice(["debug", "info", "warning", "error"]),
    default="info",
    show_default=True,
)
@click.option("--log-runs", is_flag=True, help="Log every run, not only those that fail.")
@click.option(
    "--metrics-port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="Serve Prometheus metrics at /metrics, and /health. 0 picks a free port.",
)
@click.option(
    "--metrics-host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="Where --metrics-port listens. There is no authentication.",
)
@database_options
def run(database: Database, log_format: str, log_level: str, **options: Any) -> None:
    """Run a Processor, which fires jobs and does their work.

    Connect as role pgrelay. Start as many as you like, on any hosts. SIGTERM or Ctrl-C lets
    running work finish, and a second signal cancels it.
    """
    logs.configure(log_format, log_level)
    try:
        _serve(database, **options)
    except Exception as error:
        if log_format == "text":
            raise
        log.error("%s", error, exc_info=not isinstance(error, RelayError))
        sys.exit(1)


def _serve(
    database: Database,
    workers: int,
    node: str | None,
    handler_names: Sequence[str],
    log_runs: bool,
    metrics_port: int | None,
    metrics_host: str,
) -> None:
    try:
        own = Handlers(*map(_load, handler_names))
    finally:
        logs.enable_own_loggers()
    dsn = database.processor_dsn()
    observers: list[Callable[[Sequence[Finished]], None]] = [logs.log_runs] if log_runs else []

    def observe(batch: Sequence[Finished]) -> None:
        for observer in observers:
            observer(batch)

    processor = Processor(
        dsn,
        workers=workers,
        node=node,
        handlers=Handlers(builtin_handlers(dsn, node), own),
        on_finish=observe if log_runs or metrics_port is not None else None,
    )
    with ExitStack() as stack:
        if metrics_port is not None:
            if not find_spec("prometheus_client"):
                raise RelayError(
                    "--metrics-port needs prometheus-client. Install relay-pg with its `metrics` "
                    "extra."
                )
            from relay_pg.tools.metrics import Metrics, serving

            observers.append(Metrics(dsn).record)
            server = serving(metrics_host.strip(), metrics_port, lambda: processor.healthy)
            log.info("Metrics are at %s/metrics", stack.enter_context(server))
        gc.freeze()  # Or each full collection would pause every run to walk what was imported.
        stop_on_signals(processor)
        processor.start()
        if own:
            _warn_of_idle_handlers(dsn, own, node)
        wait_until_stopped(processor)


def _load(name: str) -> Handlers:
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(name.strip())
    except RelayError:
        raise
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidInputError(
            f"--handlers: cannot load {name!r}: {error}. Write it as package.module:name, "
            "and start where that module can be imported."
        ) from error
    if not isinstance(found, Handlers):
        raise InvalidInputError(
            f"--handlers: {name!r} is a {type(found).__name__}, not a relay_pg.Handlers. "
            "Write it as package.module:name."
        )
    return found


def _warn_of_idle_handlers(dsn: str, handlers: Handlers, node: str | None) -> None:
    """Only a warning, since a deploy may register the channel a moment later."""
    with suppress(RelayError), Relay(dsn) as relay:
        channels = {channel.name: channel for channel in relay.list_channels()}
        for name in handlers:
            if (channel := channels.get(name)) is None:
                reason = "is not registered. Register it, with no action"
            elif channel.lane != "handler":
                reason = "runs SQL. Remove its action, or use another name"
            elif channel.node not in (None, (node or "").strip().lower()):
                reason = f"belongs to node {channel.node!r}. Pass that as --node"
            else:
                continue
            log.warning("The handler of %r will get no runs: its channel %s", name, reason)

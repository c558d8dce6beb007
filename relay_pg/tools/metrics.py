"""Prometheus metrics and a health endpoint. Needs the `metrics` extra.

No metric has a label for the job, so their number does not grow with the jobs.
"""

import logging
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, MetricsHandler
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from psycopg.conninfo import make_conninfo

from relay_pg.client import Relay
from relay_pg.connection import default_dsn, parse_dsn
from relay_pg.errors import InvalidInputError, RelayError
from relay_pg.models import Channel, Check
from relay_pg.processor import Finished

log = logging.getLogger("relay_pg.metrics")

_LATENESS = (0.005, 0.025, 0.1, 0.25, 1, 5, 30, 120, 600, 3600)
_DURATION = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800, 7200, 43200)
_CHANNEL_GAUGES = {
    "backlog": ("relay_pg_backlog_runs", "Runs that are due and have not started."),
    "running": ("relay_pg_running_runs", "Runs in progress, over the whole fleet."),
    "processors": ("relay_pg_channel_processors", "Live Processors that serve the channel."),
    "enabled": ("relay_pg_channel_enabled", "Whether the channel is enabled."),
}


class Metrics(Collector):
    """Counts what one Processor runs, and reads the fleet's state at each scrape.

    Args:
        dsn: The Processor's.
        registry: Where the metrics appear.
    """

    def __init__(self, dsn: str = "", registry: CollectorRegistry = REGISTRY) -> None:
        # A scrape must not outlast Prometheus's patience when the database has gone quiet.
        limits = {"connect_timeout": 3, "tcp_user_timeout": 5000}
        self._relay = Relay(make_conninfo("", **limits | parse_dsn(dsn or default_dsn())))
        self._reading = threading.Lock()
        registry.register(self)  # First, since a scrape adds labels to the counter below.
        self._runs = Counter(
            "relay_pg_runs",
            "Attempts that this Processor saw to their end.",
            ["channel", "outcome"],
            registry=registry,
        )
        self._lateness = Histogram(
            "relay_pg_run_lateness_seconds",
            "From when a run was due until its first attempt started.",
            ["channel"],
            buckets=_LATENESS,
            registry=registry,
        )
        self._duration = Histogram(
            "relay_pg_run_duration_seconds",
            "How long attempts took.",
            ["channel"],
            buckets=_DURATION,
            registry=registry,
        )

    def record(self, batch: Sequence[Finished]) -> None:
        """Pass this to the Processor as `on_finish`."""
        for run in batch:
            self._runs.labels(run.channel, run.outcome).inc()
            self._duration.labels(run.channel).observe(run.duration)
            if run.attempt == 1:
                self._lateness.labels(run.channel).observe(max(run.lateness, 0))

    def close(self) -> None:
        """Close the connection that scrapes use."""
        self._relay.close()

    def describe(self) -> list[Metric]:
        """Spares the registry a scrape, and so a connection, when this is registered."""
        return []

    def collect(self) -> Iterator[Metric]:
        """The gauges. Without the database there is only `relay_pg_database_up`."""
        state = self._read()
        yield GaugeMetricFamily(
            "relay_pg_database_up", "Whether this scrape could read the database.", bool(state)
        )
        if not state:
            return
        channels, checks = state
        for attribute, (name, meaning) in _CHANNEL_GAUGES.items():
            yield _gauge(
                name, meaning, "channel", {c.name: getattr(c, attribute) for c in channels}
            )
        yield _gauge(
            "relay_pg_backlog_oldest_timestamp_seconds",
            "When the run that has waited longest was due.",
            "channel",
            {c.name: c.oldest_due_at.timestamp() for c in channels if c.oldest_due_at},
        )
        yield _gauge(
            "relay_pg_check_ok",
            "Whether a check of pgrelay.status() passes.",
            "check",
            {check.name: check.ok for check in checks},
        )

    def _read(self) -> tuple[list[Channel], list[Check]] | None:
        if not self._reading.acquire(timeout=3):  # An earlier scrape is stuck.
            return None
        try:
            channels, checks = self._relay.list_channels(), self._relay.status()
        except RelayError as error:
            log.debug("Cannot read the metrics: %s", error)
            return None
        finally:
            self._reading.release()
        for channel in channels:  # increase() misses a first failure unless it has seen a zero.
            for outcome in ("ok", "error"):
                self._runs.labels(channel.name, outcome)
        return channels, checks


def _gauge(name: str, meaning: str, label: str, values: dict[str, float]) -> Metric:
    gauge = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge


@contextmanager
def serving(host: str, port: int, healthy: Callable[[], bool]) -> Iterator[str]:
    """Serve the default registry at /metrics, and `healthy` at /health. Yields the base URL."""

    class Handler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0].rstrip("/")
            if path == "/metrics":
                super().do_GET()
            elif path != "/health":
                self._answer(HTTPStatus.NOT_FOUND, b"Try /metrics or /health.\n")
            elif healthy():
                self._answer(HTTPStatus.OK, b"ok\n")
            else:
                self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"Cannot reach the database.\n")

        def _answer(self, status: HTTPStatus, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, *_: Any) -> None:
            log.debug("Cannot answer a request", exc_info=True)

    if not host:  # The socket would take it to mean every address.
        raise InvalidInputError("--metrics-host is empty. Give an address, or leave it out.")
    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise InvalidInputError(
            f"Cannot serve metrics on {host} port {port}: {error.strerror}. "
            "Choose another --metrics-port or --metrics-host."
        ) from error
    with server:
        threading.Thread(target=server.serve_forever, name="relay-metrics", daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
        finally:
            server.shutdown()

"""The jobs of `relay-pg demo`, and a way to follow their runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import psycopg

from relay_pg.client import Relay
from relay_pg.models import Job, LogEntry
from relay_schedule import nth_dow

TABLE = "demo_ticks"
_SOURCE = "relay-pg demo"
_PAGE = 200

# One of each spec form.
_SPECS = {
    "demo-cron": "* * * * *",
    "demo-seconds": "*/2 * * * * *",
    "demo-interval": "5 seconds",
    "demo-calendar": str(nth_dow("tue", "09:00", 2)),
}
_ON_THE_SPOT = ("demo-cron", "demo-interval", "demo-calendar")


@contextmanager
def demo_jobs(conn: psycopg.Connection[Any]) -> Iterator[list[Job]]:
    """Schedule the jobs for the length of the block. Their rows and history stay."""
    relay = Relay(conn)
    conn.execute(f"CREATE TABLE IF NOT EXISTS {TABLE} (job text, scheduled_at timestamptz)")
    relay.schedule_jobs(
        {
            "name": name,
            "schedule": spec,
            "payload": f"INSERT INTO public.{TABLE} VALUES ('{name}', pgrelay.scheduled_at())",
            "first_run_at": datetime.now(UTC) if name in _ON_THE_SPOT else None,
            "source": _SOURCE,
        }
        for name, spec in _SPECS.items()
    )
    try:
        yield relay.list_scheduled_jobs(source=_SOURCE)
    finally:
        for job in relay.list_scheduled_jobs(source=_SOURCE):
            relay.unschedule_job(job.name)


class LogFollower:
    """Reads the log entries that appear from now on; in a flood, only the newest."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._seen: set[int] = set()  # Not just the highest id: entries commit out of order.
        self.new_entries()

    def new_entries(self) -> list[LogEntry]:
        """The entries since the last call, oldest first."""
        page = self._relay.list_log(limit=_PAGE)
        new = [entry for entry in reversed(page) if entry.id not in self._seen]
        self._seen = {entry.id for entry in page}
        return new

"""Helpers for your tests: make a `Run`, or do the waiting work on the spot."""

import itertools
from datetime import UTC, datetime
from typing import Any

from relay_pg import exact_json
from relay_pg.client import Relay
from relay_pg.errors import StateError
from relay_pg.handlers import Handlers, Run
from relay_pg.models import LogEntry
from relay_pg.processor.once import DrainingProcessor

__all__ = ["drain", "make_run", "run_job"]

_ids = itertools.count(1)


def make_run(payload: object = None, **fields: Any) -> Run:
    """A `Run` to call a handler with, with no database.

    Args:
        payload: Text, or any other value, which becomes JSON.
        **fields: Any other attribute of `Run`.
    """
    if payload is not None and not isinstance(payload, str):
        payload = exact_json.dumps(payload)
    fields = {"id": next(_ids), "channel": "test", "scheduled_at": datetime.now(UTC), **fields}
    return Run(payload=payload, **fields)


def drain(dsn: str, handlers: Handlers | None = None, *, node: str | None = None) -> list[LogEntry]:
    """Run all that is waiting, and all that it sends in turn. Return the log rows, by run id.

    No job is fired, and work that is due later, such as a retry, is left. It sees only committed
    work. SQL runs as the DSN's role, even if that is a superuser, so use it on test databases only.
    """
    with Relay(dsn) as relay:
        seen = max((entry.id for entry in relay.list_log(limit=1)), default=0)
        processor = DrainingProcessor(dsn, handlers=handlers, node=node)
        processor.start()
        try:
            processor.wait()
        finally:  # A test that is interrupted must not leave it running.
            processor.stop(cancel=True)
        entries: list[LogEntry] = []
        while page := relay.list_log(before=entries[-1].id if entries else None, limit=200):
            entries += page
            if page[-1].id <= seen:
                break
    new = (entry for entry in entries if entry.id > seen)
    return sorted(new, key=lambda entry: (entry.run_id or entry.queue_id, entry.id))


def run_job(
    dsn: str,
    name: str,
    handlers: Handlers | None = None,
    *,
    scheduled_at: datetime | None = None,
    node: str | None = None,
) -> LogEntry:
    """Run a job now, as `run_job_now` and then `drain` would, and return that run's log row.

    If the run fails, its retry is withdrawn, so that the job can be run again at once.
    """
    with Relay(dsn) as relay:
        run_id = relay.run_job_now(name, scheduled_at)
        try:
            for entry in drain(dsn, handlers, node=node):
                if entry.run_id == run_id:
                    return entry
        finally:
            relay.cancel(run_id)
    raise StateError(
        f"Job {name!r} did not run. Pass the handlers or the node that its channel needs, "
        "and see that no earlier run of it is unfinished."
    )

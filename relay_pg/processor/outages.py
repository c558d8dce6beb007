"""Which errors pass, and how long to wait before trying again."""

import random
from collections.abc import Iterator

import psycopg

from relay_pg.errors import ConnectionFailedError


def is_evicted(error: BaseException) -> bool:
    """Whether the error says that the fleet gave this Processor up for dead."""
    return getattr(error, "sqlstate", None) == "RL001"


def is_passing(error: BaseException) -> bool:
    """Whether trying again, on a new session, may work."""
    return isinstance(error, psycopg.OperationalError | ConnectionFailedError) or is_evicted(error)


def is_fatal(sqlstate: str | None, severity: str | None) -> bool:
    """Whether an error is the end of its session, which libpq may not have noticed yet."""
    return sqlstate is None or severity in ("FATAL", "PANIC")


def backoff() -> Iterator[float]:
    """Pauses between tries: none at first, then growing to about a second."""
    pause = 0.0
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(1.5, pause * 2 + 0.05)

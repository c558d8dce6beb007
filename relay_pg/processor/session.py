"""One database session of a Processor, and the identity in the fleet that it belongs to."""

import logging
import os
import re
import secrets
import socket
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from importlib import resources
from typing import Any, Literal, NamedTuple
from uuid import UUID, uuid4

import psycopg

from relay_pg.connection import connect, parse_dsn
from relay_pg.errors import ConnectionFailedError, StateError

log = logging.getLogger("relay_pg.processor")

SQL = {
    name: re.sub(r"(?m)^--.*\n", "", text).strip().encode()
    for name, text in re.findall(
        r"(?ms)^-- name: (\w+)\n(.*?)(?=^-- name:|\Z)",
        resources.files("relay_pg").joinpath("sql/processor.sql").read_text(encoding="utf-8"),
    )
}

# Startup options outlive a reset, and override whatever a payload does with ALTER ROLE.
_PINNED = (
    r"role=none statement_timeout=0 idle_session_timeout=0"
    r" default_transaction_read_only=off default_transaction_isolation=read\ committed"
    # A backend stops when its Processor dies, or can no longer be reached.
    r" client_connection_check_interval=1000 tcp_keepalives_idle=10 tcp_keepalives_interval=5"
    r" tcp_keepalives_count=3 client_min_messages=warning"
)
_OURS = " search_path=pg_catalog lock_timeout=0 TimeZone=UTC DateStyle=ISO jit=off"
_SETTINGS = {"work": _PINNED, "desk": _PINNED + _OURS}
_SETTINGS["control"] = _SETTINGS["desk"] + " synchronous_commit=off"
_LIBPQ = {
    "target_session_attrs": "primary",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 11_000,
    "application_name": "relay-pg processor",
}
_NO_POOLER = (
    "The Processor needs a session of its own, and this DSN goes through a pooler such as "
    "PgBouncer. Point it straight at PostgreSQL."
)

Kind = Literal["control", "desk", "work"]
Statement = tuple[str, Sequence[object]]


class Identity(NamedTuple):
    id: str
    key: UUID

    @classmethod
    def new(cls) -> "Identity":
        host = socket.gethostname().partition(".")[0]
        return cls(f"{host}-{os.getpid()}-{secrets.token_hex(2)}", uuid4())


class Backend(NamedTuple):
    pid: int
    start: datetime | str


class Session:
    """One connection. `work` sessions run users' SQL; the others never do."""

    def __init__(self, dsn: str, kind: Kind, identity: Identity) -> None:
        given = parse_dsn(dsn)
        pinned = " ".join(f"-c {each}" for each in re.split(r"(?<!\\) ", _SETTINGS[kind]))
        theirs = given.get("options", os.environ.get("PGOPTIONS", ""))
        try:
            self.conn = connect(
                dsn,
                **{name: value for name, value in _LIBPQ.items() if name not in given},
                options=f"{pinned} {theirs} -c pgrelay.session={kind}",
                prepare_threshold=None if kind == "work" else 0,
            )
        except ConnectionFailedError as error:
            if "unsupported startup parameter" in str(error):
                raise StateError(_NO_POOLER) from None
            raise
        self.identity, self.kind = identity, kind
        self.asked_at: float | None = None
        # A handle of our own, since libpq may close and reuse its descriptor at any time.
        self._socket = socket.socket(fileno=socket.dup(self.conn.fileno()))
        self._cursor = self.conn.cursor()
        try:
            pid, start, self.server, marked = self.conn.execute(
                SQL["whoami"], prepare=False
            ).fetchall()[0]
            if marked != kind:
                raise StateError(_NO_POOLER)
        except BaseException:
            self.close()
            raise
        self.backend = Backend(pid, start)

    def __enter__(self) -> None:
        """Mark the time spent waiting for the server, for `Sessions` to watch."""
        self.asked_at = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self.asked_at = None

    def call(self, name: str, params: Sequence[object] = ()) -> list[Any]:
        with self:
            self._cursor.execute(SQL[name], params or None)
        return self._cursor.fetchall() if self._cursor.rownumber is not None else []

    def listen(self) -> None:
        self.call("listen")
        with self:
            self.conn.pgconn.prepare(b"snapshot", SQL["snapshot"])

    def snapshot(self) -> bytes | None:
        """On a session that listens: the server's snapshot, or None on any failure. An idle
        Processor does little else, so this goes straight to libpq, and leaves notifications there.
        """
        with self:
            result = self.conn.pgconn.exec_prepared(b"snapshot", None)
        return result.get_value(0, 0) if result.ntuples else None

    def attach(self) -> None:
        self.call("attach", (*self.identity, self.backend.start))

    def signal(self, backends: Iterable[Backend], *, terminate: bool) -> bool:
        """Cancel or end backends. False if all of them are gone already."""
        pairs = list(backends)
        columns = [pid for pid, _ in pairs], [str(start) for _, start in pairs]
        return bool(self.call("signal", (terminate, *columns)))

    def reset(self) -> None:
        """Forget all that users' SQL did to this session, or else close it."""
        try:
            with self:
                self.conn.execute(SQL["reset"])
        except psycopg.Error:
            self.close()

    def sever(self) -> None:
        """From any thread: break the connection, so that whoever waits on it gets an error."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.conn.close()
        self._socket.close()

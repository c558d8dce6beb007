"""The Processor's database sessions, and its identity in the fleet.

Every session is recorded in the database before it does any work, so that a peer can end it.
A session that breaks may still be running on the server: its backend is stopped before anything
that it was doing is undone or repeated.
"""

import logging
import os
import random
import re
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from importlib import resources
from typing import Any, Literal, NamedTuple
from uuid import UUID, uuid4
from weakref import WeakSet

import psycopg

from relay_pg.connection import connect, parse_dsn
from relay_pg.errors import ConnectionFailedError, RelayError, StateError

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
_DESK_SIZE = 3
_SILENCE = 20.0  # After this long without an answer, one of our own calls is given up.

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


class Sessions:
    """The pools that workers borrow from."""

    def __init__(self, dsn: str, workers: int) -> None:
        self.dsn = dsn
        self.identity = Identity.new()
        self.closed = threading.Event()
        self._idle: dict[Kind, list[Session]] = {"desk": [], "work": []}
        self._most_idle = max(workers, _DESK_SIZE)
        self._desks = threading.Semaphore(_DESK_SIZE)
        self._last_break = -float("inf")
        self._open: WeakSet[Session] = WeakSet()
        self._lock = threading.Lock()
        self._opened_ahead = 0
        self._unanswered: set[tuple[Session, float]] = set()

    def open(self, kind: Kind) -> Session:
        session = Session(self.dsn, kind, self.identity)
        with self._lock:
            self._open.add(session)
        return session

    def sever(self, unwanted: Callable[[Session], bool]) -> None:
        with self._lock:
            sessions = list(self._open)
        for session in filter(unwanted, sessions):
            session.sever()

    def watch(self) -> None:
        """Until closed, break off calls to a server or proxy that is up but does not answer."""

        def unanswered(session: Session) -> bool:
            now = time.monotonic()
            return session.kind != "work" and now - (session.asked_at or now) > _SILENCE

        while not self.closed.wait(_SILENCE / 10):
            self.sever(unanswered)

    def sever_unanswered_work(self, control: Session) -> None:
        """Users' SQL may take any time, so ask whether the server is still at it. If twice running
        it is not, the answer was lost on the way."""
        with self._lock:
            asked = {each: each.asked_at for each in self._open if each.kind == "work"}
        waiting = {(each, at) for each, at in asked.items() if at and at < time.monotonic() - 2}
        if waiting:
            busy = control.call("busy", ([each.backend.pid for each, _ in waiting],))
            waiting = {(each, at) for each, at in waiting if (each.backend.pid,) not in busy}
        for each, at in waiting & self._unanswered:
            if each.asked_at == at:
                each.sever()
        self._unanswered = waiting

    def note_break(self) -> None:
        self._last_break = time.monotonic()

    @property
    def shaken(self) -> bool:
        """Whether a session broke lately, so that the server may be crashing on some run."""
        return time.monotonic() - self._last_break < 600

    @contextmanager
    def borrow(self, kind: Kind) -> Iterator[Session]:
        session = self._take(kind)
        try:
            yield session
        except BaseException:
            session.close()
            raise
        finally:
            full = len(self._idle[kind]) >= self._most_idle
            if full or session.conn.closed or self.closed.is_set():
                session.close()
            else:
                self._idle[kind].append(session)

    def _take(self, kind: Kind) -> Session:
        while True:
            try:
                session = self._idle[kind].pop()
            except IndexError:
                break
            if session.identity is self.identity:
                return session
            session.close()
        session = self.open(kind)
        try:
            session.attach()
        except BaseException:
            session.close()
            raise
        if kind == "work":
            session.reset()
        return session

    def open_ahead(self, count: int) -> None:
        """Have this many work sessions ready, if that is easy, without waiting for them."""

        def open_them() -> None:
            with suppress(psycopg.Error, RelayError), ExitStack() as held:
                for _ in range(count):
                    held.enter_context(self.borrow("work"))

        with self._lock:
            if count <= self._opened_ahead:
                return
            self._opened_ahead = count
        threading.Thread(target=open_them, name="relay-connect", daemon=True).start()

    @contextmanager
    def desk(self) -> Iterator[Session]:
        """A session for one short piece of bookkeeping."""
        with self._desks, self.borrow("desk") as session:
            yield session

    def insist(
        self,
        name: str,
        params: Sequence[object],
        *,
        after: Backend | None = None,
        undo: Statement | None = None,
    ) -> list[Any]:
        """Make a call that is safe to repeat, through any outage.

        It waits until the backend `after` has stopped. If its session breaks, `undo` is called
        in its place and no rows are returned.
        """
        doubtful = [after] if after else []
        undoing = False
        for pause in backoff():
            if pause and self.closed.wait(pause):
                break
            session = None
            try:
                with self.desk() as session:
                    if doubtful and session.signal(doubtful, terminate=True):
                        continue
                    rows = session.call(name, params)
                    return [] if undoing else rows
            except (psycopg.Error, RelayError) as error:
                if not is_passing(error):
                    raise
                log.debug("Trying %s again after %s", name, type(error).__name__)
                if session:
                    doubtful.append(session.backend)
                    if undo:
                        (name, params), undoing = undo, True
        raise ConnectionFailedError("The Processor stopped before it could reach the database.")

    def drop_idle(self) -> None:
        self._opened_ahead = 0
        for kind in self._idle:
            idle, self._idle[kind] = self._idle[kind], []
            while idle:
                idle.pop().close()

    def close(self) -> None:
        self.closed.set()
        self.drop_idle()
        self.sever(lambda _: True)

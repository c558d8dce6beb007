"""The sessions that workers borrow.

Every session is recorded in the database before it does any work, so that a peer can end it.
A session that breaks may still be running on the server: its backend is stopped before anything
that it was doing is undone or repeated.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from weakref import WeakSet

import psycopg

from relay_pg.errors import ConnectionFailedError, RelayError
from relay_pg.processor.outages import backoff, is_passing
from relay_pg.processor.session import Backend, Identity, Kind, Session, Statement, log

_DESK_SIZE = 3
_SILENCE = 20.0  # After this long without an answer, one of our own calls is given up.


class Sessions:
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

        while not self.closed.wait(_SILENCE / 4):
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

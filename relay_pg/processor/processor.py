"""Puts the parts together, and sees a Processor through its life: start, outages, stop."""

import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib.metadata import version
from typing import Any, Self

import psycopg

from relay_pg.connection import default_dsn
from relay_pg.errors import InvalidInputError, PermissionDeniedError, StateError, translate
from relay_pg.handlers import Handlers
from relay_pg.install import check_schema
from relay_pg.processor.chores import Chores
from relay_pg.processor.control import Bell, Control
from relay_pg.processor.deadlines import Deadlines
from relay_pg.processor.event_loop import EventLoop
from relay_pg.processor.lanes.action import ActionLane
from relay_pg.processor.lanes.adhoc import AdhocLane
from relay_pg.processor.lanes.base import Context, Finished
from relay_pg.processor.lanes.coroutine import CoroutineLane
from relay_pg.processor.lanes.handler import HandlerLane
from relay_pg.processor.outages import backoff, is_evicted, is_passing
from relay_pg.processor.pools import Sessions
from relay_pg.processor.session import Identity, Session, log
from relay_pg.processor.workers import Lane, Line, Route, Workers

DEFAULT_WORKERS = 8
_PATIENCE = 5.0  # How long cancelled work is waited for.


class Processor:
    """Fires jobs and runs their work, on threads of its own. Any number can share a database.

    As a context manager it starts on entry, and on exit lets running work finish.

    Args:
        dsn: Where to connect, as role `pgrelay`, with no pooler in between. By default,
            `RELAY_PG_DSN` or else libpq's defaults.
        workers: How many SQL-channel, inline and sync-handler runs may be in progress at once.
        node: Also serve the channels that are restricted to this node.
        handlers: The handler channels to serve.
        on_finish: Called from worker threads with each batch of attempts that ended.
    """

    def __init__(
        self,
        dsn: str = "",
        *,
        workers: int = DEFAULT_WORKERS,
        node: str | None = None,
        handlers: Handlers | None = None,
        on_finish: Callable[[Sequence[Finished]], None] | None = None,
    ) -> None:
        if workers < 1:
            raise InvalidInputError(f"workers: {workers} is too low. Use 1 or more.")
        self._size, self._node = workers, node
        self._handlers = Handlers(handlers or Handlers())
        self._sessions = Sessions(dsn or default_dsn(), workers)
        self._deadlines = Deadlines()
        self._workers = Workers(workers, self._after_turn)
        self._bell = Bell()
        self._draining = threading.Event()
        self._control = Control(self._workers, self._bell, self._draining, self._surveyed)
        self._chores = Chores(self._sessions, self._handlers)
        self._loop = EventLoop()
        self._context = context = Context(
            self._sessions,
            self._deadlines,
            self._workers.offer,
            self._workers.slowed,
            on_finish,
            self._draining,
        )
        self._sql_lanes: dict[str, Lane] = {
            "action": ActionLane(context),
            "adhoc": AdhocLane(context),
        }
        self._handler_lanes = {
            name: CoroutineLane(context, handler, self._loop)
            if handler.is_async
            else HandlerLane(context, handler)
            for name, handler in self._handlers.items()
        }
        self._thread: threading.Thread | None = None
        self._joined: Identity | None = None
        self._give_up_at = float("inf")
        self._failure: Exception | None = None
        self._trouble = ""
        self._audit_at = 0.0
        self._jobs_due = False

    @property
    def id(self) -> str:
        """Its id in `pgrelay.processor` and in the log."""
        return self._sessions.identity.id

    @property
    def healthy(self) -> bool:
        """Whether it has reached the database in the last five seconds, and no async handler
        has blocked the event loop for as long."""
        in_touch = time.monotonic() - self._control.looked_at < 5
        return in_touch and not self._sessions.closed.is_set() and self._loop.lag() < 5

    def start(self) -> None:
        """Join the fleet and begin. Raises `RelayError` if it cannot."""
        if self._thread or self._sessions.closed.is_set():
            raise StateError("A Processor starts only once. Make a new one.")
        try:
            session = self._connect()
        except BaseException as error:
            self._close()
            if isinstance(error, psycopg.Error):
                raise translate(error) from error
            raise
        self._control.looked_at = time.monotonic()
        self._deadlines.start()
        threading.Thread(target=self._sessions.watch, name="relay-watchdog", daemon=True).start()
        self._thread = threading.Thread(
            target=self._live, args=[session], name="relay-control", daemon=True
        )
        self._thread.start()
        log.info("Processor started as %s, with %s workers", self.id, self._size)

    def stop(self, *, cancel: bool = False) -> None:
        """Start nothing more, and leave once running work has finished. Returns at once.

        Args:
            cancel: Interrupt running work too. Runs that are repeated after a crash go back in
                line.
        """
        self._draining.set()
        self._control.patience = 0.05
        if cancel:
            self._give_up_at = min(self._give_up_at, time.monotonic() + _PATIENCE)
            self._deadlines.cancel_all()
            # The control loop leaves by itself, unless it is waiting on a silent server.
            last_resort = threading.Timer(_PATIENCE + 1, self._sessions.close)
            last_resort.daemon = True
            last_resort.start()
        self._bell.ring()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until it has stopped, and say whether it has. Raises the error that stopped it."""
        if self._thread:
            self._thread.join(timeout)
            if self._thread.is_alive():
                return False
        if self._failure:
            raise self._failure
        return True

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.wait()

    def _connect(self) -> Session:
        session = self._sessions.open("control")
        try:
            check_schema(session.conn)
            self._check_role(session)
            if self._joined is not session.identity:
                about = socket.gethostname(), os.getpid(), self._node, self._size
                serves = list(self._handlers), version("relay-pg")
                params = *session.identity, *about, *serves, bool(self._joined)
                ((self._context.system_id,),) = session.call("join", params)
                self._joined = session.identity
            session.attach()
            self._sessions.sever(
                lambda other: (
                    other.identity is not session.identity or other.server != session.server
                )
            )
            with self._sessions.desk():  # Before users' work can take the last connections.
                pass
        except BaseException:
            session.close()
            raise
        return session

    def _check_role(self, session: Session) -> None:
        for login, role, is_superuser in session.call("excess_power"):
            what = "a superuser" if is_superuser else "the owner of schema pgrelay"
            raise PermissionDeniedError(
                f"The Processor will not run as {login}, which is {what}: job SQL would get that "
                "power. Connect as role pgrelay, which `relay-pg migrate` creates."
                if login == role
                else f"The Processor will not run as {login}, which holds {role}, {what}: job SQL "
                f"would get that power. Connect as role pgrelay, and revoke {role} from it."
            )

        for (login,) in session.call("lacks_role"):
            raise PermissionDeniedError(
                f"The Processor cannot run as {login}. Connect as role pgrelay, which "
                "`relay-pg migrate` creates."
            )

    def _live(self, session: Session | None) -> None:
        pauses = backoff()
        try:
            while session or not self._done():
                try:
                    with closing(session or self._connect()) as current:
                        if not session:
                            log.info("Connected again, as %s", self.id)
                            self._trouble = ""
                        session, pauses = current, backoff()
                        self._control.serve(current, self._done)
                        if self._idle():  # Otherwise the fleet rescues what is left.
                            current.call("retire", (*current.identity, self.id))
                    break
                except Exception as error:
                    self._recover(error)
                    session = None
                    time.sleep(max(next(pauses), 0.02))
        except Exception as error:
            self._failure = translate(error) if isinstance(error, psycopg.Error) else error
            self.stop(cancel=True)
            while not self._done():
                time.sleep(0.05)
        finally:
            self._close()
            log.info("Processor stopped")

    def _recover(self, error: Exception) -> None:
        if not is_passing(error):
            raise error
        self._sessions.note_break()
        self._sessions.drop_idle()
        if is_evicted(error):
            log.warning("The fleet gave Processor %s up for dead; joining again", self.id)
            self._sessions.identity = Identity.new()
            self._deadlines.cancel_present()
        elif (trouble := str(error).partition("\n")[0]) != self._trouble:
            self._trouble = trouble
            log.warning("Lost the database; trying again: %s", trouble)

    def _close(self) -> None:
        for part in (self._workers, self._deadlines, self._loop, self._sessions, self._bell):
            part.close()

    def _idle(self) -> bool:
        lanes = self._handler_lanes.values()
        unsettled = any(isinstance(lane, CoroutineLane) and lane.busy for lane in lanes)
        return not unsettled and self._workers.idle

    def _done(self) -> bool:
        return self._draining.is_set() and (self._idle() or time.monotonic() > self._give_up_at)

    def _after_turn(self, line: Line) -> None:
        # A due job, or a run in another line, may have been waiting for this run to end.
        if line.track != "event" and (self._jobs_due or line.track != "job"):
            self._bell.ring()

    def _surveyed(self, session: Session, seen: dict[str, Any]) -> None:
        if time.monotonic() >= self._audit_at:
            self._audit_at = time.monotonic() + 2
            self._sessions.sever_unanswered_work(session)
            if self._sessions.shaken:
                self._context.abandon_forgotten(session)
        for name, (lane, serial) in (seen["channels"] or {}).items():
            self._workers.routes[name] = Route(
                self._sql_lanes.get(lane) or self._handler_lanes[name], serial
            )
        self._workers.max_detached = int(seen["options"]["exec_max_detached"])
        self._jobs_due = seen["jobs"]
        self._deadlines.stop_runs(seen["stops"])
        if not self._draining.is_set():
            if self._control.crowd_ahead:
                self._sessions.open_ahead(self._size - 1)
            self._chores.consider(seen["options"]["log_retention_hours"], seen["discard"])

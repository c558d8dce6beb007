"""The control loop of one session: heartbeat, wake-ups, firing and rescue. No user code runs here.

It looks at the database each second, which is the guarantee, and sooner when a NOTIFY, a worker
or a known due time asks for it. A look is a survey, except while the Processor rests: it then
first asks whether anybody has committed anything since the last survey.
"""

import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from relay_pg.processor.firing import HORIZON, Firing
from relay_pg.processor.session import Backend, Session, log
from relay_pg.processor.workers import TRACKS, Line, Workers

_POLL = 1.0
_LEAST_GAP = 0.002
_GIVE_WAY = 0.5  # The longest that a survey waits for firing.
_NEVER = float("inf")
_LEAD = 0.002  # How early a step is sent, when there is nothing else to do; see `pgrelay._fire`.


class DatabaseClock:
    """The database's time, as epoch seconds. It errs on the side of late."""

    def __init__(self) -> None:
        self._offsets: deque[float] = deque(maxlen=8)
        self.offset = 0.0

    def observe(self, asked_at: float, database_time: float, answered_at: float) -> None:
        if database_time - asked_at < self.offset:  # It stepped back.
            self._offsets.clear()
        self._offsets.append(database_time - answered_at)
        self.offset = max(self._offsets)

    def now(self) -> float:
        return time.monotonic() + self.offset


class Bell:
    """Lets any thread ask the control loop for a survey."""

    def __init__(self) -> None:
        self.reader, self._writer = socket.socketpair()
        self.reader.setblocking(False)
        self._writer.setblocking(False)
        self.rung = False

    def ring(self) -> None:
        if not self.rung:
            self.rung = True
            with suppress(OSError):  # Full, or closed.
                self._writer.send(b".")

    def close(self) -> None:
        self.reader.close()
        self._writer.close()


class Control:
    """`on_survey` gets each survey before the workers do."""

    def __init__(
        self,
        workers: Workers,
        bell: Bell,
        draining: threading.Event,
        on_survey: Callable[[Session, dict[str, Any]], None],
    ) -> None:
        self.fires = True
        self.crowd_ahead = False  # Whether many jobs are about to be due.
        self.patience = _NEVER  # The longest time between two calls of `done`.
        self.surveyed_at = self.looked_at = -_NEVER
        self._workers, self._bell, self._on_survey = workers, bell, on_survey
        self._draining = draining
        self._firing = Firing()
        self._clock = DatabaseClock()
        self._survey_at = self._not_before = self._cost = self._fired_at = 0.0
        self._served: dict[str, Any] = {}
        self._rest_until, self._snapshot = 0.0, b""

    def serve(self, session: Session, done: Callable[[], bool]) -> None:
        """Loop until `done()`, or until the session breaks."""
        session.conn.add_notify_handler(lambda note: self._heard(note.payload))
        session.listen()
        self._firing.clear()
        self._survey(session)
        with selectors.DefaultSelector() as selector:
            selector.register(session.conn.fileno(), selectors.EVENT_READ, session)
            selector.register(self._bell.reader, selectors.EVENT_READ)
            while not done():
                self._next(session, selector)

    def _next(self, session: Session, selector: selectors.BaseSelector) -> None:
        """Fire, survey or wait, whichever is due."""
        now = time.monotonic()
        fire_at = _NEVER if self._draining.is_set() else self._firing.next_due - self._clock.offset
        slack = 0.0
        if fire_at > self._fired_at + 10 * _LEAD:
            fire_at, slack = fire_at - _LEAD, 0.001  # A selector may wake this much too late.
        if self._bell.rung:
            self._survey_soon(0)
        survey_at = max(self._not_before, self._survey_at)
        if fire_at < max(now, survey_at) + 2 * self._cost:  # It would delay the step.
            survey_at += _GIVE_WAY
        if survey_at <= now:
            self._look(session, now)
        elif fire_at <= now + slack:
            if fire_at > now:
                time.sleep(fire_at - now)
            self._fire(session)
        else:
            self._wait(selector, min(fire_at - slack - now, survey_at - now, self.patience))

    def _survey_soon(self, seconds: float) -> None:
        self._rest_until = min(self._rest_until, time.monotonic() + seconds)
        self._survey_at = min(self._survey_at, time.monotonic() + seconds)

    def _look(self, session: Session, now: float) -> None:
        if now < self._rest_until and session.snapshot() == self._snapshot:
            self.looked_at = now
            self._survey_at = min(now + _POLL, self._rest_until)
            self._hear(session)
        else:
            self._survey(session)

    def _wait(self, selector: selectors.BaseSelector, seconds: float) -> None:
        for key, _ in selector.select(seconds):
            if key.data is None:
                self._bell.reader.recv(4096)
                continue
            key.data.conn.pgconn.consume_input()
            self._hear(key.data)

    def _hear(self, session: Session) -> None:
        while note := session.conn.pgconn.notifies():
            self._heard(note.extra.decode(errors="replace"))

    def _heard(self, hint: str) -> None:
        track, _, channel = hint.partition(" ")
        if track not in TRACKS:
            self._survey_soon(0)
        elif channel in self._served and not self._draining.is_set():
            self._workers.offer(Line(channel, track))

    def _fire(self, session: Session) -> None:
        # If nothing advances, a peer has fired the jobs and may need help, or a user holds them.
        pause = 0.05
        moment = max(self._clock.now(), self._firing.next_due + 1e-6)
        for line, count in self._firing.fire(session, moment):
            pause = min(pause, 0.01 if line else 0)
            if line:
                self._workers.offer(line, count)
        self._fired_at = time.monotonic()
        self._survey_soon(pause)

    def _survey(self, session: Session) -> None:
        self._bell.rung = False
        asked_at = time.monotonic()
        self._survey_at = asked_at + _POLL
        state = "draining" if self._draining.is_set() else "running"
        ((seen,),) = session.call("survey", (*session.identity, state, HORIZON))
        self.surveyed_at = self.looked_at = time.monotonic()
        self._snapshot = seen["snapshot"].encode()
        resting = seen["rest"] is not None and self._workers.idle
        self._rest_until = asked_at + seen["rest"] if resting else 0
        self._clock.observe(asked_at, seen["now"], self.surveyed_at)
        self._served = seen["channels"] or {}
        self._on_survey(session, seen)
        if seen["lost"]:
            self._rescue(session, seen["lost"])
        if seen["more"]:
            self._survey_soon(0)
        if not self._draining.is_set():
            self._dispatch(session, seen)
        self._cost = max(time.monotonic() - asked_at, _LEAST_GAP)
        self._not_before = time.monotonic() + min(self._cost, 0.25)

    def _dispatch(self, session: Session, seen: dict[str, Any]) -> None:
        if not (seen["jobs"] and self.fires):
            self._firing.clear()
            self.crowd_ahead = False
        elif not self._firing.backlog(seen["now"]):  # Reading a burst again would only slow it.
            self._firing.read(session, seen["now"])
            self.crowd_ahead = self._firing.backlog(seen["now"] + HORIZON.total_seconds())
        lines = seen["lines"] or ()
        # Fire first, so that a newer occurrence replaces a stale one before a worker gets to it.
        if lines and self._firing.next_due <= seen["now"]:
            self._fire(session)
        for channel, track, ready, next_at in lines:
            if ready:
                self._workers.rewind(Line(channel, track))
            if next_at is not None:
                self._survey_soon(next_at - self._clock.now())

    def _rescue(self, session: Session, lost: dict[str, list[list[Any]]]) -> None:
        for name, backends in lost.items():
            if session.signal(map(Backend._make, backends), terminate=True):
                self._survey_soon(0.1)
            elif (held := session.call("retire", (*session.identity, name))[0][0]) is not None:
                log.warning("Processor %s is gone; rescued its %s runs", name, held)
                self._survey_soon(0)

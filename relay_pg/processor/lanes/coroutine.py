"""Async Python handlers.

A turn does not wait for them: it either settles those that have ended, or claims as many as there
is room for. A channel has two threads, so that both go on at once. While runs are quick, a turn
also claims ahead. Like the rest of a sync batch, those runs start soon or are handed back.
"""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Mapping
from contextvars import Context as Variables
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from relay_pg.handlers import Handler
from relay_pg.processor.deadlines import Detail, Flight
from relay_pg.processor.event_loop import EventLoop
from relay_pg.processor.lanes.base import Claimed, Context, Ended, release, start_by
from relay_pg.processor.lanes.handler import Runs, raised, returned
from relay_pg.processor.lanes.lookahead import Lookahead
from relay_pg.processor.session import log
from relay_pg.processor.workers import BATCHED_TRACKS, LARGEST_BATCH, Ask, Line, Turn

DEFAULT_CONCURRENCY = 100
_GATHER = 0.02  # How long a run that has ended waits for others, to be settled with them.


class _Claim(NamedTuple):
    line: Line
    token: UUID
    at: float
    start_by: float
    hand_back: Callable[[], None]


class _Task(Flight):
    """Keep it out of reference cycles: collecting one for each run costs more than the run."""

    def __init__(self, claim: _Claim, run: Claimed) -> None:
        super().__init__(claim.line, claim.token)
        self.claim, self.run = claim, run
        self.started = 0.0
        self.cancelled: threading.Event  # Once it has started.
        self.task: asyncio.Task[None] | None = None

    def trim(self) -> tuple[int, int | None, float] | None:
        if not self.started:
            self.claim.hand_back()
            return None
        return self.run.id, self.run.timeout_seconds, self.started

    def interrupt(self, *, force: bool) -> None:
        self.cancelled.set()
        if self.task and not force:  # Cancelling twice would break into the handler's clean-up.
            self.task.get_loop().call_soon_threadsafe(self.task.cancel)


class CoroutineLane:
    def __init__(self, context: Context, handler: Handler, loop: EventLoop) -> None:
        self._context, self._handler, self._loop = context, handler, loop
        self._most = handler.concurrency or DEFAULT_CONCURRENCY
        self._tasks: set[_Task] = set()  # From the claim until they are handed in.
        self._placed: deque[_Task] = deque()  # Not started, but sure of a place.
        self._spare: deque[_Task] = deque()  # Claimed ahead.
        self._running = 0
        self._ahead = Lookahead()
        self._gathered: dict[_Task, Ended] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._ended: deque[tuple[_Task, Ended | None]] = deque()  # None: handed back.
        self._waiting: dict[Line, None] = {}  # For room, in order.
        self._claiming, self._settling = threading.Lock(), threading.Lock()

    @property
    def busy(self) -> bool:
        return bool(self._tasks or self._ended or self._settling.locked())

    def own_threads(self, line: Line) -> int | None:
        return 2

    def turn(self, line: Line, ask: Ask, serial: bool) -> Turn:
        if self._ended and self._settling.acquire(blocking=False):
            try:
                self._context.offer(line, 1)
                self._settle(line)
            finally:
                self._settling.release()
            return Turn(again=True, passed=True)
        with self._claiming:
            if not (room := self._room_for(line, serial)):
                return Turn(passed=True)
            free, asked_at = max(0, self._most - len(self._tasks)), time.monotonic()
            with self._context.holding(token := uuid4()):
                runs = self._context.claim(token, line, "handler", Ask(room, ask.head), None)
                self._context.hold(token, len(runs))
            if not runs:
                self._call_next()
                return Turn()
            now = time.monotonic()
            claim = _Claim(line, token, now, start_by(runs[0], asked_at, now), self._hand_back)
            if now >= claim.start_by or line.track not in BATCHED_TRACKS:
                self._ahead.pause()  # They would go back, or hold up runs that are claimed singly.
            flights = [_Task(claim, run) for run in runs]
            if spare := flights[free:]:
                self._context.deadlines.watch(spare[-1])  # In case no place comes free.
            self._tasks.update(flights)
            self._placed.extend(flights[:free])
            self._spare.extend(spare)
            self._call_next()
        started = asyncio.run_coroutine_threadsafe(self._start(flights[-1]), self._loop.get())
        if line.track == "quarantine":
            started.result()
        return Turn(len(runs), len(runs), head=runs[0].head, full=len(runs) == room)

    def _room_for(self, line: Line, serial: bool) -> int:
        """How many runs the line may claim now. The lines of a channel take turns."""
        self._waiting[line] = None
        batched = all(each.track in BATCHED_TRACKS for each in list(self._waiting))
        most = 1 if serial else self._most + (self._ahead.runs if batched else 0)
        if (room := most - len(self._tasks) - max(0, len(self._ended) - most)) <= 0:
            return 0
        first = next(iter(self._waiting))
        if first != line and line.track != "quarantine":
            self._call_next()
            if first.track == "quarantine":  # Its turn may wait for another channel's run.
                del self._waiting[first]
            return 0
        del self._waiting[line]
        if self._context.draining.is_set() or self._loop.lag():  # Leave the runs to a peer.
            return 0
        return min(room, max(self._most, LARGEST_BATCH))

    def _call_next(self) -> None:
        if self._waiting:
            self._context.offer(next(iter(self._waiting)), 1)

    def _settle(self, turn_of: Line) -> None:
        claims: dict[_Claim, list[tuple[_Task, Ended | None]]] = defaultdict(list)
        for _ in range(len(self._ended)):
            each = self._ended.popleft()
            claims[each[0].claim].append(each)
        for (line, token, claimed_at, *_), batch in claims.items():
            try:
                if unstarted := [flight.run for flight, ended in batch if not ended]:
                    self._context.sessions.insist(*release(token, line, unstarted))
                    self._context.slowed(line)
                if attempts := [ended for _, ended in batch if ended]:
                    self._context.settle(token, attempts)
                    self._context.report(line.channel, claimed_at, attempts)
            except Exception as error:  # The control loop gives the claim up.
                self._context.sessions.note_break()
                log.warning("Cannot record runs of channel %r: %s", line.channel, error)
            self._context.hold(token, -len(batch))
            if line != turn_of:
                self._context.offer(line, 1)

    async def _start(self, last: _Task) -> None:
        self._fill(asyncio.get_running_loop(), time.monotonic())
        if last.line.track == "quarantine" and last.task:
            await asyncio.wait([last.task])

    def _fill(self, loop: asyncio.AbstractEventLoop, now: float) -> None:
        """Start as many runs as the handler's concurrency allows."""
        flight: _Task | None
        while self._running < self._most:
            if self._placed:
                flight = self._placed.popleft()
            elif not (flight := self._next_spare()):
                return
            elif now >= flight.claim.start_by or self._context.draining.is_set():
                self._hand_back(flight)
                return
            self._running += 1
            flight.task = loop.create_task(self._execute(flight), context=Variables())

    def _next_spare(self) -> _Task | None:
        try:
            return self._spare.popleft()
        except IndexError:  # Two threads take from it, so asking first would not do.
            return None

    def _hand_back(self, *taken: _Task) -> None:
        self._ahead.pause()
        flights = dict.fromkeys([*taken, *iter(self._next_spare, None)])
        for flight in flights:
            self._context.deadlines.land(flight)
        self._pass_on(flights)

    async def _execute(self, flight: _Task) -> None:
        detail: Detail | None
        deadlines = self._context.deadlines
        runs = Runs(self._context, flight)
        flight.cancelled, flight.started = runs.cancelled, time.monotonic()
        deadlines.watch(flight)
        try:
            work: Coroutine[Any, Any, object] = self._handler.function(runs.make(flight.run))
            detail = returned(self._handler, await work)
        except BaseException as error:
            detail = raised(error)
        deadlines.land(flight)
        if not (detail and "artifact" in detail):
            detail = flight.interruption or detail
        now = time.monotonic()
        self._gathered[flight] = flight.run, flight.started, now, detail
        loop, count = asyncio.get_running_loop(), len(self._gathered)
        self._running -= 1
        self._fill(loop, now)
        if count == (len(self._tasks) + 1) // 2 or count == len(self._tasks):
            loop.call_soon(self._hand_in)  # After the others that end in this round of the loop.
        elif count == 1:
            self._timer = loop.call_later(_GATHER, self._hand_in)

    def _hand_in(self) -> None:
        if self._timer:
            self._timer.cancel()
        gathered, self._gathered = self._gathered, {}
        if gathered and self._most > 1:  # One at a time keeps the order; handing back would not.
            seconds = time.monotonic() - min(flight.started for flight in gathered)
            self._ahead.record(len(gathered), seconds)
        self._pass_on(gathered)

    def _pass_on(self, flights: Mapping[_Task, Ended | None]) -> None:
        self._ended.extend(flights.items())
        self._tasks.difference_update(flights)
        for line in {flight.line for flight in flights}:
            self._context.offer(line, 1)

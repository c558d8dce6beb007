"""Async Python handlers.

A turn does not wait for them: it either settles those that have ended, or claims as many as there
is room for. A channel has two threads, so that both go on at once. Every claimed run starts at
once, so there is nothing to hand back.
"""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Coroutine
from typing import Any
from uuid import UUID, uuid4

from relay_pg.handlers import Handler
from relay_pg.processor.deadlines import Detail, Flight
from relay_pg.processor.event_loop import EventLoop
from relay_pg.processor.lanes.base import Claimed, Context, Ended
from relay_pg.processor.lanes.handler import Runs, raised, returned
from relay_pg.processor.session import log
from relay_pg.processor.workers import Ask, Line, Turn

DEFAULT_CONCURRENCY = 100
_GATHER = 0.02  # How long a run that has ended waits for others, to be settled with them.


class _Task(Flight):
    def __init__(self, context: Context, line: Line, token: UUID, run: Claimed) -> None:
        super().__init__(line, token)
        self.run = run
        self.started = 0.0
        self.runs = Runs(context, self)
        self.task: asyncio.Task[None]

    def trim(self) -> tuple[int, int | None, float]:
        return self.run.id, self.run.timeout_seconds, self.started

    def interrupt(self, *, force: bool) -> None:
        self.runs.cancelled.set()
        if not force:  # Cancelling twice would break into the handler's clean-up.
            self.task.get_loop().call_soon_threadsafe(self.task.cancel)


class CoroutineLane:
    def __init__(self, context: Context, handler: Handler, loop: EventLoop) -> None:
        self._context, self._handler, self._loop = context, handler, loop
        self._most = handler.concurrency or DEFAULT_CONCURRENCY
        self._tasks: set[_Task] = set()  # From the claim until they are handed in.
        self._gathered: dict[_Task, Ended] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._ended: deque[tuple[_Task, Ended]] = deque()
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
            with self._context.holding(token := uuid4()):
                runs = self._context.claim(token, line, "handler", Ask(room, ask.head), None)
                self._context.hold(token, len(runs))
            flights = [_Task(self._context, line, token, run) for run in runs]
            self._tasks.update(flights)
            self._call_next()
        if not flights:
            return Turn()
        started = asyncio.run_coroutine_threadsafe(self._start(flights), self._loop.get())
        if line.track == "quarantine":
            started.result()
        return Turn(len(runs), len(runs), head=runs[0].head, full=len(runs) == room)

    def _room_for(self, line: Line, serial: bool) -> int:
        """How many runs the line may claim now. The lines of a channel take turns."""
        most = 1 if serial else self._most
        self._waiting[line] = None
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
        return room

    def _call_next(self) -> None:
        if self._waiting:
            self._context.offer(next(iter(self._waiting)), 1)

    def _settle(self, turn_of: Line) -> None:
        claims: dict[tuple[Line, UUID], list[Ended]] = defaultdict(list)
        for _ in range(len(self._ended)):
            flight, ended = self._ended.popleft()
            claims[flight.line, flight.token].append(ended)
        for (line, token), batch in claims.items():
            try:
                self._context.settle(token, batch)
                self._context.report(line.channel, batch[0][1], batch)
            except Exception as error:  # The control loop gives the claim up.
                self._context.sessions.note_break()
                log.warning("Cannot record runs of channel %r: %s", line.channel, error)
            self._context.hold(token, -len(batch))
            if line != turn_of:
                self._context.offer(line, 1)

    async def _start(self, flights: list[_Task]) -> None:
        start = asyncio.get_running_loop().create_task
        for flight in flights:
            flight.task = start(self._execute(flight))
        if flight.line.track == "quarantine":
            await asyncio.wait([flight.task])

    async def _execute(self, flight: _Task) -> None:
        detail: Detail | None
        deadlines = self._context.deadlines
        flight.started = time.monotonic()
        deadlines.watch(flight)
        try:
            work: Coroutine[Any, Any, object] = self._handler.function(flight.runs.make(flight.run))
            detail = returned(self._handler, await work)
        except BaseException as error:
            detail = raised(error)
        deadlines.land(flight)
        if not (detail and "artifact" in detail):
            detail = flight.interruption or detail
        self._gathered[flight] = flight.run, flight.started, time.monotonic(), detail
        loop, count = asyncio.get_running_loop(), len(self._gathered)
        if count == (len(self._tasks) + 1) // 2 or count == len(self._tasks):
            loop.call_soon(self._hand_in)  # After the others that end in this round of the loop.
        elif count == 1:
            self._timer = loop.call_later(_GATHER, self._hand_in)

    def _hand_in(self) -> None:
        if self._timer:
            self._timer.cancel()
        gathered, self._gathered = self._gathered, {}
        self._ended.extend(gathered.items())
        self._tasks.difference_update(gathered)
        for line in {flight.line for flight in gathered}:
            self._context.offer(line, 1)

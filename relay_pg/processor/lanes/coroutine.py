"""Async Python handlers, which all run on one event loop.

A turn does not wait for them: it settles those that have ended, and claims as many as there is
room for. Every claimed run starts at once, so there is nothing to hand back.
"""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any
from uuid import UUID, uuid4

from relay_pg.handlers import Handler
from relay_pg.processor.deadlines import Detail, Flight
from relay_pg.processor.lanes.base import Claimed, Context, Ended
from relay_pg.processor.lanes.handler import Runs, raised, returned
from relay_pg.processor.session import log
from relay_pg.processor.workers import Ask, Line, Turn

DEFAULT_CONCURRENCY = 100


class EventLoop:
    """An event loop on a thread of its own, started when first needed."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        self._answered = threading.Event()
        self._answered.set()
        self._asked_at = 0.0

    def get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(
                    target=self._run, args=[self._loop], name="relay-async", daemon=True
                ).start()
            return self._loop

    def lag(self) -> float:
        """How long the loop has left a ping unanswered: 0 unless a handler is blocking it."""
        with self._lock:
            if self._loop is None:
                return 0.0
            if self._answered.is_set():
                self._answered, self._asked_at = threading.Event(), time.monotonic()
                self._loop.call_soon_threadsafe(self._answered.set)
        return 0.0 if self._answered.wait(0.25) else time.monotonic() - self._asked_at

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            while self._loop:
                with suppress(SystemExit, KeyboardInterrupt):  # From a task that a handler made.
                    runner.get_loop().run_forever()

    def close(self) -> None:
        with self._lock:
            loop, self._loop = self._loop, None
        if loop:
            with suppress(RuntimeError):  # It has closed already.
                loop.call_soon_threadsafe(loop.stop)


class _Task(Flight):
    def __init__(self, context: Context, line: Line, token: UUID, run: Claimed) -> None:
        super().__init__(line, token)
        self.run = run
        self.started = time.monotonic()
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
        self._ended: deque[tuple[UUID, Ended]] = deque()
        self._tasks: set[_Task] = set()
        self._starved: set[Line] = set()
        self._lock = threading.Lock()
        self.unsettled = 0

    def own_threads(self, line: Line) -> int | None:
        return 1

    def turn(self, line: Line, ask: Ask, serial: bool) -> Turn:
        settled = self._settle(line.channel)
        room = (1 if serial else self._handler.concurrency or DEFAULT_CONCURRENCY) - self.unsettled
        if settled and self._starved - {line}:  # They have waited longer.
            starved, self._starved = self._starved - {line}, set()
            for other in starved:
                self._context.offer(other, 1)
            return Turn(again=True)
        if room <= 0:
            self._starved.add(line)
            return Turn()
        if self._context.draining or self._loop.lag():  # Leave the runs to a peer.
            return Turn(again=bool(settled))
        with self._context.holding(token := uuid4()):
            runs = self._context.claim(token, line, "handler", Ask(room, ask.head), None)
            self._count(token, len(runs))
        if runs:
            start = self._start(line, token, runs)
            started = asyncio.run_coroutine_threadsafe(start, self._loop.get())
            if line.track == "quarantine":
                started.result()
        return Turn(len(runs), len(runs), head=runs[0].head if runs else None, again=bool(settled))

    def _settle(self, channel: str) -> int:
        by_token: dict[UUID, list[Ended]] = defaultdict(list)
        with self._lock:
            while self._ended:
                token, ended = self._ended.popleft()
                by_token[token].append(ended)
        for token, batch in by_token.items():
            try:
                self._context.settle(token, batch)
                self._context.report(channel, batch[0][1], batch)
            except Exception as error:  # The control loop gives the claim up.
                self._context.sessions.note_break()
                log.warning("Cannot record runs of channel %r: %s", channel, error)
            self._count(token, -len(batch))
        return len(by_token)

    def _count(self, token: UUID, change: int) -> None:
        self._context.hold(token, change)
        with self._lock:
            self.unsettled += change

    async def _start(self, line: Line, token: UUID, runs: list[Claimed]) -> None:
        for run in runs:
            flight = _Task(self._context, line, token, run)
            self._tasks.add(flight)  # The loop holds tasks only weakly.
            flight.task = asyncio.create_task(self._execute(flight))
        if line.track == "quarantine":
            await asyncio.wait([flight.task])

    async def _execute(self, flight: _Task) -> None:
        detail: Detail | None
        with self._context.deadlines.watching(flight):
            try:
                run = flight.runs.make(flight.run)
                work: Coroutine[Any, Any, object] = self._handler.function(run)
                detail = returned(self._handler, await work)
            except BaseException as error:
                detail = raised(error)
        if not (detail and "artifact" in detail):
            detail = flight.interruption or detail
        self._tasks.discard(flight)
        with self._lock:
            first = not self._ended
            self._ended.append(
                (flight.token, (flight.run, flight.started, time.monotonic(), detail))
            )
        if first:
            self._context.offer(flight.line, 1)

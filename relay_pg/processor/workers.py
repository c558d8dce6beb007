"""Hands out turns. A turn is one worker thread taking one batch from one line.

Lines that may have work wait in a rotation, so a flood on one gets no more turns than any other.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple, Protocol

from relay_pg.processor.outages import is_passing
from relay_pg.processor.session import log

_BATCH_SECONDS = 0.06  # Inside the 100 ms after which a batch starts nothing more.
LARGEST_BATCH = 1000
TRACKS = "job", "event", "single", "detached", "quarantine"  # Type `pgrelay.track`.
BATCHED_TRACKS = TRACKS[:2]  # The others are claimed one run at a time.


class Line(NamedTuple):
    """The waiting runs of one channel on one track."""

    channel: str
    track: str


class Ask(NamedTuple):
    """What to claim from a line."""

    size: int = 1
    head: float | None = None  # Where to start, while there is a backlog; see `pgrelay._claim`.


class Turn(NamedTuple):
    claimed: int = 0
    finished: int = 0
    seconds: float = 0.0
    head: float | None = None
    again: bool = False  # Whether the line deserves another look even if nothing was claimed.
    passed: bool = False  # Whether it left the line alone.
    full: bool = False  # For a lane that sizes its own claims: whether it got all it asked for.


class Lane(Protocol):
    def own_threads(self, line: Line) -> int | None:
        """How many threads the line has beside the workers, or None if it shares them."""

    def turn(self, line: Line, ask: Ask, serial: bool) -> Turn: ...


class Route(NamedTuple):
    lane: Lane
    serial: bool


class _Worker:
    def __init__(self) -> None:
        self.go = threading.Lock()
        self.go.acquire()
        self.task: tuple[Line, Route, list[Hashable]] | None = None


class Workers:
    """`on_turn` is called, on the worker's thread, after each turn that claimed something."""

    def __init__(self, count: int, on_turn: Callable[[Line], None]) -> None:
        self.routes: dict[str, Route] = {}
        self.max_detached = 1
        self.turns = 0
        self._count = count
        self._on_turn = on_turn
        self._lock = threading.Lock()
        self._wanted: dict[Line, int] = {}
        self._asks: dict[Line, Ask] = defaultdict(Ask)
        self._busy: Counter[Hashable] = Counter()
        self._idle: list[_Worker] = []  # A stack, so that the warmest thread goes first.
        self._closed = False

    @property
    def idle(self) -> bool:
        with self._lock:
            return not (self._wanted or self._busy["all"])

    def offer(self, line: Line, runs: int = 1) -> None:
        """Say that the line may have this many runs waiting."""
        with self._lock:
            self._want(line, -(-runs // self._asks[line].size))
            self._dispatch()

    def rewind(self, line: Line) -> None:
        """Offer the line from its very head."""
        self._asks[line] = Ask(self._asks[line].size)
        self.offer(line)

    def slowed(self, line: Line) -> None:
        """A batch met a slow run: spread what was behind it over all the workers."""
        self._asks[line] = Ask()
        self.offer(line, self._count)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().go.release()

    def _want(self, line: Line, workers: int) -> None:
        if line.channel in self.routes and not self._closed:
            self._wanted[line] = max(self._wanted.get(line, 0), min(workers, self._count))

    def _limits(self, line: Line, route: Route) -> dict[Hashable, int]:
        """What a turn at the line counts against, with the most that may be busy in each."""
        limits: dict[Hashable, int] = {("channel", line.channel): 1} if route.serial else {}
        if line.track == "detached":
            return limits | {"detached": self.max_detached}
        if (own := route.lane.own_threads(line)) is not None:
            limits["own", line.channel] = own
        if line.track == "quarantine":
            return limits | {"quarantine": 1}
        if own is not None:
            return limits
        # One-off work leaves a worker for occurrences, and with enough workers a line leaves one
        # for the other lines.
        share = self._count
        if line.track != "job":
            share = limits["events"] = max(1, share - 1)
        ask = self._asks[line]
        if line.track == "event" and ask.size > 1 and ask.head is None:
            return limits | {"workers": self._count, line: 1}  # A trickle of quick runs.
        return limits | {"workers": self._count, line: share - (self._count > 4)}

    def _dispatch(self) -> None:
        while self._wanted:
            for line in self._wanted:
                route = self.routes[line.channel]
                limits = self._limits(line, route)
                if all(self._busy[key] < most for key, most in limits.items()):
                    break
            else:
                return
            if more := self._wanted.pop(line) - 1:
                self._wanted[line] = more  # At the back.
            counted = [*limits, "all"]
            self._busy.update(counted)
            worker = self._idle.pop() if self._idle else self._hire()
            worker.task = line, route, counted
            worker.go.release()

    def _hire(self) -> _Worker:
        worker = _Worker()
        threading.Thread(target=self._work, args=[worker], name="relay-worker", daemon=True).start()
        return worker

    def _work(self, worker: _Worker) -> None:
        while worker.go.acquire() and worker.task:
            (line, route, counted), worker.task = worker.task, None
            ask = self._asks[line]
            try:
                turn = route.lane.turn(line, ask, route.serial)
            except Exception as error:  # The next survey offers the line again.
                turn = Turn()
                log.warning(
                    "Cannot work on channel %r: %s",
                    line.channel,
                    error,
                    exc_info=not is_passing(error),
                )
            with self._lock:
                self._busy.subtract(counted)
                self._learn(line, ask, turn)
                if self._closed:
                    worker.go.release()
                else:
                    self._idle.append(worker)
                    self._dispatch()
            if turn.claimed or turn.again:
                self._on_turn(line)

    def _learn(self, line: Line, ask: Ask, turn: Turn) -> None:
        """Size the line's next batch to take about `_BATCH_SECONDS`, and queue its next turn."""
        if turn.passed:
            if turn.again:
                self._want(line, 1)
            return
        size = ask.size
        if turn.claimed:
            self.turns += 1
            fits = int(turn.finished * _BATCH_SECONDS / max(turn.seconds, 1e-6))
            if turn.finished < turn.claimed:
                size = min(fits, turn.finished)
            elif turn.claimed >= size:
                size = min(fits, size * 16, LARGEST_BATCH)
            elif turn.seconds > _BATCH_SECONDS:
                size = fits
        now = self._asks[line]
        # A rewind during the turn stands: something is waiting behind this batch.
        backlog = (turn.full or turn.claimed >= ask.size) and (
            now.head is not None or ask.head is None
        )
        self._asks[line] = Ask(
            max(1, size) if turn.claimed else now.size, turn.head if backlog else None
        )
        if turn.claimed or turn.again or ask.head is not None:
            self._want(line, 2 if turn.claimed > 1 else 1)

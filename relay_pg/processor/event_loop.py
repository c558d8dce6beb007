"""The one event loop on which all async handlers run."""

import asyncio
import threading
import time
from contextlib import suppress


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

"""How many async runs to claim beyond those that can start at once."""

import time

from relay_pg.processor.workers import LARGEST_BATCH

_SECONDS = 0.03  # Of work. Well inside the 100 ms after which a claim starts nothing more.
_MEMORY = 0.997  # For each run, so the pace is that of the last few hundred, slow ones included.
_PAUSE = 1.0


class Lookahead:
    def __init__(self) -> None:
        self._runs = self._seconds = self._paused_until = 0.0

    def record(self, runs: int, seconds: float) -> None:
        kept = _MEMORY**runs
        self._runs = self._runs * kept + runs
        self._seconds = self._seconds * kept + seconds

    def pause(self) -> None:
        self._paused_until = time.monotonic() + _PAUSE

    @property
    def runs(self) -> int:
        """At most two batches: one to work on while the next is claimed."""
        if not self._seconds or time.monotonic() < self._paused_until:
            return 0
        return min(2 * LARGEST_BATCH, int(_SECONDS * self._runs / self._seconds))

"""Watches the batches in flight, from a thread that never runs users' code.

A batch that outlasts its window starts no further run. From then on it is known which run is in
progress, so the rest can be handed back and that one can be interrupted without hitting another.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar
from uuid import UUID, uuid4

from relay_pg.processor.outages import is_passing
from relay_pg.processor.session import log
from relay_pg.processor.workers import Line

Detail = dict[str, Any]  # How an attempt ended, as `pgrelay._close` takes it.

STOPPED: Detail = {"outcome": "cancelled", "error": "Stopped by stop_run()."}
SHUT_DOWN: Detail = {
    "outcome": "cancelled",
    "error": "Cancelled because its Processor left the fleet.",
    "again": True,
}
_TRIM_AFTER = 0.17
_FORCE_AFTER = 2.0
_LINGER = 0.06  # Once woken, it soon looks again unasked, so that quick runs need not each wake it.
_NEVER = float("inf")


def timed_out(seconds: int | None) -> Detail:
    return {"outcome": "error", "error": f"Timed out after {seconds} s.", "sqlstate": "57014"}


class Flight(ABC):
    """One claim, from before it is made until its last run has ended.

    Each async run is a flight, and most land unnoticed, so a new one sets up as little as it can.
    """

    lock: ClassVar = threading.Lock()
    interruption: Detail | None = None
    landed = recalled = False
    run_id: int | None = None
    timeout: int | None = None
    deadline = force_at = _NEVER

    def __init__(self, line: Line, token: UUID | None = None) -> None:
        self.line = line
        self.token = token or uuid4()
        self.look_at = time.monotonic() + _TRIM_AFTER
        # Bookkeeping that is done for it, and tried again until it works or the flight lands.
        self.errands: dict[str, Callable[[], None]] = {}

    @abstractmethod
    def trim(self) -> tuple[int, int | None, float] | None:
        """Hand back what has not started. Return the id, timeout and start of the run in
        progress, or None to be asked again shortly."""

    @abstractmethod
    def interrupt(self, *, force: bool) -> None: ...

    def run_errands(self) -> None:
        while self.errands:
            name, errand = self.errands.popitem()
            try:
                errand()
            except Exception:
                self.errands.setdefault(name, errand)
                raise

    def check(self, now: float, stops: frozenset[int], cancelling: bool) -> None:
        if self.run_id is None:
            if now < self.look_at:
                return
            self.look_at = now + 0.03
            if not (current := self.trim()):
                return
            self.run_id, self.timeout, started = current
            self.deadline = started + self.timeout if self.timeout else _NEVER
        if self.interruption:
            if now >= self.force_at:
                self.force_at = self.look_at = now + _FORCE_AFTER
                self.interrupt(force=True)
            self.look_at = self.force_at
            return
        self.look_at = self.deadline
        if now >= self.deadline:
            reason = timed_out(self.timeout)
        elif self.run_id in stops or cancelling or self.recalled:
            reason = STOPPED if self.run_id in stops else SHUT_DOWN
        else:
            return
        with self.lock:
            if self.landed:
                return
            self.interruption = reason
        self.force_at = self.look_at = now + _FORCE_AFTER
        self.interrupt(force=False)


class Deadlines:
    def __init__(self) -> None:
        self.cancelling = False
        self._flights: set[Flight] = set()
        self._stops: frozenset[int] = frozenset()
        self._changed = threading.Event()
        self._wake_at = _NEVER
        self._closed = False

    def start(self) -> None:
        threading.Thread(target=self._patrol, name="relay-deadlines", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    def watch(self, flight: Flight) -> None:
        self._flights.add(flight)
        if flight.look_at < self._wake_at and not self._changed.is_set():
            self._changed.set()

    def land(self, flight: Flight) -> None:
        """From here on, `flight.interruption` no longer changes."""
        with flight.lock:
            flight.landed = True
        self._flights.discard(flight)

    @contextmanager
    def watching(self, flight: Flight) -> Iterator[None]:
        self.watch(flight)
        try:
            yield
        finally:
            self.land(flight)

    def run_errand(self, flight: Flight, name: str, errand: Callable[[], None]) -> None:
        """Do something for a flight without holding it up, in place of any errand of that name."""
        flight.errands[name] = errand
        self._changed.set()

    def stop_runs(self, run_ids: Iterable[int]) -> None:
        if (stops := frozenset(run_ids)) != self._stops:
            self._stops = stops
            self._changed.set()

    def cancel_all(self) -> None:
        self.cancelling = True
        self._changed.set()

    def cancel_present(self) -> None:
        """Interrupt what is in flight now, which the fleet has taken back."""
        for flight in list(self._flights):
            flight.recalled = True
        self._changed.set()

    def _patrol(self) -> None:
        while not self._closed:
            linger = time.monotonic() + _LINGER if self._changed.is_set() else _NEVER
            self._wake_at = _NEVER
            self._changed.clear()
            for flight in list(self._flights):
                try:
                    flight.check(time.monotonic(), self._stops, self.cancelling)
                    flight.run_errands()
                except Exception as error:
                    due = flight.force_at if flight.interruption else flight.deadline
                    flight.look_at = min(due, time.monotonic() + 0.5)
                    if not is_passing(error):
                        log.exception("Cannot enforce a deadline")
            self._wake_at = min([linger, *(each.look_at for each in list(self._flights))])
            self._changed.wait(
                None if self._wake_at == _NEVER else self._wake_at - time.monotonic()
            )

"""What to do about a job at a given moment: which occurrence to run, and which to drop.

Pure arithmetic on top of `relay_schedule`. All datetimes are in UTC, so that they compare as
instants.
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import attrs

from relay_schedule import Interval, Schedule, ScheduleError, parse

CATCH_UP = 1000  # The most occurrences that missed = 'all' runs.
GRACE = timedelta(seconds=60)  # How late missed = 'skip' still runs one.
_TICK = timedelta(microseconds=1)

_parse = lru_cache(maxsize=2048)(parse)


class StoredJob(NamedTuple):
    """A row of `pgrelay._due_jobs`."""

    id: int
    version: int
    due_at: datetime | None
    missed: str
    jitter_ms: int
    earlier: list[dict[str, Any]] | None
    schedule: str
    timezone: str
    origin: datetime | None
    next_run_at: datetime | None
    count_from: datetime | None


def _utc(moment: datetime | None) -> datetime | None:
    return moment and moment.astimezone(UTC)


class Clock:
    """The occurrences that a job has not yet fired under one spec, starting with `head`."""

    __slots__ = ("count_from", "head", "lapsed", "schedule", "stored", "until")

    def __init__(
        self,
        spec: str,
        zone: str,
        origin: datetime | None,
        head: datetime | None,
        count_from: datetime | None,
        stored: dict[str, Any] | None = None,
    ) -> None:
        self.schedule: Schedule = _parse(spec, timezone=zone)
        if isinstance(self.schedule, Interval):
            self.schedule = attrs.evolve(self.schedule, origin=origin)
        self.stored = stored or {}
        self.until = _instant(self.stored.get("until"))
        self.lapsed = bool(self.stored.get("lapsed"))
        self.head, self.count_from = _utc(head), _utc(count_from)
        if self.head is None and self.count_from:
            self.pass_through(self.count_from)

    @classmethod
    def load(cls, stored: dict[str, Any]) -> "Clock":
        times = (_instant(stored[key]) for key in ("origin", "next_run_at", "count_from"))
        origin, head, count_from = times
        return cls(stored["schedule"], stored["timezone"], origin, head, count_from, stored)

    def dump(self) -> dict[str, Any]:
        return self.stored | {"next_run_at": self.head, "count_from": self.count_from}

    @property
    def pinned(self) -> bool:
        """Whether the head is a first run that was already past when it was asked for."""
        return bool(self.head and self.count_from and self.head <= self.count_from)

    def pass_through(self, moment: datetime) -> None:
        """Leave behind every occurrence up to and including `moment`."""
        head = _utc(self.schedule.next_after(max(moment, self.count_from or moment)))
        self.head = None if head and self.until and head > self.until else head
        self.count_from = None

    def count(self, now: datetime) -> int:
        """How many occurrences are due."""
        if self.head is None or self.head > now:
            return 0
        after, until = max(self.head, self.count_from or self.head), min(now, self.until or now)
        return 1 + (self.schedule.count(after=after, until=until) if until > after else 0)

    def before(self, moment: datetime) -> datetime:
        """The last occurrence before `moment`, which is later than the head."""
        assert self.head
        found = _utc(self.schedule.previous_before(min(moment, (self.until or moment) + _TICK)))
        return (
            found if found and found > max(self.head, self.count_from or self.head) else self.head
        )


def _instant(text: str | None) -> datetime | None:
    return _utc(datetime.fromisoformat(text)) if text else None


def step(job: StoredJob, now: datetime) -> dict[str, Any]:
    """The job's next step, as `pgrelay._fire` takes it. A job with no `due_at` is only planned."""
    current = Clock(job.schedule, job.timezone, job.origin, job.next_run_at, job.count_from)
    clocks = [current]
    for stored in reversed(job.earlier or ()):
        with suppress(ScheduleError):  # Replacing a spec that cannot be read repairs the job.
            clocks.insert(0, Clock.load(stored))
    result: dict[str, Any] = {"id": job.id, "version": job.version}
    if job.due_at:
        moment = max(now, job.due_at) - timedelta(milliseconds=job.jitter_ms)
        result |= _advance([clock for clock in clocks if clock.head], job.missed, _utc(moment))
    earlier = [clock for clock in clocks[:-1] if clock.head]
    result["next_run_at"] = current.head
    result["upcoming"] = (earlier[0] if earlier else current).head
    if current.count_from:
        result["count_from"] = current.count_from
    if earlier:
        result["earlier"] = [clock.dump() for clock in earlier]
    return result


def _advance(clocks: list[Clock], missed: str, now: datetime | None) -> dict[str, Any]:
    """Move the oldest clock past one run and whatever is dropped on the way to it."""
    if not (clocks and now and (first := clocks[0].head)):
        return {}
    clock, *later = clocks
    if clock.pinned and not clock.lapsed:
        clock.pass_through(first)
        return {"occurrence": first, "pinned": True}

    # The usual case: one occurrence, on time.
    due = 1 if first == now else clock.count(now)
    room = CATCH_UP if missed == "all" else 1
    keep = min(due, max(0, room - sum(other.count(now) for other in later if not other.lapsed)))
    if clock.lapsed or (missed == "skip" and now - clock.before(now + _TICK) > GRACE):
        keep = 0

    result: dict[str, Any] = {}
    if keep < due:
        last_dropped = now + _TICK
        for _ in range(keep + 1):
            last_dropped = clock.before(last_dropped)
        result["dropped"] = (due - keep, first, last_dropped)
        clock.pass_through(last_dropped)
    if keep and clock.head:
        result["occurrence"] = clock.head
        clock.pass_through(clock.head)
    return result

"""Reads jobs before they are due, works out their steps, and sends each when its time comes."""

import json
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from relay_pg.processor.session import Session, log
from relay_pg.processor.timeline import StoredJob, step
from relay_pg.processor.workers import Line

HORIZON = timedelta(seconds=2)  # Longer than the time between surveys.
_MOST_READ = 10_000
_MOST_SENT = 500

_encode = json.JSONEncoder(default=datetime.isoformat, separators=(",", ":")).encode


class _Step(NamedTuple):
    due: float  # By the database's clock.
    job_id: int
    version: int
    text: str


class Firing:
    def __init__(self) -> None:
        self._steps: deque[_Step] = deque()
        self._unreadable: set[str] = set()
        # Jobs locked by users' transactions, when there are so many that they hide the others.
        self._held: set[int] = set()
        self._crowded = False

    @property
    def next_due(self) -> float:
        return self._steps[0].due if self._steps else float("inf")

    def backlog(self, now: float) -> bool:
        """Whether more steps are due by then than one call sends."""
        return len(self._steps) > _MOST_SENT and self._steps[_MOST_SENT].due <= now

    def clear(self) -> None:
        self._steps.clear()
        self._held.clear()

    def read(self, session: Session, now: float) -> None:
        """Replace the prepared steps with fresh ones."""
        moment = datetime.fromtimestamp(now, UTC)
        skipped = list(self._unreadable), list(self._held)
        rows = session.call("due_jobs", (*session.identity, moment + HORIZON, _MOST_READ, *skipped))
        ahead = {(each.job_id, each.version): each for each in self._steps if each.due > now}
        steps = []
        for job in map(StoredJob._make, rows):
            if prepared := ahead.get((job.id, job.version)):
                steps.append(prepared)
                continue
            try:
                text = _encode(step(job, moment))
            except (ValueError, OverflowError) as error:
                self._unreadable.add(f"{job.id} {job.timezone} {job.schedule}")
                session.call(
                    "report_unreadable", (*session.identity, job.id, job.version, str(error))
                )
                log.error("Cannot read the schedule of job %s: %s", job.id, error)
            else:
                due = job.due_at.timestamp() if job.due_at else now
                steps.append(_Step(due, job.id, job.version, text))
        self._steps = deque(sorted(steps))
        self._crowded = len(rows) >= _MOST_READ // 10
        if not self._crowded:
            self._held.clear()

    def fire(self, session: Session, now: float) -> Iterator[tuple[Line | None, int]]:
        """Send some steps that are due by `now`. Yields how many jobs advanced, by their line."""
        sent: list[_Step] = []
        while self.next_due <= now and len(sent) < _MOST_SENT:
            sent.append(self._steps.popleft())
        text = f"[{','.join(each.text for each in sent)}]"
        refused = {each.job_id for each in sent}
        for channel, track, job_ids in session.call("fire", (*session.identity, text, now)):
            yield (Line(channel, track) if track else None), len(job_ids)
            refused.difference_update(job_ids)
        if self._crowded and len(refused) == len(sent):
            self._held |= refused
            yield None, 0

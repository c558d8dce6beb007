"""When a schedule will fire: its next runs, and two months with the clock changes marked."""

from calendar import monthcalendar
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import islice, takewhile

import attrs

from relay_pg.tools.web import display
from relay_schedule import Interval, Schedule

_LISTED = 5
_MONTHS = 2
_MINUTES_IN_A_LONG_DAY = 25 * 60
_DAY = timedelta(days=1)
_TICK = timedelta(microseconds=1)


@attrs.frozen
class Day:
    """A cell of the calendar. `change` says what the clocks do that day."""

    date: date
    runs: int
    change: str
    today: bool


@attrs.frozen
class Month:
    title: str
    weeks: list[list[Day | None]]


@attrs.frozen
class Preview:
    """A schedule's runs after `now`. An interval has the origin of its grid filled in.

    Attributes:
        first: Replaces the first occurrence, as a job's `first_run_at` does.
        end: Nothing runs from this time on.
    """

    schedule: Schedule
    now: datetime
    first: datetime | None = None
    end: datetime | None = None

    @classmethod
    def of(
        cls,
        schedule: Schedule,
        first: datetime | None,
        end: datetime | None,
        on_grid: datetime | None = None,
    ) -> "Preview":
        """The preview from now. `on_grid` is an occurrence of an interval that is under way."""
        now = datetime.now(UTC)
        if isinstance(schedule, Interval) and not schedule.origin:
            schedule = attrs.evolve(schedule, origin=first or on_grid or now)
        return cls(schedule, now, first and max(first, now), end)

    @property
    def zone(self) -> tzinfo:
        return display.zone(self.schedule.timezone)

    def coming(self) -> list[tuple[datetime, str]]:
        """The next runs, each with what a clock change did to it."""
        return [(at, self._remark(at)) for at in islice(self._runs(self.now), _LISTED)]

    def months(self, skip: int = 0) -> list[Month]:
        """The calendar, from `skip` months after that of the next run."""
        start = next(self._runs(self.now), self.now).astimezone(self.zone)
        first = min(start.year * 12 + start.month - 1 + skip, 9999 * 12 - _MONTHS)
        return [self._month(n // 12, n % 12 + 1) for n in range(first, first + _MONTHS)]

    def next_change(self) -> str:
        """The next clock change within a year, and the first run that it moves or repeats."""
        today = self.now.astimezone(self.zone).date()
        if not (day := next(filter(self._change, (today + n * _DAY for n in range(366))), None)):
            return ""
        start, end = self._bounds(day)
        runs = islice(takewhile(lambda at: at <= end, self._runs(start)), _MINUTES_IN_A_LONG_DAY)
        remark = next(filter(None, map(self._remark, runs)), "")
        return f"{self._change(day)} on {day:%a} {day.day} {day:%b %Y}. {remark}".strip()

    def _runs(self, after: datetime) -> Iterator[datetime]:
        if self.first and self.first >= after and not (self.end and self.first >= self.end):
            yield self.first.astimezone(self.zone)
        until = self.end and self.end - _TICK
        yield from self.schedule.occurrences(max(after, self.first or self.now), until)

    def _remark(self, at: datetime) -> str:
        if skipped := self.schedule.moved_from(at):
            return f"The {skipped:%H:%M} run moves to {at:%H:%M}."
        if at.fold:
            return f"It runs at the second {at:%H:%M}."
        if at.replace(fold=1).utcoffset() != at.utcoffset():
            twice = self.schedule.matches(at.replace(fold=1))
            return f"{at:%H:%M} comes twice, and it runs at {'both' if twice else 'the first'}."
        return ""

    def _month(self, year: int, month: int) -> Month:
        weeks = [
            [self._day(date(year, month, day)) if day else None for day in week]
            for week in monthcalendar(year, month)
        ]
        return Month(f"{date(year, month, 1):%B %Y}", weeks)

    def _day(self, day: date) -> Day:
        start, end = self._bounds(day)
        end = min(end, self.end - _TICK) if self.end else end
        runs = self.schedule.count(max(start, self.first or self.now), end)
        runs += bool(self.first and start < self.first <= end)
        return Day(day, runs, self._change(day), day == self.now.astimezone(self.zone).date())

    def _bounds(self, day: date) -> tuple[datetime, datetime]:
        """The last instant of the day before, and of this day."""
        start, end = (datetime.combine(d, time.min, self.zone) for d in (day, day + _DAY))
        return start.astimezone(UTC) - _TICK, end.astimezone(UTC) - _TICK

    def _change(self, day: date) -> str:
        before = datetime.combine(day, time.min, self.zone).utcoffset()
        after = datetime.combine(day, time.max.replace(fold=1), self.zone).utcoffset()
        if before is None or after is None or before == after:
            return ""
        way = "forward" if after > before else "back"
        return f"Clocks go {way} {display.span(abs(after - before))}"

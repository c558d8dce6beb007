"""The step from wall times to instants, which `Cron` and `Calendar` share.

Away from a clock change a wall time is an instant, and the fast paths only make sure of that.
At a change there are two kinds of schedule:

- A *fixed-time* one fires once at the end of a gap that swallowed any of its times, and on the
  first pass only of repeated times.
- A *wildcard* one follows the real clock: never in a gap, and on both passes.

Datetimes of one zone compare and add by wall time, and adding resets `fold`. The code relies on it.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import chain, takewhile

from relay_schedule.schedule import Schedule
from relay_schedule.wall import WallTimes
from relay_schedule.zones import (
    DAY,
    SECOND,
    at_instant,
    change_at,
    change_within,
    instant,
    offset_of,
)

_TWO_DAYS = 2 * DAY
_TICK = timedelta(microseconds=1)
_LAST_INSTANT = instant(datetime.max.replace(tzinfo=UTC))


class WallSchedule(Schedule):
    """A schedule of wall times in a zone."""

    __slots__ = ("_fixed", "_walls", "_zone")

    _walls: WallTimes
    _zone: tzinfo
    _fixed: bool

    def next_after(self, moment: datetime, /) -> datetime | None:
        zone = self._zone
        try:
            if moment.tzinfo is not zone:
                offset_of(moment)
                moment = moment.astimezone(zone)
            found = self._walls.after(moment)
            if zone is UTC:
                return found
            offset = zone.utcoffset
            # A skipped or repeated wall time has another offset than the same time a day later.
            if (
                found
                and found.year > 1
                and not moment.fold
                and offset(found) == offset(found + DAY)
                and (self._fixed or offset(moment) == offset(moment + DAY))
            ):
                return found
        except (OverflowError, AttributeError):
            pass  # The careful path deals with the ends of time, and refuses what is no datetime.
        return self._next_near_change(moment)

    def _next_near_change(self, moment: datetime) -> datetime | None:
        walls, wall = self._walls, self._local(moment)
        if instant(wall) > instant(moment) and wall in walls and not wall.microsecond:
            return wall  # `moment` is before the first wall time that can be written
        if repeat := change_at(wall):
            found = walls.after(wall)
            if not wall.fold:
                if found and found < repeat.end:
                    return found
                found = walls.after(repeat.start - SECOND)
            if found and found < repeat.end and not self._fixed:
                return found.replace(fold=1)
            wall = repeat.end - SECOND
        while found := walls.after(wall):
            change = change_at(found)
            if not (change and change.skipped):
                return found if instant(found) <= _LAST_INSTANT else None
            if self._fixed:
                return change.end
            wall = change.end - SECOND
        return None

    def previous_before(self, moment: datetime, /) -> datetime | None:
        walls, wall = self._walls, self._local(moment)
        if self._zone is UTC:
            return walls.before(wall)
        if wall.fold and (repeat := change_at(wall)):
            found = walls.before(wall)
            if found and found >= repeat.start and not self._fixed:
                return found.replace(fold=1)
            wall = repeat.end
        while found := walls.before(wall):
            if not (change := change_at(found)):
                return found if instant(found) >= timedelta() else None
            if not change.skipped:
                again = found.replace(fold=1)
                return again if not self._fixed and instant(again) < instant(moment) else found
            if self._fixed and instant(change.end) < instant(moment):
                return change.end
            wall = change.start
        return None

    def _local(self, moment: datetime) -> datetime:
        """The wall time at an instant, or the nearest that years 1 to 9999 can hold."""
        since_start = instant(moment)
        if wall := at_instant(since_start, self._zone):
            return wall
        if since_start < _TWO_DAYS:
            first = datetime.min.replace(tzinfo=self._zone)
            return first - min(instant(first), timedelta())
        last = datetime.max.replace(tzinfo=self._zone)
        return last - max(instant(last) - _LAST_INSTANT, timedelta())

    def occurrences(self, after: datetime, until: datetime | None = None) -> Iterator[datetime]:
        offset_of(after)
        found = chain.from_iterable(self._batches(after))
        if until is None:
            return found
        # With a zone of its own, `until` compares as an instant.
        return takewhile(until.replace(tzinfo=timezone(offset_of(until))).__ge__, found)

    def _batches(self, cursor: datetime) -> Iterator[Iterable[datetime]]:
        """Step through a day with a clock change; add a table of times to any other midnight."""
        walls, in_utc = self._walls, self._zone is UTC
        while found := self.next_after(cursor):
            yield (found,)
            cursor = found
            today = datetime(found.year, found.month, found.day, tzinfo=self._zone)
            if not (in_utc or _is_steady(today)):
                continue
            minutes, seconds = walls.spans()
            for minute in minutes[today.weekday()]:
                if (start := today + minute) + seconds[-1] > found:
                    yield filter(found.__lt__, map(start.__add__, seconds))
            for midnight in walls.midnights_after(today):
                if not (in_utc or _is_steady(midnight)):
                    cursor = today + (DAY - _TICK)
                    break
                today = midnight
                if walls.seconds == 1:
                    yield map(today.__add__, minutes[today.weekday()])
                else:
                    for minute in minutes[today.weekday()]:
                        yield map((today + minute).__add__, seconds)
            else:
                return

    def count(self, after: datetime, until: datetime) -> int:
        end = instant(until)
        if not (first := self.next_after(after)) or instant(first) > end:
            return 0
        walls, last = self._walls, self._local(until)
        if self._fixed and last.fold and (repeat := change_at(last)):
            last = repeat.end - SECOND
        total = 1 + walls.count(first, last)
        if self._zone is UTC:
            return total
        # That counted each wall time once. Put it right at each change between the two instants.
        day = first.replace(fold=0)
        for _ in range(min((last - first).days + 2, (day.max.date() - day.date()).days)):
            if day.utcoffset() != (day + DAY).utcoffset():
                change = change_within(day, DAY)
                at = instant(change.end if change.skipped else change.start.replace(fold=1))
                if instant(first) < at <= end:
                    inside = walls.count(change.start - SECOND, change.end - SECOND)
                    if change.skipped:
                        total += (self._fixed and inside > 0 and change.end not in walls) - inside
                    elif not self._fixed:
                        total += inside
            day += DAY
        return total

    def matches(self, moment: datetime, /) -> bool:
        if not (wall := at_instant(instant(moment), self._zone)):
            return False
        if wall in self._walls:
            return not (wall.fold and self._fixed)
        return self.moved_from(wall) is not None

    def moved_from(self, occurrence: datetime, /) -> datetime | None:
        wall = at_instant(instant(occurrence), self._zone)
        if not (self._fixed and wall and wall.year > 1):
            return None
        gap = change_at(wall - SECOND)
        if not (gap and gap.skipped):
            return None
        swallowed = self._walls.after(gap.start - SECOND)
        return swallowed.replace(tzinfo=None) if swallowed and swallowed < gap.end else None

    def _gap_below(self, limit: timedelta) -> timedelta | None:
        return next((gap for gap in self._walls.gaps() if gap < limit), None)


def _is_steady(midnight: datetime) -> bool:
    """Whether each wall time of this day is sure to happen exactly once."""
    try:
        return midnight.utcoffset() == (midnight + _TWO_DAYS).utcoffset()
    except OverflowError:
        return False

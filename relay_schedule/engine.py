"""The step from wall times to instants, which `Cron` and `Calendar` share.

Away from a clock change a wall time is an instant, and the fast paths only make sure of that.
At a change there are two kinds of schedule:

- A *fixed-time* one fires once at the end of a gap that swallowed any of its times, and on the
  first pass only of repeated times.
- A *wildcard* one follows the real clock: never in a gap, and on both passes.

Datetimes of one zone compare and add by wall time, and adding resets `fold`. The code relies on it.
"""

from collections.abc import Iterable, Iterator
from datetime import MAXYEAR, UTC, datetime, timedelta, timezone, tzinfo
from itertools import chain, takewhile

from relay_schedule.days import union
from relay_schedule.schedule import Schedule
from relay_schedule.wall import WallTimes, below, day_of_year
from relay_schedule.zones import (
    DAY,
    LAST_INSTANT,
    SECOND,
    at_instant,
    change_at,
    changes_near,
    in_range,
    instant,
    load_zone,
    naive,
    offset_of,
    unsteady_days,
)


class WallSchedule(Schedule):
    """A schedule of wall times in a zone."""

    __slots__ = ("_fixed", "_walls", "_zone")

    _walls: WallTimes
    _zone: tzinfo
    _fixed: bool

    def _bind(self, walls: WallTimes, zone: str, fixed: bool) -> None:
        put = object.__setattr__
        put(self, "timezone", zone)
        put(self, "_walls", walls)
        put(self, "_zone", load_zone(zone))
        put(self, "_fixed", fixed)

    def next_after(self, moment: datetime, /) -> datetime | None:
        zone = self._zone
        try:
            if converted := moment.tzinfo is not zone:
                if moment.utcoffset() is None:
                    raise naive(moment)
                moment = moment.astimezone(zone)
            found = self._walls.after(moment)
            if zone is UTC:
                return found
            # A skipped or repeated wall time has another offset than the same time a day later.
            # Starting in one matters unless it is a first pass and the schedule has no second.
            offset = zone.utcoffset
            if (
                found
                and found.year > 1
                and not moment.fold
                and offset(found) == offset(found + DAY)
                and ((converted and self._fixed) or offset(moment) == offset(moment + DAY))
            ):
                return found
        except (OverflowError, AttributeError):
            pass  # The careful path deals with the ends of time, and refuses what is no datetime.
        return self._next_near_change(moment)

    def _next_near_change(self, moment: datetime) -> datetime | None:
        walls, wall = self._walls, in_range(moment, self._zone)
        if instant(wall) > instant(moment) and wall in walls:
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
                return found if instant(found) <= LAST_INSTANT else None
            if self._fixed:
                return change.end
            wall = change.end - SECOND
        return None

    def previous_before(self, moment: datetime, /) -> datetime | None:
        walls, wall = self._walls, in_range(moment, self._zone)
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

    def occurrences(self, after: datetime, until: datetime | None = None) -> Iterator[datetime]:
        offset_of(after)
        found = chain.from_iterable(self._batches(after))
        if until is None:
            return found
        # With a zone of its own, `until` compares as an instant.
        return takewhile(until.replace(tzinfo=timezone(offset_of(until))).__ge__, found)

    def _batches(self, cursor: datetime) -> Iterator[Iterable[datetime]]:
        """Step through a day on which a clock change may matter; take other days a year at once."""
        walls, zone, minutes = self._walls, self._zone, union(self._walls.minutes)
        while found := self.next_after(cursor):
            yield (found,)
            cursor, today = found, day_of_year(found)
            if unsteady_days(zone, found.year, minutes) >> today & 1:
                continue
            yield walls.rest_of_day(found)
            for year in range(found.year, MAXYEAR + 1):
                days = walls.days_of(year)
                if year == found.year:
                    days -= below(days, today + 1)
                if zone is not UTC and (risky := days & unsteady_days(zone, year, minutes)):
                    stop = (risky & -risky).bit_length() - 1
                    yield walls.on_days(year, below(days, stop), zone)
                    last = walls.before(datetime(year, 1, 1, tzinfo=zone) + stop * DAY)
                    cursor = max(found, last or found)  # the last one yielded
                    break
                if days:
                    yield walls.on_days(year, days, zone)
            else:
                return

    def count(self, after: datetime, until: datetime) -> int:
        end = instant(until)
        if not (first := self.next_after(after)) or instant(first) > end:
            return 0
        walls, last = self._walls, in_range(until, self._zone)
        if self._fixed and last.fold and (repeat := change_at(last)):
            last = repeat.end - SECOND
        total = 1 + walls.count(first, last)
        if self._zone is UTC:
            return total
        # That counted each wall time once. Put it right at each change between the two instants.
        for change in changes_near(first, last):
            at = instant(change.end if change.skipped else change.start.replace(fold=1))
            if instant(first) < at <= end:
                inside = walls.count(change.start - SECOND, change.end - SECOND)
                if change.skipped:
                    total += (self._fixed and inside > 0 and change.end not in walls) - inside
                elif not self._fixed:
                    total += inside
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

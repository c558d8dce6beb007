"""The wall times that a schedule picks: which days of this month, by which times of day.

Nothing here knows about clock changes. A datetime is read as the fields on its face, and its
`tzinfo` is only passed along. Every set is a bit mask, so a search jumps to the next set bit.
"""

from collections.abc import Iterator
from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import pairwise

from relay_schedule.days import OFFSETS

EVERY_MONTH = 0b1_1111_1111_1110
_MONTH_BITS = 0xFFFF_FFFF


def bits(mask: int) -> list[int]:
    """The positions of the set bits, lowest first."""
    found = []
    while mask:
        found.append(top := mask.bit_length() - 1)
        mask ^= 1 << top
    return found[::-1]


@lru_cache(maxsize=1024)
def _days_from_first(mask: int) -> tuple[timedelta, ...]:
    return tuple(timedelta(day - 1) for day in bits(mask))


@lru_cache(maxsize=64)
def _spans(mask: int, seconds: int) -> tuple[timedelta, ...]:
    return tuple(timedelta(0, n * seconds) for n in bits(mask))


class WallTimes:
    """A set of wall times, never empty.

    `days` is a day mask. Bit n of `months` is month n, and of `seconds` second n. `minutes` has one
    mask for each weekday, in which bit n is the day's nth minute.
    """

    __slots__ = ("days", "minutes", "months", "seconds", "weeks")

    def __init__(
        self,
        days: int,
        minutes: tuple[int, ...],
        months: int = EVERY_MONTH,
        seconds: int = 1,
        weeks: tuple[int, int, int] | None = None,
    ) -> None:
        self.days = days
        self.minutes = minutes
        self.months = months
        self.seconds = seconds
        self.weeks = weeks

    @staticmethod
    def week_cycle(interval: int, monday: date) -> tuple[int, int, int]:
        """The `weeks` that keep one week in `interval`: a start, a period and a bit a day."""
        period = 7 * interval
        return monday.toordinal(), period, sum(127 << n for n in range(0, period + 32, period))

    def _days_of(self, year: int, month: int) -> int:
        if not self.months >> month & 1:
            return 0
        days = self.days >> OFFSETS[year % 400][month] & _MONTH_BITS
        if self.weeks:
            start, period, kept = self.weeks
            days &= kept >> (date(year, month, 1).toordinal() - 1 - start) % period
        return days

    def _month_after(self, year: int, month: int) -> tuple[int, int, int]:
        """The next month that has any days, and their mask: 0 once the years run out."""
        while True:
            later = self.months >> month + 1
            if not later:
                if year == MAXYEAR:
                    return year, month, 0
                year, month, later = year + 1, 0, self.months >> 1
            month += (later & -later).bit_length()
            if days := self._days_of(year, month):
                return year, month, days

    def after(self, wall: datetime) -> datetime | None:
        """The first wall time after this one."""
        year, month, day, zone = wall.year, wall.month, wall.day, wall.tzinfo
        weekday, seconds = wall.weekday(), self.seconds
        days = self._days_of(year, month) >> day
        second = 0 if seconds == 1 else (seconds & -seconds).bit_length() - 1
        if days & 1:
            now = wall.hour * 60 + wall.minute
            minutes = self.minutes[weekday] >> now
            if minutes & 1 and (later := seconds >> wall.second + 1):
                second = wall.second + (later & -later).bit_length()
                return datetime(year, month, day, now // 60, now % 60, second, 0, zone)
            if later := minutes >> 1:
                now += (later & -later).bit_length()
                return datetime(year, month, day, now // 60, now % 60, second, 0, zone)
        if later := days >> 1:
            ahead = (later & -later).bit_length()
            day, weekday = day + ahead, (weekday + ahead) % 7
        else:
            year, month, days = self._month_after(year, month)
            if not days:
                return None
            day = (days & -days).bit_length() - 1
            weekday = date(year, month, day).weekday()
        minutes = self.minutes[weekday]
        now = (minutes & -minutes).bit_length() - 1
        return datetime(year, month, day, now // 60, now % 60, second, 0, zone)

    def before(self, wall: datetime) -> datetime | None:
        """The last wall time before this one."""
        year, month, day, zone = wall.year, wall.month, wall.day, wall.tzinfo
        days = self._days_of(year, month)
        second = self.seconds.bit_length() - 1
        if days >> day & 1:
            now = wall.hour * 60 + wall.minute
            minutes = self.minutes[wall.weekday()]
            earlier = _below(self.seconds, wall.second + bool(wall.microsecond))
            if earlier and minutes >> now & 1:
                return datetime(
                    year, month, day, now // 60, now % 60, earlier.bit_length() - 1, 0, zone
                )
            if earlier := _below(minutes, now):
                now = earlier.bit_length() - 1
                return datetime(year, month, day, now // 60, now % 60, second, 0, zone)
        days = _below(days, day)
        while not days:
            if earlier := _below(self.months, month):
                month = earlier.bit_length() - 1
                days = self._days_of(year, month)
            elif year == MINYEAR:
                return None
            else:
                year, month = year - 1, 13
        day = days.bit_length() - 1
        now = self.minutes[date(year, month, day).weekday()].bit_length() - 1
        return datetime(year, month, day, now // 60, now % 60, second, 0, zone)

    def __contains__(self, wall: datetime) -> bool:
        return bool(
            self._days_of(wall.year, wall.month) >> wall.day
            & self.minutes[wall.weekday()] >> wall.hour * 60 + wall.minute
            & self.seconds >> wall.second
            & 1
        )

    def midnights_after(self, wall: datetime) -> Iterator[datetime]:
        """The start of each picked day after this one."""
        year, month, zone = wall.year, wall.month, wall.tzinfo
        days = self._days_of(year, month) >> wall.day + 1 << wall.day + 1
        while True:
            first = datetime(year, month, 1, 0, 0, 0, 0, zone)
            for span in _days_from_first(days):
                yield first + span
            year, month, days = self._month_after(year, month)
            if not days:
                return

    def spans(self) -> tuple[list[tuple[timedelta, ...]], tuple[timedelta, ...]]:
        """The minutes of each weekday and the seconds of each minute, as timedeltas to add."""
        return [_spans(minutes, 60) for minutes in self.minutes], _spans(self.seconds, 1)

    def count(self, after: datetime, until: datetime) -> int:
        """How many wall times lie after one and up to another: negative if they are reversed."""
        if until < after:
            return -self.count(until, after)
        per_day = [minutes.bit_count() * self.seconds.bit_count() for minutes in self.minutes]
        total = self._so_far(until) - self._so_far(after)
        for index in range(after.year * 12 + after.month - 1, until.year * 12 + until.month):
            year, month = index // 12, index % 12 + 1
            days = self._days_of(year, month)
            if (year, month) == (after.year, after.month):
                days -= _below(days, after.day)
            if (year, month) == (until.year, until.month):
                days = _below(days, until.day)
            first = date(year, month, 1).weekday()
            total += sum(per_day[(first + span.days) % 7] for span in _days_from_first(days))
        return total

    def _so_far(self, wall: datetime) -> int:
        """How many wall times this day has had, up to and including this second."""
        if not self._days_of(wall.year, wall.month) >> wall.day & 1:
            return 0
        now, minutes = wall.hour * 60 + wall.minute, self.minutes[wall.weekday()]
        this_minute = (minutes >> now & 1) * _below(self.seconds, wall.second + 1).bit_count()
        return _below(minutes, now).bit_count() * self.seconds.bit_count() + this_minute

    def gaps(self) -> Iterator[timedelta]:
        """Distances between neighbouring wall times, the smallest of all among them."""
        minutes, seconds = self.spans()
        yield from (b - a for a, b in pairwise(seconds))
        width = seconds[-1] - seconds[0]
        for times in set(minutes):
            yield from (b - a - width for a, b in pairwise(times))
        # The calendar repeats after 400 years.
        for a, b in pairwise(self.midnights_after(datetime(MAXYEAR - 440, 1, 1, tzinfo=UTC))):
            yield b - a + minutes[b.weekday()][0] - minutes[a.weekday()][-1] - width


def _below(mask: int, position: int) -> int:
    return mask & (1 << position) - 1

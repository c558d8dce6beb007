"""The wall times that a schedule picks: which days of this year, by which times of day.

Nothing here knows about clock changes. A datetime is read as the fields on its face, and its
`tzinfo` is only passed along. Every set is a bit mask, so a search jumps to the next set bit:
`(mask & -mask).bit_length()` is one more than the position of the lowest.
"""

from collections.abc import Iterable, Iterator
from datetime import MAXYEAR, MINYEAR, date, datetime, time, timedelta, tzinfo
from functools import cache, lru_cache
from itertools import chain, compress, dropwhile, pairwise, product, repeat, starmap
from operator import add

from relay_schedule.days import YEARS, DaysByYear

# Taking these from a table and adding them is several times quicker than building a datetime.
_DAYS = tuple(map(timedelta, range(367)))
_SECONDS = tuple(map(timedelta, repeat(0), range(60)))
_CLOCK = tuple(starmap(time, product(range(24), range(60))))
_combine = datetime.combine

_EVERY_SEVENTH = sum(1 << day for day in range(0, 366, 7))


def bits(mask: int) -> list[int]:
    """The positions of the set bits, lowest first."""
    found = []
    while mask:
        found.append(top := mask.bit_length() - 1)
        mask ^= 1 << top
    return found[::-1]


def below(mask: int, position: int) -> int:
    """Only the bits under this position."""
    return mask & (1 << position) - 1


def day_of_year(wall: date) -> int:
    """Counted from 0."""
    return YEARS[wall.year % 400][1][wall.month] + wall.day


@cache
def _multiples(seconds: int) -> tuple[timedelta, ...]:
    return tuple(timedelta(0, n * seconds) for n in range(1440))


@lru_cache(maxsize=512)
def _spans(mask: int, seconds: int) -> tuple[timedelta, ...]:
    """So many seconds times the position of each set bit."""
    flags = f"{mask:b}"[::-1].encode().replace(b"0", b"\0")
    return tuple(compress(_multiples(seconds), flags))


def _each_plus(starts: Iterable[datetime], spans: tuple[timedelta, ...]) -> Iterator[datetime]:
    if len(spans) == 1:
        return map(add, starts, repeat(spans[0]))
    return chain.from_iterable(map(add, repeat(start), spans) for start in starts)


class WallTimes:
    """A set of wall times, never empty.

    `minutes` has a mask for each weekday, in which bit n is the day's nth minute. Bit n of
    `seconds` is second n. `weeks`, from `week_cycle`, keeps only some weeks of `days`.
    """

    __slots__ = ("_opening", "days", "minutes", "seconds", "weeks")

    def __init__(
        self,
        days: DaysByYear,
        minutes: tuple[int, ...],
        seconds: int = 1,
        weeks: tuple[int, int, int] | None = None,
    ) -> None:
        self.days = days
        self.minutes = minutes
        self.seconds = seconds
        self.weeks = weeks
        # The first minute of each picked day, if they all have the same times.
        same = minutes[0]
        self._opening = (
            _CLOCK[(same & -same).bit_length() - 1] if minutes.count(same) == 7 else None
        )

    @staticmethod
    def week_cycle(interval: int, monday: date) -> tuple[int, int, int]:
        """The `weeks` that keep one week in `interval`: a start, a period and a bit a day."""
        period = 7 * interval
        return monday.toordinal(), period, sum(127 << n for n in range(0, period + 366, period))

    def days_of(self, year: int) -> int:
        """A mask in which bit n is set if the year's nth day, counted from 0, is picked."""
        days = self.days.of(YEARS[year % 400][0])
        if self.weeks:
            start, period, kept = self.weeks
            days &= kept >> (date(year, 1, 1).toordinal() - start) % period
        return days

    def after(self, wall: datetime) -> datetime | None:
        """The first wall time after this one."""
        # This is the hot path, so `day_of_year` and the usual case of `days_of` are written out.
        year, zone, seconds = wall.year, wall.tzinfo, self.seconds
        shape, starts = YEARS[year % 400]
        days = (not self.weeks and self.days.known[shape]) or self.days_of(year)
        days >>= starts[wall.month] + wall.day
        later = 0
        if days & 1:
            now = wall.hour * 60 + wall.minute
            minutes = self.minutes[wall.weekday()] >> now
            if seconds != 1 and minutes & 1 and (later := seconds >> wall.second + 1):
                second = wall.second + (later & -later).bit_length()
                return _combine(wall, _CLOCK[now], zone) + _SECONDS[second]
            later = minutes >> 1
        if later:
            found = _combine(wall, _CLOCK[now + (later & -later).bit_length()], zone)
        else:
            day: date = wall
            if later := days >> 1:
                ahead = (later & -later).bit_length()
            else:
                while not later:
                    if year == MAXYEAR:
                        return None
                    year += 1
                    later = self.days_of(year)
                day, ahead = date(year, 1, 1), (later & -later).bit_length() - 1
            if not (opening := self._opening):
                minutes = self.minutes[(day.weekday() + ahead) % 7]
                opening = _CLOCK[(minutes & -minutes).bit_length() - 1]
            found = _combine(day, opening, zone) + _DAYS[ahead]
        return found if seconds & 1 else found + _SECONDS[(seconds & -seconds).bit_length() - 1]

    def before(self, wall: datetime) -> datetime | None:
        """The last wall time before this one."""
        year, today, zone = wall.year, day_of_year(wall), wall.tzinfo
        days, last_second = self.days_of(year), _SECONDS[self.seconds.bit_length() - 1]
        if days >> today & 1:
            now, minutes = wall.hour * 60 + wall.minute, self.minutes[wall.weekday()]
            earlier = below(self.seconds, wall.second + bool(wall.microsecond))
            if earlier and minutes >> now & 1:
                return _combine(wall, _CLOCK[now], zone) + _SECONDS[earlier.bit_length() - 1]
            if earlier := below(minutes, now):
                return _combine(wall, _CLOCK[earlier.bit_length() - 1], zone) + last_second
        days = below(days, today)
        while not days:
            if year == MINYEAR:
                return None
            year -= 1
            days = self.days_of(year)
        day = date(year, 1, 1) + _DAYS[days.bit_length() - 1]
        closing = _CLOCK[self.minutes[day.weekday()].bit_length() - 1]
        return _combine(day, closing, zone) + last_second

    def __contains__(self, wall: datetime) -> bool:
        return bool(
            self.days_of(wall.year) >> day_of_year(wall)
            & self.minutes[wall.weekday()] >> wall.hour * 60 + wall.minute
            & self.seconds >> wall.second
            & 1
        )

    def rest_of_day(self, wall: datetime) -> Iterator[datetime]:
        """The wall times after this one on its day."""
        now, midnight = wall.hour * 60 + wall.minute, _combine(wall, _CLOCK[0], wall.tzinfo)
        minutes = self.minutes[wall.weekday()]
        starts = map(add, repeat(midnight), _spans(minutes, 60)[below(minutes, now).bit_count() :])
        found = starts if self.seconds == 1 else _each_plus(starts, _spans(self.seconds, 1))
        return dropwhile(wall.__ge__, found)

    def on_days(self, year: int, days: int, zone: tzinfo) -> Iterator[datetime]:
        """All the wall times on these days, which are some of `days_of(year)`."""
        spans, minutes = _spans(days, 86_400), self.minutes
        starts: Iterator[datetime]
        if self._opening and minutes[0].bit_count() == 1:
            starts = map(add, repeat(_combine(date(year, 1, 1), self._opening, zone)), spans)
        else:
            midnights = map(add, repeat(datetime(year, 1, 1, 0, 0, 0, 0, zone)), spans)
            if self._opening:
                starts = starmap(add, product(midnights, _spans(minutes[0], 60)))
            else:
                times = [_spans(mask, 60) for mask in minutes]
                starts = (day + span for day in midnights for span in times[day.weekday()])
        return starts if self.seconds == 1 else _each_plus(starts, _spans(self.seconds, 1))

    def count(self, after: datetime, until: datetime) -> int:
        """How many wall times lie after one and up to another: negative if they are reversed."""
        if until < after:
            return -self.count(until, after)
        whole_years = sum(self._count_on(y, self.days_of(y)) for y in range(after.year, until.year))
        return whole_years + self._so_far(until) - self._so_far(after)

    def _count_on(self, year: int, days: int) -> int:
        first = date(year, 1, 1).weekday()
        return self.seconds.bit_count() * sum(
            (days >> n & _EVERY_SEVENTH).bit_count() * self.minutes[(first + n) % 7].bit_count()
            for n in range(7)
        )

    def _so_far(self, wall: datetime) -> int:
        """How many wall times the year has had, up to and including this second."""
        days, today = self.days_of(wall.year), day_of_year(wall)
        total = self._count_on(wall.year, below(days, today))
        if days >> today & 1:
            now, minutes = wall.hour * 60 + wall.minute, self.minutes[wall.weekday()]
            total += below(minutes, now).bit_count() * self.seconds.bit_count()
            total += (minutes >> now & 1) * below(self.seconds, wall.second + 1).bit_count()
        return total

    def gaps(self) -> Iterator[timedelta]:
        """Distances between neighbouring wall times, the smallest of all among them."""
        seconds, times = _spans(self.seconds, 1), [_spans(mask, 60) for mask in self.minutes]
        yield from (b - a for a, b in pairwise(seconds))
        width = seconds[-1] - seconds[0]
        for spans in set(times):
            yield from (b - a - width for a, b in pairwise(spans))
        for a, b in pairwise(self._sample_days()):
            yield b - a + times[b.weekday()][0] - times[a.weekday()][-1] - width

    def _sample_days(self) -> Iterator[date]:
        """Picked days, in order, among which is each way that one can follow another."""
        seen = set()
        # The calendar repeats after 400 years, and no schedule rests for more than 40.
        for year in range(2000, 2441):
            kind = YEARS[year % 400][0], self.days_of(year)
            spans = _spans(kind[1], 86_400)
            # Of a year like an earlier one, only the ends can show anything new.
            ends = spans[:: max(len(spans) - 1, 1)]
            yield from map(add, repeat(date(year, 1, 1)), ends if kind in seen else spans)
            seen.add(kind)

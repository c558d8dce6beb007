"""Which days of a month a rule picks, for every month there will ever be.

A month has one of 28 shapes: four lengths by seven first weekdays. A *day mask* is an integer with
32 bits for each shape, in which bit `d` stands for day `d`. Rules combine with `|` and `&`, and a
schedule that never fires has an empty mask. Weekdays count from Monday, 0, as in `datetime`.
"""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import accumulate

BITS_PER_SHAPE = 32
SHAPES = [(length, first) for length in range(28, 32) for first in range(7)]
_LENGTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


def _lengths(leap: bool) -> list[int]:
    return [length + (leap and month == 2) for month, length in enumerate(_LENGTHS, 1)]


def _cycle() -> list[tuple[int, tuple[int, ...]]]:
    starts = [(0, *accumulate(_lengths(leap), initial=-1)) for leap in (False, True)]
    years, first = [], 5  # 1 January 2000 was a Saturday
    for year in range(400):
        leap = year % 4 == 0 and year not in (100, 200, 300)
        years.append((7 * leap + first, starts[leap]))
        first = (first + 365 + leap) % 7
    return years


YEARS = _cycle()
"""`YEARS[year % 400]` is the year's shape, and for each month what to add to a day's number to
count it from 1 January, 0. The shape is the first weekday, plus 7 in a leap year."""


@cache
def _layout(year_shape: int) -> list[tuple[int, int, int]]:
    """For each month: its bit, where its days are in a day mask, and where in the year."""
    leap, first = divmod(year_shape, 7)
    lengths = _lengths(bool(leap))
    return [
        (1 << month, SHAPES.index((length, (first + start) % 7)) * BITS_PER_SHAPE + 1, start)
        for month, length, start in zip(
            range(1, 13), lengths, accumulate([0, *lengths]), strict=False
        )
    ]


class DaysByYear:
    """For each of the 14 shapes of a year, a bit for each picked day, worked out on first use."""

    __slots__ = ("_days", "_months", "known")

    def __init__(self, days: int, months: int) -> None:
        self._days, self._months = days, months
        self.known: list[int | None] = [None] * 14

    def of(self, year_shape: int) -> int:
        if (picked := self.known[year_shape]) is None:
            picked = 0
            for month, offset, start in _layout(year_shape):
                if self._months & month:
                    picked |= (self._days >> offset & 0x7FFF_FFFF) << start
            self.known[year_shape] = picked
        return picked


@lru_cache(maxsize=1024)
def by_year(days: int, months: int = -1) -> DaysByYear:
    """Lay a day mask out over whole years, in the months whose bits are set."""
    return DaysByYear(days, months)


def _mask(pick: Callable[[int, int], Iterable[int]]) -> int:
    return sum(
        1 << index * BITS_PER_SHAPE + day
        for index, (length, first) in enumerate(SHAPES)
        for day in pick(length, first)
        if 1 <= day <= length
    )


@cache
def in_month(month: int) -> int:
    """Every day of every shape that this month can have."""
    lengths = (28, 29) if month == 2 else (_LENGTHS[month - 1],)
    return _mask(lambda length, _: range(1, length + 1) if length in lengths else ())


@cache
def on_day(day: int) -> int:
    """This day, in the months that have it."""
    return _mask(lambda _length, _first: [day])


@cache
def on_clamped_day(day: int) -> int:
    """This day, counted from the end if negative, or the nearest that the month has."""
    return _mask(lambda length, _: [min(day, length) if day > 0 else max(length + 1 + day, 1)])


@cache
def on_weekday(weekday: int, place: int = 0) -> int:
    """Each such weekday, or the one at `place`: 2 is the second and -1 the last."""

    def pick(length: int, first: int) -> Iterable[int]:
        days = range(1 + (weekday - first) % 7, length + 1, 7)
        if not place:
            return days
        return days[place - 1 : place] if place > 0 else days[::-1][-place - 1 : -place]

    return _mask(pick)


@cache
def on_working_day_near(day: int) -> int:
    """The Monday to Friday nearest this day (-1 is the last) without leaving the month."""

    def pick(length: int, first: int) -> Iterable[int]:
        target = length if day == -1 else day
        nearby = (target, target - 1, target + 1, target - 2, target + 2)
        working = [d for d in nearby if 1 <= d <= length and (first + d - 1) % 7 < 5]
        return working[:1] if target <= length else []

    return _mask(pick)


def union(masks: Iterable[int]) -> int:
    """The days that any of the masks picks."""
    result = 0
    for mask in masks:
        result |= mask
    return result

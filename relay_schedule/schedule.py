"""What every schedule can do, whatever its form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Self

import attrs

from relay_schedule.zones import offset_of


class Schedule(ABC):
    """A `Cron`, an `Interval` or a `Calendar`: frozen, hashable and safe to share.

    Methods take aware datetimes in any zone and return them in the schedule's own.
    """

    __slots__ = ()

    timezone: str
    """The IANA name of the schedule's zone."""

    @abstractmethod
    def next_after(self, moment: datetime, /) -> datetime | None:
        """The first occurrence strictly after `moment`, or None if that is past year 9999."""

    @abstractmethod
    def previous_before(self, moment: datetime, /) -> datetime | None:
        """The last occurrence strictly before `moment`, or None if that is before year 1."""

    @abstractmethod
    def occurrences(self, after: datetime, until: datetime | None = None) -> Iterator[datetime]:
        """Iterate lazily over the occurrences strictly after `after`, up to and with `until`."""

    @abstractmethod
    def count(self, after: datetime, until: datetime) -> int:
        """How many values `occurrences(after, until)` has, without visiting them."""

    @abstractmethod
    def matches(self, moment: datetime, /) -> bool:
        """Whether an occurrence falls in this exact second."""

    def moved_from(self, occurrence: datetime, /) -> datetime | None:
        """The wall time, naive, that a clock change skipped and this occurrence stands in for.

        None if no clock change moved it.
        """
        offset_of(occurrence)
        return None

    def describe(self) -> str:
        """Say in plain English when the schedule fires."""
        from relay_schedule.describe import describe  # it imports every form

        return describe(self)

    @abstractmethod
    def _gap_below(self, limit: timedelta) -> timedelta | None:
        """A distance between neighbouring occurrences that is under `limit`, if there is one."""

    @abstractmethod
    def _text(self) -> str:
        """The canonical text, without the zone."""

    def __str__(self) -> str:
        text = self._text()
        return text if self.timezone == "UTC" else f"CRON_TZ={self.timezone} {text}"

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        # Only the public fields travel; masks and zone rules are rebuilt on arrival.
        public = attrs.asdict(self, recurse=False, filter=lambda field, _: field.init)  # type: ignore[arg-type]
        return partial(type(self), **public), ()

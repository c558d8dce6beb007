"""Zone rules from the `tzdata` package, never the host's, so that every machine agrees."""

import pkgutil
from collections.abc import Callable
from functools import cache
from io import BytesIO
from typing import cast
from zoneinfo import ZoneInfo

_SECONDS_IN_YEAR = 31_556_952


class PackagedZone(ZoneInfo):
    """A zone that pickles by name, which one read from a file otherwise refuses to do."""

    last_listed_year: int
    """After this year, the file lists no changes and gives one yearly rule."""

    def __reduce__(self) -> tuple[Callable[[str], "PackagedZone"], tuple[str]]:
        return read_zone, (self.key,)


def _read(resource: str) -> bytes:
    return cast(bytes, pkgutil.get_data("tzdata", resource))


def read_names() -> list[str]:
    """Every IANA name that stands for a place or an offset."""
    return [name for name in _read("zones").decode().split() if name != "Factory"]


@cache
def read_zone(name: str) -> PackagedZone:
    """The zone with this IANA spelling: the same object each time."""
    data = _read(f"zoneinfo/{name}")
    zone = PackagedZone.from_file(BytesIO(data), key=name)
    # RFC 8536: the second header has the count of changes, and is followed by their 64-bit times.
    header = data.index(b"TZif", 4)
    count = int.from_bytes(data[header + 32 : header + 36])
    last = data[header + 44 :][: 8 * count][-8:]
    zone.last_listed_year = 1971 + int.from_bytes(last, signed=True) // _SECONDS_IN_YEAR
    return zone

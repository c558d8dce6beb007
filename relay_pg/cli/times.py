"""Times as people type them on a command line."""

from datetime import UTC, datetime

from relay_pg.errors import InvalidInputError
from relay_schedule.zones import load_zone


def read_time(field: str, text: str, zone: str) -> datetime:
    """`now`, or ISO 8601. Without an offset it is in `zone`."""
    tidied = " ".join(text.upper().split())
    try:
        moment = datetime.now(UTC) if tidied == "NOW" else datetime.fromisoformat(tidied)
    except ValueError:
        raise InvalidInputError(
            f"{field}: {text!r} is not an ISO date or time. "
            "Use now, 2027-06-30 23:59 or 2027-06-30T23:59+10:00."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=load_zone(zone))

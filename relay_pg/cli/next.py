"""`relay-pg next`: try a spec out, with no database."""

from calendar import month_name, monthcalendar
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice

import attrs
import click

from relay_pg.cli.options import json_option
from relay_pg.cli.output import print_json
from relay_pg.cli.times import read_time
from relay_schedule import Interval, Schedule, parse

_MOST_MONTHS = 12


@click.command()
@click.argument("words", metavar="SPEC", nargs=-1, required=True)
@click.option(
    "--timezone", metavar="ZONE", help="An IANA zone such as Europe/Berlin. Default: UTC."
)
@click.option(
    "-n",
    "--count",
    type=click.IntRange(1, 10_000),
    default=5,
    show_default=True,
    help="How many occurrences to show.",
)
@click.option(
    "--after",
    metavar="TIME",
    help="Start after this ISO date or time, in the spec's zone unless it has an offset. "
    "Default: now.",
)
@click.option("--calendar", is_flag=True, help="Also draw the months in which they fall.")
@json_option
def next(
    words: tuple[str, ...],
    timezone: str | None,
    count: int,
    after: str | None,
    calendar: bool,
    as_json: bool,
) -> None:
    """Explain a spec and show when it fires next. Needs no database.

    \b
    relay-pg next '30 4 * * mon-fri' --timezone Europe/Berlin
    relay-pg next '*/10 * * * * *'
    relay-pg next '90 minutes'
    relay-pg next '(tue,{2},,,,09:00,)' --calendar
    """
    if len(words) > 1:
        raise click.UsageError("Put the spec in quotes, as in '0 3 * * *', so that it is one word.")
    if calendar and as_json:
        raise click.UsageError("--calendar draws text, which JSON cannot hold. Give only one.")
    schedule = parse(words[0], timezone)
    start = _start(after, schedule)
    coming = list(islice(schedule.occurrences(after=start), count))
    if as_json:
        print_json(_as_json(schedule, coming))
        return
    click.echo(f"{schedule.describe()}\n")
    click.echo("\n".join(_table(schedule, coming)) if coming else "It does not fire again.")
    if calendar and coming:
        click.echo("\n".join(_months(schedule, coming)))


def _start(after: str | None, schedule: Schedule) -> datetime:
    if after is None:
        return datetime.now(UTC).replace(microsecond=0)
    return read_time("--after", after, schedule.timezone)


def _as_json(schedule: Schedule, coming: list[datetime]) -> dict[str, object]:
    return {
        "spec": str(schedule),
        "timezone": schedule.timezone,
        "description": schedule.describe(),
        "occurrences": [
            {"local": at, "utc": at.astimezone(UTC), "moved_from": schedule.moved_from(at)}
            for at in coming
        ],
    }


def _table(schedule: Schedule, coming: list[datetime]) -> Iterator[str]:
    zoned = schedule.timezone != "UTC"
    local = [f"{_stamp(at)} {at.tzname()}" for at in coming]
    width = max(map(len, [schedule.timezone, *local]))
    yield f"{schedule.timezone:{width}}  UTC" if zoned else "UTC"
    for at, shown in zip(coming, local, strict=True):
        line = f"{shown:{width}}  " * zoned + _stamp(at.astimezone(UTC))
        if skipped := schedule.moved_from(at):
            line += f"  moved by a clock change from {_stamp(skipped)}"
        elif at.fold:
            line += "  second pass after a clock change"
        yield line


def _stamp(at: datetime) -> str:
    return f"{at:%a} {at.replace(tzinfo=None)}"


def _months(schedule: Schedule, coming: list[datetime]) -> Iterator[str]:
    """Draw the months of these occurrences, with every coming day that has one in brackets."""
    if isinstance(schedule, Interval) and not schedule.origin:
        schedule = attrs.evolve(schedule, origin=coming[0])
    months = sorted({(at.year, at.month) for at in coming})
    for year, month in months[:_MOST_MONTHS]:
        yield f"\n{f'{month_name[month]} {year}':^28}".rstrip()
        yield " Mo  Tu  We  Th  Fr  Sa  Su"
        for week in monthcalendar(year, month):
            cells = ["    "] * 7
            for column, day in enumerate(week):
                if day:
                    fires = _fires_on(schedule, date(year, month, day), coming[0])
                    cells[column] = f"[{day:2}]" if fires else f" {day:2} "
            yield "".join(cells).rstrip()
    if len(months) > _MOST_MONTHS:
        yield f"\nOnly the first {_MOST_MONTHS} of {len(months)} months are drawn."


def _fires_on(schedule: Schedule, day: date, first: datetime) -> bool:
    if day <= first.date():
        return day == first.date()
    eve = datetime.combine(day - timedelta(1), time.max, first.tzinfo)
    # If the clock goes back at midnight, the eve's last hour comes round again first.
    days = (at.date() for at in schedule.occurrences(after=eve) if at.date() >= day)
    return day in islice(days, 1)

"""Tables and JSON for commands. Users' text is printed as text, never as markup or escapes."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

import click

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_UNLIMITED_WIDTH = 100_000


def print_json(value: object) -> None:
    """Print `value`. Results print as their `to_json()`, and times in ISO 8601."""
    click.echo(json.dumps(value, indent=2, default=_jsonable))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Print aligned columns, or `empty` if there are no rows. In a pipe, a row is one line."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(header, overflow="fold") for header in headers)
    table = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        table.add_row(*(Text(cell(value)) for value in row))
    if empty and not table.row_count:
        click.echo(empty)
        return
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


def cell(value: object) -> str:
    """`value` on one line, with control characters spelled out."""
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case datetime():
            return value.isoformat(" ", "seconds")
        case timedelta():
            seconds = value.total_seconds()
            if seconds < 1:
                return f"{seconds * 1000:.0f} ms"
            return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def _jsonable(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if to_json := getattr(value, "to_json", None):
        return to_json()
    raise TypeError(f"{type(value).__name__} has no JSON form")

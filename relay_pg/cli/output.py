"""Tables and JSON for commands. Users' text is printed as text, never as markup or escapes."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

import click

from relay_pg import exact_json
from relay_pg.errors import spelled_out

_MOST_ROWS_TO_WRAP = 1000  # rich is slow to lay out more.


def print_json(value: object) -> None:
    """Print `value`. Results print as their `to_json()`, and times in ISO 8601."""
    click.echo(exact_json.dumps(value, indent=2, ensure_ascii=True, plain=_jsonable))


def print_results(
    results: Sequence[object], columns: Mapping[str, str], as_json: bool, empty: str = ""
) -> None:
    """Print results whole as JSON, or as a table. `columns` maps headers to attributes."""
    if as_json:
        print_json(results)
    else:
        rows = ([getattr(result, name) for name in columns.values()] for result in results)
        print_table(list(columns), rows, empty)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Print aligned columns, or `empty` if there are no rows.

    In a terminal, cells wrap to fit. In a pipe, and in a long table, each row is one line.
    """
    from rich.cells import cell_len, set_cell_size
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    body = [[cell(value) for value in row] for row in rows]
    if empty and not body:
        click.echo(empty)
    elif sys.stdout.isatty() and len(body) <= _MOST_ROWS_TO_WRAP:
        columns = (Column(Text(header), overflow="fold") for header in headers)
        table = Table(*columns, box=None, pad_edge=False, header_style="bold")
        for texts in body:
            table.add_row(*map(Text, texts))
        Console().print(table)
    else:
        lines = [headers, *body]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            click.echo("  ".join([*map(set_cell_size, line[:-1], widths), line[-1]]).rstrip())


def cell(value: object) -> str:
    """`value` on one line, with control characters spelled out."""
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case dict():
            value = exact_json.dumps(value)
        case datetime():
            return value.isoformat(" ", "seconds").replace("+00:00", "Z")
        case timedelta():
            seconds = value.total_seconds()
            if seconds < 1:
                return f"{seconds * 1000:.0f} ms"
            return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
    return spelled_out(str(value))


def _jsonable(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    return to_json() if (to_json := getattr(value, "to_json", None)) else value

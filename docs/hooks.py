"""MkDocs hooks."""

import inspect
import re
import textwrap
from collections.abc import Iterator

import click

from relay_pg.cli import main

# Click leaves a paragraph that starts with \b as it is. Markdown would reflow it.
EXAMPLE = re.compile(r"(?m)^\x08\n((?:.+\n?)+)")


def commands(command: click.Command = main) -> Iterator[click.Command]:
    """The command and all that are under it."""
    yield command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name))


def markdown(command: click.Command) -> str:
    """The command's help, with its examples as code blocks."""

    def fenced(match: re.Match[str]) -> str:
        code = textwrap.dedent(match[1]).rstrip()
        info = "sh" if code.startswith("relay-pg") else 'toml title="jobs.toml"'
        return f"```{info}\n{code}\n```\n"

    return EXAMPLE.sub(fenced, inspect.cleandoc(command.help or ""))


def on_startup(**_: object) -> None:
    for command in commands():
        command.help = markdown(command)

"""The `relay-pg` command. A subcommand's module is imported only when it is used."""

import difflib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from relay_pg.cli.options import dsn_option, embedded_option
from relay_pg.errors import RelayError, one_line, translate

# In the order of `relay-pg --help`.
COMMANDS = {
    "demo": "relay_pg.cli.demo:demo",
    "migrate": "relay_pg.cli.database:migrate",
    "psql": "relay_pg.cli.database:psql",
    "run": "relay_pg.cli.run:run",
    "next": "relay_pg.cli.next:next",
    "schedule": "relay_pg.cli.jobs:schedule",
    "unschedule": "relay_pg.cli.jobs:unschedule",
    "pause": "relay_pg.cli.jobs:pause",
    "resume": "relay_pg.cli.jobs:resume",
    "run-now": "relay_pg.cli.jobs:run_now",
    "jobs": "relay_pg.cli.jobs:jobs",
    "history": "relay_pg.cli.fleet:history",
    "runs": "relay_pg.cli.fleet:runs",
    "stop-run": "relay_pg.cli.fleet:stop_run",
    "channels": "relay_pg.cli.fleet:channels",
    "status": "relay_pg.cli.fleet:status",
    "backup": "relay_pg.cli.backup:backup",
    "apply": "relay_pg.cli.apply:apply",
    "import": "relay_pg.cli.importing:import_jobs",
    "web": "relay_pg.cli.web:web",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, name = COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(import_module(module), name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            guesses = difflib.get_close_matches(args[0], COMMANDS, n=1)
            hint = f" Did you mean {guesses[0]!r}?" if guesses else ""
            ctx.fail(f"No such command {args[0]!r}.{hint}")
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _errors_on_one_line(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _errors_on_one_line(ctx):
            return super().invoke(ctx)


@contextmanager
def _errors_on_one_line(ctx: click.Context) -> Iterator[None]:
    """Turn every error that a user can cause into one line on stderr."""
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        path = (error.ctx or ctx).command_path
        raise _UsageLine(f"{one_line(error.format_message())} See `{path} --help`.") from error
    except Exception as error:
        if explanation := _explain(error):
            raise click.ClickException(one_line(explanation)) from error
        raise


class _UsageLine(click.ClickException):
    exit_code = 2


def _explain(error: Exception) -> str | None:
    """The message for an expected error, or None for a bug, which keeps its traceback."""
    from relay_schedule import ScheduleError

    if isinstance(error, RelayError | ScheduleError):
        return str(error)
    if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
        return str(error)
    if (psycopg := sys.modules.get("psycopg")) and isinstance(error, psycopg.Error):
        return str(translate(error))
    return None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="relay-pg")
@dsn_option
@embedded_option
def main() -> None:
    """Recurring work on PostgreSQL.

    New here? `relay-pg demo` shows it at work on a private database.
    """

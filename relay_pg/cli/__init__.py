"""The `relay-pg` command. A subcommand's module is imported only when it is used."""

import sys
from importlib import import_module
from typing import Any

import click

from relay_pg.cli.options import dsn_option, embedded_option
from relay_pg.errors import RelayError, one_line, translate

# In the order of `relay-pg --help`.
COMMANDS = {
    "migrate": "relay_pg.cli.database:migrate",
    "psql": "relay_pg.cli.database:psql",
    "run": "relay_pg.cli.run:run",
    "next": "relay_pg.cli.next:next",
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

    def invoke(self, ctx: click.Context) -> Any:
        """Turn every error that a user can cause into one line on stderr."""
        try:
            return super().invoke(ctx)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            path = (error.ctx or ctx).command_path
            message = one_line(error.format_message())
            raise _UsageLine(f"{message} See `{path} --help`.") from error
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

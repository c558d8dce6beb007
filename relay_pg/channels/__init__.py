"""The built-in channels: backups, email and host snapshots. All are ordinary handlers."""

from relay_pg.handlers import Handlers


def builtin_handlers(dsn: str | None = None, node: str | None = None) -> Handlers:
    """The handlers of the built-in channels that this process's environment lets it serve."""
    return Handlers()

"""The built-in channels: backups, email and host snapshots. All are ordinary handlers."""

import os

from relay_pg.channels.health import health_handlers
from relay_pg.channels.inputs import require_posix
from relay_pg.handlers import Handlers


def builtin_handlers(dsn: str | None = None, node: str | None = None) -> Handlers:
    """The handlers of the built-in channels that this process's environment lets it serve.

    In a fleet, only a host that can do a channel's work should claim it. What is not configured
    is not imported either.

    Args:
        dsn: The Processor's database, for host snapshots. The default is `RELAY_PG_DSN`.
        node: The Processor's node name.

    Raises:
        InvalidInputError: If a setting is wrong, or one that the others need is missing.
    """
    env = {name: value for name, value in os.environ.items() if value.strip()}
    served = [health_handlers(env, dsn, node)]
    if any(name.startswith("RELAY_PG_BACKUP_DSN") for name in env):
        require_posix()
        from relay_pg.channels.backup.dump import backup_handlers

        served.append(backup_handlers(env))
    if any(name.startswith("RELAY_PG_SMTP_") for name in env):
        from relay_pg.channels.email import email_handlers

        served.append(email_handlers(env))
    return Handlers(*served)

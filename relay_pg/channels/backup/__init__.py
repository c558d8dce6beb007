"""Backups with `pg_dump`: what to ask for, and what has been made.

relay.schedule_job("shop", "0 2 * * *", BackupOptions(database="shop").to_payload(), CHANNEL)
"""

from relay_pg.channels.backup.catalog import (
    CHANNEL,
    Artifact,
    Backup,
    backup_count,
    get_backup,
    list_backups,
    running_backups,
)
from relay_pg.channels.backup.options import FIELDS, BackupOptions, Field

__all__ = [
    "CHANNEL",
    "FIELDS",
    "Artifact",
    "Backup",
    "BackupOptions",
    "Field",
    "backup_count",
    "get_backup",
    "list_backups",
    "running_backups",
]

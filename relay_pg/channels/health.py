"""Channel `pg_relay.health`: a snapshot of the Processor's host and of its database."""

import os
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from psycopg.rows import scalar_row

from relay_pg.channels.inputs import statement
from relay_pg.connection import connect, default_dsn
from relay_pg.handlers import Handlers, Run

CHANNEL = "pg_relay.health"


def health_handlers(env: Mapping[str, str], dsn: str | None, node: str | None) -> Handlers:
    """The channel, and `pg_relay.health.<node>`, which gives each node a line of its own."""
    handlers = Handlers()
    node = (node or "").strip().lower() or None
    listed = env.get("RELAY_PG_HEALTH_PATHS", "").split(os.pathsep)
    paths = [Path(path.strip()).expanduser() for path in listed if path.strip()]

    def snapshot(run: Run) -> dict[str, Any]:
        database = _database(default_dsn() if dsn is None else dsn)
        return {"host": socket.gethostname(), "node": node, **_host(paths), "database": database}

    # A thread of its own: the figures matter most when every worker is busy.
    handlers.channel(CHANNEL, concurrency=1)(snapshot)
    if node:
        handlers.channel(f"{CHANNEL}.{node}", concurrency=1)(snapshot)
    return handlers


def _host(paths: list[Path]) -> dict[str, Any]:
    import psutil

    memory, swap = psutil.virtual_memory(), psutil.swap_memory()
    load = (round(figure, 2) for figure in psutil.getloadavg())
    return {
        "uptime_seconds": round(time.time() - psutil.boot_time()),
        "cpus": psutil.cpu_count(),
        "load": dict(zip(("1m", "5m", "15m"), load, strict=True)),
        "memory": {
            "total_bytes": memory.total,
            "available_bytes": memory.available,
            "used_percent": memory.percent,
            "swap_total_bytes": swap.total,
            "swap_used_bytes": swap.used,
        },
        "disks": [_disk(path) for path in paths or _local_disks()],
    }


def _local_disks() -> list[Path]:
    """One directory on each local disk. A container's root is not among the partitions."""
    import psutil

    mounts = [each.mountpoint for each in psutil.disk_partitions() if each.fstype != "squashfs"]
    by_device: dict[int, Path] = {}
    for path in map(Path, (os.sep, *mounts)):
        with suppress(OSError):
            if path.is_dir():
                by_device.setdefault(path.stat().st_dev, path)
    return list(by_device.values())


def _disk(path: Path) -> dict[str, Any]:
    import psutil

    try:
        usage = psutil.disk_usage(str(path))
    except OSError as error:  # A disk that has gone is a finding, and the rest still counts.
        return {"path": str(path), "error": error.strerror}
    return {
        "path": str(path),
        "total_bytes": usage.total,
        "free_bytes": usage.free,
        "used_percent": usage.percent,
    }


def _database(dsn: str) -> Any:
    with connect(dsn, row_factory=scalar_row) as conn:
        return conn.execute(statement("database_figures")).fetchone()

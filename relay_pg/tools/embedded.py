"""The private database behind `--embedded` and `relay-pg demo`.

Its server runs for as long as some command uses it: the first one in starts it and the last one
out stops it. Each user holds a shared lock, which the system frees even if the user is killed.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import attrs
import platformdirs

from relay_pg.connection import connect
from relay_pg.errors import RelayError
from relay_pg.install import migrate
from relay_pg.tools.embedded_binaries import locked
from relay_pg.tools.embedded_cluster import SUPERUSER, Cluster

OWNER = "relay"
DATABASE = "relay"


@attrs.frozen
class EmbeddedDatabase:
    """The running, migrated database."""

    cluster: Cluster

    def dsn(self, role: str = OWNER) -> str:
        """How `role` reaches it. The default role owns the schema and is not a superuser."""
        return self.cluster.dsn(role, DATABASE)


def home_directory() -> Path:
    """Where the database keeps its files."""
    chosen = os.environ.get("RELAY_PG_HOME", "").strip()
    return Path(chosen).expanduser() if chosen else platformdirs.user_data_path("relay-pg")


@contextmanager
def embedded_database(home: Path | None = None) -> Iterator[EmbeddedDatabase]:
    """Use the database in `home`, creating and starting it as needed."""
    home = home or home_directory()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        users = (home / "users.lock").open("a")
    except OSError as error:
        raise RelayError(
            f"Cannot keep the embedded database in {home}: {error.strerror}. "
            "Set RELAY_PG_HOME to a directory that you can write to."
        ) from error

    def alone() -> bool:
        with suppress(BlockingIOError):
            fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    cluster = None
    try:
        with locked(home / "start.lock"):
            first = alone()
            fcntl.flock(users, fcntl.LOCK_SH)
            cluster = Cluster(home)
            cluster.init()
            database = EmbeddedDatabase(cluster)
            if cluster.start() or first:
                _prepare(database)
        yield database
    finally:
        with locked(home / "start.lock"), users:
            if cluster and alone():
                cluster.close()


def _sql(name: str) -> bytes:
    return Path(__file__).with_name(f"{name}.sql").read_bytes()


def _prepare(database: EmbeddedDatabase) -> None:
    """Create whatever is missing, so that an interrupted first start does no harm."""
    with connect(database.cluster.dsn()) as conn:
        for (statement,) in conn.execute(_sql("embedded_missing")).fetchall():
            conn.execute(statement)
    with connect(database.dsn(SUPERUSER)) as conn:
        if not conn.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'pgrelay'").fetchone():
            conn.execute(_sql("embedded"))
    with connect(database.dsn()) as conn:
        migrate(conn)

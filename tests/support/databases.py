"""Throwaway servers, and databases in them."""

import itertools
import subprocess

from psycopg import sql

from relay_pg.connection import connect
from relay_pg.install import migrate
from relay_pg.tools.embedded_cluster import SUPERUSER, Cluster

OWNER = "schema_owner"
TEMPLATE = "migrated"

SETTINGS = {"fsync": "off", "timezone": "UTC", "shared_buffers": "32MB", "max_connections": 200}


class Database:
    """One database. Its owner is not a superuser."""

    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        self._connections = []

    def dsn(self, role=OWNER, *, tcp=False):
        return self.cluster.dsn(role, self.name, tcp=tcp)

    def connect(self, role=OWNER, **kwargs):
        """An autocommit connection that closes when the test ends."""
        self._connections.append(connect(self.dsn(role), **kwargs))
        return self._connections[-1]

    def create_role(self, name, options=""):
        """Create a login role, which is dropped when the test ends, and return its name."""
        with connect(self.dsn(SUPERUSER)) as conn:
            statement = sql.SQL("CREATE ROLE {} LOGIN {}")
            conn.execute(statement.format(sql.Identifier(name), sql.SQL(options)))
        return name

    def psql(self, script, role=OWNER, *, check=True):
        """Feed `script` to the real psql. Rows come back on `.stdout`, unaligned."""
        program = [self.cluster.bindir / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1"]
        done = subprocess.run(
            [*program, self.dsn(role)], input=script, capture_output=True, encoding="utf-8"
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    def close(self):
        for conn in self._connections:
            conn.close()


class Server(Cluster):
    """A cluster that makes databases."""

    def __init__(self, directory, settings=None, *, tcp=False):
        super().__init__(directory, SETTINGS | (settings or {}), tcp=tcp)
        self._numbers = itertools.count(1)
        self._has_template = False
        self._databases = []

    def boot(self):
        self.init(sync=False)
        self.start()
        self.execute(f"CREATE ROLE {OWNER} LOGIN CREATEROLE")
        return self

    def execute(self, *statements):
        """Run statements as the superuser and return the last one's cursor."""
        with connect(self.dsn()) as conn:
            return [conn.execute(statement) for statement in statements][-1]

    def create_database(self, *, migrated=True):
        if migrated and not self._has_template:
            self._create_template()
        name = f"test_{next(self._numbers)}"
        template = TEMPLATE if migrated else "template1"
        self.execute(f"CREATE DATABASE {name} OWNER {OWNER} TEMPLATE {template}")
        self._databases.append(Database(self, name))
        return self._databases[-1]

    def close_connections(self):
        for database in self._databases:
            database.close()

    def reset(self):
        """Drop the databases and roles that a test made, and undo its ALTER ROLE ... SET."""
        self.close_connections()
        drops = [f"DROP DATABASE IF EXISTS {db.name} WITH (FORCE)" for db in self._databases]
        self._databases.clear()
        with connect(self.dsn()) as conn:
            for drop in drops:
                conn.execute(drop)
            roles = conn.execute(
                "SELECT rolname FROM pg_roles WHERE oid >= 16384 ORDER BY oid DESC"
            )
            for (role,) in roles.fetchall():
                if role == OWNER or (role == "pgrelay" and self._has_template):
                    statement = "ALTER ROLE {0} RESET ALL; ALTER ROLE {0} LOGIN NOSUPERUSER"
                else:
                    statement = "DROP OWNED BY {0}; DROP ROLE {0}"
                conn.execute(sql.SQL(statement).format(sql.Identifier(role)))

    def _create_template(self):
        self.execute(
            f"DROP DATABASE IF EXISTS {TEMPLATE}", f"CREATE DATABASE {TEMPLATE} OWNER {OWNER}"
        )
        with connect(self.dsn(SUPERUSER, TEMPLATE)) as conn:
            # As from PostgreSQL 15 on, so that a test means the same on every version.
            conn.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
            conn.execute(f"ALTER SCHEMA public OWNER TO {OWNER}")
        with connect(self.dsn(OWNER, TEMPLATE)) as conn:
            migrate(conn)
        self._has_template = True

"""A database with countable work in every lane; see rig.sql."""

import os
import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psycopg

from relay_pg.connection import connect
from relay_pg.errors import ConnectionFailedError
from tests.support import wait_until
from tests.support.databases import SUPERUSER

ROOT = Path(__file__).parents[2]
HANDLERS = "--handlers", "tests.faults.handlers:handlers"

SQL_LANES = "sql", "inline", "detached", "run_sql"
HANDLER_LANES = "sync", "async"
LANES = SQL_LANES + HANDLER_LANES
CHANNELS = "sql", *HANDLER_LANES
NEVER_REPEATED = "detached", "run_sql"

_TRAPS = {
    "firing": "INSERT ON pgrelay.run FOR EACH ROW WHEN (NEW.job IS NOT NULL AND NEW.attempt = 1)",
    "claiming": "UPDATE OF token ON pgrelay.run FOR EACH ROW WHEN (NEW.token IS NOT NULL)",
    "completing": "INSERT ON pgrelay.log FOR EACH ROW WHEN (NEW.outcome = 'ok')",
}


def lane_of(key):
    return key.partition("/")[0]


def payload_of(key):
    return key if lane_of(key) in CHANNELS else f"CALL public.work('{key}', true)"


def promise_kept(lane, log, effects):
    """Judge one run that had no reason to fail by its log, of (outcome, attempt), and effects."""
    match log:
        case [("ok", attempt)]:
            most = 1 if lane in ("sql", *NEVER_REPEATED) else attempt
            return 1 <= effects <= most
        case [("lost", attempt)] if lane in NEVER_REPEATED:
            return effects <= attempt == 1
        case [("lost", 4)]:
            return effects <= (0 if lane == "sql" else 4)
    return False


class Rig:
    """`launch(*args, env=, dsn=, cwd=, wait=)` starts a Processor."""

    def __init__(self, database, launch):
        self.database = database
        self.handler_dsn = database.dsn("pgrelay")
        self.ids = {}
        self._launch = launch
        self._conn = None

    def install(self):
        with connect(self.database.dsn()) as conn:
            conn.execute(Path(__file__).with_name("rig.sql").read_text())
        return self

    def on(self, database):
        """A rig on a copy of this one's database."""
        copy = Rig(database, self._launch)
        copy.ids = self.ids
        return copy

    @property
    def conn(self):
        """A superuser's connection. Call `reconnect` after the server has been away."""
        if self._conn is None:
            self._conn = self.database.connect(SUPERUSER)
        return self._conn

    def reconnect(self):
        if self._conn:
            self._conn.close()
        self._conn = None

    def crash(self, backend):
        """Kill one process of the rig's server, and wait until the server has recovered."""
        old = self.conn
        os.kill(backend, signal.SIGKILL)

        def recovered():
            with suppress(psycopg.OperationalError, ConnectionFailedError):
                return self.rows("SELECT") and self.conn is not old
            self.reconnect()
            return False

        wait_until(recovered, "the server to recover")

    def rows(self, query, *params):
        cursor = self.conn.execute(query, params or None)
        return [] if cursor.rownumber is None else cursor.fetchall()

    def column(self, query, *params):
        return [row[0] for row in self.rows(query, *params)]

    def value(self, query, *params):
        return self.rows(query, *params)[0][0]

    def start(self, *args, dsn=None, handlers=True, wait=True):
        return self._launch(
            *args,
            *(HANDLERS if handlers else ()),
            env={"RIG_DSN": self.handler_dsn},
            dsn=dsn or self.database.dsn("pgrelay"),
            cwd=ROOT,
            wait=wait,
        )

    def start_many(self, count, *args, **kwargs):
        started = [self.start(*args, wait=False, **kwargs) for _ in range(count)]
        for processor in started:
            processor.wait_for("Processor started")
        return started

    def schedule(self, key, spec="1 day", *, name=None, now=True, **options):
        """A job in the key's lane. By default it runs once, at once."""
        lane = lane_of(key)
        options |= {"channel": lane} if lane in CHANNELS else {"detached": lane == "detached"}
        named = "".join(f", p_{option} => %s" for option in options)
        first = ", p_first_run_at => now()" if now else ""
        call = f"SELECT pgrelay.schedule_job(%s, %s, %s{first}{named})"
        self.ids[key] = self.value(call, name or key, spec, payload_of(key), *options.values())

    def send(self, *keys):
        """An event or a one-shot for each key, in one transaction."""
        with self.conn.transaction():
            for key in keys:
                if lane_of(key) == "run_sql":
                    self.ids[key] = self.value("SELECT pgrelay.run_sql(%s)", payload_of(key))
                else:
                    self.ids[key] = self.value("SELECT pgrelay.notify(%s, %s)", lane_of(key), key)

    def submit(self, name, lanes=LANES):
        """One run in each lane: a job's, where the lane has jobs. Returns the keys."""
        keys = [f"{lane}/{name}" for lane in lanes]
        with self.conn.transaction():
            for key in keys:
                (self.send if lane_of(key) == "run_sql" else self.schedule)(key)
        return keys

    def hold(self, pattern):
        self.rows("INSERT INTO gate VALUES (%s) ON CONFLICT DO NOTHING", pattern)

    def hold_at(self, stage):
        """Hold every run at `firing`, `claiming`, `executing` or `completing`."""
        if stage in _TRAPS:
            self.rows(f"CREATE TRIGGER trap AFTER {_TRAPS[stage]} EXECUTE FUNCTION trap('{stage}')")
        self.hold(stage if stage in _TRAPS else "%")

    def let_go(self, pattern=None):
        self.rows("DELETE FROM gate WHERE pattern = coalesce(%s, pattern)", pattern)

    def parked(self, key=None):
        """The backends that wait at a gate."""
        return self.column(
            "SELECT pid FROM pg_locks JOIN pg_database d ON d.oid = database"
            " WHERE datname = current_database() AND locktype = 'advisory' AND classid = 1"
            " AND objid = coalesce(hashtext(%s)::oid, objid)",
            key,
        )

    def wait_parked(self, count, key=None):
        wait_until(lambda: len(self.parked(key)) >= count, f"{count} backends to reach the gate")

    def backends(self, state="%"):
        """The backends of Processors."""
        return self.column(
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
            " AND application_name LIKE 'relay-pg processor%%' AND state LIKE %s",
            state,
        )

    def fleet(self):
        """The ids of the live Processors, by process id."""
        return dict(self.rows("SELECT pid, id FROM pgrelay.list_processors() WHERE alive"))

    def problems(self):
        return dict(self.rows("SELECT name, detail FROM pgrelay.status() WHERE NOT ok"))

    def effects(self):
        return Counter(dict(self.rows("SELECT key, count(*) FROM effect GROUP BY 1")))

    def overlaps(self, kind="sql"):
        return self.value(f"SELECT last_value * is_called::int FROM {kind}_overlaps")

    def history(self, key, column="outcome"):
        query = f"SELECT {column} FROM pgrelay.log WHERE queue_id = %s ORDER BY id"
        return self.column(query, self.ids[key])

    def wait_logged(self, keys, timeout=30):
        """Wait until each key has been logged, and has no run left."""
        unfinished = (
            "SELECT count(*) FROM unnest(%s::bigint[]) q"
            " WHERE NOT EXISTS (SELECT FROM pgrelay.log WHERE queue_id = q)"
            " OR q IN (SELECT queue_id FROM pgrelay.list_runs())"
        )
        ids = [self.ids[key] for key in keys]
        wait_until(
            lambda: self.value(unfinished, ids) == 0, f"the end of {list(keys)[:8]}", timeout
        )

    def wait_heartbeats(self, processor, seconds):
        """Wait until the Processor has been at work for that long, by the database's clock."""
        until = self.value("SELECT now() + make_interval(secs => %s)", seconds)
        beaten = "SELECT FROM pgrelay.processor WHERE pid = %s AND heartbeat_at > %s"
        wait_until(lambda: self.rows(beaten, processor.pid, until), "heartbeats", seconds + 30)

    def assert_promises(self, keys):
        """Each key was one run: check what its lane promises, whatever happened to it."""
        effects = self.effects()
        for key in keys:
            log = list(zip(self.history(key), self.history(key, "attempt"), strict=True))
            seen = f"{key}: {effects[key]} effects, logged {log}"
            assert promise_kept(lane_of(key), log, effects[key]), seen
            assert lane_of(key) in NEVER_REPEATED or log[0][0] == "ok", seen
        assert self.overlaps() == 0

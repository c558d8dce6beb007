"""A database to watch jobs in: a table of effects, a gate to park runs at, and a clock to set."""

from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from psycopg.rows import namedtuple_row

from tests.support import wait_until

MONDAY = datetime(2040, 1, 2, tzinfo=UTC)
YEARLY = "0 0 1 1 *"
EVERY_SECOND = "* * * * * *"
GATE = "SELECT pg_advisory_xact_lock_shared(7)"
NOTE = "INSERT INTO public.seen (note) VALUES ($1)"

_EFFECTS = """
    CREATE TABLE public.seen (
        id int GENERATED ALWAYS AS IDENTITY, note text, who name DEFAULT current_user,
        scheduled_at timestamptz DEFAULT pgrelay.scheduled_at());
    GRANT SELECT, INSERT ON public.seen TO PUBLIC
"""
# The schema's SQL stays as it is. In this one database, the names of the clocks mean ours.
_CLOCK = """
    ALTER FUNCTION pg_catalog.{0}() RENAME TO real_{0};
    CREATE FUNCTION pg_catalog.{0}() RETURNS timestamptz LANGUAGE plpgsql {1} SET jit = off
    AS 'BEGIN RETURN (SELECT coalesce(frozen, real_{0}() + shift) FROM public.clock); END';
"""


def note(text):
    return f"INSERT INTO public.seen (note) VALUES ('{text}')"


def at(seconds):
    return MONDAY + timedelta(seconds=seconds)


def refusal(conn, statement, *params):
    """The error that a statement raises."""
    with pytest.raises(psycopg.Error) as caught:
        conn.execute(statement, params or None)
    return caught.value


class Rig:
    def __init__(self, database):
        self.database = database
        self.db = database.connect(row_factory=namedtuple_row)
        self.db.execute(_EFFECTS)
        self._has_clock = False

    def rows(self, query, *params):
        return self.db.execute(query, params or None).fetchall()

    def column(self, query, *params):
        return [row[0] for row in self.rows(query, *params)]

    def value(self, query, *params):
        return self.column(query, *params)[0]

    def notes(self):
        return self.column("SELECT note FROM seen ORDER BY id")

    def log(self, queue_id):
        return self.rows("SELECT * FROM pgrelay.log WHERE queue_id = %s ORDER BY id", queue_id)

    def outcomes(self, queue_id):
        return [entry.outcome for entry in self.log(queue_id)]

    def logged(self, queue_id, count=1, outcome=None):
        """Wait until there are this many log rows, and return all of them."""

        def enough():
            found = [each for each in self.log(queue_id) if outcome in (None, each.outcome)]
            return len(found) >= count and found

        return wait_until(enough, f"{count} log rows ({outcome or 'any'}) for {queue_id}")

    def ended(self, queue_id):
        """Wait for the only log row of an event or a one-shot."""
        (entry,) = self.logged(queue_id)
        return entry

    def close_gate(self):
        self.db.execute("SELECT pg_advisory_lock(7)")

    def open_gate(self):
        self.db.execute("SELECT pg_advisory_unlock(7)")

    def parked(self):
        """The backends that wait at the gate."""
        return self.column(
            "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objid = 7 AND NOT granted"
        )

    def wait_parked(self, count=1):
        wait_until(lambda: len(self.parked()) == count, f"{count} runs at the gate")

    def wait_survey(self):
        """Wait until every Processor has looked at the database again, from start to end."""
        looked = """
            SELECT min(a.query_start) > %s FROM pgrelay.processor p
            JOIN pg_stat_activity a ON a.pid = p.backend_pid"""
        with self.database.connect("postgres") as admin:
            for _ in range(3):  # A glance, the survey that follows it, and the next look.
                (since,) = admin.execute("SELECT clock_timestamp()").fetchone()
                wait_until(lambda at=since: admin.execute(looked, [at]).fetchone()[0], "a look")

    def freeze_clock(self, moment):
        """Not for use with a real Processor, which waits for moments to arrive."""
        self._set_clock("frozen = %s", moment)

    def set_clock(self, moment):
        """It runs on from there."""
        self._set_clock("frozen = NULL, shift = %s - real_clock_timestamp()", moment)

    def _set_clock(self, change, moment):
        if not self._has_clock:
            self.database.connect("postgres").execute(
                "CREATE TABLE public.clock AS SELECT NULL::timestamptz frozen, interval '0' shift;"
                "GRANT ALL ON public.clock TO PUBLIC;"
                + _CLOCK.format("clock_timestamp", "VOLATILE")
                + _CLOCK.format("statement_timestamp", "STABLE")
                + _CLOCK.format("now", "STABLE")
                + "ALTER TABLE pgrelay.log ALTER finished_at SET DEFAULT clock_timestamp()"
            )
            self._has_clock = True
        self.db.execute(f"UPDATE public.clock SET {change}", [moment])


@pytest.fixture
def rig(database):
    return Rig(database)

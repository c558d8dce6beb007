"""The hot statements read a bounded number of rows, however large the tables are.

Each is planned while the tables are empty, with statistics that say so or with none, which is when
a planner is most tempted to scan. It is then measured once they are large, and again after an
ANALYZE.
"""

import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from relay_pg.processor.firing import HORIZON, Firing
from relay_pg.processor.pools import Sessions

MANY = 20_000
FILL = f"""
    INSERT INTO pgrelay.queue (name, name_key, channel, schedule, timezone, overlap, missed,
                               next_run_at, due_at)
    SELECT 'j' || i, 'j' || i, CASE WHEN mod(i, 2) = 0 THEN 'off' ELSE 'on' END, '@daily', 'UTC',
           'wait', 'once', at, at
    FROM generate_series(1, {MANY}) i,
         LATERAL (SELECT now() + (2 * mod(i, 2) - 1) * interval '1 hour') t (at);
    INSERT INTO pgrelay.tally (job_id) SELECT id FROM pgrelay.queue ON CONFLICT DO NOTHING;
    INSERT INTO pgrelay.run (channel, track, run_at, scheduled_at)
    SELECT CASE WHEN mod(i, 2) = 0 THEN 'off' ELSE 'on' END, 'event', now(), now()
    FROM generate_series(1, {MANY}) i;
    INSERT INTO pgrelay.log (queue_id, channel, outcome)
    SELECT CASE WHEN i < {MANY} / 2 THEN (SELECT id FROM pgrelay.get_job('old')) ELSE -i END,
           'on', 'ok'
    FROM generate_series(1, {MANY}) i;
"""
ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'pgrelay'::regnamespace AND relkind IN ('r', 'i')
"""


@pytest.fixture
def processor(database, db):
    db.execute("SELECT pgrelay.register('on', 'SELECT'), pgrelay.register('off', 'SELECT')")
    db.execute("SELECT pgrelay.disable('off'), pgrelay.schedule_job('old', '@yearly', '', 'on')")
    sessions = Sessions(database.dsn("pgrelay"), 1)
    session = sessions.open("control")
    session.call("join", (*session.identity, "host", 1, None, 1, [], "0", False))
    yield session
    session.close()


def processors_steps(db, session):
    """One job and some events, all the way through, a statement at a time."""
    me, now = session.identity, datetime.now(UTC)
    firing, token = Firing(), uuid4()
    db.execute(
        "SELECT pgrelay.schedule_job(%s, '@yearly', '', 'on', %s, p_keep_last := 1),"
        " pgrelay.notify('on') FROM generate_series(1, 5)",
        [str(token), now - timedelta(seconds=1)],
    )

    def fire():
        firing.read(session, now.timestamp())
        assert sum(count for _, count in firing.fire(session, now.timestamp() + 1e-6)) >= 1

    def claim(track):
        rows = session.call("claim", (*me, token, "on", "action", track, 5, None, None))
        assert rows
        places.update((row[2], row[-1]) for row in rows)
        return [row[2] for row in rows]

    def settle(ids):
        detail = [{"outcome": "error", "error": "x"}] * len(ids)
        session.call("settle", (token, ids, [0] * len(ids), [0] * len(ids), json.dumps(detail)))

    def complete(run_id):
        sql = "SELECT pgrelay._complete_action(%s, %s, %s, now())"
        session.conn.execute(sql, [token, run_id, places[run_id]])

    ids, places = [], {}
    yield "survey", lambda: session.call("survey", (*me, "running", HORIZON))
    yield "plan", fire
    yield "fire", fire
    yield "claim a job", lambda: ids.extend(claim("job"))
    yield "claim events", lambda: ids.extend(claim("event"))
    yield "complete a job", lambda: complete(ids[0])
    yield "complete an event", lambda: complete(ids[1])
    yield "settle", lambda: settle(ids[2:4])
    yield "successes", lambda: session.call("successes", (token, "on", ids))
    warned = [{"queue_id": ids[1], "run_id": ids[1], "attempt": 1, "warnings": [], "error": "x"}]
    yield "amend", lambda: session.call("amend_actions", (*me, json.dumps(warned)))
    yield "fail", lambda: session.call("fail_action", (token, "on", '{"outcome": "error"}'))
    yield "release", lambda: session.call("release", (token, "on", None))


def users_steps(db):
    for call in [
        "schedule_job('mine', '@daily', '', 'on')",
        "schedule_job('mine', '@hourly', '', 'on')",
        "run_job_now('mine')",
        "get_job('mine')",
        "job_history('old')",
        "list_scheduled_jobs(p_after := 'j5', p_limit := 20)",
        "list_scheduled_jobs(p_before := 'j5', p_limit := 20)",
        "list_scheduled_jobs(p_failing := true, p_limit := 20)",
        "list_log()",
        "status()",
        "pause_job('mine')",
        "resume_job('mine')",
        "notify('on')",
        "unschedule_job('mine')",
    ]:
        yield call, lambda call=call: db.execute(f"SELECT * FROM pgrelay.{call}")


def rows_read(conn, steps):
    read = {}
    for name, step in steps:
        with conn.transaction():
            (before,) = conn.execute(ROWS_READ).fetchone()
            step()
            read[name] = conn.execute(ROWS_READ).fetchone()[0] - before
    return read


@pytest.mark.parametrize("first", ["VACUUM ANALYZE", "SELECT"])
@pytest.mark.parametrize("who", ["processor", "user"])
def test_hot_statements_read_few_rows(db, processor, who, first):
    def measure():
        if who == "user":
            return rows_read(db, users_steps(db))
        return rows_read(processor.conn, processors_steps(db, processor))

    for table in ("queue", "run", "log", "tally"):
        db.execute(f"ALTER TABLE pgrelay.{table} SET (autovacuum_enabled = off)")
    db.execute(first)
    for _ in range(7):  # A plan is kept from its sixth use on.
        measure()
    db.execute(FILL)
    stale = measure()
    db.execute("ANALYZE")
    fresh = measure()

    assert sum(fresh.values()) > len(fresh), "the server does not count rows"
    too_many = {
        name: (stale[name], rows) for name, rows in fresh.items() if max(stale[name], rows) > 300
    }
    assert not too_many

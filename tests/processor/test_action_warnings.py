"""An action's warnings reach its own log row, and a table that it skipped makes it fail."""

import json
from uuid import uuid4

import pytest

from relay_pg import Processor
from tests.database.rig import GATE, YEARLY
from tests.support import wait_until

CALLS = ["SELECT act($1)", "INSERT INTO seen (note) SELECT 'outer' WHERE act($1) -- prepared"]


@pytest.fixture(autouse=True)
def _act(rig):
    rig.db.execute("""
        CREATE FUNCTION act(what text) RETURNS boolean LANGUAGE plpgsql AS $$
        BEGIN
            INSERT INTO seen (note) VALUES (what);
            IF what = 'analyze' THEN ANALYZE seen; END IF;
            IF what ~ 'warn' THEN
                EXECUTE format('DO %L', format('BEGIN RAISE WARNING %L; END', what));
            END IF;
            IF what ~ 'fail' THEN RAISE 'No luck.'; END IF;
            RETURN false;
        END $$""")


def drain(database, relay):
    finished = []
    with Processor(database.dsn("pgrelay"), workers=1, on_finish=finished.extend):
        wait_until(lambda: not relay.list_runs(limit=1), "the runs to end")
    return finished


@pytest.mark.parametrize("action", CALLS)
def test_each_run_of_a_batch_gets_its_own_warnings(database, rig, relay, action):
    relay.register("mail", action)
    odd = ["warn é", "warn and fail", "warn -- pgrelay attempt  1 1"]
    payloads = [each for what in odd * 2 for each in (*["quiet"] * 40, what)]
    relay.notify_many("mail", payloads)
    drain(database, relay)

    assert rig.rows("SELECT outcome, result FROM pgrelay.log ORDER BY queue_id") == [
        ("error" if "fail" in what else "ok", {"warnings": [what]} if what in odd else None)
        for what in payloads
    ]


@pytest.mark.parametrize("action", CALLS)
def test_an_event_that_skipped_a_table_fails_and_is_not_repeated(database, rig, relay, action):
    relay.register("mail", action, max_retries=3)
    payloads = (["quiet"] * 40 + ["analyze"]) * 3
    events = relay.notify_many("mail", payloads)
    finished = drain(database, relay)

    expected = ["error" if what == "analyze" else "ok" for what in payloads]
    assert rig.column("SELECT outcome FROM pgrelay.log ORDER BY queue_id") == expected
    assert [each.outcome for each in finished] == expected
    assert rig.notes() == payloads
    entry = rig.ended(events[-1])
    assert (entry.sqlstate, entry.result["committed"]) == ("42501", True)
    assert entry.error.startswith("Skipped for lack of privilege: public.seen.")


def test_a_job_that_skipped_a_table_counts_as_failed(database, rig, relay):
    relay.register("mail", CALLS[0])
    relay.register("alerts")
    job = relay.schedule_job("job", YEARLY, "analyze", "mail", on_failure="alerts", max_retries=3)
    run = relay.run_job_now("job")
    with Processor(database.dsn("pgrelay")):
        (entry,) = rig.logged(job, outcome="error")

    tally = "SELECT run_count, success_count, last_outcome, failing FROM pgrelay.tally"
    assert rig.rows(tally) == [(1, 0, "error", True)]
    (alert,) = map(json.loads, rig.column("SELECT payload FROM pgrelay.run"))
    assert (alert["job"], alert["run_id"], alert["error"]) == ("job", run, entry.error)


def test_an_action_that_may_analyze_all_the_users_tables_succeeds(database, admin, rig, relay):
    admin.execute("ALTER TABLE seen OWNER TO pgrelay")
    relay.register("mail", "ANALYZE")
    event = relay.notify("mail")
    drain(database, relay)
    assert rig.ended(event).outcome == "ok"


@pytest.mark.parametrize("lane", ["action", "ad hoc"])
@pytest.mark.parametrize(
    ("role", "sql", "skipped"),
    [
        ("app", "ANALYZE", None),
        ("app", "ANALYZE; ANALYZE", None),
        ("app", "ANALYZE pg_class", None),
        ("app", "ANALYZE; ANALYZE pgrelay.log", "pgrelay.log"),
        ("other", "ANALYZE", "public.log, public.seen"),
        ("other", "ANALYZE log", "public.log"),
    ],
)
def test_a_skip_is_judged_for_the_role_that_ran_it(
    database, admin, rig, relay, lane, role, sql, skipped
):
    database.create_role("app")
    database.create_role("other")
    admin.execute(f"""
        CREATE TABLE public.log (); ALTER TABLE log OWNER TO app; ALTER TABLE seen OWNER TO app;
        CREATE FUNCTION stats() RETURNS void LANGUAGE plpgsql SECURITY DEFINER
        AS 'BEGIN {sql}; END';
        ALTER FUNCTION stats OWNER TO {role}""")
    relay.register("mail", "SELECT stats()")
    sent = relay.notify("mail") if lane == "action" else relay.run_sql("SELECT stats()")
    drain(database, relay)
    error = rig.ended(sent).error
    assert (error and error.split(". ")[0]) == (
        skipped and f"Skipped for lack of privilege: {skipped}"
    )


def test_a_failure_does_not_wait_for_a_slow_run_behind_it(database, rig, relay):
    relay.register("mail", f"SELECT act($1); {GATE} WHERE $1 = 'slow'")
    events = relay.notify_many("mail", ["quiet"] * 3 + ["analyze", "slow"])
    rig.close_gate()
    finished = []
    with Processor(database.dsn("pgrelay"), workers=1, on_finish=finished.extend):
        try:
            rig.logged(events[3], outcome="error")
        finally:
            rig.open_gate()
        rig.ended(events[4])
    assert [each.outcome for each in finished] == ["ok", "ok", "ok", "error", "ok"]


def test_a_run_that_locks_the_row_to_amend_still_times_out(database, rig, relay):
    slow = "SELECT pg_sleep(600) WHERE $1 = 'slow'"
    action = f"SELECT act($1); SELECT pgrelay.purge(0) WHERE $1 = 'slow'; {slow}"
    relay.register("mail", action, timeout_seconds=1)
    events = relay.notify_many("mail", ["quiet"] * 3 + ["warn", "slow"])
    drain(database, relay)
    assert rig.ended(events[4]).error == "Timed out after 1 s."
    assert rig.ended(events[3]).result == {"warnings": ["warn"]}


def test_an_older_runs_failure_leaves_the_jobs_last_outcome(database, rig, relay):
    rig.db.execute("CREATE SEQUENCE runs; GRANT USAGE ON runs TO pgrelay")
    relay.register("mail", "SELECT act(CASE nextval('runs') WHEN 19 THEN 'analyze' END)")
    relay.schedule_job("job", YEARLY, None, "mail", overlap="parallel")
    for _ in range(25):
        relay.run_job_now("job")
    drain(database, relay)
    tally = "SELECT run_count, success_count, last_outcome, failing FROM pgrelay.tally"
    assert rig.rows(tally) == [(25, 24, "ok", False)]


@pytest.mark.parametrize(
    ("action", "error", "warning"),
    [
        ("SELECT 'abc", 'unterminated quoted string at or near "\'abc"', None),
        ("CREATE GLOBAL TEMP TABLE t ()", None, "GLOBAL is deprecated in temporary table creation"),
        ("SET LOCAL client_encoding = 'LATIN1'; SELECT act('warn é')", None, "warn ?"),
    ],
)
def test_the_log_has_the_servers_own_words(database, rig, relay, action, error, warning):
    relay.register("mail", action)
    event = relay.notify("mail")
    drain(database, relay)
    entry = rig.ended(event)
    assert (entry.error, entry.result) == (error, warning and {"warnings": [warning]})


def test_only_the_processor_that_ran_it_can_amend_a_run(database, rig, relay):
    relay.register("mail", CALLS[0])
    event = relay.notify("mail")
    with Processor(database.dsn("pgrelay")) as processor:
        before = rig.ended(event)
        forged = [{"queue_id": event, "run_id": event, "attempt": 1, "error": "x", "warnings": []}]
        amend = "SELECT * FROM pgrelay._amend_actions(%s, %s, %s)"
        assert rig.rows(amend, processor.id, uuid4(), json.dumps(forged)) == []
    assert rig.ended(event) == before

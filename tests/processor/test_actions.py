"""SQL channels: an action and its log row share one transaction, and nothing else."""

import json

import pytest

from relay_pg import Processor
from tests.database.rig import GATE, NOTE, YEARLY

ACTION = """
    CREATE TABLE parent (id int PRIMARY KEY);
    CREATE TABLE child (id int REFERENCES parent DEFERRABLE INITIALLY DEFERRED);
    GRANT ALL ON parent, child TO PUBLIC;
    CREATE PROCEDURE act(what text) LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO public.seen (note) VALUES (what);
        CASE what
        WHEN 'error' THEN RAISE 'No luck.';
        WHEN 'assert' THEN ASSERT false;
        WHEN 'deferred' THEN INSERT INTO child VALUES (1);
        WHEN 'commit' THEN COMMIT;
        WHEN 'read only' THEN SET TRANSACTION READ ONLY;
        WHEN 'slow' THEN PERFORM pg_sleep(60);
        WHEN 'swallow' THEN
            BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN NULL; END;
        WHEN 'swallow all' THEN
            LOOP BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP;
        ELSE NULL;
        END CASE;
    END $$
"""
FAILURES = {
    "error": "P0001",
    "assert": "P0004",
    "deferred": "23503",
    "commit": "2D000",
    "read only": "25006",
    "slow": "57014",
    "swallow": "57014",
    "swallow all": "57014",
}


@pytest.fixture
def acting(rig, relay):
    rig.db.execute(ACTION)
    relay.register("act", "CALL public.act($1)", timeout_seconds=2)


def test_a_failing_action_gives_one_log_row_one_failure_event_and_no_effect(
    rig, relay, acting, start_processor, wait_until
):
    rig.db.execute("CREATE TABLE alerts (event jsonb); GRANT INSERT ON alerts TO pgrelay")
    relay.register("alerts", "INSERT INTO alerts VALUES ($1::jsonb)")
    jobs = {
        what: relay.schedule_job(
            what, YEARLY, what, "act", first_run_at="2020-01-01Z", on_failure="alerts"
        )
        for what in FAILURES
    }
    start_processor()
    wait_until(lambda: rig.value("SELECT count(*) FROM alerts") >= len(jobs), "the failure events")
    assert rig.ended(relay.notify("act", "fine")).outcome == "ok"

    entries = {what: rig.ended(job) for what, job in jobs.items()}
    assert {what: entry.sqlstate for what, entry in entries.items()} == FAILURES
    assert {entry.outcome for entry in entries.values()} == {"error"}
    assert {entries[what].error for what in ("slow", "swallow", "swallow all")} == {
        "Timed out after 2 s."
    }
    assert "ad-hoc job" in entries["commit"].error
    events = [(each["job"], each["error"]) for each in rig.column("SELECT event FROM alerts")]
    assert sorted(events) == sorted((what, entry.error) for what, entry in entries.items())
    assert rig.notes() == ["fine"]


def test_neighbours_of_failing_actions_run_exactly_once(
    rig, relay, acting, start_processor, wait_until
):
    bad = ["error", "assert", "deferred", "commit", "read only"] * 2 + ["swallow"]
    payloads = [each for n, what in enumerate(bad) for each in (*range(n * 40, n * 40 + 40), what)]
    payloads = [*map(str, payloads), "last"]
    ids = relay.notify_many("act", payloads)
    start_processor("--workers", 2)
    wait_until(lambda: not relay.list_runs(limit=1), "the events to finish")

    logged = rig.rows("SELECT queue_id, sqlstate, attempt FROM pgrelay.log ORDER BY 1")
    assert logged == [(id, FAILURES.get(what), 1) for id, what in zip(ids, payloads, strict=True)]
    assert sorted(rig.notes()) == sorted(set(payloads) - set(bad))


@pytest.mark.parametrize("workers", [1, 8])
@pytest.mark.parametrize("trouble", ["error", "slow", "deallocate", "disconnect"])
def test_on_finish_hears_once_of_the_runs_before_a_batchs_trouble(
    database, rig, relay, acting, wait_until, trouble, workers
):
    rig.db.execute("""
        CREATE SEQUENCE tries; GRANT USAGE ON tries TO pgrelay;
        CREATE FUNCTION meddle(what text) RETURNS text LANGUAGE plpgsql AS $$
        BEGIN
            IF what = 'deallocate' THEN DEALLOCATE ALL; END IF;
            IF what = 'disconnect' AND nextval('tries') = 1 THEN
                PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60);
            END IF;
            CALL act(what);
            RETURN what;
        END $$""")
    relay.update("act", "INSERT INTO seen (note) VALUES (meddle($1))")
    relay.notify_many("act", (["fine"] * 100 + [trouble]) * 2 + ["fine"] * 100)
    heard = []
    with Processor(database.dsn("pgrelay"), workers=workers, on_finish=heard.extend):
        wait_until(lambda: not relay.list_runs(limit=1), "the events to finish")

    logged = rig.rows("SELECT run_id, outcome, attempt FROM pgrelay.log ORDER BY 1")
    assert sorted((each.run_id, each.outcome, each.attempt) for each in heard) == logged
    assert all(0 <= each.duration < 30 and 0 <= each.lateness < 60 for each in heard)


def test_nothing_of_an_action_reaches_the_next_run(database, rig, relay, start_processor):
    database.create_role("helper", "ROLE pgrelay")
    relay.register(
        "mess",
        """
        INSERT INTO seen (note) SELECT concat_ws(' ', nullif(current_setting('app.a', true), ''),
            nullif(current_setting('app.b', true), ''), current_setting('TimeZone'),
            (SELECT count(*) FROM pg_listening_channels()),
            (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'));
        CREATE TEMP TABLE leftover (); PREPARE leftover AS SELECT 1; LISTEN leftover;
        DECLARE leftover CURSOR WITH HOLD FOR SELECT 1; SELECT pg_advisory_lock(99);
        SET app.a = 'a'; SET LOCAL app.b = 'b'; SET TimeZone = 'Asia/Tokyo';
        SET search_path = nowhere; SET default_transaction_read_only = on; SET ROLE helper
        """,
    )
    events = relay.notify_many("mess", ["x"] * 30)
    start_processor("--workers", 1)
    assert {rig.ended(event).error for event in events} == {None}
    assert rig.rows("SELECT DISTINCT note, who FROM seen") == [("UTC 0 0", "pgrelay")]


@pytest.mark.parametrize(
    "action",
    [
        NOTE,
        f"{NOTE.lower()} RETURNING *;",
        "WITH one AS (SELECT $1) INSERT INTO seen (note) TABLE one -- the end",
        f"{NOTE}; SELECT 1",
    ],
)
def test_in_a_long_batch_each_run_gets_its_own_payload_and_time(
    rig, relay, start_processor, action
):
    rig.db.execute("ALTER TABLE seen ADD CHECK (note <> 'bad')")
    relay.register("mail", action)
    payloads = [None, "", "'); --", " \\ $1 é\n", "x" * 100_000, *map(str, range(95))] * 3
    payloads.insert(150, "bad")
    events = relay.notify_many("mail", payloads)
    start_processor("--workers", 1)
    rig.ended(events[-1])

    assert rig.ended(events[150]).sqlstate == "23514"
    due = rig.column("SELECT scheduled_at FROM pgrelay.log ORDER BY queue_id")
    expected = [each for each in zip(payloads, due, strict=True) if each[0] != "bad"]
    assert rig.rows("SELECT note, scheduled_at FROM seen ORDER BY id") == expected


def test_a_long_batch_of_writes_is_prepared_and_leaves_nothing_behind(rig, relay, start_processor):
    count = "(SELECT count(*) FROM pg_prepared_statements)"
    relay.register("mail", f"INSERT INTO seen (note) VALUES ({count})")
    events = relay.notify_many("mail", ["x"] * 100)
    start_processor("--workers", 1)
    rig.ended(events[-1])
    assert set(rig.notes()) == {"0", "1"}

    relay.update("mail", f"INSERT INTO seen (note) VALUES ('new ' || {count})")
    rig.ended(relay.notify_many("mail", ["x"] * 100)[-1])
    assert sum(each.startswith("new") for each in rig.notes()) == 100
    rig.ended(relay.run_sql(f"INSERT INTO seen (note) VALUES ('after ' || {count})"))
    assert rig.notes()[-1] == "after 0"


@pytest.mark.parametrize(
    ("statement", "sqlstate"),
    [("PREPARE mine AS SELECT 1", None), ("DEALLOCATE ALL", None), ("EXECUTE absent", "26000")],
)
def test_a_long_batch_does_not_change_what_an_action_may_do_with_prepared_statements(
    rig, relay, start_processor, wait_until, statement, sqlstate
):
    rig.db.execute(f"""
        CREATE FUNCTION meddle(text) RETURNS text LANGUAGE plpgsql AS $$
        BEGIN IF $1 = 'meddle' THEN EXECUTE '{statement}'; END IF; RETURN $1; END $$""")
    relay.register("mail", "INSERT INTO seen (note) VALUES (meddle($1))")
    relay.notify_many("mail", (["plain"] * 20 + ["meddle"] * 3) * 3)
    start_processor()
    wait_until(lambda: not relay.list_runs(), "all to end")
    logged = rig.rows("SELECT sqlstate, attempt FROM pgrelay.log ORDER BY queue_id")
    assert logged == ([(None, 1)] * 20 + [(sqlstate, 1)] * 3) * 3
    assert len(rig.notes()) == (60 if sqlstate else 69)


@pytest.mark.parametrize("action", ["SELECT report()", "INSERT INTO seen (note) SELECT report()"])
def test_an_action_may_leave_a_cursor_open_on_a_temporary_table(
    rig, relay, start_processor, action
):
    rig.db.execute("""
        CREATE FUNCTION report(OUT lines refcursor) LANGUAGE plpgsql AS $$
        BEGIN CREATE TEMP TABLE scratch (); OPEN lines FOR TABLE scratch; END $$""")
    relay.register("mail", action)
    events = relay.notify_many("mail", ["x"] * 30)
    start_processor()
    assert {rig.ended(event).error for event in events} == {None}


@pytest.mark.parametrize("now", ["'now'", "$$ NOW $$", "now()"])
def test_each_run_of_a_batch_has_its_own_now(rig, relay, start_processor, now):
    relay.register("mail", f"INSERT INTO seen (scheduled_at) VALUES ({now})")
    events = relay.notify_many("mail", ["x"] * 50)
    start_processor("--workers", 1)
    rig.ended(events[-1])
    assert rig.value("SELECT count(DISTINCT scheduled_at) FROM seen") == 50


def test_a_run_that_vacuum_full_has_moved_still_completes(rig, relay, start_processor):
    relay.register("mail", f"{GATE} WHERE $1 = 'slow'; {NOTE}")
    rig.close_gate()
    start_processor()
    rig.ended(relay.notify("mail", "quick"))
    event = relay.notify("mail", "slow")
    rig.wait_parked()
    place = rig.value("SELECT ctid FROM pgrelay.run")
    rig.db.execute("VACUUM FULL pgrelay.run")
    assert rig.value("SELECT ctid FROM pgrelay.run") != place
    rig.open_gate()
    assert rig.ended(event).outcome == "ok"
    assert rig.notes() == ["quick", "slow"]


def test_a_payload_arrives_as_text_and_the_error_says_to_cast_it(rig, relay, start_processor):
    rig.db.execute("CREATE FUNCTION takes(int) RETURNS int LANGUAGE sql AS 'SELECT 1'")
    start_processor()
    for number, (action, outcome, advice) in enumerate(
        [
            ("SELECT takes($1)", "error", "$1::int"),
            ("INSERT INTO seen (scheduled_at) VALUES ($1)", "error", "cast it"),
            ("VACUUM seen", "error", "ad-hoc job"),
            ("COMMIT", "error", "ad-hoc job"),
            ("SELECT takes($1::int);", "ok", ""),
        ]
    ):
        relay.register(f"channel {number}", action)
        entry = rig.ended(relay.notify(f"channel {number}", "7"))
        assert entry.outcome == outcome
        assert advice in (entry.error or ""), action


def test_a_retry_runs_the_action_as_it_is_by_then(rig, relay, start_processor):
    relay.register("mail", "SELECT 1 / 0", max_retries=5)
    event = relay.notify("mail", json.dumps({"to": "ops"}))
    start_processor()
    rig.logged(event)
    relay.update("mail", NOTE)
    rig.logged(event, outcome="ok")
    first, second, *_ = rig.log(event)
    assert (first.attempt, second.attempt, second.run_id) == (1, 2, event)
    assert (second.started_at - first.finished_at).total_seconds() >= 1
    assert rig.notes() == ['{"to": "ops"}']


def test_runs_claimed_behind_a_slow_one_are_handed_back(rig, relay, start_processor, wait_until):
    relay.register("mail", f"{GATE} WHERE $1 = 'slow'; {NOTE}")
    rig.close_gate()
    relay.notify_many("mail", ["quick"] * 100 + ["slow"] + ["quick"] * 100)
    for number in range(41):
        sql = GATE if number == 10 else NOTE.replace("$1", "'quick'")
        relay.schedule_job(f"job {number}", YEARLY, sql, first_run_at=f"2020-01-01 00:{number}Z")
    start_processor()
    wait_until(lambda: len(relay.list_runs()) == 2, "all but the slow runs to be logged")
    assert rig.notes() == ["quick"] * 240


def test_a_node_channel_runs_only_on_its_node(rig, relay, start_processor):
    relay.register("local", NOTE, node="EU-1")
    relay.register("anywhere", NOTE)
    job = relay.schedule_job("job", YEARLY, "job", "local", first_run_at="2020-01-01Z")
    event = relay.notify("local", "event")
    start_processor("--node", "us-1")
    rig.ended(relay.notify("anywhere", "other"))
    rig.wait_survey()
    assert rig.notes() == ["other"]

    start_processor("--node", " eu-1")
    (there,) = (each.id for each in relay.list_processors() if each.node == "eu-1")
    assert rig.ended(job).processor == rig.ended(event).processor == there

"""Ad-hoc SQL runs as `psql -c` would run it, and leaves nothing behind."""

import sys
from pathlib import Path

import pytest

from tests.database.rig import note

ODD = "100% %s $1 \\ é \U0001f642"
SWALLOW = """DO $$ BEGIN LOOP
    BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN NULL; END;
END LOOP; END $$"""
MESS = """
    SET search_path = nowhere; SET app.user_id = '7'; SET TimeZone = 'Asia/Tokyo';
    SET DateStyle = 'German'; SET client_encoding = 'LATIN1';
    SET default_transaction_read_only = on;
    CREATE TEMP TABLE leftover (); PREPARE leftover AS SELECT 1; LISTEN leftover;
    DECLARE leftover CURSOR WITH HOLD FOR SELECT 1; SELECT pg_advisory_lock(99); SET ROLE helper
"""
STATE = """
    INSERT INTO public.seen (note) SELECT concat_ws(' ', 'é', current_user,
        current_setting('search_path'), nullif(current_setting('app.user_id', true), ''),
        current_setting('TimeZone'), current_setting('DateStyle'), to_regclass('pg_temp.leftover'),
        (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_listening_channels()),
        (SELECT count(*) FROM pg_cursors WHERE is_holdable),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'))
"""


@pytest.fixture
def run(rig, relay):
    return lambda sql, **options: rig.ended(relay.run_sql(sql, **options))


def test_what_psql_can_run_runs(rig, run, admin, start_processor):
    admin.execute("""
        CREATE TABLE big AS SELECT 1 n; ALTER TABLE big OWNER TO pgrelay;
        GRANT CREATE ON SCHEMA public TO pgrelay;
        CREATE PROCEDURE commits() LANGUAGE plpgsql AS 'BEGIN DELETE FROM big; COMMIT; END'
    """)
    start_processor()
    for sql, tag in {
        note(ODD): "INSERT 0 1",
        "CREATE INDEX CONCURRENTLY big_n ON big (n)": "CREATE INDEX",
        "-- weekly\r\nVACUUM (FULL) big;\r\n": "VACUUM",
        "CALL commits()": "CALL",
        "BEGIN; SELECT 1; COMMIT": "COMMIT",
        "COPY (SELECT generate_series(1, 100000)) TO STDOUT": "COPY 100000",
        "SELECT 1; SELECT generate_series(1, 250)": "SELECT 250",
        "SELECT generate_series(1, 200)": "SELECT 200",
        "SELECT 1 --" + "x" * 10**6: "SELECT 1",
    }.items():
        entry = run(sql)
        assert (entry.outcome, entry.error, entry.result) == ("ok", None, {"command": tag}), sql[
            :60
        ]
    assert run("-- nothing yet").outcome == "ok"
    assert rig.rows("SELECT note, who FROM seen") == [(ODD, "pgrelay")]
    assert rig.value("SELECT indisvalid FROM pg_index WHERE indexrelid = 'big_n'::regclass")


def test_a_failure_is_logged_once_with_its_cause_and_leaves_no_effect(
    rig, relay, run, start_processor
):
    relay.update("pg_relay_adhoc", max_retries=3)
    processor = start_processor("--workers", 1)
    for sql, sqlstate, words in [
        (note("a") + "; SELECT 1 / 0", "22012", "division by zero"),
        ("SELEKT 'hunter2'", "42601", "syntax error"),
        ("SELECT 'hunter2'::int", "22P02", "hunter2"),
        ("SELECT 1 / (500 - n) FROM generate_series(1, 999) n", "22012", "division by zero"),
        (note("b") + "; VACUUM seen", "25001", "cannot run inside a transaction block"),
        ("BEGIN; " + note("c"), "25001", "End it with COMMIT"),
        ("BEGIN; " + note("d") + "; SELECT 1 / 0", "22012", "division by zero"),
        ("COPY seen FROM STDIN", "57014", "no input"),
        ("COPY (SELECT 1 / (9 - generate_series(1, 9))) TO STDOUT", "22012", "division by zero"),
        ("DO $$ BEGIN RAISE '%', repeat('x', 999999); END $$", "P0001", "xxx"),
        ("SET client_encoding = 'LATIN1'; SELECT chr(233)::int", "22P02", "invalid input"),
    ]:
        entry = run(sql)
        assert (entry.outcome, entry.sqlstate, entry.payload) == ("error", sqlstate, sql)
        assert words in entry.error and len(entry.error) <= 10_000
    assert run(note("fine")).outcome == "ok"
    assert (rig.notes(), relay.list_runs()) == (["fine"], [])
    assert "hunter2" not in processor.log


def test_warnings_are_kept_up_to_a_limit(run, start_processor):
    start_processor()
    entry = run("""DO $$ BEGIN
        RAISE NOTICE 'chatter'; FOR n IN 1..5000 LOOP RAISE WARNING 'careful %', n; END LOOP;
    END $$""")
    assert entry.result == {"command": "DO", "warnings": [f"careful {n}" for n in range(1, 21)]}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_huge_result_is_not_held_in_memory(run, start_processor):
    status = Path(f"/proc/{start_processor().pid}/status")

    def peak_kilobytes():
        return int(status.read_text().partition("VmHWM:")[2].split()[0])

    rows = "SELECT repeat('x', 1000) FROM generate_series(1, 150000)"
    before = peak_kilobytes()
    assert run(rows).outcome == run(f"COPY ({rows}) TO STDOUT").outcome == "ok"
    assert peak_kilobytes() - before < 50_000


def test_nothing_of_a_payload_reaches_the_next(database, rig, relay, run, start_processor):
    database.create_role("helper", "ROLE pgrelay")
    # Jobs share batches, and one-shots do not.
    jobs = [
        relay.schedule_job(
            f"job {n}", "@yearly", MESS if n % 2 else STATE, first_run_at="2020-01-01Z"
        )
        for n in range(21)
    ]
    start_processor("--workers", 1)
    assert {rig.ended(job).outcome for job in jobs} == {"ok"}
    for mess in (MESS, MESS + "; COMMIT; BEGIN; SELECT 1 / 0", "SET statement_timeout = 1"):
        run(mess)
        assert run(STATE).outcome == "ok"
    assert set(rig.notes()) == {'é pgrelay "$user", public UTC ISO, MDY 0 0 0 0'}


def test_a_payload_that_alters_its_role_does_not_disable_later_processors(
    database, rig, relay, run, start_processor
):
    database.create_role("helper", "ROLE pgrelay")
    first = start_processor()
    for setting in (
        "statement_timeout = 1",
        "default_transaction_read_only = on",
        "default_transaction_isolation = serializable",
        "idle_session_timeout = 1",
        "DateStyle = 'SQL, DMY'",
        "IntervalStyle = sql_standard",
        "TimeZone = 'Asia/Kathmandu'",
        "search_path = nowhere",
        "role = helper",
    ):
        assert run(f"ALTER ROLE pgrelay SET {setting}").outcome == "ok"
    first.terminate()
    first.wait()

    start_processor()
    sql = "SELECT pg_sleep(0.02); " + note("ran")
    relay.register("action", sql)
    for channel in ("pg_relay_adhoc", "action"):
        job = relay.schedule_job(channel, "1 hour", sql, channel, first_run_at="2020-03-04Z")
        assert rig.ended(job).outcome == "ok"
    assert (
        rig.rows("SELECT who, scheduled_at::date::text FROM seen")
        == [("pgrelay", "2020-03-04")] * 2
    )


def test_a_timeout_ends_sql_that_resists_it(rig, relay, start_processor):
    start_processor()
    shots = [
        relay.run_sql(f"{note('undone')}; {sql}", timeout_seconds=1, detached=detached)
        for sql in (
            "SET statement_timeout = 0; SELECT pg_sleep(60)",
            "SELECT pg_sleep(0.4);" * 100,
            SWALLOW,
        )
        for detached in (False, True)
    ]
    for entry in map(rig.ended, shots):
        assert (entry.outcome, entry.error) == ("error", "Timed out after 1 s.")
        assert (entry.finished_at - entry.started_at).total_seconds() > 0.99
    assert rig.ended(relay.run_sql(note("next"))).outcome == "ok"
    assert rig.notes() == ["next"]


def test_run_as_is_the_role_of_that_run_alone(database, rig, relay, run, admin, start_processor):
    odd = database.create_role('Odd "role"; --', "ROLE schema_owner, pgrelay")
    fallen = database.create_role("fallen", "ROLE schema_owner, pgrelay")
    doomed = relay.run_sql(note("never"), run_as=fallen)
    admin.execute("REVOKE fallen FROM pgrelay")
    start_processor("--workers", 1)

    entry = rig.ended(doomed)
    assert (entry.outcome, entry.sqlstate) == ("error", "42501")
    assert "fallen" in entry.error
    for options in ({"run_as": odd}, {}, {"run_as": odd, "detached": True}):
        run(note("ran"), **options)
    assert rig.column("SELECT who FROM seen ORDER BY id") == [odd, "pgrelay", odd]
    assert run("SELECT pg_sleep(60)", run_as=odd, timeout_seconds=1).error == "Timed out after 1 s."


def test_maintenance_that_skipped_a_users_table_is_an_error(rig, run, admin, start_processor):
    admin.execute('CREATE TABLE "Odd ""name""" ()')
    start_processor()
    for sql, table in [
        ("VACUUM seen", "seen"),
        ("ANALYZE seen", "seen"),
        ("VACUUM (ANALYZE)", "seen"),
        ('VACUUM "Odd ""name"""', '"Odd ""name"""'),
        ("VACUUM pgrelay.log", "pgrelay.log"),
    ]:
        entry = run(sql)
        assert (entry.outcome, entry.sqlstate) == ("error", "42501"), sql
        assert table in entry.error and "p_run_as" in entry.error

    admin.execute('DROP TABLE "Odd ""name"""; ALTER TABLE seen OWNER TO pgrelay')
    assert run("VACUUM (ANALYZE)").outcome == "ok"
    assert run("SELECT pgrelay.purge(); ANALYZE").outcome == "ok"


@pytest.mark.parametrize(
    ("owner", "temporary_owner", "outcome"), [("app", "other", "ok"), ("other", "app", "error")]
)
def test_a_temporary_table_is_not_mistaken_for_its_namesake(
    database, rig, relay, admin, start_processor, wait_until, owner, temporary_owner, outcome
):
    database.create_role("app", "ROLE pgrelay, schema_owner")
    database.create_role("other")
    admin.execute(f"""
        ALTER TABLE seen OWNER TO app;
        CREATE TABLE orders (); ALTER TABLE orders OWNER TO {owner}""")
    session = database.connect(temporary_owner)
    session.execute("CREATE TEMP TABLE orders ()")
    start_processor()
    with admin.transaction():
        admin.execute("LOCK seen")
        vacuum = relay.run_sql("VACUUM", run_as="app")
        wait_until(lambda: rig.rows("SELECT FROM pg_locks WHERE NOT granted"), "it to be under way")
        if outcome == "ok":
            session.execute("DROP TABLE pg_temp.orders")
    assert rig.ended(vacuum).outcome == outcome

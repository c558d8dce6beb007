"""Job SQL has the Processor's role and no more, and users' text stays text."""

from itertools import product

from tests.database.rig import GATE, NOTE, YEARLY, note

ODD = [
    "'); DROP TABLE seen; --",
    '"; SELECT 1 / 0; "',
    "%s %(x)s %I $1 $$ {0} \\ \\x00",
    "event job",
    "NULL",
    "ünï \U0001f642",
]


def test_job_sql_never_runs_as_the_owner(rig, relay, start_processor):
    rig.db.execute(f"""
        CREATE TABLE watched (n int); GRANT INSERT ON watched TO PUBLIC;
        CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN {note("deferred trigger")}; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER tell AFTER INSERT ON watched INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION tell()""")
    sql = f"{note('direct')}; INSERT INTO watched VALUES (1)"
    relay.register("action", sql)
    submitted = [relay.notify("action"), relay.run_sql(sql), relay.run_sql(sql, detached=True)]
    start_processor()
    assert {rig.ended(each).outcome for each in submitted} == {"ok"}
    assert rig.column("SELECT who FROM seen") == ["pgrelay"] * 6

    for forbidden in (
        "SET ROLE schema_owner",
        "DELETE FROM pgrelay.log",
        "SELECT token FROM pgrelay.run",
        "DROP FUNCTION pgrelay.notify",
        "SELECT pgrelay.grant_user('pgrelay')",
        "SELECT pgrelay.schedule_job('mine', '@daily', 'SELECT 1')",
    ):
        relay.update("action", forbidden)
        for each in (relay.run_sql(forbidden), relay.notify("action")):
            assert rig.ended(each).sqlstate == "42501", forbidden


def test_job_sql_cannot_complete_another_run(rig, relay, start_processor):
    rig.close_gate()
    running = relay.run_sql(GATE)
    waiting = relay.run_sql("SELECT 1", run_at="2999-01-01Z")
    start_processor()
    rig.wait_parked()
    before = relay.list_runs()
    for token, place in product(["NULL", "gen_random_uuid()"], ["'(0,2)'", "'(0,3)'"]):
        for call in (
            f"_settle({token}, '{{{running},{waiting}}}', '{{0,0}}', '{{0,0}}', '[]')",
            f"_complete_action({token}, {running}, {place}, now())",
            f"_complete_action({token}, {waiting}, {place}, now())",
            f"_fail_action({token}, 'pg_relay_adhoc', '{{}}')",
            f"_abandon({token}, 'pg_relay_adhoc')",
            f"_release({token}, 'pg_relay_adhoc')",
            f"_retire('{before[0].processor}', {token}, '{before[0].processor}')",
        ):
            entry = rig.ended(relay.run_sql(f"SELECT pgrelay.{call}"))
            assert entry.sqlstate in (None, "55000", "RL001"), entry.error
    assert relay.list_runs() == before


def test_job_sql_cannot_join_the_fleet(rig, relay, start_processor):
    join = """
        SET pgrelay.session = 'control';
        SELECT pgrelay._join('extra', gen_random_uuid(), 'here', 1, NULL, 1, '{}', '0', false)"""
    relay.register("action", join)
    start_processor()
    for each in (relay.run_sql(join), relay.notify("action")):
        assert "from inside a job" in rig.ended(each).error
    assert len(relay.list_processors()) == 1


def test_odd_names_and_payloads_stay_text(database, rig, relay, start_processor):
    start_processor()
    for text in ODD:
        relay.register(text, NOTE)
        relay.grant_user(database.create_role(text), [text])
        job = relay.schedule_job(text, YEARLY, text, text, first_run_at="2020-01-01Z")
        assert rig.ended(job).job == text
        assert rig.ended(relay.notify(text, text)).channel == text.lower()
        assert relay.unschedule_job(text).outcome == "cancelled"
        relay.revoke_user(text)
    for text in (None, "", " two\r\nlines "):
        rig.ended(relay.notify("null", text))
    assert rig.notes() == [text for text in ODD for _ in range(2)] + [None, "", " two\r\nlines "]

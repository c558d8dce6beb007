"""What an administrator types into psql, and what a real Processor then does."""

from datetime import UTC, datetime

import pytest

from tests.database.rig import MONDAY

SETUP = """
    CREATE SCHEMA myapp; CREATE SCHEMA ops; CREATE SCHEMA reports; CREATE SCHEMA exports;
    GRANT USAGE ON SCHEMA myapp, ops, reports, exports TO PUBLIC;
    CREATE TABLE myapp.big_table WITH (autovacuum_enabled = off) AS SELECT generate_series(1, 99) n;
    CREATE INDEX big_idx ON myapp.big_table (n);
    CREATE TABLE myapp.stale AS SELECT 1 n;
    CREATE MATERIALIZED VIEW ops.dash_mv AS SELECT clock_timestamp() refreshed;
    CREATE UNIQUE INDEX ON ops.dash_mv (refreshed);
    CREATE ROLE maintenance_jobs ROLE schema_owner, pgrelay;
    CREATE ROLE your_admin_role LOGIN;
    ALTER TABLE myapp.big_table OWNER TO maintenance_jobs;
    ALTER TABLE myapp.stale OWNER TO pgrelay;
    ALTER MATERIALIZED VIEW ops.dash_mv OWNER TO pgrelay;
    SELECT pgrelay.register('report_chan', 'INSERT INTO public.seen (note) VALUES ($1)');
"""
PROCEDURE = """
    CREATE PROCEDURE {0}(variant text DEFAULT '') LANGUAGE sql
    AS $$ INSERT INTO public.seen (note) VALUES ('{0}(' || variant || ')') $$;
"""
PROCEDURES = "build_nightly_report f ops.warm_cache reports.build_board_pack exports.eofy"

NIGHTLY = (
    "SELECT pgrelay.schedule_job('nightly_report', '0 3 * * *', 'CALL build_nightly_report()');"
)
IN_FULL = """
SELECT pgrelay.schedule_job(
    p_name            := 'nightly_report',
    p_schedule        := '0 3 * * *',
    p_payload         := 'CALL f()',
    p_channel         := 'pg_relay_adhoc',
    p_first_run_at    := NULL,
    p_expire_at       := NULL,
    p_run_as          := NULL,
    p_timeout_seconds := NULL,
    p_detached        := false
);
"""
ALTERED = (
    "SELECT pgrelay.schedule_job('nightly_report', '30 4 * * *', "
    "'CALL build_nightly_report(''summary'')');"
)
NOW_THEN_NIGHTLY = """
SELECT pgrelay.schedule_job('nightly_report', '0 3 * * *', 'CALL build_nightly_report()',
                            p_first_run_at := now());
"""
JOBS = """
SELECT pgrelay.set_option('exec_max_detached', '10');
SELECT pgrelay.schedule_job('weekly-vacuum', '0 2 * * 0',
                            'VACUUM ANALYZE myapp.big_table',
                            p_detached := true,
                            p_run_as   := 'maintenance_jobs',
                            p_timeout_seconds := 21600);
SELECT pgrelay.schedule_job('daily_purge', '0 3 * * *',
                            'SELECT pgrelay.purge(p_hours := 168)');
SELECT pgrelay.schedule_job('dash_tick', '*/10 * * * * *',
                            'REFRESH MATERIALIZED VIEW CONCURRENTLY ops.dash_mv');
SELECT pgrelay.register('warm_chan', 'CALL ops.warm_cache($1)');
SELECT pgrelay.schedule_job('cache_warm', '90 minutes', 'eu-region', 'warm_chan');
SELECT pgrelay.schedule_job('board_pack', pgrelay.nth_dow('tue', '09:00', 2)::text,
                            'CALL reports.build_board_pack()');
SELECT pgrelay.schedule_job('weekly_digest', '0 6 * * 1', 'weekly', 'report_chan',
                            p_first_run_at := '2026-09-07 06:00+10');
SELECT pgrelay.schedule_job('eofy_export', '0 22 * * *', 'CALL exports.eofy()',
                            p_expire_at := '2027-06-30 23:59+10');
"""
VACUUM_ONCE = "SELECT pgrelay.run_sql('VACUUM ANALYZE myapp.big_table');"
REINDEX_TONIGHT = """
SELECT pgrelay.run_sql('REINDEX INDEX CONCURRENTLY myapp.big_idx',
                       p_run_at    := date_trunc('day', now()) + interval '1 day 2 hours',
                       p_expire_at := date_trunc('day', now()) + interval '1 day 4 hours');
"""
MAINTAINED = """
    SELECT vacuum_count, analyze_count FROM pg_stat_user_tables WHERE relname = 'big_table'
"""


def utc(*fields):
    return datetime(*fields, tzinfo=UTC)


@pytest.fixture(autouse=True)
def _application(rig, psql):
    psql(SETUP + "".join(map(PROCEDURE.format, PROCEDURES.split())), "postgres")


def test_a_job_of_each_kind_runs_at_its_time(rig, relay, psql, start_processor, wait_until):
    rig.freeze_clock(utc(2026, 9, 1, 12))
    psql(JOBS)
    rig.set_clock(utc(2026, 9, 1, 11))
    start_processor()
    expected = {
        "board_pack": utc(2026, 9, 8, 9),
        "cache_warm": utc(2026, 9, 1, 13, 30),
        "daily_purge": utc(2026, 9, 2, 3),
        "dash_tick": utc(2026, 9, 1, 12, 0, 10),
        "eofy_export": utc(2026, 9, 1, 22),
        "weekly-vacuum": utc(2026, 9, 6, 2),
        "weekly_digest": utc(2026, 9, 6, 20),
    }
    wait_until(
        lambda: {job.name: job.next_run_at for job in relay.list_scheduled_jobs()} == expected,
        "each job's first run to be planned",
    )
    assert relay.list_log() == []

    rig.set_clock(utc(2026, 9, 8, 9))
    ids = {job.name: job.id for job in relay.list_scheduled_jobs()}
    tags = {name: rig.logged(job, outcome="ok")[0].result for name, job in ids.items()}
    assert tags["dash_tick"] == {"command": "REFRESH MATERIALIZED VIEW"}
    assert sorted(rig.notes()) == [
        "exports.eofy()",
        "ops.warm_cache(eu-region)",
        "reports.build_board_pack()",
        "weekly",
    ]
    wait_until(lambda: rig.rows(MAINTAINED) == [(1, 1)], "the table to count its VACUUM")

    rig.set_clock(utc(2027, 6, 30, 13, 59))
    rig.logged(ids["eofy_export"], outcome="expired")
    assert relay.get_job("eofy_export") is None


def test_a_job_is_altered_in_place_and_withdrawn(rig, relay, psql, start_processor):
    rig.set_clock(MONDAY)
    start_processor()
    (job,) = set(map(int, psql(NIGHTLY + IN_FULL).stdout.split()))
    rig.set_clock(MONDAY.replace(hour=3))
    rig.logged(job)
    assert int(psql(ALTERED).stdout) == job
    rig.set_clock(MONDAY.replace(hour=4, minute=30))
    rig.logged(job, 2)
    rig.set_clock(MONDAY.replace(hour=5))
    assert int(psql(NOW_THEN_NIGHTLY).stdout) == job
    rig.logged(job, 3)
    assert rig.notes() == ["f()", "build_nightly_report(summary)", "build_nightly_report()"]
    after = relay.get_job("nightly_report")
    assert (after.run_count, after.next_run_at) == (3, MONDAY.replace(day=3, hour=3))

    withdraw = "SELECT * FROM pgrelay.unschedule_job('nightly_report');"
    assert psql(withdraw).stdout == f"pg_relay_adhoc|cancelled|{rig.log(job)[-1].id}\n"
    assert psql(withdraw).stdout == "|skipped|\n"
    fresh = int(psql(NIGHTLY).stdout)
    assert fresh != job
    assert "|cancelled|" in psql(f"SELECT * FROM pgrelay.cancel({fresh})").stdout


def test_sql_runs_once_now_or_later(rig, psql, start_processor, wait_until):
    index_file = "SELECT pg_relation_filenode('myapp.big_idx')"
    before = rig.value(index_file)
    rig.set_clock(MONDAY)
    vacuum, reindex = map(int, psql(VACUUM_ONCE + REINDEX_TONIGHT).stdout.split())
    several = psql("SELECT pgrelay.run_sql('DELETE FROM myapp.stale; ANALYZE myapp.stale;')")
    start_processor()
    assert rig.ended(vacuum).outcome == rig.ended(int(several.stdout)).outcome == "ok"
    wait_until(lambda: rig.rows(MAINTAINED) == [(1, 1)], "the table to count its VACUUM")
    assert rig.log(reindex) == []

    rig.set_clock(MONDAY.replace(day=3, hour=2))
    assert rig.ended(reindex).result == {"command": "REINDEX"}
    assert rig.value(index_file) != before
    assert "|ok|" in psql(f"SELECT * FROM pgrelay.log WHERE queue_id = {reindex}").stdout


def test_scheduling_needs_a_grant(psql):
    assert "permission denied" in psql(NIGHTLY, "your_admin_role", check=False).stderr
    psql("SELECT pgrelay.grant_user('your_admin_role');")
    assert len(psql(NIGHTLY + VACUUM_ONCE, "your_admin_role").stdout.split()) == 2

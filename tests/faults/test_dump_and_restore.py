"""pg_dump and pg_restore, with and without privileges."""

import subprocess

import psycopg
import pytest

from relay_pg import Relay
from relay_pg.errors import PermissionDeniedError
from relay_pg.install import migrate
from tests.support import wait_until
from tests.support.databases import SUPERUSER
from tests.support.processes import run_command

# A call of every function that runs as the owner, with NULL for each argument.
DEFINER_CALLS = """
SELECT format('SELECT * FROM %s(%s)', oid::regproc, (
    SELECT string_agg(format('NULL::%s', kind::regtype), ', ') FROM unnest(proargtypes::oid[]) kind))
FROM pg_proc WHERE pronamespace = 'pgrelay'::regnamespace AND prosecdef AND prokind = 'f'
"""  # noqa: E501


def restored(rig, server, tmp_path, *options):
    """A rig on a copy of the rig's database."""
    copy = server.create_database(migrated=False)
    dump = tmp_path / "dump"
    for command in (
        ["pg_dump", "--format=custom", "--file", dump, rig.database.dsn(SUPERUSER)],
        ["pg_restore", "--exit-on-error", *options, "--dbname", copy.dsn(SUPERUSER), dump],
    ):
        subprocess.run([server.bindir / command[0], *command[1:]], check=True)
    return rig.on(copy)


def contents(rig):
    tables = rig.column(
        "SELECT oid::regclass::text FROM pg_class"
        " WHERE relnamespace = 'pgrelay'::regnamespace AND relkind = 'r'"
    )
    return {name: rig.column(f"SELECT t::text FROM {name} t ORDER BY 1") for name in tables}


@pytest.fixture
def history(rig):
    """Jobs with history, a paused one, a waiting event, and a role that manages one channel."""
    processor = rig.start()
    rig.wait_logged(rig.submit("done"))
    processor.terminate()
    processor.wait()
    rig.schedule("inline/paused", "(tue,,2,2026-03-02,,09:00,)", now=False, timezone="Asia/Tokyo")
    rig.rows("SELECT pgrelay.pause_job('inline/paused')")
    rig.send("sql/waiting")
    rig.rows("SELECT pgrelay.grant_user(%s, '{sync}')", rig.database.create_role("app"))
    rig.database.create_role("stranger")
    return rig


@pytest.mark.parametrize("options", [[], ["--no-acl"]], ids=["whole", "no-acl"])
def test_a_restore_keeps_every_job_and_its_history(history, server, tmp_path, options):
    copy = restored(history, server, tmp_path, *options)
    assert contents(copy) == contents(history)
    if options:
        refused = run_command("run", "--dsn", copy.database.dsn("pgrelay"))
        assert refused.returncode == 1
        assert "relay-pg migrate" in refused.stderr
        migrate(copy.database.connect())
        copy.rows("GRANT ALL ON effect, gate, sql_overlaps, failures TO pgrelay")

    copy.start()
    with Relay(copy.database.dsn("app")) as app:
        assert [job.name for job in app.list_scheduled_jobs()] == ["sync/done"]
    with Relay(copy.database.dsn("stranger")) as stranger, pytest.raises(PermissionDeniedError):
        stranger.list_scheduled_jobs()
    copy.rows("SELECT pgrelay.run_job_now('inline/done')")
    copy.wait_logged(["sql/waiting", "inline/done"])
    assert copy.effects() - history.effects() == {"sql/waiting": 1, "inline/done": 1}


def test_a_restore_without_privileges_opens_no_door(history, server, tmp_path):
    copy = restored(history, server, tmp_path, "--no-acl")
    copy.rows("GRANT USAGE ON SCHEMA pgrelay TO PUBLIC")  # The first thing that one would try.
    before = contents(copy)
    job, run = copy.ids["inline/done"], copy.ids["sql/waiting"]
    forbidden = [
        "SELECT pgrelay.run_sql('SELECT 1')",
        "SELECT pgrelay.schedule_job('mine', '1 hour', 'SELECT 1')",
        "SELECT pgrelay.notify('async', 'x')",
        "SELECT pgrelay.register('mine', 'SELECT 1')",
        "SELECT pgrelay.update('sql', 'SELECT 1')",
        "SELECT pgrelay.unregister('sql')",
        "SELECT pgrelay.disable('sql')",
        "SELECT pgrelay.set_option('log_retention_hours', '1')",
        "SELECT pgrelay.grant_user('stranger')",
        "SELECT pgrelay.pause_job('inline/done')",
        "SELECT pgrelay.run_job_now('inline/done')",
        "SELECT pgrelay.unschedule_job('inline/done')",
        f"SELECT pgrelay.cancel({job})",
        f"SELECT pgrelay.stop_run({run})",
        "SELECT pgrelay.purge(0)",
        "SELECT pgrelay.purge_queue(0)",
        "SELECT pgrelay.list_scheduled_jobs()",
        "SELECT pgrelay.job_history('inline/done')",
        f"SELECT pgrelay.recent_runs('{{{job}}}')",
        "SELECT * FROM pgrelay.log",
        "SELECT * FROM pgrelay.job",
        f"SELECT pgrelay._end_job({job}, 'cancelled')",
        "SELECT pgrelay._set_access('stranger', true, NULL)",
    ]
    stranger = copy.database.connect("stranger")
    for statement in forbidden:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            stranger.execute(statement)
            pytest.fail(statement)

    # A waiting run's token is NULL, which must not pass for the token of a claim.
    calls = copy.column(DEFINER_CALLS)
    assert len(calls) > 30
    calls += [
        f"SELECT pgrelay._complete_action(NULL, {run}, '(0,1)', now())",
        f"SELECT pgrelay._settle(NULL, '{{{run}}}', '{{0}}', '{{0}}', '[]')",
        "SELECT * FROM pgrelay._fail_action(NULL, 'sql', '{}')",
        "SELECT pgrelay._abandon(NULL, 'sql')",
    ]
    for statement in calls:
        try:
            rows = stranger.execute(statement).fetchall()
        except psycopg.Error:
            continue
        assert not any(value for row in rows for value in row), statement
    assert contents(copy) == before


def test_a_copy_of_a_busy_database_rescues_its_runs_and_spares_the_original(rig, server, tmp_path):
    rig.hold("%")
    original = rig.start()
    keys = rig.submit("run")
    rig.wait_parked(len(keys))
    copy = restored(rig, server, tmp_path)
    copy.let_go()
    copy.start()
    copy.wait_logged(keys)
    copy.assert_promises(keys)

    rig.let_go()
    rig.wait_logged(keys)
    assert rig.effects() == dict.fromkeys(keys, 1)
    assert {rig.history(key, "outcome || attempt")[0] for key in keys} == {"ok1"}
    wait_until(lambda: list(rig.fleet()) == [original.pid], "the original fleet")

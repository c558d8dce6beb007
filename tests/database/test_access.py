"""Every routine against every kind of role."""

import psycopg
import pytest

from relay_pg import Relay
from relay_pg.install import migrate
from tests.database.rig import at, refusal

OWNERS = {"postgres", "schema_owner"}
FULL = OWNERS | {"manager", "team_member"}
MANAGERS = FULL | {"app"}
READERS = MANAGERS | {"reader", "other_app"}
EVERYONE = READERS | {"pgrelay", "stranger", "revoked"}

PUBLIC = {  # Arguments that are fine in themselves, and who may pass them.
    "notify": ("'open'", EVERYONE),
    "scheduled_at": ("", EVERYONE),
    "on_dow": ("'mon', '09:00'", EVERYONE),
    "nth_dow": ("'mon', '09:00', 1", EVERYONE),
    "every_n_weeks": ("'mon', '09:00', 2", EVERYONE),
    "on_dom": ("1, '09:00'", EVERYONE),
    "month_start": ("'09:00'", EVERYONE),
    "month_end": ("'09:00'", EVERYONE),
    "day_times": ("'mon=0900'", EVERYONE),
    "schedule_text": ("pgrelay.month_end('09:00')", EVERYONE),
    "list_scheduled_jobs": ("", READERS),
    "count_jobs": ("", READERS),
    "get_job": ("'job'", READERS),
    "job_history": ("'job'", READERS - {"other_app"}),
    "list_log": ("", READERS),
    "recent_runs": ("'{}'", READERS),
    "list_runs": ("", READERS),
    "list_processors": ("", READERS),
    "list_options": ("", READERS),
    "get_access": ("", READERS),
    "list_channels": ("", READERS | {"pgrelay"}),
    "status": ("", READERS | {"pgrelay"}),
    "schedule_job": ("'job', '@daily', NULL, 'mine'", MANAGERS),
    "pause_job": ("'job'", MANAGERS),
    "resume_job": ("'job'", MANAGERS),
    "run_job_now": ("'job'", MANAGERS),
    "enable": ("'mine'", MANAGERS),
    "disable": ("'mine'", MANAGERS),
    "unschedule_job": ("'job'", MANAGERS | {"other_app"}),  # Which is told `skipped`.
    "cancel": ("0", MANAGERS | {"other_app"}),
    "stop_run": ("0", MANAGERS | {"other_app"}),
    "run_sql": ("'SELECT 1'", FULL),
    "register": ("'new'", FULL),
    "update": ("'mine', 'SELECT 1'", FULL),
    "unregister": ("'open'", FULL),
    "set_option": ("'exec_max_detached', '2'", FULL),
    "purge": ("", FULL | {"pgrelay"}),
    "purge_queue": ("", FULL | {"pgrelay"}),
    "grant_user": ("'stranger'", OWNERS),
    "grant_reader": ("'stranger'", OWNERS),
    "revoke_user": ("'manager'", OWNERS),
}
# The private routines that role pgrelay may call. No other role may call any.
PROCESSORS = """
    _join _attach _survey _retire _due_jobs _fire _report_unreadable _claim _claims_of _release
    _settle _abandon _run_actions _complete_action _trim_actions _fail_action _report_progress
    _discards _discarded _amend_actions _successes
"""
ROUTINES = "FROM pg_proc WHERE pronamespace = 'pgrelay'::regnamespace"


@pytest.fixture
def roles(database, relay):
    for role in sorted(EVERYONE - OWNERS - {"pgrelay"}):
        database.create_role(role, "IN ROLE manager" if role == "team_member" else "")
    relay.register("open", "SELECT 1")
    relay.register("mine")
    relay.register("theirs")
    relay.schedule_job("job", "@daily", "secret", "mine")
    relay.grant_user("manager")
    relay.grant_user("app", ["mine"])
    relay.grant_user("other_app", ["theirs"])
    relay.grant_reader("reader")
    relay.grant_user("revoked")
    relay.revoke_user("revoked")
    return {role: database.connect(role) for role in EVERYONE}


def who_may(roles, statement):
    allowed = set()
    for role, conn in roles.items():
        try:
            with conn.transaction(force_rollback=True):
                conn.execute(statement)
            allowed.add(role)
        except (psycopg.errors.InsufficientPrivilege, psycopg.errors.UndefinedObject):
            pass
    return allowed


def test_the_table_has_every_public_function(rig):
    assert set(rig.column(f"SELECT proname {ROUTINES} AND proname !~ '^_'")) == set(PUBLIC)


@pytest.mark.parametrize("state", ["installed", "migrated again", "executable by all"])
def test_each_function_serves_only_the_roles_it_should(roles, db, state):
    if state == "migrated again":
        migrate(db)
    elif state == "executable by all":  # As a restore with --no-acl leaves them.
        db.execute("GRANT EXECUTE ON ALL ROUTINES IN SCHEMA pgrelay TO PUBLIC")
    found = {
        name: who_may(roles, f"SELECT pgrelay.{name}({arguments})")
        for name, (arguments, _) in PUBLIC.items()
    }
    assert found == {name: allowed for name, (_, allowed) in PUBLIC.items()}


def test_private_routines_are_for_the_processor_alone(roles, rig):
    query = f"SELECT proname {ROUTINES} AND proname ~ '^_' AND has_function_privilege(%s, oid, %s)"
    for role in EVERYONE - OWNERS:
        expected = set(PROCESSORS.split()) if role == "pgrelay" else set()
        assert set(rig.column(query, role, "EXECUTE")) == expected


def test_definer_routines_pin_their_search_path(rig):
    pinned = "coalesce('search_path=pg_catalog, pg_temp' = ANY (proconfig), false)"
    assert rig.column(f"SELECT proname {ROUTINES} AND prosecdef AND NOT {pinned}") == []


def test_a_routine_that_steers_the_planner_turns_jit_off(rig):
    """A plan that needs a disabled method costs so much that it is compiled at every call."""
    steers = "proconfig::text ~ 'enable_' AND 'jit=off' <> ALL (proconfig)"
    assert rig.column(f"SELECT proname {ROUTINES} AND {steers}") == []


def test_no_table_can_be_written_and_few_can_be_read(roles, rig):
    query = """
        SELECT relname FROM pg_class WHERE relnamespace = 'pgrelay'::regnamespace
        AND relkind IN ('r', 'v', 'S') AND has_table_privilege(%s, oid, %s)"""
    for role in EVERYONE - OWNERS:
        assert rig.column(query, role, "INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER") == []
        readable = {"log", "processor"} if role in FULL | {"reader"} else set()
        assert set(rig.column(query, role, "SELECT")) == readable | {"migration"}
    assert who_may(roles, "CREATE TABLE pgrelay.mine ()") == OWNERS


def test_a_private_channel_takes_events_only_from_those_granted_it(roles):
    assert who_may(roles, "SELECT pgrelay.notify('mine')") == MANAGERS
    job = "SELECT pgrelay.schedule_job('new', '@daily', 'x', 'mine', p_on_failure := '{}')".format
    assert who_may(roles, job("theirs")) == FULL
    assert who_may(roles, job("open")) == MANAGERS
    for conn in roles.values():
        assert "reserved" in str(refusal(conn, "SELECT pgrelay.notify('pg_relay_adhoc', 'x')"))


def test_a_limited_grant_reaches_only_its_channels(roles, relay, stepper):
    job = relay.schedule_job("busy", "@daily", "secret", "work", first_run_at=at(0))
    stepper.work(outcome="error")
    waiting = relay.run_job_now("busy")
    app = Relay(roles["other_app"])

    assert app.list_scheduled_jobs() == app.list_runs() == app.list_log() == []
    assert app.list_log(job) == app.recent_runs([job]) == []
    assert (app.get_job("busy"), app.count_jobs().total) == (None, 0)
    assert [each.name for each in app.list_channels()] == ["theirs"]
    assert [each.name for each in app.status() if not each.ok] == []
    assert [list(each.handlers) for each in app.list_processors()] == [[]]
    for attempt in (app.unschedule_job("busy"), app.cancel(job), app.cancel(waiting)):
        assert (attempt.channel, attempt.outcome) == (None, "skipped")
    assert app.stop_run(waiting) == "skipped"
    for arguments in ("'busy', '@daily', 'x', 'theirs'", "'new', '@daily', 'SELECT 1'"):
        error = refusal(roles["other_app"], f"SELECT pgrelay.schedule_job({arguments})")
        assert error.sqlstate == "42501"
    assert (relay.get_job("busy").payload, len(relay.list_runs())) == ("secret", 1)


def test_each_grant_replaces_the_last_and_applies_to_open_sessions(roles, relay):
    def access():
        return roles["manager"].execute("SELECT * FROM pgrelay.get_access()").fetchone()

    assert access() == ("manager", True, None)
    relay.grant_user("Manager", ["MINE", "mine"])
    assert access() == ("manager", True, ["mine"])
    assert "manager" not in who_may(roles, "TABLE pgrelay.log")
    relay.grant_reader("manager")
    assert access() == ("manager", False, [])


def test_the_caller_is_the_role_that_was_set(roles, admin):
    admin.execute("SET ROLE reader")
    assert refusal(admin, "SELECT pgrelay.notify('mine')").sqlstate == "42501"
    admin.execute("SET ROLE app")
    assert admin.execute("SELECT role_name FROM pgrelay.get_access()").fetchone() == ("app",)


def test_a_new_channel_does_not_inherit_the_grants_of_an_old_one(roles, relay):
    relay.unregister("theirs")
    relay.register("theirs")
    assert who_may(roles, "SELECT pgrelay.notify('theirs')") == FULL


def test_a_new_role_does_not_inherit_the_grant_of_a_dropped_one(database, relay, db, admin):
    relay.register("mine")
    relay.grant_user(database.create_role("intern"))
    admin.execute("DROP OWNED BY intern; DROP ROLE intern")
    newcomer = {"intern": database.connect(database.create_role("intern"))}
    assert who_may(newcomer, "SELECT pgrelay.notify('mine')") == set()
    migrate(db)
    assert who_may(newcomer, "SELECT pgrelay.run_sql('SELECT 1')") == set()


def test_revoking_leaves_the_owner_and_the_processor_what_they_need(roles, relay):
    relay.grant_user("pgrelay")
    for role in ("pgrelay", "schema_owner"):
        relay.revoke_user(role)
    assert who_may(roles, "SELECT pgrelay.purge()") == FULL | {"pgrelay"}
    assert who_may(roles, "SELECT pgrelay.run_sql('SELECT 1')") == FULL


def test_not_even_a_superuser_can_have_sql_run_as_a_superuser_or_the_owner(database, admin):
    database.create_role("deputy", "IN ROLE schema_owner")
    for role in ("postgres", "schema_owner", "deputy"):
        error = refusal(admin, "SELECT pgrelay.run_sql('SELECT 1', p_run_as := %s)", role)
        assert "never runs as" in str(error)

"""`migrate` and `migrate --sql`."""

import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from relay_pg import PermissionDeniedError, SchemaError, migrate, schema_sql
from relay_pg.install import SCHEMA_VERSION, check_schema
from tests.support import wait_until
from tests.support.databases import OWNER, SUPERUSER
from tests.support.processes import run_command

OWNERS = """
    SELECT proowner::regrole::text FROM pg_proc WHERE pronamespace = 'pgrelay'::regnamespace
    UNION SELECT relowner::regrole::text FROM pg_class WHERE relnamespace = 'pgrelay'::regnamespace
"""


def has_schema(conn):
    return conn.execute("SELECT to_regnamespace('pgrelay') IS NOT NULL").fetchone()[0]


def wait_for_lock_waiter(conn):
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
    wait_until(lambda: conn.execute(waiting).fetchone(), "the second installer to wait")


def test_installs_with_no_superuser_and_no_extension(empty_database):
    conn = empty_database.connect()
    migrate(conn)

    assert conn.info.parameter_status("is_superuser") == "off"
    assert conn.execute("SELECT extname FROM pg_extension").fetchall() == [("plpgsql",)]
    assert conn.execute(OWNERS).fetchall() == [(OWNER,)]
    check_schema(empty_database.connect("pgrelay"))


def test_repeating_keeps_jobs(db, relay):
    relay.schedule_job("nightly", "0 3 * * *", "SELECT 1")
    before = relay.get_job("nightly")
    migrate(db)
    assert relay.get_job("nightly") == before


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
def test_second_installer_waits_for_the_first(empty_database, isolation):
    first, second = empty_database.connect(), empty_database.connect()
    second.execute(f"SET default_transaction_isolation = '{isolation}'")
    with ThreadPoolExecutor() as pool, first.transaction():
        migrate(first)
        later = pool.submit(migrate, second)
        wait_for_lock_waiter(first)
    later.result()
    assert first.execute("SELECT count(*) FROM pgrelay.migration").fetchone() == (SCHEMA_VERSION,)


def test_processor_role_on_a_new_server(own_cluster):
    server = own_cluster()
    one, two = (server.create_database(migrated=False) for _ in range(2))
    first, second = one.connect(), two.connect()

    server.execute(f"ALTER ROLE {OWNER} NOCREATEROLE")
    with pytest.raises(PermissionDeniedError, match="CREATE ROLE pgrelay LOGIN;"):
        migrate(first)
    assert not has_schema(first)

    # Two databases race to create the role.
    server.execute(f"ALTER ROLE {OWNER} CREATEROLE")
    with ThreadPoolExecutor() as pool, first.transaction():
        migrate(first)
        later = pool.submit(migrate, second)
        wait_for_lock_waiter(first)
    later.result()
    check_schema(two.connect("pgrelay"))


def test_owner_of_an_empty_schema_needs_no_other_privilege(database, empty_database):
    empty_database.create_role("plain")
    conn = empty_database.connect("plain")
    with pytest.raises(PermissionDeniedError, match=r"GRANT CREATE ON DATABASE \w+ TO plain"):
        migrate(conn)

    empty_database.connect(SUPERUSER).execute("CREATE SCHEMA pgrelay AUTHORIZATION plain")
    migrate(conn)
    assert conn.execute(OWNERS).fetchall() == [("plain",)]


def test_superuser_upgrades_as_the_owner(admin):
    admin.execute("DROP FUNCTION pgrelay.pause_job")
    migrate(admin)
    assert admin.execute("SELECT 'pgrelay.pause_job'::regproc").fetchone()
    assert admin.execute(OWNERS).fetchall() == [(OWNER,)]


@pytest.mark.parametrize(
    ("role", "message"), [("stranger", "Migrate as its owner"), ("pgrelay", "must not own")]
)
def test_other_roles_are_refused(database, role, message):
    database.create_role("stranger")
    with pytest.raises(PermissionDeniedError, match=message):
        migrate(database.connect(role))


def test_joins_a_transaction_and_leaves_its_settings_alone(empty_database):
    conn = empty_database.connect()
    with conn.transaction():
        conn.execute("SET LOCAL search_path = mine")
        before = conn.execute("SHOW ALL").fetchall()
        migrate(conn)
        assert set(before) <= set(conn.execute("SHOW ALL").fetchall())
        raise psycopg.Rollback
    assert not has_schema(conn)


@pytest.mark.parametrize("check", [migrate, check_schema])
def test_newer_schema_is_refused(db, check):
    db.execute("INSERT INTO pgrelay.migration VALUES (9999, 'future')")
    with pytest.raises(SchemaError, match=r"version 9999.*Upgrade relay-pg"):
        check(db)


def test_missing_or_older_schema_points_to_migrate(db, empty_database):
    db.execute("DELETE FROM pgrelay.migration WHERE version = %s", [SCHEMA_VERSION])
    for conn in (db, empty_database.connect()):
        with pytest.raises(SchemaError, match="relay-pg migrate"):
            check_schema(conn)


def test_printed_sql_is_offline_and_deterministic():
    printed = run_command("migrate", "--sql", env={"PYTHONHASHSEED": "1", "LC_ALL": "C"})
    assert (printed.returncode, printed.stderr) == (0, "")
    assert printed.stdout == schema_sql()


def test_printed_sql_is_one_statement_with_no_flyway_placeholder():
    before, _, after = schema_sql().split("$install$")
    assert re.sub(r"--.*", "", before + after).split() == ["DO", ";"]
    assert "${" not in schema_sql()


def test_printed_sql_runs_in_psql_and_repeats_inside_a_transaction(empty_database):
    done = empty_database.psql(f"{schema_sql()} BEGIN; {schema_sql()} COMMIT;")
    assert done.stderr == ""
    check_schema(empty_database.connect())

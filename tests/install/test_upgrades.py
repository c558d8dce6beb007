"""An upgraded schema is the same as a fresh one."""

import re
import shutil
import subprocess
from pathlib import Path

import psycopg
import pytest

import relay_pg
from relay_pg import grammar, migrate
from relay_pg.install import SCHEMA_VERSION, build_script

NEXT_MIGRATION = f"migrations/{SCHEMA_VERSION + 1:04}_next.sql"


@pytest.fixture
def release(tmp_path):
    """A copy of the product's SQL, to be turned into an earlier or a later release."""
    return shutil.copytree(Path(relay_pg.__file__).with_name("sql"), tmp_path / "sql")


def definitions(database):
    """Every table, type, routine and grant."""
    command = [database.cluster.bindir / "pg_dump", "-s", "-n", "pgrelay", database.dsn()]
    dump = subprocess.check_output(command, encoding="utf-8")
    return re.sub(r"(?m)^\\(un)?restrict .*$", "", dump)  # A random key.


@pytest.mark.parametrize("version", range(1, SCHEMA_VERSION + 1))
def test_upgrade_from_each_version(database, empty_database, release, monkeypatch, version):
    shutil.rmtree(release / "routines")
    for path in sorted(release.glob("migrations/*.sql"))[version:]:
        path.unlink()
    conn = empty_database.connect()
    with monkeypatch.context() as patch:
        patch.setattr(grammar, "grammar_sql", str)
        conn.execute(build_script(release))

    migrate(conn)
    assert definitions(empty_database) == definitions(database)


def test_a_later_migration_is_applied_once(database, db, relay, empty_database, release):
    (release / NEXT_MIGRATION).write_text("ALTER TABLE pgrelay.channel ADD COLUMN note text;")
    job = relay.schedule_job("nightly", "0 3 * * *", "SELECT 1")
    for conn in (db, db, empty_database.connect()):
        conn.execute(build_script(release))

    assert "note text" in definitions(database)
    assert definitions(database) == definitions(empty_database)
    assert relay.get_job("nightly").id == job


def test_a_failed_upgrade_changes_nothing(database, db, release):
    before = definitions(database)
    (release / NEXT_MIGRATION).write_text("CREATE TABLE pgrelay.half (); SELECT 1 / 0;")
    with pytest.raises(psycopg.errors.DivisionByZero):
        db.execute(build_script(release))
    assert definitions(database) == before


def test_migrate_refreshes_routines_and_grants(database, db):
    fresh = definitions(database)
    db.execute("ALTER FUNCTION pgrelay.pause_job SET work_mem = '1MB'")
    db.execute("REVOKE ALL ON FUNCTION pgrelay.notify FROM PUBLIC")
    db.execute("DROP FUNCTION pgrelay.resume_job")
    migrate(db)
    assert definitions(database) == fresh


def test_migrate_refreshes_the_grammar(db, relay, monkeypatch):
    older = grammar.grammar_sql().replace("europe/kyiv", "europe/not_yet")
    with monkeypatch.context() as patch:
        patch.setattr(grammar, "grammar_sql", lambda: older)
        migrate(db)
    with pytest.raises(relay_pg.InvalidInputError):
        relay.schedule_job("a", "@daily", "SELECT 1", timezone="Europe/Kyiv")

    migrate(db)
    assert relay.schedule_job("a", "@daily", "SELECT 1", timezone="Europe/Kyiv")

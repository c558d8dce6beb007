"""The private server behind --embedded."""

import shutil
import stat
import sys
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from relay_pg import InvalidInputError, RelayError
from relay_pg.connection import connect
from relay_pg.tools import embedded_binaries
from relay_pg.tools.embedded import embedded_database
from relay_pg.tools.embedded_cluster import SUPERUSER, Cluster
from tests.support.processes import run_command


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A home whose path is too long for a socket, and that only this user can enter."""
    path = tmp_path_factory.mktemp("embedded") / ("it's a long, ünusual name." * 6)
    with embedded_database(path):
        pass
    yield path
    Cluster(path).close("immediate")
    shutil.rmtree(path)


def query(database, statement, role="relay"):
    with connect(database.dsn(role)) as conn:
        cursor = conn.execute(statement)
        return cursor.fetchone() if cursor.description else None


def test_data_and_version_outlast_the_server(home, monkeypatch):
    with embedded_database(home) as database:
        query(database, "CREATE TABLE kept AS SELECT version()")
    assert not database.cluster.is_running()

    other = "18" if (home / "data/PG_VERSION").read_text().strip() == "14" else "14"
    monkeypatch.setenv("RELAY_PG_POSTGRES_VERSION", other)
    with embedded_database(home) as database:
        assert query(database, "SELECT version = version() FROM kept") == (True,)


def test_socket_is_private_and_the_only_way_in(home, monkeypatch):
    with embedded_database(home) as database:
        sockets = Path(database.cluster.host)
        monkeypatch.setenv("PGHOSTADDR", "not an address")
        assert query(database, "SHOW listen_addresses", SUPERUSER) == ("",)
        assert stat.S_IMODE(sockets.stat().st_mode) == 0o700
        assert sockets.stat().st_uid != 0
    assert not sockets.exists()


def test_jobs_can_use_the_users_tables_but_not_the_products(home):
    with embedded_database(home) as database:
        assert query(database, "SHOW is_superuser") == ("off",)
        query(database, "CREATE TABLE t (id serial); CREATE SCHEMA app")
        query(database, "CREATE TABLE app.t (id serial)")
        for table in ("t", "app.t"):
            insert = f"INSERT INTO {table} DEFAULT VALUES RETURNING id"
            assert query(database, insert, "pgrelay") == (1,)
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            query(database, "DELETE FROM pgrelay.queue", "pgrelay")


def test_last_user_out_stops_the_server(home):
    with ExitStack() as second:
        with embedded_database(home):
            database = second.enter_context(embedded_database(home))
        assert query(database, "SELECT 1") == (1,)
    assert not database.cluster.is_running()


def test_server_of_a_killed_command_is_taken_over(home, start_command):
    env = {"RELAY_PG_HOME": home}
    processor = start_command("run", "--embedded", env=env)
    processor.wait_for("Processor started")
    processor.kill()
    processor.wait()
    assert Cluster(home).is_running()

    assert run_command("jobs", "--embedded", env=env).returncode == 0
    assert not Cluster(home).is_running()


def test_starts_after_a_power_cut(home):
    with embedded_database(home):
        left_behind = (home / "data/postmaster.pid").read_bytes()
    (home / "data/postmaster.pid").write_bytes(left_behind)
    Cluster(home).hand_over(home / "data")
    with embedded_database(home) as database:
        assert query(database, "SELECT 1") == (1,)


def test_several_commands_make_the_first_start_at_once(tmp_path, start_command):
    env = {"RELAY_PG_HOME": tmp_path, "RELAY_PG_DSN": "this is never read"}
    commands = [
        start_command("schedule", "--embedded", name, "@daily", "SELECT 1", env=env)
        for name in "abc"
    ]
    assert [command.wait(120) for command in commands] == [0, 0, 0]
    assert not Cluster(tmp_path).is_running()
    names = "SELECT name FROM pgrelay.list_scheduled_jobs() ORDER BY 1"
    assert run_command("--embedded", "psql", "-XAtc", names, env=env).stdout == "a\nb\nc\n"
    shutil.rmtree(tmp_path / "data")


def test_embedded_is_never_a_fallback(tmp_path):
    done = run_command("jobs", env={"RELAY_PG_HOME": tmp_path})
    assert "Cannot connect" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_server_that_cannot_start_says_why(home):
    cluster = Cluster(home)
    with pytest.raises(RelayError, match=r"did not start.*no_such_setting"):
        cluster.start(no_such_setting=1)
    cluster.close()


def test_home_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RelayError, match="Set RELAY_PG_HOME"), embedded_database(tmp_path / "file"):
        pass


@pytest.mark.parametrize("version", ["13", "latest", "15.2"])
def test_unsupported_version_is_refused(monkeypatch, version):
    monkeypatch.setenv("RELAY_PG_POSTGRES_VERSION", version)
    with pytest.raises(InvalidInputError, match="14 or newer"):
        embedded_binaries.find_bindir()


def test_missing_version_without_the_extra_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(RelayError, match="`embedded` extra"):
        embedded_binaries.find_bindir(99)

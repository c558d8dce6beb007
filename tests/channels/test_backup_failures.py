"""However a backup ends, it leaves no process behind and nothing that looks like a backup."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from relay_pg.channels import builtin_handlers
from relay_pg.channels.backup import CHANNEL, backup_count, list_backups
from relay_pg.errors import RunError
from relay_pg.testing import make_run
from tests.support import wait_until
from tests.support.databases import SUPERUSER

pytestmark = pytest.mark.usefixtures("backup_env")

SHOP = {"database": "shop"}
DUMPERS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pg_dump'"


class Blocker:
    """Holds a lock that parks pg_dump."""

    def __init__(self, shop):
        self._conn, self._observer = shop.connect(), shop.connect(SUPERUSER)
        self._conn.execute("BEGIN; LOCK sales.orders")

    def dumpers(self):
        return self._observer.execute(DUMPERS).fetchone()[0]

    def wait_for_dump(self, processor):
        waiting = DUMPERS + " AND wait_event_type = 'Lock'"
        wait_until(lambda: self._observer.execute(waiting).fetchone()[0], "pg_dump to block")
        return psutil.Process(processor.pid).children(recursive=True)

    def release(self):
        self._conn.execute("ROLLBACK")


@pytest.fixture
def blocker(shop):
    return Blocker(shop)


@pytest.fixture
def wrap_pg_dump(server, tmp_path, monkeypatch):
    """Make the Processor use a pg_dump that is this shell script, with the real one as $real."""

    def wrap(script):
        bindir = tmp_path / "bin"
        bindir.mkdir()
        (bindir / "pg_restore").symlink_to(server.bindir / "pg_restore")
        (bindir / "pg_dump").write_text(f"#!/bin/sh\nreal='{server.bindir}/pg_dump'\n{script}\n")
        (bindir / "pg_dump").chmod(0o755)
        monkeypatch.setenv("RELAY_PG_BACKUP_BINDIR", str(bindir))

    return wrap


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def only_backup(relay):
    (backup,) = wait_until(lambda: list_backups(relay), "the backup to end")
    return backup


def test_a_killed_processor_leaves_no_orphan_and_the_backup_is_repeated(
    relay, store, blocker, start_processor
):
    doomed = start_processor()
    relay.notify(CHANNEL, SHOP)
    children = blocker.wait_for_dump(doomed)
    assert "pg_dump" in [child.name() for child in children]
    doomed.kill()
    wait_until(lambda: all(map(gone, children)), "the children to end")
    wait_until(lambda: blocker.dumpers() == 0, "the dump's backend to end")
    assert [path.name[0] for path in store.iterdir()] == ["."]
    assert list(store.rglob("*shop*")) == []

    blocker.release()
    start_processor()
    backup = only_backup(relay)
    assert backup.state == "ok"
    assert [path.name for path in store.iterdir()] == [backup.artifact.name]


def test_a_timeout(relay, store, blocker, start_processor):
    processor = start_processor()
    relay.schedule_job("slow", "@yearly", SHOP, CHANNEL, timeout_seconds=1)
    relay.run_job_now("slow")
    backup = only_backup(relay)
    assert backup.state == "error" and "time" in backup.error.lower()
    assert psutil.Process(processor.pid).children() == []
    wait_until(lambda: blocker.dumpers() == 0, "the dump's backend to end")
    assert list(store.glob("*")) == []


def test_a_long_dump_delays_nothing_shows_no_password_and_survives_ctrl_c(
    relay, database, store, blocker, start_processor, start_command
):
    env = {"RELAY_PG_BACKUP_DSN_JOBS": database.dsn(), "RELAY_PG_OTHER": "another-secret"}
    processor = start_processor("--workers", 1, env=env, process_group=0)
    command = start_command("backup", "now", "shop", env={"RELAY_PG_DSN": database.dsn()})
    children = blocker.wait_for_dump(processor)
    command.wait_for("Dumping: ")
    for child in children:
        assert "secret" not in " ".join(child.cmdline())
        assert "another-secret" not in child.environ().values()

    for other in (relay.run_sql("SELECT 1"), relay.notify(CHANNEL, {"database": "jobs"})):
        (entry,) = wait_until(lambda other=other: relay.list_log(other), "other work")
        assert entry.outcome == "ok", entry.error

    os.killpg(processor.pid, signal.SIGINT)  # As a terminal does.
    processor.wait_for("Draining")
    blocker.release()
    assert (command.wait(), processor.wait()) == (0, 0)
    assert list_backups(relay)[0].path in command.log
    written = [path.read_text() for path in store.glob("*/backup.json")]
    assert "secret" not in "".join([processor.log, repr(relay.list_log()), *written])


def test_ctrl_c_on_the_command_stops_the_backup(
    relay, database, store, blocker, start_processor, start_command
):
    processor = start_processor()
    command = start_command("backup", "now", "shop", env={"RELAY_PG_DSN": database.dsn()})
    children = blocker.wait_for_dump(processor)
    command.wait_for("Dumping: ")
    command.send_signal(signal.SIGINT)
    assert command.wait() == 1
    assert only_backup(relay).state == "cancelled"
    assert all(map(gone, children)) and list(store.iterdir()) == []


def test_the_password_reaches_pg_dump(own_cluster, back_up, monkeypatch):
    other = own_cluster()
    other.execute("CREATE ROLE keeper LOGIN PASSWORD 'p''ss wörd' IN ROLE pg_read_all_data")
    (other.data / "pg_hba.conf").write_text("local all all scram-sha-256\n")
    other.restart()
    dsn = other.dsn("keeper", "postgres")
    monkeypatch.setenv("RELAY_PG_BACKUP_DSN_SHOP", dsn + r" password='p\'ss wörd'")
    assert back_up(format="directory", jobs=2).state == "ok"
    monkeypatch.setenv("RELAY_PG_BACKUP_DSN_SHOP", dsn + " password=hunter2")
    error = back_up().error
    assert "password authentication failed" in error and "hunter2" not in error


@pytest.mark.parametrize("name", ["custom", "plain", "directory"])
def test_running_out_of_room(back_up, store, wrap_pg_dump, name):
    wrap_pg_dump("""trap '' XFSZ; ulimit -f 8; exec "$real" "$@" """)
    backup = back_up(format=name, compression="none")
    assert backup.state == "error" and "File too large" in backup.error
    assert list(store.iterdir()) == []


@pytest.mark.parametrize("name", ["custom", "plain", "tar"])
def test_a_dump_that_cannot_be_read_is_not_kept(back_up, store, wrap_pg_dump, name):
    cut = "import os, sys; os.truncate(sys.argv[1], os.path.getsize(sys.argv[1]) // 2)"
    wrap_pg_dump(
        f""""$real" "$@"; for a; do case $a in --file=*) '{sys.executable}' -c '{cut}' """
        """"${a#--file=}";; esac; done"""
    )
    assert back_up(format=name).error.startswith("The dump cannot be read back")
    assert list(store.iterdir()) == []


def test_a_pg_dump_older_than_the_server(back_up, store, wrap_pg_dump):
    wrap_pg_dump("echo 'pg_dump (PostgreSQL) 13.4'")
    error = back_up().error
    assert error.startswith("pg_dump 13 in ") and "too old for this PostgreSQL" in error
    assert not store.exists()


def test_the_servers_own_version_is_found_without_path(back_up, monkeypatch, server):
    if not server.bindir.match("postgresql*/bin") and not server.bindir.match("postgresql/*/bin"):
        pytest.skip("this server is known only through PATH")
    monkeypatch.setenv("PATH", "")
    made = back_up().artifact
    assert made.pg_dump_version == made.server_version


def test_failures_are_one_clear_message(relay, back_up, store, tmp_path, monkeypatch):
    assert back_up(jobs=2).error.startswith("jobs: format custom")
    assert "RELAY_PG_BACKUP_DSN_CRM" in back_up(database="crm").error
    misspelt = back_up(tables=["customer", "ordrs"])
    assert misspelt.error == 'pg_dump: error: no matching tables were found for pattern "ordrs"'
    assert (misspelt.database, misspelt.size) == ("shop", None)
    assert list(store.iterdir()) == []

    store.rmdir()
    store.touch()
    assert back_up().error.startswith(f"Cannot write the backup in {store}")
    monkeypatch.setenv("RELAY_PG_BACKUP_BINDIR", str(tmp_path))
    assert back_up().error.startswith("pg_dump and pg_restore were not found")
    assert backup_count(relay) == 0


def test_a_repeat_records_the_backup_that_was_finished_before_the_crash(store):
    back_up = builtin_handlers()[CHANNEL].function
    run = make_run(SHOP)
    same = {"id": run.id, "scheduled_at": run.scheduled_at}
    first = back_up(run)
    assert back_up(make_run(SHOP, **same, attempt=2)) == first
    assert json.loads(Path(store, first["name"], "backup.json").read_text()) == first
    with pytest.raises(RunError, match="exists already"):
        back_up(make_run(SHOP, **same))
    other_installation = back_up(make_run(SHOP, **same, system_id=7))
    assert {path.name for path in store.iterdir()} == {first["name"], other_installation["name"]}

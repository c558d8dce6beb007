import os
import shutil
import socket
import subprocess
import sys

from tests.support import wait_until

CHANNEL = "pg_relay.health"


def test_a_snapshot_has_host_and_database_figures(relay, database, db, work):
    relay.notify(CHANNEL)
    (entry,) = work()
    seen = entry.result
    assert (seen["host"], seen["cpus"]) == (socket.gethostname(), os.cpu_count())
    assert set(seen["load"]) == {"1m", "5m", "15m"}
    assert 0 < seen["memory"]["available_bytes"] < seen["memory"]["total_bytes"]
    assert seen["disks"][0]["total_bytes"] == shutil.disk_usage("/").total
    figures = seen["database"]
    assert (figures["name"], figures["max_connections"]) == (database.name, 200)
    assert figures["size_bytes"] > 1_000_000
    assert 3 <= figures["connections"] <= figures["server_connections"]


def test_chosen_disks(relay, work, tmp_path, monkeypatch):
    monkeypatch.setenv("RELAY_PG_HEALTH_PATHS", f"{tmp_path}{os.pathsep} {tmp_path}/absent")
    relay.notify(CHANNEL)
    present, absent = work()[0].result["disks"]
    assert present["total_bytes"] == shutil.disk_usage(tmp_path).total
    assert absent == {"path": f"{tmp_path}/absent", "error": "No such file or directory"}


def test_snapshots_are_tied_to_nodes(relay, start_processor):
    relay.update(CHANNEL, node="db1")
    relay.register(f"{CHANNEL}.db2")
    start_processor("--node", "DB2")
    tied = relay.notify(CHANNEL)
    own = relay.notify(f"{CHANNEL}.db2")
    (entry,) = wait_until(lambda: relay.list_log(own), "db2's snapshot")
    assert entry.result["node"] == "db2"
    assert relay.list_log(tied) == []
    start_processor("--node", "db1")
    (entry,) = wait_until(lambda: relay.list_log(tied), "db1's snapshot")
    assert entry.result["node"] == "db1"


def test_an_unconfigured_processor_imports_none_of_it():
    program = "import sys, relay_pg.channels as c; c.builtin_handlers(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"psutil", "smtplib", "rich", "relay_pg.channels.backup"}.isdisjoint(loaded)

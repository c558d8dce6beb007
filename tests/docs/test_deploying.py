"""The files that the pages on deploying, running and monitoring show, put to use."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from psycopg.conninfo import conninfo_to_dict

from relay_pg import Relay
from relay_pg.processor import Finished
from relay_pg.tools.metrics import Metrics
from tests.docs.reader import ROOT
from tests.support import wait_until
from tests.support.databases import Database
from tests.tools.commands import invoke


def test_alembic(save_files, empty_database):
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from sqlalchemy import create_engine

    save_files("deploy-from-git")
    Path("versions/relay_pg_1.sql").write_bytes(invoke("migrate", "--sql").stdout_bytes)
    parameters = conninfo_to_dict(empty_database.dsn())
    engine = create_engine("postgresql+psycopg://", connect_args=parameters)
    with engine.begin() as connection, Operations.context(MigrationContext.configure(connection)):
        runpy.run_path("versions/relay_pg_1.py")["upgrade"]()
    engine.dispose()
    assert Relay(empty_database.connect()).schedule_job("a", "@daily", "SELECT 1")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="This machine has no systemd.")
def test_systemd_accepts_the_unit(save_files, reader):
    unit = save_files("run-in-production")["relay-pg.service"]
    reader.write("relay-pg.service", unit.replace("/opt/relay-pg/bin/relay-pg", sys.executable))
    verify = ["systemd-analyze", "verify", "./relay-pg.service"]
    assert "relay-pg" not in subprocess.run(verify, capture_output=True, text=True).stderr


@pytest.mark.parametrize("runner", ["systemd", "container"])
def test_commands_of_the_unit_and_the_container(runner, save_files, reader, start_processor):
    files = save_files("run-in-production")
    reader.write("tasks.py", "import relay_pg\nhandlers = relay_pg.Handlers()")
    if runner == "systemd":
        command = shlex.split(re.search("ExecStart=(.*)", files["relay-pg.service"])[1])
    else:
        command = json.loads(re.search("(?m)^CMD (.*)", files["Dockerfile"])[1])
    local = {"9464": "0", "0.0.0.0": "127.0.0.1"}
    process = start_processor(*(local.get(word, word) for word in command[2:]))

    port = re.search(r":(\d+)/metrics", process.log)[1]
    check = json.loads(re.search("HEALTHCHECK CMD (.*)", files["Dockerfile"])[1])
    probe = [sys.executable, *(word.replace("9464", port) for word in check[1:])]
    wait_until(lambda: subprocess.call(probe, env={}) == 0, "the health check to pass")
    process.terminate()
    assert process.wait() == 0


def test_monitoring_page_names_the_metrics_that_are_served(save_files, database, relay):
    files = save_files("monitor")
    page = (ROOT / "docs/how-to/monitor.md").read_text(encoding="utf-8")
    relay.run_sql("SELECT 1")
    metrics = Metrics(database.dsn("pgrelay"), registry := CollectorRegistry())
    metrics.record([Finished("a", "ok", 0.1, 0.1, 1, None, 1)])
    text = generate_latest(registry).decode()
    metrics.close()

    families = set(re.findall(r"# TYPE (\w+)(?<!_created) ", text))
    assert set(re.findall(r"(?m)^\| `(relay_pg_\w+)`", page)) == families
    used = set(re.findall(r"relay_pg_\w+", files["relay-pg.rules.yml"]))
    assert used <= set(re.findall(r"(?m)^\w+", text))


@pytest.mark.parametrize("version", [15, 18])
def test_managed_postgresql(version, reader, own_cluster, monkeypatch):
    monkeypatch.setenv("RELAY_PG_POSTGRES_VERSION", str(version))
    server = own_cluster()
    (server.data / "pg_hba.conf").write_text("local all pgrelay scram-sha-256\nlocal all all trust")
    server.execute(
        "SELECT pg_reload_conf()",
        "CREATE ROLE administrator LOGIN CREATEROLE CREATEDB",
        "CREATE DATABASE app OWNER administrator",
    )
    database = Database(server, "app")
    reader.use(database, "administrator")
    reader.follow(ROOT / "docs/how-to/managed-postgresql.md")
    administrator = Relay(conn := database.connect("administrator"))
    assert conn.info.server_version // 10000 == version

    jobs = ["vacuum-orders"]
    if version >= 17:
        conn.execute("CREATE TABLE shop.kept (); GRANT MAINTAIN ON shop.kept TO maintenance")
        administrator.schedule_job("kept", "@yearly", "VACUUM shop.kept", run_as="maintenance")
        jobs.append("kept")
    for name in jobs:
        administrator.run_job_now(name)
        entries = wait_until(lambda name=name: administrator.job_history(name), "the run")
        assert (entries[0].outcome, entries[0].error) == ("ok", None)
    assert reader.stop_servers() == [0]
    conn.execute("SELECT FROM shop.orders; CREATE ROLE shop_app LOGIN")
    administrator.register("send_digest")
    administrator.grant_user("shop_app", ["send_digest"])
    assert Relay(database.connect("shop_app")).schedule_job("d", "@daily", None, "send_digest")
    database.close()

"""The pages on deploying, running and monitoring, run as they are written."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from psycopg.conninfo import conninfo_to_dict

from relay_pg import Processor, Relay
from relay_pg.processor import Finished
from relay_pg.tools.metrics import Metrics
from tests.support import wait_until
from tests.support.databases import Database
from tests.tools.commands import invoke


def test_deploy_page(page, database, relay):
    page("deploy-from-git").follow(database)
    assert [(job.name, job.schedule) for job in relay.list_scheduled_jobs()] == [
        ("nightly-report", "30 4 * * *")
    ]


def test_alembic(page, empty_database):
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from sqlalchemy import create_engine

    recipe = page("deploy-from-git")
    recipe.write("revision.py", recipe.files["versions/relay_pg_1.py"])
    (recipe.directory / "revision.sql").write_bytes(invoke("migrate", "--sql").stdout_bytes)
    parameters = conninfo_to_dict(empty_database.dsn())
    engine = create_engine("postgresql+psycopg://", connect_args=parameters)
    with engine.begin() as connection, Operations.context(MigrationContext.configure(connection)):
        runpy.run_path("revision.py")["upgrade"]()
    engine.dispose()
    assert Relay(empty_database.connect()).schedule_job("a", "@daily", "SELECT 1")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="This machine has no systemd.")
def test_systemd_accepts_the_unit(page):
    recipe = page("run-in-production")
    unit = recipe.files["relay-pg.service"].replace("/opt/relay-pg/bin/relay-pg", sys.executable)
    recipe.write("relay-pg.service", unit)
    verify = ["systemd-analyze", "verify", "./relay-pg.service"]
    assert "relay-pg" not in subprocess.run(verify, capture_output=True, text=True).stderr


@pytest.mark.parametrize("runner", ["systemd", "container"])
def test_commands_of_the_unit_and_the_container(runner, page, database, start_processor):
    (recipe := page("run-in-production")).follow(database)
    recipe.write("tasks.py", "import relay_pg\nhandlers = relay_pg.Handlers()")
    if runner == "systemd":
        command = shlex.split(re.search("ExecStart=(.*)", recipe.files["relay-pg.service"])[1])
    else:
        command = json.loads(re.search("(?m)^CMD (.*)", recipe.files["Dockerfile"])[1])
    local = {"9464": "0", "0.0.0.0": "127.0.0.1"}
    process = start_processor(*(local.get(word, word) for word in command[2:]))

    port = re.search(r":(\d+)/metrics", process.log)[1]
    check = json.loads(re.search("HEALTHCHECK CMD (.*)", recipe.files["Dockerfile"])[1])
    probe = [sys.executable, *(word.replace("9464", port) for word in check[1:])]
    wait_until(lambda: subprocess.call(probe, env={}) == 0, "the health check to pass")
    process.terminate()
    assert process.wait() == 0


def test_monitoring_page_names_the_metrics_that_are_served(page, database, relay):
    (recipe := page("monitor")).follow(database)
    relay.run_sql("SELECT 1")
    metrics = Metrics(database.dsn("pgrelay"), registry := CollectorRegistry())
    metrics.record([Finished("a", "ok", 0.1, 0.1, 1, None, 1)])
    text = generate_latest(registry).decode()
    metrics.close()

    families = set(re.findall(r"# TYPE (\w+)(?<!_created) ", text))
    assert set(re.findall(r"(?m)^\| `(relay_pg_\w+)`", recipe.text)) == families
    used = set(re.findall(r"relay_pg_\w+", recipe.files["relay-pg.rules.yml"]))
    assert used <= set(re.findall(r"(?m)^\w+", text))


@pytest.mark.parametrize("version", [15, 18])
def test_managed_postgresql(version, page, own_cluster, monkeypatch):
    monkeypatch.setenv("RELAY_PG_POSTGRES_VERSION", str(version))
    server = own_cluster()
    (server.data / "pg_hba.conf").write_text("local all pgrelay scram-sha-256\nlocal all all trust")
    server.execute(
        "SELECT pg_reload_conf()",
        "CREATE ROLE administrator LOGIN CREATEROLE CREATEDB",
        "CREATE DATABASE app OWNER administrator",
    )
    database = Database(server, "app")
    page("managed-postgresql").follow(database, "administrator")
    administrator = Relay(conn := database.connect("administrator"))
    assert conn.info.server_version // 10000 == version

    jobs = ["vacuum-orders"]
    if version >= 17:
        conn.execute("CREATE TABLE shop.kept (); GRANT MAINTAIN ON shop.kept TO maintenance")
        administrator.schedule_job("kept", "@yearly", "VACUUM shop.kept", run_as="maintenance")
        jobs.append("kept")
    with Processor(f"{database.dsn('pgrelay')} password=choose-a-password"):
        for name in jobs:
            administrator.run_job_now(name)
            entries = wait_until(lambda name=name: administrator.job_history(name), "the run")
            assert (entries[0].outcome, entries[0].error) == ("ok", None)
    conn.execute("SELECT FROM shop.orders")
    assert Relay(database.connect("shop_app")).schedule_job("d", "@daily", None, "send_digest")
    database.close()

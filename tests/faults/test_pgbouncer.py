"""PgBouncer in transaction mode: the client works through it, and the Processor refuses it."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from relay_pg import AsyncRelay, Relay
from relay_pg.tools.embedded_binaries import as_server_user
from tests.support import wait_until
from tests.support.databases import OWNER
from tests.support.processes import run_command

CONFIGURATION = """
[databases]
* = host={cluster.host} port={cluster.port}
[pgbouncer]
listen_port = 6432
unix_socket_dir = {directory}
auth_type = trust
auth_file = {directory}/users
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
ignore_startup_parameters = {ignored}
"""


@pytest.fixture
def start_pooler(database):
    """`start_pooler(ignored)` returns a function from a role to its DSN through PgBouncer."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not program:
        required = os.environ.get("CI", "").lower() == "true"
        (pytest.fail if required else pytest.skip)("PgBouncer is not installed.")
    started = []

    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # A socket's path must be short.
        directory = Path(name)

        def start(ignored=""):
            (directory / "users").write_text(f'"{OWNER}" ""\n"pgrelay" ""\n')
            (directory / "ini").write_text(
                CONFIGURATION.format(cluster=database.cluster, directory=name, ignored=ignored)
            )
            database.cluster.hand_over(directory)
            started.append(subprocess.Popen([program, directory / "ini"], **as_server_user()))
            wait_until((directory / ".s.PGSQL.6432").exists, "PgBouncer to listen")
            return lambda role: make_conninfo(database.dsn(role), host=name, port=6432)

        yield start
        for process in started:
            process.kill()
            process.wait()


def test_the_client_and_the_command_work_through_a_pooler(rig, start_pooler):
    dsn = start_pooler()(OWNER)
    with psycopg.connect(dsn) as first, psycopg.connect(dsn) as second:
        # Two server connections, so that statements alternate between them.
        pids = {conn.execute("SELECT pg_backend_pid()").fetchone() for conn in (first, second)}
    assert len(pids) == 2
    rig.start()
    assert run_command("migrate", "--dsn", dsn).returncode == 0

    keys = [f"sql/free#{n}" for n in range(36)]
    with Relay(dsn) as relay:
        for key in keys[:12]:  # More often than psycopg takes to prepare a statement.
            relay.schedule_job(key, "1 day", key, "sql")
            relay.run_job_now(key)
        assert len(relay.list_scheduled_jobs()) == 12

    async def send():
        async with AsyncRelay(dsn) as relay:
            for key in keys[12:24]:
                await relay.notify("sql", key)

    asyncio.run(send())
    with psycopg.connect(dsn, autocommit=True) as own:  # With psycopg's default settings.
        for key in keys[24:]:
            Relay(own).notify("sql", key)

    wait_until(lambda: rig.effects() == dict.fromkeys(keys, 1), "every run")
    assert keys[0] in run_command("jobs", "--json", "--dsn", dsn).stdout


@pytest.mark.parametrize("ignored", ["", "options"], ids=["as installed", "ignoring options"])
def test_the_processor_refuses_a_pooler(rig, start_pooler, ignored):
    refused = run_command("run", "--dsn", start_pooler(ignored)("pgrelay"))
    assert refused.returncode == 1
    (line,) = refused.stderr.splitlines()
    assert "PgBouncer" in line
    assert "straight at PostgreSQL" in line
    assert rig.rows("SELECT FROM pgrelay.processor") == []

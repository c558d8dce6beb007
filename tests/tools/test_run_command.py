"""`relay-pg run`: its handlers, its log and its metrics."""

import http.client
import json
import re
import socket
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import wait_until
from tests.support.processes import run_command

SECRET = "s3cr3t-value"
TASKS = """
import logging, os, time, warnings
from relay_pg import Handlers

handlers = Handlers()
text = "not handlers"

@handlers.channel("work")
def work(run):
    if run.payload == "speak":
        extra = {"tenant": 7, "request": os.environ, "level": "forged"}
        logging.getLogger("tasks").info("two\\nlines", extra=extra)
        logging.getLogger("tasks").debug("credentials")
        warnings.warn("old")
    elif run.payload == "crash" and run.attempt == 1:
        os._exit(1)
    elif run.payload not in (None, "crash"):
        raise ValueError(run.payload)

handlers.channel("unregistered")(print)
"""


@pytest.fixture
def start(start_processor, database, relay, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    relay.register("work")
    dsn = f"{database.dsn('pgrelay')} password={SECRET}"
    return lambda *args: start_processor(
        "--handlers", "tasks:handlers", *args, cwd=tmp_path, dsn=dsn
    )


def test_text_log_and_a_crash_in_a_handler(start, relay):
    first = start()
    first.wait_for("The handler of 'unregistered' will get no runs")
    relay.notify("work", "speak")
    first.wait_for("INFO    tasks: two\\nlines\n")
    assert re.match(r"\d{4}-\d\d-\d\d [\d:.]+[+-]\d\d:\d\d INFO    Processor started", first.log)
    assert "pg_relay.health" in relay.list_processors()[0].handlers

    event = relay.notify("work", "crash")
    first.wait()
    second = start()
    (entry,) = wait_until(lambda: relay.list_log(event), "the rescue", timeout=90)
    assert (entry.outcome, entry.attempt) == ("ok", 2)
    assert "ended as ok" not in first.log + second.log


def test_json_log_has_each_run_and_no_secret(start, relay, admin):
    process = start("--log-format", "JSON", "--log-level", "debug", "--log-runs")
    relay.register("action", "SELECT $1::int")
    relay.schedule_job("nightly", "@yearly", "SELECT 1")
    expected = {
        relay.run_job_now("nightly"): ("ok", "nightly"),
        relay.notify("action", "1"): ("ok", None),
        relay.notify("work", "speak"): ("ok", None),
        relay.notify("work", SECRET): ("error", None),
        relay.notify("action", SECRET): ("error", None),
        relay.run_sql(f"SELECT '{SECRET}'::int"): ("error", None),
    }
    wait_until(lambda: process.log.count('"run_id"') == len(expected), "a line for each run")
    admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename='pgrelay'")
    process.wait_for("Connected again")
    process.terminate()
    assert process.wait() == 0

    records = list(map(json.loads, process.log.splitlines()))
    assert {r["run_id"]: (r["outcome"], r["job"]) for r in records if "run_id" in r} == expected
    (spoken,) = [r for r in records if r["logger"] == "tasks"]
    assert (spoken["message"], spoken["tenant"], spoken["level"]) == ("two\nlines", 7, "info")
    assert any(r["logger"] == "py.warnings" for r in records)
    assert SECRET not in process.log


def test_failure_to_start_is_json_too():
    done = run_command("run", "--log-format", "json", env={"PGPASSWORD": SECRET})
    record = json.loads(done.stderr)
    assert (done.returncode, record["level"], "traceback" in record) == (1, "error", False)
    assert "Cannot connect" in record["message"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--handlers", "tasks"], "is a module, not a relay_pg.Handlers"),
        (["--handlers", "tasks:nothing"], "no attribute 'nothing'"),
        (["--handlers", "nowhere:handlers"], "No module named 'nowhere'"),
        (["--metrics-port", "0", "--metrics-host", " "], "--metrics-host is empty"),
    ],
)
def test_bad_options(args, message, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    done = run_command("run", *args, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert message in done.stderr


def test_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run_command("run", "--metrics-port", taken.getsockname()[1])
    assert "Choose another --metrics-port" in done.stderr


def test_metrics_client_is_needed_only_for_metrics(start_processor, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys; sys.modules['prometheus_client'] = None"
    )
    env = {"PYTHONPATH": tmp_path}
    start_processor("--log-runs", env=env)
    assert "`metrics` extra" in run_command("run", "--metrics-port", 0, env=env).stderr


class Endpoint:
    def __init__(self, process):
        self.port = int(re.search(r"http://127\.0\.0\.1:(\d+)/metrics", process.log)[1])

    def get(self, path):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("GET", path)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    def samples(self):
        """Values by name and then the labels' values."""
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_metrics(start, relay):
    process = start("--metrics-port", 0)
    endpoint = Endpoint(process)
    assert endpoint.samples()["relay_pg_runs_total", "work", "error"] == 0

    relay.register('odd "name"')
    relay.notify_many('odd "name"', [None] * 3)
    relay.register("action", "SELECT $1")
    relay.notify_many("action", [None] * 5)
    relay.schedule_job("tenant-42", "@yearly", "fail", "work", max_retries=1)
    relay.run_job_now("tenant-42")
    expected = {
        ("relay_pg_runs_total", "work", "error"): 2,
        ("relay_pg_runs_total", "action", "ok"): 5,
        ("relay_pg_run_duration_seconds_count", "work"): 2,
        ("relay_pg_run_lateness_seconds_count", "work"): 1,
        ("relay_pg_backlog_runs", 'odd "name"'): 3,
        ("relay_pg_channel_processors", 'odd "name"'): 0,
        ("relay_pg_check_ok", "failing"): 0,
        ("relay_pg_check_ok", "processors"): 1,
        ("relay_pg_database_up",): 1,
    }
    wait_until(lambda: expected.items() <= endpoint.samples().items(), "the metrics")
    assert "tenant-42" not in endpoint.get("/metrics")[1]
    assert [endpoint.get(path)[0] for path in ("/health", "/health?a", "/")] == [200, 200, 404]
    if sys.platform == "linux":
        sockets = Path("/proc/net/tcp").read_text()
        assert f"0100007F:{endpoint.port:04X} 00000000:0000" in sockets
    process.terminate()
    assert process.wait() == 0


def test_health_follows_the_database(start, database, admin):
    endpoint = Endpoint(start("--metrics-port", 0))
    admin.execute("ALTER ROLE pgrelay NOLOGIN")
    admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename='pgrelay'")
    wait_until(lambda: endpoint.get("/health")[0] == 503, "it to be unhealthy")
    assert endpoint.samples()["relay_pg_database_up",] == 0

    admin.execute("ALTER ROLE pgrelay LOGIN")
    wait_until(lambda: endpoint.get("/health")[0] == 200, "it to be healthy")
    assert endpoint.samples()["relay_pg_database_up",] == 1

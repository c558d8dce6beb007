"""The commands that manage jobs and show the fleet."""

import json
import os
import pty
import subprocess
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from relay_pg import JobDefinition
from relay_pg.cli import COMMANDS, main
from relay_pg.cli.jobs import schedule
from tests.support import wait_until
from tests.support.processes import COMMAND, run_command


@pytest.fixture
def invoke(database):
    """The command in this process, which spares most cases Python's start-up."""

    def run(*args, status=0):
        env = {"RELAY_PG_DSN": database.dsn()}
        result = CliRunner().invoke(main, list(map(str, args)), env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


def test_every_command_has_help():
    listing = run_command("--help").stdout
    for name in COMMANDS:
        assert f"\n  {name} " in listing
        assert CliRunner().invoke(main, [name, "--help"]).output.startswith(f"Usage: main {name}")


def test_life_of_a_job(invoke):
    assert "relay-pg schedule" in invoke("jobs").stdout
    assert "Scheduled Report" in invoke("schedule", "Report", "0 3 * * *", "SELECT 1").stdout
    invoke("pause", "report")
    assert invoke("jobs", "--state", "PAUSED").stdout.splitlines() == [
        "Name    Schedule   Zone  State   Next run  Last outcome  Runs",
        "Report  0 3 * * *  UTC   paused  -         -             0",
    ]
    assert "SELECT 1" in invoke("jobs", "report").stdout
    invoke("resume", "report")
    assert invoke("jobs", "--state", "paused").stdout == "No job matches.\n"

    invoke("run-now", "report", "--scheduled-at", "2027-01-01 03:00")
    (run,) = json.loads(invoke("runs", "--json").stdout)
    assert run["scheduled_at"] == "2027-01-01T03:00:00+00:00"
    assert "waiting" in invoke("runs", "--job", "report").stdout
    channels = json.loads(invoke("channels", "--json").stdout)
    assert [channel["name"] for channel in channels if channel["backlog"]] == ["pg_relay_adhoc"]
    assert "Withdrew" in invoke("stop-run", run["id"]).stdout

    invoke("unschedule", "report")
    assert json.loads(invoke("jobs", "--json").stdout) == []
    assert invoke("history", "report").stdout.count("cancelled") == 2
    assert invoke("history", "-n", 1).stdout.count("cancelled") == 1


def test_schedule_takes_every_option(invoke, relay):
    options = {param.name for param in schedule.params} | {"schedule"}
    assert options >= set(JobDefinition.__annotations__)

    relay.register("mail")
    printed = invoke(
        *["schedule", "digest", "0 3 * * *", "hello", "--channel", "mail", "--json"],
        *["--timezone", "europe/berlin", "--first-run-at", "2099-07-01 12:00"],
        *["--expire-at", " 2099-08-01t00:00z ", "--timeout", 9, "--overlap", "Skip"],
        *["--metadata", '{"a": 1}', "--on-failure", "mail"],
    )
    job = relay.get_job("digest")
    assert json.loads(printed.stdout) == job.to_json()
    assert job.next_run_at == datetime(2099, 7, 1, 10, tzinfo=UTC)
    assert job.expire_at == datetime(2099, 8, 1, tzinfo=UTC)
    assert (job.timeout_seconds, job.overlap, job.metadata) == (9, "skip", {"a": 1})
    assert "2099-07-01 12:00:00+02:00" in invoke("jobs").stdout


GOOD = ["schedule", "kept", "@hourly", "SELECT 2"]
BAD_INPUT = [
    (["schedule", "kept", "0 25 * * *", "SELECT 2"], 1, "hour"),
    (["schedule", "kept", "@hourly"], 1, "nothing to run"),
    (["schedule", "kept"], 2, "SPEC"),
    (["schedule", "kept", "@hourly", "SELECT '\udcff'"], 1, "udcff"),
    ([*GOOD, "--timezone", "Europe/Berlim"], 1, "Europe/Berlin"),
    ([*GOOD, "--channel", "nowhere"], 1, "pgrelay.register()"),
    ([*GOOD, "--run-as", "ghost"], 1, "create the role"),
    ([*GOOD, "--timeout", "0"], 1, "1 to 43200"),
    ([*GOOD, "--timeout", "soon"], 2, "integer"),
    ([*GOOD, "--expire-at", "01/02/2027"], 1, "2027-06-30"),
    ([*GOOD, "--metadata", "{a}"], 1, "not JSON"),
    ([*GOOD, "--overlap", "never"], 2, "parallel"),
    ([*GOOD, "--dsn", "mydb"], 1, "postgresql://"),
    ([*GOOD, "--dsn", "host=/no/such/directory"], 1, "Cannot connect"),
    ([*GOOD, "--dsn", ""], 2, "empty"),
    (["--dsn", "dbname=x", *GOOD, "--embedded"], 2, "only one"),
    (["stop-run", "12345"], 1, "relay-pg runs"),
    (["jobs", "-n", "-1"], 1, "limit"),
    (["shedule"], 2, "Did you mean 'schedule'"),
    (["--verbose"], 2, "--verbose"),
    *(
        ([command, "ghost"], 1, "relay-pg jobs")
        for command in ("unschedule", "pause", "resume", "run-now", "history", "jobs")
    ),
]


def test_bad_input_is_one_line_and_changes_nothing(invoke, relay):
    relay.schedule_job("kept", "@daily", "SELECT 1")
    before = relay.list_scheduled_jobs()
    for args, status, text in BAD_INPUT:
        result = invoke(*args, status=status)
        assert (result.stdout, result.stderr.count("\n")) == ("", 1), args
        assert text in result.stderr, args
    assert relay.list_scheduled_jobs() == before


def test_missing_schema_then_migrate_then_missing_grant(empty_database):
    refused = run_command("jobs", "--dsn", empty_database.dsn())
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr == (
        "Error: This database has no pgrelay schema. Install it with `relay-pg migrate`.\n"
    )
    assert run_command("--dsn", empty_database.dsn(), "migrate").returncode == 0
    stranger = empty_database.dsn(empty_database.create_role("stranger"))
    assert "grant_user" in run_command("jobs", "--dsn", stranger).stderr


def test_unschedule_reports_a_locked_job(invoke, relay, db):
    relay.schedule_job("busy", "@daily", "SELECT 1")
    with db.transaction():
        db.execute("SELECT pgrelay.pause_job('busy')")
        assert "Try again" in invoke("unschedule", "busy", status=1).stderr


def test_status_exits_non_zero_until_a_processor_runs(cli, invoke, start_processor):
    down = cli("status")
    assert down.returncode == 1
    assert "No Processor is alive" in down.stdout
    start_processor()
    assert all(check["ok"] for check in json.loads(invoke("status", "--json").stdout))


def test_stop_run_stops_a_running_job(invoke, relay, start_processor):
    run = relay.run_sql("SELECT pg_sleep(600)")
    start_processor()
    wait_until(lambda: relay.list_runs()[0].state == "running", "the run to start")
    assert "Asked the Processor" in invoke("stop-run", run).stdout
    assert wait_until(lambda: relay.list_log(run), "the run to end")[0].outcome == "cancelled"


def test_users_text_stays_text_in_a_terminal(database, relay):
    relay.register("[red]x[/] :smile:", "SELECT '\x1b[2J\n'")
    ours, theirs = pty.openpty()
    env = os.environ | {"COLUMNS": "200"}
    subprocess.run([*COMMAND, "channels", "--dsn", database.dsn()], stdout=theirs, env=env)
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    assert "[red]x[/] :smile:" in shown
    assert r"SELECT '\x1b[2J\n'" in shown


def test_psql_passes_on_arguments_input_and_status(cli, database):
    env = {"PATH": database.cluster.bindir}
    assert cli("psql", "-XAt", input="SELECT user", env=env).stdout == "schema_owner\n"
    assert cli("psql", "-Xc", "SELECT 1 / 0", env=env).returncode == 1


def test_psql_keeps_the_password_off_its_command_line(tmp_path):
    (tmp_path / "psql").write_text('#!/bin/sh\necho "$@"; echo "$PGPASSWORD"\n')
    (tmp_path / "psql").chmod(0o755)
    env = {"PATH": tmp_path, "RELAY_PG_DSN": "postgresql://me:hunter2@/app?sslpassword=hunter3"}
    assert run_command("psql", env=env).stdout == "--dbname user=me dbname=app\nhunter2\n"


def test_metadata_keeps_every_digit(cli):
    number = "0.12345678901234567890123"
    made = cli("schedule", "a", "@daily", "SELECT 1", "--metadata", f'{{"n": {number}}}', "--json")
    assert f'"n": {number}' in made.stdout
    assert number in cli("jobs", "a").stdout


def test_an_end_date_that_has_passed_is_pointed_out(cli):
    done = cli("schedule", "a", "@daily", "SELECT 1", "--expire-at", "2020-01-01")
    assert (done.returncode, "ends without running" in done.stderr) == (0, True)


def test_keep_pause(cli, relay):
    relay.schedule_job("a", "@daily", "SELECT 1")
    relay.pause_job("a")
    cli("schedule", "a", "@hourly", "SELECT 1", "--keep-pause")
    job = relay.get_job("a")
    assert (job.schedule, job.paused) == ("@hourly", True)

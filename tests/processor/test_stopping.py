"""Starting and stopping a Processor, and stopping or replaying one run."""

import signal

import pytest

from tests.database.rig import GATE, NOTE, YEARLY, at, note
from tests.support import wait_until
from tests.support.processes import run_command


@pytest.fixture
def parked(rig, relay):
    """Work in each SQL lane, which notes its name and then waits at the gate."""
    rig.close_gate()
    relay.register("action", f"{NOTE}; {GATE}")

    def job(name, **options):
        options = {"payload": f"{note(name)}; {GATE}", "max_retries": 3} | options
        return relay.schedule_job(name, YEARLY, first_run_at="2020-01-01Z", **options)

    return {
        "action": job("action", payload="action", channel="action"),
        "detached": job("detached", detached=True, max_retries=0),
        "inline": job("inline"),
        "once": relay.run_sql(f"{note('once')}; {GATE}"),
    }


def test_sigterm_lets_running_work_finish_and_starts_no_more(rig, relay, parked, start_processor):
    processor = start_processor()
    rig.wait_parked(4)
    processor.terminate()
    wait_until(lambda: relay.list_processors()[0].state == "draining", "the drain to show")
    later = relay.run_sql(note("later"))
    rig.wait_survey()
    rig.open_gate()

    assert processor.wait() == 0
    assert sorted(rig.notes()) == list(parked)
    assert [rig.outcomes(each) for each in parked.values()] == [["ok"]] * 4
    assert [(run.id, run.state) for run in relay.list_runs()] == [(later, "waiting")]
    assert relay.list_processors() == []


def test_a_default_socket_timeout_does_not_end_the_command(rig, relay, start_processor, tmp_path):
    (tmp_path / "impatient.py").write_text(
        "import socket, relay_pg\nsocket.setdefaulttimeout(0.001)\nhandlers = relay_pg.Handlers()"
    )
    processor = start_processor("--handlers", "impatient:handlers", cwd=tmp_path)
    assert rig.ended(relay.run_sql("SELECT pg_sleep(0.2)")).outcome == "ok"
    processor.terminate()
    assert processor.wait() == 0


def test_one_request_that_arrives_as_two_signals_only_drains(rig, parked, start_processor):
    processor = start_processor()
    rig.wait_parked(4)
    processor.freeze()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCONT):
        processor.send_signal(number)
    processor.wait_for("Draining")
    rig.wait_survey()
    rig.open_gate()
    assert processor.wait() == 0
    assert [rig.outcomes(each) for each in parked.values()] == [["ok"]] * 4


def test_a_second_signal_cancels_and_only_repeatable_work_runs_again(
    rig, relay, parked, start_processor
):
    processor = start_processor()
    rig.wait_parked(4)
    processor.send_signal(signal.SIGINT)
    processor.wait_for("Draining")
    processor.terminate()
    assert processor.wait() == 0
    assert (rig.parked(), rig.notes(), relay.list_processors()) == ([], [], [])
    assert [rig.outcomes(each) for each in parked.values()] == [["cancelled"]] * 4
    assert "Traceback" not in processor.log

    rig.open_gate()
    start_processor()
    wait_until(lambda: not relay.list_runs(), "the runs to be repeated")
    assert sorted(rig.notes()) == ["action", "inline"]


def test_stop_run_ends_the_run_that_list_runs_shows(rig, relay, parked, start_processor):
    start_processor()
    rig.wait_parked(4)
    runs = relay.list_runs()
    assert {run.pid for run in runs} == set(rig.parked())
    assert {run.processor for run in runs} == {relay.list_processors()[0].id}
    assert relay.stop_run(relay.run_job_now("inline")) == "cancelled"

    for left, run in zip((3, 2, 1, 0), runs, strict=True):
        assert relay.stop_run(run.id) == "stopping"
        wait_until(lambda left=left: len(relay.list_runs()) == left, "the run to stop")
        entry = rig.log(run.queue_id)[-1]
        assert (entry.run_id, entry.outcome) == (run.id, "cancelled")
        assert "stop_run" in entry.error
        assert relay.stop_run(run.id) == "skipped"
    assert (rig.parked(), rig.notes()) == ([], [])

    rig.open_gate()
    for name in ("action", "detached", "inline"):
        relay.run_job_now(name, at(-60))
        assert rig.logged(parked[name], outcome="ok")[0].manual
    assert rig.column("SELECT scheduled_at FROM seen") == [at(-60)] * 3


def test_the_status_command_fails_while_something_is_wrong(rig, relay, cli, start_processor):
    assert (done := cli("status")).returncode == 1
    assert "No Processor is alive" in done.stdout
    start_processor()
    assert cli("status").returncode == 0
    rig.logged(relay.schedule_job("broken", YEARLY, "SELECT 1 / 0", first_run_at="2020-01-01Z"))
    assert (done := cli("status")).returncode == 1
    assert "broken" in done.stdout


def test_a_processor_that_cannot_start_says_why_in_one_line(database, empty_database, tmp_path):
    database.create_role("deputy", "IN ROLE schema_owner")
    for dsn, words in {
        database.dsn("postgres"): ["a superuser", "Connect as role pgrelay"],
        database.dsn(): ["the owner", "Connect as role pgrelay"],
        database.dsn("deputy"): ["holds schema_owner", "revoke"],
        database.dsn(database.create_role("stranger")): ["stranger", "role pgrelay"],
        empty_database.dsn("pgrelay"): ["relay-pg migrate"],
        f"host={tmp_path}": ["Cannot connect", "DSN"],
        "password is hunter2": ["DSN is not valid"],
    }.items():
        done = run_command("run", env={"RELAY_PG_DSN": dsn})
        (line,) = done.stderr.splitlines()
        assert done.returncode != 0
        assert all(each in line for each in words) and "hunter2" not in line, line

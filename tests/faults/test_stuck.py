"""A Processor that cannot work must not look healthy, nor keep work from those that can."""

import pytest

from relay_pg import Processor
from tests.faults.rig import HANDLER_LANES, SQL_LANES
from tests.support import wait_until
from tests.support.processes import run_command


def test_a_processor_whose_control_loop_is_stuck_does_not_look_healthy(rig):
    with Processor(rig.database.dsn("pgrelay")) as processor:
        wait_until(lambda: processor.healthy and not rig.problems(), "a healthy start")
        rig.hold_at("firing")
        keys = rig.submit("run", ["sql"])
        try:
            wait_until(lambda: not processor.healthy and rig.problems(), "the bad news")
            status = run_command("status", "--dsn", rig.database.dsn())
            assert status.returncode == 1
            assert "No Processor is alive" in " ".join(status.stdout.split())
        finally:
            rig.let_go()
        wait_until(lambda: processor.healthy and not rig.problems(), "recovery")
        rig.wait_logged(keys)
    rig.assert_promises(keys)


def test_stuck_handlers_are_reported_and_a_blocked_event_loop_takes_no_more_work(rig, tmp_path):
    block = tmp_path / "block"
    block.touch()
    stuck = rig.start()
    blockers = [f"{lane}/blocks on {block}" for lane in HANDLER_LANES]
    for lane, key in zip(HANDLER_LANES, blockers, strict=True):
        rig.schedule(key, name=f"stuck {lane}", timeout_seconds=2)
    wait_until(lambda: set(blockers) <= set(rig.effects()), "both handlers to block")
    rig.wait_heartbeats(stuck, 0.5)

    events = [f"async/free#{n}" for n in range(5)]
    rig.send(*events)
    rig.wait_heartbeats(stuck, 1)
    rig.start()
    rig.wait_logged(events)

    def both_named():
        detail = " ".join(rig.problems().values())
        return "stuck sync" in detail and "stuck async" in detail

    wait_until(both_named, "status() to name the jobs that outlast their timeouts")
    block.unlink()
    wait_until(lambda: not rig.rows("SELECT FROM pgrelay.list_runs()"), "the handlers to return")
    assert rig.effects() == dict.fromkeys(blockers + events, 1)


@pytest.mark.parametrize("lane", HANDLER_LANES)
def test_a_result_that_cannot_be_printed_strands_no_run(rig, lane):
    processor = rig.start()
    keys = [f"{lane}/free#1", f"{lane}/unprintable", f"{lane}/free#2"]
    rig.send(*keys)
    rig.wait_logged(keys)
    assert rig.effects() == dict.fromkeys(keys, 1)
    processor.terminate()
    assert processor.wait() == 0


@pytest.mark.parametrize("lane", ["sql", "inline"])
def test_timeouts_are_enforced_at_the_connection_limit(rig, lane):
    rig.hold("%")
    keys = [f"{lane}/free#{n}" for n in range(6)]
    for key in keys:
        rig.schedule(key, timeout_seconds=1)
    # The test's own connection counts, which leaves the Processor fewer than it has runs.
    rig.rows(f"ALTER DATABASE {rig.database.name} CONNECTION LIMIT 6")
    rig.start()
    rig.wait_logged(keys)
    assert {error for key in keys for error in rig.history(key, "error")} == {
        "Timed out after 1 s."
    }


def test_a_reply_that_never_comes_does_not_hold_a_worker_for_ever(rig, make_proxy):
    proxy = make_proxy(rig.database)
    rig.hold("%")
    processor = rig.start(dsn=proxy.dsn)
    keys = rig.submit("run", SQL_LANES)
    rig.wait_parked(len(keys))
    proxy.lose_replies(to=b"CALL ")
    rig.let_go()
    rig.wait_logged(keys)
    rig.assert_promises(keys)
    assert [rig.history(key) for key in keys] == [["ok"], ["ok"], ["lost"], ["lost"]]
    processor.terminate()
    assert processor.wait() == 0


def test_migrating_under_a_busy_processor_disturbs_nothing(rig):
    processor = rig.start()
    rig.hold("%/held")
    keys = rig.submit("held", SQL_LANES)
    rig.wait_parked(len(keys))
    stream = [f"{lane}/free~40#{n}" for n in range(60) for lane in ("sql", "run_sql")]
    rig.send(*stream)
    assert run_command("migrate", "--dsn", rig.database.dsn()).returncode == 0
    rig.let_go()
    rig.wait_logged(keys + stream)
    assert rig.effects() == dict.fromkeys(keys + stream, 1)
    assert "WARNING" not in processor.log

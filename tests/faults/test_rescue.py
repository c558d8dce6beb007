"""Who is given up for dead, who is not, and what a Processor does when it comes back."""

import signal

import pytest

from tests.faults.rig import HANDLER_LANES, LANES, NEVER_REPEATED, SQL_LANES, lane_of
from tests.support import wait_until

PROMISED_SECONDS = 30


def test_frozen_and_cut_off_processors_are_rescued_and_their_late_word_refused(rig, make_proxy):
    """One test for both, so that the suite waits for a lease only once."""
    proxy = make_proxy(rig.database)
    rig.hold("%")
    frozen = rig.start()
    keys = rig.submit("frozen")
    rig.wait_parked(len(LANES))
    frozen.freeze()
    cut_off = rig.start(dsn=proxy.dsn)
    keys += rig.submit("cut off")
    rig.wait_parked(2 * len(LANES))
    rescuer = rig.start("--workers", 12)
    before = rig.rows("SELECT id FROM pgrelay.processor WHERE pid <> %s", rescuer.pid)
    proxy.cut_off()

    repeated = [key for key in keys if lane_of(key) not in NEVER_REPEATED]
    second_attempts = "SELECT FROM pgrelay.list_runs() WHERE state = 'running' AND attempt = 2"
    wait_until(lambda: len(rig.rows(second_attempts)) == len(repeated), "both", PROMISED_SECONDS)
    rig.wait_parked(len(repeated) + 2 * len(HANDLER_LANES))  # Old handlers cannot be stopped.
    assert rig.overlaps() == 0

    # The old handlers end first, and report to a database that has moved on.
    frozen.send_signal(signal.SIGCONT)
    proxy.heal()
    rescuer.freeze()
    rig.let_go()
    for processor in (frozen, cut_off):
        processor.wait_for("up for dead")
    wait_until(lambda: {frozen.pid, cut_off.pid} <= set(rig.fleet()), "both to join again")
    assert not set(before) & set(rig.rows("SELECT id FROM pgrelay.processor"))
    for processor in (frozen, cut_off):
        processor.terminate()
        assert processor.wait() == 0
    handled = [key for key in keys if lane_of(key) in HANDLER_LANES]
    assert [rig.history(key, "(outcome, attempt, processor)") for key in handled] == [[]] * 4

    rescuer.send_signal(signal.SIGCONT)
    rig.wait_logged(keys)
    rig.assert_promises(keys)
    for key in repeated:
        assert rig.history(key, "attempt") == [2]
        assert f"-{rescuer.pid}-" in rig.history(key, "processor")[0]
    assert [rig.history(key) for key in set(keys) - set(repeated)] == [["lost"]] * 4


@pytest.mark.parametrize("mode", ["immediate", "fast"])
def test_a_restart_is_no_reason_to_rescue_a_processor_that_is_slow_to_return(fragile_rig, mode):
    rig = fragile_rig
    rig.hold("%")
    slow = rig.start()
    keys = rig.submit("run", HANDLER_LANES)
    rig.wait_parked(2)
    quick = rig.start()
    fleet = rig.fleet()

    slow.freeze()
    rig.database.cluster.restart(mode)
    rig.reconnect()
    newcomer = rig.start()  # It has not seen the outage.
    rig.wait_heartbeats(newcomer, 3.5)
    rig.wait_heartbeats(quick, 0)
    slow.send_signal(signal.SIGCONT)
    rig.let_go()
    rig.wait_logged(keys)

    assert [rig.history(key, "attempt") for key in keys] == [[1], [1]]
    assert rig.effects() == dict.fromkeys(keys, 1)
    wait_until(lambda: fleet.items() <= rig.fleet().items(), "both, under their old ids")


def test_losing_the_control_session_does_not_cost_a_processor_its_running_sql(rig, make_proxy):
    proxy = make_proxy(rig.database)
    rig.hold("%")
    processor = rig.start(dsn=proxy.dsn)
    keys = rig.submit("long", SQL_LANES)
    rig.wait_parked(len(keys))
    peer = rig.start()

    proxy.refusing = True
    control = "SELECT pg_terminate_backend(backend_pid) FROM pgrelay.processor WHERE pid = %s"
    assert rig.value(control, processor.pid)
    rig.wait_heartbeats(peer, 4.5)
    proxy.refusing = False
    rig.let_go()
    rig.wait_logged(keys)

    assert [rig.history(key, "outcome || attempt") for key in keys] == [["ok1"]] * len(keys)
    assert rig.effects() == dict.fromkeys(keys, 1)


def test_a_drain_finishes_running_work_and_leaves_the_rest_to_a_peer(rig):
    rig.hold("%/running")
    leaving = rig.start()
    running = rig.submit("running")
    rig.wait_parked(len(running))
    leaving.terminate()
    wait_until(lambda: not rig.fleet(), "the drain to begin")
    waiting = rig.submit("waiting")
    rig.let_go()
    assert leaving.wait() == 0
    assert rig.effects() == dict.fromkeys(running, 1)
    assert rig.rows("SELECT FROM pgrelay.processor") == []

    rig.start()
    rig.wait_logged(running + waiting)
    assert rig.effects() == dict.fromkeys(running + waiting, 1)
    assert {rig.history(key, "outcome || attempt")[0] for key in running + waiting} == {"ok1"}


def neighbours(rig):
    """Long runs that share every crash with the poison. They stay held until `let_go`."""
    rig.hold("%/neighbour")
    keys = rig.submit("neighbour", [lane for lane in LANES if lane not in NEVER_REPEATED])
    rig.wait_parked(len(keys))
    return keys


def assert_lost_after_four_attempts(rig, key):
    assert rig.history(key, "outcome || attempt") == ["lost4"]
    assert "three times" in rig.history(key, "error")[0]


@pytest.mark.parametrize("lane", HANDLER_LANES)
def test_a_handler_that_kills_its_processor_ends_as_lost(rig, lane):
    poison = f"{lane}/poison"
    processors = [rig.start()]
    keys = neighbours(rig)
    alert = "INSERT INTO effect VALUES (gen_random_uuid(), $1::jsonb->>'outcome')"
    rig.rows("SELECT pgrelay.register('alerts', %s)", alert)
    rig.schedule(poison, on_failure="alerts")

    def supervise():
        if processors[-1].poll() is not None:
            processors.append(rig.start(wait=False))
            if len(processors) == 3:  # They have shared two crashes; from here each runs alone.
                rig.let_go()
        return rig.effects()["lost"]

    wait_until(supervise, "the failure event", timeout=90)
    rig.wait_logged(keys)
    assert_lost_after_four_attempts(rig, poison)
    assert (rig.effects()[poison], rig.effects()["lost"], len(processors)) == (4, 1, 5)
    rig.assert_promises(keys)


@pytest.mark.parametrize("lane", ["sql", "inline"])
def test_sql_that_crashes_the_server_ends_as_lost(fragile_rig, lane):
    """The server restarts all its backends when one is killed, as by the out-of-memory killer."""
    rig = fragile_rig
    poison = f"{lane}/poison"
    rig.hold(poison)
    processor = rig.start()
    keys = neighbours(rig)
    rig.schedule(poison)

    for crash in range(4):
        if crash == 2:
            rig.let_go("%/neighbour")
        (backend,) = wait_until(lambda: rig.parked(poison), "the poison to run")
        if crash == 0:  # Until a session has broken, an action's claim is not flushed.
            rig.rows("CHECKPOINT")
        rig.crash(backend)

    rig.wait_logged([poison, *keys])
    assert_lost_after_four_attempts(rig, poison)
    assert rig.effects()[poison] == (0 if lane == "sql" else 4)
    rig.assert_promises(keys)
    assert processor.poll() is None

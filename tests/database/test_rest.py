"""When a survey lets a Processor rest, and for how long."""

from uuid import uuid4

import pytest

from relay_pg.processor.session import Identity, Session
from tests.database.rig import YEARLY, at


def beat(rig):
    return (rig.value("SELECT max(heartbeat_at) FROM pgrelay.processor") - at(0)).total_seconds()


def test_with_no_work_the_heartbeat_comes_every_eight_seconds(rig, relay, stepper):
    relay.schedule_job("far off", YEARLY, "SELECT 1")
    stepper.fire()
    for second in range(18):
        stepper.set(second)
        assert stepper.survey()["rest"] == 8 - second % 8
        assert beat(rig) == second // 8 * 8


@pytest.mark.parametrize(
    ("work", "rest"),
    [
        (lambda relay: relay.notify("work", run_at=at(3)), 3),
        (lambda relay: relay.notify("work", run_at=at(60), expire_at=at(5)), 5),
        (lambda relay: relay.schedule_job("j", YEARLY, "", "work", first_run_at=at(6)), 4),
        (lambda relay: relay.schedule_job("j", YEARLY, "", "work", expire_at=at(7)), 7),
        (lambda relay: relay.schedule_job("j", YEARLY, "", "work", first_run_at=at(2)), None),
        (lambda relay: relay.notify("work"), None),
        (lambda relay: (relay.notify("work"), relay.disable("work")), 8),
    ],
)
def test_a_rest_ends_before_anything_is_due(relay, stepper, work, rest):
    work(relay)
    stepper.fire()
    assert stepper.survey()["rest"] == rest


def test_there_is_no_rest_while_a_job_is_unplanned_or_a_run_in_progress(rig, relay, stepper):
    relay.schedule_job("job", YEARLY, "", "work")
    assert stepper.survey()["rest"] is None
    relay.run_job_now("job")
    (run,) = stepper.start()
    for second in (1, 2, 3):
        stepper.set(second)
        assert (stepper.survey()["rest"], beat(rig)) == (None, second)
    stepper.finish(run)
    assert stepper.survey()["rest"] == 8


def test_every_commit_after_a_survey_changes_its_snapshot(database, rig, relay, stepper):
    def changed(seen):
        return rig.value("SELECT pg_current_snapshot()::text") != seen["snapshot"]

    slow = database.connect()
    for second in (0, 1, 8, 16):  # With and without a heartbeat.
        with slow.transaction():
            slow.execute("SELECT pgrelay.notify('work', p_run_at := '2999-01-01Z')")
            stepper.set(second)
            seen = stepper.survey()
        assert changed(seen)
        stepper.set(second + 0.1)
        seen = stepper.survey()
        relay.notify("work", run_at="2999-01-01Z")
        assert changed(seen)


def test_work_claimed_in_a_rest_gets_a_whole_lease(database, rig, relay, stepper):
    peer = Session(database.dsn("pgrelay"), "control", Identity.new())
    peer.call("join", (*peer.identity, "there", 2, None, 1, ["work"], "0", False))
    stepper.set(7)
    relay.notify("work")
    assert peer.call("claim", (*peer.identity, uuid4(), "work", "handler", "event", 1, None, None))
    for second in range(8, 30):
        stepper.set(second)
        assert bool(stepper.survey()["lost"]) == (second > 7 + 20)
    peer.close()

"""Nothing stalls behind a user's open transaction, or a job that changes itself."""

import pytest

from tests.database.rig import EVERY_SECOND, GATE, NOTE, YEARLY, note
from tests.support import wait_until

CHANGES = {
    "altered": "schedule_job('altered', '@daily', 'SELECT 1')",
    "paused": "pause_job('paused')",
    "hurried": "run_job_now('hurried')",
    "withdrawn": "unschedule_job('withdrawn')",
}


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_held_jobs_finish_their_runs_and_others_go_on(database, rig, relay, start_processor, level):
    rig.close_gate()
    relay.register("gate", GATE)
    relay.register("mail", NOTE)
    held = [
        relay.schedule_job(name, EVERY_SECOND, GATE, channel, keep_last=300)
        for name, channel in zip(CHANGES, ["gate", "pg_relay_adhoc"] * 2, strict=True)
    ]
    bystander = relay.schedule_job("bystander", EVERY_SECOND, "tick", "mail")
    start_processor()
    rig.wait_parked(len(held))

    user = database.connect()
    user.execute(f"BEGIN ISOLATION LEVEL {level}")
    for change in CHANGES.values():
        user.execute(f"SELECT pgrelay.{change}")
    user.execute("SELECT pgrelay.disable('mail'), pgrelay.set_option('exec_max_detached', '1')")
    user.execute("SELECT pgrelay.stop_run(id) FROM pgrelay.list_runs('gate')")
    user.execute("SELECT pgrelay.purge(0), pgrelay.purge_queue(0)")
    rig.open_gate()

    for job in held:
        rig.logged(job, outcome="ok")
    ticks = len(rig.log(bystander))
    assert rig.ended(relay.notify("mail")).outcome == "ok"
    assert {relay.unschedule_job(name).outcome for name in CHANGES} == {"skipped"}
    rig.logged(bystander, ticks + 1, "ok")
    # Its snapshot is older than the job's last firing.
    late = user.execute("SELECT outcome FROM pgrelay.unschedule_job('bystander')").fetchone()
    assert late == ("cancelled" if level == "READ COMMITTED" else "skipped",)

    user.execute("ROLLBACK")
    for job in held:
        rig.logged(job, 2, "ok")


@pytest.mark.parametrize("stop", ["pause_job", "unschedule_job"])
def test_a_run_that_the_users_snapshot_missed_is_still_withdrawn(
    database, rig, relay, start_processor, stop
):
    job = relay.schedule_job("job", YEARLY, f"{GATE}; SELECT 1 / 0", max_retries=5)
    rig.close_gate()
    relay.run_job_now("job")
    start_processor()
    rig.wait_parked()
    wait_until(lambda: relay.get_job("job").next_run_at, "the job to be planned")
    user = database.connect()
    user.execute(f"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pgrelay.{stop}('job')")
    rig.open_gate()
    rig.logged(job, outcome="error")
    relay.disable("pg_relay_adhoc")
    user.execute("COMMIT")
    relay.enable("pg_relay_adhoc")
    wait_until(lambda: not relay.list_runs(), "the retry to be withdrawn")
    assert "Withdrawn before it started" in rig.log(job)[-1].error


def test_a_job_can_unschedule_pause_or_alter_itself(rig, relay, start_processor):
    relay.grant_user("pgrelay")
    jobs = {}
    for lane in ("action", "inline", "detached"):
        for change in (
            "unschedule_job('{}')",
            "pause_job('{}')",
            "schedule_job('{}', '@yearly', 'x')",
        ):
            name = f"{lane} {change[:5]}"
            sql = f"{note(name)}; SELECT pgrelay.{change.format(name)}"
            if lane == "action":
                relay.register(name, sql)
            channel = name if lane == "action" else "pg_relay_adhoc"
            jobs[name] = relay.schedule_job(
                name,
                "1 hour",
                sql,
                channel,
                first_run_at="2020-01-01Z",
                detached=lane == "detached",
            )
    start_processor()
    for job in jobs.values():
        rig.logged(job, outcome="ok")
    assert sorted(rig.notes()) == sorted(jobs)
    left = [(job.paused, job.schedule) for job in relay.list_scheduled_jobs()]
    assert left == [(True, "1 hour"), (False, "@yearly")] * 3

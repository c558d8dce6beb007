"""History goes only when asked."""

import pytest

from relay_pg.errors import NotFoundError
from tests.database.rig import at
from tests.database.stepper import times

HOUR = 3600


def test_keep_last_prunes_only_this_jobs_older_scheduled_successes(relay, rig, stepper):
    job = relay.schedule_job("job", "* * * * *", channel="work", keep_last=2)
    neighbour = relay.schedule_job("neighbour", "* * * * *", channel="work")
    relay.run_job_now("job")
    stepper.work(0)
    for minute, outcome in enumerate(["ok", "error", "ok", "ok", "ok", "error"], start=1):
        stepper.work(minute * 60, outcome)
    assert times(rig.log(job)) == [0, 120, 240, 300, 360]
    assert len(rig.log(neighbour)) == 6
    after = relay.get_job("job")
    assert (after.run_count, after.success_count) == (7, 5)


def test_a_pruning_failure_does_not_fail_the_run(relay, rig, stepper):
    rig.db.execute("CREATE TABLE audit (log_id bigint REFERENCES pgrelay.log)")
    job = relay.schedule_job("job", "* * * * *", channel="work", keep_last=1)
    stepper.work(60)
    rig.db.execute("INSERT INTO audit SELECT id FROM pgrelay.log")
    stepper.work(120)
    assert rig.outcomes(job) == ["ok", "ok"]


def test_purge_goes_by_age_and_spares_artifacts_and_kept_channels(relay, rig, stepper):
    relay.update("other", keep_log=True)
    kept = [relay.notify("other")]
    for _ in range(3):
        relay.notify("work")
    stepper.work()
    kept.append(relay.notify("work"))
    stepper.finish(*stepper.start(), artifact=True, result={"file": "a.dump"})
    kept.append(relay.notify("work", run_at=at(2 * HOUR)))
    stepper.work(2 * HOUR)

    stepper.set(167 * HOUR)
    assert relay.purge() == 0
    stepper.set(169 * HOUR)
    assert [relay.purge(limit=1), relay.purge()] == [1, 2]
    assert rig.column("SELECT queue_id FROM pgrelay.log ORDER BY id") == kept
    assert relay.purge(0) == 1


def test_purge_works_through_a_log_of_many_slices(relay, rig):
    rig.db.execute("""
        INSERT INTO pgrelay.log (queue_id, channel, outcome, finished_at)
        SELECT n, 'work', 'ok', now() - interval '1 year' FROM generate_series(1, 50002) n""")
    assert relay.purge() == 50002


def test_purge_queue_removes_only_what_has_finished(relay, rig, stepper):
    live = relay.schedule_job("live", "@yearly", channel="work")
    pending = relay.run_sql("SELECT 1", run_at=at(100 * HOUR))
    relay.run_sql("SELECT 1")
    relay.run_sql("SELECT 1", expire_at=at(0))
    relay.cancel(relay.run_sql("SELECT 1"))
    relay.cancel(relay.schedule_job("gone", "@yearly", channel="work"))
    stepper.work()
    running = relay.schedule_job("running", "@yearly", channel="work", first_run_at=at(0))
    stepper.start()
    relay.cancel(running)
    history = relay.list_log()

    stepper.set(23 * HOUR)
    assert relay.purge_queue() == 0
    stepper.set(25 * HOUR)
    assert relay.purge_queue() == 4
    assert rig.column("SELECT id FROM pgrelay.queue ORDER BY id") == [live, pending, running]
    assert relay.list_log() == history


def test_history_outlives_the_purged_job(relay, stepper):
    relay.schedule_job("Job", "* * * * *", channel="work")
    stepper.work(60)
    relay.unschedule_job("job")
    for _ in range(2):
        assert [entry.outcome for entry in relay.job_history("job")] == ["cancelled", "ok"]
        relay.purge_queue(0)
    relay.purge(0)
    relay.purge_queue(0)
    with pytest.raises(NotFoundError):
        relay.job_history("job")

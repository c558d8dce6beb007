"""The life of a job, second by second: firing, altering, pausing, expiry and withdrawal."""

from datetime import UTC, datetime

import pytest

from tests.database.rig import YEARLY, at
from tests.database.stepper import times

MINUTELY = "* * * * *"


@pytest.fixture
def schedule(relay, stepper):
    def schedule(spec=MINUTELY, payload="old", channel="work", **options):
        return relay.schedule_job("job", spec, payload, channel, **options)

    return schedule


def test_a_job_awaits_a_processor_which_counts_from_when_it_was_scheduled(schedule, relay, stepper):
    schedule("0 3 * * *")
    job = relay.get_job("job")
    assert (job.state, job.next_run_at) == ("awaiting processor", None)

    assert times(stepper.work(5 * 3600)) == [3 * 3600]
    job = relay.get_job("job")
    assert (job.state, job.next_run_at) == ("scheduled", at(27 * 3600))
    assert (job.last_scheduled_at, job.first_run_at) == (at(3 * 3600), at(5 * 3600))
    assert (job.last_outcome, job.run_count, job.success_count) == ("ok", 1, 1)


def test_an_occurrence_fires_neither_early_nor_twice_when_the_clock_steps_back(
    schedule, relay, stepper
):
    schedule()
    assert stepper.work(59.999) == []
    assert times(stepper.work(60)) == [60]
    assert stepper.work(30) == []
    relay.pause_job("job")
    relay.resume_job("job")
    schedule("0 * * * * *")
    assert stepper.work(61) == []
    assert times(stepper.work(120)) == [120]


@pytest.mark.parametrize("change", ["pause_job", "unschedule_job", "alter"])
def test_a_step_is_refused_if_its_job_changed_after_it_was_read(schedule, relay, stepper, change):
    schedule()
    stepper.fire(59)
    stepper.read()
    if change == "alter":
        schedule(YEARLY)
    else:
        getattr(relay, change)("job")
    stepper.set(60)
    assert stepper.send() == 0
    assert stepper.work() == []


def test_a_zone_beside_the_spec_applies(schedule, relay, stepper):
    for spec in ("0 9 * * *", "(mon-fri,,,,,09:00,)"):
        schedule(spec, timezone=" asia/tokyo ")
        stepper.fire()
        job = relay.get_job("job")
        assert (job.timezone, job.next_run_at) == ("Asia/Tokyo", at(86400))


def test_a_time_that_a_clock_change_repeats_runs_once(schedule, stepper):
    def seconds(day, hour):
        return (datetime(2040, 10, day, hour, 30, tzinfo=UTC) - at(0)).total_seconds()

    stepper.set(seconds(27, 12))
    schedule("30 2 * * *", timezone="Europe/Berlin", missed="all")
    assert times(stepper.work(seconds(29, 12))) == [seconds(28, 0), seconds(29, 1)]


def test_an_interval_does_not_drift(schedule, stepper):
    stepper.set(0.25)
    schedule("90 seconds")
    assert times(stepper.work(100) + stepper.work(200)) == [90.25, 180.25]


def test_an_unchanged_interval_keeps_its_grid(schedule, relay, stepper):
    schedule("90 seconds")
    stepper.fire(50)
    schedule("1 minute 30 seconds", "new")
    assert times(stepper.work(90)) == [90]
    relay.pause_job("job")
    stepper.set(200)
    relay.resume_job("job")
    assert times(stepper.work(300)) == [270]
    schedule("100 seconds")
    assert times(stepper.work(400)) == [400]


def test_a_first_run_in_the_future_defers_the_rhythm(schedule, relay, stepper):
    schedule(first_run_at=at(150))
    assert relay.get_job("job").next_run_at == at(150)
    relay.pause_job("job")
    relay.resume_job("job")
    assert stepper.work(149) == []
    assert times(stepper.work(150) + stepper.work(180)) == [150, 180]
    schedule("1 hour", first_run_at=at(200))
    assert times(stepper.work(200) + stepper.work(3800)) == [200, 3800]


@pytest.mark.parametrize("missed", ["once", "skip", "all"])
def test_a_past_first_run_gives_exactly_one_run(schedule, rig, stepper, missed):
    job = schedule(first_run_at=at(-86400), missed=missed)
    assert times(stepper.work(1)) == [-86400]
    assert times(stepper.work(60)) == [60]
    assert rig.outcomes(job) == ["ok", "ok"]


def test_a_past_first_run_is_never_replaced(schedule, stepper):
    schedule()
    stepper.fire(60)
    schedule(first_run_at=at(-5))
    stepper.fire(61)
    assert -5 in times(stepper.work(120))


@pytest.mark.parametrize("spec", [MINUTELY, "1 minute"])
def test_the_same_first_run_does_not_fire_twice(schedule, stepper, spec):
    schedule(spec, first_run_at=at(60))
    assert times(stepper.work(60) + stepper.work(120)) == [60, 120]
    schedule(spec, first_run_at=at(60))
    assert times(stepper.work(130) + stepper.work(180)) == [180]


def test_registering_again_keeps_identity_and_resets_what_is_left_out(schedule, relay, stepper):
    options = {
        "expire_at": at(10**6),
        "timeout_seconds": 5,
        "timezone": "Asia/Tokyo",
        "overlap": "skip",
        "missed": "skip",
        "max_retries": 3,
        "keep_last": 2,
        "jitter_seconds": 1,
        "on_failure": "other",
        "metadata": {"a": 1},
        "schema_version": 2,
        "source": "deploy",
    }
    first = schedule(**options)
    stepper.work(61)
    relay.pause_job("job")
    before = relay.get_job("job")
    assert {name: getattr(before, name) for name in options} == options

    assert relay.schedule_job(" JOB ", "0 * * * *", "new", "other") == first
    stepper.fire(70)
    (after,) = relay.list_scheduled_jobs()
    for kept in ("id", "created_at", "first_run_at", "run_count"):
        assert getattr(after, kept) == getattr(before, kept)
    assert (after.channel, after.payload, after.schedule) == ("other", "new", "0 * * * *")
    assert (after.state, after.next_run_at) == ("scheduled", at(3600))
    defaults = {"timezone": "UTC", "overlap": "wait", "missed": "once", "metadata": {}}
    assert {name: getattr(after, name) for name in options} == dict.fromkeys(options) | defaults
    assert len(relay.job_history("job")) == 1


@pytest.mark.parametrize("seen", ["never", "planned", "fired"])
@pytest.mark.parametrize("channel", ["work", "other"])
def test_an_occurrence_already_due_runs_with_the_new_payload(schedule, rig, stepper, seen, channel):
    job = schedule()
    if seen != "never":
        stepper.fire(60 if seen == "fired" else 1)
    stepper.set(61)
    schedule(YEARLY, "new", channel)
    assert [(run.scheduled_at, run.payload) for run in stepper.work()] == [(at(60), "new")]
    assert [entry.channel for entry in rig.log(job)] == [channel]
    assert stepper.work(600) == []


def test_an_event_payload_is_never_run_as_sql_after_its_job_moves(schedule, relay, stepper):
    schedule(payload="SELECT 1", channel="pg_relay_adhoc")
    stepper.fire(60)
    schedule(payload="DROP TABLE seen")
    assert [run.channel for run in relay.list_runs()] == ["work"]


def test_pause_keeps_the_stored_time_and_resume_counts_from_now(schedule, relay, rig, stepper):
    job = schedule(missed="all")
    stepper.fire(1)
    relay.pause_job("JOB")
    relay.pause_job("job")
    paused = relay.get_job("job")
    assert (paused.state, paused.next_run_at, paused.next_scheduled_at) == ("paused", None, at(60))
    assert stepper.work(610) == []

    relay.resume_job("job")
    assert relay.get_job("job").state == "awaiting processor"
    stepper.set(670)
    relay.resume_job("job")
    assert times(stepper.work()) == [660]
    assert rig.outcomes(job) == ["ok"]


def test_run_now_works_while_paused_and_moves_no_times(schedule, relay, rig, stepper):
    job = schedule(metadata={"team": "ops"}, schema_version=3)
    stepper.work(60)
    for pause in (False, True):
        if pause:
            relay.pause_job("job")
        stepper.set(70)
        run_id = relay.run_job_now("job")
        (run,) = stepper.work()
        assert (run.id, run.manual, run.scheduled_at) == (run_id, True, at(70))
        assert (run.job, run.metadata, run.schema_version) == ("job", {"team": "ops"}, 3)
        after = relay.get_job("job")
        assert (after.next_scheduled_at, after.last_scheduled_at) == (at(120), at(60))
    assert [entry.manual for entry in rig.log(job)] == [False, True, True]


@pytest.mark.parametrize("stop", ["pause_job", "unschedule_job"])
@pytest.mark.parametrize("waiting", ["occurrence", "retry"])
def test_runs_that_have_not_started_are_withdrawn(schedule, relay, rig, stepper, stop, waiting):
    job = schedule(max_retries=3)
    if waiting == "retry":
        stepper.work(60, "error")
    stepper.fire(60)
    (run,) = relay.list_runs()
    getattr(relay, stop)("job")
    assert relay.list_runs() == []
    assert [each.outcome for each in rig.log(job) if each.run_id == run.id][-1] == "cancelled"
    assert stepper.work(600) == []


@pytest.mark.parametrize("stop", ["pause_job", "unschedule_job"])
def test_a_running_run_finishes_but_is_not_retried(schedule, relay, rig, stepper, stop):
    job = schedule(max_retries=3)
    (run,) = stepper.start(60)
    assert relay.get_job("job").state == "running"
    getattr(relay, stop)("job")
    stepper.finish(run, "error")
    assert rig.outcomes(job)[-1] == "error"
    assert stepper.work(600) == []


def test_withdrawing_a_job_frees_its_name(schedule, relay, rig):
    first = schedule()
    gone = relay.unschedule_job(" Job")
    (entry,) = rig.log(first)
    assert (gone.channel, gone.outcome, gone.log_id) == ("work", "cancelled", entry.id)
    assert entry.outcome == "cancelled"
    assert relay.get_job("job") is None

    second = schedule()
    assert second != first
    assert relay.cancel(first).outcome == "skipped"
    assert relay.cancel(second).outcome == "cancelled"
    for nothing in ("'job'", "''", "NULL"):
        assert rig.rows(f"SELECT * FROM pgrelay.unschedule_job({nothing})") == [
            (None, "skipped", None)
        ]


@pytest.mark.parametrize("paused", [False, True])
def test_nothing_starts_at_expiry_which_is_logged_once(schedule, relay, rig, stepper, paused):
    job = schedule(expire_at=at(120))
    stepper.work(60)
    if paused:
        relay.pause_job("job")
    assert stepper.work(120) + stepper.work(180) == []
    assert rig.outcomes(job) == ["ok", "expired"]
    assert relay.list_scheduled_jobs() == []


def test_at_expiry_running_work_finishes_and_waiting_work_does_not_start(
    schedule, relay, rig, stepper
):
    job = schedule(expire_at=at(100))
    (run,) = stepper.start(60)
    relay.run_job_now("job")
    stepper.fire(100)
    stepper.finish(run)
    assert stepper.work() == []
    assert sorted(rig.outcomes(job)) == ["cancelled", "expired", "ok"]


def test_one_shots_wait_expire_and_can_be_withdrawn(relay, rig, stepper):
    for submit in (
        lambda **when: relay.run_sql("SELECT 1", **when),
        lambda **when: relay.notify("work", "SELECT 1", **when),
    ):
        stepper.set(0)
        runs = submit(run_at=at(10))
        expires = submit(run_at=at(20), expire_at=at(30))
        withdrawn = submit(run_at=at(10))
        assert relay.list_scheduled_jobs() == []
        assert relay.cancel(withdrawn).log_id == rig.ended(withdrawn).id
        assert stepper.work(9.9) == []
        (run,) = stepper.start(10)
        assert relay.cancel(runs).outcome == "skipped"
        stepper.finish(run)
        assert stepper.work(30) == []
        entries = map(rig.ended, (runs, expires, withdrawn))
        assert [(each.outcome, each.payload) for each in entries] == [
            ("ok", None),
            ("expired", "SELECT 1"),
            ("cancelled", "SELECT 1"),
        ]


@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_the_row_that_ends_a_job_names_the_first_occurrence_left_unfired(
    schedule, relay, rig, stepper, ending
):
    job = schedule(expire_at=at(200))
    stepper.work(60)
    stepper.set(300)
    if ending == "cancelled":
        relay.cancel(job)
    assert stepper.work() == []
    assert [(each.outcome, each.scheduled_at) for each in rig.log(job)][1:] == [(ending, at(120))]


def test_keep_pause_leaves_a_paused_job_paused(schedule, relay, rig, stepper):
    again = "SELECT pgrelay.schedule_job('job', %s, 'new', 'work', p_keep_pause := true)"
    rig.rows(again, MINUTELY)
    assert times(stepper.work(60)) == [60]
    relay.pause_job("job")
    stepper.set(200)
    rig.rows(again, "*/2 * * * *")
    assert (relay.get_job("job").state, stepper.work(400)) == ("paused", [])
    relay.resume_job("job")
    assert times(stepper.work(480)) == [480]
    assert [each.outcome for each in relay.job_history("job")] == ["ok", "ok"]

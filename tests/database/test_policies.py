"""Overlap, missed occurrences, retries, jitter and failure events."""

import json
from datetime import datetime

import pytest

from tests.database.rig import at
from tests.database.stepper import times

ENDS = "first", "last"


@pytest.fixture
def schedule(relay, stepper):
    def schedule(spec="* * * * *", **options):
        return relay.schedule_job("job", spec, channel="work", **options)

    return schedule


def missed(rig, job):
    """Each dropped range: its count, first and last."""
    return [
        (entry.result["count"], *(datetime.fromisoformat(entry.result[end]) for end in ENDS))
        for entry in rig.log(job)
        if entry.outcome == "missed"
    ]


def test_overlap_waits_by_default_and_then_runs_the_newest(schedule, rig, stepper):
    job = schedule()
    (slow,) = stepper.start(60)
    assert stepper.start(120) + stepper.start(180) + stepper.start(250) == []
    stepper.finish(slow)
    assert times(stepper.work()) == [240]
    assert missed(rig, job) == [(2, at(120), at(180))]


@pytest.mark.parametrize("earlier", ["scheduled", "manual", "retrying"])
def test_overlap_skip_logs_each_occurrence_that_meets_an_earlier_run(
    schedule, relay, rig, stepper, earlier
):
    job = schedule(overlap="skip", max_retries=1)
    if earlier == "manual":
        relay.run_job_now("job")
    (run,) = stepper.start(1 if earlier == "manual" else 119.5)
    if earlier == "retrying":
        stepper.finish(run, "error")
    assert stepper.start(120) == []
    assert times(each for each in rig.log(job) if each.outcome == "overlap_skipped") == [120]


def test_overlap_parallel_starts_beside_an_earlier_run(schedule, relay, stepper):
    schedule(overlap="parallel")
    relay.run_job_now("job")
    assert times(stepper.start(1) + stepper.start(60) + stepper.start(120)) == [0, 60, 120]


@pytest.mark.parametrize("overlap", ["wait", "skip"])
def test_a_manual_run_waits_its_turn(schedule, relay, stepper, overlap):
    schedule(overlap=overlap)
    (slow,) = stepper.start(60)
    manual = relay.run_job_now("job")
    assert stepper.start(61) == []
    stepper.finish(slow)
    assert [run.id for run in stepper.work()] == [manual]


@pytest.mark.parametrize("outage", ["no processor", "channel disabled"])
@pytest.mark.parametrize(
    ("policy", "late", "hours", "dropped"),
    [
        (None, 61, [3], [(2, at(3600), at(7200))]),
        ("skip", 59, [3], [(2, at(3600), at(7200))]),
        ("skip", 61, [], [(3, at(3600), at(10800))]),
        ("all", 61, [1, 2, 3], []),
    ],
)
def test_missed_applies_when_the_job_can_next_start(
    schedule, relay, rig, stepper, outage, policy, late, hours, dropped
):
    job = schedule("@hourly", missed=policy)
    if outage == "channel disabled":
        relay.disable("work")
        assert stepper.work(3600) + stepper.work(7200) == []
        assert (relay.list_runs(), relay.get_job("job").state) == ([], "channel disabled")
        relay.enable("work")
    assert times(stepper.work(10800 + late)) == [hour * 3600 for hour in hours]
    assert missed(rig, job) == dropped
    assert relay.get_job("job").next_run_at == at(14400)


def test_missed_all_runs_the_newest_thousand_of_a_year(schedule, rig, stepper):
    job = schedule("* * * * * *", missed="all")
    year = 365 * 86400
    for expected in (year - 999, year - 998):
        (run,) = stepper.start(year)
        assert times([run]) == [expected]
        stepper.finish(run)
    assert missed(rig, job) == [(year - 1000, at(1), at(year - 1000))]


def test_missed_skip_drops_a_run_that_waited_too_long_for_a_worker(schedule, rig, stepper):
    job = schedule("@hourly", missed="skip")
    stepper.fire(3600)
    assert stepper.work(3661) == []
    assert missed(rig, job) == [(1, at(3600), at(3600))]


@pytest.mark.parametrize("overlap", ["wait", "skip", "parallel"])
def test_a_job_has_at_most_one_unstarted_run(schedule, relay, rig, stepper, overlap):
    job = schedule(overlap=overlap)
    for minute in (1, 2, 3):
        stepper.fire(minute * 60)
        assert times(relay.list_runs()) == [minute * 60]
    assert missed(rig, job) == [(1, at(60), at(60)), (1, at(120), at(120))]


def test_retries_back_off_and_keep_their_run(schedule, relay, rig, stepper):
    job = schedule("@hourly", max_retries=3, on_failure="other", missed="skip")
    (first,) = stepper.work(3659, "error")
    assert relay.get_job("job").state == "retrying"
    for attempt, due in enumerate((3660, 3662, 3666), start=2):
        assert stepper.work(due - 0.01) == []
        assert relay.list_runs(channel="other") == []
        (run,) = stepper.start(due)
        assert (run.id, run.attempt, run.scheduled_at) == (first.id, attempt, at(3600))
        stepper.finish(run, "error", error="No luck.", sqlstate="P0001")

    (event,) = stepper.work(7000)
    assert json.loads(event.payload) == {
        "job": "job",
        "job_id": job,
        "channel": "work",
        "run_id": first.id,
        "scheduled_at": at(3600).isoformat(),
        "attempt": 4,
        "outcome": "error",
        "error": "No luck.",
        "sqlstate": "P0001",
    }
    assert rig.outcomes(job) == ["error"] * 4
    after = relay.get_job("job")
    assert (after.run_count, after.success_count, after.last_outcome) == (1, 0, "error")


def test_a_retry_that_succeeds_raises_no_failure_event(schedule, rig, stepper):
    job = schedule(max_retries=1, on_failure="other")
    stepper.work(60, "error")
    assert [run.job for run in stepper.work(61)] == ["job"]
    assert rig.outcomes(job) == ["error", "ok"]


def test_a_failure_event_that_fails_raises_none(schedule, stepper):
    schedule(on_failure="work")
    assert [run.job for run in stepper.work(60, "error")] == ["job", None]


def test_retries_and_timeouts_default_to_the_channel(relay, rig, stepper):
    relay.update("work", max_retries=1, timeout_seconds=9)
    relay.update("pg_relay_adhoc", max_retries=1)
    relay.update("other", timeout_seconds=0)

    def job(name, channel, **options):
        return relay.schedule_job(
            name, "@daily", "SELECT 1", channel, first_run_at=at(0), **options
        )

    expected = {  # Attempts, and the timeout of each.
        job("inherits", "work"): [9, 9],
        job("overrides", "work", max_retries=0, timeout_seconds=5): [5],
        job("unlimited", "other"): [None],
        job("inline", "pg_relay_adhoc"): [300, 300],
        job("detached", "pg_relay_adhoc", detached=True): [None],
        job("guarded", "pg_relay_adhoc", detached=True, timeout_seconds=43200): [43200],
        relay.run_sql("SELECT 1"): [300],
        relay.notify("work"): [9, 9],
    }
    found = {}
    for second in (0, 100, 200):
        for run in stepper.work(second, "error"):
            found.setdefault(run.job_id or run.id, []).append(run.timeout_seconds)
    assert found == expected


def test_jitter_is_stable_spreads_a_crowd_and_is_not_lateness(relay, rig, stepper):
    def register():
        for number in range(20):
            relay.schedule_job(f"job {number}", "@hourly", channel="work", jitter_seconds=100)

    def delays(hour):
        for second in range(0, 101, 25):
            stepper.work(hour * 3600 + second)
        entries = rig.rows("SELECT * FROM pgrelay.log WHERE scheduled_at = %s", at(hour * 3600))
        assert all(0 <= (e.started_at - e.due_at).total_seconds() < 25 for e in entries)
        return {e.job: (e.due_at - e.scheduled_at).total_seconds() for e in entries}

    register()
    first = delays(1)
    assert len(first) == 20
    assert {delay // 25 for delay in first.values()} == {0, 1, 2, 3}
    register()
    assert delays(2) == first


def test_jitter_does_not_make_a_run_too_late_for_missed_skip(schedule, rig, stepper):
    job = schedule("@daily", missed="skip", jitter_seconds=80000)
    stepper.fire(1)
    due = (rig.value("SELECT due_at FROM pgrelay.queue") - at(0)).total_seconds()
    assert due > 86400 + 60
    assert stepper.work(due - 0.001) == []
    assert times(stepper.work(due + 59)) == [86400]
    assert rig.outcomes(job) == ["ok"]


def test_a_serial_channel_starts_one_run_at_a_time(relay, stepper):
    relay.update("pg_relay_adhoc", concurrency_mode="channel")
    relay.run_sql("SELECT 1")
    relay.run_sql("SELECT 2", detached=True)
    relay.schedule_job("job", "@daily", "SELECT 3", first_run_at=at(0))
    for _ in range(3):
        (run,) = stepper.start()
        stepper.finish(run)
    assert stepper.start() == []

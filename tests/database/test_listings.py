"""The functions that list jobs, runs and history."""

import pytest

from tests.database.rig import at
from tests.database.stepper import times

STATES = {
    "Broken": "scheduled",
    "busy": "running",
    "Flaky": "retrying",
    "new": "awaiting processor",
    "off": "channel disabled",
    "Resting": "paused",
}


@pytest.fixture
def jobs(relay, stepper):
    """One job in each state."""

    def schedule(name, channel="work", **options):
        relay.schedule_job(name, "@daily", channel=channel, **options)

    schedule("Broken", first_run_at=at(0), source="deploy")
    schedule("Flaky", first_run_at=at(0), max_retries=1)
    stepper.work(outcome="error")
    schedule("busy", first_run_at=at(0))
    stepper.start()
    schedule("off", "other")
    relay.disable("other")
    schedule("Resting")
    relay.pause_job("resting")
    schedule("new")


def test_jobs_are_listed_by_name_and_can_be_filtered_and_paged(relay, jobs):
    def names(**filters):
        return [job.name for job in relay.list_scheduled_jobs(**filters)]

    listed = relay.list_scheduled_jobs()
    assert [(job.name, job.state) for job in listed] == list(STATES.items())
    assert len({job.system_id for job in listed}) == 1
    assert relay.get_job("BROKEN") == listed[0]
    for name, state in STATES.items():
        assert names(state=state.upper()) == [name]
    assert names(search="B") == ["Broken", "busy"]
    assert names(search="%") == []
    assert names(channel="OTHER") == ["off"]
    assert names(source="deploy") == ["Broken"]
    assert names(failing=True) == ["Broken", "Flaky"]
    assert names(failing=False) == ["busy", "new", "off", "Resting"]
    assert names(after="BUSY", limit=2) == names(before="off", limit=2) == ["Flaky", "new"]
    counts = relay.count_jobs()
    assert (counts.total, counts.running, counts.failing, counts.paused) == (6, 1, 2, 1)


def test_runs_are_listed_running_first_and_channels_count_them(relay, jobs):
    event = relay.notify("work", run_at=at(-5))
    assert [(run.job, run.state, run.attempt) for run in relay.list_runs()] == [
        ("busy", "running", 1),
        (None, "waiting", 1),
        ("Flaky", "retrying", 2),
    ]
    assert relay.list_runs()[1].id == event
    assert [run.job for run in relay.list_runs(job="flaky")] == ["Flaky"]
    assert relay.list_runs(job="nothing") == relay.list_runs(channel="other") == []
    assert len(relay.list_runs(limit=1)) == 1
    (work,) = (each for each in relay.list_channels() if each.name == "work")
    assert (work.processors, work.running, work.backlog, work.oldest_due_at) == (1, 1, 1, at(-5))
    assert [each.running for each in relay.list_processors()] == [1]


def test_history_is_newest_first_and_can_be_filtered_and_paged(relay, stepper):
    ids = [relay.schedule_job(name, "* * * * *", channel=name) for name in ("work", "other")]
    for minute, outcome in enumerate(["ok", "error", "ok"], start=1):
        stepper.work(minute * 60, outcome)
    page = relay.job_history("WORK", 2)
    assert times(page) == [180, 120]
    assert times(relay.job_history("work", before=page[-1].id)) == [60]
    assert times(relay.list_log(channel="other", outcome="Error")) == [120]
    assert relay.list_log(ids[0], limit=2) == page
    assert times(relay.list_log()) == [180, 180, 120, 120, 60, 60]
    assert [(each.queue_id, each.scheduled_at) for each in relay.recent_runs(ids, 1)] == [
        (job, at(180)) for job in ids
    ]

"""status() names what is wrong, and nothing else."""

from tests.database.rig import at


def problems(relay):
    return {check.name: check.detail for check in relay.status() if not check.ok}


def test_a_processor_whose_loop_is_stuck_is_not_alive(relay, stepper):
    stepper.survey()
    assert problems(relay) == {}
    stepper.set(11)  # It may be resting.
    assert problems(relay) == {}
    stepper.set(13)
    assert problems(relay) == {
        "processors": "No Processor is alive. Start one with `relay-pg run`."
    }
    assert [each.alive for each in relay.list_processors()] == [False]


def test_a_processor_whose_session_has_ended_is_not_taken_for_resting(relay, stepper, wait_until):
    stepper.survey()
    stepper.close()
    stepper.set(4)
    assert problems(relay) == {}
    stepper.set(6)
    wait_until(lambda: "processors" in problems(relay), "its backend to end")


def test_overdue_jobs_are_named_whether_or_not_they_fired(relay, stepper):
    for name in ("late", "paused", "off"):
        relay.schedule_job(name, "@hourly", channel="other" if name == "off" else "work")
    stepper.fire(1)
    relay.pause_job("paused")
    relay.disable("other")
    stepper.set(3629)
    stepper.survey()
    assert problems(relay) == {}
    stepper.set(3631)
    for progress in (stepper.survey, stepper.fire):
        progress()
        assert problems(relay) == {"overdue": "Due for over 30 seconds and not started: late."}
    stepper.work()
    assert problems(relay) == {}


def test_waiting_for_its_own_run_is_not_overdue(relay, stepper):
    relay.schedule_job("slow", "* * * * *", channel="work")
    stepper.start(60)
    relay.run_job_now("slow")
    stepper.fire(200)
    assert problems(relay) == {}


def test_channels_and_nodes_that_nobody_serves_are_named_if_they_have_work(relay, stepper):
    relay.register("idle")
    relay.register("python")
    relay.register("far", "SELECT 1", node="eu")
    relay.schedule_job("job", "@daily", channel="python")
    relay.notify("far")
    stepper.fire()
    (detail,) = problems(relay).values()
    assert "these channels: far (node eu), python." in detail


def test_a_job_is_failing_until_it_succeeds(relay, stepper):
    relay.schedule_job("flaky", "* * * * *", channel="work")
    stepper.work(60, "error")
    assert "The last run failed: flaky." in problems(relay)["failing"]
    stepper.work(120)
    assert problems(relay) == {}


def test_a_job_that_keeps_retrying_is_failing(relay, stepper):
    relay.schedule_job("flaky", "@daily", channel="work", first_run_at=at(0), max_retries=100)
    stepper.work(0, "error")
    assert "flaky" in problems(relay)["failing"]
    assert [job.name for job in relay.list_scheduled_jobs(failing=True)] == ["flaky"]


def test_a_run_that_ignores_its_timeout_is_stuck(relay, stepper):
    relay.schedule_job("deaf", "@daily", channel="work", first_run_at=at(0), timeout_seconds=10)
    stepper.start()
    stepper.fire(10)
    assert problems(relay) == {}
    stepper.fire(16)
    assert "deaf" in problems(relay)["stuck"]


def test_a_long_list_of_culprits_is_cut_short(relay, stepper):
    for number in range(7):
        relay.schedule_job(f"100% {number}", "* * * * *", channel="work")
    stepper.work(60, "error")
    assert "and 2 more" in problems(relay)["failing"]


def test_a_draining_processor_claims_nothing(relay, stepper):
    relay.notify("work")
    stepper.state = "draining"
    assert stepper.claim() == []
    assert "processors" in problems(relay)


def test_a_job_whose_every_time_is_in_a_gap_is_named(relay, stepper):
    relay.schedule_job("gap", "* 2 * mar sun#2", channel="work", timezone="America/New_York")
    stepper.fire(1)
    assert problems(relay) == {
        "never": "No occurrence is left in the job's time zone: gap. Change the schedule."
    }

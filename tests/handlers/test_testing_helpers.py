"""`relay_pg.testing`."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from relay_pg import NotFoundError, Relay, StateError
from relay_pg.testing import drain, make_run, run_job

NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)


def test_make_run():
    run = make_run({"to": "Zoë"}, attempt=2, job="digest")
    assert (run.payload, run.json()) == ('{"to": "Zoë"}', {"to": "Zoë"})
    assert (run.attempt, run.job, run.cancelled.is_set()) == (2, "digest", False)
    assert (make_run("text").payload, make_run().payload) == ("text", None)
    assert make_run().id != make_run().id


def test_drain_follows_work_that_work_sends(handle, handlers, database, relay):
    with Relay(database.dsn()) as sender:

        def countdown(run):
            if left := int(run.payload):
                sender.notify("work", str(left - 1))
            return left

        handle(countdown)
        relay.notify("work", "5")
        assert [entry.result for entry in drain(database.dsn(), handlers)] == [5, 4, 3, 2, 1, 0]
    assert drain(database.dsn(), handlers) == []
    assert relay.list_processors() == []


def test_drain_runs_every_lane_and_returns_every_row(handle, handlers, database, relay, db):
    db.execute("CREATE TABLE seen (what text)")
    handle(lambda run: None)
    relay.register("action", "INSERT INTO seen VALUES ($1)")
    sent = [
        *relay.notify_many("work", [None] * 450),
        relay.notify("action", "action"),
        relay.run_sql("INSERT INTO seen VALUES ('inline')"),
        relay.run_sql("INSERT INTO seen SELECT 'detached' FROM pg_sleep(0.2)", detached=True),
    ]

    entries = drain(database.dsn(), handlers)
    assert sorted(entry.run_id for entry in entries) == sent
    assert {entry.outcome for entry in entries} == {"ok"}
    assert sorted(db.execute("TABLE seen")) == [("action",), ("detached",), ("inline",)]


def test_drain_leaves_what_is_not_due_or_not_its_own(database, relay):
    relay.register("elsewhere")
    relay.register("on_node", "SELECT $1", node="east")
    relay.notify("elsewhere")
    on_node = relay.notify("on_node")
    relay.run_sql("SELECT 1", run_at=datetime.now(UTC) + timedelta(hours=1))
    relay.schedule_job("due", "1 second", "SELECT 1", first_run_at=NEW_YEAR)

    assert drain(database.dsn()) == []
    assert [entry.run_id for entry in drain(database.dsn(), node="east")] == [on_node]


def test_run_job_returns_its_own_row(handle, handlers, database, relay):
    handle(lambda run: run.scheduled_at.isoformat())
    relay.schedule_job("digest", "0 3 * * *", None, "work")
    relay.pause_job("digest")
    relay.notify("work")

    entry = run_job(database.dsn(), "digest", handlers, scheduled_at=NEW_YEAR)
    assert (entry.job, entry.outcome, entry.result) == ("digest", "ok", NEW_YEAR.isoformat())


def test_run_job_reports_a_failure_and_leaves_no_retry(database, relay):
    relay.schedule_job("broken", "@daily", "SELECT 1 / 0", max_retries=5)
    for _ in range(2):
        entry = run_job(database.dsn("postgres"), "broken")
        assert (entry.outcome, entry.sqlstate, entry.attempt) == ("error", "22012", 1)
    assert relay.list_runs() == []


def test_run_job_says_why_it_did_not_run(database, relay):
    relay.register("work")
    relay.schedule_job("digest", "@daily", None, "work")
    with pytest.raises(StateError, match="Pass the handlers"):
        run_job(database.dsn(), "digest")
    assert relay.list_runs() == []
    with pytest.raises(NotFoundError):
        run_job(database.dsn(), "nothing")


def test_drain_works_inside_an_async_test(handle, handlers, database, relay):
    async def test():
        return drain(database.dsn(), handlers)

    handle(lambda run: "done")
    relay.notify("work")
    assert [entry.result for entry in asyncio.run(test())] == ["done"]

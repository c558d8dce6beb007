"""Deadlines, stopping, concurrency, and which Processor gets a run."""

import asyncio
import sys
import threading
from contextlib import ExitStack

import pytest

from relay_pg import ConnectionFailedError, PermissionDeniedError, Processor, StateError
from tests.support import wait_until


class Gate:
    """A handler for channel `work` whose runs wait until the gate opens or they are cancelled."""

    def __init__(self):
        self.open = threading.Event()
        self.inside, self.left = [], []

    def blocking(self, run):
        self.inside.append(run.id)
        while not (self.open.is_set() or run.cancelled.wait(0.01)):
            pass
        self.left.append(run.id)

    async def awaiting(self, run):
        self.inside.append(run.id)
        try:
            while not self.open.is_set():
                await asyncio.sleep(0.01)
        finally:
            await asyncio.sleep(0.02)  # Clean-up may await.
            self.left.append(run.id)

    def wait_for(self, count):
        wait_until(lambda: len(self.inside) >= count, f"{count} runs to start")


@pytest.fixture(params=["blocking", "awaiting"])
def gated(request, handlers, relay):
    gate = Gate()

    def add(concurrency=None, **settings):
        relay.register("work", **settings)
        handlers.channel("work", concurrency=concurrency)(getattr(gate, request.param))
        return gate

    yield add
    gate.open.set()


def test_timeout_interrupts_and_is_retried(gated, serve, relay, logged):
    gate = gated(timeout_seconds=1, max_retries=1)
    serve()
    event = relay.notify("work")

    first = logged(event)[0]
    assert (first.outcome, first.error) == ("error", "Timed out after 1 s.")
    assert gate.left[0] == event
    gate.open.set()
    assert logged(event, 2)[1].outcome == "ok"


def test_stop_run_interrupts_only_that_run(gated, serve, relay, logged):
    gate = gated(max_retries=3)
    serve()
    stopped, spared = relay.notify_many("work", [None, None])
    gate.wait_for(2)

    assert relay.stop_run(stopped) == "stopping"
    assert logged(stopped)[0].outcome == "cancelled"
    assert gate.left == [stopped]
    assert [run.id for run in relay.list_runs()] == [spared]
    gate.open.set()
    assert logged(spared)[0].outcome == "ok"


def test_sync_handler_past_its_deadline_keeps_the_overlap_guard(handlers, serve, relay, logged):
    release, runs = threading.Event(), []
    relay.register("work")
    handlers.channel("work")(lambda run: runs.append(run) or release.wait(60))
    job = relay.schedule_job("deaf", "@yearly", None, "work", timeout_seconds=1)
    first, _ = relay.run_job_now("deaf"), relay.run_job_now("deaf")
    serve()

    wait_until(lambda: runs and runs[0].cancelled.is_set(), "the deadline")
    logged(relay.run_sql("SELECT 1"))
    assert [run.id for run in runs] == [first]
    release.set()
    assert [entry.outcome for entry in logged(job, 2)] == ["error", "ok"]


@pytest.mark.parametrize("concurrency", [1, 12])
def test_concurrency_is_a_limit_beside_the_workers(concurrency, gated, serve, relay, logged):
    gate = gated(concurrency)
    relay.notify_many("work", [None] * 20)
    serve(workers=2)

    gate.wait_for(concurrency)
    assert logged(relay.run_sql("SELECT 1"))[0].outcome == "ok"
    assert len(gate.inside) == concurrency
    gate.open.set()
    assert {entry.outcome for entry in logged(count=21)} == {"ok"}
    assert len(gate.inside) == len(set(gate.inside)) == 20


def test_serial_channel_runs_one_at_a_time_over_the_fleet(handle, serve, relay, logged):
    alone = threading.Lock()

    def work(run):
        assert alone.acquire(blocking=False)
        run.cancelled.wait(0.005)
        alone.release()

    handle(work, concurrency_mode="channel")
    serve(), serve()
    relay.notify_many("work", [None] * 30)
    assert {entry.outcome for entry in logged(count=30)} == {"ok"}


def test_jobs_and_events_share_one_handler(handle, serve, relay, logged):
    seen = []
    handle(lambda run: seen.append(run.id))
    relay.schedule_jobs({"name": f"j{n}", "schedule": "@yearly", "channel": "work"} for n in "abc")
    serve(), serve()
    sent = relay.notify_many("work", [None] * 1000) + [relay.run_job_now(f"j{n}") for n in "abc"]
    logged(count=len(sent))
    assert sorted(seen) == sent


def test_only_a_processor_with_the_handler_claims(handle, serve, relay, logged):
    handle(lambda run: None)
    serve(handlers=None)
    event = relay.notify("work")
    logged(relay.run_sql("SELECT 1"))
    assert [(run.id, run.state) for run in relay.list_runs()] == [(event, "waiting")]
    assert [check.name for check in relay.status() if not check.ok] == ["unserved"]

    equipped = serve()
    assert logged(event)[0].processor == equipped.id


def test_leaving_the_block_lets_running_work_finish(gated, handlers, database, relay, logged):
    gate = gated()
    before = set(threading.enumerate())
    with Processor(database.dsn("pgrelay"), handlers=handlers) as processor:
        event = relay.notify("work")
        gate.wait_for(1)
        assert processor.healthy
        threading.Timer(0.3, gate.open.set).start()

    assert [entry.outcome for entry in relay.list_log(event)] == ["ok"]
    assert not processor.healthy
    assert relay.list_processors() == []
    wait_until(lambda: set(threading.enumerate()) <= before, "its threads to end")
    with pytest.raises(StateError, match="only once"):
        processor.start()


def test_cancelling_hands_the_run_to_the_next_processor(gated, serve, relay, logged):
    gate = gated()
    first = serve()
    event = relay.notify("work")
    gate.wait_for(1)
    first.stop(cancel=True)
    assert first.wait(30)

    gate.open.set()
    serve()
    assert [(e.outcome, e.attempt) for e in logged(event, 2)] == [("cancelled", 1), ("ok", 2)]


def test_entering_the_block_raises_if_it_cannot_start(database):
    with pytest.raises(PermissionDeniedError, match="role pgrelay"), Processor(database.dsn()):
        pass
    with pytest.raises(ConnectionFailedError), Processor(database.dsn("nobody")):
        pass


def test_default_dsn_is_the_clients(database, relay, monkeypatch):
    monkeypatch.setenv("RELAY_PG_DSN", database.dsn("pgrelay"))
    with Processor() as processor:
        assert [each.id for each in relay.list_processors()] == [processor.id]


def test_it_is_healthy_from_its_start(database, db):
    processor = Processor(database.dsn("pgrelay"))
    assert not processor.healthy
    with ExitStack() as stack, db.transaction():
        db.execute("LOCK pgrelay.discard")  # Holds up its first survey.
        assert stack.enter_context(processor).healthy


def test_faulty_on_finish_loses_no_run(handle, serve, relay, logged, caplog):
    handle(lambda run: None)
    processor = serve(on_finish=lambda batch: 1 / 0)
    for _ in range(20):
        relay.notify_many("work", [None] * 5)
    logged(count=100)
    processor.stop()
    assert processor.wait(20)
    assert "on_finish" in caplog.text


def test_exit_in_a_subtask_does_not_end_the_event_loop(handlers, serve, relay, logged):
    async def leave():
        sys.exit(1)

    @handlers.channel("work")
    async def work(run):
        if run.payload == "leave":
            await asyncio.create_task(leave())

    relay.register("work")
    serve()
    assert logged(relay.notify("work", "leave"))[0].outcome == "error"
    assert logged(relay.notify("work"))[0].outcome == "ok"


def quarantined(db, channel):
    with db.transaction():
        (run_id,) = db.execute("SELECT pgrelay.notify(%s)", [channel]).fetchone()
        db.execute("UPDATE pgrelay.run SET track = 'quarantine' WHERE id = %s", [run_id])
    return run_id


@pytest.mark.parametrize("kind", ["blocking", "awaiting"])
def test_a_quarantined_run_keeps_to_the_concurrency_and_holds_up_no_other_channel(
    kind, db, handlers, serve, relay, logged
):
    work, other = Gate(), Gate()
    for name, gate in (("work", work), ("other", other)):
        relay.register(name)
        handlers.channel(name, concurrency=1)(getattr(gate, kind))
    serve()
    first = relay.notify("work")
    wait_until(lambda: work.inside, "the first run")
    suspect = quarantined(db, "work")
    db.execute("NOTIFY pgrelay")
    since = db.execute("SELECT now() + interval '1 second'").fetchone()[0]
    wait_until(lambda: relay.list_processors()[0].heartbeat_at > since, "it to see the suspect")
    quarantined(db, "other")
    wait_until(lambda: other.inside, "the other channel to take the quarantine")
    assert work.inside == [first]

    work.open.set()
    for _ in range(2):
        logged(relay.notify("work"))
    other.open.set()
    logged(suspect)

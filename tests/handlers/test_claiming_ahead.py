"""Quick async runs are claimed ahead of a free place, and must not suffer for it."""

import asyncio
import contextvars
import statistics
import threading
from itertools import pairwise

import pytest

from relay_pg.processor.lanes.lookahead import Lookahead
from tests.support import wait_until


@pytest.fixture(autouse=True)
def channel(relay):
    relay.register("work")


@pytest.mark.parametrize("concurrency", [1, 7])
def test_quick_runs_keep_their_limit_and_are_settled_together(
    concurrency, handlers, serve, relay, logged
):
    inside, crowds, sent, order, batches = set(), set(), [], [], []

    @handlers.channel("work", concurrency=concurrency)
    async def work(run):
        inside.add(run.id)
        order.append(run.id)
        await asyncio.sleep(0)
        crowds.add(len(inside))
        inside.remove(run.id)

    def flood():
        """One may not do: a stall of the machine pauses the lookahead."""
        sent.extend(relay.notify_many("work", [None] * 500))
        wait_until(lambda: sum(batches) == len(sent), "the flood to drain")
        return concurrency == 1 or max(batches) > 2 * concurrency

    serve(on_finish=lambda batch: batches.append(len(batch)))
    wait_until(flood, "runs to be claimed ahead")

    assert {(entry.outcome, entry.attempt) for entry in logged(count=len(sent))} == {("ok", 1)}
    assert max(crowds) == concurrency
    assert (order if concurrency == 1 else sorted(order)) == sent


@pytest.mark.parametrize("how", ["awaits", "blocks"])
def test_runs_behind_slow_ones_are_handed_back(how, db, handlers, serve, relay, logged):
    entered, release, seen = threading.Event(), threading.Event(), []

    @handlers.channel("work", concurrency=2)
    async def work(run):
        seen.append(run.id)
        if run.payload == "slow":
            entered.set()
            if how == "blocks":
                release.wait(60)
            await asyncio.to_thread(release.wait, 60)

    sent = relay.notify_many("work", [None] * 300 + ["slow"] * 300)
    serve()
    assert entered.wait(30)
    waiting = "SELECT count(*) FROM pgrelay.run WHERE token IS NULL AND payload = 'slow'"
    wait_until(lambda: db.execute(waiting).fetchone()[0] >= 298, "the rest to be handed back")

    release.set()
    assert {(entry.outcome, entry.attempt) for entry in logged(count=600)} == {("ok", 1)}
    assert sorted(seen) == sent


@pytest.mark.parametrize(("track", "crashes"), [("single", 1), ("quarantine", 2)])
def test_rescued_runs_do_not_wait_behind_a_flood(track, crashes, db, handlers, serve, relay):
    order = []

    @handlers.channel("work", concurrency=4)
    async def work(run):
        order.append(run.payload)
        await asyncio.sleep(0.001)

    relay.notify_many("work", ["rescued"] * 100)
    db.execute("UPDATE pgrelay.run SET track = %s::pgrelay.track, crashes = %s", [track, crashes])
    relay.notify_many("work", ["flood"] * 12_000)
    serve()
    wait_until(lambda: order.count("rescued") == 100, "the rescued runs")
    turns = [n for n, payload in enumerate(order) if payload == "rescued"]
    assert statistics.median(later - earlier for earlier, later in pairwise(turns)) < 12


def test_a_stopping_processor_starts_nothing_that_it_claimed_ahead(handlers, serve, relay):
    seen = []

    @handlers.channel("work", concurrency=2)
    async def work(run):
        seen.append(run.id)
        if run.payload == "stop":
            processor.stop()

    processor = serve()
    sent = relay.notify_many("work", [None] * 300 + ["stop"] + [None] * 300)

    assert processor.wait(30)
    assert sent[300] in seen[-2:]
    left = relay.list_runs(limit=None)
    assert {(run.state, run.attempt) for run in left} == {("waiting", 1)}
    assert sorted(seen + [run.id for run in left]) == sent


def test_a_run_does_not_see_the_context_variables_of_the_one_before(handlers, serve, relay, logged):
    tenant, seen = contextvars.ContextVar("tenant", default=None), set()

    @handlers.channel("work", concurrency=2)
    async def work(run):
        seen.add(tenant.get())
        tenant.set(run.id)

    relay.notify_many("work", [None] * 300)
    serve()
    logged(count=300)
    assert seen == {None}


def test_nothing_is_claimed_ahead_while_claims_are_slow(admin, handlers, serve, relay, logged):
    admin.execute("""
        CREATE TABLE public.claimed (id bigint);
        CREATE FUNCTION public.dawdle() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
        BEGIN
            INSERT INTO public.claimed SELECT id FROM changed WHERE token IS NOT NULL;
            PERFORM pg_sleep(0.11) WHERE FOUND;
            RETURN NULL;
        END $$;
        CREATE TRIGGER dawdle AFTER UPDATE ON pgrelay.run REFERENCING NEW TABLE AS changed
        EXECUTE FUNCTION public.dawdle();
    """)

    @handlers.channel("work")
    async def work(run):
        pass

    relay.notify_many("work", [None] * 600)
    serve()
    logged(count=600)
    assert admin.execute("SELECT count(*) FROM public.claimed").fetchone() == (600,)


def test_the_lookahead_remembers_slow_runs_and_can_be_paused():
    ahead = Lookahead()
    assert ahead.runs == 0
    ahead.record(100, 0.001)
    assert ahead.runs == 2000
    ahead.record(1, 0.2)
    ahead.record(100, 0.001)
    assert 0 < ahead.runs < 50
    ahead.pause()
    assert ahead.runs == 0

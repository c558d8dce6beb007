"""What a handler gets, and what becomes of what it returns or raises."""

import asyncio
import functools
import sys
import threading
from datetime import UTC, datetime
from decimal import Decimal

import psycopg
import pytest

from relay_pg import Handlers, InvalidInputError
from tests.support import wait_until

LONG_AGO = datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC)


def test_event_reaches_its_handler(handle, serve, relay, logged):
    runs = []
    handle(lambda run: runs.append(run) or {"sent": run.json()["to"]})
    serve()
    event = relay.notify("Work", {"to": "Zoë"})

    (entry,) = logged(event)
    assert (entry.outcome, entry.result, entry.error) == ("ok", {"sent": "Zoë"}, None)
    (run,) = runs
    assert (run.id, run.channel, run.attempt, run.job) == (event, "work", 1, None)
    assert (run.metadata, run.timeout_seconds, run.manual) == ({}, 300, False)


def test_occurrence_carries_its_job(handle, serve, relay, logged):
    runs = []
    handle(runs.append)
    options = {"metadata": {"tenant": 7}, "schema_version": 2, "timeout_seconds": 40}
    job = relay.schedule_job("Digest", "@yearly", None, "work", first_run_at=LONG_AGO, **options)
    serve()

    assert [(entry.outcome, entry.result) for entry in logged(job)] == [("ok", None)]
    (run,) = runs
    assert (run.job, run.job_id, run.scheduled_at, run.json()) == ("Digest", job, LONG_AGO, None)
    assert {name: getattr(run, name) for name in options} == options


def test_failure_is_retried_under_the_same_id(handle, serve, relay, logged):
    seen = []

    def flaky(run):
        seen.append((run.id, run.attempt))
        return 1 / (run.attempt - 1)

    handle(flaky, max_retries=3)
    serve()
    event = relay.notify("work")

    failed, worked = logged(event, 2)
    assert seen == [(event, 1), (event, 2)]
    assert (failed.outcome, worked.outcome, worked.result) == ("error", "ok", 1)
    assert failed.error.startswith("ZeroDivisionError: division by zero\n\nTraceback")
    assert "in flaky\n    return 1 / (run.attempt - 1)" in failed.error
    assert "relay_pg/processor" not in failed.error


def test_last_failure_raises_the_on_failure_event(handle, handlers, serve, relay):
    alerts = []
    handle(lambda run: {}["tenant"])
    relay.register("alerts")
    handlers.channel("alerts")(lambda run: alerts.append(run.json()))
    relay.schedule_job("j", "@yearly", None, "work", first_run_at=LONG_AGO, on_failure="alerts")
    serve()

    (alert,) = wait_until(lambda: alerts, "the alert")
    assert alert["job"] == "j"
    assert alert["error"].startswith("KeyError: 'tenant'")


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError("no text")

    __repr__ = __str__


def throw(error):
    raise error


def test_odd_errors_fail_only_their_own_run(handle, serve, relay, logged):
    cases = {
        "SystemExit: 3": lambda: sys.exit(3),
        "KeyboardInterrupt": lambda: throw(KeyboardInterrupt()),
        "asyncio.exceptions.CancelledError": lambda: throw(asyncio.CancelledError()),
        "ValueError: a?b?": lambda: throw(ValueError("a\0b\ud800")),
        "ValueError: xxx": lambda: throw(ValueError("x" * 1_000_000)),
        "UnprintableError": lambda: throw(UnprintableError()),
        "ExceptionGroup: both": lambda: throw(ExceptionGroup("both", [OSError(), KeyError()])),
        "DivisionByZero": lambda: throw(psycopg.errors.DivisionByZero("no")),
    }
    handle(lambda run: cases.get(run.payload, dict)())
    relay.notify_many("work", [*cases, "fine"])
    serve()

    *failed, fine = sorted(logged(count=len(cases) + 1), key=lambda entry: entry.run_id)
    assert fine.outcome == "ok"
    for text, entry in zip(cases, failed, strict=True):
        assert entry.outcome == "error"
        assert text in entry.error.splitlines()[0]
        assert len(entry.error) <= 10_000
    assert failed[-1].sqlstate == "22012"


def test_results_that_json_cannot_hold_are_kept_as_text(handle, serve, relay, logged):
    loop = []
    loop.append(loop)
    cases = [
        (False, False),
        ("", ""),
        ((1, "é"), [1, "é"]),
        ({"at": LONG_AGO, "sum": Decimal("1.10")}, {"at": str(LONG_AGO), "sum": "1.10"}),
        (float("nan"), "nan"),
        ({"a": float("inf")}, "{'a': inf}"),
        ("a\0b", r"'a\x00b'"),
        ("\ud800", r"'\ud800'"),
        ({(1, 2): 3}, "{(1, 2): 3}"),
        (loop, "[[...]]"),
        (r"\u0000", r"\u0000"),
    ]
    handle(lambda run: cases[int(run.payload)][0])
    relay.notify_many("work", map(str, range(len(cases))))
    serve()

    entries = sorted(logged(count=len(cases)), key=lambda entry: entry.run_id)
    assert [(e.outcome, e.result) for e in entries] == [("ok", kept) for _, kept in cases]


@pytest.mark.parametrize(
    "make",
    [
        UnprintableError,
        lambda: functools.reduce(lambda inner, _: [inner], range(5000), []),
        lambda: 10**5000,
        lambda: "x" * 3_000_000,
    ],
    ids=["unprintable", "deep", "long number", "huge"],
)
def test_no_result_keeps_a_run_from_completing(make, handle, serve, relay, logged):
    handle(lambda run: make())
    serve()
    (entry,) = logged(relay.notify("work"))
    assert entry.outcome == "ok"
    assert len(str(entry.result)) <= 2**20


def test_result_is_recorded_as_it_was_when_returned(handle, serve, relay, logged):
    shared = {}
    handle(lambda run: shared.update(run=run.id) or shared)
    relay.notify_many("work", [None] * 200)
    serve()
    assert all(entry.result == {"run": entry.run_id} for entry in logged(count=200))


def test_callables_of_every_kind(handlers, serve, relay, logged):
    async def coroutine(greeting, run):
        await asyncio.sleep(0)
        return greeting

    class Service:
        async def __call__(self, run):
            return "hi"

        def method(self, run):
            return "hi"

    kinds = {
        "partial": functools.partial(coroutine, "hi"),
        "instance": Service(),
        "method": Service().method,
        "wrapped": lambda run: coroutine("hi", run),
    }
    for name, function in kinds.items():
        relay.register(name)
        relay.notify(name)
        handlers.channel(name)(function)
    serve()

    entries = {entry.channel: entry for entry in logged(count=4)}
    assert "async def" in entries.pop("wrapped").error
    assert [entry.result for entry in entries.values()] == ["hi"] * 3


def test_keep_last_discards_artifacts(handle, serve, relay, db):
    discarded = []
    handle(lambda run: {"file": run.id}, discard=discarded.append)
    serve()
    runs = []
    for day in (1, 2, 3):
        first = LONG_AGO.replace(day=day)
        relay.schedule_job("dump", "@yearly", None, "work", first_run_at=first, keep_last=1)
        wait_until(lambda day=day: relay.get_job("dump").run_count == day, "the run")
        runs.append(relay.job_history("dump")[0].result)

    wait_until(lambda: len(discarded) >= 2, "two artifacts to go")
    assert discarded == runs[:2]
    wait_until(lambda: not db.execute("TABLE pgrelay.discard").fetchall(), "them to be forgotten")
    assert [(e.result, e.artifact) for e in relay.job_history("dump")] == [(runs[2], True)]


def test_failing_discard_shows_in_status_and_fails_no_run(handle, serve, relay):
    handle(lambda run: "file", discard=lambda result: throw(OSError("disk is read-only")))
    serve()
    for day in (1, 2):
        first = LONG_AGO.replace(day=day)
        relay.schedule_job("dump", "@yearly", None, "work", first_run_at=first, keep_last=1)
        wait_until(lambda day=day: relay.get_job("dump").success_count == day, "the run")

    (problem,) = wait_until(lambda: [c for c in relay.status() if not c.ok], "the finding")
    assert "disk is read-only" in problem.detail


def generator(run):
    yield


async def async_generator(run):
    yield


async def async_discard(result):
    pass


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda h: h.channel(generator), "no name given"),
        (lambda h: h.channel(" "), "no name given"),
        (lambda h: h.channel("a", concurrency=0), "concurrency: 0"),
        (lambda h: h.channel("a", concurrency="5"), "concurrency: '5'"),
        (lambda h: h.channel("a", discard=async_discard), "discard: "),
        (lambda h: h.channel("a")(generator), "generator"),
        (lambda h: h.channel("a")(async_generator), "generator"),
        (lambda h: h.channel("a")(lambda: None), "one argument"),
        (lambda h: h.channel("a")(lambda run, extra: None), "one argument"),
        (lambda h: h.channel("a")("text"), "one argument"),
        (lambda h: [h.channel(name)(lambda run: None) for name in ("a", " A")], "two handlers"),
    ],
)
def test_mistakes_are_refused_where_the_handler_is_declared(declare, message):
    with pytest.raises(InvalidInputError, match=message):
        declare(Handlers())


def test_collections_combine(handlers):
    handlers.channel("A")(print)
    more = Handlers(handlers, handlers)
    more.channel("b")(print)
    assert (list(handlers), list(more)) == (["a"], ["a", "b"])


def test_cancelled_is_an_ordinary_event(handle, serve, relay, logged):
    @handle
    def work(run):
        event = run.cancelled
        before = isinstance(event, threading.Event), hasattr(event, "absent"), event.wait(0)
        event.set()
        return [*before, event.wait(), event.is_set()]

    serve()
    for _ in range(2):
        assert logged(relay.notify("work"))[0].result == [True, False, False, True, True]

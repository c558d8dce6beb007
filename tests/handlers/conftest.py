import pytest

from relay_pg import Handlers, Processor
from tests.support import wait_until


@pytest.fixture
def handlers():
    return Handlers()


@pytest.fixture
def serve(database, handlers):
    """`serve(**options)` starts a Processor in this process, with the test's handlers."""
    started = []

    def start(**options):
        started.append(Processor(database.dsn("pgrelay"), **{"handlers": handlers} | options))
        started[-1].start()
        return started[-1]

    yield start
    for processor in started:
        processor.stop(cancel=True)
        assert processor.wait(30)


@pytest.fixture(params=["sync", "async"])
def handle(request, handlers, relay):
    """`handle(function, **channel_settings)` serves channel `work` with it, in each lane."""

    def add(function, *, discard=None, **settings):
        async def coroutine(run):
            return function(run)

        relay.register("work", **settings)
        handlers.channel("work", discard=discard)(
            function if request.param == "sync" else coroutine
        )

    return add


@pytest.fixture
def logged(relay):
    """`logged(queue_id, count)` waits for that many log rows, and returns them oldest first."""

    def wait(queue_id=None, count=1):
        def rows():
            found = relay.list_log(queue_id, limit=None)
            return found[::-1] if len(found) >= count else None

        return wait_until(rows, f"{count} log rows")

    return wait

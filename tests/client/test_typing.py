"""What a type checker sees. `nox -s lint` checks this file with mypy."""

import inspect
from typing import assert_type

from relay_pg import AsyncRelay, Job, Relay


async def types_of_results(relay: Relay, twin: AsyncRelay) -> None:
    assert_type(relay.get_job("a"), Job | None)
    assert_type(await twin.get_job("a"), Job | None)
    assert_type(relay.schedule_jobs([{"name": "a", "schedule": "@daily"}]), list[int])
    relay.schedule_job("a", "@daily", overlap="sometimes")  # type: ignore[arg-type]
    await twin.pause_job(nam="a")  # type: ignore[call-arg]


def test_methods_keep_their_signature_and_docstring() -> None:
    assert list(inspect.signature(Relay().job_history).parameters) == ["name", "limit", "before"]
    assert "newest first" in str(AsyncRelay().job_history.__doc__)

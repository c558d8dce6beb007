"""Python functions that serve channels."""

import inspect
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any, TypeVar

import attrs

from relay_pg.errors import InvalidInputError


@attrs.frozen
class Run:
    """One attempt at a piece of work, as its handler sees it.

    Attributes:
        id: The same on every attempt, so it serves as an idempotency key.
        channel: The channel's name.
        payload: The text that was scheduled or sent.
        scheduled_at: The occurrence that this run is for, or when the event was due.
        attempt: 1 the first time, and one more after each failure or crash.
        job: The job's name, or `None` for an event.
        job_id: The job's id, or `None` for an event.
        manual: Whether `run_job_now` asked for it.
        metadata: The job's metadata.
        schema_version: The job's schema version.
        timeout_seconds: How long it may take, or `None` for no limit.
        cancelled: Set at the timeout, by `stop_run`, and when the Processor cancels its work.
            A thread cannot be killed, so a long sync handler should watch this and return.
        system_id: The installation's id. With `id`, it is unique across databases.
    """

    id: int
    channel: str
    payload: str | None
    scheduled_at: datetime
    attempt: int = 1
    job: str | None = None
    job_id: int | None = None
    manual: bool = False
    metadata: Any = attrs.field(factory=dict, hash=False)
    schema_version: int | None = None
    timeout_seconds: int | None = None
    cancelled: threading.Event = attrs.field(factory=threading.Event, eq=False, repr=False)
    system_id: int = 0
    _on_progress: Callable[[int, str], None] | None = attrs.field(
        default=None, eq=False, repr=False
    )

    def progress(self, text: str) -> None:
        """Show a line of text in `list_runs()`. It never waits, and may be dropped."""
        if self._on_progress:
            self._on_progress(self.id, str(text))

    def json(self) -> Any:
        """The payload, parsed as JSON. `None` if there is no payload."""
        return None if self.payload is None else json.loads(self.payload)


Function = TypeVar("Function", bound=Callable[[Run], object])


@attrs.frozen
class Handler:
    """A function and its options; see `Handlers.channel`."""

    function: Callable[[Run], Any]
    concurrency: int | None
    discard: Callable[[Any], bool | None] | None

    @property
    def is_async(self) -> bool:
        """Whether calling the function gives a coroutine."""
        return any(map(inspect.iscoroutinefunction, (self.function, type(self.function).__call__)))


class Handlers(Mapping[str, Handler]):
    """The handlers that a Processor has, by channel.

    Args:
        *others: Collections whose handlers this one starts with.
    """

    def __init__(self, *others: "Handlers") -> None:
        self._by_channel: dict[str, Handler] = {}
        for other in others:
            for name, handler in other.items():
                self._add(name, handler)

    def channel(
        self,
        name: str,
        *,
        concurrency: int | None = None,
        discard: Callable[[Any], bool | None] | None = None,
    ) -> Callable[[Function], Function]:
        """A decorator that makes a sync or async function the handler of a channel.

        What the function returns is stored, as JSON, in the log's `result`. An exception fails
        the attempt.

        Args:
            name: A channel that is registered with no action.
            concurrency: How many of its runs one Processor runs at once, beside the workers.
                By default sync handlers share the workers, and an async one runs 100.
            discard: For a handler whose result names something kept elsewhere, such as a file.
                It is called with that result when `keep_last` prunes the run, and again later
                if it raises or returns `False` (meaning that this host does not have it).
        """
        if not isinstance(name, str) or not name.strip():
            raise InvalidInputError('channel: no name given. Write @handlers.channel("name").')
        if concurrency is not None and (not isinstance(concurrency, int) or concurrency < 1):
            raise InvalidInputError(f"concurrency: {concurrency!r} is not a count. Use 1 or more.")
        if inspect.iscoroutinefunction(discard):
            raise InvalidInputError("discard: it is never awaited. Declare it with plain `def`.")

        def add(function: Function) -> Function:
            _check_callable(name, function)
            self._add(name.strip().lower(), Handler(function, concurrency, discard))
            return function

        return add

    def _add(self, name: str, handler: Handler) -> None:
        if self._by_channel.setdefault(name, handler) != handler:
            raise InvalidInputError(f"channel: {name!r} has two handlers. Keep one of them.")

    def __getitem__(self, name: str) -> Handler:
        return self._by_channel[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_channel)

    def __len__(self) -> int:
        return len(self._by_channel)


def _check_callable(channel: str, function: Callable[..., object]) -> None:
    """Refuse now what would fail every run, or pass every run without doing anything."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidInputError(
            f"channel: the handler of {channel!r} is a generator, so its body would never run. "
            "Use `return` in place of `yield`."
        )
    try:
        # A decorator may supply arguments of the function that it wraps.
        inspect.signature(function, follow_wrapped=False).bind(None)
    except ValueError:  # Written in C, with no signature to read.
        pass
    except TypeError:
        raise InvalidInputError(
            f"channel: the handler of {channel!r} must be a function of one argument, the Run."
        ) from None

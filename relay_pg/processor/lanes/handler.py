"""Sync Python handlers, which run on the worker's own thread."""

import inspect
import json
import threading
import traceback
from contextlib import suppress
from datetime import datetime
from functools import partial

from relay_pg.errors import PermanentError, RunError
from relay_pg.handlers import Handler, Run
from relay_pg.processor.deadlines import Detail, Flight
from relay_pg.processor.lanes.base import Batch, Claimed, Context, failure
from relay_pg.processor.workers import Ask, Line, Turn

_LARGEST_RESULT = 2**20


class _LazyEvent(threading.Event):
    """Set up on first use: most runs never look at theirs, and it costs as much as a `Run`."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> object:
        for part, value in vars(threading.Event()).items():
            vars(self).setdefault(part, value)  # Another thread may be doing the same.
        return object.__getattribute__(self, name)


class Runs:
    """Makes the `Run` values of one flight."""

    def __init__(self, context: Context, flight: Flight) -> None:
        self.cancelled = _LazyEvent()  # One will do: a batch ends with its interrupted run.
        self._channel = flight.line.channel
        self._shared = self.cancelled, context.system_id, partial(_progress, context, flight)

    def make(self, claimed: Claimed) -> Run:
        run_id, payload, at, tries, limit, _, job_id, job, manual, _, meta, version = claimed[2:-1]
        return Run(
            run_id, self._channel, payload, datetime.fromisoformat(at), tries, job,
            job_id, manual, {} if meta is None else meta, version, limit, *self._shared,
        )  # fmt: skip


def _progress(context: Context, flight: Flight, run_id: int, text: str) -> None:
    errand = partial(context.show_progress, flight.token, run_id, text)
    context.deadlines.run_errand(flight, "progress", errand)


def returned(handler: Handler, value: object) -> Detail | None:
    if value is None:
        return None
    if inspect.iscoroutine(value):  # From a plain wrapper around an async function.
        value.close()
        return failure("The handler returned a coroutine. Declare it with `async def`.")
    return {"result": _as_json(value)} | ({"artifact": True} if handler.discard else {})


def _as_json(value: object) -> object:
    """The work is done, so a result that cannot be stored as it is gets a stand-in."""
    try:
        text = json.dumps(value, default=str, allow_nan=False)
        if len(text) > _LARGEST_RESULT:
            return f"A result of {len(text)} bytes is over the limit of 1 MiB, and was not kept."
        return json.loads(text)
    except Exception:
        with suppress(Exception):
            return ascii(value)[:10_000]
    return f"<{type(value).__name__}>"


def raised(error: BaseException) -> Detail:
    """The error on the first line, then its traceback from the handler inwards."""
    if isinstance(error, RunError):
        finality = {"permanent": True} if isinstance(error, PermanentError) else {}
        return failure(str(error)) | finality
    summary = "".join(traceback.format_exception_only(error)).strip()
    frames = error.__traceback__ and error.__traceback__.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames)).strip()
    return failure(f"{summary[:1000]}\n\n{trace[-8000:]}", getattr(error, "sqlstate", None))


class _HandlerBatch(Batch):
    def __init__(self, context: Context, line: Line, handler: Handler) -> None:
        super().__init__(context, line)
        self._handler = handler
        self._runs = Runs(context, self)

    def interrupt(self, *, force: bool) -> None:
        self._runs.cancelled.set()

    def execute(self, run: Claimed) -> Detail | None:
        try:
            value = self._handler.function(self._runs.make(run))
        except BaseException as error:  # sys.exit() in a handler fails only its own run.
            return self.interruption or raised(error)
        detail = returned(self._handler, value)
        # An artifact that was finished in spite of an interruption must stay on record.
        return detail if detail and "artifact" in detail else self.interruption or detail


class HandlerLane:
    def __init__(self, context: Context, handler: Handler) -> None:
        self._context, self._handler = context, handler

    def own_threads(self, line: Line) -> int | None:
        return self._handler.concurrency

    def turn(self, line: Line, ask: Ask, serial: bool) -> Turn:
        batch = _HandlerBatch(self._context, line, self._handler)
        with self._context.holding(batch.token):
            if not batch.claim("handler", ask):
                return Turn()
            batch.work(batch.execute)
            return batch.finish()

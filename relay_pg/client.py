"""The client: `Relay`, and its asyncio twin. They differ only in how they reach a connection."""

import asyncio
import inspect
import os
import selectors
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, Protocol, Self, TypeVar

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import scalar_row

from relay_pg.calls import Call
from relay_pg.connection import connect, connect_async, default_dsn, parse_dsn
from relay_pg.errors import InvalidInputError, translate
from relay_pg.operations import Operations

Source = TypeVar("Source")

# Making one costs no system call, and unlike select() it takes any descriptor.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Pool(Protocol):
    """A `psycopg_pool.ConnectionPool`."""

    def connection(self) -> AbstractContextManager[psycopg.Connection[Any]]: ...


class AsyncPool(Protocol):
    """A `psycopg_pool.AsyncConnectionPool`."""

    def connection(self) -> AbstractAsyncContextManager[psycopg.AsyncConnection[Any]]: ...


class Relay(Operations):
    """Manage jobs, events and channels. One instance can be shared between threads.

    Args:
        source: With a **connection**, each call joins its transaction, and is never committed
            for you. With a **pool** or a **DSN**, each call commits at once. A DSN's connection
            opens on first use, and again if it has died. The default is `RELAY_PG_DSN`, else
            libpq's defaults.
    """

    def __init__(self, source: str | psycopg.Connection[Any] | Pool = "") -> None:
        self._source = _checked(source, psycopg.Connection, is_async=False)
        self._own: psycopg.Connection[Any] | None = None
        self._lock = threading.Lock()
        self._pid = os.getpid()

    def close(self) -> None:
        """Close the connection that a DSN opened. A caller's connection or pool stays open."""
        self._forget_inherited()
        with self._lock:
            if self._own:
                self._own.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _run(self, call: Call) -> Any:
        with _translated(), self._connection() as conn:
            cursor = psycopg.Cursor(conn, row_factory=scalar_row)
            cursor.execute(call.query, call.parameters, prepare=False)
            while cursor.nextset():
                pass
            return call.result(cursor.fetchall())

    @contextmanager
    def _connection(self) -> Iterator[psycopg.Connection[Any]]:
        if isinstance(self._source, psycopg.Connection):
            yield self._source
        elif isinstance(self._source, str):
            self._forget_inherited()
            with self._lock:
                if self._own is None or _hang_up_if_dead(self._own):
                    self._own = connect(self._source)
                yield self._own
        else:
            with self._source.connection() as conn:
                yield conn

    def _forget_inherited(self) -> None:
        """After a fork the connection is the parent's, and its lock may be held for ever."""
        if self._pid != os.getpid():
            self._own, self._lock, self._pid = None, threading.Lock(), os.getpid()


class AsyncRelay(Operations):
    """`Relay` for asyncio. It takes a DSN, an `AsyncConnection` or an `AsyncConnectionPool`."""

    def __init__(self, source: str | psycopg.AsyncConnection[Any] | AsyncPool = "") -> None:
        self._source = _checked(source, psycopg.AsyncConnection, is_async=True)
        self._own: psycopg.AsyncConnection[Any] | None = None
        self._lock = asyncio.Lock()

    async def close(self) -> None:
        """Close the connection that a DSN opened. A caller's connection or pool stays open."""
        async with self._lock:
            if self._own:
                await self._own.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def _run(self, call: Call) -> Any:
        with _translated():
            async with self._connection() as conn:
                cursor = psycopg.AsyncCursor(conn, row_factory=scalar_row)
                await cursor.execute(call.query, call.parameters, prepare=False)
                while cursor.nextset():
                    pass
                return call.result(await cursor.fetchall())

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
        if isinstance(self._source, psycopg.AsyncConnection):
            yield self._source
        elif isinstance(self._source, str):
            async with self._lock:
                if self._own is None or _hang_up_if_dead(self._own):
                    self._own = await connect_async(self._source)
                yield self._own
        else:
            async with self._source.connection() as conn:
                yield conn


def _checked(source: Source, connection_type: type, *, is_async: bool) -> Source | str:
    if isinstance(source, str):
        dsn = source or default_dsn()
        parse_dsn(dsn)
        return dsn
    borrow = getattr(source, "getconn", None)
    is_pool = borrow and hasattr(source, "connection")
    if isinstance(source, connection_type) or (
        is_pool and inspect.iscoroutinefunction(borrow) == is_async
    ):
        return source
    kind = type(source)
    raise InvalidInputError(
        f"Cannot connect through a {kind.__module__}.{kind.__name__}. Give Relay a DSN, a "
        "psycopg 3 Connection or a ConnectionPool, and AsyncRelay a DSN or their Async forms."
    )


def _hang_up_if_dead(conn: psycopg.BaseConnection[Any]) -> bool:
    """Whether an idle connection has died, in which case the server has written its goodbye.

    This is checked before a call, never after: a call that broke midway may have committed.
    """
    if conn.info.transaction_status == TransactionStatus.IDLE:
        with _Selector() as selector:
            selector.register(conn.fileno(), selectors.EVENT_READ)
            if not selector.select(0):
                return False
    conn.pgconn.finish()
    return True


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise translate(error) from error
    except UnicodeEncodeError as error:
        bad = error.object[error.start : error.end]
        raise InvalidInputError(f"{bad!a} cannot be sent as {error.encoding}. Remove it.") from None

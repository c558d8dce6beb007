"""How a request reaches the database."""

from collections.abc import Callable
from queue import LifoQueue
from typing import TypeVar, cast

import psycopg
from flask import Flask, current_app, g
from psycopg import IsolationLevel

from relay_pg import Access, Relay, RelayError, StateError
from relay_pg.connection import connect
from relay_pg.errors import translate
from relay_pg.install import check_schema

T = TypeVar("T")

BUSY = "Another transaction is changing this job. Try again when it ends."
_TRIES = 5
_CONFLICT = "40001"
_LOCK_TIMEOUT = "55P03"


class Database:
    """A client for each thread that needs one. Each connects on first use, and after an outage."""

    def __init__(self, dsn: str, threads: int) -> None:
        self.dsn = dsn
        with connect(dsn) as conn:  # Refuse to start, rather than serve only errors.
            check_schema(conn)
            Relay(conn).get_access()
            self.name = conn.info.dbname
        self.idle = LifoQueue[Relay]()
        for _ in range(threads):
            self.idle.put(Relay(dsn))

    def install(self, app: Flask) -> None:
        app.extensions["database"] = self
        app.jinja_env.globals.update(database_name=self.name, access=access, may_manage=may_manage)
        app.teardown_appcontext(self._take_back)

    def close(self) -> None:
        while not self.idle.empty():
            self.idle.get().close()

    def _take_back(self, _: BaseException | None) -> None:
        if "relay" in g:
            self.idle.put(g.pop("relay"))


def relay() -> Relay:
    """This request's client, for reading."""
    if "relay" not in g:
        g.relay = current_app.extensions["database"].idle.get()
    return cast(Relay, g.relay)


def access() -> Access:
    """What the page's role may do. It only decides which controls show: the database enforces."""
    if "access" not in g:
        g.access = relay().get_access()
    return cast(Access, g.access)


def may_manage(channel: str) -> bool:
    granted = access()
    return granted.manages and (granted.channels is None or channel in granted.channels)


def change(work: Callable[[Relay], T], *, guarded: bool = False) -> T:
    """Do `work` in one transaction, which does not wait long for anyone else's.

    Work that writes what it read must be `guarded`. It then runs at REPEATABLE READ, and starts
    again if someone has created, edited or fired the job meanwhile.
    """
    level = IsolationLevel.REPEATABLE_READ if guarded else IsolationLevel.READ_COMMITTED
    with connect(current_app.extensions["database"].dsn) as conn:
        conn.isolation_level = level
        for _ in range(_TRIES):
            try:
                with conn.transaction():
                    conn.execute("SET LOCAL lock_timeout = '3s'")
                    return work(Relay(conn))
            except psycopg.Error as error:
                raise translate(error) from error
            except RelayError as error:
                if error.sqlstate == _LOCK_TIMEOUT:
                    break
                if error.sqlstate != _CONFLICT:
                    raise
    raise StateError(BUSY)

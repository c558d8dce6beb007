"""Sends one ad-hoc payload as `psql -c` would, and discards whatever it returns.

This works at the level of libpq, because a cursor would buffer every row and cannot survive COPY.
"""

import selectors
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from relay_pg.processor.deadlines import Detail
from relay_pg.processor.lanes.base import failure
from relay_pg.processor.lanes.notices import Call, Warnings, listening
from relay_pg.processor.outages import is_fatal
from relay_pg.processor.session import Session

_CHUNKS = psycopg.capabilities.has_stream_chunked()
_LEFT_OPEN = "The SQL left a transaction open, so it was rolled back. End it with COMMIT."
_RUN_AS_OWNER = "Run the job as the owner, with p_run_as."


def error_of(result: PGresult) -> Detail:
    """Raises `psycopg.OperationalError` if the error is that the session has ended."""

    def field(name: DiagnosticField) -> str | None:
        value = result.error_field(name)
        return value.decode(errors="replace") if value else None

    sqlstate = field(DiagnosticField.SQLSTATE)
    if is_fatal(sqlstate, field(DiagnosticField.SEVERITY_NONLOCALIZED)):
        raise psycopg.OperationalError(result.error_message.decode(errors="replace"))
    lines = map(field, (DiagnosticField.MESSAGE_PRIMARY, DiagnosticField.MESSAGE_DETAIL))
    return failure("\n".join(filter(None, lines)), sqlstate)


class Sender:
    """Raises `psycopg.OperationalError` if the connection breaks. `call` uses another session."""

    def __init__(self, session: Session, selector: selectors.BaseSelector, call: Call) -> None:
        self._session, self._pgconn, self._selector = session, session.conn.pgconn, selector
        self._call, self._warnings = call, Warnings()

    @classmethod
    @contextmanager
    def on(cls, session: Session, call: Call) -> Iterator["Sender"]:
        with selectors.DefaultSelector() as selector:
            selector.register(session.conn.fileno(), selectors.EVENT_READ)
            sender = cls(session, selector, call)
            with listening(session, "WARNING", lambda warning: sender._warnings.add(warning)):
                yield sender

    def send(self, sql: str, run_as: str | None) -> Detail:
        self._warnings = Warnings()
        result: dict[str, Any] = {}
        detail: Detail = {}
        for each in self._results(sql):
            if each.status == ExecStatus.FATAL_ERROR:
                detail = error_of(each) | detail
            elif tag := each.command_status:
                result["command"] = tag.decode()
        if self._pgconn.transaction_status != TransactionStatus.IDLE:
            self._session.conn.rollback()
            detail = detail or failure(_LEFT_OPEN, "25001")
        detail = detail or self._warnings.failure(self._call, _RUN_AS_OWNER, sql, run_as)
        if self._warnings.messages:
            result["warnings"] = self._warnings.messages
        return detail | {"result": result} if result else detail

    def _results(self, sql: str) -> Iterator[PGresult]:
        pgconn = self._pgconn
        pgconn.send_query(sql.encode())
        if _CHUNKS:
            pgconn.set_chunked_rows_mode(100)
        else:
            pgconn.set_single_row_mode()
        self._flush()
        while True:
            while pgconn.is_busy():
                self._read()
            if (result := pgconn.get_result()) is None:
                break
            if result.status == ExecStatus.COPY_OUT:
                while (size := pgconn.get_copy_data(1)[0]) >= 0:
                    if size == 0:
                        self._read()
            elif result.status == ExecStatus.COPY_IN:
                pgconn.put_copy_end(b"a job has no input to copy from")
                self._flush()
            else:
                yield result
        while pgconn.notifies():
            pass

    def _read(self) -> None:
        self._selector.select()
        self._pgconn.consume_input()

    def _flush(self) -> None:
        while self._pgconn.flush():
            self._selector.select(0.001)
            self._pgconn.consume_input()

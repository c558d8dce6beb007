"""Ad-hoc SQL, inline and detached: on a session of its own, outside any transaction."""

from uuid import UUID, uuid4

import psycopg
from psycopg.pq import Escaping, ExecStatus

from relay_pg.processor.deadlines import Detail
from relay_pg.processor.lanes.base import Batch, Claimed, Context, NotStartedError
from relay_pg.processor.lanes.payload import Sender, error_of
from relay_pg.processor.session import SQL, Session
from relay_pg.processor.workers import Ask, Line, Turn


class _PayloadBatch(Batch):
    def __init__(
        self, context: Context, line: Line, token: UUID, session: Session, sender: Sender
    ) -> None:
        super().__init__(context, line, token)
        self._session, self._sender = session, sender
        self.crashed = False

    def interrupt(self, *, force: bool) -> None:
        with self.context.sessions.desk() as desk:
            desk.signal([self._session.backend], terminate=force)

    def execute(self, run: Claimed) -> Detail:
        if refusal := self._prepare(run):
            return refusal
        try:
            with self._session:
                detail = self._sender.send(run.payload or "", run.run_as)
        except psycopg.Error:
            self._session.close()
            if not self.interruption:
                self.crashed = True
                raise NotStartedError from None
            return self.interruption
        # Work that ended well in spite of a request to stop is done. A timeout is still a fault.
        if self.interruption and ("outcome" in detail or self.interruption["outcome"] == "error"):
            return detail | self.interruption
        return detail

    def _prepare(self, run: Claimed) -> Detail | None:
        """Clear the last payload's traces and make this one's settings, in one round trip."""
        pgconn = self._session.conn.pgconn
        script = SQL["reset"] if self.ended else b""
        script += SQL["set_scheduled_at"] % run.scheduled_at.encode()
        try:
            if run.run_as:
                script += SQL["set_role"] % Escaping(pgconn).escape_identifier(run.run_as.encode())
            with self._session:
                result = pgconn.exec_(script)
            if result.status != ExecStatus.FATAL_ERROR:
                return None
            if run.run_as and not self.ended:
                return error_of(result)  # The role was dropped, or taken away.
        except psycopg.OperationalError:
            pass
        self._session.close()
        raise NotStartedError


class AdhocLane:
    def __init__(self, context: Context) -> None:
        self._context = context

    def own_threads(self, line: Line) -> int | None:
        return None

    def turn(self, line: Line, ask: Ask, serial: bool) -> Turn:
        if self._context.draining.is_set():
            return Turn()
        with self._context.holding(token := uuid4()):
            return self._turn(line, ask, token)

    def _turn(self, line: Line, ask: Ask, token: UUID) -> Turn:
        sessions = self._context.sessions
        with sessions.borrow("work") as session, Sender.on(session, sessions.insist) as sender:
            batch = _PayloadBatch(self._context, line, token, session, sender)
            if not batch.claim("adhoc", ask, session.backend.pid):
                return Turn()
            batch.work(batch.execute)
            if batch.interruption:
                session.close()  # The signal may still be on its way.
            else:
                session.reset()
        if not batch.crashed:
            return batch.finish()
        sessions.note_break()
        batch.settle()
        sessions.insist("abandon", (batch.token, line.channel), after=session.backend)
        return Turn(len(batch.runs))

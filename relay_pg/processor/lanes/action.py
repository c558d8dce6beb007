"""SQL channels. The server loops over the batch; see `pgrelay._run_actions`."""

import json
import time
from typing import Any
from uuid import UUID, uuid4

import psycopg
from psycopg.errors import Diagnostic

from relay_pg.processor.deadlines import Detail, Flight
from relay_pg.processor.lanes.amendments import SIGNATURE, Amendments
from relay_pg.processor.lanes.base import Context, Finished, failure, release, report_failure
from relay_pg.processor.lanes.notices import listening
from relay_pg.processor.outages import is_evicted, is_fatal
from relay_pg.processor.session import Session
from relay_pg.processor.workers import BATCHED_TRACKS, Ask, Line, Turn

_NEEDS_CAST = "The payload arrives as text: if that is the cause, cast it, as in $1::int."
_NO_COMMIT = "An action runs inside its run's transaction. Schedule this SQL as an ad-hoc job."
_ADVICE = {"42883": _NEEDS_CAST, "42804": _NEEDS_CAST, "2D000": _NO_COMMIT, "25001": _NO_COMMIT}
# What a run may meet only because its batch shares a prepared statement: one that an earlier run
# left behind, ours removed, or ours outdated by DDL.
_FROM_SHARING = {"42P05", "26000", "0A000"}


class _ServerBatch(Flight):
    def __init__(self, context: Context, line: Line, token: UUID, session: Session) -> None:
        super().__init__(line, token)
        self._context, self._backend = context, session.backend
        self.amendments = Amendments(session.identity, line.channel)
        self.claimed: str | None = None  # Its ids, as an array, if anybody wants a report.
        self.successes: list[Any] | None = None
        self.failures: list[Finished] = []

    def hear_claim(self, notice: Diagnostic) -> None:
        if notice.sqlstate == "RL002" and not self.claimed:
            self.claimed = notice.message_primary

    def finished(self) -> list[Finished]:
        channel, failed = self.line.channel, self.amendments.failed
        return [
            Finished(channel, "error" if each[2] in failed else "ok", *each)
            for each in self.successes or ()
        ] + self.failures

    def trim(self) -> tuple[int, int | None, float] | None:
        with self._context.sessions.desk() as desk:
            rows = desk.call("trim_actions", (self.token, self.line.channel))
        if not rows:
            return None
        if self.amendments:
            self.errands["amend"] = self._amend
        self._context.slowed(self.line)
        return rows[0][0], rows[0][1], time.monotonic()

    def _amend(self) -> None:
        with self._context.sessions.desk() as desk:
            self.amendments.send(desk.call)

    def interrupt(self, *, force: bool) -> None:
        with self._context.sessions.desk() as desk:
            desk.signal([self._backend], terminate=force)


class ActionLane:
    def __init__(self, context: Context) -> None:
        self._context = context

    def own_threads(self, line: Line) -> int | None:
        return None

    def turn(self, line: Line, ask: Ask, serial: bool) -> Turn:
        context = self._context
        if context.draining.is_set():
            return Turn()
        with context.holding(token := uuid4()), context.sessions.borrow("work") as session:
            if context.draining.is_set():  # Opening the session may have taken a while.
                return Turn()
            batch = _ServerBatch(context, line, token, session)
            turn = self._run(batch, ask, session)
        try:
            if batch.amendments:
                batch.amendments.send(context.sessions.insist)
        finally:
            if finished := batch.finished():
                context.announce(finished)
        return turn

    def _run(self, batch: _ServerBatch, ask: Ask, session: Session) -> Turn:
        context, line = self._context, batch.line
        # An unflushed claim is safe, since the action's commit follows it in the log. But a
        # run that crashes the server can only be counted if its claim survives.
        flush = context.sessions.shaken or line.track not in BATCHED_TRACKS
        params = (*session.identity, batch.token, *line, *ask, flush, bool(context.on_finish))
        try:
            with (
                context.deadlines.watching(batch),
                listening(session, "INFO", batch.hear_claim),
                listening(session, "WARNING", batch.amendments.hear),
            ):
                *turn, batch.successes = session.call("run_actions", params)[0]
        except psycopg.Error as error:
            return self._recover(batch, ask, session, error)
        if batch.interruption:
            session.close()  # The signal may still be on its way.
        return Turn(*turn)

    def _recover(
        self, batch: _ServerBatch, ask: Ask, session: Session, error: psycopg.Error
    ) -> Turn:
        sessions, channel = self._context.sessions, batch.line.channel
        broken = session.conn.closed or is_fatal(error.sqlstate, error.diag.severity_nonlocalized)
        crashed = broken and not batch.interruption
        if crashed:
            sessions.note_break()
        if broken or batch.interruption:
            session.close()
        else:
            session.reset()
        after = session.backend if broken else None
        if batch.claimed:
            params = batch.token, channel, batch.claimed
            batch.successes = sessions.insist("successes", params, after=after)
        if crashed:
            sessions.insist("abandon", (batch.token, channel), after=after)
            return Turn(again=True)
        if not batch.interruption and ask.size > 1 and error.sqlstate in _FROM_SHARING:
            sessions.insist(*release(batch.token, batch.line))
            return Turn(claimed=1)  # So that it is tried alone.
        detail = batch.interruption or _explain(error)
        rows = sessions.insist(
            "fail_action", (batch.token, channel, json.dumps(detail)), after=after
        )
        if not rows and not (batch.interruption or is_evicted(error)):
            raise error  # The claim itself failed, or the fleet took the run back.
        for row in rows:
            failed = Finished(channel, detail["outcome"], *row)
            report_failure(channel, failed.run_id, failed.job, detail)
            batch.failures.append(failed)
        return Turn(claimed=len(rows))


def _explain(error: psycopg.Error) -> Detail:
    diag = error.diag
    advice = _ADVICE.get(error.sqlstate or "")
    if error.sqlstate == "0A000" and diag.source_function == "exec_stmt_dynexecute":
        advice = _NO_COMMIT
    lines = SIGNATURE.sub("", diag.message_primary or str(error)), diag.message_detail, advice
    return failure("\n".join(filter(None, lines)), error.sqlstate)

"""The warnings that a run's SQL raises. Some of them mean that it has failed."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from psycopg.errors import Diagnostic

from relay_pg.processor.deadlines import Detail
from relay_pg.processor.lanes.base import failure
from relay_pg.processor.session import Session

_MOST = 20
# The server's own names for the check that makes VACUUM and ANALYZE pass over a table. Unlike
# the warning's text, they do not depend on its language.
_SKIPPED_IN = {"vacuum_is_relation_owner", "vacuum_is_permitted_for_relation"}
_QUOTED = re.compile(r'["«»“„]\s*(.+?)\s*["«»”“](?!.*["«»”“])')

Call = Callable[[str, Sequence[object]], list[Any]]


class Warnings:
    """Of one run."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        self._skipped: list[str] = []  # Tables' names, once for each time.
        self._contexts: set[str] = set()

    def add(self, warning: Diagnostic) -> None:
        # The database's encoding may lack the character that stands for undecodable bytes.
        message = (warning.message_primary or "").replace("\ufffd", "?")
        if len(self.messages) < _MOST:
            self.messages.append(message[:1000])
        if warning.source_function in _SKIPPED_IN and (name := _QUOTED.search(message)):
            self._skipped.append(name[1])
            self._contexts.add(warning.context or "")

    def failure(self, call: Call, advice: str, sql: str = "", run_as: str | None = None) -> Detail:
        """Empty unless VACUUM or ANALYZE passed over a user's table."""
        if self._skipped:
            statements = " ".join([sql, *self._contexts])
            # A function may be a definer's, and SQL may set a role of its own.
            role_known = not any(self._contexts) and "role" not in sql.lower()
            if rows := call("users_tables", (self._skipped[:], role_known, run_as, statements)):
                tables = ", ".join(name for (name,) in rows)
                return failure(f"Skipped for lack of privilege: {tables}. {advice}", "42501")
        return {}


@contextmanager
def listening(
    session: Session, severity: str, listener: Callable[[Diagnostic], None]
) -> Iterator[None]:
    def hear(notice: Diagnostic) -> None:
        if notice.severity_nonlocalized == severity:
            listener(notice)

    session.conn.add_notice_handler(hear)
    try:
        yield
    finally:
        session.conn.remove_notice_handler(hear)

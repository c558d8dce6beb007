"""The warnings that a run's SQL raises. Some of them mean that it has failed."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from psycopg.errors import Diagnostic

from relay_pg.processor.deadlines import Detail
from relay_pg.processor.lanes.base import failure
from relay_pg.processor.session import Session

_MOST = 20
# The server's own names for the check that makes VACUUM and ANALYZE pass over a table. Unlike
# the warning's text, they do not depend on its language.
_SKIPPED_IN = {"vacuum_is_relation_owner", "vacuum_is_permitted_for_relation"}
_QUOTED = re.compile(r'["«»“„]\s*(.+?)\s*["«»”“](?!.*["«»”“])')


class Warnings:
    """Of one run. `skipped` has each table that maintenance passed over, and the SQL that did."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        self.skipped: dict[str, str] = {}

    def add(self, warning: Diagnostic) -> None:
        message = warning.message_primary or ""
        if len(self.messages) < _MOST:
            self.messages.append(message[:1000])
        if warning.source_function in _SKIPPED_IN and (name := _QUOTED.search(message)):
            self.skipped[name[1]] = warning.context or ""

    def question(self, sql: str = "") -> tuple[str, list[str]]:
        """The parameters of statement `users_tables`."""
        return " ".join({sql, *self.skipped.values()}), list(self.skipped)


def skip_failure(tables: list[str], advice: str) -> Detail:
    return failure(f"Skipped for lack of privilege: {', '.join(tables)}. {advice}", "42501")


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

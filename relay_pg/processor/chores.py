"""Housekeeping that may be slow, on a thread of its own: old log rows and pruned artifacts."""

import threading
import time

from relay_pg.handlers import Handlers
from relay_pg.processor.outages import is_passing
from relay_pg.processor.pools import Sessions
from relay_pg.processor.session import log

_EVERY = 60.0
_SLICE = 5000


class Chores:
    def __init__(self, sessions: Sessions, handlers: Handlers) -> None:
        self._sessions = sessions
        self._discards = {name: each.discard for name, each in handlers.items() if each.discard}
        self._seen: tuple[str | None, object] = (None, None)
        self._due = 0.0
        self._thread: threading.Thread | None = None

    @property
    def busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def consider(self, retention_hours: str | None, discards: object) -> None:
        """Start the chores once a minute, and when the option or the artifacts have changed."""
        seen = retention_hours, discards if self._discards else None
        if any(seen) and (seen != self._seen or time.monotonic() >= self._due) and not self.busy:
            self._seen, self._due = seen, time.monotonic() + _EVERY
            self._thread = threading.Thread(target=self._work, name="relay-chores", daemon=True)
            self._thread.start()

    def _work(self) -> None:
        hours, discards = self._seen
        try:
            if discards:
                self._discard()
            # Long purges go in spells, so that artifacts and a changed option get their turn.
            until = time.monotonic() + 1
            while hours and self._sessions.insist("purge", (int(hours), _SLICE))[0][0] == _SLICE:
                if time.monotonic() > until:
                    self._due = 0
                    break
        except Exception as error:
            log.warning("Housekeeping failed: %s", error, exc_info=not is_passing(error))

    def _discard(self) -> None:
        sessions = self._sessions
        rows = sessions.insist("discards", (*sessions.identity, list(self._discards)))
        for log_id, channel, result in rows:
            problem = None
            try:
                if self._discards[channel](result) is False:
                    continue
            except Exception as error:
                problem = ascii(str(error))[1:-1][:500] or type(error).__name__
                log.warning("Cannot prune the artifact of log row %s: %s", log_id, problem)
            sessions.insist("discarded", (*sessions.identity, log_id, problem))

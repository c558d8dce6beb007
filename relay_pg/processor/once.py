"""The Processor behind `relay_pg.testing`."""

from relay_pg.processor.processor import Processor
from relay_pg.processor.session import Session


class DrainingProcessor(Processor):
    """Fires nothing, and stops when a whole survey gives its workers nothing to do."""

    _mark: tuple[int, float] | None = None

    def start(self) -> None:
        self._control.fires = False
        self._control.patience = 0.005
        super().start()

    def _check_role(self, session: Session) -> None:
        """Tests usually connect as the owner or a superuser."""

    def _done(self) -> bool:
        if self._draining.is_set():
            return super()._done()
        if not self._idle() or self._chores.busy:
            return False
        if self._mark is None or self._mark[0] != self._workers.turns:
            self._mark = self._workers.turns, self._control.surveyed_at
            self._bell.ring()
        return self._control.surveyed_at > self._mark[1]

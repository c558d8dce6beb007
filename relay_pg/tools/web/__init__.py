"""The Schedules page. It needs the `web` extra, and reaches the database through `Relay` only."""

from relay_pg.tools.web.server import serve

__all__ = ["serve"]

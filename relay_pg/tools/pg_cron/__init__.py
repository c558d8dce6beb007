"""Moves pg_cron's jobs here: `plan` the move, then print its `script` or `execute` it."""

from relay_pg.tools.pg_cron.moving import execute, script
from relay_pg.tools.pg_cron.planning import Move, Plan, plan
from relay_pg.tools.pg_cron.source import Source, open_source

__all__ = ["Move", "Plan", "Source", "execute", "open_source", "plan", "script"]

"""The async handlers of peer_relay.py, with the same pool and INSERT as PgQueuer's."""

import asyncio
import functools
import os

import asyncpg
from base import HIT

from relay_pg import Handlers

handlers = Handlers()
hit = HIT.format("$1")


async def skip_reset(connection):
    """As in peer_pgqueuer.py."""


@functools.cache
def pool():
    dsn = os.environ["RELAY_PG_DSN"]
    return asyncio.ensure_future(asyncpg.create_pool(dsn, max_size=10, reset=skip_reset))


@handlers.channel("insert")
async def insert(run):
    await (await pool()).execute(hit, int(run.payload))


@handlers.channel("noop")
async def noop(run):
    pass

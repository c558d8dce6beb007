"""The handlers that Processors under test load. They do `public.work` on a connection of their own.

They ride out a database outage, as a handler whose work is elsewhere would.
"""

import asyncio
import os
import signal
import time
from pathlib import Path
from uuid import uuid4

import psycopg

from relay_pg import Handlers

handlers = Handlers()

WORK = "CALL public.work(%s, true, %s, %s)"
CONNECTION = {
    "autocommit": True,
    "application_name": "handler",
    "options": "-c client_connection_check_interval=100",
}


class Unprintable:
    def __str__(self):
        raise RuntimeError("This row is detached from its session.")

    __repr__ = __str__


def misbehave(run):
    """Do what the payload's name asks for, and return the handler's result."""
    name = run.payload.partition("/")[2]
    if name == "poison":
        os.kill(os.getpid(), signal.SIGKILL)
    while name.startswith("blocks on ") and Path(name.removeprefix("blocks on ")).exists():
        time.sleep(0.02)
    return Unprintable() if name == "unprintable" else None


@handlers.channel("sync")
def sync_work(run):
    params = run.payload, run.scheduled_at, uuid4()
    while not run.payload.endswith("/nothing"):
        try:
            with psycopg.connect(os.environ["RIG_DSN"], **CONNECTION) as conn:
                conn.execute(WORK, params)
            break
        except psycopg.OperationalError:
            time.sleep(0.1)
    return misbehave(run)


@handlers.channel("async", concurrency=20)
async def async_work(run):
    params = run.payload, run.scheduled_at, uuid4()
    while not run.payload.endswith("/nothing"):
        try:
            conn = await psycopg.AsyncConnection.connect(os.environ["RIG_DSN"], **CONNECTION)
            async with conn:
                await conn.execute(WORK, params)
            break
        except psycopg.OperationalError:
            await asyncio.sleep(0.1)
    return misbehave(run)

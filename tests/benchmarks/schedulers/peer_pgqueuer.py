"""PgQueuer on asyncpg and uvloop, with its default durable tables."""

import json
import sys
import time
from importlib.metadata import version
from typing import ClassVar

import asyncpg
import uvloop
from base import HIT, Peer, announce_ready
from pgqueuer import PgQueuer
from pgqueuer.db import AsyncpgDriver, SyncPsycopgDriver
from pgqueuer.queries import Queries, SyncQueries


class PgQueuerPeer(Peer):
    variants: ClassVar[dict] = {
        "tuned": {"batch_size": 200, "pool": 10, "pooled_driver": False},
        "default": {"batch_size": 10, "pool": 10, "pooled_driver": False},
    }
    cron_grain = tick = 1
    setup_per_job = 0.001
    stored_sql = "SELECT count(*) FROM pgqueuer_schedules"
    pending_sql = "SELECT EXISTS (SELECT FROM pgqueuer)"

    def install(self):
        async def create():
            connection = await asyncpg.connect(self.dsn)
            await Queries(AsyncpgDriver(connection)).install()
            await connection.close()

        uvloop.run(create())
        self.producer = SyncQueries(SyncPsycopgDriver(self.db))
        return version("pgqueuer")

    def enqueue(self, ids, handler):
        self.producer.enqueue([handler] * len(ids), [b"%d" % i for i in ids], [0] * len(ids))


async def work(spec):
    pool = await asyncpg.create_pool(
        spec["dsn"], min_size=spec["pool"], max_size=spec["pool"], reset=skip_reset
    )
    if spec["pooled_driver"]:
        queuer = PgQueuer.from_asyncpg_pool(await asyncpg.create_pool(spec["dsn"]))
    else:
        queuer = PgQueuer.from_asyncpg_connection(await asyncpg.connect(spec["dsn"]))
    hit = HIT.format("$1")

    @queuer.entrypoint("insert")
    async def insert(job):
        await pool.execute(hit, int(job.payload))

    @queuer.entrypoint("noop")
    async def noop(job):
        pass

    async def recurring(schedule):
        await pool.execute(hit, int(schedule.entrypoint))

    began = time.time()
    for job in range(spec["jobs"]):
        queuer.schedule(str(job), spec["cron"])(recurring)
    announce_ready(spec, began)
    await queuer.run(batch_size=spec["batch_size"])


async def skip_reset(connection):
    """Spare the handler asyncpg's extra round trip on release, which other pools don't make."""


PEER = PgQueuerPeer

if __name__ == "__main__":
    uvloop.run(work(json.loads(sys.argv[1])))

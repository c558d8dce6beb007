"""Procrastinate on psycopg and uvloop, keeping finished jobs and their events (its default)."""

import json
import sys
import time
from importlib.metadata import version
from typing import ClassVar

import procrastinate
import uvloop
from base import HIT, Peer, announce_ready
from psycopg_pool import AsyncConnectionPool


class Procrastinate(Peer):
    variants: ClassVar[dict] = {
        "tuned": {"concurrency": 30, "pool": 10},
        "default": {"concurrency": 1, "pool": 4},
    }
    cron_grain = tick = 1
    setup_per_job = 0.001
    pending_sql = "SELECT EXISTS (SELECT FROM procrastinate_jobs WHERE status IN ('todo', 'doing'))"
    producer = None

    def install(self):
        connector = procrastinate.SyncPsycopgConnector(conninfo=self.dsn, min_size=1, max_size=1)
        self.producer = procrastinate.App(connector=connector).open()
        self.producer.schema_manager.apply_schema()
        return version("procrastinate")

    def enqueue(self, ids, handler):
        self.producer.configure_task(handler).batch_defer(*({"job": i} for i in ids))

    def failures(self):
        failed = self.scalar("SELECT count(*) FROM procrastinate_jobs WHERE status = 'failed'")
        return {"failed": failed} if failed else {}

    def stop(self):
        super().stop()
        self.producer.close()


async def work(spec):
    size = {"min_size": spec["pool"], "max_size": spec["pool"]}
    app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=spec["dsn"], **size))
    pool = AsyncConnectionPool(spec["dsn"], kwargs={"autocommit": True}, open=False, **size)
    hit = HIT.format("%s")

    @app.task(name="insert")
    async def insert(job, timestamp=None):
        async with pool.connection() as connection:
            await connection.execute(hit, [job])

    @app.task(name="noop")
    async def noop(job):
        pass

    await pool.open(wait=True)
    async with app.open_async():
        began = time.time()
        for job in range(spec["jobs"]):
            app.periodic(cron=spec["cron"], periodic_id=str(job), task_kwargs={"job": job})(insert)
        announce_ready(spec, began)
        await app.run_worker_async(concurrency=spec["concurrency"])


PEER = Procrastinate

if __name__ == "__main__":
    uvloop.run(work(json.loads(sys.argv[1])))

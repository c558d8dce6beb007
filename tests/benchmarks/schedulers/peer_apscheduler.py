"""APScheduler 3 with its SQLAlchemy job store and thread pool. It keeps no run history."""

import json
import sys
import threading
import time
from importlib.metadata import version
from typing import ClassVar

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from base import HIT, Peer, announce_ready
from psycopg_pool import ConnectionPool

pool = None


def insert(job):
    with pool.connection() as connection:
        connection.execute(HIT.format("%s"), [job])


def noop(job):
    pass


def paused_scheduler(spec):
    url = spec["dsn"].replace("postgresql:", "postgresql+psycopg:", 1)
    scheduler = BackgroundScheduler(
        jobstores={"default": SQLAlchemyJobStore(url=url)},
        executors={"default": ThreadPoolExecutor(spec["threads"])},
        job_defaults={"misfire_grace_time": spec["misfire_grace_time"]},
        timezone="UTC",
    )
    scheduler.start(paused=True)
    return scheduler


class APScheduler(Peer):
    variants: ClassVar[dict] = {
        "tuned": {"threads": 10, "misfire_grace_time": None},
        "default": {"threads": 10, "misfire_grace_time": 1},
    }
    cron_grain = tick = 1
    setup_per_job = 0.003
    pending_sql = "SELECT EXISTS (SELECT FROM apscheduler_jobs)"
    wakes = False

    def install(self):
        self.producer = paused_scheduler({"dsn": self.dsn, **self.options})
        return version("apscheduler")

    def enqueue(self, ids, handler):
        for job in ids:
            self.producer.add_job(f"peer_apscheduler:{handler}", args=[job])

    def failures(self):
        missed = (self.home / "worker.log").read_text().count("was missed by") if self.worker else 0
        return {"misfired": missed} if missed else {}


def work(spec):
    global pool
    pool = ConnectionPool(
        spec["dsn"], min_size=spec["threads"], kwargs={"autocommit": True}, open=True
    )
    pool.wait()
    scheduler = paused_scheduler(spec)
    names = ("minute", "hour", "day", "month", "day_of_week", "second")
    fields = dict(zip(names, spec["cron"].split(), strict=False))
    began = time.time()
    for job in range(spec["jobs"]):
        scheduler.add_job(insert, "cron", args=[job], id=str(job), **fields)
    announce_ready(spec, began)
    scheduler.resume()
    threading.Event().wait()


PEER = APScheduler

if __name__ == "__main__":
    import peer_apscheduler  # Stored jobs name their function by module, which can't be __main__.

    peer_apscheduler.work(json.loads(sys.argv[1]))

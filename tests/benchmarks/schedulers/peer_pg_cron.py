"""pg_cron: runs inside the server, one new backend for each run."""

import time
from typing import ClassVar

from base import HIT, Peer


class PgCron(Peer):
    variants: ClassVar[dict] = {
        "libpq": {"cron.max_running_jobs": 32},
        "bgworker": {
            "cron.use_background_workers": "on",
            "cron.max_running_jobs": 32,
            "max_worker_processes": 64,
        },
    }

    def server_settings(self):
        return {"shared_preload_libraries": "pg_cron", "cron.host": self.sockets, **self.options}

    def install(self):
        self.db.execute("CREATE EXTENSION pg_cron")
        version = self.scalar("SELECT extversion FROM pg_extension WHERE extname = 'pg_cron'")
        if tuple(map(int, version.split("-")[0].split("."))) >= (1, 5):
            self.tick, self.tick_on_clock = 1, False
        return version

    def cron(self, at):
        return "1 seconds" if at is None and self.tick == 1 else super().cron(at)

    def start(self, jobs=0, cron=""):
        began = time.time()
        self.db.execute(
            "SELECT count(cron.schedule('job' || i, %s::text, format(%s::text, i)))"
            " FROM generate_series(1, %s::int) AS i",
            [cron, HIT.format("%s"), jobs],
        )
        ready = time.time()
        if jobs > 1:
            # So many changes overflow the server's invalidation queue, and pg_cron overlooks the
            # reset that follows. One more change, once it has looked, makes it read its jobs.
            time.sleep(1.5)
            self.db.execute("SELECT cron.alter_job(1, active := true)")
        return began, ready

    def failures(self):
        sql = "SELECT return_message, count(*) FROM cron.job_run_details"
        return dict(self.db.execute(sql + " WHERE status = 'failed' GROUP BY 1").fetchall())


PEER = PgCron

"""relay-pg, with its default settings: the real command, as role pgrelay."""

import os
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar

from base import HIT, Peer, Unsupported

from relay_pg import migrate


class RelayPeer(Peer):
    variants: ClassVar[dict] = {
        "channel": {"lane": "action"},
        "adhoc": {"lane": "adhoc"},
        "handler": {"lane": "handler", "module": "relay_handlers"},
        "async": {"lane": "handler", "module": "relay_async_handlers"},
    }
    cron_grain = tick = 1
    setup_per_job = 0.0003
    pending_sql = "SELECT EXISTS (SELECT FROM pgrelay.run)"
    others = ()

    def install(self):
        migrate(self.db)
        self.db.execute("GRANT INSERT ON hits TO pgrelay")
        actions = {"insert": HIT.format("$1::int"), "noop": "SELECT"}
        for name, action in actions.items():
            action = action if self.options["lane"] == "action" else None
            self.db.execute("SELECT pgrelay.register(%s, %s)", [name, action])
        self.processor_dsn = self.dsn.replace("postgres@", "pgrelay@")
        return version("relay-pg")

    def cron(self, at):
        fields = super().cron(at).split()
        return " ".join(fields[5:] + fields[:5])  # Seconds come first.

    def enqueue(self, ids, handler):
        if self.options["lane"] == "adhoc":
            if handler != "insert":
                raise Unsupported("ad-hoc SQL has no handler")
            call, argument = "run_sql(format(%s::text, i))", HIT.format("%s")
        else:
            call, argument = "notify(%s, i::text)", handler
        sql = f"SELECT count(pgrelay.{call}) FROM generate_series(%s::int, %s::int) i"
        self.db.execute(sql, [argument, ids[0], ids[-1]])

    def register(self, specs, zones=None, first=0):
        """One job for each spec, numbered from `first`."""
        adhoc = self.options["lane"] == "adhoc"
        self.db.execute(
            "SELECT count(pgrelay.schedule_job('job' || i, spec, format(%s::text, i), %s, "
            "p_timezone := zone)) FROM unnest(%s::text[], %s::text[]) WITH ORDINALITY "
            "s (spec, zone, n), LATERAL (SELECT n - 1 + %s) number (i)",
            [
                HIT.format("%s") if adhoc else "%s",
                "pg_relay_adhoc" if adhoc else "insert",
                *(specs, zones or [], first),
            ],
        )

    def start(self, jobs=0, cron=""):
        began = time.time()
        self.register([cron] * jobs)
        registered = time.time()
        count = self.options.get("processors", 1)
        logs = [self.home / f"worker{n or ''}.log" for n in range(count)]
        self.worker, *self.others = map(self.launch, logs)
        while self.worker.poll() is None:
            if any("Processor started" in log.read_text() for log in logs):
                break
            time.sleep(0.001)
        return began, registered if jobs else time.time()

    def launch(self, log_file):
        argv = [sys.executable, "-m", "relay_pg", "run"]
        if module := self.options.get("module"):
            argv += ["--handlers", f"{module}:handlers"]
        if workers := self.options.get("workers"):
            argv += ["--workers", str(workers)]
        env = os.environ | {"RELAY_PG_DSN": self.processor_dsn}
        with log_file.open("w") as log:
            return subprocess.Popen(argv, stderr=log, env=env, cwd=Path(__file__).parent)

    def stop(self):
        super().stop()
        for process in self.others:
            process.kill()
            process.wait()

    def failures(self):
        # Only the newest rows: a burst asks twice a second, and the log may be huge.
        newest = "SELECT * FROM pgrelay.log ORDER BY id DESC LIMIT 1000"
        sql = f"SELECT error, count(*) FROM ({newest}) l WHERE outcome <> 'ok' GROUP BY 1"
        return dict(self.db.execute(sql).fetchall())


PEER = RelayPeer

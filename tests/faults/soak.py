"""Four Processors under random faults: `nox -s soak`, or `python -m tests.faults.soak`.

It prints its counts as Markdown tables, and exits with 1 if a promise was broken.
"""

import argparse
import itertools
import math
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter, deque
from pathlib import Path

import psutil

from tests.faults.rig import CHANNELS, LANES, Rig
from tests.faults.soak_report import Rescue, Sample, report
from tests.support import wait_until
from tests.support.databases import Server
from tests.support.processes import Background

PER_MINUTE = {"kill": 11, "restart": 0.6, "cut": 3, "freeze": 0.3}
WORKERS = 8
FREEZE_SECONDS = 27  # Longer than the lease.
SEND_EVERY = 0.5
SAMPLE_EVERY = 2
JOBS = [f"{lane}/tick~300" for lane in LANES if lane != "run_sql"]


class Soak:
    """One thread sends the work and causes the faults, so it knows what was accepted."""

    def __init__(self, server, directory, rng):
        self.server, self.directory, self.rng = server, directory, rng
        self.counts = Counter()
        self.rescues, self.samples, self.restarts = [], [], []
        self.launched = []
        self._thaw_at = {}
        self._numbers = itertools.count()
        self.rig = rig = Rig(server.create_database(), self._launch).install()
        rig.rows("SELECT pgrelay.register('serial', 'CALL public.work($1, false)', 0, 'channel')")
        self.veteran, *self.mortals = rig.start_many(4, "--workers", WORKERS)
        self.veteran_id = rig.fleet()[self.veteran.pid]
        for key in JOBS:
            rig.schedule(key, "1 second", missed="once" if key.startswith("detached") else "all")

    def _launch(self, *args, env, dsn, cwd, wait):
        log = self.directory / f"processor-{len(self.launched)}.log"
        self.launched.append(Background(["run", *args], log, env | {"RELAY_PG_DSN": dsn}, cwd=cwd))
        return self.launched[-1]

    def run(self, minutes):
        seconds, began = minutes * 60, time.monotonic()
        faults = deque(
            sorted(
                # One in each of equal spans, so that they are spread over the whole soak.
                (began + (index + self.rng.random()) * seconds / count, kind)
                for kind, rate in PER_MINUTE.items()
                for count in [math.ceil(rate * minutes)]
                for index in range(count)
            )
        )
        send_at = sample_at = began
        while (now := time.monotonic()) < began + seconds or faults:
            if now >= send_at:
                send_at = now + SEND_EVERY
                self._send()
            if now >= sample_at:
                sample_at = now + SAMPLE_EVERY
                self._sample()
            if faults and now >= faults[0][0] and getattr(self, faults[0][1])():
                self.counts[faults.popleft()[1]] += 1
            self._tend()
            time.sleep(self.rng.uniform(0.02, 0.08))

    def settle(self):
        """Cause no more faults, and wait for all that was sent or came due until now."""
        rig = self.rig
        self.ended_at = rig.value("SELECT now()")
        caught_up = (
            "SELECT count(DISTINCT job) FROM pgrelay.log WHERE outcome = 'ok' AND scheduled_at > %s"
        )
        unfinished = "SELECT FROM pgrelay.list_runs() WHERE scheduled_at <= %s"

        def settled():
            self._tend()
            return (
                not self._thaw_at
                and all(rescue.ended for rescue in self.rescues)
                and not rig.rows(unfinished, self.ended_at)
                and rig.value(caught_up, self.ended_at) == len(JOBS)
            )

        wait_until(settled, "the fleet to finish its work", timeout=120)

    def _send(self):
        number = next(self._numbers)
        self.rig.send(*(f"{lane}/free~400#{number}" for lane in (*CHANNELS, "run_sql")))
        key = f"sql/serial~100#{number}"
        self.rig.ids[key] = self.rig.value("SELECT pgrelay.notify('serial', %s)", key)

    def _sample(self):
        process = psutil.Process(self.veteran.pid)
        self.samples.append(
            Sample(
                process.memory_info().rss / 2**20,
                len(self._backends_of(self.veteran)),
                process.num_threads(),
                process.num_fds(),
                len(self.rig.backends()),
            )
        )

    def _backends_of(self, processor):
        return self.rig.column(
            "SELECT b.pid FROM pgrelay.backend b JOIN pg_stat_activity USING (pid, backend_start)"
            " JOIN pgrelay.processor p ON p.id = b.processor WHERE p.pid = %s",
            processor.pid,
        )

    def _tend(self):
        """Time the rescues, thaw the frozen, and replace Processors that could not start."""
        now = time.monotonic()
        if waiting := [rescue for rescue in self.rescues if not rescue.ended]:
            listed = self.rig.column("SELECT id FROM pgrelay.processor")
            for rescue in waiting:
                if rescue.processor not in listed:
                    rescue.ended = now
        for processor, moment in list(self._thaw_at.items()):
            rescued = all(rescue.ended for rescue in self.rescues if rescue.fault == "freeze")
            if now >= moment and rescued:
                processor.send_signal(signal.SIGCONT)
                del self._thaw_at[processor]
        for processor in self.mortals[:]:
            if processor.poll() is not None:  # Fair only if the database was down at its start.
                self.counts["exit"] += "Processor started" in processor.log
                self._replace(processor)

    def _replace(self, processor):
        self.mortals.remove(processor)
        self.mortals.append(self.rig.start("--workers", WORKERS))

    def _victim(self, fault):
        """A mortal that is at work, if there is one, and otherwise any that is in the fleet."""
        live = "SELECT pid, id, running > 0 FROM pgrelay.list_processors() WHERE alive"
        free = {each.pid: each for each in self.mortals if each not in self._thaw_at}
        taken = {rescue.processor for rescue in self.rescues}
        found = [row for row in self.rig.rows(live) if row[0] in free and row[1] not in taken]
        if not found:
            return None
        pid, name, busy = self.rng.choice([row for row in found if row[2]] or found)
        self.counts[f"busy {fault}"] += busy
        self.rescues.append(Rescue(fault, name, time.monotonic()))
        return free[pid]

    def kill(self):
        if victim := self._victim("kill"):
            victim.kill()
            victim.wait()
            self._replace(victim)
        return victim

    def freeze(self):
        if victim := self._victim("freeze"):
            victim.send_signal(signal.SIGSTOP)
            self._thaw_at[victim] = time.monotonic() + FREEZE_SECONDS
        return victim

    def cut(self):
        """End one session of any Processor, the veteran included."""
        if backends := self.rig.backends():
            self.rig.rows("SELECT pg_terminate_backend(%s)", self.rng.choice(backends))
        return backends

    def restart(self):
        self.server.restart("immediate")
        self.rig.reconnect()
        self.restarts.append(time.monotonic())
        return True

    def close(self):
        for processor in self.launched:
            processor.kill()
            processor.wait()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args(argv)
    directory = Path(tempfile.mkdtemp(prefix="relay-pg-soak-"))
    print(f"Seed {options.seed}. If it fails, the logs stay in {directory}.", file=sys.stderr)
    server, soak = Server(directory, {"fsync": "on"}), None
    try:
        soak = Soak(server.boot(), directory, random.Random(options.seed))
        soak.run(options.minutes)
        soak.settle()
        text, broken = report(soak, JOBS, WORKERS)
    finally:
        if soak:
            soak.close()
        server.close("immediate")
    print(text)
    for problem in broken[:50]:
        print(f"BROKEN: {problem}", file=sys.stderr)
    if not broken:
        shutil.rmtree(directory)
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())

"""Workloads for relay-pg alone, on inputs unlike those that it is compared on."""

import asyncio
import math
import random
import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import psycopg
import workloads
from base import HIT
from workloads import first_starts, hit_count, percentile, spread

from relay_pg import Relay

ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe"]


def varied_spec(pick: random.Random, at: datetime) -> str:
    """One of very many specs that are due at `at`, and not again for an hour."""
    hours = ",".join(map(str, sorted({at.hour, *pick.sample(range(24), 3)})))
    days = ",".join(map(str, sorted({at.day, *pick.sample(range(1, 29), 2)})))
    day_fields = pick.choice([f"{days} * *", f"* * {at:%a},sun", f"{days} {at:%b} mon#2", "* * *"])
    return f"{at.second} {at.minute} {hours} {day_fields}"


def varied(peer, args) -> dict:
    """A burst of jobs with different specs and zones."""
    n, pick = args.n or 10_000, random.Random(0)
    due = math.ceil(time.time() + 5 + n * peer.setup_per_job)
    zones = [pick.choice(ZONES) for _ in range(n)]
    specs = [varied_spec(pick, datetime.fromtimestamp(due, ZoneInfo(zone))) for zone in zones]
    began = time.time()
    peer.register(specs, zones)
    result = {"n": n, "specs": len(set(specs)), "register_s": round(time.time() - began, 2)}
    peer.start()
    time.sleep(due - time.time())
    while hit_count(peer) < n and time.time() < due + 120:
        time.sleep(0.5)
    starts = first_starts(peer)
    return result | {"last_s": round(max(starts.values()) - due, 3), "not_started": n - len(starts)}


def timed_drain(peer, n: int) -> dict:
    _, ready = peer.start()
    peer.wait_for(lambda: not peer.scalar(peer.pending_sql), 300, "drain")
    return {"n": n, "per_s": round(n / (time.time() - ready)), "not_started": n - hit_count(peer)}


def channels(peer, args) -> dict:
    """Events spread over 200 channels."""
    n, each = args.n or 20_000, "FROM generate_series(0, %s::int) i"
    peer.db.execute(f"SELECT pgrelay.register('c' || i, %s) {each}", [HIT.format("$1::int"), 199])
    peer.db.execute(f"SELECT pgrelay.notify('c' || mod(i, 200), i::text) {each}", [n - 1])
    return timed_drain(peer, n)


def mixed(peer, args) -> dict:
    """One event in a thousand takes half a second."""
    n = args.n or 20_000
    slow = " FROM pg_sleep(CASE WHEN mod($1::int, 1000) = 500 THEN 0.5 ELSE 0 END)"
    action = "INSERT INTO hits SELECT $1::int, clock_timestamp()" + slow
    peer.db.execute("SELECT pgrelay.update('insert', %s)", [action])
    peer.enqueue(range(n), "insert")
    return timed_drain(peer, n)


def clients(peer, args) -> dict:
    """Sixteen clients call notify(), one commit each, while a Processor drains."""
    peer.start()
    script = peer.home / "notify.sql"
    script.write_text("SELECT pgrelay.notify('insert', '1');\n")
    options = ["-n", "-c", "16", "-j", "2", "-T", "10", "-M", "prepared", "-f", script, peer.dsn]
    subprocess.run([peer.server.bindir / "pgbench", *options], check=True, capture_output=True)
    peer.wait_for(lambda: not peer.scalar(peer.pending_sql), 60, "drain")
    late = "SELECT date_part('epoch', started_at - due_at) FROM pgrelay.log"
    waits = [seconds for (seconds,) in peer.db.execute(late)]
    return {"per_s": round(len(waits) / 10), **spread("wait", waits)}


def delayed(peer, args) -> dict:
    """A drain with a millisecond added to each of the Processor's round trips."""
    near = peer.home / "near"
    near.mkdir()

    async def carry(reader, writer, delay):
        while data := await reader.read(2**20):
            await asyncio.sleep(delay)
            writer.write(data)
        writer.close()

    async def connected(reader, writer):
        far = await asyncio.open_unix_connection(peer.sockets / ".s.PGSQL.5432")
        await asyncio.gather(carry(reader, far[1], 0.001), carry(far[0], writer, 0))

    loop = asyncio.new_event_loop()
    loop.run_until_complete(asyncio.start_unix_server(connected, near / ".s.PGSQL.5432"))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    peer.processor_dsn = peer.processor_dsn.replace(str(peer.sockets), str(near))
    return workloads.drain(peer, args)


def shared(peer, args) -> dict:
    """Idle, on a server where somebody else commits twice a second. Their cost is counted too."""

    def commit():
        with suppress(psycopg.OperationalError), psycopg.connect(peer.dsn, autocommit=True) as db:
            while db.execute("SELECT pg_current_xact_id()"):
                time.sleep(0.5)

    threading.Thread(target=commit, daemon=True).start()
    return workloads.idle(peer, args)


def median_ms(call, times: int = 21) -> float:
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    return round(percentile(seconds, 0.5) * 1e3, 1)


def reads(relay: Relay) -> dict:
    calls = {
        "get_job": lambda: relay.get_job("job77"),
        "job_history": lambda: relay.job_history("job77"),
        "status": relay.status,
        "list_page": lambda: relay.list_scheduled_jobs(after="job5", limit=50),
    }
    return {f"{name}_ms": median_ms(call) for name, call in calls.items()}


def lateness(peer, seconds: float, label: str) -> dict:
    since = datetime.now(UTC)
    time.sleep(seconds)
    rows = peer.db.execute("SELECT at FROM hits WHERE job = -1 AND at > %s", [since]).fetchall()
    return {f"{label}_runs": len(rows), **spread(label, [at.microsecond / 1e6 for (at,) in rows])}


def scale(peer, args) -> dict:
    """A million jobs that are not due, with ten log rows each. Then half of the log is purged."""
    n, later = args.n or 1_000_000, peer.cron((time.time() // 60 + 12 * 60) * 60)
    began = time.time()
    for first in range(0, n, 50_000):
        peer.register([later] * min(50_000, n - first), first=first)
    result = {"n": n, "register_s": round(time.time() - began, 1)}
    peer.db.execute(
        "INSERT INTO pgrelay.log (queue_id, channel, outcome, started_at, finished_at) "
        "SELECT 1 + mod(i, %(n)s), 'insert', 'ok', at, at FROM generate_series(1, 10 * %(n)s) i, "
        "LATERAL (SELECT now() - interval '48 hours' * (1 - i / 10.0 / %(n)s)) past (at)",
        {"n": n},
    )
    _, began = peer.start()
    unplanned = "SELECT count(*) FROM pgrelay.list_scheduled_jobs(p_state := 'awaiting processor', "
    while peer.scalar(unplanned + "p_limit := 1)"):
        time.sleep(3)
    result["plan_s"] = round(time.time() - began)
    workloads.settle(peer)
    peer.db.execute("CHECKPOINT")
    result |= workloads.idle_cost(peer, 60)
    with Relay(peer.dsn) as relay:
        result |= reads(relay)
        relay.schedule_job("tick", "* * * * * *", "-1", channel="insert")
        time.sleep(2)
        result |= lateness(peer, 30, "late")
        with psycopg.connect(peer.dsn, autocommit=True) as purger:
            purge = threading.Thread(target=purger.execute, args=["SELECT pgrelay.purge(24)"])
            purge.start()
            result |= lateness(peer, 10, "late_purging")
            purge.join()
    return result


def calls(peer, args) -> dict:
    """Each client call and each command, start-up included, with 10,000 jobs."""
    peer.start(10_000, peer.cron((time.time() // 60 + 12 * 60) * 60))
    time.sleep(3)
    with Relay(peer.dsn) as relay:
        client = {
            "schedule_job": lambda: relay.schedule_job("x", "0 3 * * *", "SELECT 1"),
            "pause_and_resume": lambda: (relay.pause_job("x"), relay.resume_job("x")),
            "run_job_now": lambda: relay.run_job_now("x"),
            "notify": lambda: relay.notify("noop"),
            "run_sql": lambda: relay.run_sql("SELECT 1"),
            "list_runs": relay.list_runs,
            "list_channels": relay.list_channels,
        }
        result = {f"{name}_ms": median_ms(call) for name, call in client.items()} | reads(relay)
    commands = [["next", "0 3 * * *"], ["schedule", "y", "@daily", "SELECT 1"], ["pause", "y"]]
    commands += [["run-now", "y"], ["history", "x"], ["status"], ["jobs", "--limit", "50"]]
    for command in [*commands, ["migrate"]]:
        argv = [sys.executable, "-m", "relay_pg", "--dsn", peer.dsn, *command]
        result[f"relay-pg {command[0]}_ms"] = median_ms(
            lambda argv=argv: subprocess.run(argv, check=True, capture_output=True), 7
        )
    return result


WORKLOADS = {
    f.__name__: f for f in (varied, channels, mixed, clients, delayed, shared, scale, calls)
}

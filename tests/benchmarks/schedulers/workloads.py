"""The workloads that every scheduler is measured on."""

import math
import random
import time
from contextlib import suppress
from itertools import pairwise

import psutil
import psycopg
from base import HIT, Peer, Unsupported


def percentile(values: list, share: float) -> float:
    """Nearest rank, so p99 of fewer than 100 samples is the maximum."""
    return sorted(values)[max(0, math.ceil(share * len(values)) - 1)]


def spread(label: str, seconds: list) -> dict:
    shares = {"p50": 0.5, "p99": 0.99} if seconds else {}
    return {f"{label}_{k}_ms": round(percentile(seconds, s) * 1e3, 2) for k, s in shares.items()}


def first_starts(peer: Peer) -> dict:
    sql = "SELECT job, extract(epoch FROM min(at))::float8 FROM hits GROUP BY job"
    return dict(peer.db.execute(sql).fetchall())


def hit_count(peer: Peer) -> int:
    return peer.scalar("SELECT count(*) FROM hits")


def burst(peer: Peer, args) -> dict:
    """`n` recurring jobs all due at one instant."""
    n, limit = args.n or 1000, args.seconds or 120
    grain = peer.cron_grain if args.any_second else 60
    due = math.ceil((time.time() + 4 + n * peer.setup_per_job) / grain) * grain
    peer.start(n, peer.cron(due))
    if time.time() > due - 1:
        raise RuntimeError("registration ran into the boundary: raise setup_per_job")
    time.sleep(max(0, due - 0.2 - time.time()))
    before = cpu_seconds(peer)
    time.sleep(max(0, due - time.time()))
    while time.time() < due + limit and hit_count(peer) + sum(peer.failures().values()) < n:
        time.sleep(0.5)
    delays = [at - due for at in first_starts(peer).values()]
    marks = {"first_s": 0, "median_s": 0.5, "last_s": 1} if delays else {}
    return {
        "n": n,
        **{name: round(percentile(delays, share), 3) for name, share in marks.items()},
        "not_started": n - len(delays),
        "duplicates": hit_count(peer) - len(delays),
        "cpu_us": cpu_us(peer, before, n),
        "watched_s": round(time.time() - due, 1),
    }


def punctuality(peer: Peer, args) -> dict:
    """One job at the finest grain. Each run is late against the oldest tick it could serve."""
    tick = peer.tick
    peer.start(1, peer.cron(None))
    time.sleep(args.seconds or 100 * tick + 3)
    rows = peer.db.execute("SELECT extract(epoch FROM at)::float8 FROM hits ORDER BY at")
    starts = [at for (at,) in rows]
    if tick == 1:
        starts = starts[2:]  # Start-up catch-up is not lateness.
    elif starts:
        starts.insert(0, starts[0] - tick)  # Minute ticks are scarce: count the first too.
    late = [
        now - ((before // tick * tick if peer.tick_on_clock else before) + tick)
        for before, now in pairwise(starts)
    ]
    ticks = round((starts[-1] - starts[0]) / tick) if starts else 0
    return {"tick_s": tick, "runs": len(late), "ticks": ticks, **spread("late", late)}


def drain(peer: Peer, args) -> dict:
    """`n` queued one-shots, timed from worker ready until every completion is committed."""
    n = args.n or 20_000
    began = time.time()
    for low in range(0, n, 1000):
        peer.enqueue(range(low, min(n, low + 1000)), args.handler)
    result = {"n": n, "handler": args.handler, "enqueue_s": round(time.time() - began, 2)}
    peer.db.execute("ANALYZE")
    _, ready = peer.start()
    before = cpu_seconds(peer)
    peer.wait_for(lambda: not peer.scalar(peer.pending_sql), args.seconds or 300, "drain")
    if args.handler == "insert":
        peer.wait_for(lambda: hit_count(peer) >= n, 10)
    result["per_s"] = round(n / (time.time() - ready))
    result["cpu_us"] = cpu_us(peer, before, n)
    if args.handler == "insert":
        started = len(first_starts(peer))
        result |= {"not_started": n - started, "duplicates": hit_count(peer) - started}
    return result


def wake(peer: Peer, args) -> dict:
    """Single events on an idle system, from the enqueue's return and from its call."""
    if not (peer.pending_sql and peer.wakes):
        raise Unsupported("cannot be handed an event by another process")
    n, warmup, pause = args.n or 200, 10, random.Random(0)
    peer.start()
    time.sleep(1)
    sent = {}
    for job in range(-warmup, n):
        called = time.time()
        peer.enqueue(range(job, job + 1), "insert")
        sent[job] = called, time.time()
        time.sleep(pause.uniform(0.03, 0.07))
        peer.wait_for(lambda job=job: hit_count(peer) > job + warmup, 60, "wake")
    starts = first_starts(peer)
    return {
        "n": n,
        **spread("from_commit", [starts[job] - sent[job][1] for job in range(n)]),
        **spread("from_call", [starts[job] - sent[job][0] for job in range(n)]),
    }


def tree_total(pid: int, measure) -> float:
    root, total = psutil.Process(pid), 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += measure(process)
    return total


def roots(peer: Peer) -> dict:
    return {"postgres": peer.server.pid} | ({"worker": peer.worker.pid} if peer.worker else {})


def process_cpu(process: psutil.Process) -> float:
    """Its own time, exactly, and that of its children that have exited, in 10 ms ticks."""
    try:
        own = time.clock_gettime(~process.pid << 3 | 2)  # What Linux's clock_getcpuclockid gives.
    except OSError:
        raise psutil.NoSuchProcess(process.pid) from None
    return own + sum(process.cpu_times()[2:4])


def cpu_seconds(peer: Peer) -> dict:
    return {k: tree_total(pid, process_cpu) for k, pid in roots(peer).items()}


def cpu_us(peer: Peer, before: dict, runs: int) -> dict:
    return {k: round((v - before[k]) * 1e6 / runs) for k, v in cpu_seconds(peer).items()}


def idle(peer: Peer, args) -> dict:
    """`n` registered jobs, none due."""
    n, window = args.n or 10_000, args.seconds or 60
    began, ready = peer.start(n, peer.cron((time.time() // 60 + 12 * 60) * 60))
    time.sleep(15)
    if not args.unsettled:
        settle(peer)
    return {"n": n, "register_s": round(ready - began, 2)} | idle_cost(peer, window)


def settle(peer: Peer) -> None:
    """Do now what autovacuum would do once, after initdb, the install and the registration."""
    peer.db.execute("VACUUM ANALYZE")
    with psycopg.connect(peer.dsn, dbname="template1", autocommit=True) as template:
        template.execute("VACUUM ANALYZE")
    time.sleep(3)


def idle_cost(peer: Peer, window: float) -> dict:
    before = cpu_seconds(peer)
    time.sleep(window)
    result = {"runs": hit_count(peer)}
    for name, used in cpu_seconds(peer).items():
        result[f"{name}_cpu_s_per_min"] = round((used - before[name]) * 60 / window, 3)
    for name, pid in roots(peer).items():
        kind = "pss" if name == "postgres" else "rss"  # RSS would recount shared buffers.
        size = tree_total(pid, lambda p, kind=kind: getattr(p.memory_full_info(), kind))
        result[f"{name}_{kind}_mb"] = round(size / 2**20)
    return result


def floor(peer: Peer, args) -> dict:
    """The job's INSERT alone, one commit each on one connection: how fast the machine is now."""
    n, began = args.n or 5000, time.time()
    for job in range(n):
        peer.db.execute(HIT.format("%s"), [job])
    return {"n": n, "per_s": round(n / (time.time() - began))}


WORKLOADS = {f.__name__: f for f in (burst, punctuality, drain, wake, idle, floor)}

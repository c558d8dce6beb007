"""Checks every promise against what a soak left in the database, and tabulates it."""

import statistics
from collections import Counter, defaultdict
from datetime import timedelta
from typing import NamedTuple

import attrs

from tests.faults.rig import LANES, lane_of, promise_kept

LEASE = 20
SECOND = timedelta(seconds=1)
LANE_NAMES = {
    "sql": "SQL channel",
    "inline": "Inline job",
    "detached": "Detached job",
    "run_sql": "`run_sql`",
    "sync": "Sync handler",
    "async": "Async handler",
}


@attrs.define
class Rescue:
    fault: str
    processor: str
    began: float
    ended: float | None = None


class Sample(NamedTuple):
    memory: float
    connections: int
    threads: int
    descriptors: int
    fleet_connections: int


def report(soak, jobs, workers):
    """Returns the Markdown, and a description of each broken promise."""
    broken = []
    tables = [_faults(soak, broken), _runs(soak, jobs, broken), _resources(soak, workers, broken)]
    return "\n\n".join(map(_markdown, tables)), broken


def _markdown(rows):
    rows = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def _faults(soak, broken):
    rig, counts = soak.rig, soak.counts
    took = defaultdict(list)
    for rescue in soak.rescues:
        near = [at for at in soak.restarts if rescue.began - LEASE - 2 < at < rescue.ended]
        kind = "restart" if near else rescue.fault
        took[kind].append(rescue.ended - max([rescue.began, *near]))
        if took[kind][-1] > (5 if kind == "kill" else 30):
            broken.append(f"{rescue.processor}: rescued {took[kind][-1]:.1f} s after the {kind}")

    def spread(kind):
        if not (seconds := took[kind]):
            return "none"
        return f"{statistics.median(seconds):.1f} s, {max(seconds):.1f} s ({len(seconds)})"

    evictions = sum(processor.log.count("up for dead") for processor in soak.launched)
    mishaps = {
        "Live Processors given up for dead": max(0, evictions - counts["freeze"]),
        "Processors that exited or logged a traceback": counts["exit"]
        + (soak.veteran.poll() is not None)
        + sum("Traceback" in processor.log for processor in soak.launched),
        "SQL runs that overlapped when they must not": rig.overlaps(),
        "Runs that started early": rig.value("SELECT count(*) FROM effect WHERE at < scheduled_at"),
    }
    broken += [f"{what}: {count}" for what, count in mishaps.items() if count]
    if soak.veteran_id not in rig.fleet().values():
        broken.append("The Processor that was never killed is not in the fleet under its first id.")
    return [
        ["Measure", "Result"],
        ["PostgreSQL", rig.value("SHOW server_version").split()[0]],
        [
            "Processors killed (of them, with runs in hand)",
            f"{counts['kill']} ({counts['busy kill']})",
        ],
        ["Processors frozen past their lease", counts["freeze"]],
        ["Sessions terminated", counts["cut"]],
        ["Immediate database restarts", counts["restart"]],
        ["Rescue after a kill: median, longest (how many)", spread("kill")],
        ["Rescue after a freeze", spread("freeze")],
        ["Rescue after either, within a lease of a restart", spread("restart")],
        *mishaps.items(),
    ]


def _runs(soak, jobs, broken):
    """A run is named by its key and, if it is a job's, its occurrence."""
    rig = soak.rig
    keys = {queue_id: key for key, queue_id in rig.ids.items()}
    logs = {(key, None): [] for key in keys.values() if key not in jobs}
    accounted = defaultdict(list)
    entries = rig.rows(
        "SELECT queue_id, scheduled_at, outcome, attempt, (result->'count')::int FROM pgrelay.log"
        " WHERE scheduled_at <= %s ORDER BY id",
        soak.ended_at,
    )
    for queue_id, at, outcome, attempt, missed in entries:
        key = keys[queue_id]
        if key in jobs:
            accounted[key] += [at + n * SECOND for n in range(missed or 1)]
        if lane_of(key) != "detached" or outcome not in ("missed", "overlap_skipped"):
            logs.setdefault((key, at if key in jobs else None), []).append((outcome, attempt))
    for key in jobs:
        seen = sorted(at for at in accounted[key] if at <= soak.ended_at)
        due = [seen[0] + n * SECOND for n in range((soak.ended_at - seen[0]) // SECOND + 1)]
        if seen != due:
            broken.append(f"{key}: {len(due)} occurrences were due, and {len(seen)} are logged")

    made = rig.rows("SELECT key, scheduled_at FROM effect WHERE scheduled_at <= %s", soak.ended_at)
    effects = Counter((key, at if key in jobs else None) for key, at in made)
    totals = defaultdict(Counter)
    for run in logs.keys() | effects.keys():
        lane, log = lane_of(run[0]), logs.get(run, [])
        kept = promise_kept(lane, log, effects[run])
        totals[lane].update(
            runs=1,
            rescued=any(attempt > 1 for _, attempt in log),
            lost=any(outcome == "lost" for outcome, _ in log),
            repeated=effects[run] > 1,
            broken=not kept,
        )
        if not kept:
            broken.append(f"{run}: {effects[run]} effects, logged {log}")
    columns = "runs", "rescued", "lost", "repeated", "broken"
    return [
        [
            "Lane",
            "Runs",
            "Rescued",
            "Logged `lost`",
            "Took effect twice or more",
            "Broken promises",
        ],
        *([LANE_NAMES[lane], *(totals[lane][column] for column in columns)] for lane in LANES),
    ]


def _resources(soak, workers, broken):
    """The first fifth is left out, since pools and caches fill then."""
    fifth = len(soak.samples) // 5
    early, late = soak.samples[fifth : 2 * fifth], soak.samples[-fifth:]
    most = 1 + 3 + workers + 5 + 1  # Control, bookkeeping, workers, detached and quarantine.
    measures = {  # The title, and how far the median may rise.
        "memory": ("Memory (MiB)", 4),
        "connections": ("Connections", workers),
        "threads": ("Threads", workers),
        "descriptors": ("Open files and sockets", 3 * workers),
        "fleet_connections": ("Connections of the whole fleet", 2 * workers),
    }
    rows = [["The Processor that was never killed", "Second fifth", "Last fifth", "Peak"]]
    for name, (title, slack) in measures.items():
        before, after = (
            statistics.median(getattr(s, name) for s in part) for part in (early, late)
        )
        peak = max(getattr(sample, name) for sample in soak.samples)
        rows.append([title, *(f"{round(value, 1):g}" for value in (before, after, peak))])
        if after > before + slack or (name == "connections" and peak > most):
            broken.append(f"{title}: from {before:g} to {after:g}, and {peak:g} at most")
    return rows

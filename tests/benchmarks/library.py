"""Time relay_schedule beside its peers and print Markdown tables.

    python -m tests.benchmarks.library [--rounds N] [--detail]

Times are process CPU time: for each schedule, the best of several rounds in which the contenders
take turns, and then the geometric mean over schedules. "Lead" compares with whichever pure-Python
peer is fastest on each schedule. In UTC, every peer's answers must equal ours. The library's
caches are warm for the first two operations, and emptied before each round of parsing.
"""

import argparse
import gc
import os
import platform
import random
import subprocess
import sys
import tempfile
import time
import tracemalloc
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from statistics import geometric_mean, median
from zoneinfo import ZoneInfo

import relay_schedule
from tests.benchmarks.library_peers import (
    CALENDAR,
    CRON,
    OURS,
    PEERS,
    distinct_calendar,
    distinct_cron,
)

ZONES = ["UTC", "Europe/Berlin"]
START = datetime(2027, 1, 4, 10, 17, 23, tzinfo=UTC)
# In even weeks from START, so that dateutil's fortnights, which count from the start, are ours.
_rng = random.Random(1)
STARTS = [
    START + timedelta(weeks=2 * _rng.randrange(26), minutes=_rng.randrange(6 * 1440))
    for _ in range(100)
]
SHORTEST_TIMING = 0.005
CONTENDERS = [OURS, *PEERS]


def local(zone, moment):
    """Everyone is given the standard library's zone, as a user would give it."""
    return moment.astimezone(UTC if zone == "UTC" else ZoneInfo(zone))


def clear_caches():
    """Forget every parsed field, as in a new process."""
    for module in (relay_schedule.cron, relay_schedule.calendar, relay_schedule.days):
        for value in vars(module).values():
            if getattr(value, "__module__", "") == module.__name__ and hasattr(
                value, "cache_clear"
            ):
                value.cache_clear()


def race(runs, zone, rounds):
    """Microseconds for each answer, by contender."""
    best, answers = dict.fromkeys(runs, float("inf")), {}
    for _ in range(rounds):
        for contender, run in runs.items():
            began, done = time.process_time(), 0
            while (spent := time.process_time() - began) < SHORTEST_TIMING:
                answers[contender] = run()
                done += len(answers[contender])
            best[contender] = min(best[contender], spent * 1e6 / done)
    if zone == "UTC":
        for contender, answer in answers.items():
            aware = [at.replace(tzinfo=UTC) for at in answer]  # croniter-rs drops the zone
            assert aware == answers[OURS], f"{contender.name} disagrees"
    return best


def time_next(case, zone, rounds):
    runs = {
        c: c.next(case, zone, [local(zone, start) for start in STARTS])
        for c in CONTENDERS
        if c.can_say(case)
    }
    return race(runs, zone, rounds)


def time_iterate(case, zone, rounds):
    runs = {
        c: c.iterate(case, zone, local(zone, START), 1000) for c in CONTENDERS if c.can_say(case)
    }
    return race(runs, zone, rounds)


def time_parse(cases, zone, rounds):
    def run(contender):
        start = local(zone, START)

        def parse_all():
            clear_caches()
            return [contender.first(case, zone, start) for case in cases]

        return parse_all

    return race({c: run(c) for c in CONTENDERS if c.can_say(cases[0])}, zone, min(rounds, 2))


def print_row(title, results, target):
    cells = [
        f"{geometric_mean(result[c] for result in results):.2f}" if c in results[0] else ""
        for c in CONTENDERS
    ]
    lead = geometric_mean(
        min(spent for c, spent in result.items() if c.pure_python and c is not OURS) / result[OURS]
        for result in results
    )
    goal = f"{target}x" if target else ""
    print(f"| {title} | {' | '.join(cells)} | {lead:.1f}x | {goal} |", flush=True)


def print_speed(rounds, detail):
    print(f"| Microseconds each | {' | '.join(c.name for c in CONTENDERS)} | Lead | Target |")
    print("|---" + "|--:" * (len(CONTENDERS) + 2) + "|")
    for title, measure, targets in (
        ("Next occurrence", time_next, (10, 5)),
        ("Iterate 1,000", time_iterate, (20, 10)),
    ):
        for zone, target in zip(ZONES, targets, strict=True):
            for form, cases in (("cron", CRON), ("calendar", CALENDAR)):
                results = [measure(case, zone, rounds) for case in cases]
                print_row(f"{title}, {form}, {zone}", results, target)
                for case, result in zip(cases, results, strict=True) if detail else ():
                    print_row(f"`{case.spec}`", [result], None)
    for zone in ZONES:
        for form, cases in (("cron", distinct_cron), ("calendar", distinct_calendar)):
            result = time_parse(cases(10_000), zone, rounds)
            print_row(f"Parse and first, {form}, {zone}", [result], 2)


def megabytes(specs):
    clear_caches()
    tracemalloc.start()
    kept = [relay_schedule.parse(spec) for spec in specs]
    for schedule in kept:
        schedule.next_after(START)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return size / 1e6


def import_milliseconds():
    """The median of new processes, with bytecode cached as it is after an install."""
    code = "from time import perf_counter as t; s = t(); import relay_schedule; print(t() - s)"
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [subprocess.check_output([sys.executable, "-c", code], env=env) for _ in range(12)]
    return median(map(float, runs[1:])) * 1000


def print_footprint():
    mixed = [case.spec for case in distinct_cron(80_000) + distinct_calendar(20_000)]
    print("| Footprint | Measured | Target |\n|---|--:|--:|")
    print(f"| 100,000 distinct parsed schedules | {megabytes(mixed):.0f} MB | 100 MB |")
    print(f"| One `* * * * * *` | {megabytes(['* * * * * *'] * 10_000) * 100:.0f} bytes | |")
    print(f"| `import relay_schedule` | {import_milliseconds():.0f} ms | 50 ms |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3, help="how many times to run each race")
    parser.add_argument("--detail", action="store_true", help="add a row for each schedule")
    options = parser.parse_args()
    gc.disable()  # as timeit does
    print_speed(options.rounds, options.detail)
    gc.enable()
    print()
    print_footprint()
    peers = ("cronsim", "croniter", "apscheduler", "python-dateutil", "croniter-rs")
    print(f"\nPython {platform.python_version()}; {', '.join(f'{p} {version(p)}' for p in peers)}.")


if __name__ == "__main__":
    main()

"""Measure relay-pg beside its peers, back to back, and print one Markdown table.

    nox -s benchmark                       every row, about 40 minutes
    nox -s benchmark -- burst drain        some rows
    nox -s benchmark -- --chart chart.svg  and draw the ratios

It needs Linux, Node.js, and pg_cron for the machine's PostgreSQL. bench.py runs a single cell.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

COLUMNS = {
    "pg_cron": "pg_cron",
    "apscheduler": "APScheduler",
    "procrastinate": "Procrastinate",
    "pgqueuer": "PgQueuer",
    "graphile": "Graphile Worker",
}
LANES = {"channel": "SQL channel", "adhoc": "ad hoc", "handler": "handler", "async": "async"}


class Figure(NamedTuple):
    title: str
    keys: tuple[str, ...]  # Summed.
    form: str
    more_is_better: bool = False


class Work(NamedTuple):
    arguments: str
    peers: str
    lanes: str
    figures: tuple[Figure, ...]
    repeats: int = 1  # The median is shown.


QUEUES = "procrastinate pgqueuer graphile"
CPU = "postgres_cpu_s_per_min", "worker_cpu_s_per_min"
WORK = {
    "burst": Work(
        "burst -n 10000 --any-second",
        f"pg_cron:bgworker apscheduler {QUEUES}",
        "channel adhoc",
        (Figure("10,000 jobs due at once: last start", ("last_s",), "{:.2f} s"),),
        3,
    ),
    "drain": Work(
        "drain",
        f"apscheduler {QUEUES}",
        "channel handler async",
        (Figure("Drain 20,000 events, a second", ("per_s",), "{:,.0f}", True),),
        3,
    ),
    "noop": Work(
        "drain --handler noop",
        QUEUES,
        "handler async",
        (Figure("Drain with a no-op handler, a second", ("per_s",), "{:,.0f}", True),),
        3,
    ),
    "lateness": Work(
        "punctuality",
        "pg_cron apscheduler procrastinate pgqueuer",
        "channel adhoc",
        (
            Figure("Lateness of a once-a-second job, p50", ("late_p50_ms",), "{:,.2f} ms"),
            Figure("Lateness of a once-a-second job, p99", ("late_p99_ms",), "{:,.2f} ms"),
        ),
    ),
    "wake": Work(
        "wake",
        QUEUES,
        "channel handler",
        (Figure("Commit to start of one event, p50", ("from_commit_p50_ms",), "{:.2f} ms"),),
        3,
    ),
    "idle": Work(
        "idle",
        f"pg_cron apscheduler {QUEUES}",
        "channel",
        (
            Figure("Idle with 10,000 jobs: CPU s a minute", CPU, "{:.3f}"),
            Figure("Idle with 10,000 jobs: worker's memory", ("worker_rss_mb",), "{:.0f} MB"),
            Figure("Register 10,000 jobs", ("register_s",), "{:.2f} s"),
        ),
        3,
    ),
}
# Measured only once, since they take the longest.
SLOW = {"apscheduler", "procrastinate", "pg_cron", "pg_cron:bgworker"}


def measure(work: Work) -> dict[str, list[dict]]:
    """Repeats are interleaved, so that a slow spell of the machine hits everybody."""
    names = [*work.peers.split(), *(f"relay:{lane}" for lane in work.lanes.split())]
    results = {name: [] for name in names}
    for repeat in range(work.repeats):
        for name in names:
            if not (repeat and name in SLOW):
                argv = [sys.executable, Path(__file__).with_name("bench.py"), name]
                line = subprocess.check_output([*argv, *work.arguments.split()], text=True)
                print(line, end="", file=sys.stderr, flush=True)
                results[name].append(json.loads(line))
    return results


def value(figure: Figure, runs: list[dict]) -> float | None:
    sound = [run for run in runs if figure.keys[0] in run and run.get("tick_s", 1) == 1]
    sums = [sum(run.get(key, 0) for key in figure.keys) for run in sound]
    return statistics.median(sums) if sums else None


def row(figure: Figure, results: dict[str, list[dict]]) -> tuple[list[str], dict[str, float]]:
    """The table's cells, and by how many times each of our lanes beats the best peer."""
    values = {name: value(figure, runs) for name, runs in results.items()}
    ours = {LANES[name[6:]]: v for name, v in values.items() if name.startswith("relay:")}
    peers = {name.split(":")[0]: v for name, v in values.items() if not name.startswith("relay:")}
    best = (max if figure.more_is_better else min)(v for v in peers.values() if v is not None)
    ratios = {lane: v / best if figure.more_is_better else best / v for lane, v in ours.items()}
    cells = ["-" if peers.get(n) is None else figure.form.format(peers[n]) for n in COLUMNS]
    mine = [
        f"{lane}: **{figure.form.format(v)}** ({ratios[lane]:.1f}x)" for lane, v in ours.items()
    ]
    return [figure.title, *cells, "<br>".join(mine)], ratios


def draw(ratios: dict[str, float], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "font.size": 9}
    figure, axes = pyplot.subplots(figsize=(8, 0.28 * len(ratios) + 0.8), layout="constrained")
    colours = ["#2f7d6d" if ratio >= 1 else "#b5583c" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), list(ratios.values()), color=colours)
    axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xlabel="Times better than the best peer in that row", ylim=(len(ratios) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", help=f"any of: {', '.join(WORK)}")
    parser.add_argument("--chart", type=Path, help="draw the ratios in this file")
    args = parser.parse_args()
    table = [["Work", *COLUMNS.values(), "relay-pg (against the best)"], ["---"] * 7]
    chart = {}
    for work in [WORK[name] for name in args.rows or WORK]:
        results = measure(work)
        for figure in work.figures:
            cells, ratios = row(figure, results)
            table.append(cells)
            chart |= {f"{figure.title} ({lane})": ratio for lane, ratio in ratios.items()}
    print("\n".join(f"| {' | '.join(cells)} |" for cells in table))
    if args.chart:
        draw(chart, args.chart)


if __name__ == "__main__":
    main()

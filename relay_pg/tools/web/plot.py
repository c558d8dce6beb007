"""The geometry of a job's duration and lateness plots."""

from collections.abc import Sequence
from datetime import timedelta

import attrs

from relay_pg import LogEntry

# Tops for the axis whose halves are round too, in seconds.
_TOPS = (
    *(0.002, 0.004, 0.01, 0.02, 0.04, 0.1, 0.2, 0.4, 1, 2, 4, 10, 20, 40),
    *(60 * minutes for minutes in (1, 2, 4, 10, 20, 40, 60, 120, 240, 480, 720)),
)
_FEWEST_SLOTS = 24


@attrs.frozen
class Bar:
    """One run. Positions and sizes are percentages of the plot."""

    entry: LogEntry
    value: timedelta
    x: float
    width: float
    height: float


@attrs.frozen
class Plot:
    bars: list[Bar]
    top: timedelta
    median: timedelta
    most: timedelta


def plot(entries: Sequence[LogEntry], measure: str) -> Plot | None:
    """A bar for each entry that has this attribute, with the newest (the first) on the right."""
    points = [(e, value) for e in entries if (value := getattr(e, measure)) is not None]
    if not points:
        return None
    values = sorted(value for _, value in points)
    most = values[-1].total_seconds()
    top = timedelta(seconds=next((t for t in _TOPS if t >= most), (most // 86_400 + 1) * 86_400))
    slot = 100 / max(len(points), _FEWEST_SLOTS)
    bars = [
        Bar(entry, value, 100 - (n + 0.85) * slot, 0.7 * slot, max(100 * (value / top), 1.5))
        for n, (entry, value) in enumerate(points)
    ]
    median = (values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2
    return Plot(bars[::-1], top, median, values[-1])

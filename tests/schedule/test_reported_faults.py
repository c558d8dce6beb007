"""Kinds of fault that users have reported against other schedulers.

The right values in reported_faults.jsonl are model-labelled, from a minute-by-minute search.
"""

import json
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import pytest

from relay_schedule import ScheduleError, parse

LINES = Path(__file__).with_name("reported_faults.jsonl").read_text().splitlines()


@pytest.mark.parametrize("case", list(map(json.loads, LINES)), ids=lambda case: case["kind"])
def test_reported_fault(case):
    if case.get("error"):
        with pytest.raises(ScheduleError):
            parse(case["spec"])
        return
    schedule = parse(case["spec"], timezone=case["timezone"])
    step = schedule.next_after if "next" in case else schedule.previous_before
    start = at = datetime.fromisoformat(case.get("after") or case["before"])
    expected = list(map(datetime.fromisoformat, case.get("next") or case["previous"]))
    for instant in expected:
        at = step(at)
        assert at.astimezone(UTC) == instant, case["note"]
        assert schedule.matches(instant)
    if "next" in case:
        found = islice(schedule.occurrences(after=start), len(expected))
        assert [at.astimezone(UTC) for at in found] == expected

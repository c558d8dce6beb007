"""Every zone in tzdata, over each of its clock changes from 2000 to 2040."""

from datetime import UTC, timedelta
from io import BytesIO
from itertools import pairwise
from zoneinfo import _common

import pytest

from relay_schedule import parse
from tests.schedule import oracle
from tests.schedule.oracle import MINUTE, Model

# A link has the same rules as its target, byte for byte.
DISTINCT = sorted({oracle.zone_bytes(name): name for name in oracle.ZONES}.values())
PARTS = 8


def model(minute, minutes, hour, hours):
    pairs = {(h, m) for h in hours for m in minutes}
    fixed = "*" not in minute + hour
    return Model(f"{minute} {hour} * * *", lambda day: True, lambda day: pairs, fixed=fixed)


MODELS = [
    model("10,50", [10, 50], "0-23", range(24)),
    model("0", [0], "0-22/2", range(0, 24, 2)),
    model("*/45", [0, 45], "*", range(24)),
]


@pytest.mark.parametrize("part", range(PARTS))
def test_fixed_and_wildcard_schedules_across_every_change(part):
    for name in DISTINCT[part::PARTS]:
        schedules = [parse(each.spec, name) for each in MODELS]
        for at, shift in oracle.clock_changes(name):
            reach = min(abs(shift), timedelta(hours=3)) + 15 * MINUTE
            clock = oracle.watch_clock(oracle.zone(name), at - reach, at + reach)
            start, stop = clock[0][0], clock[-1][0]
            for each, schedule in zip(MODELS, schedules, strict=True):
                expected, where = oracle.walk_minutes(each, clock), (name, at, each)
                found = list(schedule.occurrences(after=start, until=stop))
                assert [x.astimezone(UTC) for x in found] == expected, where
                assert schedule.count(after=start, until=stop) == len(expected), where
                back = [schedule.previous_before(x).astimezone(UTC) for x in found[1:]]
                assert back == expected[:-1], where


def test_every_name_is_accepted_in_any_case():
    for name in oracle.ZONES:
        assert parse("@daily", name.swapcase()).timezone == name


def test_the_facts_about_zone_rules_that_the_engine_relies_on():
    for name in DISTINCT:
        kinds, instants, offsets, *_ = _common.load_data(BytesIO(oracle.zone_bytes(name)))
        in_force = [offsets[0], *(offsets[kind] for kind in kinds)]
        changes = [
            (at, after - before)
            for at, (before, after) in zip(instants, pairwise(in_force), strict=True)
            if before != after
        ]
        assert all(abs(shift) <= 86_400 for _, shift in changes), name
        assert all(b - a > 3 * 86_400 for (a, _), (b, _) in pairwise(changes)), name

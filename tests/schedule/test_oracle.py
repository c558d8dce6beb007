"""The library's occurrences against the oracle's."""

from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from relay_schedule import Interval, ScheduleError, parse
from tests.schedule import oracle, strategies
from tests.schedule.strategies import examples

TICK = timedelta(microseconds=1)


def utc(moments):
    return [at and at.astimezone(UTC) for at in moments]


def follow(step, start, count):
    found = []
    while len(found) < count and (start := step(start)):
        found.append(start)
    return found


@examples(350)
@given(strategies.models(), strategies.starts())
def test_forwards_and_backwards_in_utc(model, start):
    schedule = parse(model.spec)
    ahead = list(islice(oracle.walk_days(model, start), 6))
    assert follow(schedule.next_after, start, 6) == ahead
    assert list(islice(schedule.occurrences(after=start), 6)) == ahead
    assert follow(schedule.previous_before, start, 6) == list(
        islice(oracle.walk_days(model, start, -1), 6)
    )


@examples(100)
@given(strategies.models(), strategies.starts(), st.integers(0, 1500))
def test_long_runs_and_their_counts(model, start, length):
    expected = []
    for at in islice(oracle.walk_days(model, start), length):
        expected.append(at)
        if at.year > start.year + 2:
            break
    until = expected[-1] if expected else start
    schedule = parse(model.spec)
    assert list(schedule.occurrences(after=start, until=until)) == expected
    assert schedule.count(after=start, until=until) == len(expected)
    if expected:
        assert schedule.count(after=start, until=until - TICK) == len(expected) - 1


@examples(200)
@given(strategies.crons())
def test_cron_is_refused_exactly_when_it_never_fires(model):
    if model.ever_fires():
        parse(model.spec)
    else:
        with pytest.raises(ScheduleError, match="never fires"):
            parse(model.spec)


@examples(250)
@given(
    strategies.crons(every_day=True) | strategies.models(),
    strategies.changes(),
    st.lists(st.integers(-7300, 7300), min_size=4, max_size=4),
    st.sampled_from([0, 1, 500_000]),
)
def test_around_a_clock_change(model, change, offsets, microseconds):
    name, at, _ = change
    assume(len(model.seconds) <= 6)
    start, stop = at - timedelta(hours=27), at + timedelta(hours=27)
    expected = oracle.walk_minutes(model, oracle.watch_clock(oracle.zone(name), start, stop))
    start, stop = start + oracle.MINUTE - TICK, stop - TICK
    schedule = parse(model.spec, name)
    assert utc(schedule.occurrences(after=start, until=stop)) == expected
    assert schedule.count(after=start, until=stop) == len(expected)

    own_zone = schedule.next_after(start).tzinfo
    for offset, zone in zip(offsets, [UTC, own_zone, oracle.zone(name), own_zone], strict=True):
        instant = at + timedelta(seconds=offset, microseconds=microseconds)
        probe = instant.astimezone(zone)
        later = [found for found in expected if found > instant]
        earlier = [found for found in expected if found < instant]
        (after,), (before,) = (
            utc([schedule.next_after(probe)]),
            utc([schedule.previous_before(probe)]),
        )
        assert after == later[0] if later else after > stop
        assert before == earlier[-1] if earlier else before <= start
        assert schedule.count(after=probe, until=stop) == len(later)
        assert schedule.count(after=start, until=probe) == len(expected) - len(later)
        assert utc(islice(schedule.occurrences(after=probe, until=stop), 70)) == later[:70]
        assert schedule.matches(probe) == (instant.replace(microsecond=0) in expected)


@examples(150)
@given(strategies.intervals(), strategies.changes(), st.integers(-40, 40), st.integers(0, 999_999))
def test_an_interval_steps_through_elapsed_time(interval, change, steps, microseconds):
    (text, every), (name, at, _) = interval, change
    assert parse(text, name) == Interval(every, timezone=name)
    assert utc([parse(text, name).next_after(at)]) == [at + every]
    assert utc([parse(text, name).previous_before(at)]) == [at - every]

    origin = at + timedelta(microseconds=microseconds)
    grid = [origin + (steps + n) * every for n in range(4)]
    schedule = Interval(every, origin=origin.astimezone(oracle.zone(name)), timezone=name)
    assert utc(schedule.occurrences(after=grid[0], until=grid[3])) == grid[1:]
    assert utc(follow(schedule.next_after, grid[0] - TICK, 4)) == grid
    assert utc(follow(schedule.previous_before, grid[3] + TICK, 4)) == grid[::-1]
    assert schedule.count(after=grid[0] - TICK, until=grid[3] - TICK) == 3
    assert schedule.matches(grid[2])
    assert schedule.matches(grid[2] + oracle.SECOND) == (every == oracle.SECOND)


@examples(40)
@given(strategies.models())
def test_min_gap_is_the_smallest_gap(model):
    assume(len(model.seconds) * len(model.minutes_on(datetime(2001, 1, 1, tzinfo=UTC))) < 5)
    walk = oracle.walk_days(model, datetime(2080, 1, 1, tzinfo=UTC))
    previous, smallest = next(walk), timedelta.max
    for at in walk:
        previous, smallest = at, min(smallest, at - previous)
        if at.year > 2120:
            break
    parse(model.spec, min_gap=smallest)
    with pytest.raises(ScheduleError, match="apart"):
        parse(model.spec, min_gap=smallest + oracle.SECOND)

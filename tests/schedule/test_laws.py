"""What holds for every schedule."""

import copy
import pickle
from datetime import UTC, timedelta
from itertools import islice, pairwise

import attrs
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from relay_schedule import Calendar, Schedule, ScheduleError, day_times, on_dom, on_dow, parse
from tests.schedule import strategies, texts
from tests.schedule.strategies import EFFORT, SEED, examples

SPECS = strategies.models().map(lambda model: model.spec) | strategies.intervals().map(
    lambda interval: f"{interval[0]} from 2027-03-28T00:59:59.25Z"
)


def instants(schedule, start, count):
    return [at.astimezone(UTC) for at in islice(schedule.occurrences(after=start), count)]


@examples(250)
@given(SPECS, strategies.zoned_starts())
def test_the_methods_agree_with_each_other(spec, zoned_start):
    zone, start = zoned_start
    schedule = parse(spec, zone)
    found = instants(schedule, start, 150)
    for earlier, later in pairwise([start, *found]):
        assert earlier < later
        assert schedule.next_after(earlier).astimezone(UTC) == later
        assert schedule.matches(later)
    for earlier, later in pairwise(found):
        assert schedule.previous_before(later).astimezone(UTC) == earlier
        if later - earlier > timedelta(seconds=1):
            assert not schedule.matches(later - timedelta(seconds=1))
    if found:
        assert schedule.count(after=start, until=found[-1]) == len(found)
    if len(found) < 150:
        assert schedule.next_after(found[-1] if found else start) is None


@examples(200)
@given(SPECS, st.sampled_from(["UTC", "Asia/Kolkata"]), strategies.starts())
def test_a_value_survives_text_pickling_and_copying(spec, zone, start):
    schedule = parse(spec, zone)
    twins = [
        parse(str(schedule)),
        parse(f" {spec.swapcase().replace(' ', '  ')}\r\n", zone.lower()),
        pickle.loads(pickle.dumps(schedule)),
        pickle.loads(pickle.dumps(schedule, protocol=0)),
        copy.deepcopy(schedule),
        attrs.evolve(schedule),
    ]
    for twin in twins:
        assert (twin, hash(twin), str(twin)) == (schedule, hash(schedule), str(schedule))
        assert instants(twin, start, 5) == instants(schedule, start, 5)


@examples(30)
@given(strategies.times(), strategies.starts())
def test_the_31st_fires_like_the_last_day(times, start):
    assert instants(on_dom([31], times[0]), start, 60) == instants(
        on_dom([-1], times[0]), start, 60
    )


@examples(80)
@given(st.lists(st.tuples(strategies.dows(), strategies.times()), min_size=1), strategies.starts())
def test_day_times_groups_are_a_union(groups, start):
    groups = [(dow, times) for (dow, _), (times, _) in groups]
    whole = day_times(";".join(map("=".join, groups)))
    parts = {at for group in groups for at in instants(on_dow(*group), start, 20)}
    assert instants(whole, start, 20) == sorted(parts)[:20]
    assert whole == day_times(";".join(map("=".join, groups[::-1])))


def test_every_combination_of_the_seven_fields():
    values = texts.CALENDAR_VALUES
    modes = {
        frozenset({"dow", "times"}): "on_dow",
        frozenset({"dow", "nth", "times"}): "nth_dow",
        frozenset({"dow", "week_interval", "times"}): "every_n_weeks",
        frozenset({"dow", "week_interval", "anchor", "times"}): "every_n_weeks",
        frozenset({"dom", "times"}): "on_dom",
        frozenset({"day_times"}): "day_times",
    }
    for names, spec in texts.calendar_combinations():
        fields = {name: values[name] for name in names}
        if names in modes:
            assert Calendar(**fields).mode == modes[names]
            assert parse(spec) == Calendar(**fields)
            continue
        with pytest.raises(ScheduleError) as from_fields:
            Calendar(**fields)
        with pytest.raises(ScheduleError) as from_text:
            parse(spec)
        assert str(from_fields.value) == str(from_text.value)
        assert from_text.value.field in values


def check_any_text(spec, zone=None):
    try:
        schedule = parse(spec, zone)
    except ScheduleError as error:
        message = str(error)
        assert message.isascii() and message.isprintable() and len(message) < 400
    else:
        assert isinstance(schedule, Schedule)
        assert parse(str(schedule)) == schedule
        assert schedule.describe()[0].isupper()


@examples(200)
@given(st.text(st.characters()), st.none() | st.text())
@example("\x00", None)
@example("0 0 * * \ud800", None)
def test_any_text_is_a_value_or_an_error(spec, zone):
    check_any_text(spec, zone)


def test_mangled_specs_are_a_value_or_an_error():
    for spec, zone in texts.mangled(5000 * EFFORT, seed=SEED):
        check_any_text(spec, zone)


def test_the_longest_specs_are_a_value_or_an_error():
    for spec in texts.LONGEST:
        check_any_text(spec)

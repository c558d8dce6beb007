"""Two other implementations, where they are known to be right."""

from datetime import UTC, datetime, timedelta
from itertools import islice

from cronsim import CronSim
from dateutil import rrule
from hypothesis import assume, given
from hypothesis import strategies as st

from relay_schedule import day_times, every_n_weeks, nth_dow, on_dom, on_dow, parse
from tests.schedule import oracle, strategies
from tests.schedule.strategies import examples

STARTS = st.datetimes(
    datetime(1990, 1, 1),  # noqa: DTZ001
    datetime(2110, 1, 1),  # noqa: DTZ001
    timezones=st.just(UTC),
).map(lambda at: at.replace(microsecond=0))


def assert_same(schedule, start, rules):
    """`rules` are pairs of times and rrule arguments, whose union the schedule must be."""
    union = rrule.rruleset()
    for pairs, arguments in rules:
        for hour, minute in pairs:
            options = {"dtstart": start, "byhour": hour, "byminute": minute, "bysecond": 0}
            union.rrule(rrule.rrule(wkst=rrule.MO, **options | arguments))
    assert list(islice(schedule.occurrences(after=start), 25)) == list(union.xafter(start, 25))


def weekly(days, **arguments):
    return {"freq": rrule.WEEKLY, "byweekday": [day - 1 for day in days], **arguments}


@examples(40)
@given(strategies.dows(), strategies.times(), STARTS)
def test_on_dow(dow, times, start):
    assert_same(on_dow(dow[0], times[0]), start, [(times[1], weekly(dow[1]))])


@examples(40)
@given(strategies.dows(), strategies.times(), st.sets(st.integers(-5, 5), min_size=2), STARTS)
def test_nth_dow(dow, times, nth, start):
    nth -= {0}
    days = [rrule.weekdays[day - 1](n) for day in dow[1] for n in nth]
    rule = {"freq": rrule.MONTHLY, "byweekday": days}
    assert_same(nth_dow(dow[0], times[0], nth), start, [(times[1], rule)])


@examples(40)
@given(strategies.dows(), strategies.times(), st.integers(1, 52), st.integers(7, 900), STARTS)
def test_every_n_weeks(dow, times, weeks, days_ago, start):
    anchor = start - timedelta(days_ago)
    schedule = every_n_weeks(dow[0], times[0], weeks, anchor.date())
    assert_same(schedule, start, [(times[1], weekly(dow[1], interval=weeks, dtstart=anchor))])


@examples(40)
@given(st.sets(st.integers(-31, 31), min_size=2, max_size=4), strategies.times(), STARTS)
def test_on_dom(dom, times, start):
    dom -= {0}
    # Clamping, in rrule's terms: the furthest of the days up to this one that the month has.
    rules = [
        {"freq": rrule.MONTHLY, "bymonthday": range(sign, n + sign, sign), "bysetpos": -sign}
        for n in dom
        for sign in [1 if n > 0 else -1]
    ]
    assert_same(on_dom(dom, times[0]), start, [(times[1], rule) for rule in rules])


@examples(40)
@given(st.lists(st.tuples(strategies.dows(), strategies.times()), min_size=1, max_size=3), STARTS)
def test_day_times(groups, start):
    schedule = day_times(";".join(f"{dow[0]}={times[0]}" for dow, times in groups))
    assert_same(schedule, start, [(times[1], weekly(dow[1])) for dow, times in groups])


@st.composite
def plain_field(draw, low, high, extras=()):
    """The syntax that cronsim shares: no wrapping ranges, and numbers only."""
    a, b = sorted([draw(st.integers(low, high)), draw(st.integers(low, high))])
    step = draw(st.integers(1, high))
    choices = ["*", "*", f"{a}", f"{a},{b}", f"{a}-{b}", f"{a}-{b}/{step}", f"*/{step}"]
    return draw(st.sampled_from([*choices, f"{a}/{step}", *extras]))


PLAIN_CRON = st.tuples(
    plain_field(0, 59),
    plain_field(0, 23),
    plain_field(1, 28, ["L", "LW"]),
    plain_field(1, 12),
    plain_field(0, 7, ["5L", "2#2", "0#1"]),
).map(" ".join)


def assert_like_cronsim(spec, zone, start):
    theirs = [at.astimezone(UTC) for at in islice(CronSim(spec, start), 12)]
    assume(theirs)  # it finds out that a spec never fires by searching
    ours = islice(parse(spec, zone).occurrences(after=start), len(theirs))
    # It reports each of several times in one gap, all at the gap's end.
    assert [at.astimezone(UTC) for at in ours][: len(set(theirs))] == sorted(set(theirs))


@examples(200)
@given(st.just("") | plain_field(0, 59), PLAIN_CRON, STARTS)
def test_cron_in_utc(second, spec, start):
    assert_like_cronsim(f"{second} {spec}", "UTC", start)


@examples(150)
@given(
    plain_field(0, 59),
    plain_field(0, 4),
    st.sampled_from(["Europe/Berlin", "America/New_York"]),
    st.integers(0, 80),
    st.integers(61, 300),
)
def test_five_fields_across_a_clock_change(minute, hour, zone, which, minutes_before):
    # cronsim is wrong for six fields, and when it starts inside a repeated hour.
    at, _ = oracle.clock_changes(zone)[which]
    start = (at - timedelta(minutes=minutes_before)).astimezone(oracle.zone(zone))
    assert_like_cronsim(f"{minute} {hour} * * *", zone, start)

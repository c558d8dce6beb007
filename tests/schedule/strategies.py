"""Hypothesis strategies for every form and mode, each paired with its meaning."""

import os
import random
from datetime import UTC, date, datetime, timedelta

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.schedule import oracle
from tests.schedule.oracle import Model

EFFORT = int(os.environ.get("PROPERTY_EFFORT", "1"))
"""Multiplies the number of examples. Above 1, they also differ from run to run."""

SEED = 0 if EFFORT == 1 else random.randrange(2**32)

DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
MONTHS = "january february march april may june july august september october november december"
AWKWARD_ZONES = [
    "Europe/Berlin",
    "America/New_York",
    "Australia/Lord_Howe",  # moves by half an hour
    "America/Santiago",  # at midnight
    "America/Havana",  # repeats the first hour of a day
    "America/St_Johns",  # at 00:01, so back into the day before
    "Antarctica/Troll",  # by two hours
    "Pacific/Apia",  # skipped a day
    "Pacific/Chatham",  # at 02:45
    "Europe/Dublin",  # its winter is the daylight-saving time
    "Africa/Casablanca",  # by the moon
]


def examples(count):
    return settings(
        max_examples=count * EFFORT,
        derandomize=EFFORT == 1,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def _spell(draw, number, names):
    spellings = [str(number), f"{number:02}"]
    if names and number:
        name = names[number - 1]
        spellings += [name, name[:3], name[:3].upper(), name.title()]
    return draw(st.sampled_from(spellings))


def _walk(first, last, ring):
    """Go round `ring` from one value until the other."""
    values = [first]
    while values[-1] != last:
        values.append(ring[(ring.index(values[-1]) + 1) % len(ring)])
    return values


@st.composite
def cron_items(draw, low, high, names=None):
    """One item of a list, and its values. Days of the week come back as 0 to 6."""
    weekdays = names is DAYS
    ring = list(range(low, high + (not weekdays)))
    number = st.integers(low, high)
    first, last = draw(number), draw(number)
    kind = draw(st.sampled_from(["one", "one", "range", "range/", "*/", "one/"]))
    start = _spell(draw, first, names)
    if kind == "one":
        text, values = start, [first]
    elif kind == "*/":
        text, values = "*", list(range(low, high + 1))
    elif kind == "one/":
        text, values = start, list(range(first, high + 1))
    else:
        end = _spell(draw, last, names)
        text = f"{start}-{end}"
        if first <= last:
            values = list(range(first, last + 1))
        else:
            values = _walk(first % 7 if weekdays else first, last, ring)
    if kind.endswith("/"):
        step = draw(st.integers(1, len(ring)))
        text, values = f"{text}/{step}", values[::step]
    return text, {n % 7 if weekdays else n for n in values}


@st.composite
def cron_fields(draw, low, high, names=None):
    if draw(st.integers(0, 2)) == 0:
        return "*", set(range(low, high + 1))
    items = draw(st.lists(cron_items(low, high, names), min_size=1, max_size=3))
    return ",".join(text for text, _ in items), set().union(*(values for _, values in items))


@st.composite
def _special_dates(draw):
    n = draw(st.sampled_from([1, 2, 15, 28, 29, 30, 31]))
    return draw(
        st.sampled_from(
            [
                ("L", lambda day: oracle.is_clamped(day, -1)),
                ("$", lambda day: oracle.is_clamped(day, -1)),
                ("LW", oracle.is_last_working_day),
                (f"{n}W", lambda day: oracle.is_working_day_near(day, n)),
                (f"{n}", lambda day: day.day == n),
            ]
        )
    )


@st.composite
def _special_weekdays(draw):
    weekday, n = draw(st.integers(0, 7)), draw(st.sampled_from([1, 2, 3, 4, 5, -1]))
    text = _spell(draw, weekday, DAYS) + ("L" if n == -1 else f"#{n}")
    return text, lambda day: day.isoweekday() % 7 == weekday % 7 and oracle.is_nth(day, n)


@st.composite
def _day_fields(draw, plain, read, special):
    text, values = draw(plain)
    if text == "*":
        return draw(st.sampled_from(["*", "*", "?"])), lambda day: True
    items = [(text, lambda day: read(day) in values)]
    items += draw(st.lists(special, max_size=2))
    items = items[draw(st.integers(0, len(items) - 1)) :]
    return ",".join(text for text, _ in items), lambda day: any(test(day) for _, test in items)


@st.composite
def crons(draw, *, every_day=False):
    """Five or six fields. Now and then one never fires."""
    second, seconds = draw(cron_fields(0, 59)) if draw(st.integers(0, 3)) == 0 else ("", {0})
    (minute, minutes), (hour, hours) = draw(cron_fields(0, 59)), draw(cron_fields(0, 23))
    pairs = {(h, m) for h in hours for m in minutes}
    days, fires_on = "* * *", lambda day: True
    if not every_day:
        month, months = draw(cron_fields(1, 12, MONTHS.split()))
        dom, by_date = draw(_day_fields(cron_fields(1, 31), lambda d: d.day, _special_dates()))
        dow, by_weekday = draw(
            _day_fields(cron_fields(0, 7, DAYS), lambda d: d.isoweekday() % 7, _special_weekdays())
        )
        rule = all if dom[0] in "*?" or dow[0] in "*?" else any
        days = f"{dom} {month} {dow}"

        def fires_on(day):
            return day.month in months and rule([by_date(day), by_weekday(day)])

    return Model(
        f"{second} {minute} {hour} {days}".strip(),
        fires_on,
        lambda day: pairs,
        tuple(sorted(seconds)),
        fixed=minute[0] != "*" and hour[0] != "*",
    )


@st.composite
def dows(draw):
    """The text of a dow field, and its ISO days."""
    aliases = [("weekdays", {1, 2, 3, 4, 5}), ("Weekends", {6, 7}), ("everyday", set(range(1, 8)))]
    items = []
    for _ in range(draw(st.integers(1, 3))):
        first, last = draw(st.integers(1, 7)), draw(st.integers(1, 7))
        start, end = _spell(draw, first, DAYS), _spell(draw, last, DAYS)
        span = (f"{start}-{end}", set(_walk(first, last, list(range(1, 8)))))
        items.append(draw(st.sampled_from([(start, {first})] * 4 + [span] * 2 + aliases)))
    return ",".join(text for text, _ in items), set().union(*(days for _, days in items))


@st.composite
def times(draw):
    """The text of a times field, and its pairs of hour and minute."""
    hours = st.integers(0, 3) | st.integers(0, 23)
    minutes = st.sampled_from([0, 30, 59]) | st.integers(0, 59)
    pairs = draw(st.lists(st.tuples(hours, minutes), min_size=1, max_size=4))
    spellings = [
        [f"{h}{m:02}", f"{h}:{m:02}", f"{h:02}:{m:02}", f"{h:02}{m:02}"] + [f"{h}"] * (m == 0)
        for h, m in pairs
    ]
    return ",".join(draw(st.sampled_from(choices)) for choices in spellings), set(pairs)


def _signed(most):
    return st.lists(st.integers(-most, most).filter(bool), min_size=1, max_size=3)


def _array(numbers):
    return '"{' + ",".join(map(str, numbers)) + '}"'


@st.composite
def calendars(draw):
    mode = draw(st.sampled_from(["dow", "nth", "weeks", "dom", "day_times"]))
    (dow, days), (at, pairs) = draw(dows()), draw(times())

    def model(fields, fires_on):
        return Model(f'({fields},"{at}",)', fires_on, lambda day: pairs)

    if mode == "dow":
        return model(f'"{dow}",,,,', lambda day: day.isoweekday() in days)
    if mode == "nth":
        nth = draw(_signed(5))
        return model(
            f'"{dow}",{_array(nth)},,,',
            lambda day: day.isoweekday() in days and any(oracle.is_nth(day, n) for n in nth),
        )
    if mode == "weeks":
        weeks, anchor = draw(st.integers(1, 52)), draw(st.none() | st.dates())
        zero = anchor or date(1970, 1, 5)
        return model(
            f'"{dow}",,{weeks},{anchor or ""},',
            lambda day: day.isoweekday() in days and oracle.weeks_apart(day, zero) % weeks == 0,
        )
    if mode == "dom":
        dom = draw(_signed(31))
        return model(f",,,,{_array(dom)}", lambda day: any(oracle.is_clamped(day, n) for n in dom))
    groups = [((dow, days), (at, pairs)), *draw(st.lists(st.tuples(dows(), times()), max_size=2))]
    by_day = {
        n: {pair for (_, named), (_, listed) in groups if n in named for pair in listed}
        for n in range(1, 8)
    }
    text = ";".join(f"{left}={right}" for (left, _), (right, _) in groups)
    return Model(
        f'(,,,,,,"{text}")',
        lambda day: bool(by_day[day.isoweekday()]),
        lambda day: by_day[day.isoweekday()],
    )


def models():
    """Cron or a calendar value, that fires."""
    return crons().filter(Model.ever_fires) | calendars()


@st.composite
def intervals(draw):
    """The text of an interval in one of its spellings, and its length."""
    total = draw(st.integers(1, 7200) | st.integers(1, 3653 * 86_400))
    d, h, m, s = total // 86_400, total // 3600 % 24, total // 60 % 60, total % 60
    spellings = [
        f"{total} seconds",
        f"{d} days {h} hours, {m} mins {s} sec",
        f"{d} day {h:02}:{m:02}:{s:02}",
        f"{d * 24 + h}:{m:02}:{s:02}",
        f"P{d}DT{h}H{m}M{s}S",
        f"P{d // 7}W{d % 7}DT{total % 86_400}S",
        f"@every {d * 24 + h}h{m}m{s}s",
        f"{total // 900 / 4} HOURS {total % 900}s",
    ]
    return draw(st.sampled_from(spellings)), timedelta(seconds=total)


@st.composite
def starts(draw):
    """Instants in UTC, most of them at an edge of the calendar."""
    year = draw(st.sampled_from([1, 1970, 2000, 2027, 2028, 2096, 2099, 2100, 2400, 9998, 9999]))
    month = oracle.month_of(year, draw(st.sampled_from([1, 2, 2, 12]) | st.integers(1, 12)))
    day = draw(st.sampled_from([month[0], month[-1]]) | st.sampled_from(month))
    edges = st.sampled_from([datetime.min.time(), datetime.max.time()])
    at = draw(edges | st.times() | st.times().map(lambda t: t.replace(second=0, microsecond=0)))
    return datetime.combine(day, at.replace(fold=0), UTC)


@st.composite
def changes(draw):
    """A zone, and one of its clock changes as an instant and a shift."""
    name = draw(st.sampled_from(AWKWARD_ZONES))
    found = oracle.clock_changes(name)
    largest = max(found, key=lambda change: abs(change[1]))
    return name, *draw(st.sampled_from(found) | st.just(largest))


@st.composite
def zoned_starts(draw):
    """A zone, and an instant close to one of its changes or at an edge of the calendar."""
    name, at, _ = draw(changes())
    near = st.timedeltas(timedelta(hours=-3), timedelta(hours=3)).map(at.__add__)
    return name, draw(near | starts() | st.datetimes(timezones=st.just(UTC)))

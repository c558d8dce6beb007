"""The workloads of the library benchmark, and each contender's quickest way to do them.

A contender has three methods. `next` and `iterate` parse outside the clock and return the function
to time. `first` is timed whole. A contender that cannot say a schedule is left out for it.
"""

import random
from datetime import datetime
from itertools import islice
from typing import NamedTuple

import croniter
import croniter_rs
from apscheduler.triggers.cron import CronTrigger
from cronsim import CronSim
from dateutil.rrule import rrulestr

import relay_schedule

DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


class Case(NamedTuple):
    spec: str
    rrule: str | None = None
    """The same schedule for dateutil, if it is a calendar value."""


CRON = [
    Case(spec)
    for spec in (
        "* * * * * *",
        "*/10 * * * * *",
        "* * * * *",
        "*/5 * * * *",
        "17 * * * *",
        "*/15 9-17 * * mon-fri",
        "0 */6 * * *",
        "0 3 * * *",
        "30 4,16 * * *",
        "30 4 * * mon-fri",
        "0 2 * * sun",
        "0 9 1,15 * *",
        "0 0 1 * *",
        "30 21 L * *",
        "0 9 * * tue#2",
        "0 6 1 */3 *",
        "0 0 1 1 *",
        "0 4 29 2 *",
    )
]
CALENDAR = [
    Case(spec, f"{rrule};BYSECOND=0")
    for spec, rrule in (
        ("(everyday,,,,,03:00,)", "FREQ=DAILY;BYHOUR=3;BYMINUTE=0"),
        (
            '(mon-fri,,,,,"04:30,17:30",)',
            "FREQ=WEEKLY;BYDAY=MO,TU,WE,TH,FR;BYHOUR=4,17;BYMINUTE=30",
        ),
        ("(sat,,,,,22:15,)", "FREQ=WEEKLY;BYDAY=SA;BYHOUR=22;BYMINUTE=15"),
        ("(tue,{2},,,,09:00,)", "FREQ=MONTHLY;BYDAY=2TU;BYHOUR=9;BYMINUTE=0"),
        ("(thu,{5},,,,11:00,)", "FREQ=MONTHLY;BYDAY=5TH;BYHOUR=11;BYMINUTE=0"),
        ("(tue,,2,2027-01-04,,09:00,)", "FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9;BYMINUTE=0"),
        ('(,,,,"{3,5,22}",09:00,)', "FREQ=MONTHLY;BYMONTHDAY=3,5,22;BYHOUR=9;BYMINUTE=0"),
        ("(,,,,{-1},23:00,)", "FREQ=MONTHLY;BYMONTHDAY=-1;BYHOUR=23;BYMINUTE=0"),
        ('(,,,,,,"mon=0500,1700;wed=0500,1700")', "FREQ=WEEKLY;BYDAY=MO,WE;BYHOUR=5,17;BYMINUTE=0"),
    )
]


def distinct_cron(count):
    """Specs of the kinds that people write, no two the same."""
    rng, specs = random.Random(1), {}

    def field(low, high, star):
        a, b = sorted(rng.sample(range(low, high + 1), 2))
        choices = ["*", a, f"{a},{b}", f"{a}-{b}", f"*/{rng.randint(2, high // 2)}"]
        return rng.choices(choices, [star, 6, 1, 1, 1])[0]

    while len(specs) < count:
        dom, dow = rng.choice(
            [("*", "*"), (field(1, 28, 0), "*"), ("*", rng.choice([*DAYS, "mon-fri", "sat,sun"]))]
        )
        specs[Case(f"{field(0, 59, 1)} {field(0, 23, 2)} {dom} {field(1, 12, 30)} {dow}")] = None
    return list(specs)


def distinct_calendar(count):
    rng, specs = random.Random(1), {}
    while len(specs) < count:
        hour, minute, day = rng.randrange(24), rng.randrange(60), rng.choice(DAYS)
        n, dom, code = rng.randint(1, 4), rng.randint(1, 28), day[:2].upper()
        fields, rule = rng.choice(
            [
                (f"{day},,,,", f"FREQ=WEEKLY;BYDAY={code}"),
                (f"{day},{{{n}}},,,", f"FREQ=MONTHLY;BYDAY={n}{code}"),
                (f"{day},,{n},2027-01-04,", f"FREQ=WEEKLY;INTERVAL={n};BYDAY={code}"),
                (f",,,,{{{dom}}}", f"FREQ=MONTHLY;BYMONTHDAY={dom}"),
            ]
        )
        times = f"BYHOUR={hour};BYMINUTE={minute};BYSECOND=0"
        specs[Case(f"({fields},{hour:02}:{minute:02},)", f"{rule};{times}")] = None
    return list(specs)


class Contender:
    pure_python = True

    def can_say(self, case):
        return case.rrule is None


class Ours(Contender):
    name = "relay_schedule"

    def can_say(self, case):
        return True

    def first(self, case, zone, start):
        return relay_schedule.parse(case.spec, zone).next_after(start)

    def next(self, case, zone, starts):
        next_after = relay_schedule.parse(case.spec, zone).next_after
        return lambda: [next_after(start) for start in starts]

    def iterate(self, case, zone, start, count):
        schedule = relay_schedule.parse(case.spec, zone)
        return lambda: list(islice(schedule.occurrences(start), count))


class Cronsim(Contender):
    name = "cronsim"

    def first(self, case, zone, start):
        return next(CronSim(case.spec, start))

    def _seats(self, case, starts):
        # It has no call to move a parsed schedule, so set its cursor as its constructor does.
        sim = CronSim(case.spec, starts[0])
        return sim, [start.replace(tzinfo=sim.dt.tzinfo) for start in starts]

    def next(self, case, zone, starts):
        sim, seats = self._seats(case, starts)
        return lambda: [next(sim) for sim.dt in seats]

    def iterate(self, case, zone, start, count):
        sim, (seat,) = self._seats(case, [start])

        def run():
            sim.dt = seat
            return list(islice(sim, count))

        return run


class Croniter(Contender):
    name = "croniter"
    module = croniter

    def _parse(self, case, start):
        return self.module.croniter(case.spec, start, datetime, second_at_beginning=True)

    def first(self, case, zone, start):
        return self._parse(case, start).get_next()

    def next(self, case, zone, starts):
        get_next = self._parse(case, starts[0]).get_next
        return lambda: [get_next(datetime, start) for start in starts]

    def iterate(self, case, zone, start, count):
        cron = self._parse(case, start)

        def run():
            cron.set_current(start)
            return self._take(cron, count)

        return run

    def _take(self, cron, count):
        return [cron.get_next() for _ in range(count)]


class CroniterRs(Croniter):
    name = "croniter-rs"
    module = croniter_rs
    pure_python = False

    def _take(self, cron, count):
        return cron.get_next_n(count)


class APScheduler(Contender):
    name = "APScheduler"

    def _parse(self, case, start):
        *second, minute, hour, day, month, weekday = case.spec.split()
        if "#" in weekday:
            day, weekday = f"2nd {weekday.removesuffix('#2')}", "*"
        return CronTrigger(
            second=second[0] if second else 0,
            minute=minute,
            hour=hour,
            day="last" if day == "L" else day,
            month=month,
            day_of_week=weekday,
            timezone=start.tzinfo,
        )

    def first(self, case, zone, start):
        return self._parse(case, start).get_next_fire_time(start, self._never(start))

    def next(self, case, zone, starts):
        fire_time, never = self._parse(case, starts[0]).get_next_fire_time, self._never(starts[0])
        return lambda: [fire_time(start, never) for start in starts]

    def iterate(self, case, zone, start, count):
        fire_time, never = self._parse(case, start).get_next_fire_time, self._never(start)

        def run():
            at = start
            return [at := fire_time(at, never) for _ in range(count)]

        return run

    def _never(self, start):
        # With `now` far ahead it counts from the previous fire time, strictly after it.
        return start.replace(year=9000, day=1)


class Rrule(Contender):
    name = "dateutil.rrule"

    def can_say(self, case):
        return case.rrule is not None

    def first(self, case, zone, start):
        return next(iter(rrulestr(case.rrule, dtstart=start)))

    def next(self, case, zone, starts):
        # `after` would walk from the rule's start, so each start gets a rule of its own.
        rules = [rrulestr(case.rrule, dtstart=start) for start in starts]
        return lambda: [next(iter(rule)) for rule in rules]

    def iterate(self, case, zone, start, count):
        rule = rrulestr(case.rrule, dtstart=start)
        return lambda: list(islice(rule, count))


OURS = Ours()
PEERS = [Cronsim(), Croniter(), APScheduler(), Rrule(), CroniterRs()]

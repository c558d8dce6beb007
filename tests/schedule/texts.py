"""Specs good and bad, with their exact messages, and a seeded source of mangled ones."""

import random
from itertools import compress, product

GOOD = [
    "30 4 * * mon-fri",
    "*/10 * * * * *",
    "7/20 23-1 1,15 10-4/3 ?",
    "0 0 L,LW,15W,$ jan-jun,december 5L,tue#2",
    "0 0 */20 2 mon#1",
    "0 0 30,31 2,4 *",
    "0 0 29 feb sun/2",
    "0 9, 17 * * mon - fri",
    "@daily",
    "CRON_TZ=Europe/Berlin 0 3 * * *",
    "tz = america/new_york @weekly",
    "90 minutes",
    "1 hour, 30 minutes and 5 secs",
    "1.5 hours",
    "1 day 02:00:00",
    "P1W2DT3H4M5S",
    "@every 1h30m",
    "2 weeks from 2028-02-29T23:59:59.5+05:30",
    '(mon-fri,,,,,"04:30,17:00",)',
    '(tue,"{2,-1}",,,,09:00,)',
    "( weekends , {1,5} , , , , 930 , )",
    "(tue,,2,2026-03-02,,09:00,)",
    '(,,,,"{3,5,-22}",0900,)',
    '(,,,,,,"mon=0500;tue,fri-sun=1730,2000;")',
]

# Each spec, the start of its message, and words that must follow.
BAD = [
    ("", "spec: is empty", "'90 minutes'"),
    (" \t\r\n", "spec: is empty", ""),
    ("CRON_TZ=UTC", "spec: is empty", ""),
    ("daily", "spec: 'daily' is not a schedule", "'30 4 * * mon-fri'"),
    ("* * * *", "spec: '* * * *' has the wrong number of fields", "seconds first"),
    ("0 3 * * * run this now", "spec: '0 3 * * * run this now' has the wrong number", ""),
    ("0 0 3 * * * 2027", "spec: '0 0 3 * * * 2027' has a year field", ""),
    ("0 3 * * * 2027", "spec: '0 3 * * * 2027' has a year field", ""),
    ("@reboot", "spec: '@reboot' is not supported", ""),
    ("@dayly", "spec: '@dayly' is not a macro", "Did you mean '@daily'?"),
    ("60 * * * * *", "second: '60' is not valid", "0 to 59"),
    ("60 * * * *", "minute: '60' is not valid", "0 to 59"),
    ("0 24 * * *", "hour: '24' is not valid", "0 to 23"),
    ("0 ? * * *", "hour: '?' is not valid", ""),
    ("0 0 0 * *", "day of month: '0' is not valid", "1 to 31"),
    ("0 0 32W * *", "day of month: '32w' is not valid", "15W"),
    ("0 0 * sept *", "month: 'sept' is not valid", "Did you mean 'september'?"),
    ("0 0 * * 8", "day of week: '8' is not valid", "0 to 7"),
    ("0 0 * * tues", "day of week: 'tues' is not valid", "Did you mean 'tuesday'?"),
    ("0 0 * * mon-thurs", "day of week: 'thurs' is not valid", "Did you mean 'thursday'?"),
    ("0 0 * * wendesday", "day of week: 'wendesday' is not valid", "Did you mean 'wednesday'?"),
    ("0 0 * * mon#6", "day of week: 'mon#6' is not valid", "tue#2"),
    ("1,,2 * * * *", "minute: '1,,2' has a value missing", ""),
    ("5- * * * *", "minute: '5-' has a value missing", ""),
    ("*/0 * * * *", "minute: '*/0' needs a step of 1 to 60", "interval"),
    ("*/ * * * *", "minute: '*/' needs a step", ""),
    ("*/90 * * * *", "minute: '*/90' has a step larger", "the interval '90 minutes'"),
    ("0 */36 * * *", "hour: '*/36' has a step larger", "the interval '36 hours'"),
    ("0 0 1 */18 *", "month: '*/18' needs a step of 1 to 12", ""),
    ("0 0 30 2 *", "spec: '0 0 30 2 *' never fires", ""),
    ("0 0 31W 4,6 ?", "spec: '0 0 31w 4,6 ?' never fires", ""),
    ("0 0 */20 * mon#2", "spec: '0 0 */20 * mon#2' never fires", ""),
    ("0 9 * * mon\u2013fri", "spec: '0 9 * * mon' is followed by a character", "Retype"),
    ("\u201c@daily\u201d", "spec: starts with a character", "Retype"),
    ("\u0663 * * * *", "spec: starts with a character", ""),
    ("0 3 * * *\x1b[2J", "spec: '0 3 * * *' is followed by a character", ""),
    ("*," * 8190 + "* * * * *", "spec: is longer than 16,384 characters", ""),
    ("x" * 100 + " * * * *", f"minute: '{'x' * 60}...' is not valid", ""),
    ("30", "interval: '30' has no unit", "'30 seconds'"),
    ("09:00", "interval: '09:00' could be a time of day or a length", "'09:30:00'"),
    ("5 minuets", "interval: 'minuets' is not a unit", "Did you mean 'minutes'?"),
    ("1 month", "interval: '1 month' counts months or years", "month_start"),
    ("P1M", "interval: 'p1m' counts months or years", "cron"),
    ("1 year 2 days", "interval: '1 year 2 days' counts months or years", ""),
    ("1.5 seconds", "interval: '1.5 seconds' is not a whole number of seconds", ""),
    ("500ms", "interval: '500ms' is not a whole number of seconds", ""),
    ("0 seconds", "interval: '0 seconds' is out of range", "1 second to 10 years"),
    ("3654 days", "interval: '3654 days' is out of range", ""),
    ("-5 minutes", "spec: '-5 minutes' is not a schedule", ""),
    ("1 hour from noon", "origin: 'noon' is not an instant", "ISO 8601"),
    ("1h from 2027-01-01 09:00", "origin: '2027-01-01 09:00' is not an instant", "offset"),
    ("1h from 2027-02-29 09:00z", "origin: '2027-02-29 09:00z' is not an instant", ""),
    ("1h from 0001-01-01 00:00+01", "origin: '0001-01-01 00:00+01' is not an instant", ""),
    ("1h from 9999-12-31 23:30-01", "origin: '9999-12-31 23:30-01' is not an instant", ""),
    ("TZ=Europe/Berln @daily", "timezone: 'Europe/Berln' is not a known", "mean 'Europe/Berlin'?"),
    ("TZ=tokyo @daily", "timezone: 'tokyo' is not a known", "Did you mean 'Asia/Tokyo'?"),
    ("TZ=UTC+3 @daily", "timezone: 'UTC+3' is an offset", "IANA"),
    ("TZ=../../etc/passwd @daily", "timezone: '../../etc/passwd' is not a known", ""),
    ("(mon,,,,09:00,)", "spec: '(mon,,,,09:00,)' is not a calendar value", "seven fields"),
    ("(mon,,,,,09:00,17:00,)", "spec: '(mon,,,,,09:00,17:00,)' is not a calendar", "double quotes"),
    ("(,,,,,,)", "dow: is required", ""),
    ("(tues,,,,,9,)", "dow: 'tues' is not valid", "Did you mean 'tuesday'?"),
    ("(weekday,,,,,9,)", "dow: 'weekday' is not valid", "Did you mean 'weekdays'?"),
    ("(0,,,,,9,)", "dow: '0' is not valid", "7 (Sunday)"),
    ('("",,,,,9,)', "dow: '' has a value missing", ""),
    ("(mon,{0},,,,9,)", "nth: '0' is not valid", "-1 to -5"),
    ("(mon,{6},,,,9,)", "nth: '6' is not valid", ""),
    ("(mon,{},,,,9,)", "nth: '{}' has a value missing", ""),
    ("(mon,{NULL},,,,9,)", "nth: 'null' is not valid", ""),
    ("(mon,,0,,,9,)", "week_interval: '0' is not valid", "1 to 52"),
    ("(mon,,53,,,9,)", "week_interval: '53' is not valid", ""),
    ("(mon,,2,02/03/2026,,9,)", "anchor: '02/03/2026' is not an ISO date", "year-month-day"),
    ("(mon,,2,2026-02-30,,9,)", "anchor: '2026-02-30' is not an ISO date", ""),
    ("(mon,,2,0000-01-01,,9,)", "anchor: '0000-01-01' is not an ISO date", ""),
    ("(mon,,2,infinity,,9,)", "anchor: 'infinity' is not an ISO date", ""),
    ("(,,,,{32},9,)", "dom: '32' is not valid", "1 to 31"),
    ("(,,,,{0},9,)", "dom: '0' is not valid", ""),
    ("(mon,,,,,25:00,)", "times: '25:00' is not a time of day", "Did you mean '01:00'?"),
    ("(mon,,,,,2400,)", "times: '2400' is not a time of day", "Did you mean '00:00'?"),
    ("(mon,,,,,9:60,)", "times: '9:60' is not a time of day", "00:00 to 23:59"),
    ("(mon,,,,,5pm,)", "times: '5pm' is not a time of day", ""),
    ("(mon,,,,,09:00:30,)", "times: '09:00:30' has seconds", "Did you mean '09:00'?"),
    ("(mon,,,,,09:00:00,)", "times: '09:00:00' has seconds", ""),
    ("(mon,,,,,170000,)", "times: '170000' has seconds", "Did you mean '17:00'?"),
    ('(mon,,,,,"9,",)', "times: '9,' has a time missing", ""),
    ("(,,,,,,mon)", "day_times: 'mon' is not a group", "mon=0500"),
    ('(,,,,,,"mon=5,tue=6")', "day_times: 'mon=5,tue=6' is not a group", ""),
    ("(,,,,,,mon=)", "times: '' has a time missing", ""),
]

_PIECES = [
    *"*?,-/#:;=(){}\"'.@$%\\ \t\n0123456789",
    *map(str, [12, 13, 23, 24, 28, 29, 30, 31, 32, 59, 60, "00", "007", 2027, 10**11]),
    *"lwtpmhdsz",
    *["lw", "mon", "sun", "feb", "tues", "day", "weekdays", "from", "every", "and", "null", "tz="],
    *["\u00a0", "\u2003", "\x1f", "\x7f", "\u0130", "\u212a", "\u00b2", "\U0001f552", " , ", " - "],
]
_ZONES = [None] * 40 + ["UTC", "utc", " europe/BERLIN ", "Asia/Tokio", "new york", "+02:00", ""]


def mangled(count, seed):
    """Pairs of spec and zone, most of them a slip or two away from a real spec."""
    rng = random.Random(seed)
    seeds = GOOD * 6 + [spec for spec, _, _ in BAD if len(spec) < 200]
    for _ in range(count):
        spec = rng.choice(seeds)
        for _ in range(rng.choice([1, 1, 1, 2, 4])):
            at, donor = rng.randint(0, len(spec)), rng.choice(seeds)
            piece = rng.choice(
                ["", donor[rng.randint(0, len(donor)) :][:6], *rng.sample(_PIECES, 4)]
            )
            spec = spec[:at] + piece + spec[at + rng.choice([0, 1, 1, 2, 5]) :]
        yield spec, rng.choice(_ZONES)


# Texts at the length limit that make a careless parser slow.
LONGEST = [
    "*," * 8000 + "* * * * *",
    "0 0 " + "1-31," * 3000 + "1 * *",
    "1s" * 8000,
    "1 " * 8000,
    "1" * 16_000 + "s",
    "p" + "1" * 16_000,
    "1:" * 8000,
    "(" + "," * 16_000 + ")",
    "(" + '"' * 16_000 + ")",
    '(mon,,,,,"' + "9," * 8000 + '9",)',
    '(,,,,,,"' + "1=1;" * 4000 + '")',
    "(mon,{" + "x," * 8000 + "1},,,,9,)",
    "TZ=" + "a" * 16_000,
    "0 0 * * " + "a" * 16_000,
    " " * 16_000 + "@daily",
]

CALENDAR_VALUES = {
    "dow": "tue",
    "nth": "{2}",
    "week_interval": "2",
    "anchor": "2026-03-02",
    "dom": "{3}",
    "times": "09:00",
    "day_times": "mon=0500",
}


def calendar_combinations():
    """Each of the 128 sets of fields, with its text."""
    for chosen in product([False, True], repeat=7):
        names = frozenset(compress(CALENDAR_VALUES, chosen))
        yield names, f"({','.join(v if n in names else '' for n, v in CALENDAR_VALUES.items())})"

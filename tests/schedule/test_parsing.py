"""Spellings, canonical text, errors and restrictions."""

import pickle
from datetime import UTC, datetime, timedelta

import attrs
import pytest

from relay_schedule import Calendar, Cron, Interval, ScheduleError, parse
from tests.schedule import texts


@pytest.mark.parametrize(
    ("canonical", "spellings"),
    [
        (
            "0 0 * * *",
            ["@daily", "@MIDNIGHT", "0 0 0 * * *", "00 00 ? 1-12 ?", "0\u00a00\t* * *\r\n"],
        ),
        ("0 * * * *", ["@hourly"]),
        ("0 0 * * sun", ["@weekly", "0 0 * * 7", "0 0 * * Sunday", "0 0 * * 7-0"]),
        ("0 0 1 * *", ["@monthly"]),
        ("0 0 1 jan *", ["@yearly", "@annually"]),
        ("30 4 * * mon-fri", ["30 4 * * 1,2,3,4,5", "30 4 * * mon - fri", "30 4 * * 1-3 , 4, 5"]),
        ("0 0 * * mon,fri-sun", ["0 0 * * fri-mon"]),
        ("*/15 * * * * *", ["0,15,30,45 * * * * *", "0/15 * * * * *"]),
        ("5-55/10 * * * *", ["5/10 * * * *"]),
        ("*/20,5 * * * *", ["*/40,20,5 * * * *"]),
        ("0-59 0-23 1-31 * mon-sun", ["0/1 5-4 1,* * 0-7"]),
        ("0 0 1,15W,L * friL,tue#2", ["0 0 $,15w,1 * 2#2,5l"]),
        ("1 hour 30 minutes", ["90 minutes", "1.5 hours", "01:30:00", "PT90M", "@every 1h30m"]),
        ("1 day 2 hours", ["1 day 02:00:00", "26h", "P1DT2H", "1 day, 2:00:00"]),
        ("3653 days", ["P3653D"]),
        ("1 second", ["1000ms"]),
        ("1 hour from 2027-01-01T08:00:00Z", ["60m from 2027-01-01 09:00+01"]),
        ("(tue,{2},,,,09:00,)", ["(2,2,,,,9,)", '( TUESDAY, "{ 2, 2 }", , , , "900", )']),
        ('(tue,"{2,-1}",,,,09:00,)', ["(tue,{-1,2},,,,0900,)"]),
        ("CRON_TZ=Asia/Tokyo 0 0 * * *", ["tz=asia/tokyo @daily", "Cron_TZ = Asia/Tokyo  @daily"]),
    ],
)
def test_spellings_of_one_schedule(canonical, spellings):
    for spelling in spellings:
        assert str(parse(spelling)) == canonical
        assert {parse(spelling)} == {parse(canonical)}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("0 0 * * mon", "0 0 1-31 * mon"),  # the star decides between both days and either
        ("30 * * * *", "30 0-23 * * *"),  # and between the real clock and fixed times
        ("@daily", "TZ=Asia/Tokyo @daily"),
        ("1 hour", "1 hour from 2027-01-01T00:00Z"),
    ],
)
def test_what_differs_stays_different(one, other):
    assert parse(one) != parse(other)
    assert str(parse(one)) != str(parse(other))


@pytest.mark.parametrize(("spec", "start", "fix"), texts.BAD, ids=[s[:40] for _, s, _ in texts.BAD])
def test_an_error_names_the_field_the_value_and_the_fix(spec, start, fix):
    with pytest.raises(ValueError) as raised:
        parse(spec)
    error = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(error, ScheduleError)
    assert str(error).startswith(start)
    assert fix in str(error)
    assert error.field == start.partition(":")[0]


def test_each_form_has_its_class():
    assert parse("0 3 * * 1", "asia/tokyo") == Cron(" 0 3 * * MON ", timezone="Asia/Tokyo")
    assert parse("90 minutes") == Interval(timedelta(minutes=90)) == Interval("PT1H30M")
    assert parse("(tue,{2},,,,09:00,)") == Calendar(dow="tue", nth=[2], times="09:00")


def test_a_zone_may_be_given_twice_only_if_it_is_the_same():
    assert parse("TZ=Asia/Tokyo @daily", "asia/tokyo").timezone == "Asia/Tokyo"
    with pytest.raises(ScheduleError, match="timezone: 'UTC' differs from 'Asia/Tokyo'"):
        parse("TZ=Asia/Tokyo @daily", "UTC")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: parse(None), "spec: got NoneType"),
        (lambda: parse("@daily", UTC), "timezone: got timezone"),
        (lambda: parse("@daily", "new york"), "Did you mean 'America/New_York'"),
        (lambda: parse("@daily", ""), "timezone: '' is not a known"),
        (lambda: Interval(90), "interval: got int"),
        (lambda: Interval(timedelta(seconds=1.5)), "whole number of seconds"),
        (lambda: Interval(timedelta(days=-1)), "out of range"),
        (lambda: Interval("1h", origin=datetime.fromisoformat("2027-01-01")), "has no time zone"),
        (lambda: Interval("1h", origin=datetime.fromisoformat("0001-01-01T00+01")), "origin:"),
        (lambda: parse("@daily", forms=["corn"]), "forms: .* Name some of cron, seconds_cron"),
        (lambda: parse("@daily", forms=[]), "forms:"),
        (lambda: parse("@daily", min_gap=60), "min_gap: got int"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ScheduleError, match=message):
        build()


@pytest.mark.parametrize("spec", ["@daily", "1 hour", "(mon,,,,,9,)"])
def test_values_are_frozen_and_pickle(spec):
    assert pickle.loads(pickle.dumps(parse(spec, "CET"))) == parse(spec, "CET")
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        parse(spec).timezone = "Asia/Tokyo"


FORMS = {
    "cron": "@daily",
    "seconds_cron": "0 0 0 * * *",
    "interval": "1 day",
    "calendar": "(everyday,,,,,0,)",
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_restricts_by_shape(form):
    assert parse(FORMS[form], forms=form) == parse(FORMS[form])
    with pytest.raises(ScheduleError, match=r"is in a form not allowed here\. Use .*, or "):
        parse(FORMS[form], forms=FORMS.keys() - {form})


@pytest.mark.parametrize(
    ("spec", "smallest"),
    [
        ("*/50 * * * *", "10 minutes"),
        ("0,58 * * * * *", "2 seconds"),
        ("10,20 0 0 * * *", "10 seconds"),
        ("0 1,23 * * *", "2 hours"),
        ("0 1,23 * * mon", "22 hours"),
        ("0 0 1,L * *", "1 day"),
        ("@monthly", "28 days"),
        ("0 0 * 2 mon#5", "4382 days"),  # 12 years, across the end of a century
        ("(,,,,,,mon=2359;tue=0)", "1 minute"),
        ("(mon,,2,,,9,)", "14 days"),
        ("TZ=Europe/Berlin 0 3 * * *", "1 day"),  # on the wall clock
        ("90 minutes", "1 hour 30 minutes"),
    ],
)
def test_min_gap(spec, smallest):
    gap = timedelta(4382) if smallest == "4382 days" else parse(smallest).every
    assert parse(spec, min_gap=gap) == parse(spec, min_gap="1 second")
    with pytest.raises(ScheduleError, match=f"has occurrences only {smallest} apart"):
        parse(spec, min_gap=gap + timedelta(seconds=1))

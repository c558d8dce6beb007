"""Reading pg_cron's schedules, with the features of releases newer than the one that CI has."""

import itertools
from datetime import UTC, datetime

import pytest

from relay_pg.tools.pg_cron.schedules import Dialect, NoEquivalentError, translate
from relay_schedule import parse

OLD, NEW = Dialect((1, 4, 1)), Dialect((1, 6))
BOTH_DAYS = NEW._replace(match_dom_and_dow=True)


@pytest.mark.parametrize(
    ("theirs", "ours", "ignored"),
    [
        ("30 4 * * 1-5", "30 4 * * 1-5", None),
        (" 0\t3  * JAN  Sun ", "0 3 * JAN Sun", None),
        ("*/10 * * * * *", "*/10 * * * *", "*"),
        ("0 3 * * * 2030", "0 3 * * *", "2030"),
        ("0 3 * * *\n# nightly", "0 3 * * *", "# nightly"),
        ("0 9 * * 5#2", "0 9 * * fri", "#2"),
        ("0 12 $ * *", "0 12 $ * *", None),
        ("@weekly", "0 0 * * 0", None),
        ("@daily please", "0 0 * * *", "please"),
        ("1 seconds", "1 second", None),
        (" 30 Second", "30 seconds", None),
    ],
)
def test_translation(theirs, ours, ignored):
    spec, notes, differs_at = translate(theirs, NEW)
    assert (spec, differs_at) == (ours, None)
    assert [repr(ignored) in note for note in notes] == ([True] if ignored else [])


@pytest.mark.parametrize(
    ("theirs", "dialect", "reason"),
    [
        ("@reboot", NEW, "when the server starts"),
        ("@yearly", NEW, "never fires"),
        ("0 0 * * sat-sun", NEW, "reversed range 'sat-sun'"),
        ("0 23-1 * * *", OLD, "reversed range '23-1'"),
        ("*/60 * * * *", NEW, "a step as long as"),
        ("0 0 30 2 *", NEW, "cannot be kept"),
        ("0 0 $ * *", OLD, "cannot read"),
        ("5 seconds", OLD, "cannot read"),
        ("60 seconds", NEW, "cannot read"),
        ("7/20 * * * *", NEW, "cannot read"),
        ("0 0 L * *", NEW, "cannot read"),
        ("", NEW, "cannot read"),
        ("0 0 8-14 * tue", BOTH_DAYS, "match_dom_and_dow"),
        ("0 0 * * *", NEW._replace(timezone="UTC+3"), "UTC\\+3"),
    ],
)
def test_no_equivalent(theirs, dialect, reason):
    with pytest.raises(NoEquivalentError, match=reason):
        translate(theirs, dialect)


def test_older_releases_fire_yearly_and_long_steps():
    assert translate("*/90 * * * *", OLD).spec == "*/60 * * * *"
    assert translate("5-10/90 0 1-31 * 1", OLD).spec == "5 0 1-31 * mon"
    assert translate("@yearly", OLD).spec == "0 0 1 1 *"


@pytest.mark.parametrize(
    ("theirs", "days"),
    [("0 5 1-7 * mon", [4, 1, 1]), ("0 5 8-14 * 7", [10, 14, 14]), ("0 5 $ * 0,3", [31, 28, 31])],
)
def test_both_day_fields_must_match(theirs, days):
    schedule = parse(translate(theirs, BOTH_DAYS).spec)
    coming = schedule.occurrences(after=datetime(2027, 1, 1, tzinfo=UTC))
    assert [at.day for at in itertools.islice(coming, 3)] == days


@pytest.mark.parametrize(
    ("theirs", "differs"),
    [
        ("30 2 * * *", True),
        ("0 2 * * sun", True),
        ("0 0 $ * *", True),  # On a 25-hour 31 October, 24 hours after midnight is the same day.
        ("0 3 * * *", False),
        ("30 2 * * mon-sat", False),
        ("30 2 1 * *", False),
        ("*/15 2 * * *", False),
        ("0 12 $ * *", False),
    ],
)
def test_clock_changes(theirs, differs):
    translation = translate(theirs, NEW._replace(timezone="Europe/Berlin"))
    assert bool(translation.differs_at) == differs

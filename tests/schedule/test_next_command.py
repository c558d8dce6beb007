"""`relay-pg next`, which needs no database."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.processes import run_command


def test_it_shows_both_zones_marks_a_moved_run_and_draws_the_month():
    done = run_command(
        *("next", "30 2 * mar sat,sun", "--timezone", "europe/berlin"),
        *("--after", "2027-03-21", "-n", "3", "--calendar"),
    )
    assert done.stdout.splitlines() == [
        "At 02:30 on Saturdays and Sundays in March (Europe/Berlin time)",
        "",
        "Europe/Berlin                 UTC",
        "Sun 2027-03-21 02:30:00 CET   Sun 2027-03-21 01:30:00",
        "Sat 2027-03-27 02:30:00 CET   Sat 2027-03-27 01:30:00",
        "Sun 2027-03-28 03:00:00 CEST  Sun 2027-03-28 01:00:00"
        "  moved by a clock change from Sun 2027-03-28 02:30:00",
        "",
        "         March 2027",
        " Mo  Tu  We  Th  Fr  Sa  Su",
        "  1   2   3   4   5   6   7",
        "  8   9  10  11  12  13  14",
        " 15  16  17  18  19  20 [21]",
        " 22  23  24  25  26 [27][28]",
        " 29  30  31",
    ]


def test_json():
    done = run_command(
        "next", "TZ=Europe/Berlin 30 2 * * *", "--after=2027-03-27T12:00Z", "-n1", "--json"
    )
    assert json.loads(done.stdout) == {
        "spec": "CRON_TZ=Europe/Berlin 30 2 * * *",
        "timezone": "Europe/Berlin",
        "description": "At 02:30 every day (Europe/Berlin time)",
        "occurrences": [
            {
                "local": "2027-03-28T03:00:00+02:00",
                "utc": "2027-03-28T01:00:00+00:00",
                "moved_from": "2027-03-28T02:30:00",
            }
        ],
    }


def test_it_starts_from_now():
    began = datetime.now(UTC).replace(microsecond=0)
    coming = json.loads(run_command("next", "1 hour", "--json").stdout)["occurrences"]
    assert len(coming) == 5
    assert (
        began <= datetime.fromisoformat(coming[0]["utc"]) - timedelta(hours=1) <= datetime.now(UTC)
    )


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (
            ["10 days", "--after=2027-02-01T09:00", "-n1", "--calendar"],
            " 15  16  17  18  19  20 [21]",
        ),
        (
            ["TZ=CET @hourly", "--after=2027-10-31T00:30Z", "-n1"],
            "second pass after a clock change",
        ),
        (["@daily", "--after", " Now "], "00:00"),
        (["@monthly", "-n20", "--calendar"], "Only the first 12 of 20 months are drawn."),
        (["@yearly", "--after=9999-06-01", "--calendar"], "It does not fire again."),
    ],
)
def test_notes(arguments, shown):
    assert shown in run_command("next", *arguments).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["0 0 * * tues"], "Did you mean 'tuesday'?"),
        (["0", "3", "README.md"], "Put the spec in quotes"),
        (["@daily", "--after", "1/2/27"], "is not an ISO date"),
        (["@daily", "--json", "--calendar"], "Give only one"),
    ],
)
def test_bad_input_is_one_line(arguments, message):
    done = run_command("next", *arguments)
    assert done.returncode and not done.stdout
    (line,) = done.stderr.splitlines()
    assert message in line


def test_it_does_not_load_the_database_driver():
    command = [sys.executable, "-X", "importtime", "-m", "relay_pg", "next", "@daily"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "relay_schedule" in done.stderr
    assert "psycopg" not in done.stderr

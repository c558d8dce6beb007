"""Writes docs/recipes.md. After changing a recipe, run `python -m tests.docs.gallery`."""

from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import relay_schedule
from relay_schedule import parse

PAGE = Path(__file__).parents[2] / "docs/recipes.md"
START = datetime(2027, 1, 1, tzinfo=UTC)

INTRODUCTION = """\
# Schedule recipes

<!-- Written by tests/docs/gallery.py. Edit the recipes there. -->

Pass a spec to `schedule_job`, `relay_schedule.parse` or `relay-pg`. Where a recipe also has a
[constructor](reference/calendar-modes.md), that builds the same spec in Python or SQL.

The library wrote each description, and computed the dates from 00:00 UTC on 1 January 2027. Times
are UTC unless the spec names a zone. A working day is Monday to Friday, even on a holiday.
"""

# A recipe is a spec, or a constructor's name and arguments.
RECIPES = {
    "Within a day": {
        "Every ten seconds": "*/10 * * * * *",
        "Every quarter of an hour": "*/15 * * * *",
        "Every 90 minutes": "90 minutes",
        "Every six hours": "0 */6 * * *",
        "During office hours": "*/30 9-16 * * mon-fri",
        "Hourly through the night": "0 22-5 * * *",
    },
    "Daily": {
        "Nightly": "0 3 * * *",
        "Nightly, in local time": "CRON_TZ=Europe/Berlin 30 2 * * *",
        "Each working day": "30 4 * * mon-fri",
        "When New York's market opens": "CRON_TZ=America/New_York 30 9 * * mon-fri",
        "Two unrelated times a day": ("on_dow", "everyday", "04:30,17:00"),
        "Later at weekends": ("day_times", "weekdays=06:00;weekends=09:30"),
        "Every third day, across month ends": "3 days from 2027-01-01T02:00:00Z",
    },
    "Weekly": {
        "Monday morning": "0 7 * * mon",
        "Weekend maintenance": "0 2 * * sat,sun",
        "Fortnightly payroll": ("every_n_weeks", "fri", "09:00", 2, "2027-01-08"),
        "The other fortnight": ("every_n_weeks", "fri", "09:00", 2, "2027-01-15"),
        "Four-weekly billing": ("every_n_weeks", "mon", "06:00", 4, "2027-01-04"),
    },
    "Monthly": {
        "First day": "@monthly",
        "Last day": "0 23 L * *",
        "First working day": "0 9 1W * *",
        "Last working day": "0 17 LW * *",
        "Working day nearest the 15th": "0 9 15W * *",
        "Twice-monthly payroll": "0 9 15,L * *",
        "The 30th, or February's last day": ("on_dom", 30, "09:00"),
        "Third day from the end": ("on_dom", -3, "09:00"),
        "Second Tuesday": "0 9 * * tue#2",
        "First and third Monday": "0 10 * * mon#1,mon#3",
        "Last Friday": ("nth_dow", "fri", "16:00", -1),
    },
    "Quarterly and yearly": {
        "Start of each quarter": "0 0 1 */3 *",
        "Last working day of each quarter": "0 17 LW mar,jun,sep,dec *",
        "Fourth Thursday of November": "0 9 * nov thu#4",
        "Leap day": "0 0 29 feb *",
    },
}


def call(recipe):
    """A constructor's call, which reads the same in Python and SQL."""
    name, *arguments = recipe
    return f"{name}({', '.join(map(repr, arguments))})"


def spec(recipe):
    if isinstance(recipe, str):
        return recipe
    return str(getattr(relay_schedule, recipe[0])(*recipe[1:]))


def row(name, recipe):
    schedule = parse(spec(recipe))
    coming = list(islice(schedule.occurrences(after=START), 3))
    layout = "%a %d %b %Y, %H:%M" + (":%S" if any(at.second for at in coming) else "")
    dates = [at.strftime(layout) for at in coming]
    calls = [] if isinstance(recipe, str) else [f"`{call(recipe)}`"]
    about = [f"**{name}**", f"`{spec(recipe)}`", *calls, schedule.describe()]
    return f"| {'<br>'.join(about)} | {'<br>'.join(dates)} |\n"


def page():
    sections = [
        f"## {heading}\n\n| Recipe | Next three |\n|---|---|\n"
        + "".join(row(*recipe) for recipe in recipes.items())
        for heading, recipes in RECIPES.items()
    ]
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

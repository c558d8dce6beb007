"""The constructors of pgrelay.schedule, and its cast to text."""

import psycopg
import pytest

from relay_pg.install import migrate
from relay_schedule import (
    ScheduleError,
    day_times,
    every_n_weeks,
    month_end,
    month_start,
    nth_dow,
    on_dom,
    on_dow,
    parse,
)


@pytest.fixture
def anyone(database):
    """A connection of a role that was granted nothing."""
    return database.connect(database.create_role("anyone"))


def test_anyone_can_build_each_mode(anyone):
    for call, expected in {
        "on_dow('Mon - Fri', E'04:30,\\t17:00')": on_dow("mon-fri", "04:30,17:00"),
        "nth_dow('tue', '09:00', 2)": nth_dow("tue", "09:00", 2),
        "nth_dow('tue', '09:00', 2::smallint)": nth_dow("tue", "09:00", 2),
        "nth_dow('tue', '09:00', ARRAY[2, -1])": nth_dow("tue", "09:00", [2, -1]),
        "nth_dow(p_nth := '{2, -1}', p_dow := 'tue', p_times := '9')": nth_dow("tue", 9, [2, -1]),
        "every_n_weeks('tue', '9', 2)": every_n_weeks("tue", 9, 2),
        "every_n_weeks('tue', '9', 2, '2026-03-04')": every_n_weeks("tue", 9, 2, "2026-03-04"),
        "on_dom(15, '9')": on_dom(15, 9),
        "on_dom('{3,5,22}', '0900')": on_dom([3, 5, 22], 9),
        "on_dom('{3,5,22}'::smallint[], '0900')": on_dom([3, 5, 22], 9),
        "month_start('6')": month_start(6),
        "month_end('23:59')": month_end("23:59"),
        "day_times('mon=0500; tue=1730,2000')": day_times("mon=0500;tue=1730,2000"),
    }.items():
        (text,) = anyone.execute(f"SELECT pgrelay.{call}::text").fetchone()
        assert parse(text) == expected, call


def test_a_bad_argument_raises_the_librarys_message(anyone):
    for call, twin in {
        "on_dow('tues', '9')": lambda: on_dow("tues", 9),
        "on_dow(NULL, '9')": lambda: on_dow(None, 9),
        "on_dow('mon', NULL)": lambda: on_dow("mon", None),
        "on_dow('mon', '09:00:30')": lambda: on_dow("mon", "09:00:30"),
        "on_dow('mon\u2013fri', '9')": lambda: on_dow("mon\u2013fri", 9),
        "nth_dow('tue', '9', 70000)": lambda: nth_dow("tue", 9, 70000),
        "nth_dow('tue', '9', NULL)": lambda: nth_dow("tue", 9, None),
        "nth_dow('tue', '9', NULL::int)": lambda: nth_dow("tue", 9, None),
        "nth_dow('tue', '9', ARRAY[1, NULL])": lambda: nth_dow("tue", 9, [1, "null"]),
        "every_n_weeks('tue', '9', 53)": lambda: every_n_weeks("tue", 9, 53),
        "every_n_weeks('tue', '9', NULL)": lambda: every_n_weeks("tue", 9, None),
        "every_n_weeks('tue', '9', 2, 'infinity')": lambda: every_n_weeks("tue", 9, 2, "infinity"),
        "every_n_weeks('tue', '9', 2, '0044-03-15 BC')": lambda: every_n_weeks(
            "tue", 9, 2, "0044-03-15 BC"
        ),
        "on_dom('{}'::int[], '9')": lambda: on_dom([], 9),
        "on_dom(32, '9')": lambda: on_dom(32, 9),
        "month_end('25:00')": lambda: month_end("25:00"),
        "day_times(NULL)": lambda: day_times(None),
    }.items():
        with pytest.raises(ScheduleError) as in_python:
            twin()
        with pytest.raises(psycopg.errors.InvalidParameterValue) as in_sql:
            anyone.execute(f"SELECT pgrelay.{call}")
        assert in_sql.value.diag.message_primary == str(in_python.value), call


def test_the_librarys_text_is_the_composites(db):
    for value in (
        on_dow("mon,wed", "430,17"),
        nth_dow("tue", 9, [2, -1]),
        every_n_weeks("tue", 9, 2, "2026-03-02"),
        on_dom(3, 9),
        day_times("mon=5;tue=1730,20"),
    ):
        assert db.execute("SELECT %s::pgrelay.schedule::text", [str(value)]).fetchone() == (
            str(value),
        )


ANCHORED = "SELECT pgrelay.every_n_weeks('tue', '09:00', 2, '2026-03-02')::text"


@pytest.mark.parametrize("style", ["SQL, DMY", "SQL, MDY", "German"])
def test_the_anchor_is_iso_under_any_datestyle(anyone, style):
    anyone.execute(f"SET DateStyle = '{style}'")
    assert anyone.execute(ANCHORED).fetchone() == ("(tue,,2,2026-03-02,,09:00,)",)


def test_migrate_restores_the_cast_that_a_dump_of_the_schema_omits(db):
    db.execute("DROP CAST (pgrelay.schedule AS text)")
    migrate(db)
    db.execute("SET DateStyle = 'German'")
    assert db.execute(ANCHORED).fetchone() == ("(tue,,2,2026-03-02,,09:00,)",)

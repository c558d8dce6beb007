"""The checker in SQL gives the library's verdict, in the library's words."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay_pg.grammar import grammar_sql
from relay_pg.install import migrate
from relay_schedule import Interval, ScheduleError, parse
from tests.schedule import oracle, strategies, texts
from tests.schedule.strategies import EFFORT, SEED, examples
from tests.support.databases import OWNER, Database

# Any error other than 22023 fails the test.
VERDICT = """
CREATE FUNCTION pg_temp.verdict(
    p_spec text, p_zone text,
    OUT zone text, OUT seconds bigint, OUT origin timestamptz, OUT error text
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT * INTO zone, seconds, origin FROM pgrelay._check_spec(p_spec, p_zone);
EXCEPTION WHEN invalid_parameter_value THEN
    error := SQLERRM;
END
$$
"""


def library_verdict(spec, zone):
    try:
        schedule = parse(spec, zone)
    except ScheduleError as error:
        return None, None, None, str(error)
    if isinstance(schedule, Interval):
        return schedule.timezone, schedule.every // timedelta(seconds=1), schedule.origin, None
    return schedule.timezone, None, None, None


def comparer(conn):
    conn.execute(VERDICT)

    def compare(pairs):
        pairs = [(pair, None) if isinstance(pair, str) else pair for pair in pairs]
        rows = conn.execute(
            "SELECT v.* FROM unnest(%s::text[], %s::text[]) WITH ORDINALITY AS t (spec, zone, n),"
            " pg_temp.verdict(t.spec, t.zone) AS v ORDER BY n",
            [[spec for spec, _ in pairs], [zone for _, zone in pairs]],
        )
        for pair, row in zip(pairs, rows, strict=True):
            assert row == library_verdict(*pair), pair

    return compare


@pytest.fixture
def compare(db):
    return comparer(db)


EXAMPLES = texts.GOOD + [spec for spec, _, _ in texts.BAD]


def test_examples(compare):
    compare(EXAMPLES)
    compare(spec for _, spec in texts.calendar_combinations())
    compare(str(parse(spec)) for spec in texts.GOOD)


def test_the_longest_specs(compare):
    compare(texts.LONGEST)


def test_mangled_specs(compare):
    compare(texts.mangled(4000 * EFFORT, seed=SEED + 1))


def test_every_zone(compare):
    compare(("@daily", name.swapcase()) for name in oracle.ZONES)
    compare(("@daily", name[:-2] + name[-1]) for name in oracle.ZONES[::20])


def test_every_kind_of_white_space(compare):
    marks = [chr(code) for code in range(1, 0x4000) if code < 0x100 or chr(code).isspace()]
    compare(f"0{mark}3 * * *" for mark in marks)


def test_never_fires(compare):
    dates = [
        "29",
        "30",
        "31",
        "30W",
        "31W",
        "L",
        "*/7",
        "*/10",
        "*/20",
        "*/30",
        "*/31",
        "30-31",
        "31-1",
    ]
    months = ["*", "2", "4,6", "11-2/3", "*/5"]
    weekdays = ["*", "?", "*/2", "0", "7#1", "mon#2", "3#4", "sat#5", "5L"]
    compare(f"0 0 {d} {m} {w}" for d in dates for m in months for w in weekdays)


def test_generated_specs(compare):
    described = (strategies.crons() | strategies.calendars()).map(lambda model: model.spec)
    storable = st.text(st.characters(codec="utf-8", exclude_characters="\0"))

    @examples(200)
    @given(described | strategies.intervals().map(lambda pair: pair[0]) | storable)
    def check(spec):
        compare([spec])

    check()


def test_session_settings_change_nothing(db, compare):
    db.execute("SET standard_conforming_strings = off; SET search_path = ''")
    db.execute("SET DateStyle = 'ISO, DMY'; SET TimeZone = 'Etc/GMT-3'")
    compare(EXAMPLES)


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_other_encodings(server, encoding):
    server.execute(
        f"CREATE DATABASE other OWNER {OWNER} TEMPLATE template0 ENCODING {encoding} LOCALE 'C'"
    )
    database = Database(server, "other")
    try:
        conn = database.connect(client_encoding="utf8")
        migrate(conn)
        comparer(conn)([*filter(str.isascii, EXAMPLES), "0 0 * m\u00e4r *"])
    finally:
        database.close()
        server.execute("DROP DATABASE other WITH (FORCE)")


def test_case_is_not_folded_by_the_locale(db):
    # In Turkish, the lower case of I is not i.
    turkish = db.execute("SELECT FROM pg_collation WHERE collname = 'tr-x-icu'").fetchall()
    if not turkish:
        pytest.skip("this PostgreSQL was built without ICU")
    query = """SELECT timezone FROM pgrelay._check_spec(
        '0 0 * APRIL FRI' COLLATE "tr-x-icu", 'EUROPE/ISTANBUL' COLLATE "tr-x-icu")"""
    assert db.execute(query).fetchone() == ("Europe/Istanbul",)


def test_a_null_spec_is_refused(db, compare):
    assert db.execute("SELECT error FROM pg_temp.verdict(NULL, NULL)").fetchone() == (
        library_verdict("", None)[3],
    )


def test_an_open_session_sees_a_refreshed_grammar(database, db):
    check = "SELECT timezone FROM pgrelay._check_spec('@daily', 'asia/tokyo')"
    assert db.execute(check).fetchone() == ("Asia/Tokyo",)
    database.connect().execute(grammar_sql().replace('"Asia/Tokyo"', '"Asia/TOKYO"'))
    assert db.execute(check).fetchone() == ("Asia/TOKYO",)

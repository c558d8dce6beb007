"""The client on a DSN, a connection and a pool."""

import asyncio
import multiprocessing
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg.types.string import TextLoader
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from relay_pg import AsyncRelay, ConnectionFailedError, InvalidInputError, NotFoundError, Relay
from relay_pg.connection import connect
from tests.support import wait_until

JOB = {"name": "a", "schedule": "@daily", "payload": "SELECT 1"}
OTHER_BACKENDS = """
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
      AND pid <> pg_backend_pid()
"""


def drop_other_connections(admin):
    dropped = admin.execute(f"SELECT pg_terminate_backend(pid, 30000) FROM ({OTHER_BACKENDS}) b")
    assert dropped.fetchall() == [(True,)]


@pytest.mark.parametrize("bulk", [False, True])
def test_callers_transaction_decides(database, relay, bulk):
    conn = database.connect(autocommit=False)
    for end, visible in [(conn.rollback, False), (conn.commit, True)]:
        with Relay(conn) as joined:
            joined.schedule_jobs([JOB]) if bulk else joined.schedule_job(**JOB)
        assert relay.get_job("a") is None
        end()
        assert (relay.get_job("a") is not None) == visible


def test_callers_settings_do_no_harm_and_stay(database, relay):
    conn = database.connect(row_factory=dict_row, cursor_factory=psycopg.RawCursor)
    for name in ("json", "jsonb", "timestamptz", "int8"):
        conn.adapters.register_loader(name, TextLoader)
    conn.execute("SET DateStyle = 'SQL, DMY'; SET IntervalStyle = iso_8601")
    conn.execute("SET TimeZone = 'Asia/Kathmandu'; SET standard_conforming_strings = off")
    when = datetime(2099, 2, 3, 4, 5, tzinfo=UTC)

    Relay(conn).schedule_jobs([JOB | {"expire_at": when, "payload": "SELECT '\\'"}])

    job = Relay(conn).get_job("a")
    assert (job, job.expire_at, job.payload) == (relay.get_job("a"), when, "SELECT '\\'")
    assert conn.execute("SHOW DateStyle").fetchone() == {"DateStyle": "SQL, DMY"}


def test_own_connections_read_times_under_any_role_settings(database, admin):
    admin.execute("ALTER ROLE schema_owner SET DateStyle = German")
    admin.execute("ALTER ROLE schema_owner SET IntervalStyle = sql_standard")
    admin.execute("ALTER ROLE schema_owner SET client_encoding = LATIN1")
    row = database.connect().execute("SELECT to_timestamp(0), interval '1 day', '🕒'").fetchone()
    assert row == (datetime(1970, 1, 1, tzinfo=UTC), timedelta(days=1), "🕒")


def test_pool_commits_each_call_and_stays_open(database, relay):
    with ConnectionPool(database.dsn(), min_size=1) as pool:
        with Relay(pool) as pooled:
            job = pooled.schedule_job(**JOB)
            with pytest.raises(NotFoundError):
                pooled.pause_job("b")
        assert relay.get_job("a").id == Relay(pool).get_job("a").id == job


def test_dsn_reconnects_after_its_connection_died(database, admin, monkeypatch):
    monkeypatch.setenv("RELAY_PG_DSN", database.dsn())
    with Relay() as relay:
        relay.schedule_job(**JOB)
        drop_other_connections(admin)
        relay.run_job_now("a")
        assert len(relay.list_runs()) == 1
    wait_until(lambda: not admin.execute(OTHER_BACKENDS).fetchall(), "the connection to close")


def test_call_that_breaks_midway_is_not_repeated(relay, admin):
    relay.schedule_job(**JOB)
    with ThreadPoolExecutor() as pool, admin.transaction():
        admin.execute("LOCK pgrelay.run")
        call = pool.submit(relay.run_job_now, "a")
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
        wait_until(lambda: admin.execute(waiting).fetchone(), "the call to block")
        drop_other_connections(admin)
    assert isinstance(call.exception(), ConnectionFailedError)
    assert relay.list_runs() == []


def test_threads_share_one_client(relay):
    def schedule(number):
        return relay.schedule_job(**JOB | {"name": str(number)}), relay.get_job(str(number)).id

    with ThreadPoolExecutor(8) as pool:
        pairs = list(pool.map(schedule, range(80)))
    assert len({first for first, second in pairs if first == second}) == 80


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_leaves_the_parents_connection_alone(relay, admin):
    def child():
        with relay:
            relay.pause_job("a")

    relay.schedule_job(**JOB)
    (backend,) = admin.execute(OTHER_BACKENDS).fetchall()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert relay.get_job("a").paused
    assert backend in admin.execute(OTHER_BACKENDS).fetchall()


def test_async_client_on_each_source(database, admin):
    async def scenario():
        async with AsyncRelay(database.dsn()) as relay:
            calls = [relay.schedule_job(**JOB | {"name": name}) for name in "ab"]
            ids = await asyncio.gather(*calls)
            drop_other_connections(admin)
            assert [job.id for job in await relay.list_scheduled_jobs()] == ids

            async with await psycopg.AsyncConnection.connect(database.dsn()) as conn:
                await AsyncRelay(conn).schedule_jobs([JOB | {"name": "c"}])
                await conn.rollback()
            with pytest.raises(NotFoundError):
                await relay.pause_job("c")

            async with AsyncConnectionPool(database.dsn(), min_size=1, open=False) as pool:
                await AsyncRelay(pool).pause_job("a")
            assert (await relay.get_job("a")).paused

    asyncio.run(scenario())


def test_wrong_kind_of_source_is_refused(db):
    # None is what Django holds before it has connected: it must not mean "some other database".
    for client, source in [
        (Relay, None),
        (Relay, db.cursor()),
        (Relay, AsyncConnectionPool(open=False)),
        (AsyncRelay, ConnectionPool(open=False)),
        (AsyncRelay, db),
    ]:
        with pytest.raises(InvalidInputError, match="Cannot connect through"):
            client(source)


@pytest.mark.parametrize(
    "dsn",
    [
        "host={host} password=hunter2",
        "host={host} password=my hunter2",
        "host={host} password='hunter2",
        "postgresql://me:hunter2@/db?host={host}",
        "postgresql://me:hunter2%zz@/db?host={host}",
        "postgresql://me:my@hunter2@/db?host={host}",
        "postgresql://me:hunter2/my@/db?host={host}",
        "postgresql+psycopg://me:hunter2@/db?host={host}",
    ],
)
def test_no_error_shows_the_password(dsn, tmp_path):
    with pytest.raises((InvalidInputError, ConnectionFailedError), match="DSN") as caught:
        connect(dsn.format(host=tmp_path))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))

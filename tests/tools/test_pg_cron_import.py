"""`relay-pg import pg_cron`, against the real extension."""

import itertools
import os
import shutil
from datetime import UTC, datetime, timedelta

import attrs
import psycopg
import pytest

from relay_pg import Processor, Relay, migrate
from relay_pg.tools import pg_cron
from relay_pg.tools.pg_cron.schedules import Dialect, NoEquivalentError, translate
from relay_schedule import parse
from tests.support import wait_until
from tests.support.databases import Database, Server
from tests.tools.commands import invoke

IMPORT = ["import", "pg_cron"]
NEVER_TODAY = f"0 0 1 {(datetime.now(UTC).month + 5) % 12 + 1} *"


@pytest.fixture(scope="module")
def cron_server(tmp_path_factory):
    """pg_cron lives in database `postgres`, which has our schema too."""
    server = Server(tmp_path_factory.mktemp("pg_cron"))
    if not (server.bindir.parent / "lib/pg_cron.so").exists():
        if os.environ.get("CI") == "true" and not os.environ.get("RELAY_PG_POSTGRES_VERSION"):
            pytest.fail(f"The server in {server.bindir} has no pg_cron. See .ci/run.")
        pytest.skip("This PostgreSQL has no pg_cron.")
    try:
        server.boot()
        server.create_database()  # The template's owner must be the first to make role pgrelay.
        server.restart(shared_preload_libraries="pg_cron", **{"cron.host": server.host})
        server.execute("CREATE EXTENSION pg_cron", "GRANT USAGE ON SCHEMA cron TO PUBLIC")
        yield server
    finally:
        server.close_connections()
        server.close("immediate")
        shutil.rmtree(server.data, ignore_errors=True)


class Shop:
    """A database whose pg_cron jobs are to move, with a role `app` that the Processor holds."""

    def __init__(self, server, database):
        self.database = database
        self.cron = Database(server, "postgres").connect("postgres")
        self.db = database.connect("postgres")
        self.relay = Relay(self.db)
        migrate(self.db)
        self.db.execute("CREATE ROLE app LOGIN; GRANT app TO pgrelay")

    def add(self, name, schedule=NEVER_TODAY, command="SELECT 1", role="app", **columns):
        """Writes the row itself, since cron.schedule() cannot make every job that exists."""
        row = {"jobname": name, "schedule": schedule, "command": command, "username": role}
        server = self.database.cluster
        row |= {"nodename": server.host, "nodeport": server.port, "database": self.database.name}
        row |= columns
        values = ", ".join(f"%({column})s" for column in row)
        statement = f"INSERT INTO cron.job ({', '.join(row)}) VALUES ({values}) RETURNING jobid"
        return self.cron.execute(statement, row).fetchone()[0]

    def run(self, *args, role="postgres", status=0):
        return invoke(*IMPORT, *args, "--dsn", self.database.dsn(role), status=status)

    def active_there(self):
        return {jobid for (jobid,) in self.cron.execute("SELECT jobid FROM cron.job WHERE active")}

    def jobs(self):
        return {job.name: job for job in self.relay.list_scheduled_jobs()}


@pytest.fixture
def shop(request, cron_server):
    apart = getattr(request, "param", "together") == "apart"
    made = Shop(
        cron_server, cron_server.create_database() if apart else Database(cron_server, "postgres")
    )
    yield made
    made.cron.execute("DELETE FROM cron.job; DELETE FROM cron.job_run_details")
    made.cron.execute("DROP SCHEMA IF EXISTS pgrelay, work CASCADE")
    made.cron.close()
    made.db.close()
    cron_server.reset()


@pytest.fixture
def processor(shop):
    processor = Processor(shop.database.dsn("pgrelay"))
    processor.start()
    yield
    processor.stop(cancel=True)
    processor.wait()


both_layouts = pytest.mark.parametrize("shop", ["together", "apart"], indirect=True)


def test_jobs_arrive_paused_and_whole(shop):
    command = "SELECT 'it''s 100%', E'\\\\', $$ :name {x} $$ -- é\n"
    first = shop.add("Report", "30 4 1 1 *", command)
    shop.db.execute("CREATE ROLE other LOGIN; GRANT other TO pgrelay")
    second = shop.add("report", role="other", active=False)
    unnamed = shop.add(None, "*/10 * 1 1 * *")

    output = shop.run().stdout
    jobs = shop.jobs()
    assert set(jobs) == {f"Report-{first}", f"report-{second}", f"pg_cron-{unnamed}"}
    assert {(j.paused, j.detached, j.timeout_seconds, j.missed) for j in jobs.values()} == {
        (True, True, None, "skip")
    }
    job = jobs[f"Report-{first}"]
    assert (job.payload, job.schedule, job.timezone) == (command, "30 4 1 1 *", "UTC")
    assert [job.run_as, jobs[f"report-{second}"].run_as] == ["app", "other"]
    assert jobs[f"pg_cron-{unnamed}"].schedule == "*/10 * 1 1 *"
    assert f"Note, job {unnamed}: pg_cron ignores '*'" in output
    assert shop.active_there() == {first, unnamed}


def test_what_cannot_move_is_listed_with_the_reason(shop, processor):
    shop.db.execute("CREATE ROLE stranger LOGIN; CREATE ROLE pathed LOGIN; GRANT pathed TO pgrelay")
    shop.db.execute("ALTER ROLE pathed SET search_path = billing")
    shop.relay.schedule_job("taken", "@daily", "SELECT 2")
    reasons = {
        shop.add("boot", "@reboot"): "when the server starts",
        shop.add("weekend", "0 0 * * sat-sun"): "reversed range",
        shop.add("remote", nodename="db2.invalid"): "another server",
        shop.add("other port", nodeport=1): "another server",
        shop.add("root", role="postgres"): "--role postgres=ROLE",
        shop.add("ungranted", role="stranger"): "GRANT stranger TO pgrelay",
        shop.add("Taken"): "no import made it",
        shop.add("blank", command=" "): "nothing to run",
        shop.add("away", database="template1"): "database template1",
        (pathed := shop.add("pathed", role="pathed")): "search_path",
        (once := shop.add("once", command="SELECT cron.unschedule('once')")): "pg_cron's jobs",
    }
    shop.add("fine")

    lines = shop.run("--cutover", status=1).stdout.splitlines()
    for jobid, reason in reasons.items():
        assert any(line.startswith(f"Left, job {jobid}:") and reason in line for line in lines)
    assert set(shop.jobs()) == {"taken", "fine"}
    assert shop.active_there() == set(reasons)

    shop.db.execute("ALTER ROLE pgrelay SET search_path = billing")
    shop.run("--job", pathed)
    shop.run("--job", once, "--accept-differences")
    assert set(shop.jobs()) == {"taken", "fine", "pathed", "once"}


def test_a_superusers_jobs_move_to_another_role(shop, processor):
    shop.db.execute("CREATE SCHEMA work AUTHORIZATION app; CREATE TABLE work.t ()")
    shop.db.execute("ALTER TABLE work.t OWNER TO app")
    shop.add("vacuum", command="VACUUM work.t", role="postgres")

    shop.run("--role", "postgres = app")
    shop.relay.run_job_now("vacuum")
    (entry,) = wait_until(lambda: shop.relay.job_history("vacuum"), "the trial run")
    assert (entry.outcome, shop.jobs()["vacuum"].run_as) == ("ok", "app")
    shop.run("--role", "postgres=pgrelay")
    assert shop.jobs()["vacuum"].run_as is None


@both_layouts
def test_cutover_keeps_the_active_flag_and_is_safe_to_repeat(shop, processor):
    on = shop.add("on")
    shop.add("off", active=False)
    shop.run()
    job_id = shop.jobs()["on"].id
    shop.cron.execute("SELECT cron.alter_job(%s, command := 'SELECT 2')", [on])

    for args in (["--cutover"], [], ["--cutover"]):
        shop.run(*args)
        jobs = shop.jobs()
        assert {name: job.paused for name, job in jobs.items()} == {"on": False, "off": True}
        assert (jobs["on"].id, jobs["on"].payload) == (job_id, "SELECT 2")
        assert shop.active_there() == set()


@both_layouts
def test_dry_run_changes_nothing_and_its_sql_makes_the_move(shop):
    command = "SELECT '\\n''; --', 1;\n\\echo :x"
    jobid = shop.add("it's", f"{NEVER_TODAY}\nSELECT 1 / 0", command)
    script = shop.run("--dry-run", "--cutover").stdout
    assert (shop.jobs(), shop.active_there()) == ({}, {jobid})

    shop.database.psql(script, "postgres")
    job = shop.jobs()["it's"]
    assert (job.payload, job.paused, shop.active_there()) == (command, False, set())


@both_layouts
def test_failed_cutover_changes_neither_side(shop, processor):
    ids = {shop.add("a"), shop.add("b")}
    shop.cron.execute("ALTER TABLE cron.job ADD CONSTRAINT stay CHECK (active OR jobname <> 'b')")
    try:
        shop.run("--cutover", status=1)
    finally:
        shop.cron.execute("ALTER TABLE cron.job DROP CONSTRAINT stay")
    assert (shop.jobs(), shop.active_there()) == ({}, ids)


@pytest.mark.parametrize("shop", ["apart"], indirect=True)
def test_failure_of_the_second_commit_runs_nothing_twice(shop, processor):
    jobid = shop.add("a")
    shop.db.execute(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''Full.''; END';"
        "CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON pgrelay.queue INITIALLY DEFERRED"
        " FOR EACH ROW EXECUTE FUNCTION fail()"
    )
    assert f"jobs {jobid} are off" in shop.run("--cutover", status=1).stderr
    assert (shop.jobs(), shop.active_there()) == ({}, set())


def test_a_throttle_is_kept_and_waiting_for_it_drops_no_run(shop):
    for name in "abcdefgh":
        shop.add(name)
    with pg_cron.open_source(shop.database.dsn("postgres")) as source:
        plans = [pg_cron.plan(attrs.evolve(source, throttle=most)) for most in (None, 6)]
    assert [(plan.max_detached, plan.moves[0].definition["missed"]) for plan in plans] == [
        (8, "skip"),
        (6, "once"),
    ]


def test_refusals(shop):
    jobid = shop.add("a")
    for args, role, message in [
        (["--cutover"], "postgres", "No Processor is running"),
        (["--job", 0], "postgres", "no job 0"),
        (["--role", "postgres"], "postgres", "is not a pair"),
        (["--role", "ap=app"], "postgres", "no pg_cron job belongs to 'ap'"),
        ([], "app", "pg_read_all_settings"),
    ]:
        assert message in shop.run(*args, role=role, status=1).stderr
    assert (shop.jobs(), shop.active_there()) == ({}, {jobid})


def test_role_that_is_no_superuser_moves_its_own_jobs(shop, processor):
    shop.db.execute("GRANT pg_read_all_settings TO app; SELECT pgrelay.grant_user('app')")
    shop.add("mine")
    theirs = shop.add("theirs", role="postgres")
    assert "cron.alter_job" in shop.run("--cutover", role="app", status=1).stderr

    shop.db.execute("GRANT EXECUTE ON FUNCTION cron.alter_job TO app")
    assert "only its own jobs" in shop.run("--cutover", role="app").stdout
    assert (set(shop.jobs()), shop.active_there()) == ({"mine"}, {theirs})


def test_server_without_pg_cron(database):
    done = invoke(*IMPORT, "--dsn", database.dsn("postgres"), status=1)
    assert "pg_cron is not installed" in done.stderr


def specs_around(at):
    """Schedules that come close to `at` in one or two fields, in every odd spelling."""
    now = [at.minute, at.hour, at.day, at.month, at.isoweekday() % 7]
    for position, value in enumerate(now):
        words = [f"{value}", f"{value + 1}", f"0{value}", f"{value}#2", f"{value + 1}#{value}"]
        words += [f"{value}/2", f"{value}-{value + 1}/90", f"1-{value}", f"1-{value}/2", "?", "L"]
        words += ["*/2", "*/3", "*/7", "*/90", "*/0", "*-1", "*5", f"*/5,{value}", f"{value},"]
        words += [f"{value + 1};{value}", f"{value}-", "7", "0-7", "1-7/2", f"{at:%a}", f"{at:%b}"]
        for word in [*words, f"{at:%A}".upper(), f"{value}x"]:
            yield " ".join(word if each == position else "*" for each in range(5))
    doms = [at.day, at.day % 28 + 1, "*/2", "*/31", "1-31"]
    for dom, dow in itertools.product(doms, [now[4], (now[4] + 1) % 7, "*/2", "*/7", "0-6"]):
        yield f"* * {dom} * {dow}"
    yield from ["@hourly", "@daily", "@DAILY", "* * * *", "*/2 * * * * *", "* * * * * 61"]


@pytest.mark.timeout(300)
def test_one_real_minute(shop, processor):
    """One wait for the clock serves three checks: pg_cron fires what our specs fire; forty jobs
    that were cut over start together, once each; and a job that pg_cron is running is spared."""
    shop.db.execute(
        "CREATE SCHEMA work AUTHORIZATION app; CREATE TABLE work.hit (what text, at timestamptz);"
        "ALTER TABLE work.hit OWNER TO app; SELECT pg_advisory_lock(7)"
    )
    hit = "INSERT INTO work.hit VALUES ('{}', date_trunc('minute', now()))"
    parked = "; SELECT pg_advisory_xact_lock_shared(7)"
    # Nothing below may straddle a minute, or the first one would be neither side's.
    wait_until(lambda: datetime.now(UTC).second < 42, "room before the next minute", timeout=60)
    minute = datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(minutes=1)
    this_minute = f"{minute.minute} * * * *"
    moved = [shop.add(f"m{n}", this_minute, hit.format(f"m{n}") + parked) for n in range(40)]
    busy = shop.add("busy", this_minute, hit.format("busy") + parked)

    version = shop.cron.execute("SELECT extversion FROM pg_extension WHERE extname = 'pg_cron'")
    dialect = Dialect(tuple(map(int, version.fetchone()[0].replace("-", ".").split("."))))
    expected = {"busy"}
    for spec in dict.fromkeys(specs_around(minute)):
        try:
            ours = translate(spec, dialect).spec
        except NoEquivalentError as reason:
            if "cannot read" in str(reason):
                with pytest.raises(psycopg.errors.InvalidParameterValue):
                    shop.cron.execute("SELECT cron.schedule(%s, 'SELECT 1')", [spec])
            continue
        shop.cron.execute("SELECT cron.schedule(%s, %s)", [spec, hit.format(spec)])
        if parse(ours).matches(minute):
            expected.add(spec)
    assert len(expected) > 40
    shop.run("--cutover", *(f"--job={jobid}" for jobid in moved))

    def waiting():
        query = "SELECT count(*) FROM pg_locks WHERE objid = 7 AND NOT granted"
        return shop.db.execute(query).fetchone()[0]

    wait_until(lambda: waiting() >= 41, "all the jobs to be running at once", timeout=120)
    refusal = shop.run("--cutover", "--job", busy, status=1).stderr
    assert f"pg_cron is running job {busy}" in refusal
    shop.db.execute("SELECT pg_advisory_unlock(7)")

    def hits():
        rows = shop.db.execute("SELECT what FROM work.hit WHERE at = %s", [minute])
        return sorted(what for (what,) in rows)

    expected |= {f"m{n}" for n in range(40)}
    wait_until(lambda: len(hits()) >= len(expected) and not waiting(), "every job to finish")
    assert hits() == sorted(expected)

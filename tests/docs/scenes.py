"""What a page takes for granted, before the `yield`, and what it promises, after it."""

import email
import email.policy
import os
import re
import ssl
from contextlib import contextmanager
from datetime import UTC, datetime, time

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from relay_pg import Relay
from relay_schedule import Calendar, parse
from tests.docs.reader import free_port, masked
from tests.support import wait_until
from tests.support.databases import OWNER, SUPERUSER, Database

SCENES = {}

# Routines and views that the examples name without creating them.
USERS_OWN = """
    CREATE SCHEMA reports; CREATE PROCEDURE reports.build() LANGUAGE sql AS 'SELECT 1';
    CREATE SCHEMA hr; CREATE PROCEDURE hr.pay() LANGUAGE sql AS 'SELECT 1';
    CREATE SCHEMA books; CREATE PROCEDURE books.close() LANGUAGE sql AS 'SELECT 1';
    GRANT USAGE ON SCHEMA reports, hr, books TO pgrelay;
"""


def scene(function):
    SCENES[function.__name__.replace("_", "-")] = contextmanager(function)


def texts(reader):
    return [source for language, source in reader.blocks if language == "text"]


@scene
def tutorial(reader, request):
    reader.psql = ["relay-pg", "psql", "--embedded"]
    yield


@scene
def install(reader, request):
    reader.database.connect().execute("DROP SCHEMA pgrelay CASCADE")
    yield
    assert Relay(reader.database.connect()).get_job("heartbeat")


@scene
def deploy_from_git(reader, request):
    yield
    jobs = Relay(reader.database.connect()).list_scheduled_jobs()
    assert [(job.name, job.schedule) for job in jobs] == [("nightly-report", "30 4 * * *")]


@scene
def python_handlers(reader, request):
    yield
    relay = Relay(reader.database.connect())
    assert relay.get_job("digest-42").last_outcome == "ok"
    assert relay.get_job("digest-3").timezone == "Asia/Tokyo"


@scene
def test_your_jobs(reader, request):
    yield
    reader.patch.setenv("TEST_DSN", reader.database.dsn())
    assert "3 passed" in reader.python("-m", "pytest", "-q")
    reader.expected_failures.add("invoice")


@scene
def backups(reader, request):
    server = reader.database.cluster
    server.execute(f"CREATE DATABASE shop OWNER {OWNER}")
    Database(server, "shop").psql("CREATE TABLE orders AS SELECT generate_series(1, 1000) AS id")
    reader.use(reader.database, SUPERUSER)
    # The spare server is this one, so the database needs another name.
    reader.stand_ins["@/shop --create"] = "@/spare --create"
    reader.stand_ins["shop-20270102T161351Z-2-ad8664"] = lambda: (
        min(reader.directory.glob("backups/shop-*")).name
    )
    yield
    for copy in ("shop_copy", "spare"):
        assert Database(server, copy).psql("SELECT count(*) FROM orders").stdout == "1000\n"


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@scene
def email_alerts(reader, request):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(reader.directory / "ca.pem")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    smtp = Controller(
        mailbox := Mailbox(),
        hostname="127.0.0.1",
        port=int(free_port()),
        ready_timeout=60,
        tls_context=tls,
        authenticator=lambda *arguments: AuthResult(success=arguments[-1].password == b"secret"),
    )
    smtp.start()
    request.addfinalizer(smtp.stop)
    reader.stand_ins["smtp.example.com"] = smtp.hostname
    reader.patch.setenv("RELAY_PG_SMTP_PORT", str(smtp.port))
    reader.patch.setenv("RELAY_PG_SMTP_CA_FILE", str(reader.directory / "ca.pem"))
    reader.expected_failures.add("report")
    yield
    wait_until(lambda: len(mailbox) >= 2, "the alert and the message")
    received = [masked(f"Subject: {mail['Subject']}\n{mail.get_content()}") for mail in mailbox]
    assert masked(texts(reader)[0]) in received
    assert ["Subject: Test", "Mail works."] in received


@scene
def host_snapshots(reader, request):
    request.getfixturevalue("start_processor")("--node", "db1")
    yield
    relay = Relay(reader.database.connect())
    relay.run_job_now("snapshot")
    wait_until(lambda: relay.job_history("snapshot"), "a snapshot")
    query = next(source for _, source in reader.blocks if "job_history" in source)
    assert None not in reader.database.connect().execute(query).fetchone()


@scene
def run_a_fleet(reader, request):
    reader.database.cluster.execute(f"CREATE DATABASE app_copy OWNER {OWNER}")
    yield


@scene
def monitor(reader, request):
    reader.patch.setenv("RELAY_PG_DSN", reader.database.dsn("pgrelay"))
    yield


@scene
def web_page(reader, request):
    Relay(reader.database.connect()).grant_user(reader.database.create_role("ops"))
    yield


def django_project(reader):
    default = {"ENGINE": "django.db.backends.postgresql", "NAME": reader.database.name}
    settings = f"INSTALLED_APPS = ['shop']\nDATABASES = {{'default': {default}}}"
    models = "from django.db.models import *\nclass Tenant(Model): name = TextField()"
    reader.write("mysite/settings.py", settings)
    reader.write("shop/models.py", models)
    reader.write("shop/__init__.py", "")
    reader.write("shop/migrations/__init__.py", "")
    reader.patch.setenv("DJANGO_SETTINGS_MODULE", "mysite.settings")


@scene
def frameworks(reader, request):
    django_project(reader)
    reader.before_imports = "import django; django.setup()"
    yield


@scene
def move_from_pg_cron(reader, request):
    server = request.getfixturevalue("own_cluster")()
    if not (server.bindir.parent / "lib/pg_cron.so").exists():
        if os.environ.get("CI") == "true" and not os.environ.get("RELAY_PG_POSTGRES_VERSION"):
            pytest.fail(f"The server in {server.bindir} has no pg_cron. See .ci/run.")
        pytest.skip("This PostgreSQL has no pg_cron.")
    server.execute("CREATE ROLE app LOGIN", "CREATE DATABASE app OWNER app")
    settings = {"cron.host": server.host, "cron.database_name": "app"}
    server.restart(shared_preload_libraries="pg_cron", **settings)
    reader.use(Database(server, "app"), SUPERUSER)
    request.addfinalizer(reader.database.close)
    reader.database.psql(
        """
        CREATE EXTENSION pg_cron;
        CREATE TABLE orders (placed_at timestamptz);
        ALTER TABLE orders OWNER TO app;
        SELECT cron.schedule('nightly-vacuum', '0 4 * * *', 'VACUUM orders');
        SELECT cron.schedule_in_database(name, spec, 'TABLE orders', 'app', 'app') FROM (VALUES
            ('rollup', '*/10 * * * * *'), ('weekend', '0 6 * * sat-sun')
        ) jobs (name, spec);
        """,
        SUPERUSER,
    )
    yield
    conn = reader.database.connect(SUPERUSER)
    assert conn.execute("SELECT count(*) FROM cron.job WHERE active").fetchone() == (0,)
    assert [job.paused for job in Relay(conn).list_scheduled_jobs()] == [False] * 3


@scene
def calendar_modes(reader, request):
    yield
    (specs,) = texts(reader)
    assert all(isinstance(parse(spec), Calendar) for spec in specs.splitlines())


@scene
def time_zones(reader, request):
    yield
    days = [datetime(2027, 3, 28), datetime(2027, 10, 31)]  # noqa: DTZ001
    for day, timeline in zip(days, texts(reader), strict=True):
        utc, berlin, *rows = (re.split(" {2,}", line) for line in timeline.splitlines())
        instants = [datetime.combine(day, time.fromisoformat(at), UTC) for at in utc[1:]]
        every_minute = parse("* * * * *", timezone="Europe/Berlin")
        local = [every_minute.previous_before(at.replace(second=1)) for at in instants]
        assert [f"{at:%H:%M}" for at in local] == berlin[1:]
        for spec, *marks in rows:
            schedule = parse(spec, timezone="Europe/Berlin")
            assert ["x" if schedule.matches(at) else "." for at in instants] == marks

"""A small shop to back up, and a Processor's environment that names it."""

import itertools

import pytest

from relay_pg.channels import builtin_handlers
from relay_pg.channels.backup import CHANNEL, Backup
from relay_pg.testing import drain
from tests.support.databases import SUPERUSER

SHOP = r"""
CREATE SCHEMA sales;
CREATE TYPE mood AS ENUM ('glad', 'sad');
CREATE TABLE customer (id serial PRIMARY KEY, name text, mood mood, photo bytea);
CREATE TABLE sales.orders (id bigint PRIMARY KEY, customer int REFERENCES customer, note jsonb);
CREATE TABLE "Odd, Name" (line text);
CREATE VIEW sales.totals AS SELECT customer, count(*) FROM sales.orders GROUP BY 1;
INSERT INTO customer (name, mood, photo)
VALUES ('Zoë 🙂', 'glad', '\x00ff'), (E'tab\tline\n\\.', 'sad', NULL), (NULL, NULL, '');
INSERT INTO sales.orders
SELECT n, n % 3 + 1, jsonb_build_object('n', md5(n::text)) FROM generate_series(1, 500) n;
INSERT INTO "Odd, Name" VALUES ('DROP TABLE x;'), ('CREATE SCHEMA public;'), ('COMMIT;');
GRANT SELECT ON customer TO PUBLIC;
"""


@pytest.fixture
def shop(server):
    database = server.create_database(migrated=False)
    database.connect(SUPERUSER).execute("GRANT CREATE ON SCHEMA public TO schema_owner")
    database.connect().execute(SHOP)
    return database


@pytest.fixture
def store(tmp_path):
    return tmp_path / "backups"


@pytest.fixture
def backup_env(shop, store, monkeypatch):
    """Set for this process, and so for the Processors and commands that it starts."""
    monkeypatch.setenv("RELAY_PG_BACKUP_DIR", str(store))
    monkeypatch.setenv("RELAY_PG_BACKUP_DSN_SHOP", shop.dsn() + " password=hunter2-secret")


@pytest.fixture
def work(database):
    """Do all waiting work in a Processor inside this process, and return the log entries."""
    dsn = database.dsn("pgrelay")

    def do():
        return drain(database.dsn(), builtin_handlers(dsn))

    return do


@pytest.fixture
def back_up(relay, backup_env, work):
    def make(**options):
        relay.notify(CHANNEL, {"database": "shop", **options})
        (entry,) = work()
        return Backup.from_entry(entry)

    return make


@pytest.fixture
def new_name(server):
    """Names for databases that the product creates, which are dropped after the test."""
    names, numbers = [], itertools.count()

    def make():
        names.append(f"Restored {next(numbers)}")
        return names[-1]

    yield make
    for name in names:
        server.execute(f'DROP DATABASE IF EXISTS "{name}" WITH (FORCE)')

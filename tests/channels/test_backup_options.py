import json

import pytest

from relay_pg import Relay
from relay_pg.channels import builtin_handlers
from relay_pg.channels.backup import FIELDS, BackupOptions
from relay_pg.channels.backup.dump import pg_dump_arguments
from relay_pg.errors import InvalidInputError, PermissionDeniedError
from relay_pg.install import migrate

CHANNELS = ["pg_relay.backup", "pg_relay.email", "pg_relay.health"]


def test_a_form_reads_like_a_payload():
    form = {field.name: "" for field in FIELDS} | {
        "database": " Shop-EU ",
        "format": "Directory ",
        "compression": " GZIP: 9",
        "jobs": "4",
        "clean": "on",
        "tables": "a\r\n\r\n sales.b* \r\na\r\n",
    }
    options = BackupOptions.from_dict(form)
    assert json.loads(options.to_payload()) == {
        "database": "shop_eu",
        "format": "directory",
        "compression": "gzip:9",
        "jobs": 4,
        "clean": True,
        "tables": ["a", "sales.b*"],
    }
    assert BackupOptions.from_payload(options.to_payload()) == options


def test_keys_may_be_capitalised_hyphenated_or_null():
    options = BackupOptions.from_payload('{"Database": "shop", "No-Owner": true, "format": null}')
    assert options == BackupOptions(database="shop", no_owner=True)


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ({"database": None}, "database:"),
        ({"database": "../etc"}, "database:"),
        ({"database": "postgresql://u:hunter2@h/db"}, "database:"),
        ({"dsn": "password=hunter2"}, "payload: 'dsn' is not a field"),
        ({"file": "/tmp/x"}, "payload: 'file' is not a field"),
        ({"table": "a"}, "payload: 'table' is not a field. Did you mean 'tables'?"),
        ({"format": "zip"}, "format:"),
        ({"compression": 10}, "compression:"),
        ({"compression": "gzip:--x"}, "compression:"),
        ({"compression": True}, "compression:"),
        ({"jobs": 0}, "jobs:"),
        ({"jobs": 1.5}, "jobs:"),
        ({"clean": "maybe"}, "clean:"),
        ({"tables": [1]}, "tables:"),
        ({"tables": [" "]}, "tables: a name is blank"),
        ({"tables": ["a\0"]}, "tables:"),
        ({"exclude_tables": "a, b"}, "exclude_tables: 'a, b' holds a comma"),
        ({"tables": [str(n) for n in range(501)]}, "tables: over 500"),
        ({"jobs": 2}, "jobs: format custom"),
        ({"data_only": True, "schema_only": True}, "data_only:"),
        ({"data_only": True, "clean": True}, "clean:"),
        ({"data_only": True, "create": True}, "create:"),
        ({"if_exists": True}, "if_exists:"),
        ({"format": "tar", "compression": 1}, "compression: format tar"),
        ({"format": "plain", "compression": "zstd"}, "compression: format plain"),
        ({"tables": ["a"], "schemas": ["b"]}, "tables: pg_dump ignores"),
        ({"tables": ["a"], "exclude_tables": ["a"]}, "exclude_tables:"),
        ({"schemas": ["a"], "exclude_schemas": ["a"]}, "exclude_schemas:"),
    ],
)
def test_bad_options_are_refused_by_name(options, start):
    with pytest.raises(InvalidInputError) as raised:
        BackupOptions.from_payload(json.dumps({"database": "shop", **options}))
    assert str(raised.value).startswith(start)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("payload", [None, "", "shop", "[]", '"shop"', "[" * 5000])
def test_a_payload_must_be_an_object(payload):
    with pytest.raises(InvalidInputError, match="not a JSON object"):
        BackupOptions.from_payload(payload)


def test_a_syntax_error_is_located_and_a_whole_number_may_have_a_point():
    with pytest.raises(InvalidInputError, match="line 1 column 13"):
        BackupOptions.from_payload('{"database" "shop"}')
    assert BackupOptions(database="shop", format="directory", jobs=4.0).jobs == 4


def test_names_never_become_flags():
    options = BackupOptions(
        database="shop", no_acl=True, schemas=["--file=/tmp/x"], exclude_tables=["-f", "a b"]
    )
    assert pg_dump_arguments(options)[3:] == [
        "--no-acl", "--schema=--file=/tmp/x", "--exclude-table=-f", "--exclude-table=a b",
    ]  # fmt: skip


def test_only_what_is_configured_is_served(monkeypatch, tmp_path):
    monkeypatch.setenv("RELAY_PG_BACKUP_DIR", str(tmp_path))
    monkeypatch.setenv("RELAY_PG_BACKUP_DSN_UNSET", " ")  # Would mean libpq's default database.
    assert list(builtin_handlers()) == ["pg_relay.health"]
    monkeypatch.setenv("RELAY_PG_BACKUP_DSN_SHOP", "dbname=shop")
    monkeypatch.setenv("RELAY_PG_SMTP_HOST", "localhost")
    monkeypatch.setenv("RELAY_PG_SMTP_FROM", "relay@example.com")
    assert sorted(builtin_handlers()) == CHANNELS


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("RELAY_PG_BACKUP_DIR", "", "RELAY_PG_BACKUP_DIR is not set"),
        ("RELAY_PG_BACKUP_DSN_SHOP", "hunter2", "RELAY_PG_BACKUP_DSN_SHOP: The DSN is not valid"),
        ("RELAY_PG_BACKUP_DSN_SHOP", "dbname=a sslpassword=hunter2", "on a command line"),
        ("RELAY_PG_BACKUP_DSN_shop", "dbname=other", "Another variable names shop too"),
        ("RELAY_PG_BACKUP_DSN", "dbname=a", "RELAY_PG_BACKUP_DSN_SHOP"),
        ("RELAY_PG_BACKUP_CONCURRENCY", "0", "from 1 to 100"),
    ],
)
def test_a_bad_environment_is_refused_at_the_start(monkeypatch, tmp_path, name, value, message):
    monkeypatch.setenv("RELAY_PG_BACKUP_DIR", str(tmp_path))
    monkeypatch.setenv("RELAY_PG_BACKUP_DSN_SHOP", "dbname=shop")
    monkeypatch.setenv(name, value)
    with pytest.raises(InvalidInputError, match=message) as raised:
        builtin_handlers()
    assert "hunter2" not in str(raised.value)


def test_an_ordinary_login_can_trigger_none(database):
    with Relay(database.dsn(database.create_role("visitor"))) as visitor:
        for channel in CHANNELS:
            with pytest.raises(PermissionDeniedError):
                visitor.notify(channel, "{}")
            with pytest.raises(PermissionDeniedError):
                visitor.schedule_job("mine", "@daily", "{}", channel)


def test_backups_have_no_timeout_and_tuning_survives_migrate(db, relay):
    relay.update("pg_relay.email", max_retries=1, node="mail")
    migrate(db)
    channels = {channel.name: channel for channel in relay.list_channels()}
    assert (channels["pg_relay.email"].max_retries, channels["pg_relay.email"].node) == (1, "mail")
    assert channels["pg_relay.backup"].timeout_seconds == 0
    assert channels["pg_relay.backup"].keep_log

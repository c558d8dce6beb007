"""Back up with the real pg_dump, restore, and compare."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner
from psycopg import sql

from relay_pg.channels.backup import list_backups
from relay_pg.channels.backup.restore import RestoreOptions, restore
from relay_pg.cli import main
from relay_pg.connection import connect
from relay_pg.errors import InvalidInputError, NotFoundError, RelayError, StateError
from tests.support import wait_until
from tests.support.databases import SUPERUSER
from tests.support.processes import run_command

FORMATS = ["custom", "plain", "directory", "tar"]
RELATIONS = """
SELECT nspname, relname, relkind FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'v', 'S') AND nspname IN ('public', 'sales')
"""


def contents(dsn):
    found = {}
    with connect(dsn) as conn:
        for schema, name, kind in conn.execute(RELATIONS).fetchall():
            query = sql.SQL("SELECT last_value FROM {}" if kind == "S" else "TABLE {}")
            rows = conn.execute(query.format(sql.Identifier(schema, name)))
            found[name] = sorted(map(repr, rows))
    return found


def load(backup, dsn, progress=lambda doing, part: None, **options):
    assert backup.state == "ok", backup.error
    restore(Path(backup.path).parent, backup.artifact, dsn, RestoreOptions(**options), progress)


@pytest.fixture
def target(empty_database):
    return empty_database.dsn(SUPERUSER)


def test_schedule_back_up_restore_and_compare_in_every_format(
    cli, relay, shop, server, backup_env, start_processor, new_name
):
    for name in FORMATS:
        done = cli(
            "backup", "schedule", "Shop", "0 2 * * *", "--name", name, "--format", name,
            "--timezone", "Europe/Berlin", "--keep-last", 7, "--first-run-at", "now",
        )  # fmt: skip
        assert done.returncode == 0, done.stderr
        assert "No running Processor makes backups" in done.stderr
    assert (relay.get_job("tar").timezone, relay.get_job("tar").keep_last) == ("Europe/Berlin", 7)
    start_processor()
    wait_until(lambda: len(list_backups(relay)) == 4, "four backups")

    listed = json.loads(cli("backup", "list", "--json").stdout)
    assert sorted((each["job"], each["format"], each["state"]) for each in listed) == sorted(
        (name, name, "ok") for name in FORMATS
    )
    expected = contents(shop.dsn())
    assert len(expected["orders"]) == 500
    for each in listed:
        dsn = server.dsn(SUPERUSER, new_name())
        done = cli("backup", "restore", each["id"], "--to", dsn, "--create")
        assert done.returncode == 0, done.stderr
        assert "Checking the checksum" in done.stderr and "Restoring" in done.stderr
        assert contents(dsn) == expected
    assert cli("backup", "list").stdout.endswith("Backups ever made: 4.\n")


@pytest.mark.parametrize(
    ("options", "restoring"),
    [
        ({"format": "directory", "jobs": 2, "compression": "none"}, {"jobs": 2}),
        ({"format": "plain", "compression": 9, "inserts": True, "no_owner": True}, {}),
        ({"format": "plain", "clean": True}, {}),
        ({"format": "plain", "schemas": ["public", "sales"]}, {}),
        ({"format": "plain", "schemas": ["*lic", "sales"], "clean": True, "if_exists": True}, {}),
        ({"schemas": ["public", "sales"], "clean": True, "compression": "gzip"}, {}),
        ({"format": "tar", "create": True, "compression": 0}, {"no_transaction": True}),
    ],
    ids=json.dumps,
)
def test_options_keep_the_data_whole(back_up, shop, target, options, restoring):
    load(back_up(**options), target, **restoring)
    assert contents(target) == contents(shop.dsn())


def test_large_objects_come_back_from_a_script(back_up, shop, target):
    shop.connect().execute("SELECT lo_from_bytea(4242, 'large')")
    load(back_up(format="plain"), target)
    with connect(target) as conn:
        assert conn.execute("SELECT lo_get(4242)").fetchone() == (b"large",)


def test_zstd_works_or_names_the_version_it_needs(back_up, shop, target):
    backup = back_up(compression="zstd:3")
    if shop.connect().info.server_version < 160000:
        assert "has no zstd" in backup.error
    else:
        load(backup, target)
        assert contents(target) == contents(shop.dsn())


def test_schema_only_then_data_only(back_up, shop, target):
    load(back_up(schema_only=True, no_acl=True), target)
    assert contents(target)["orders"] == []
    with connect(target) as conn:
        acl = conn.execute("SELECT relacl FROM pg_class WHERE relname = 'customer'").fetchone()
        assert acl == (None,)
    load(back_up(data_only=True), target, force=True)
    assert contents(target) == contents(shop.dsn())


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"tables": ['"Odd, Name"']}, {"Odd, Name"}),
        ({"exclude_schemas": ["sales"], "exclude_tables": ["cust*"]}, {"Odd, Name"}),
    ],
)
def test_include_and_exclude(back_up, target, options, names):
    load(back_up(**options), target)
    assert set(contents(target)) == names


def test_artifact_is_private_and_its_size_and_checksum_are_recorded(back_up, store):
    single, folder = back_up(), back_up(format="directory")
    data = Path(single.path).read_bytes()
    assert (single.size, single.sha256) == (len(data), hashlib.sha256(data).hexdigest())
    files = sorted(Path(folder.path).iterdir())
    listing = "".join(f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.name}\n" for f in files)
    assert folder.sha256 == hashlib.sha256(listing.encode()).hexdigest()
    assert folder.size == sum(file.stat().st_size for file in files)
    assert [path for path in [store, *store.rglob("*")] if path.stat().st_mode & 0o077] == []
    assert sorted(path.name for path in store.iterdir()) == sorted(
        each.artifact.name for each in (single, folder)
    )


@pytest.mark.parametrize("name", ["plain", "directory"])
def test_a_damaged_backup_is_refused_before_anything_is_created(back_up, server, new_name, name):
    backup, dbname = back_up(format=name), new_name()
    path = Path(backup.path)
    if path.is_dir():
        next(path.glob("*.gz")).unlink()
    else:
        path.write_bytes(path.read_bytes().replace(b"glad", b"GLAD"))
    with pytest.raises(RelayError, match="does not match its checksum"):
        load(backup, server.dsn(SUPERUSER, dbname), create=True)
    assert (dbname,) not in server.execute("SELECT datname FROM pg_database").fetchall()


@pytest.mark.parametrize("name", ["custom", "plain"])
def test_a_database_that_is_not_empty(back_up, shop, name):
    expected, dsn = contents(shop.dsn()), shop.dsn(SUPERUSER)
    ordinary, cleaning = back_up(format=name), back_up(format=name, clean=True)
    shop.connect().execute("DELETE FROM sales.orders")
    changed = contents(dsn)
    with pytest.raises(StateError, match=r"not empty.*--force"):
        load(cleaning, dsn)
    with pytest.raises(RelayError, match="already exists"):
        load(ordinary, dsn, force=True)
    assert contents(dsn) == changed
    load(cleaning, dsn, force=True)
    assert contents(dsn) == expected


@pytest.mark.parametrize("name", ["custom", "plain"])
def test_a_failed_restore_leaves_the_database_empty(back_up, shop, empty_database, target, name):
    shop.connect().execute(f"GRANT SELECT ON customer TO {shop.create_role('auditor')}")
    backup = back_up(format=name)
    shop.connect(SUPERUSER).execute("DROP OWNED BY auditor; DROP ROLE auditor")
    with pytest.raises(RelayError, match='role "auditor" does not exist'):
        load(backup, target)
    assert contents(target) == {}


def test_an_interrupted_script_commits_nothing(back_up, target):
    def interrupt(doing, part):
        if doing == "Restoring" and part >= 0.99:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load(back_up(format="plain"), target, interrupt)
    assert contents(target) == {}


@pytest.mark.parametrize("name", ["custom", "plain"])
@pytest.mark.parametrize("clean", [False, True])
def test_create_brings_back_a_dropped_database(back_up, shop, server, name, clean):
    expected, dsn = contents(shop.dsn()), shop.dsn(SUPERUSER)
    server.execute(f"ALTER DATABASE {shop.name} SET work_mem = '7MB'")
    backup = back_up(format=name, create=True, clean=clean)
    server.execute(f"DROP DATABASE {shop.name} WITH (FORCE)")
    load(backup, dsn)
    assert contents(dsn) == expected
    assert shop.connect().execute("SHOW work_mem").fetchone() == ("7MB",)


def test_create_and_clean_never_touch_the_original(back_up, shop, server, new_name):
    plain = back_up(format="plain", create=True, clean=True)
    custom = back_up(create=True, clean=True)
    shop.connect().execute("DELETE FROM sales.orders")
    dsn = server.dsn(SUPERUSER, new_name())
    with pytest.raises(InvalidInputError, match=f"writes to database {shop.name} and no other"):
        load(plain, dsn, force=True)
    load(custom, dsn, force=True)
    assert (len(contents(dsn)["orders"]), contents(shop.dsn())["orders"]) == (500, [])


def test_restore_says_what_it_cannot_do(back_up, server, target):
    backup = back_up(format="plain")
    with pytest.raises(NotFoundError, match="Add --create"):
        load(backup, server.dsn(SUPERUSER, "absent"))
    with pytest.raises(InvalidInputError, match="names no database"):
        load(backup, "user=postgres")
    with pytest.raises(InvalidInputError, match="--jobs"):
        load(backup, target, jobs=2)
    with pytest.raises(InvalidInputError, match="--no-owner"):
        load(backup, target, no_owner=True)


def test_a_copied_folder_restores_without_the_jobs_database(back_up, shop, target, tmp_path):
    copy = shutil.move(Path(back_up().path).parent, tmp_path / "off site")
    done = run_command("backup", "restore", copy, env={"RELAY_PG_RESTORE_DSN": target})
    assert done.returncode == 0, done.stderr
    assert contents(target) == contents(shop.dsn())


def test_postgresql_alone_can_restore_a_backup(back_up, shop, server, target):
    subprocess.run([server.bindir / "pg_restore", "-d", target, back_up().path], check=True)
    assert contents(target) == contents(shop.dsn())


def test_the_command_refuses_in_one_line(database, relay, back_up):
    failed, moved = back_up(tables=["absent"]), back_up()
    shutil.rmtree(Path(moved.path).parent)
    relay.schedule_job("backup-shop", "@daily", "SELECT 1")
    relay.schedule_job("nightly", "@daily", {"database": "crm"}, "pg_relay.backup")
    for arguments, message in [
        (["schedule", "shop", "@daily", "--name", "new", "--jobs", 2], "Use format directory"),
        (["schedule", "shop", "@daily", "--name", "new", "--keep-last", 366], "365"),
        (["schedule", "shop", "@daily"], "is not a backup of shop"),
        (["schedule", "shop", "@daily", "--name", "nightly"], "is not a backup of shop"),
        (["now", "shop"], "No running Processor makes backups"),
        (["restore", 999, "--to", "x"], "There is no backup 999"),
        (["restore", failed.id, "--to", "x"], "has no dump"),
        (["restore", moved.id, "--to", "x"], "is not here"),
        (["restore", "absent", "--to", "x"], "is not a backup"),
    ]:
        done = CliRunner().invoke(main, ["--dsn", database.dsn(), "backup", *map(str, arguments)])
        assert done.exit_code == 1
        assert message in done.stderr and done.stderr.count("\n") == 1
    assert relay.get_job("new") is None

"""keep_last prunes one schedule's successes, row and artifact, and nothing else."""

import json
import socket
from datetime import UTC, datetime

import pytest

from relay_pg.channels.backup import CHANNEL, backup_count, list_backups
from relay_pg.channels.backup.store import Store
from relay_pg.errors import RelayError
from tests.support import wait_until

NAME = "shop-20270102T020000Z-7-00beef"


@pytest.fixture
def fire(relay):
    """Make one scheduled run of a job happen now, and return its backup."""

    def run(name, keep_last, **options):
        before = relay.list_log(limit=1)
        payload = {"database": "shop", **options}
        job = relay.schedule_job(
            name, "@yearly", payload, CHANNEL, first_run_at=datetime.now(UTC), keep_last=keep_last
        )
        newest = before[0].id if before else 0
        wait_until(lambda: any(e.id > newest for e in relay.list_log(job)), "the backup")
        return list_backups(relay, name)[0]

    return run


def on_disk(store):
    return {path.name for path in store.iterdir()}


def test_retention(relay, store, backup_env, start_processor, fire):
    start_processor()
    other = fire("other", 1)
    first = fire("nightly", 2)
    relay.run_job_now("nightly")
    relay.notify(CHANNEL, {"database": "shop"})
    wait_until(lambda: len(list_backups(relay)) == 4, "the manual backups")
    failed = fire("nightly", 2, tables=["absent"])
    manual = [each for each in list_backups(relay) if each.manual]
    assert len(manual) == 2
    second = fire("nightly", 2)
    assert first in list_backups(relay)
    third = fire("nightly", 2)

    kept = [third, second, failed, *manual, other]
    assert list_backups(relay) == kept
    names = {each.artifact.name for each in kept if each.artifact}
    wait_until(lambda: on_disk(store) == names, "the artifact to be pruned")
    assert backup_count(relay) == 6

    # The backups of a deleted schedule are nobody's to prune, even under the same name.
    relay.unschedule_job("nightly")
    relay.purge_queue(0)
    relay.purge(0)
    latest = fire("nightly", 1)
    assert list_backups(relay) == [latest, *kept]
    assert on_disk(store) == names | {latest.artifact.name}
    assert backup_count(relay) == 7
    assert list_backups(relay, limit=2) == [latest, third]
    assert list_backups(relay, before=third.id, limit=2) == kept[1:3]


def test_a_failed_prune_is_reported_spares_the_backup_and_is_finished_later(
    relay, db, store, backup_env, start_processor, fire
):
    processor = start_processor()
    old = fire("nightly", 1)
    change = "UPDATE pgrelay.{} SET result = result || %s::jsonb"
    db.execute(change.format("log"), ['{"name": ".."}'])
    new = fire("nightly", 1)
    assert list_backups(relay) == [new] and new.state == "ok"
    processor.wait_for("Cannot prune")
    wait_until(lambda: not {c.name: c.ok for c in relay.status()}["pruning"], "status to tell")
    assert on_disk(store) == {old.artifact.name, new.artifact.name}

    processor.terminate()
    processor.wait()
    db.execute(change.format("discard"), [json.dumps({"name": old.artifact.name})])
    start_processor()
    wait_until(lambda: on_disk(store) == {new.artifact.name}, "the prune to be finished")


def test_an_interrupted_prune_is_finished(tmp_path):
    (tmp_path / f".relay-pg-pruned-{NAME}/shop.dir").mkdir(parents=True)
    assert Store(tmp_path).discard({"name": NAME})
    assert on_disk(tmp_path) == set()


def test_a_backup_on_another_host_is_left_to_that_host(tmp_path):
    record = {"name": NAME, "host": socket.gethostname(), "directory": str(tmp_path)}
    assert Store(tmp_path).discard(record)  # Deleted by hand.
    assert not Store(tmp_path).discard(record | {"host": "elsewhere"})
    assert not Store(tmp_path).discard(record | {"directory": "/elsewhere"})


def test_nothing_outside_the_directory_is_deleted(tmp_path, store):
    outside = tmp_path / NAME
    outside.mkdir()
    (outside / "precious").touch()
    (store / "notes").mkdir(parents=True)
    for name in (f"../{NAME}", str(outside), "", ".", "notes", f"{NAME}/..", None):
        with pytest.raises(RelayError, match="nothing was deleted"):
            Store(store).discard({"name": name})
    assert not Store(store).discard({"name": NAME, "directory": str(tmp_path)})

    (store / NAME).symlink_to(outside)
    assert Store(store).discard({"name": NAME})
    (store / NAME).mkdir()
    (store / NAME / "link").symlink_to(outside)
    assert Store(store).discard({"name": NAME})
    (store / ".relay-pg-partial-link").symlink_to(outside)
    with Store(store).draft():
        pass
    assert on_disk(outside) == {"precious"}
    assert on_disk(store) == {"notes", ".relay-pg-partial-link"}


def test_a_live_draft_is_not_swept(store):
    with Store(store).draft() as first, Store(store).draft() as second:
        assert first.is_dir() and second.is_dir()
    assert on_disk(store) == set()

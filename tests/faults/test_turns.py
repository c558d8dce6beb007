"""Who runs when: serial channels, nodes, fair turns, handing back, and floods."""

import itertools

import pytest

from tests.faults.rig import CHANNELS
from tests.support import wait_until

RECORD_CLAIMS = """
CREATE TABLE claim (run_id bigint, queue_id bigint, token uuid, at timestamptz DEFAULT clock_timestamp());
GRANT ALL ON claim TO PUBLIC;
CREATE FUNCTION record_claim() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.claim VALUES (NEW.id, coalesce(NEW.job_id, NEW.id), NEW.token);
    RETURN NULL;
END $$;
CREATE TRIGGER record AFTER UPDATE OF token ON pgrelay.run FOR EACH ROW EXECUTE FUNCTION record_claim();
"""  # noqa: E501


def flood(rig, channel, payload, count):
    rig.rows(
        "SELECT count(pgrelay.notify(%s, %s)) FROM generate_series(1, %s)", channel, payload, count
    )


def backlog(rig, channel):
    return rig.value("SELECT backlog FROM pgrelay.list_channels() WHERE name = %s", channel)


def test_four_processors_never_run_two_at_once_on_a_serial_channel(rig):
    for channel in (*CHANNELS, "pg_relay_adhoc"):
        rig.rows("SELECT pgrelay.update(%s, NULL, 10, 'channel')", channel)
    rig.rows("SELECT setval('failures', -11, false)")
    rig.start_many(4, "--workers", 4)
    lanes = [*CHANNELS, "inline"]
    jobs = [f"{lane}/serial~5#job{n}" for lane in lanes for n in range(2)]
    for key in jobs:
        rig.schedule(key, "1 second", overlap="parallel")
    flaky = [key for n in range(5) for key in rig.submit(f"serial~5#flaky{n}", lanes)]
    events = []
    for round_ in range(8):  # Each round wakes all four at an idle channel.
        sent = [f"{lane}/serial~5#{round_}.{n}" for lane in CHANNELS for n in range(3)]
        rig.send(*sent)
        for key in jobs:
            rig.rows("SELECT pgrelay.run_job_now(%s)", key)
        rig.wait_logged(sent)
        events += sent
    rig.wait_logged(flaky)
    rig.rows("SELECT pgrelay.pause_job(name) FROM pgrelay.list_scheduled_jobs()")
    rig.wait_logged(jobs)

    assert (rig.overlaps("sql"), rig.overlaps("handler")) == (0, 0)
    effects = rig.effects()
    assert {effects[key] for key in events + flaky} == {1}
    assert sum(rig.history(key).count("error") for key in flaky) == 12
    for key in jobs:
        assert rig.history(key, "manual AND outcome = 'ok'").count(True) == 8
        assert effects[key] == rig.history(key).count("ok")
    assert rig.value("SELECT count(DISTINCT processor) FROM pgrelay.log") > 1


def test_a_serial_channel_waits_for_a_killed_processors_run_to_stop(rig):
    rig.rows("SELECT pgrelay.update('sql', concurrency_mode => 'channel')")
    rig.hold("%#first")
    doomed = rig.start()
    rig.send("sql/serial#first")
    rig.wait_parked(1)
    rig.start()
    rig.send("sql/serial#second")
    doomed.kill()
    wait_until(lambda: rig.rows("SELECT FROM pgrelay.list_runs() WHERE attempt = 2"), "the rescue")
    rig.let_go()
    rig.wait_logged(rig.ids)
    rig.assert_promises(rig.ids)


def test_a_slow_claim_does_not_let_a_batch_start_runs_that_were_handed_back(rig):
    rig.rows("SELECT pgrelay.update('sql', concurrency_mode => 'channel')")
    rig.rows("""
        CREATE SEQUENCE starts;
        GRANT ALL ON starts TO pgrelay;
        SELECT pgrelay.update('sql', 'SELECT nextval(''starts''), pg_sleep($1::int / 1000.0)');
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_sleep(0.2) WHERE EXISTS (SELECT FROM c WHERE token IS NOT NULL AND payload <> '0');
            RETURN NULL;
        END $$;
        CREATE TRIGGER dawdle AFTER UPDATE ON pgrelay.run REFERENCING NEW TABLE AS c
        FOR EACH STATEMENT EXECUTE FUNCTION dawdle();
    """)  # noqa: E501
    rig.start()
    for _ in range(3):
        flood(rig, "sql", "0", 100)  # Teaches the Processor to claim many at once.
        wait_until(lambda: not rig.rows("SELECT FROM pgrelay.list_runs()"), "the quick runs")
        flood(rig, "sql", "45", 4)
        wait_until(lambda: not rig.rows("SELECT FROM pgrelay.list_runs()"), "the slower runs")
    assert rig.value("SELECT last_value FROM starts") == 3 * 104


def test_a_nodes_channel_waits_for_that_node_even_after_a_crash(rig):
    for channel in CHANNELS:
        rig.rows("SELECT pgrelay.update(%s, node => 'east')", channel)
    rig.hold("%")
    east, other = rig.start("--node", "east"), rig.start("--node", "west")
    keys = rig.submit("run", CHANNELS)
    rig.wait_parked(len(keys))
    east.kill()
    other.wait_for("rescued its 3 runs")
    rig.let_go()
    rig.wait_heartbeats(other, 1)
    assert "sql (node east)" in rig.problems()["unserved"]
    assert rig.column("SELECT state FROM pgrelay.list_runs()") == ["waiting"] * 3

    rig.start("--node", "east")
    rig.wait_logged(keys)
    rig.assert_promises(keys)


@pytest.mark.parametrize("lane", ["sql", "inline", "sync"])
def test_runs_claimed_behind_a_slow_one_are_handed_back(rig, lane):
    rig.rows(RECORD_CLAIMS)
    rig.hold("%slow%")
    processor = rig.start("--workers", 4)
    behind = (
        "SELECT count(*) - 1 FROM claim c, claim slow WHERE slow.queue_id = %s"
        " AND c.token = slow.token AND c.run_id >= slow.run_id"
    )

    def queue(keys):
        with rig.conn.transaction():
            for key in keys:
                (rig.schedule if lane == "inline" else rig.send)(key)

    for round_ in range(10):  # Until the slow run is claimed with others behind it.
        quick = [f"{lane}/free#{round_}.{n}/nothing" for n in range(60)]
        queue(quick)
        rig.wait_logged(quick)
        slow = f"{lane}/free#slow{round_}"
        followers = [f"{lane}/free#{round_}.{n}" for n in range(12)]
        queue([slow, *followers])
        rig.wait_logged(followers)
        rig.wait_parked(1, slow)
        assert rig.column("SELECT queue_id FROM pgrelay.list_runs()") == [rig.ids[slow]]
        rig.let_go()
        rig.wait_logged([slow])
        rig.hold("%slow%")
        rig.assert_promises([slow, *followers])
        assert {rig.history(key, "attempt")[0] for key in followers} == {1}
        if rig.value(behind, rig.ids[slow]):
            break
    else:
        pytest.fail(f"No batch ever formed.\n{processor.log}")


@pytest.mark.parametrize("workers", [1, 8])
def test_channels_take_turns(rig, workers):
    for channel in CHANNELS:
        flood(rig, channel, f"{channel}/free~50", 3000)
    rig.rows("SELECT pgrelay.register('quiet', 'CALL public.work($1, false)')")
    rig.start("--workers", workers)
    wait_until(lambda: len(rig.effects()) == len(CHANNELS), "every flooded channel to get a turn")

    rig.rows("SELECT pgrelay.notify('quiet', 'quiet/event')")
    rig.wait_logged(rig.submit("latecomer"))
    wait_until(lambda: rig.effects()["quiet/event"], "the quiet channel's turn")
    assert all(backlog(rig, channel) > 0 for channel in CHANNELS)


def test_slow_events_leave_a_worker_for_jobs(rig):
    rig.hold("%/free")
    flood(rig, "sql", "sql/free", 20)
    flood(rig, "sync", "sync/free", 20)
    rig.start("--workers", 4)
    rig.wait_parked(3)
    rig.wait_logged(rig.submit("job", ["sql", "inline", "sync"]))


def test_a_job_runs_each_second_through_a_flood_a_backlog_and_an_old_snapshot(rig):
    rig.rows("SELECT pgrelay.register('flood', 'INSERT INTO flooded VALUES ($1::int)')")
    rig.rows("CREATE TABLE flooded (n int); GRANT INSERT ON flooded TO pgrelay")
    rig.rows("SELECT pgrelay.register('disabled', 'SELECT 1')")
    flood(rig, "disabled", None, 20_000)
    rig.rows("SELECT pgrelay.disable('disabled')")
    snapshot = rig.database.connect()
    snapshot.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pgrelay.log")
    processor = rig.start()
    ticks = ["sql/tick", "inline/tick", "sync/tick", "async/tick"]
    for key in ticks:
        rig.schedule(key, "* * * * * *", now=False)
    wait_until(lambda: set(ticks) <= set(rig.effects()), "the first ticks")

    rig.rows("SELECT count(pgrelay.notify('flood', n::text)) FROM generate_series(1, 100000) n")
    drained = "SELECT count(*) >= 100000 FROM flooded, pg_sleep(0.5)"  # Polled gently.
    wait_until(lambda: rig.value(drained), "the flood to drain", timeout=150)
    drained_at = rig.value("SELECT now()")
    rig.wait_heartbeats(processor, 3)  # Now the snapshot keeps all those dead rows in the way.

    assert rig.rows("SELECT count(*), count(DISTINCT n) FROM flooded") == [(100_000, 100_000)]
    assert backlog(rig, "disabled") == 20_000
    for key in ticks:
        seen = rig.column("SELECT scheduled_at FROM effect WHERE key = %s ORDER BY 1", key)
        gaps = {(later - earlier).total_seconds() for earlier, later in itertools.pairwise(seen)}
        assert gaps == {1}, key
        assert seen[-1] >= drained_at

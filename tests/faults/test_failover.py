"""Commits that the database forgets, and standbys that take over."""

import os
import signal
import subprocess
from collections import Counter

import pytest
from psycopg.conninfo import make_conninfo

from relay_pg.connection import connect
from relay_pg.tools.embedded_binaries import as_server_user
from tests.faults.rig import CHANNELS, HANDLER_LANES, LANES, NEVER_REPEATED, Rig, lane_of
from tests.support import wait_until

WAL_WRITER = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"


class Pair:
    """A rig's server and a streaming standby, with DSNs that name both, the standby first."""

    def __init__(self, rig, standby):
        self.rig, self.primary, self.standby = rig, rig.database.cluster, standby
        standby.data.mkdir(mode=0o700)
        backup = [self.primary.bindir / "pg_basebackup", "--dbname", self.primary.dsn()]
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-D", standby.data]
        subprocess.run([*backup, *options], check=True, env=as_server_user()["env"])
        standby.hand_over(standby.data)
        standby.start()
        hosts = f"{standby.host},{self.primary.host}"
        self.dsn = make_conninfo(rig.database.dsn("pgrelay"), host=hosts, hostaddr=",")
        rig.handler_dsn = make_conninfo(self.dsn, target_session_attrs="primary")
        self._wait_for("state = 'streaming'")

    def _wait_for(self, condition):
        query = f"SELECT FROM pg_stat_replication WHERE {condition}"
        wait_until(lambda: self.rig.rows(query), f"a standby with {condition}")

    def make_synchronous(self):
        self.primary.execute(
            "ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()"
        )
        self._wait_for("sync_state = 'sync'")

    def fall_behind(self):
        """The standby has everything up to now, and gets nothing more."""
        self.rig.rows("CHECKPOINT")  # Writes out the commits that did not wait for the disk.
        self._wait_for(f"flush_lsn >= '{self.rig.value('SELECT pg_current_wal_lsn()')}'")
        self.standby.execute("ALTER SYSTEM SET primary_conninfo = ''", "SELECT pg_reload_conf()")
        wait_until(lambda: not self.rig.rows("SELECT FROM pg_stat_replication"), "the break")

    def fail_over(self):
        self.primary.stop("immediate")
        with connect(self.standby.dsn()) as conn:
            assert conn.execute("SELECT pg_promote()").fetchone() == (True,)
        self.rig.database.cluster = self.standby
        self.rig.reconnect()


@pytest.fixture
def pair(own_cluster, start_processor):
    rig = Rig(own_cluster().create_database(), start_processor).install()
    return Pair(rig, own_cluster(boot=False))


def test_promoting_a_synchronous_standby_loses_and_doubles_nothing(pair):
    rig = pair.rig
    pair.make_synchronous()
    rig.hold("%/held")
    rig.start_many(2, "--workers", 12, dsn=pair.dsn)
    fleet = rig.fleet()
    held = rig.submit("held")
    rig.wait_parked(len(held))
    rig.schedule("sql/tick", "1 second", missed="all")
    stream = [f"{lane}/free~20#{n}" for n in range(60) for lane in (*CHANNELS, "run_sql")]
    rig.send(*stream)
    wait_until(lambda: len(rig.effects()) > 30, "the stream to be under way")

    pair.fail_over()
    promoted_at = rig.value("SELECT now()")
    rig.let_go()
    rig.wait_logged(held + stream)
    rig.assert_promises(held + stream)
    # The handlers rode it out, so nothing of theirs was rescued.
    handled = [key for key in held + stream if lane_of(key) in HANDLER_LANES]
    assert Counter(rig.effects()[key] for key in handled) == {1: len(handled)}
    wait_until(lambda: rig.fleet() == fleet, "the same fleet on the new primary")

    def ticks():
        return rig.column("SELECT scheduled_at FROM effect WHERE key = 'sql/tick' ORDER BY 1")

    wait_until(lambda: ticks()[-1] > promoted_at, "the job to fire on the new primary")
    seen = ticks()
    assert [(tick - seen[0]).total_seconds() for tick in seen] == list(range(len(seen)))


def test_runs_that_an_asynchronous_standby_never_saw_end_are_rescued(pair):
    """Their Processor is alive and thinks them done, so no lease will ever free them."""
    rig = pair.rig
    rig.hold("%")
    rig.start(dsn=pair.dsn)
    keys = rig.submit("run")
    rig.wait_parked(len(keys))
    pair.fall_behind()
    rig.let_go()
    rig.wait_logged(keys)
    rig.send("sql/forgotten")

    pair.fail_over()
    rig.let_go()
    rig.wait_logged(keys)
    rig.assert_promises(keys)
    for key in keys:
        expected = "lost1" if lane_of(key) in NEVER_REPEATED else "ok2"
        assert rig.history(key, "outcome || attempt") == [expected]
    assert rig.effects()["sql/forgotten"] == 0  # What such a standby gives up.


@pytest.fixture
def unflushed_rig(fragile_rig):
    fragile_rig.rows(f"ALTER DATABASE {fragile_rig.database.name} SET synchronous_commit = off")
    yield fragile_rig
    os.kill(fragile_rig.value(WAL_WRITER), signal.SIGCONT)  # In case the test failed early.


def stop_wal_writer(rig):
    """From now on a commit that does not wait for the log is lost in a crash."""
    pid = rig.value(WAL_WRITER)
    rig.rows("CHECKPOINT")
    os.kill(pid, signal.SIGSTOP)
    return pid


def test_a_crash_that_undoes_unflushed_completions_strands_no_run(unflushed_rig):
    rig = unflushed_rig
    rig.hold("%")
    rig.start()
    keys = rig.submit("run")
    rig.wait_parked(len(LANES))
    wal_writer = stop_wal_writer(rig)
    rig.let_go()
    rig.wait_logged(keys)

    rig.crash(wal_writer)
    rig.let_go()
    rig.wait_logged(keys)
    rig.assert_promises(keys)
    assert [rig.history(key, "attempt") for key in keys[:2]] == [[2], [2]]


@pytest.mark.parametrize("lane", NEVER_REPEATED)
def test_work_that_is_never_repeated_starts_only_after_its_claim_is_on_disk(unflushed_rig, lane):
    rig = unflushed_rig
    rig.hold("%")
    keys = rig.submit("run", [lane])
    wal_writer = stop_wal_writer(rig)
    rig.start()
    rig.wait_parked(1)

    rig.crash(wal_writer)
    rig.let_go()
    rig.wait_logged(keys)
    assert rig.history(keys[0]) == ["lost"]

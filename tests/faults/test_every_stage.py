"""Each kind of crash, at each stage of a run, with a run in every lane."""

import pytest

from tests.faults.rig import HANDLER_LANES, LANES, NEVER_REPEATED, SQL_LANES, lane_of
from tests.support import wait_until

STAGES = ["firing", "claiming", "executing", "completing"]
COMMITS = ["firing", "claiming", "completing"]
WELL_INSIDE_THE_LEASE = 15


def bring_to(rig, stage, dsn=None):
    """Hold a run of every lane at the stage. Returns the keys, and the Processors that have them.

    It takes two, since one has too few bookkeeping sessions to be held in all lanes at once.
    """
    rig.hold_at(stage)
    keys, processors, held = [], [], 0
    for lanes in (SQL_LANES, HANDLER_LANES):
        keys += rig.submit("run", lanes)
        processors.append(rig.start(dsn=dsn, handlers=lanes is HANDLER_LANES))
        held += 1 if stage == "firing" else len(lanes)  # Jobs fire together.
        rig.wait_parked(held)
    return keys, processors


def kill(processors):
    for processor in processors:
        processor.kill()
        processor.wait()


def commit_unseen(rig, proxy):
    """Let the held transactions commit, with no word of it reaching the Processors."""
    proxy.lose_replies()
    rig.let_go()
    wait_until(lambda: not rig.parked() and not rig.backends("active"), "the commits")


def results(rig, keys):
    """By lane: the outcome, and the number of effects."""
    rig.assert_promises(keys)
    return {lane_of(key): (*rig.history(key), rig.effects()[key]) for key in keys}


def assert_once_each(found, lanes=LANES):
    assert {lane: found[lane] for lane in lanes} == dict.fromkeys(lanes, ("ok", 1))


def assert_recovered(rig, keys, stage):
    """A Processor that lives repeats or gives up only the ad-hoc SQL that it was executing."""
    expected = dict.fromkeys(LANES, ("ok", 1))
    found = results(rig, keys)
    if stage == "executing":
        expected |= {"inline": ("ok", 2)} | dict.fromkeys(NEVER_REPEATED, ("lost", 1))
    elif stage == "firing":  # The one-shot has no firing, so it may have been at any stage.
        expected["run_sql"] = found["run_sql"]
    assert found == expected


@pytest.mark.parametrize("stage", STAGES)
def test_sigkill(rig, stage):
    keys, doomed = bring_to(rig, stage)
    kill(doomed)
    wait_until(lambda: not rig.parked(), "the server to notice and stop their backends")
    rig.let_go()
    rig.start()
    rig.wait_logged(keys, WELL_INSIDE_THE_LEASE)

    found = results(rig, keys)
    if stage == "firing":
        assert_once_each(found, set(found) - {"run_sql"})
    elif stage == "claiming":
        assert_once_each(found)
    else:
        assert found == {
            "sql": ("ok", 1),
            "inline": ("ok", 2),
            "detached": ("lost", 1),
            "run_sql": ("lost", 1),
            "sync": ("ok", 2),
            "async": ("ok", 2),
        }


@pytest.mark.parametrize("stage", COMMITS)
def test_sigkill_just_after_the_commit(rig, make_proxy, stage):
    proxy = make_proxy(rig.database)
    keys, doomed = bring_to(rig, stage, proxy.dsn)
    commit_unseen(rig, proxy)
    kill(doomed)
    rig.start()
    rig.wait_logged(keys, WELL_INSIDE_THE_LEASE)

    found = results(rig, keys)
    assert_once_each(found, set(found) - set(NEVER_REPEATED))
    if stage == "claiming":  # Nobody can tell that they never began.
        assert [found[lane] for lane in NEVER_REPEATED] == [("lost", 0)] * 2
    else:
        assert_once_each(found, ["detached"] if stage == "firing" else NEVER_REPEATED)


@pytest.mark.parametrize("stage", STAGES)
def test_the_reply_to_a_commit_is_lost(rig, make_proxy, stage):
    proxy = make_proxy(rig.database)
    keys, _ = bring_to(rig, stage, proxy.dsn)
    commit_unseen(rig, proxy)
    proxy.drop()
    rig.wait_logged(keys, WELL_INSIDE_THE_LEASE)
    assert_recovered(rig, keys, stage)


@pytest.mark.parametrize("stage", STAGES)
def test_connections_drop_while_their_backends_run_on(rig, make_proxy, stage):
    proxy = make_proxy(rig.database)
    keys, _ = bring_to(rig, stage, proxy.dsn)
    stranded = set(rig.parked()) & set(rig.backends())
    proxy.drop()
    if stage != "firing":  # Firing twice is harmless: the job's version refuses the second.
        wait_until(lambda: not stranded & set(rig.backends()), "the old backends to be ended")
    rig.let_go()
    rig.wait_logged(keys, WELL_INSIDE_THE_LEASE)
    assert_recovered(rig, keys, stage)


@pytest.mark.parametrize("stage", STAGES)
def test_the_server_crashes(fragile_rig, stage):
    rig = fragile_rig
    keys, processors = bring_to(rig, stage)
    rig.database.cluster.restart("immediate")
    rig.reconnect()
    rig.let_go()
    rig.wait_logged(keys, WELL_INSIDE_THE_LEASE)
    assert_recovered(rig, keys, stage)
    assert [processor.poll() for processor in processors] == [None, None]

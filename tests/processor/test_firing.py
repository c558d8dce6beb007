"""A real Processor keeps time, wakes when it should, and survives what it cannot read."""

from datetime import timedelta
from itertools import pairwise

import pytest

from relay_pg.processor import Processor, control
from tests.database.rig import EVERY_SECOND, GATE, MONDAY, NOTE, YEARLY, at, note
from tests.support import wait_until

SECOND = timedelta(seconds=1)


def test_two_processors_run_each_occurrence_once_and_never_early(rig, relay, psql, start_processor):
    start_processor()
    start_processor()
    relay.register("action", NOTE)
    jobs = {
        "cron": int(
            psql(f"""SELECT pgrelay.schedule_job(
                'cron', '*/2 * * * * *', $${note("cron")}$$, p_missed := 'all')""").stdout
        ),
        "interval": relay.schedule_job("interval", "1 second", "interval", "action", missed="all"),
    }
    for (name, job), period in zip(jobs.items(), (2, 1), strict=True):
        rig.logged(job, 2)
        relay.pause_job(name)
        entries = rig.logged(job, outcome="ok")
        scheduled = [entry.scheduled_at for entry in entries]
        assert {later - earlier for earlier, later in pairwise(scheduled)} == {period * SECOND}
        assert all(e.scheduled_at <= e.started_at <= e.finished_at for e in entries)
        effects = rig.column("SELECT scheduled_at FROM seen WHERE note = %s ORDER BY id", name)
        assert effects[: len(entries)] == scheduled and len(set(effects)) == len(effects)
    assert rig.value("SELECT pgrelay.scheduled_at()") is None


def test_the_databases_clock_is_the_only_clock(rig, relay, start_processor):
    rig.set_clock(MONDAY)
    job = relay.schedule_job("job", "@hourly", note("ran"), missed="all")
    start_processor()
    rig.set_clock(at(3 * 3600))
    rig.logged(job, 3)
    rig.set_clock(at(3600))
    rig.ended(relay.run_sql("SELECT 1"))
    rig.set_clock(at(4 * 3600))
    rig.logged(job, 4)
    assert rig.column("SELECT scheduled_at FROM seen") == [at(n * 3600) for n in (1, 2, 3, 4)]


def test_without_polling_it_wakes_on_notify_and_at_a_due_time(database, rig, relay, monkeypatch):
    monkeypatch.setattr(control, "_POLL", 3600)
    with Processor(database.dsn("pgrelay")):
        relay.register("mail", NOTE)
        soon = rig.value("SELECT now()") + SECOND / 2
        for submit in (
            lambda: relay.notify("mail", run_at=soon),
            lambda: relay.notify("mail"),
            lambda: relay.run_sql("SELECT 1"),
            lambda: relay.run_sql("SELECT 1", detached=True),
        ):
            assert rig.ended(submit()).outcome == "ok"
        job = relay.schedule_job("job", EVERY_SECOND, "SELECT 1")
        rig.logged(job, 2, "ok")
        relay.pause_job("job")
        manual = relay.run_job_now("job")
        query = "SELECT 1 FROM pgrelay.log WHERE run_id = %s"
        wait_until(lambda: rig.rows(query, manual), "the manual run")


def test_with_wakeups_off_polling_finds_all_work(database, rig, relay, start_processor):
    start_processor()
    relay.set_option("notify_wakeups", "off")
    listener = database.connect()
    listener.execute("LISTEN pgrelay")
    relay.register("mail", NOTE)
    job = relay.schedule_job("job", EVERY_SECOND, "SELECT 1")
    for submitted in (relay.notify("mail"), relay.run_sql("SELECT 1"), job):
        rig.logged(submitted, outcome="ok")
    assert list(listener.notifies(timeout=0.01)) == []


def test_a_resting_processor_finds_work_without_a_notification(database, rig, relay):
    rig.db.execute(
        "CREATE OR REPLACE FUNCTION pgrelay._rest() RETURNS interval RETURN interval '1 hour'"
    )
    relay.set_option("notify_wakeups", "off")
    relay.register("mail", NOTE)
    glancing = "SELECT FROM pg_stat_activity WHERE query LIKE 'SELECT pg_catalog.pg_current_snap%'"
    admin = database.connect("postgres")
    with Processor(database.dsn("pgrelay")) as processor:
        for submit in (
            lambda: relay.notify("mail"),
            lambda: relay.schedule_job("job", "@yearly", "", "mail", first_run_at="2020-01-01Z"),
        ):
            rig.wait_survey()  # Before that, preparing the glance would look like one.
            wait_until(lambda: admin.execute(glancing).fetchall(), "it to rest")
            assert processor.healthy
            assert rig.ended(submit()).outcome == "ok"


def test_a_survey_that_was_held_up_does_not_lengthen_a_rest(database, rig, relay):
    """Nothing commits after the lock goes, so only the end of the rest can wake the Processor."""
    with Processor(database.dsn("pgrelay")):
        due = rig.value("SELECT now()") + 7 * SECOND
        job = relay.schedule_job("job", "@yearly", "SELECT 1", first_run_at=due)
        rig.wait_survey()
        with database.connect() as holder, holder.transaction(force_rollback=True):
            holder.execute("LOCK pgrelay.run IN ACCESS EXCLUSIVE MODE")
            rig.db.execute("NOTIFY pgrelay")
            holder.execute("SELECT pg_sleep(date_part('epoch', %s - clock_timestamp()))", [due])
        entry = rig.ended(job)
    assert entry.started_at < due + 2 * SECOND


def test_overlap_policies_hold_while_a_run_is_slow(rig, relay, start_processor):
    rig.close_gate()
    start_processor()
    jobs = {
        overlap: relay.schedule_job(overlap, EVERY_SECOND, GATE, overlap=overlap)
        for overlap in ("wait", "skip", "parallel")
    }
    detached = relay.schedule_job("detached", EVERY_SECOND, GATE, detached=True)
    for job in (jobs["skip"], detached):
        rig.logged(job, 2, "overlap_skipped")

    def running(name):
        return sum(run.state == "running" for run in relay.list_runs(job=name))

    wait_until(lambda: running("parallel") >= 2, "parallel runs")
    assert [running(name) for name in ("wait", "skip", "detached")] == [1, 1, 1]
    rig.open_gate()
    rig.logged(jobs["wait"], outcome="missed")
    rig.logged(detached, outcome="ok")


def test_the_detached_cap_holds_spares_the_workers_and_can_be_raised(rig, relay, start_processor):
    rig.close_gate()
    shots = [relay.run_sql(GATE, detached=True) for _ in range(7)]
    start_processor("--workers", 1)
    rig.wait_parked(5)
    assert rig.ended(relay.run_sql("SELECT 1")).outcome == "ok"
    assert [run.state for run in relay.list_runs()] == ["running"] * 5 + ["waiting"] * 2
    relay.set_option("exec_max_detached", 6)
    rig.wait_parked(6)
    rig.open_gate()
    assert {rig.ended(shot).outcome for shot in shots} == {"ok"}


def test_log_retention_applies_without_a_restart(rig, relay, start_processor):
    relay.register("kept", "SELECT 1", keep_log=True)
    start_processor()
    old, kept = relay.run_sql("SELECT 1"), relay.notify("kept")
    rig.ended(old)
    rig.ended(kept)
    rig.db.execute("UPDATE pgrelay.log SET finished_at = now() - interval '25 hours'")
    recent = rig.ended(relay.run_sql("SELECT 1")).queue_id
    relay.set_option("log_retention_hours", 24)
    wait_until(lambda: not rig.log(old), "the old row to go")
    assert [entry.queue_id for entry in relay.list_log()] == [recent, kept]


@pytest.fixture
def unreadable(rig, relay):
    """Jobs as a newer release, with a wider grammar or newer zones, might store them."""
    jobs = {}
    for column, value in (("schedule", "@fortnightly"), ("timezone", "Mars/Olympus_Mons")):
        jobs[column] = relay.schedule_job(column, YEARLY, "SELECT 1")
        rig.rows(
            f"UPDATE pgrelay.queue SET {column} = %s WHERE name = %s RETURNING id", value, column
        )
    return jobs


def test_an_unreadable_spec_is_logged_once_and_stops_nothing(
    rig, relay, unreadable, start_processor
):
    processors = [start_processor(), start_processor()]
    rig.logged(relay.schedule_job("fine", EVERY_SECOND, "SELECT 1"), 2, "ok")
    assert "@fortnightly" in rig.ended(unreadable["schedule"]).error
    assert "Mars/Olympus_Mons" in rig.ended(unreadable["timezone"]).error
    assert [each.log.count("Cannot read the schedule") for each in processors] == [2, 2]
    assert [job.name for job in relay.list_scheduled_jobs(state="unreadable")] == list(unreadable)
    (problem,) = (check for check in relay.status() if not check.ok)
    assert "schedule" in problem.detail and "timezone" in problem.detail


def test_an_unreadable_spec_is_repaired_by_registering_again(
    rig, relay, unreadable, start_processor
):
    start_processor()
    for name, job in unreadable.items():
        rig.logged(job, outcome="error")
        relay.schedule_job(name, EVERY_SECOND, "SELECT 1")
    for job in unreadable.values():
        rig.logged(job, outcome="ok")
    assert all(check.ok for check in relay.status())

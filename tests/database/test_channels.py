"""Channels and options."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from relay_pg.errors import NotFoundError, StateError
from tests.support import wait_until

SETTINGS = "action", "max_retries", "concurrency_mode", "timeout_seconds", "node", "keep_log"


def channel(relay, name):
    return next(each for each in relay.list_channels() if each.name == name)


def settings(relay, name):
    return tuple(getattr(channel(relay, name), field) for field in SETTINGS)


def test_a_sql_channel_is_public_by_default_and_a_handler_channel_is_not(relay):
    relay.register("sql", "SELECT 1")
    relay.register("private", "SELECT 1", public=False)
    relay.register("python")
    found = {each.name: (each.lane, each.public) for each in relay.list_channels()}
    assert found.pop("sql") == ("action", True)
    assert found.pop("private") == ("action", False)
    assert found.pop("pg_relay_adhoc") == ("adhoc", False)
    assert set(found.values()) == {("handler", False)}
    assert settings(relay, "sql") == ("SELECT 1", 0, "parallel", 300, None, False)


def test_update_changes_only_what_it_is_given(relay, db):
    db.execute("SELECT pgrelay.register('mail', 'SELECT 1', 2, 'channel', 9, 'EU', false, true)")
    relay.update("MAIL", max_retries=0)
    assert settings(relay, "mail") == ("SELECT 1", 0, "channel", 9, "eu", True)
    relay.update("mail", "", node="")
    assert settings(relay, "mail") == (None, 0, "channel", 9, None, True)
    assert channel(relay, "mail").lane == "handler"


def test_disabling_the_adhoc_channel_suspends_all_adhoc_work(relay, stepper):
    relay.schedule_job("job", "* * * * *", "SELECT 1")
    relay.run_sql("SELECT 1")
    relay.disable("pg_relay_adhoc")
    assert stepper.work(60) == []
    with pytest.raises(StateError, match="disabled"):
        relay.run_sql("SELECT 1")
    relay.enable("pg_relay_adhoc")
    assert len(stepper.work()) == 2


def test_unregistering_withdraws_waiting_events_and_keeps_their_payloads(relay, rig):
    relay.register("mail", "SELECT 1")
    relay.schedule_job("job", "@daily", channel="mail")
    relay.unschedule_job("job")
    event = relay.notify("mail", "hello")
    relay.unregister("Mail")
    entry = rig.ended(event)
    assert (entry.outcome, entry.payload) == ("cancelled", "hello")
    with pytest.raises(NotFoundError):
        relay.notify("mail")


@pytest.mark.parametrize("use", ["p_channel", "p_on_failure"])
def test_unregister_cannot_slip_past_a_job_that_is_being_scheduled(database, relay, rig, use):
    relay.register("mail")
    user = database.connect()
    with ThreadPoolExecutor() as pool:
        with user.transaction():
            user.execute(f"SELECT pgrelay.schedule_job('job', '@daily', 'x', {use} := 'mail')")
            attempt = pool.submit(relay.unregister, "mail")
            waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
            wait_until(lambda: attempt.done() or rig.rows(waiting), "unregister() to wait")
        assert isinstance(attempt.exception(), StateError)


def test_two_sessions_that_schedule_one_name_get_one_job(database, relay, rig):
    user = database.connect()
    with ThreadPoolExecutor() as pool:
        with user.transaction():
            (first,) = user.execute("SELECT pgrelay.schedule_job('job', '@daily', 'a')").fetchone()
            second = pool.submit(relay.schedule_job, "JOB", "@daily", "b")
            wait_until(lambda: rig.rows("SELECT 1 FROM pg_locks WHERE NOT granted"), "a wait")
        assert second.result() == first
    assert relay.get_job("job").payload == "b"


def test_work_submitted_in_a_transaction_goes_with_it(relay, db):
    relay.register("mail")
    with db.transaction(force_rollback=True):
        db.execute("SELECT pgrelay.notify('mail'), pgrelay.run_sql('SELECT 1')")
        db.execute("SELECT pgrelay.schedule_job('job', '@daily', 'SELECT 1')")
    assert relay.list_runs() == relay.list_scheduled_jobs() == []


def test_options_have_defaults_and_take_values_as_people_type_them(relay):
    def options():
        return {each.name: each.value for each in relay.list_options()}

    defaults = {"exec_max_detached": "5", "log_retention_hours": None, "notify_wakeups": "on"}
    assert options() == defaults
    for name, typed, stored in [
        ("exec_max_detached", " 010 ", "10"),
        ("log_retention_hours", "24", "24"),
        ("log_retention_hours", "OFF", None),
        ("log_retention_hours", None, None),
        ("notify_wakeups", "False", "off"),
        ("notify_wakeups", "ON", "on"),
    ]:
        relay.set_option(f" {name.upper()} ", typed)
        assert options()[name] == stored


def test_with_wakeups_off_a_transaction_that_notifies_can_be_prepared(own_cluster):
    db = own_cluster({"max_prepared_transactions": 1}).create_database().connect()
    db.execute("SELECT pgrelay.register('mail'), pgrelay.set_option('notify_wakeups', 'off')")
    db.execute("""
        BEGIN;
        SELECT pgrelay.notify('mail'), pgrelay.schedule_job('job', '@daily', 'SELECT 1');
        SELECT pgrelay.run_job_now('job'), pgrelay.run_sql('SELECT 1');
        PREPARE TRANSACTION 'order'
    """)
    db.execute("COMMIT PREPARED 'order'")
    assert len(db.execute("SELECT FROM pgrelay.list_runs()").fetchall()) == 3

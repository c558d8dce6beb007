"""What each operation takes and returns."""

import enum
import inspect
import json
from datetime import UTC, datetime, timedelta, timezone

import attrs
import pytest

import relay_schedule
from relay_pg import (
    Access,
    AlreadyExistsError,
    Cancellation,
    InvalidInputError,
    Job,
    JobDefinition,
    LogEntry,
    NotFoundError,
    Option,
    PermissionDeniedError,
    Relay,
    SchemaError,
    StateError,
)
from relay_pg.operations import Operations
from tests.support import wait_until

LATER = datetime(2099, 6, 30, 23, 59, 0, 250, timezone(timedelta(hours=10)))
HOSTILE = """it's "%s" %(name)s {jobs} $$ \\ ü 🕒; --"""

EVERY_OPTION = {
    "name": HOSTILE,
    "schedule": "0 3 * * *",
    "payload": HOSTILE,
    "channel": "mail",
    "first_run_at": LATER,
    "expire_at": LATER + timedelta(days=1),
    "run_as": None,
    "timeout_seconds": 11,
    "detached": False,
    "timezone": "Europe/Berlin",
    "overlap": "parallel",
    "missed": "skip",
    "max_retries": 2,
    "keep_last": 3,
    "jitter_seconds": 4,
    "on_failure": "alerts",
    "metadata": {"note": HOSTILE, "tenants": [1, None]},
    "schema_version": 5,
    "source": "tests",
    "keep_pause": True,
}


def names(jobs):
    return [job.name for job in jobs]


def test_every_sql_function_has_a_method_with_its_parameters(db):
    functions = db.execute("""
        SELECT proname, coalesce(proargnames[:pronargs], '{}') FROM pg_proc
        WHERE pronamespace = 'pgrelay'::regnamespace AND proname !~ '^_'
    """)
    not_for_clients = {*relay_schedule.__all__, "schedule_text", "scheduled_at"}
    in_sql = {
        name: ["self", *(parameter.removeprefix("p_") for parameter in parameters)]
        for name, parameters in functions
        if name not in not_for_clients
    }
    in_python = {
        name: list(inspect.signature(method).parameters)
        for name, method in inspect.getmembers(Operations, inspect.isfunction)
        if name not in ("schedule_jobs", "notify_many")
    }
    assert in_python.keys() == in_sql.keys()
    for name, parameters in in_sql.items():
        assert sorted(in_python[name]) == sorted(parameters), name
    assert in_sql["schedule_job"][1:] == list(JobDefinition.__annotations__) == list(EVERY_OPTION)


def test_results_have_every_column(db):
    for model, table in [(Job, "job"), (LogEntry, "log")]:
        columns = {column.name for column in db.execute(f"TABLE pgrelay.{table}").description}
        assert set(attrs.fields_dict(model)) == columns - {"sort_key"}


@pytest.mark.parametrize("bulk", [False, True])
def test_every_option_comes_back_as_it_was_given(relay, database, admin, bulk):
    relay.register("mail")
    relay.register("alerts")
    database.create_role("vacuumer")
    admin.execute("GRANT vacuumer TO pgrelay, schema_owner")
    adhoc = {"name": "b", "schedule": "@daily", "payload": "VACUUM"}
    jobs = [EVERY_OPTION, adhoc | {"run_as": "vacuumer", "detached": True}]

    ids = relay.schedule_jobs(jobs) if bulk else [relay.schedule_job(**job) for job in jobs]

    first, second = relay.get_job(HOSTILE.upper()), relay.get_job("B")
    assert ids == [first.id, second.id]
    assert first.definition() == EVERY_OPTION
    assert (second.run_as, second.detached, second.metadata) == ("vacuumer", True, {})


def test_job_is_a_frozen_value_with_a_json_form(relay):
    relay.register("mail")
    schedule = relay_schedule.parse("0 3 * * *", timezone="Asia/Tokyo")
    relay.schedule_job("a", schedule, {"to": ["ü"]}, "mail", first_run_at=LATER)
    relay.pause_job("a")
    job = relay.get_job("a")

    assert (job.parse_schedule(), job.json()) == (schedule, {"to": ["ü"]})
    assert (job.paused, job.next_run_at, job.next_scheduled_at) == (True, None, LATER)
    assert job.to_json()["next_scheduled_at"] == "2099-06-30T13:59:00.000250+00:00"
    assert {Job.from_json(json.loads(json.dumps(job.to_json())))} == {job}
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        job.name = "b"

    relay.resume_job("a")
    assert relay.get_job("a").next_run_at == LATER
    assert relay.unschedule_job("a").outcome == "cancelled"
    assert relay.get_job("a") is None
    assert relay.unschedule_job("a") == Cancellation(channel=None, outcome="skipped", log_id=None)


def test_listing_filters_and_pages(relay):
    relay.register("mail")
    relay.schedule_jobs(
        {"name": f"tenant-{n}", "schedule": "@daily", "channel": "mail"} for n in range(5)
    )
    relay.schedule_job("vacuum", "@daily", "VACUUM", source="dba")
    relay.pause_job("tenant-3")

    assert names(relay.list_scheduled_jobs(after="tenant-1", limit=2)) == ["tenant-2", "tenant-3"]
    assert names(relay.list_scheduled_jobs(search="T-4")) == ["tenant-4"]
    assert names(relay.list_scheduled_jobs(state="paused", channel="mail")) == ["tenant-3"]
    assert names(relay.list_scheduled_jobs(source="dba")) == ["vacuum"]
    assert relay.list_scheduled_jobs(failing=True) == []


def test_payloads_reach_the_action_and_the_log_reads_back(relay, db, start_processor):
    class Colour(str, enum.Enum):  # noqa: UP042
        RED = "red"

    db.execute("CREATE TABLE got (payload text); GRANT ALL ON got TO pgrelay")
    relay.register("keep", "INSERT INTO public.got VALUES ($1)")
    ids = relay.notify_many("keep", [HOSTILE, {"a": "ü"}, [1], None, "NULL", Colour.RED])
    ids.append(relay.notify("keep", {}))
    job = relay.schedule_job("broken", "@yearly", "SELECT 1 / 0")
    relay.run_job_now("broken", LATER)
    assert [run.id for run in relay.list_runs(channel="keep")] == ids

    start_processor()
    wait_until(lambda: not relay.list_runs(), "every run to finish")

    got = {payload for (payload,) in db.execute("TABLE got")}
    assert got == {HOSTILE, '{"a": "ü"}', "[1]", None, "NULL", "red", "{}"}
    (entry,) = relay.job_history("broken")
    assert (entry.outcome, entry.sqlstate, entry.scheduled_at) == ("error", "22012", LATER)
    assert timedelta(0) <= min(entry.duration, entry.lateness)
    assert relay.recent_runs([job]) == relay.list_log(outcome="error") == [entry]
    assert relay.job_history("broken", before=entry.id) == []
    assert [(p.alive, type(p.handlers)) for p in relay.list_processors()] == [(True, tuple)]
    assert [check.name for check in relay.status() if not check.ok] == ["failing"]
    assert relay.purge(0) == 8


def test_one_shots_can_be_withdrawn(relay):
    first, second = (relay.run_sql("SELECT 1", run_at=LATER, timeout_seconds=5) for _ in range(2))
    assert [run.run_at for run in relay.list_runs()] == [LATER, LATER]
    assert relay.cancel(first).channel == "pg_relay_adhoc"
    assert [relay.stop_run(second), relay.stop_run(second)] == ["cancelled", "skipped"]
    assert (relay.purge_queue(), relay.purge_queue(0)) == (0, 2)


def test_channels_options_and_access(relay, database):
    relay.register("mail", max_retries=3, node="eu")
    relay.update("mail", concurrency_mode="channel", node="", public=True)
    relay.disable("mail")
    mail = relay.list_channels()[0]
    assert (mail.lane, mail.max_retries, mail.concurrency_mode) == ("handler", 3, "channel")
    assert (mail.node, mail.public, mail.enabled) == (None, True, False)
    with pytest.raises(StateError, match="disabled"):
        relay.notify("mail")
    with pytest.raises(AlreadyExistsError):
        relay.register("MAIL")
    relay.enable("mail")

    relay.set_option("exec_max_detached", 7)
    assert Option(name="exec_max_detached", value="7") in relay.list_options()

    app = Relay(database.connect(database.create_role("app")))
    relay.grant_user("app", ["mail"])
    assert app.get_access() == Access(role_name="app", manages=True, channels=("mail",))
    assert app.schedule_jobs([{"name": "a", "schedule": "@daily", "channel": "mail"}])
    relay.grant_reader("app")
    assert not app.get_access().manages
    relay.revoke_user("app")
    with pytest.raises(PermissionDeniedError, match="grant_reader"):
        app.list_scheduled_jobs()

    relay.unschedule_job("a")
    relay.unregister("mail")
    assert "mail" not in names(relay.list_channels())


BAD_OPTIONS = [
    ({"schedule": "0 25 * * *"}, InvalidInputError, "hour"),
    ({"timezone": "Mars/Olympus"}, InvalidInputError, "Mars/Olympus"),
    ({"channel": "nowhere"}, NotFoundError, "nowhere.*register"),
    ({"run_as": "nobody_at_all"}, NotFoundError, "nobody_at_all"),
    ({"timeout_seconds": 0}, InvalidInputError, "1 to 43200"),
    ({"timeout_seconds": 1.5}, InvalidInputError, r"1\.5"),
    ({"timeout_seconds": 10**12}, InvalidInputError, "out of range"),
    ({"expire_at": LATER.replace(tzinfo=None)}, InvalidInputError, "expire_at.*time zone"),
    ({"expire_at": LATER.date()}, InvalidInputError, "expire_at.*time zone"),
    ({"payload": None}, InvalidInputError, "nothing to run"),
    ({"payload": b"SELECT 1"}, InvalidInputError, "payload.*Decode"),
    ({"payload": "SELECT '\0'"}, InvalidInputError, "payload.*NUL"),
    ({"payload": "SELECT '\udcff'"}, InvalidInputError, "udcff"),
    ({"payload": {"when": datetime.now(UTC)}}, InvalidInputError, "payload.*datetime"),
    ({"metadata": {"ratio": float("nan")}}, InvalidInputError, "metadata.*finite"),
]


def test_bad_input_names_its_cause_and_changes_nothing(relay):
    good = {"name": "a", "schedule": "@daily", "payload": "SELECT 1"}
    for options, error, message in BAD_OPTIONS:
        with pytest.raises(error, match=message):
            relay.schedule_job(**good | options)
        with pytest.raises(error, match=message):
            relay.schedule_jobs([good, good | {"name": "b"} | options])
    assert relay.list_scheduled_jobs() == []


def test_bulk_errors_name_the_job(relay):
    good = {"name": "a", "schedule": "@daily", "payload": "SELECT 1"}
    for options, message in [({"schedule": "0 25 * * *"}, "hour"), ({"tz": "UTC"}, "'tz' is not")]:
        with pytest.raises(InvalidInputError, match=f'^job "b": {message}'):
            relay.schedule_jobs([good, good | {"name": "b"} | options])


def test_bulk_forms_take_lists_and_do_all_or_nothing(relay):
    relay.register("mail")
    assert relay.schedule_jobs([]) == relay.notify_many("mail", []) == []
    for one_value in ("abc", {"a": 1}):
        with pytest.raises(InvalidInputError, match="Pass a list"):
            relay.notify_many("mail", one_value)
    with pytest.raises(InvalidInputError, match="1 MiB"):
        relay.notify_many("mail", ["small", "x" * 2**21])
    assert relay.list_runs() == []


def test_database_without_the_schema(empty_database):
    relay = Relay(empty_database.connect())
    for call in (relay.status, lambda: relay.schedule_jobs([])):
        with pytest.raises(SchemaError, match="relay-pg migrate"):
            call()


def test_schema_older_than_the_client(relay, db):
    relay.schedule_job("a", "@daily", "SELECT 1")
    db.execute("ALTER VIEW pgrelay.job RENAME COLUMN source TO origin")
    db.execute("DROP FUNCTION pgrelay.status")
    for call in (relay.status, lambda: relay.get_job("a")):
        with pytest.raises(SchemaError, match="relay-pg migrate"):
            call()

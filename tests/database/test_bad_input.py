"""Bad input gets one line that names the cause and the fix, and changes nothing."""

import psycopg
import pytest

from relay_schedule import ScheduleError, parse
from tests.database.rig import refusal

JOB = "schedule_job('job', '@daily', 'SELECT 2', {})".format
ON_CHANNEL = "schedule_job('job', '@daily', 'x', 'mail', {})".format
TOO_BIG = "repeat('é', 524289)"

REFUSED = {  # The call, and the pieces of its message.
    "schedule_job(NULL, '@daily', 'SELECT 1')": ["name: NULL", "1 to 200 characters"],
    "schedule_job('  ', '@daily', 'SELECT 1')": ['name: "  "', "1 to 200 characters"],
    "schedule_job(E'a\\nb', '@daily', 'SELECT 1')": ["name:", "on one line"],
    "schedule_job(repeat('n', 10000), '@daily', 'SELECT 1')": ["name:", "1 to 200 characters"],
    "schedule_job('job', '@daily')": ["payload:", "Pass the SQL, or name a channel"],
    "schedule_job('job', '@daily', E' \\r\\n')": ["payload:", "nothing to run"],
    f"schedule_job('job', '@daily', {TOO_BIG})": ["payload:", "1 MiB"],
    JOB("'nowhere'"): ['channel: "nowhere" is not registered', "register()"],
    JOB("'off'"): ['channel: "off" is disabled', "enable('off')"],
    JOB("p_first_run_at := 'infinity'"): ["first_run_at: infinity", "1900 to 9999"],
    JOB("p_expire_at := '-infinity'"): ["expire_at: -infinity", "or NULL"],
    JOB("p_run_as := 'nobody'"): ['run_as: role "nobody" does not exist', "create the role"],
    JOB("p_run_as := 'stranger'"): ["does not hold", "GRANT stranger TO schema_owner"],
    JOB("p_run_as := 'held'"): ["run_as:", "GRANT held TO pgrelay"],
    JOB("p_run_as := 'schema_owner'"): ["run_as:", "never runs as"],
    JOB("p_timeout_seconds := 0"): ["timeout_seconds: 0", "1 to 43200"],
    JOB("p_timeout_seconds := 43201"): ["timeout_seconds: 43201", "1 to 43200"],
    JOB("p_overlap := 'queue'"): ['overlap: "queue"', "wait, skip, parallel"],
    JOB("p_missed := ''"): ['missed: ""', "once, skip, all"],
    JOB("p_missed := 'all', p_overlap := 'parallel'"): ["missed:", 'needs overlap "wait"'],
    JOB("p_missed := 'all', p_detached := true"): ["missed:", "detached"],
    JOB("p_detached := true, p_overlap := 'wait'"): ["overlap:", "run it inline"],
    JOB("p_detached := true, p_max_retries := 1"): ["max_retries:", "run it inline"],
    JOB("p_max_retries := -1"): ["max_retries: -1", "0 to 100"],
    JOB("p_keep_last := 0"): ["keep_last: 0", "1 to 365"],
    JOB("p_keep_last := 366"): ["keep_last: 366", "1 to 365"],
    JOB("p_jitter_seconds := 86401"): ["jitter_seconds: 86401", "0 to 86400"],
    JOB("p_on_failure := 'nowhere'"): ['on_failure: "nowhere"', "register()"],
    JOB("p_on_failure := 'pg_relay_adhoc'"): ["on_failure:", "reserved"],
    JOB(f"p_metadata := to_jsonb({TOO_BIG})"): ["metadata:", "1 MiB"],
    ON_CHANNEL("p_run_as := 'held'"): ["run_as:", "only ad-hoc jobs"],
    ON_CHANNEL("p_detached := true"): ["detached:", "only ad-hoc jobs"],
    "run_sql(NULL)": ["sql:", "Pass a statement"],
    f"run_sql({TOO_BIG})": ["sql:", "1 MiB"],
    "run_sql('SELECT 1', p_run_at := 'infinity')": ["run_at:", "1900 to 9999"],
    "run_sql('SELECT 1', p_run_as := 'stranger')": ["GRANT stranger TO schema_owner"],
    "run_sql('SELECT 1', p_timeout_seconds := -5)": ["timeout_seconds: -5", "1 to 43200"],
    "notify(NULL)": ["channel: NULL is not registered"],
    "notify('off')": ["disabled", "enable('off')"],
    "notify(' PG_Relay_Adhoc', 'SELECT 1')": ["reserved", "run_sql()"],
    f"notify('mail', {TOO_BIG})": ["payload: 1048578 bytes", "pass its key"],
    "pause_job('nothing')": ['no job "nothing"', "list_scheduled_jobs()"],
    "resume_job(NULL)": ["no job NULL"],
    "run_job_now('nothing')": ['no job "nothing"'],
    "run_job_now('stranded')": ["disabled", "enable('off')"],
    "run_job_now('job', 'infinity')": ["scheduled_at:"],
    "job_history('nothing')": ['no job "nothing"'],
    "job_history('job', -1)": ["limit: -1"],
    "list_log(p_outcome := 'failed')": ['outcome: "failed"', "ok, error"],
    "list_scheduled_jobs(p_state := 'asleep')": ['state: "asleep"', "scheduled, running"],
    "register('')": ["channel:", "1 to 200 characters"],
    "register('MAIL', 'SELECT 2')": ["already registered", "update()"],
    "register('pg_relay_adhoc', 'SELECT 2')": ["pg_relay_adhoc"],
    "register('new', concurrency_mode := 'serial')": ["concurrency_mode:", "parallel, channel"],
    "register('new', timeout_seconds := -1)": ["timeout_seconds: -1"],
    "update('nowhere', 'SELECT 2')": ["not registered"],
    "update('mail', max_retries := 101)": ["max_retries: 101", "0 to 100"],
    "update('pg_relay_adhoc', 'SELECT 2')": ["reserved", "Register a channel"],
    "update('pg_relay_adhoc', public := true)": ["reserved"],
    "unregister('pg_relay_adhoc')": ["reserved", "disable()"],
    "unregister('off')": ['used by job "stranded"', "Unschedule"],
    "unregister('mail')": ['used by job "job"'],
    "enable('nowhere')": ["not registered"],
    "set_option('workers', '2')": ['option: "workers"', "exec_max_detached"],
    "set_option('exec_max_detached', 'ten')": ['exec_max_detached: "ten"', "whole number"],
    "set_option('exec_max_detached', NULL)": ["exec_max_detached: NULL"],
    "set_option('exec_max_detached', '0')": ["exec_max_detached: 0", "1 to 1000"],
    "set_option('log_retention_hours', '0')": ["log_retention_hours: 0"],
    "set_option('notify_wakeups', 'maybe')": ['notify_wakeups: "maybe"', "on, off"],
    "purge(-1)": ["hours: -1"],
    "purge(NULL)": ["hours:", "how many hours"],
    "purge_queue(NULL)": ["hours:", "how many hours"],
    "grant_user('nobody')": ['role "nobody" does not exist'],
    "grant_user('held', '{}')": ["channels:", "leave the list out"],
    "grant_user('held', '{nowhere}')": ['"nowhere" is not registered'],
    "grant_user('held', '{mail,pg_relay_adhoc}')": ["channels:", "runs any SQL"],
}
BAD_SPECS = [
    ("61 * * * *", None),
    ("0 0 30 2 *", None),
    ("1 month", None),
    ("", None),
    ("(tue,{6},,,,09:00,)", None),
    ("@daily", "Europe/Berln"),
    ("@daily", "UTC+3"),
]


@pytest.fixture
def unchanged(database, db, admin):
    database.create_role("stranger")
    database.create_role("held", "ROLE schema_owner")
    db.execute("""
        SELECT pgrelay.register('mail', 'SELECT 1'), pgrelay.register('off');
        SELECT pgrelay.schedule_job('job', '@hourly', 'SELECT 1', p_on_failure := 'mail');
        SELECT pgrelay.schedule_job('stranded', '@hourly', NULL, 'off'), pgrelay.disable('off')
    """)

    def contents():
        tables = "queue", "run", "log", "channel", "option", "access"
        return [db.execute(f"SELECT t::text FROM pgrelay.{t} t").fetchall() for t in tables]

    before = contents()
    yield
    assert contents() == before


def test_each_refusal_names_the_cause_and_the_fix(db, unchanged):
    poor = {}
    for call, pieces in REFUSED.items():
        try:
            db.execute(f"SELECT pgrelay.{call}")
            message = "It was accepted."
        except psycopg.Error as error:
            message = error.diag.message_primary
        if "\n" in message or len(message) > 300 or not all(each in message for each in pieces):
            poor[call] = message
    assert poor == {}


def test_a_bad_spec_raises_at_once_in_the_words_of_the_library(db, unchanged):
    call = "SELECT pgrelay.schedule_job('job', %s, 'x', p_first_run_at := now(), p_timezone := %s)"
    for spec, zone in BAD_SPECS:
        with pytest.raises(ScheduleError) as expected:
            parse(spec, timezone=zone)
        assert refusal(db, call, spec, zone).diag.message_primary == str(expected.value)


def test_limits_are_inclusive_and_case_and_spaces_do_not_matter(database, relay):
    database.create_role("reports", "ROLE schema_owner, pgrelay")
    relay.register(" Alerts\r\n", "SELECT 1", concurrency_mode=" Channel ")
    relay.notify("ALERTS", "x" * 2**20)
    relay.schedule_job(
        f" {'N' * 200}\n",
        " @DAILY\r\n",
        "SELECT 1",
        " PG_RELAY_ADHOC ",
        run_as=" Reports ",
        overlap="Wait ",
        missed=" ALL",
        on_failure="alerts ",
        timeout_seconds=43200,
        keep_last=365,
        max_retries=100,
    )
    job = relay.get_job("n" * 200)
    assert (job.name, job.channel, job.run_as) == ("N" * 200, "pg_relay_adhoc", "reports")
    assert (job.overlap, job.missed, job.on_failure) == ("wait", "all", "alerts")

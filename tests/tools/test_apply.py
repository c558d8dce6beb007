"""`relay-pg apply`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from relay_pg import JobDefinition, Relay
from relay_pg.testing import drain
from relay_pg.tools import jobfile
from relay_pg.tools.jobfile.reading import JOB_KEYS
from tests.support import wait_until
from tests.tools.commands import invoke

FILE = '''
source = "billing"

[channels.digest]
max_retries = 3

[channels.alerts]
action = "SELECT $1"

[jobs.report]
schedule = "0 3 * * *"
timezone = "Europe/Berlin"
payload = """
SELECT 'é',
  '100%'
"""

[jobs."Digest.weekly"]
schedule = "7 days"
channel = "digest"
payload = { list = "staff", n = 1 }
first_run_at = 2090-01-01T00:00:00Z
expire_at = "2099-01-01 00:00+02:00"
on_failure = "alerts"
metadata = { on = 1 }
'''
ONE_JOB = 'source = "{}"\n[jobs.{}]\nschedule = "@daily"\npayload = "SELECT 1"\n'


@pytest.fixture
def apply(database, tmp_path):
    def run(text, *args, status=0, role="schema_owner", path="jobs.toml"):
        file = tmp_path / path
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        done = invoke("apply", file, *args, "--dsn", database.dsn(role), status=status)
        return done.stderr if status else done.stdout

    return run


@pytest.fixture
def stored(db):
    """Every row, with what tells a rewritten one from the original."""
    query = "SELECT xmin::text, t::text FROM pgrelay.{} t ORDER BY 2"
    return lambda: [db.execute(query.format(t)).fetchall() for t in ("queue", "channel", "log")]


def names(relay):
    return [job.name for job in relay.list_scheduled_jobs()]


def test_file_takes_every_option():
    assert set(JobDefinition.__annotations__) - set(JOB_KEYS) == {"name", "source", "keep_pause"}


def test_creates_what_the_file_declares(apply, relay):
    assert apply(FILE).splitlines() == [
        "+ channel digest",
        "+ channel alerts",
        "+ job report",
        "+ job Digest.weekly",
        "Applied: 4 created, 0 changed, 0 removed, 0 unchanged.",
    ]
    digest, report = relay.list_scheduled_jobs(source="file:billing")
    assert (report.payload, report.timezone) == ("SELECT 'é',\n  '100%'\n", "Europe/Berlin")
    assert (digest.json(), digest.expire_at.hour) == ({"list": "staff", "n": 1}, 22)


@pytest.mark.parametrize(
    "saved",
    [
        FILE,
        "\ufeff" + FILE.replace("\n", "\r\n"),
        FILE.replace("max_retries", "Max-Retries").replace('"billing"', '" Billing"'),
        FILE.replace('"digest"', '" DIGEST "').replace("Europe/Berlin", "europe/berlin"),
        FILE.replace("[jobs.report]", '[jobs.report]\noverlap = "WAIT"\ndetached = false'),
    ],
    ids=["same", "windows", "keys", "values", "defaults"],
)
def test_unchanged_is_untouched_however_it_is_saved(saved, apply, stored):
    apply(FILE)
    before = stored()
    assert apply(saved, "--prune") == "Applied: 0 created, 0 changed, 0 removed, 4 unchanged.\n"
    assert stored() == before


def test_unchanged_job_is_not_even_locked(apply, database):
    apply(FILE)
    with (other := database.connect()).transaction():
        Relay(other).pause_job("report")
        Relay(other).pause_job("digest.weekly")
        assert "4 unchanged" in apply(FILE)


def test_changes_are_shown_and_a_removed_key_goes_back_to_its_default(apply, relay, stored):
    apply(FILE)
    before, job_id = stored(), relay.get_job("report").id
    edited = FILE.replace("0 3 *", "30 4 *").replace("max_retries = 3", "")
    edited = edited.replace('on_failure = "alerts"', "").replace("on = 1", "on = true")
    changes = [
        "~ channel digest",
        "    max_retries: 3 -> 0",
        "~ job report",
        '    schedule: "0 3 * * *" -> "30 4 * * *"',
        "~ job Digest.weekly",
        '    on_failure: "alerts" -> (not set)',
        '    metadata: {"on": 1} -> {"on": true}',
    ]
    assert apply(edited, "--dry-run").splitlines()[:-1] == changes
    as_json = json.loads(apply(edited, "--dry-run", "--json"))
    assert as_json[0]["fields"] == {"max_retries": {"old": 3, "new": 0}}
    assert stored() == before

    assert apply(edited).splitlines()[:-1] == changes
    assert (relay.get_job("report").id, relay.get_job("report").schedule) == (job_id, "30 4 * * *")


def test_change_deep_in_a_long_payload_is_visible(apply):
    long = FILE.replace("'100%'", f"'{'x' * 5000}', 'old'")
    apply(long)
    assert "'new'" in apply(long.replace("'old'", "'new'"))


def test_built_in_channels_keep_what_the_file_leaves_out(apply, relay):
    def backup():
        return next(c for c in relay.list_channels() if c.name == "pg_relay.backup")

    before = backup()
    apply('source="a"\n[channels."pg_relay.backup"]\nnode="x"\n[channels.pg_relay_adhoc]\nnode="x"')
    assert (backup().node, backup().keep_log) == ("x", True)
    assert backup().timeout_seconds == before.timeout_seconds


def test_pauses_and_disabled_channels_are_kept(apply, relay):
    apply(FILE)
    relay.pause_job("report")
    relay.disable("digest")
    assert "2 changed" in apply(FILE.replace("0 3 *", "0 4 *").replace("7 days", "8 days"))
    assert [job.state for job in relay.list_scheduled_jobs()] == ["channel disabled", "paused"]


def waiting(admin, count):
    query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    wait_until(lambda: admin.execute(query).fetchone()[0] >= count, f"{count} to be waiting")


def apply_in(pool, database, text, **options):
    return pool.submit(jobfile.apply, database.connect(), jobfile.read(text.encode()), **options)


def test_pause_made_during_an_apply_is_kept(apply, database, admin, relay):
    apply(FILE)
    with ThreadPoolExecutor() as pool, (other := database.connect()).transaction():
        Relay(other).pause_job("report")
        applying = apply_in(pool, database, FILE.replace("0 3 *", "0 4 *"))
        waiting(admin, 1)
    applying.result()
    assert (relay.get_job("report").paused, relay.get_job("report").schedule) == (True, "0 4 * * *")


def test_two_applies_take_turns(database, admin, db, relay):
    db.execute(f"ALTER DATABASE {database.name} SET default_transaction_isolation = serializable")
    with ThreadPoolExecutor() as pool, db.transaction():
        db.execute("LOCK pgrelay.queue")
        both = [apply_in(pool, database, FILE) for _ in range(2)]
        waiting(admin, 2)
    actions = sorted({change.action for change in each.result()}.pop() for each in both)
    assert actions == ["create", "unchanged"]


def test_prune_removes_only_this_files_jobs(apply, relay):
    apply(FILE)
    apply(ONE_JOB.format("shipping", "labels"), path="shipping/jobs.toml")
    relay.schedule_job("by hand", "@daily", "SELECT 1")
    smaller = FILE.partition('[jobs."Digest')[0]

    assert "! job Digest.weekly is no longer in the file" in apply(smaller)
    assert "- job Digest.weekly" in apply(smaller, "--prune", "--dry-run")
    assert len(names(relay)) == 4
    apply(smaller, "--prune", path="another-checkout/renamed.toml")
    assert names(relay) == ["by hand", "labels", "report"]


def test_prune_waits_for_a_job_that_is_locked(apply, database, admin, relay):
    apply(FILE)
    with ThreadPoolExecutor() as pool, (other := database.connect()).transaction():
        Relay(other).run_job_now("report")
        pruning = apply_in(pool, database, 'source = "billing"', prune=True)
        query = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ~ 'pause'"
        wait_until(lambda: admin.execute(query).fetchall(), "the prune to wait")
    pruning.result()
    assert names(relay) == []


def test_job_of_another_owner_is_taken_only_on_request(apply, relay):
    job_id = relay.schedule_job("REPORT", "@daily", "SELECT 1")
    assert "--adopt" in apply(FILE, status=1)
    assert 'source: (not set) -> "file:billing"' in apply(FILE, "--adopt")
    assert relay.get_job("report").id == job_id
    assert 'source "file:billing"' in apply(ONE_JOB.format("other", "report"), status=1)


def test_past_times_do_not_repeat_with_each_deploy(apply, database, relay, start_processor):
    text = ONE_JOB.format("a", "once") + "first_run_at = 2020-01-01T00:00:00Z\n"
    text += '[jobs.over]\nschedule = "@daily"\npayload = "x"\nexpire_at = 2020-01-01T00:00:00Z'
    assert "! job over is not created" in apply(text)
    start_processor()
    wait_until(lambda: relay.get_job("once").run_count, "the first run")
    assert "1 unchanged" in apply(text)
    apply(text.replace("SELECT 1", "SELECT 2"))
    assert relay.get_job("once").pending_first_run_at is None
    assert (drain(database.dsn()), names(relay)) == ([], ["once"])


def test_limited_grant_deploys_its_own_jobs(apply, database, relay):
    text = 'source = "a"\n[channels.digest]\n[jobs.j]\nschedule = "@daily"\nchannel = "digest"'
    relay.register("digest")
    relay.grant_user(database.create_role("app"), ["digest"])
    assert "+ job j" in apply(text, role="app")
    assert "may not" in apply(ONE_JOB.format("a", "sql"), role="app", status=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('schedule = "0 25 * * *"', "schedule: hour: "),
        ('schedule = "soon"', "schedule: "),
        ("schedule = 5", "schedule: 5 does not fit"),
        ("", "schedule: it is missing"),
        ('timezone = "Berlin"', "timezone: "),
        ('channel = "nowhere"', "channel: "),
        ('on_failure = "nowhere"', "on_failure: "),
        ('run_as = "nobody"', "run_as: "),
        ('overlap = "never"', "overlap: "),
        ("keep_last = 0", "keep_last: 0 is out of range"),
        ("keep_last = 99999999999", "keep_last: "),
        ("keep_last = true", "keep_last: true does not fit"),
        ('detached = "yes"', "detached: "),
        ("expire_at = 2099-01-01T00:00:00", "expire_at: 2099-01-01T00:00:00 does not fit"),
        ("expire_at = 2099-01-01", "expire_at: "),
        ("first_run_at = 0001-01-01T00:00:00Z", "first_run_at: "),
        ("metadata = { at = 2099-01-01 }", "metadata: "),
        ("metadata = { x = nan }", "metadata: "),
        ('metadata = { x = "\\u0000" }', "metadata: "),
        ("max_retry = 1", '"max_retry" is not a key. Did you mean max_retries?'),
        ("Payload = 'x'", "payload: it is there twice"),
        ("[jobs.zz.nightly]", '"nightly" is not a key. A name with a dot needs quotes'),
    ],
)
def test_error_names_job_and_key_and_changes_nothing(line, message, apply, stored):
    schedule = "" if not line or line.startswith("schedule") else 'schedule = "@daily"'
    before = stored()
    error = apply(f'{FILE}\n[jobs.zz]\npayload = "SELECT 1"\n{schedule}\n{line}', status=1)
    assert error.startswith(f'Error: job "zz": {message}')
    assert (error.count("\n"), stored()) == (1, before)


def test_files_that_cannot_be_read(apply, stored):
    before = stored()
    for text, message in [
        ("", "source: the file needs a name"),
        (FILE.encode("utf-16"), "not UTF-8"),
        (FILE + "oops", "not valid TOML"),
        (FILE + "[jobs.report]", "line 26"),
        (FILE + "[jobs.REPORT]", 'job "REPORT": name: it is there twice'),
        (FILE + "[job.x]", "Did you mean jobs?"),
        (FILE + "[channels.c]\nmax_retries = -1", 'channel "c": max_retries: -1'),
        (FILE + "[channels.c]\nsql = 'x'", "Did you mean action?"),
        ('source = "a"\n[[jobs]]\nname = "x"', "[jobs.NAME]"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ]:
        assert message in apply(text, "--prune", status=1)
    assert stored() == before


def test_standard_input_and_a_database_without_the_schema(empty_database):
    done = invoke("apply", "-", "--dsn", empty_database.dsn(), input=FILE, status=1)
    assert "relay-pg migrate" in done.stderr

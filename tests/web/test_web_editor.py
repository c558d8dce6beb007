"""The form for jobs and backups, in Chromium."""

from datetime import UTC, datetime

import attrs
from playwright.sync_api import expect

from relay_pg.channels.backup import CHANNEL, list_backups
from tests.web.steps import fill, row, save, submit, url

TYPED = [
    ({"Hourly": True, "Minute of the hour": "15"}, "15 * * * *"),
    ({"Daily": True, "Time": "04:30"}, "30 4 * * *"),
    ({"Weekly": True, "Fri": True}, "30 4 * * mon,fri"),
    ({"Monthly": True, "Day of the month": "31"}, "(,,,,{31},04:30,)"),
    ({"Nth weekday": True, "Which": "Last", "Weekday": "Friday"}, "(fri,{-1},,,,04:30,)"),
    (
        {"Every N weeks": True, "Mon": False, "In step with the week of": "2027-03-03"},
        "(fri,,2,2027-03-01,,04:30,)",
    ),
    ({"Month end": True}, "(,,,,{-1},04:30,)"),
    ({"Per-day times": True, "Tuesday": "1730, 20:00"}, '(,,,,,,"mon=09:00;tue=17:30,20:00")'),
    ({"Interval": True, "Every": "1.5", "Unit": "Hours"}, "1 hour 30 minutes"),
    ({"Custom": True, "Spec": " */10 * * * * * "}, "*/10 * * * * *"),
]


def test_presets_and_the_preview(page):
    page.goto("./job/new")
    expect(page.get_by_label("Time zone")).to_have_value("Europe/Berlin")
    for fields, spec in TYPED:
        fill(page, fields)
        expect(page.locator("#meaning + p code")).to_have_text(spec)

    fill(page, {"Spec": "0 0 30 2 *"})
    expect(page.locator("#preview-problem")).to_contain_text("never")
    expect(page.locator("#meaning")).to_be_hidden()

    page.get_by_text("More options").click()
    fill(page, {"Spec": "30 2 * * sun", "First run": "2090-03-19T02:30"})
    expect(page.locator("#meaning")).to_have_text("At 02:30 on Sundays")
    expect(page.locator(".month").first.locator(".fires")).to_have_text(["19", "26"])
    expect(page.locator(".month .shift")).to_have_attribute("data-date", "2090-03-26")
    expect(page.locator(".coming li").nth(1)).to_contain_text("The 02:30 run moves to 03:00")
    page.get_by_label("Later months").click()
    expect(page.locator(".month caption")).to_have_text(["May 2090", "June 2090"])


def test_invalid_form_saves_nothing_and_loses_nothing(page, relay):
    relay.schedule_job("taken", "@daily", "SELECT 1")
    before = relay.list_scheduled_jobs()
    page.goto("./job/new")
    page.get_by_text("More options").click()
    good = {"Name": "new", "SQL": "\nSELECT 2\n", "Time": "9", "Time zone": "asia/tokyo"}
    good |= {"Retries": " 3 ", "Keep last": "7", "Metadata": '{"a": 1}'}
    fill(page, good)
    for label, bad, reason in [
        ("Name", " TAKEN ", "already a job named “taken”"),
        ("Name", "", "is not a name"),
        ("SQL", " ", "nothing to run"),
        ("Time", "25:00", "'25:00'"),
        ("Time zone", "Tokio", "Asia/Tokyo"),
        ("Retries", "three", "not a whole number"),
        ("Keep last", "366", "1 to 365"),
        ("Metadata", "{a", "not JSON"),
    ]:
        fill(page, {label: bad})
        submit(page)
        expect(page.locator("#field-problem")).to_contain_text(reason)
        expect(page.get_by_label(label, exact=True)).to_be_focused()
        expect(page.get_by_label(label, exact=True)).to_have_value(bad)
        fill(page, {label: good[label]})
    assert relay.list_scheduled_jobs() == before

    save(page)
    job = relay.get_job("new")
    assert (job.payload, job.schedule, job.timezone) == ("\nSELECT 2\n", "0 9 * * *", "Asia/Tokyo")
    assert (job.max_retries, job.keep_last, job.metadata) == (3, 7, {"a": 1})


def test_edit_keeps_what_was_not_touched(page, relay, database, admin):
    database.create_role("reports")
    admin.execute("GRANT reports TO pgrelay, schema_owner")
    relay.register("alerts")
    relay.schedule_job(
        "Full",
        "0  3 * * 1-5",
        "\n\tSELECT 'a\r\nb\rc', 'é' \r\n",
        timezone="America/New_York",
        first_run_at=datetime(2090, 11, 5, 6, 30, 15, 250, UTC),  # The second 01:30 there.
        expire_at=datetime(2091, 1, 1, 0, 0, 1, 5, UTC),
        run_as="reports",
        timeout_seconds=90,
        missed="all",
        max_retries=0,
        keep_last=5,
        jitter_seconds=30,
        on_failure="alerts",
        metadata={"team": ["a", None]},
        schema_version=0,
        source="jobs.toml",
    )
    relay.pause_job("Full")
    expected = relay.get_job("Full")
    for fields, changes in [
        ({}, {}),
        ({"Retries": "2"}, {"max_retries": 2}),
        ({"Time zone": "Asia/Tokyo", "End": ""}, {"timezone": "Asia/Tokyo", "expire_at": None}),
        ({"Time": "4:15"}, {"schedule": "15 4 * * mon-fri"}),
        (
            {"Detached": True, "Retries": "", "If runs were missed": "Skip them"},
            {"detached": True, "overlap": "skip", "max_retries": None, "missed": "skip"},
        ),
        (
            {"Channel": "alerts", "Payload": "a\nb"},
            {"channel": "alerts", "payload": "a\nb", "overlap": "wait"}
            | {"run_as": None, "detached": False},
        ),
    ]:
        page.goto(url("./job/edit", "full"))
        page.get_by_text("More options").click()
        fill(page, fields)
        save(page)
        expected = attrs.evolve(expected, **changes)
        assert relay.get_job("Full") == expected


def test_edit_beside_a_colleague(page, relay):
    relay.schedule_job("shared", "@daily", "SELECT 1")
    page.goto(url("./job/edit", "shared"))
    fill(page, {"SQL": "SELECT 2"})
    relay.schedule_job("shared", "@hourly", "SELECT 1", max_retries=4)
    relay.pause_job("shared")
    save(page)
    job = relay.get_job("shared")
    assert (job.payload, job.schedule, job.max_retries, job.paused) == (
        "SELECT 2",
        "@hourly",
        4,
        True,
    )

    page.goto(url("./job/edit", "shared"))
    fill(page, {"SQL": "SELECT 3"})
    relay.unschedule_job("shared")
    submit(page)
    expect(page.locator("#problem")).to_contain_text("There is no job named")
    relay.schedule_job("shared", "@daily", "SELECT 4")
    submit(page)
    expect(page.locator("#problem")).to_contain_text("another has its name")
    assert relay.get_job("shared").payload == "SELECT 4"


def test_form_outlives_its_session(open_page, served, relay):
    address = served()
    page = open_page(address)
    page.goto("./job/new")
    fill(page, {"Name": "patient", "SQL": "SELECT 1"})
    page.context.clear_cookies()
    submit(page)
    expect(page.locator("#problem")).to_contain_text("token")
    page.context.new_page().goto(address)
    save(page)
    assert relay.get_job("patient").payload == "SELECT 1"


def test_backups(page, relay, database, start_processor, tmp_path):
    page.get_by_role("link", name="Backups").click()
    page.get_by_role("link", name="New schedule").click()
    fill(page, {"Name": "dump", "Database": "Shop", "Keep last": "7", "Custom": True})
    fill(page, {"Cron expression": "*/10 * * * * *", "Data only": True, "Schema only": True})
    expect(page.locator("#preview-problem")).to_contain_text("five-field cron")
    submit(page)
    expect(page.locator("#field-problem")).to_contain_text("five-field cron")
    fill(page, {"Cron expression": "0 0 29 2 *"})
    submit(page)
    expect(page.locator("#field-problem")).to_contain_text("nothing is left to dump")
    assert relay.list_scheduled_jobs() == []
    fill(page, {"Data only": False, "Format": "Plain", "Exclude tables": "a\nb*\n"})
    save(page)
    job = relay.get_job("dump")
    options = {"format": "plain", "schema_only": True, "exclude_tables": ["a", "b*"]}
    assert (job.channel, job.keep_last) == (CHANNEL, 7)
    assert job.json() == {"database": "shop", **options}

    page.get_by_label("Edit dump").click()
    fill(page, {"No owner": True})
    save(page)
    assert relay.get_job("dump").json() == {"database": "shop", "no_owner": True, **options}

    env = {"RELAY_PG_BACKUP_DSN_SHOP": database.dsn(), "RELAY_PG_BACKUP_DIR": tmp_path}
    start_processor(env=env)
    relay.notify(CHANNEL, {"database": "unknown"})
    page.goto("./backups")
    row(page, "dump").get_by_title("Run now").click()
    made = page.locator("#finished tbody", has_text="Succeeded")
    expect(made).to_contain_text("shop plain")
    [size] = [backup.size for backup in list_backups(relay) if backup.size]
    expect(made.locator("[data-label=Size]")).to_have_text(f"{size / 1000:,.1f} kB")
    failed = page.locator("#finished tbody", has_text="Failed")
    expect(failed).to_contain_text("RELAY_PG_BACKUP_DSN_UNKNOWN")


def test_backup_made_elsewhere_can_be_edited(page, relay):
    payload = '{ "Database":"shop" }'
    relay.schedule_job("odd", "7 0 3 * * *", payload, CHANNEL)
    page.goto(url("./job/edit", "odd"))
    fill(page, {"Keep last": "3"})
    save(page)
    job = relay.get_job("odd")
    assert (job.schedule, job.payload, job.keep_last) == ("7 0 3 * * *", payload, 3)

    relay.schedule_job("broken", "@daily", "shop", CHANNEL)
    page.goto(url("./job/edit", "broken"))
    fill(page, {"Payload": '{"database": "shop", "format": "zip"}'})
    submit(page)
    expect(page.locator("#problem")).to_contain_text("'zip' is not a format")


def test_editing_keeps_every_digit_of_metadata(page, db):
    stored = '{"a": [0.12345678901234567890123, 1.10], "b": "x"}'
    read = "SELECT metadata::text FROM pgrelay.get_job('exact')"
    db.execute(
        "SELECT pgrelay.schedule_job('exact', '@daily', 'SELECT 1', p_metadata => %s)", [stored]
    )
    page.goto(url("./job/edit", "exact"))
    page.locator("[name=payload]").fill("SELECT 2")
    save(page)
    assert db.execute(read).fetchone() == (stored,)

    page.goto(url("./job/edit", "exact"))
    page.locator("[name=metadata]").evaluate("box => box.value = box.value.replace('123,', '124,')")
    save(page)
    assert db.execute(read).fetchone() == (stored.replace("123,", "124,"),)

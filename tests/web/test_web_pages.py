"""The lists and a job's page, in Chromium."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from relay_pg.channels.backup import CHANNEL
from tests.support import wait_until
from tests.web.steps import fill, row, save, url

NEVER = "0 0 29 2 *"


def names(page):
    return page.locator(".jobs a.name")


def test_life_of_a_job(open_page, start_web, start_processor, relay, db):
    db.execute("CREATE TABLE ticks (n int); GRANT INSERT ON ticks TO pgrelay")
    start_processor()
    page = open_page(start_web().address)
    assert "token" not in page.url
    expect(page.get_by_text("No jobs yet")).to_be_visible()

    page.get_by_role("link", name="New job").click()
    fill(page, {"Name": "tick", "SQL": "INSERT INTO ticks VALUES (1)"})
    fill(page, {"Interval": True, "Every": "1", "Unit": "Seconds"})
    expect(page.locator("#meaning")).to_have_text("Every second")
    save(page)
    expect(page.locator("#history")).to_contain_text("INSERT 0 1")
    expect(page.get_by_role("img", name=re.compile("^Duration of"))).to_be_visible()
    expect(page.get_by_role("img", name=re.compile("^Lateness of"))).to_be_visible()

    page.goto("./")
    expect(row(page, "tick")).to_contain_text("Succeeded")
    expect(row(page, "tick").locator(".strip .good").first).to_be_visible()
    page.get_by_role("switch", name="Enable tick").click()
    expect(page.get_by_role("switch")).not_to_be_checked()
    assert relay.get_job("tick").paused

    page.get_by_label("Edit tick").click()
    fill(page, {"SQL": "INSERT INTO ticks VALUES (2)"})
    save(page)
    assert relay.get_job("tick").paused
    page.get_by_label("Run now").click()
    wait_until(lambda: db.execute("SELECT 1 FROM ticks WHERE n = 2").fetchone(), "the manual run")
    page.get_by_role("switch").click()
    expect(page.get_by_role("switch")).to_be_checked()

    page.get_by_role("button", name="Delete tick").click()
    page.get_by_role("button", name="Cancel").click()
    assert relay.get_job("tick")
    page.get_by_role("button", name="Delete tick").click()
    page.get_by_role("button", name="Delete job").click()
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    assert relay.get_job("tick") is None
    page.goto(url("./job", "tick"))
    expect(page.locator("h1")).to_contain_text("Deleted")
    expect(page.locator("#history")).to_contain_text("INSERT 0 1")


def test_fleet_and_stopping_a_run(page, relay, start_processor):
    relay.register("unserved")
    relay.notify_many("unserved", ["a", "b", "c"])
    relay.schedule_job("slow", NEVER, "SELECT pg_sleep(600)")
    run_id = relay.run_job_now("slow")
    processor = start_processor()
    wait_until(lambda: relay.get_job("slow").state == "running", "the run to start")

    page.goto("./fleet")
    expect(page.locator("#processors")).to_contain_text(f"pid {processor.pid}")
    expect(page.locator("#channels tr", has_text="unserved").locator(".backlog")).to_have_text("3")
    page.get_by_label("Withdraw run").first.click()
    expect(page.locator("#channels tr", has_text="unserved").locator(".backlog")).to_have_text("2")

    page.goto(url("./job", "slow"))
    page.get_by_label(f"Stop run {run_id}").click()
    expect(page.locator("#history")).to_contain_text("Cancelled")
    expect(page.locator("#in-progress")).to_have_count(0)


def test_banners_come_and_go(page, relay, db, start_processor):
    past = datetime.now(UTC) - timedelta(hours=1)
    relay.schedule_job("late", NEVER, "SELECT 1", first_run_at=past)
    db.execute("UPDATE pgrelay.queue SET due_at = next_run_at")  # As a Processor leaves it.
    page.reload()
    expect(page.locator("#alerts")).to_contain_text("No Processor is alive")
    expect(page.locator("#alerts")).to_contain_text(re.compile("overdue.*late"))
    start_processor()
    expect(page.locator("#alerts .banner")).to_have_count(0)


def test_search_filters_and_paging(page, relay):
    relay.register("mail")
    everyone = [f"job-{n:03}" for n in range(120)]
    relay.schedule_jobs({"name": n, "schedule": NEVER, "payload": "SELECT 1"} for n in everyone)
    relay.schedule_job("job-007", NEVER, channel="mail")
    relay.pause_job("job-101")
    page.reload()
    expect(page.locator("#counts b")).to_have_text(["120", "0", "0", "1"])
    for link, shown in [("Next", 50), ("Next", 100), ("Previous", 50), ("Previous", 0)]:
        page.locator(".pager a", has_text=link).click()
        expect(names(page)).to_have_text(everyone[shown : shown + 50])
    expect(page.locator(".pager a", has_text="Previous")).to_have_count(0)

    fill(page, {"Search by name": " JOB-10"})
    expect(names(page)).to_have_text(everyone[100:110])
    fill(page, {"State": "Paused"})
    expect(names(page)).to_have_text(["job-101"])
    page.reload()
    expect(names(page)).to_have_text(["job-101"])
    fill(page, {"Search by name": "", "State": "Any state", "Channel": "mail"})
    expect(names(page)).to_have_text(["job-007"])
    fill(page, {"Search by name": "%"})
    expect(page.get_by_text("No job matches")).to_be_visible()


def test_users_text_stays_text_and_every_screen_fits_a_phone(open_page, relay, start_processor):
    markup = "<b id=made>x</b>\"'&amp;{{7*7}}`a`"
    name = f"../{markup}?a=1#/" + "w" * 120
    relay.register(markup, f"SELECT $1 -- {markup}")
    fails = f"SELECT $a${markup}$a$::int -- </textarea>"
    relay.schedule_job(name, NEVER, fails, metadata={markup: markup}, source=markup)
    relay.schedule_job("dump", NEVER, {"database": "shop", "tables": [markup]}, CHANNEL)
    relay.run_job_now(name)
    start_processor()
    wait_until(lambda: relay.get_job(name).last_outcome == "error", "the run to fail")

    page = open_page(viewport={"width": 320, "height": 640})
    row(page, name).get_by_role("link").first.click()
    expect(page.locator("h1")).to_contain_text(name)
    expect(page.locator("#history pre.bad")).to_contain_text(markup)
    expect(page.locator("#payload pre")).to_have_text(fails)
    for path in (
        *("./?show=failing", "./fleet", "./backups", "./backups/new", url("./job/edit", "dump")),
        *(url("./job", name), url("./job", markup), url("./job/edit", name)),
    ):
        page.goto(path)
        if "/edit" in path or "/new" in path:
            expect(page.locator("#meaning")).to_be_visible()
            page.get_by_text("More options").click()
        assert page.locator("#made").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, path
    expect(page.get_by_label("SQL", exact=True)).to_have_value(fails)

    page.goto("./fleet")
    expect(page.locator(".checks")).to_contain_text(name)
    page.goto("./")
    row(page, name).get_by_title("Delete").click()
    expect(page.locator("dialog")).to_contain_text(name)
    page.get_by_role("button", name="Delete job").click()
    expect(page.locator(".toast")).to_contain_text(name)
    assert page.locator("#made").count() == 0
    assert relay.get_job(name) is None


def test_keyboard_alone(page, relay):
    def tab_to(control):
        for _ in range(40):
            if control.evaluate("control => control === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail(f"Tab never reached {control}")

    tab_to(page.get_by_role("link", name="New job"))
    page.keyboard.press("Enter")
    expect(page.locator("#meaning")).to_be_visible()
    expect(page.get_by_label("Name", exact=True)).to_be_focused()
    page.keyboard.type("typed")
    tab_to(page.get_by_label("SQL", exact=True))
    page.keyboard.type("SELECT 1")
    for key in ("Tab", "ArrowRight", "Tab", "Tab", "Space"):  # Weekly, and Tuesday too.
        page.keyboard.press(key)
    tab_to(page.get_by_label("Time", exact=True))
    page.keyboard.type("930\n")
    expect(page.locator(".toast")).to_have_text("Created typed.")
    assert relay.get_job("typed").schedule == "30 9 * * mon,tue"

    page.goto("./")
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    switch = page.get_by_role("switch", name="Enable typed")
    tab_to(switch)
    relay.schedule_job("above", NEVER, "SELECT 1")
    page.keyboard.press("Space")
    expect(names(page)).to_have_text(["above", "typed"])
    expect(switch).not_to_be_checked()
    expect(switch).to_be_focused()  # Though a row has come in above it.
    tab_to(page.get_by_label("Delete typed"))
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(names(page)).to_have_text(["above"])


def test_light_and_dark(page):
    def brightness(selector, style):
        colour = page.locator(selector).evaluate(f"node => getComputedStyle(node).{style}")
        return int(re.findall(r"\d+", colour)[1])

    assert brightness("html", "backgroundColor") > 200 > 50 > brightness("h1", "color")
    page.emulate_media(color_scheme="dark")
    assert brightness("h1", "color") > 200 > 50 > brightness("html", "backgroundColor")


def test_read_only_role_sees_no_controls(open_page, served, database, relay):
    relay.schedule_job("nightly", NEVER, "SELECT 1")
    relay.run_job_now("nightly")
    relay.grant_reader(database.create_role("viewer"))
    page = open_page(served(database.dsn("viewer")))
    for path in ("./", url("./job", "nightly"), "./backups", "./fleet"):
        assert page.goto(path).ok
        expect(page.get_by_text("Read-only")).to_be_visible()
        assert page.locator("button:enabled, a[href*='/new'], a[href*='/edit']").count() == 0
    assert page.goto(url("./job/edit", "nightly")).status == 403


def test_outage_is_shown_and_outlived(page, relay, database, server):
    relay.schedule_job("nightly", NEVER, "SELECT 1")
    page.reload()
    server.execute(
        f"ALTER DATABASE {database.name} ALLOW_CONNECTIONS false",
        "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity "
        f"WHERE datname = '{database.name}'",
    )
    page.get_by_role("switch").click()
    expect(page.locator(".toast")).to_contain_text("Cannot connect to the database")
    expect(page.locator("#stale")).to_contain_text("out of date")
    expect(page.get_by_role("switch")).to_be_checked()
    server.execute(f"ALTER DATABASE {database.name} ALLOW_CONNECTIONS true")
    expect(page.locator("#stale")).to_be_hidden()

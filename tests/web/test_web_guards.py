"""What the page refuses, and how the command starts and stops."""

import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from relay_pg import Relay
from relay_pg.tools.web.form import ADHOC, JobForm
from tests.support import wait_until
from tests.web.steps import Visitor, url

NEW = JobForm.blank(ADHOC).fields | {"name": "new", "payload": "SELECT 1"}
PAGES = ("/", "/job?name=a", "/job/new", "/job/edit?name=a", "/backups", "/backups/new", "/fleet")


@pytest.fixture
def changes(relay):
    """A valid request for each change. None of them may have been made by the end of the test."""
    job_id = relay.schedule_job("a", "@yearly", "SELECT 'secret'")
    relay.schedule_job("b", "@yearly", "SELECT 1")
    relay.pause_job("b")
    run_id = relay.run_job_now("a")
    before = relay.list_scheduled_jobs(), relay.list_runs()
    yield {
        "/job/new": NEW,
        "/job/edit": NEW | {"name": "a", "id": job_id},
        "/job/pause": {"name": "a"},
        "/job/resume": {"name": "b"},
        "/job/run": {"name": "a"},
        "/job/delete": {"name": "a"},
        "/run/stop": {"id": run_id},
    }
    assert (relay.list_scheduled_jobs(), relay.list_runs()) == before


def test_everything_needs_the_token(served, changes):
    stranger, other = Visitor(served()), Visitor(served()).sign_in()
    name = f"relay_pg_{stranger.port}"
    for stranger.cookie in ("", f"{name}=x", f"{name}={other.cookie.partition('=')[2]}"):
        for path in (*PAGES, "/?token=", "/?token=wrong", "/?token=%C3%A9", other.sign_in_path):
            answer = stranger.request(path)
            assert answer.status == 401, path
            assert "secret" not in answer.text
        for path, form in changes.items():
            assert stranger.post(path, **form, csrf=other.csrf)[0] == 401, path


def test_token_is_swapped_for_a_cookie(served):
    visitor = Visitor(served())
    query = visitor.sign_in_path[2:]
    answer = visitor.request(f"/fleet?a=b&{query}")
    assert (answer.status, answer.headers["Location"]) == (303, f"{visitor.prefix()}fleet?a=b")
    cookie = answer.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie
    assert query.removeprefix("token=") not in cookie
    assert visitor.request(f"/nowhere?{query}").headers["Location"] == visitor.prefix()
    headers = visitor.sign_in().request("/").headers
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert headers["Cache-Control"] == "no-store"


def test_the_cookie_reaches_no_other_port(open_page, served):
    address, neighbour = served(), served().partition("?")[0]
    page, stranger = open_page(address), Visitor(address)
    for path in ("", "job", "static/logo.svg"):
        assert "cookie" not in page.goto(neighbour + path).request.all_headers()
    assert page.goto("./fleet").ok
    secret = stranger.prefix().strip("/")
    assert len(secret) == 24
    for path in (*PAGES, "/?token=wrong", "/nowhere", "/static/none", "//job"):
        answer = stranger.request(path)
        assert secret not in answer.text + str(answer.headers), path


def test_host_is_checked(served):
    visitor = Visitor(served()).sign_in()
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test:80", "a b", ""):
        for path in ("/", visitor.sign_in_path, "/static/page.js"):
            assert visitor.request(path, Host=host).status == 400, host
    for host in ("localhost:9000", "LOCALHOST", "[::1]:8432"):
        assert visitor.request("/", Host=host).status == 200, host


def test_every_change_must_come_from_the_page(served, changes):
    address = served()
    visitor, other = Visitor(address).sign_in(), Visitor(address).sign_in()
    for path, form in changes.items():
        assert visitor.request(path, form).status == 403, path
        for csrf in ("", "é", other.csrf):
            assert visitor.post(path, **form, csrf=csrf)[0] == 403, path
        for origin in ("null", "http://other.test", f"http://127.0.0.1:{visitor.port + 1}"):
            answer = visitor.request(path, form | {"csrf": visitor.csrf}, Origin=origin)
            assert answer.status == 403, path
        assert visitor.request(f"{path}?name=a&csrf={visitor.csrf}").status in (200, 405)


def test_guards_in_a_browser(open_page, served, changes):
    address = served()
    plain, _, token = address.partition("?token=")
    page = open_page(plain + url("job", "a"))
    for typed, heading in [("wrong", "Sign in"), (f" {token} ", "a Awaiting Processor")]:
        page.get_by_label("Token").fill(typed)
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_load_state()
        expect(page.locator("h1")).to_have_text(heading)
    assert page.url == plain + Visitor(address).prefix()[1:] + url("job", "a")
    assert page.evaluate("document.cookie") == ""

    page.goto("about:blank")  # A form that is not the page's own.
    page.set_content(f'<form method=post action="{plain}job/delete"><button name=name value=a>')
    with page.expect_response(f"{plain}job/delete") as answer:
        page.get_by_role("button").click()
    assert answer.value.status in (401, 403)


def test_page_can_do_no_more_than_its_role(served, database, relay, changes):
    relay.register("mail")
    relay.grant_reader(database.create_role("viewer"))
    relay.grant_user(database.create_role("mailer"), ["mail"])
    viewer = Visitor(served(database.dsn("viewer"))).sign_in()
    mailer = Visitor(served(database.dsn("mailer"))).sign_in()
    for path, form in changes.items():
        assert viewer.post(path, **form)[0] == 403, path
        assert mailer.post(path, **form)[0] in (403, 404) or path == "/run/stop"
    assert all("secret" not in mailer.request(path).text for path in PAGES)
    assert mailer.request("/job/new").status == 200


def test_create_never_replaces_even_in_a_race(served, relay, database, admin):
    visitor = Visitor(served()).sign_in()
    rival = database.connect()
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
    with ThreadPoolExecutor() as pool:
        with rival.transaction():
            Relay(rival).schedule_job("new", "@daily", "SELECT 'first'")
            answer = pool.submit(visitor.post, "/job/new", **NEW)
            wait_until(lambda: answer.done() or admin.execute(waiting).fetchone(), "the page")
        assert answer.result()[0] == 409
    assert relay.get_job("new").payload == "SELECT 'first'"


def test_locked_job_is_reported_and_blocks_nothing(served, relay, database):
    relay.schedule_job("a", "@daily", "SELECT 1")
    visitor, holder = Visitor(served()).sign_in(), database.connect()
    with holder.transaction(force_rollback=True):
        Relay(holder).pause_job("a")
        for path in ("/job/delete", "/job/pause"):
            status, message = visitor.post(path, name="a")
            assert (status, message.split(".")[0]) == (
                409,
                "Another transaction is changing this job",
            )
        assert visitor.request("/").status == 200


def test_bad_requests_get_a_clear_answer(served, relay):
    relay.schedule_job("a", "@daily", "SELECT 1")
    visitor = Visitor(served()).sign_in()
    for path, status in {
        "/job": 400,
        "/job?name=b": 404,
        "/?q=%00": 422,
        "/?show=bogus": 422,
        "/?after=zzz&_external=1&endpoint=x": 200,
        "/job?name=a&before=" + "9" * 30: 422,
        "/backups?older=x": 200,
    }.items():
        assert visitor.request(path).status == status, path
    for fields in (
        {"payload": "x" * (2**20 + 1)},
        {"payload": "\0"},
        {"metadata": "[" * 100_000},
        {"metadata": "NaN"},
        {"expire_at": "0001-01-01T00:00"},
        {"preset": "weekly", "days": ""},
        {"preset": "interval", "every": "-1"},
        {"preset": "hourly", "minute": "1 2"},
        {"preset": "custom", "spec": "* " * 20_000},
    ):
        assert visitor.post("/job/new", **NEW | fields)[0] == 422, list(fields)
    largest = "--" + "\r\n" * (2**20 - 2)
    assert visitor.post("/job/new", **NEW | {"payload": largest})[0] == 200


def test_command_listens_on_loopback_and_stops(start_web):
    web = start_web(env={"RELAY_PG_WEB_TOKEN": " a&b c\n"})
    assert web.address.startswith("http://127.0.0.1:")
    assert web.address.endswith("/?token=a%26b+c")
    visitor = Visitor(web.address).sign_in()
    if sys.platform == "linux":  # This would be taken if the page had every interface.
        socket.create_server(("127.0.0.2", visitor.port)).close()
    web.send_signal(signal.SIGTERM)
    assert web.wait() == 0
    assert len(web.log.splitlines()) == 2


def test_behind_a_proxy(served):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = served(port=port, public_url=" HTTPS://Jobs.example.com:443/ ")
    assert urlsplit(address)[:2] == ("https", "jobs.example.com")
    visitor = Visitor(address, port).sign_in()
    assert "Secure" in visitor.request(visitor.sign_in_path, Cookie="").headers["Set-Cookie"]
    headers = {"Host": "jobs.example.com", "Origin": "https://jobs.example.com"}
    assert visitor.request("/job/new", NEW | {"csrf": visitor.csrf}, **headers).status == 200


def test_command_refuses_to_start_in_one_line(cli, database, empty_database):
    nobody = database.dsn(database.create_role("nobody_special"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for args, env, reason in [
            (["--port", taken.getsockname()[1]], {}, "Choose another --port"),
            (["--host", " "], {}, "--host is empty"),
            (["--public-url", "jobs.example.com/x"], {}, "scheme and a host"),
            (["--public-url", "https://a.test"], {"RELAY_PG_WEB_TOKEN": "abc"}, "too short"),
            ([], {"RELAY_PG_DSN": empty_database.dsn()}, "relay-pg migrate"),
            ([], {"RELAY_PG_DSN": nobody}, "grant_reader"),
        ]:
            done = cli("web", "--port", 0, *args, env=env)
            [line] = done.stderr.splitlines()
            assert (done.returncode, reason in line) == (1, True), line


def test_command_without_the_extra():
    program = "import sys, relay_pg.cli; sys.modules['flask'] = None; relay_pg.cli.main(['web'])"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 1
    assert "relay-pg[web]" in done.stderr


def test_demo_serves_the_page(start_command, tmp_path):
    demo = start_command("demo", env={"RELAY_PG_HOME": tmp_path / "home"})
    try:
        demo.wait_for("Ctrl-C")
        visitor = Visitor(re.search(r"http\S+", demo.log)[0]).sign_in()
        assert "demo-calendar" in visitor.request("/").text
    finally:
        demo.send_signal(signal.SIGTERM)
        assert demo.wait() == 0

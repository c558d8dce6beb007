"""The page, served by the real command or in this process, and a real Chromium to open it."""

import os
import re
import shutil
from contextlib import ExitStack
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect, sync_playwright

from relay_pg.tools.web import serve
from tests.web.steps import Visitor

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def chromium():
    """It ends with each module, because Playwright's event loop would upset asyncio tests."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("Chromium is not on PATH. On Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def start_web(database, start_command):
    """`start_web(*args, env=)` runs `relay-pg web`. The process has the printed `.address`."""

    def start(*args, env=None):
        env = {"RELAY_PG_DSN": database.dsn(), **(env or {})}
        process = start_command("web", "--port", 0, *args, env=env)
        process.wait_for("Ctrl-C")
        process.address = re.search(r"http\S+", process.log)[0]
        return process

    return start


@pytest.fixture
def served(database):
    """`served(dsn=the owner's, **options)` serves the page and returns its address."""
    with ExitStack() as stack:
        yield lambda dsn=None, **options: stack.enter_context(
            serve(dsn or database.dsn(), **options)
        )


@pytest.fixture
def open_page(chromium, served):
    """`open_page(address=, **context)` is a new browser's tab. A script error fails the test."""
    contexts, faults = [], []

    def open_(address=None, **options):
        address = address or served()
        options = {"timezone_id": "Europe/Berlin", "reduced_motion": "reduce", **options}
        base = urljoin(address, Visitor(address).prefix())
        contexts.append(chromium.new_context(base_url=base, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        page.goto(address)
        return page

    yield open_
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def page(open_page):
    return open_page()

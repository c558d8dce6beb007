"""Fixtures for every test. No server starts until a test asks for a database."""

import os
import shutil
import signal

import pytest

from tests.support import waiting
from tests.support.databases import SUPERUSER, Server
from tests.support.processes import Background, run_command

BACKGROUND = pytest.StashKey[list]()


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment(tmp_path_factory):
    """Keep every test away from the developer's own databases."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("PG", "RELAY_PG_")) and name != "RELAY_PG_POSTGRES_VERSION":
                patch.delenv(name)
        patch.setenv("PGHOST", str(tmp_path_factory.mktemp("none")))
        patch.setenv("RELAY_PG_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _interruptible_children():
    """A shell's background job ignores Ctrl-C, and so would the commands that the tests start."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def _shared_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    try:
        yield server.boot()
    finally:
        server.close("immediate")
        shutil.rmtree(server.data, ignore_errors=True)


@pytest.fixture
def server(_shared_server):
    """This process's server. The databases and roles that the test makes are dropped after it."""
    yield _shared_server
    _shared_server.reset()


@pytest.fixture
def database(server):
    """A freshly migrated database."""
    return server.create_database()


@pytest.fixture
def empty_database(server):
    """A database without the schema."""
    return server.create_database(migrated=False)


@pytest.fixture
def db(database):
    """An autocommit connection as the schema's owner."""
    return database.connect()


@pytest.fixture
def admin(database):
    """An autocommit connection as a superuser."""
    return database.connect(SUPERUSER)


@pytest.fixture
def relay(database):
    """A client, as the schema's owner."""
    from relay_pg import Relay

    with Relay(database.dsn()) as client:
        yield client


@pytest.fixture
def psql(database):
    """`psql(script, role=owner, check=True)`."""
    return database.psql


@pytest.fixture
def cli(database):
    """`cli(*args, env=)` runs the real command as the schema's owner."""

    def run(*args, env=None, **kwargs):
        return run_command(*args, env={"RELAY_PG_DSN": database.dsn(), **(env or {})}, **kwargs)

    return run


@pytest.fixture
def start_command(request, tmp_path_factory):
    """`start_command(*args, env=)` starts the real command, which is killed after the test."""
    started = request.node.stash[BACKGROUND] = []
    logs = tmp_path_factory.mktemp("logs")

    def start(*args, **kwargs):
        started.append(Background(args, logs / f"{len(started)}.log", **kwargs))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def start_processor(request, start_command):
    """`start_processor(*args, env=, dsn=, wait=True)` starts `relay-pg run` as role pgrelay."""

    def start(*args, env=None, dsn=None, wait=True, **kwargs):
        dsn = dsn or request.getfixturevalue("database").dsn("pgrelay")
        process = start_command("run", *args, env={"RELAY_PG_DSN": dsn, **(env or {})}, **kwargs)
        if wait:
            process.wait_for("Processor started")
        return process

    return start


@pytest.fixture
def own_cluster(tmp_path_factory):
    """`own_cluster(settings, tcp=False, boot=True)` makes a server to restart or replicate.

    With `boot=False` it has no data yet: fill `.data`, then `.hand_over(.data)` and `.start()`.
    """
    servers = []

    def make(settings=None, *, tcp=False, boot=True):
        servers.append(Server(tmp_path_factory.mktemp("cluster"), settings, tcp=tcp))
        return servers[-1].boot() if boot else servers[-1]

    yield make
    for server in servers:
        server.close_connections()
        server.close("immediate")
        shutil.rmtree(server.data, ignore_errors=True)


@pytest.fixture
def wait_until():
    """`wait_until(condition, description, timeout=30)`; also importable from tests.support."""
    return waiting.wait_until


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for process in item.stash.get(BACKGROUND, []):
            report.sections.append((f"relay-pg, pid {process.pid}", process.log[-20_000:]))
    return report

import shutil

import pytest

from tests.faults.proxy import Proxy
from tests.faults.rig import Rig
from tests.support.databases import Server


@pytest.fixture
def rig(database, start_processor):
    return Rig(database, start_processor).install()


@pytest.fixture(scope="session")
def _fragile_server(tmp_path_factory):
    # With these off, only commits and the WAL writer flush the log.
    settings = {"bgwriter_lru_maxpages": 0, "autovacuum": "off"}
    server = Server(tmp_path_factory.mktemp("fragile"), settings)
    try:
        yield server.boot()
    finally:
        server.close("immediate")
        shutil.rmtree(server.data, ignore_errors=True)


@pytest.fixture
def fragile_rig(_fragile_server, start_processor):
    """A rig on a server that the test may crash or restart."""
    rig = Rig(_fragile_server.create_database(), start_processor).install()
    rig.rows("CHECKPOINT")  # Keeps recovery short.
    yield rig
    _fragile_server.reset()


@pytest.fixture
def make_proxy():
    proxies = []

    def make(database):
        proxies.append(Proxy(database))
        return proxies[-1]

    yield make
    for each in proxies:
        each.close()

import pytest

from tests.faults.proxy import Proxy
from tests.faults.rig import Rig


@pytest.fixture
def rig(database, start_processor):
    return Rig(database, start_processor).install()


@pytest.fixture
def own_rig(own_cluster, start_processor):
    """`own_rig(**settings)` is a rig on a server that the test may crash."""

    def make(**settings):
        return Rig(own_cluster(settings).create_database(), start_processor).install()

    return make


@pytest.fixture
def make_proxy():
    proxies = []

    def make(database):
        proxies.append(Proxy(database))
        return proxies[-1]

    yield make
    for each in proxies:
        each.close()

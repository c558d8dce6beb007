"""`relay-pg demo`, on each kind of machine."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from relay_pg.tools.embedded_cluster import Cluster
from tests.support import wait_until
from tests.support.processes import COMMAND, environment

JOBS = {"demo-cron", "demo-seconds", "demo-interval", "demo-calendar"}

# The demo as `nobody`. A user namespace, because Python itself may be in root's home.
AS_NOBODY = ["unshare", "--user", "--map-user=65534", "--map-group=65534"]

WITHOUT_POSTGRES = """
import os
from relay_pg.cli import main
from relay_pg.tools import embedded_binaries
embedded_binaries.PACKAGE_DIRECTORIES.clear()
os.environ["PATH"] = ""
main()
"""


@pytest.fixture
def home(tmp_path):
    yield tmp_path / "home"
    if (tmp_path / "home/data").exists():
        Cluster(tmp_path / "home").close("immediate")
        shutil.rmtree(tmp_path / "home")


def succeeded(output):
    return set(re.findall(r"(?m)^[\d:]{8}  (\S+) +ok ", output))


def run_demo(command, home, seconds=4):
    done = subprocess.run(
        [*command, "demo", "--seconds", str(seconds)],
        env=environment({"RELAY_PG_HOME": home}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert not (home / "data/postmaster.pid").exists()
    return done.stdout


def test_demo_shows_runs_and_its_advice_works(home, start_command):
    demo = start_command("demo", env={"RELAY_PG_HOME": home, "RELAY_PG_DSN": "never read"})
    demo.wait_for("Ctrl-C")
    wait_until(lambda: succeeded(demo.log) == JOBS, "a run of each job")

    advice = re.findall(r"(?m)^  (.* --embedded.*)$", demo.log)
    printed = [subprocess.check_output(line, shell=True, text=True) for line in advice]
    assert "hello" in printed[1]
    assert all(name in printed[2] for name in JOBS)
    wait_until(lambda: "hello" in succeeded(demo.log), "the user's own job to run")

    demo.send_signal(signal.SIGTERM)
    assert demo.wait() == 0
    assert not Cluster(home).is_running()
    left = subprocess.check_output(advice[1], shell=True, text=True).splitlines()[1:]
    assert [line.split()[0] for line in left] == ["hello"]


def test_demo_as_an_ordinary_user(home, tmp_path, monkeypatch):
    if os.geteuid() != 0:
        pytest.skip("The other tests already run as an ordinary user.")
    if not shutil.which("unshare") or subprocess.call([*AS_NOBODY, "true"]):
        pytest.skip("This machine has no user namespaces.")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    output = run_demo([*AS_NOBODY, *COMMAND], home)
    shutil.rmtree(home)  # Outside the namespace the files are root's.
    assert succeeded(output) >= JOBS - {"demo-seconds"}


def test_demo_on_a_machine_without_postgresql(home, monkeypatch):
    monkeypatch.delenv("RELAY_PG_POSTGRES_VERSION", raising=False)
    output = run_demo([sys.executable, "-c", WITHOUT_POSTGRES], home)
    assert "PostgreSQL 18 is up" in output
    assert succeeded(output) >= JOBS - {"demo-seconds"}

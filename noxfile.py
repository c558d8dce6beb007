"""The project's checks. `nox` runs the tests and the linters; `nox --list` shows the rest."""

import re
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.sessions = ["tests", "lint"]

ROOT = Path(__file__).parent.resolve()
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
EXTRAS = ",".join(PROJECT["project"]["optional-dependencies"])


def install(session: nox.Session, *groups: str) -> None:
    """Install the checkout with every extra, and these dependency groups."""
    session.install("-e", f".[{EXTRAS}]", *nox.project.dependency_groups(PROJECT, *groups))


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, which start their own PostgreSQL. Arguments after -- go to pytest."""
    install(session, "test")
    session.run("pytest", "--numprocesses=auto", "--maxprocesses=8", *session.posargs)


@nox.session
@nox.parametrize("version", ["14", "18"], ids=["14", "18"])
def postgres(session: nox.Session, version: str) -> None:
    """Run the tests on the oldest or the newest PostgreSQL, fetching it if need be."""
    session.env["RELAY_PG_POSTGRES_VERSION"] = version
    tests(session)


@nox.session
def coverage(session: nox.Session) -> None:
    """Require that the examples alone, without the property tests, take each library branch."""
    install(session, "test")
    examples = ("calendar_modes", "describe", "edges", "parsing", "reported_faults")
    files = [f"tests/schedule/test_{name}.py" for name in examples]
    pytest = ["pytest", "-m", "not hypothesis", "-k", "not iterating_for_years", *files]
    session.run("coverage", "run", "--branch", "--source=relay_schedule", "-m", *pytest)
    session.run("coverage", "report", "--show-missing", "--fail-under=100")


@nox.session
def properties(session: nox.Session) -> None:
    """Run the library's property tests on 30 times as many examples, and on new ones."""
    install(session, "test")
    files = ["tests/schedule", "tests/database/test_spec_parity.py"]
    command = ["pytest", "--numprocesses=auto", "--timeout=0", *files, *session.posargs]
    session.run(*command, env={"PROPERTY_EFFORT": "30"})


@nox.session(name="benchmark-library")
def benchmark_library(session: nox.Session) -> None:
    """Time relay_schedule beside other recurrence libraries."""
    install(session, "library-peers")
    session.run("python", "-m", "tests.benchmarks.library", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff and mypy."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("mypy", "tests/client/test_typing.py")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into site/. Any warning fails it. The tests run its examples."""
    install(session, "docs")
    session.run("mkdocs", "build", "--strict")


@nox.session(python=["3.11", "3.13"])
def package(session: nox.Session) -> None:
    """Install the wheel, the sdist and the git URL outside the checkout, and run each demo."""
    session.install("uv")
    with tempfile.TemporaryDirectory() as scratch, session.chdir(scratch):
        session.run("uv", "build", "--quiet", "--out-dir", "dist", str(ROOT))
        sources = {
            "wheel": next(Path(scratch).glob("dist/*.whl")).as_uri(),
            "sdist": next(Path(scratch).glob("dist/*.tar.gz")).as_uri(),
            "git": f"git+{ROOT.as_uri()}",
        }
        for name, url in sources.items():
            venv = Path(scratch, name)
            session.run("uv", "venv", "--quiet", "--python", f"{session.bin}/python", str(venv))
            requirement = f"relay-pg[embedded,web] @ {url}"
            session.run("uv", "pip", "install", "--quiet", "--python", str(venv), requirement)
            demo = [str(venv / "bin/relay-pg"), "demo", "--seconds", "5"]
            env = {"RELAY_PG_HOME": str(venv / "home")}
            output = str(session.run(*demo, env=env, external=True, silent=True))
            if len(set(re.findall(r"(demo-\w+) +ok ", output))) != 4:
                session.error(f"From the {name}, not every job of the demo ran:\n{output}")


@nox.session
def soak(session: nox.Session) -> None:
    """Run four Processors under random faults. After --: --minutes (10 by default), --seed."""
    install(session, "test")
    session.run("python", "-m", "tests.faults.soak", *session.posargs)


@nox.session
def benchmark(session: nox.Session) -> None:
    """Measure the Processor beside its peers. Arguments after -- go to compare.py."""
    install(session, "schedulers")
    node = Path(session.create_tmp()).resolve()
    session.run("npm", "install", "--silent", f"--prefix={node}", "graphile-worker", external=True)
    compare = "tests/benchmarks/schedulers/compare.py"
    session.run("python", compare, *session.posargs, env={"NODE_PATH": str(node / "node_modules")})

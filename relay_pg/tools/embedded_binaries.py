"""Find PostgreSQL's programs on this machine, or fetch conda-forge's build."""

import asyncio
import fcntl
import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from relay_pg.errors import InvalidInputError, RelayError, one_line

OLDEST = 14
FETCHED_BY_DEFAULT = 18

# Where packages put servers that are not on PATH, relative to /.
PACKAGE_DIRECTORIES = [
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql@*/bin",
    "usr/local/opt/postgresql@*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
]


def find_bindir(major: int | None = None) -> Path:
    """The directory of `postgres`, `initdb` and `psql`.

    The version is `major`, else `RELAY_PG_POSTGRES_VERSION`, else the machine's newest.
    """
    major = major or _requested_major()
    installed = _installed()
    major = major or max(installed, default=FETCHED_BY_DEFAULT)
    return installed.get(major) or _fetch(major)


def as_server_user(uid: int | None = None) -> dict[str, Any]:
    """Arguments for `subprocess` that run a server's program, which refuses to be root.

    Root's servers run as `uid`, else as `postgres`, else as `nobody`. They do not inherit
    the environment, which may hold secrets and PG* settings meant for another server.
    """
    env = {name: os.environ[name] for name in ("PATH", "TZ") if name in os.environ}
    if os.geteuid() != 0:
        return {"cwd": "/", "env": env}
    try:
        user = pwd.getpwuid(uid) if uid else pwd.getpwnam("postgres")
    except KeyError:
        user = pwd.getpwnam("nobody")
    return {"cwd": "/", "env": env, "user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes out of the block."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _requested_major() -> int | None:
    text = os.environ.get("RELAY_PG_POSTGRES_VERSION", "").strip()
    if not text:
        return None
    if text.isdecimal() and int(text) >= OLDEST:
        return int(text)
    raise InvalidInputError(
        f"RELAY_PG_POSTGRES_VERSION: {text!r} is not a supported major version. "
        f"Use {OLDEST} or newer, such as {FETCHED_BY_DEFAULT}."
    )


def _installed() -> dict[int, Path]:
    """The machine's servers that the server's user can run, by major version."""
    directories = [path for pattern in PACKAGE_DIRECTORIES for path in Path("/").glob(pattern)]
    if on_path := shutil.which("initdb"):
        directories.append(Path(on_path).resolve().parent)
    found = {}
    for bindir in directories:
        if (bindir / "initdb").exists() and (bindir / "psql").exists():
            with suppress(OSError, subprocess.CalledProcessError):
                banner = subprocess.check_output(
                    [bindir / "postgres", "--version"], text=True, **as_server_user()
                )
                if (number := re.search(r"\d+", banner)) and int(number[0]) >= OLDEST:
                    found[int(number[0])] = bindir
    return found


def cache_directory() -> Path:
    """Where fetched builds are kept. The server's user cannot enter root's home."""
    is_root = os.geteuid() == 0
    return Path("/var/cache/relay-pg") if is_root else platformdirs.user_cache_path("relay-pg")


def _fetch(major: int) -> Path:
    cache = cache_directory()
    prefix = cache / f"postgresql-{major}"
    complete = prefix / ".complete"
    if not complete.exists():
        umask = os.umask(0o022)
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with locked(cache / "fetch.lock"):
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)
                    asyncio.run(_install(major, prefix, cache / "packages"))
                    complete.touch()
        finally:
            os.umask(umask)
    return prefix / "bin"


async def _install(major: int, prefix: Path, packages: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise RelayError(
            f"PostgreSQL {major} is not on this machine. Install it, or install relay-pg "
            "with its `embedded` extra, which fetches it."
        ) from None
    print(f"Fetching PostgreSQL {major} from conda-forge into {prefix}", file=sys.stderr)
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [f"postgresql {major}.*"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=packages, show_progress=False)
    except Exception as error:  # rattler's errors share no narrower base.
        cause = one_line(str(error)).rstrip(".")
        raise RelayError(
            f"Cannot fetch PostgreSQL {major} from conda-forge: {cause}. "
            "Check the version and the network, or install PostgreSQL."
        ) from error

"""Find PostgreSQL's client programs, and run them so that they cannot outlive this process."""

import collections
import os
import re
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

import attrs
from psycopg.conninfo import make_conninfo

from relay_pg.connection import parse_dsn
from relay_pg.errors import InvalidInputError, RelayError
from relay_pg.tools.embedded_binaries import PACKAGE_DIRECTORIES, cache_directory

_BINDIR = "RELAY_PG_BACKUP_BINDIR"
_OTHER_SECRETS = ("sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")
_GRACE_SECONDS = 3

# Leads the program's process group, and reads a pipe that closes only when this process dies.
# TERM comes first, since it makes pg_dump and pg_restore cancel their queries on the server.
_GUARD = f"trap '' TERM; read _; kill -TERM 0; sleep {_GRACE_SECONDS}; kill -KILL 0"


@attrs.frozen
class Programs:
    """A directory that holds `pg_dump`, `pg_restore` and `psql` of one major version."""

    directory: Path
    version: int


def find_programs(version: int, needed_for: str) -> Programs:
    """The oldest programs that are at least `version`.

    Older ones cannot do the work, and newer ones write SQL that this version may not read.
    """
    found = [each for each in map(_programs_in, _directories()) if each]
    if able := [each for each in found if each.version >= version]:
        return min(able, key=lambda each: each.version)
    if newest := max(found, key=lambda each: each.version, default=None):
        cause = f"pg_dump {newest.version} in {newest.directory} is too old for {needed_for}"
    else:
        cause = f"pg_dump and pg_restore were not found, and are needed for {needed_for}"
    raise RelayError(
        f"{cause}. Install the client programs of PostgreSQL {version}, "
        f"or set {_BINDIR} to their directory."
    )


def _directories() -> list[Path]:
    if chosen := os.environ.get(_BINDIR, "").strip():
        return [Path(chosen).expanduser().absolute()]
    # Debian's wrapper on PATH picks a version by rules of its own. The real ones come next.
    on_path = [
        path
        for path in map(Path, os.get_exec_path())
        if path.is_absolute() and (path / "pg_dump").resolve().name != "pg_wrapper"
    ]
    packaged = [path for pattern in PACKAGE_DIRECTORIES for path in Path("/").glob(pattern)]
    fetched = [mark.with_name("bin") for mark in cache_directory().glob("postgresql-*/.complete")]
    return list(dict.fromkeys([*on_path, *packaged, *fetched]))


def _programs_in(directory: Path) -> Programs | None:
    with suppress(OSError, subprocess.SubprocessError):
        if (directory / "pg_restore").exists():
            banner = subprocess.check_output(
                [directory / "pg_dump", "--version"],
                stderr=subprocess.DEVNULL,
                env=_environment(),
                timeout=60,
            )
            if number := re.search(rb"\d+", banner):
                return Programs(directory, int(number[0]))
    return None


@attrs.frozen
class Login:
    """A DSN in two parts: what may stand on a command line, and the password."""

    conninfo: str
    password: str | None = attrs.field(repr=False)

    @classmethod
    def from_dsn(cls, dsn: str) -> "Login":
        """Split `dsn`. A secret that libpq cannot take from the environment is refused."""
        parameters = parse_dsn(dsn)
        password = parameters.pop("password", None)
        for name in parameters.keys() & _OTHER_SECRETS:
            raise InvalidInputError(
                f"{name} would show on a command line. "
                "Put it in a connection service file, and use service=NAME in the DSN."
            )
        return cls(make_conninfo(**parameters), password)


def _environment() -> dict[str, str]:
    """Without our other secrets, and without what would change a dump or translate a message."""
    unwanted = ("RELAY_PG_", "PGCLIENTENCODING", "PG_COLOR", "LC_ALL", "LANGUAGE")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    return {"PGCONNECT_TIMEOUT": "10", **kept, "LC_MESSAGES": "C"}


class Child:
    """A running program. `stdin` is its input, and `messages` the last that it complained of."""

    def __init__(
        self, name: str, process: "subprocess.Popen[bytes]", is_progress: Callable[[str], bool]
    ) -> None:
        self._name, self._process = name, process
        self._lines: collections.deque[str] = collections.deque(maxlen=12)
        self.stdin = cast(IO[bytes], process.stdin)
        # A pipe, not a file: the complaint may be that the disk is full.
        self._reader = threading.Thread(target=self._read, args=[is_progress], daemon=True)
        self._reader.start()

    @property
    def messages(self) -> str:
        return "\n".join(self._lines)

    def wait(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Wait for success. `meanwhile` is called often, and may raise to give up."""
        with suppress(BrokenPipeError):
            self.stdin.close()
        while self._reader.is_alive() and self._process.poll() is None:
            meanwhile()
            self._reader.join(0.1)
        code = self._process.wait()
        self._reader.join(_GRACE_SECONDS)  # Its workers hold the pipe too, if it was killed.
        if code < 0:
            raise RelayError(f"{self._name} was killed: {signal.strsignal(-code)}.")
        if code:
            raise RelayError(self.messages or f"{self._name} failed with exit status {code}.")

    def _read(self, is_progress: Callable[[str], bool]) -> None:
        with cast(IO[bytes], self._process.stderr) as stream:
            for raw in stream:
                line = raw.decode(errors="replace").rstrip()[:500]
                if line and not is_progress(line):
                    self._lines.append(line)


@contextmanager
def started(
    programs: Programs,
    name: str,
    arguments: Sequence[str | Path],
    login: Login | None = None,
    is_progress: Callable[[str], bool] = lambda line: False,
) -> Iterator[Child]:
    """Run a program. It and its workers end with the block, or with this process.

    In its own process group it is also spared the Ctrl-C that asks a Processor to drain.
    """
    command, env = [programs.directory / name, *arguments], _environment()
    if login:
        command += ["--no-password", f"--dbname={login.conninfo}"]
        if login.password is not None:
            env["PGPASSWORD"] = login.password
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD],
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        env={"PATH": os.environ.get("PATH", os.defpath)},
        process_group=0,
    ) as guard:
        process = None
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=quiet,
                stderr=subprocess.PIPE,
                env=env,
                umask=0o077,
                process_group=guard.pid,
            )
            yield Child(name, process, is_progress)
        finally:
            _end(guard.pid, process)


def _end(group: int, process: "subprocess.Popen[bytes] | None") -> None:
    """The guard is not yet waited for, so `group` cannot have become somebody else's."""
    if process and process.poll() is None:
        os.killpg(group, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
    with suppress(ProcessLookupError, PermissionError):  # macOS, if only zombies are left.
        os.killpg(group, signal.SIGKILL)
    if process:
        process.wait()
        with suppress(BrokenPipeError):
            cast(IO[bytes], process.stdin).close()

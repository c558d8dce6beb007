"""One PostgreSQL server in a directory of its own, reached through a private socket."""

import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from psycopg.conninfo import make_conninfo

from relay_pg.errors import RelayError, one_line
from relay_pg.tools.embedded_binaries import as_server_user, find_bindir

SUPERUSER = "postgres"

StopMode = Literal["fast", "immediate"]
_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_PATIENCE_SECONDS = 120

# Lines of postmaster.pid.
_PID, _PORT, _SOCKET_DIRECTORY, _STATUS = 0, 3, 4, 7


class Cluster:
    """A server whose data is in `directory/data` and whose log is `directory/postgres.log`.

    Logins need no password, so only the server's user and root can enter the socket's directory.
    `tcp=True` also opens a loopback port to every local user, which suits only tests.
    """

    def __init__(
        self, directory: Path, settings: Mapping[str, object] | None = None, *, tcp: bool = False
    ) -> None:
        self.data = directory.resolve() / "data"
        self.log = directory.resolve() / "postgres.log"
        self.settings = dict(settings or {})
        self.tcp = tcp
        self.port = _free_port() if tcp else 5432
        version = self.data / "PG_VERSION"
        self.bindir = find_bindir(int(version.read_text()) if version.exists() else None)
        self._user = as_server_user(self.data.stat().st_uid if version.exists() else None)
        self._sockets: Path | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def init(self, *, sync: bool = True) -> None:
        """Create the data directory, unless it is there. An interrupted attempt leaves none."""
        if self.data.exists():
            return
        draft = self.data.with_name("data.new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700, parents=True)
        self.hand_over(draft)
        locale = "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8"
        options = ["-U", SUPERUSER, "--auth=trust", "--encoding=UTF8", f"--locale={locale}"]
        if self._spawn("initdb", draft, options + ([] if sync else ["--no-sync"])).wait():
            raise self._failure("could not be created")
        draft.rename(self.data)

    def start(self, **settings: object) -> bool:
        """Wait until the server takes connections. Returns False if it was already running.

        `settings` are added to those of earlier starts.
        """
        self.settings |= settings
        launching = not self.is_running()
        if launching:
            self._launch()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (self._pid_file(_STATUS) in ("ready", "standby") and self.is_running()):
            exited = launching and self._process and self._process.poll() is not None
            if exited or time.monotonic() > deadline:
                raise self._failure("did not start")
            time.sleep(0.01)
        self._sockets = Path(self._pid_file(_SOCKET_DIRECTORY))
        self.port = int(self._pid_file(_PORT))
        return launching

    def stop(self, mode: StopMode = "fast") -> None:
        """Stop the server, if it is running. After `immediate`, it starts as after a crash."""
        if self.is_running():
            os.kill(self.pid, _SIGNALS[mode])
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while self._pid_file(_PID):
                if time.monotonic() > deadline:
                    raise self._failure("did not stop")
                time.sleep(0.01)
        if self._process:
            self._process.send_signal(_SIGNALS[mode])  # It may have been too young to listen.
            self._process.wait()

    def restart(self, mode: StopMode = "fast", **settings: object) -> None:
        """Stop and start the server. Its DSNs stay the same."""
        self.stop(mode)
        self.start(**settings)

    def close(self, mode: StopMode = "fast") -> None:
        """Stop the server and give up its socket directory. The data stays."""
        self.stop(mode)
        if self._sockets:
            shutil.rmtree(self._sockets, ignore_errors=True)
            self._sockets = None

    def is_running(self) -> bool:
        """Ask the socket, since after a reboot the recorded pid may be another program's."""
        path = Path(self._pid_file(_SOCKET_DIRECTORY), f".s.PGSQL.{self._pid_file(_PORT)}")
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            # Once /tmp has been emptied, any user can take the directory's name.
            if path.parent.lstat().st_uid == self.data.stat().st_uid:
                probe.connect(str(path))
                return True
        return False

    @property
    def pid(self) -> int:
        """The postmaster's process id."""
        return int(self._pid_file(_PID))

    @property
    def host(self) -> str:
        """The directory of the socket, once the server has started."""
        if self._sockets is None:
            raise RelayError("The server has no address yet. Call start() first.")
        return str(self._sockets)

    def dsn(self, role: str = SUPERUSER, dbname: str = "postgres", *, tcp: bool = False) -> str:
        """How `role` reaches `dbname`."""
        host = "127.0.0.1" if tcp else self.host
        # The empty hostaddr keeps PGHOSTADDR from sending the connection elsewhere.
        return make_conninfo(host=host, hostaddr="", port=self.port, user=role, dbname=dbname)

    def hand_over(self, directory: Path) -> None:
        """Give `directory` and what is in it to the server's user."""
        if "user" in self._user:
            for path in [*directory.rglob("*"), directory]:
                os.chown(path, self._user["user"], self._user["group"], follow_symlinks=False)

    def _launch(self) -> None:
        if self._sockets is None:
            # A socket's path holds about 100 bytes, which the data's or TMPDIR may exceed.
            self._sockets = Path(tempfile.mkdtemp(prefix="relay-pg-", dir="/tmp"))
            self.hand_over(self._sockets)
        settings = {
            "listen_addresses": "127.0.0.1" if self.tcp else "",
            "port": self.port,
            "unix_socket_directories": self._sockets,
            **self.settings,
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        self._process = self._spawn("postgres", self.data, options)

    def _spawn(self, program: str, data: Path, options: list[str]) -> subprocess.Popen[bytes]:
        descriptor = os.open(data, os.O_RDONLY)
        try:
            with self.log.open("ab") as log:
                return subprocess.Popen(
                    [self.bindir / program, "-D", self._reachable(data, descriptor), *options],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[descriptor],
                    start_new_session=True,  # Ctrl-C is for the command, which then stops us.
                    **self._user,
                )
        finally:
            os.close(descriptor)

    def _reachable(self, data: Path, descriptor: int) -> str:
        """A path to `data` for the server's user, who may be shut out of root's directories."""
        if "user" not in self._user or all(p.stat().st_mode & stat.S_IXOTH for p in data.parents):
            return str(data)
        if sys.platform != "linux":
            raise RelayError(
                f"PostgreSQL does not run as root, and no other user can enter {data.parent}. "
                "Run this command as an ordinary user."
            )
        return f"/proc/self/fd/{descriptor}"

    def _pid_file(self, line: int) -> str:
        try:
            return (self.data / "postmaster.pid").read_text().splitlines()[line].strip()
        except (FileNotFoundError, IndexError):
            return ""

    def _failure(self, what: str) -> RelayError:
        last_lines = self.log.read_text(errors="replace").strip().splitlines()[-3:]
        cause = one_line("\n".join(last_lines))
        return RelayError(f"The private PostgreSQL server {what}: {cause} (see {self.log})")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])

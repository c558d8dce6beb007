"""The real `relay-pg` command, in the foreground or the background."""

import os
import signal
import subprocess
import sys

from tests.support.waiting import wait_until

COMMAND = [sys.executable, "-m", "relay_pg"]


def environment(overrides=None):
    """This process's environment with `overrides`, in which None unsets a variable."""
    merged = os.environ | (overrides or {})
    return {name: str(value) for name, value in merged.items() if value is not None}


def run_command(*args, env=None, **kwargs):
    """Run `relay-pg` to its end. The result has `.returncode`, `.stdout` and `.stderr`."""
    return subprocess.run(
        [*COMMAND, *map(str, args)],
        env=environment(env),
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        **kwargs,
    )


class Background(subprocess.Popen):
    """`relay-pg` running beside the test, with stdout and stderr in `.log`."""

    def __init__(self, args, log_path, env=None, **kwargs):
        self.log_path = log_path
        with log_path.open("wb") as log:
            super().__init__(
                [*COMMAND, *map(str, args)],
                env=environment(env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **kwargs,
            )

    @property
    def log(self):
        return self.log_path.read_text(encoding="utf-8", errors="replace")

    def wait(self, timeout=60):
        return super().wait(timeout)

    def freeze(self):
        """SIGSTOP it, and wait: on a busy machine its threads run on for many milliseconds."""
        self.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def wait_for(self, text):
        """Wait until the process has printed `text`."""
        wait_until(lambda: self.poll() is not None or text in self.log, repr(text), timeout=60)
        assert text in self.log, f"relay-pg exited with {self.returncode}:\n{self.log}"

"""Follows a page of the manual from top to bottom, as a user with a terminal and psql would.

| Block | What is done with it |
|---|---|
| Any with `title="name"` | Saved as that file. Python files are imported at the end |
| `python`, `sql` | Executed |
| `sh` | Each command must succeed |
| `console` | The same for each `$ command`, which must print the lines below it, if any |
| `text title="Output"` | Compared with what the block before it printed |
"""

import io
import os
import re
import socket
import subprocess
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

import pytest
from sybil import Sybil
from sybil.evaluators.python import PythonEvaluator
from sybil.parsers.markdown.lexers import RawFencedCodeBlockLexer

from tests.support import wait_until

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
BACKUPS = "/var/backups/relay-pg"

# The only commands that are not run, by how they start.
NOT_RUN = {
    "python3 -m venv .venv && ": "It installs the package. CI and `nox -s package` do that.",
    ". .venv/bin/activate": "The tests' own environment is on PATH.",
    "nox ": "It runs the project's checks, these among them.",
    "sudo install ": "It installs the systemd unit, which test_deploying.py verifies and starts.",
    "sudo systemctl ": "The same.",
    "docker ": "It needs a Docker daemon. test_deploying.py runs the image's commands.",
}

# Commands that keep a terminal to themselves, and what each prints once it is ready.
SERVERS = {r"relay-pg run(?!-|s)": "Processor started", r"relay-pg web": "Ctrl-C stops it"}

# Examples that change nothing, so they can be repeated until a Processor has done its part.
READS = r"relay-pg (history|jobs|runs|status|backup list)\b|SELECT (?!pgrelay)[^;]*;\s*$"

# What differs from one run to the next.
VARYING = {
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:\d\d)?)": "<time>",
    r"\b\d+ ms\b|\b\d+\.\d s\b": "<duration>",
    r"\b[\d.]+ (bytes|[kKMG]?B)\b": "<size>",
    r"-\d{8}T\d{6}Z-\d+-\w{6}": "-<stamp>",
    r"(?<=\.dump on )\S+": "<host>",
    r"(?m)(?<=job )\d+|(?<=run )\d+|(?<=\(id )\d+|(?<=^Run:) +\d+|^\d+(?= +<time>)": "<id>",
    # The progress of a backup or a restore.
    r"(?m)^(Waiting for a Processor|Starting|Dumping|Reading back|Checking the|Restoring).*": "",
    r"-{3,}": "---",
}

_FENCE = re.compile(r'(?P<language>\w*)(?: title="(?P<title>[^"]+)")?(?P<rest>.*)\n')
_COMMAND = re.compile(r"(?m)^\S.*<<'(\w+)'\n(?s:.*?)^\1$|^\S(?:.*\\\n)*.*")
_DISGUISED = re.compile(r"(?m)^(\$ |relay-pg |(SELECT|CREATE|GRANT|ALTER) |(from \S+ )?import )")


def parse(path, evaluate=None):
    """The page's fenced blocks, as Sybil examples."""

    def blocks(document):
        for region in RawFencedCodeBlockLexer(_FENCE)(document):
            region.parsed, region.evaluator = region.lexemes["source"], evaluate
            yield region

    return Sybil([blocks]).parse(path)


def files(path):
    """The blocks that the page gives a file name, in their last version."""
    return {example.region.lexemes["title"]: example.parsed for example in parse(path)}


def masked(text):
    """`text` without what varies, and without the padding that depends on it."""
    for pattern, mask in VARYING.items():
        text = re.sub(pattern, mask, text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


class Reader:
    """One reader, in an empty directory, with a database named `app`."""

    def __init__(self, directory, monkeypatch):
        self.directory = directory
        self.patch = monkeypatch
        self.psql = ["psql"]
        self.before_imports = ""
        self.expected_failures = set()
        # What the manual names, and what stands in for it here.
        self.stand_ins = {"9464": free_port(), BACKUPS: str(directory / "backups")}
        self.blocks = []
        self.servers = []
        self._scripts = []
        self._last = None

    def use(self, database, role):
        self.database = database
        cluster = database.cluster
        path = [Path(sys.executable).parent, cluster.bindir, os.environ["PATH"]]
        for name, value in {
            "PATH": os.pathsep.join(map(str, path)),
            "PGHOST": cluster.host,
            "PGPORT": cluster.port,
            "PGUSER": role,
            "PGDATABASE": database.name,
            "RELAY_PG_DSN": database.dsn(role),
            "RELAY_PG_HOME": self.directory / "home",
            "no_proxy": "127.0.0.1",
        }.items():
            self.patch.setenv(name, str(value))

    def write(self, name, text):
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(text, encoding="utf-8")

    def follow(self, path):
        for example in parse(path, self._evaluate):
            example.evaluate()
        if self._scripts:
            imports = "".join(f"\nrunpy.run_path({name!r})" for name in self._scripts)
            self.python("-c", f"import runpy\n{self.before_imports}{imports}")

    def python(self, *arguments):
        return self._run([sys.executable, *arguments])

    def stop_servers(self):
        """Stop what the page left running, and return the exit statuses."""
        for server in self.servers:
            server.terminate()
        try:
            return [server.wait(60) for server in self.servers]
        finally:
            for server in self.servers:
                server.kill()

    def _evaluate(self, example):
        language, title, rest = map(example.region.lexemes.get, ("language", "title", "rest"))
        source = example.parsed
        self.blocks.append((language, source))
        assert not rest, f"Line {example.line}: unknown options {rest!r}."
        if (language, title) == ("text", "Output"):
            self._compare(*self._last, source)
        elif title:
            self.write(title, source)
            self._scripts += [title] if language == "python" else []
        elif language == "python":
            with redirect_stdout(io.StringIO()) as printed:
                PythonEvaluator()(example)
            self._last = (source, printed.getvalue(), None)
        elif language == "sql":
            self._last = (source, self._sql(source), self._sql)
        elif language == "sh":
            self._terminal([(match[0], "") for match in _COMMAND.finditer(source)])
        elif language == "console":
            assert source.startswith("$ "), f"Line {example.line}: this block has no prompt."
            self._terminal(re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", source))
        else:
            assert language == "text", f"Line {example.line}: nothing runs {language!r} blocks."
            assert not _DISGUISED.search(source), f"Line {example.line}: an example as text."

    def _sql(self, source):
        return self._run([*self.psql, "-X", "-v", "ON_ERROR_STOP=1"], input=source)

    def _terminal(self, commands):
        """A block that starts a server has a terminal of its own, which keeps what it exports."""
        servers = len(self.servers)
        exported = {}
        for command, shown in commands:
            if command.startswith(tuple(NOT_RUN)):
                continue
            env = os.environ | exported
            if command.startswith("export "):
                listing = self._shell(f"{command}\nenv -0", env).split("\0")[:-1]
                pairs = (entry.split("=", 1) for entry in listing)
                exported |= {name: value for name, value in pairs if env.get(name) != value}
            elif ready := [text for start, text in SERVERS.items() if re.search(start, command)]:
                assert not shown, "The output of a server is not checked, so do not show it."
                self._serve(command, env, *ready)
            else:

                def run(command, env=env, fails="Error: " in shown):
                    return self._shell(command, env, fails)

                self._last = (command, run(command), run)
                if shown:
                    self._compare(*self._last, shown)
        if len(self.servers) == servers:
            for name, value in exported.items():
                self.patch.setenv(name, value)

    def _local(self, command):
        """Without a host, a DSN means the test's server. Nothing reaches any other."""
        command = re.sub(r"(postgresql://[^@\s]+@)[^/\s]+", r"\1", command)
        command = re.sub(r"\bhost=[\w.]+ ", "", command)
        command = command.replace("relay-pg web", "relay-pg web --port 0")
        for name, stand_in in self.stand_ins.items():
            if name in command:
                command = command.replace(name, stand_in() if callable(stand_in) else stand_in)
        return command

    def _shell(self, command, env, fails=False):
        return self._run(["bash", "-c", self._local(command)], env=env, fails=fails)

    def _run(self, arguments, fails=False, **options):
        done = subprocess.run(
            arguments,
            **({"input": ""} | options),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=120,
        )
        assert bool(done.returncode) == fails, f"{arguments[-1]}\n{done.stdout}"
        return done.stdout

    def _serve(self, command, env, ready):
        log = self.directory / f"server-{len(self.servers)}.log"
        with log.open("wb") as output:
            server = subprocess.Popen(
                ["bash", "-c", f"exec env {self._local(command)}"],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.servers.append(server)
        wait_until(lambda: server.poll() is not None or ready in log.read_text(), ready, timeout=90)
        assert server.poll() is None, f"{command}\n{log.read_text()}"

    def _compare(self, source, printed, again, shown):
        if re.match("relay-pg next .*--after", source):  # It reads no clock, so nothing varies.
            assert printed == shown
            return
        outputs = [printed]
        shown = shown.replace(BACKUPS, self.stand_ins[BACKUPS])

        def settled():
            if masked(outputs[-1]) == masked(shown):
                return True
            outputs.append(again(source))
            return False

        if again and re.match(READS, source):
            with suppress(pytest.fail.Exception):
                wait_until(settled, "the output shown")
        assert masked(outputs[-1]) == masked(shown), f"{source}\nprinted:\n{outputs[-1]}"

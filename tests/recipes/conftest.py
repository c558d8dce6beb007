import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.processes import environment
from tests.tools.commands import invoke

HOW_TO = Path(__file__).parents[2] / "docs/how-to"
FENCE = re.compile(r'^( *)```(\w+)(?: title="(.+?)")?\n(.*?)^\1```', re.MULTILINE | re.DOTALL)


class Page:
    """A page of the docs, followed in a directory of its own. A block with a title is a file."""

    def __init__(self, name, directory):
        self.directory = directory
        self.text = (HOW_TO / f"{name}.md").read_text(encoding="utf-8")
        self.blocks = [
            (kind, title, textwrap.dedent(body))
            for _, kind, title, body in FENCE.findall(self.text)
        ]
        self.files = {title: body for _, title, body in self.blocks if title}

    def write(self, name, text):
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(textwrap.dedent(text), encoding="utf-8")

    def follow(self, database, role="schema_owner"):
        """Write the files and run the SQL and the commands, in order, and then the Python."""
        for kind, title, body in self.blocks:
            if title:
                self.write(title, body)
            elif kind == "sql":
                database.psql(body, role)
            elif kind == "console":
                for command, shown in re.findall(r"(?m)^\$ relay-pg (.*)\n((?:[^$].*\n)*)", body):
                    printed = invoke(*shlex.split(command), "--dsn", database.dsn(role)).stdout
                    assert printed == shown or not shown
        if code := [body for kind, title, body in self.blocks if kind == "python" and not title]:
            self.python("-c", "\n".join(code), RELAY_PG_DSN=database.dsn(role))

    def python(self, *args, **env):
        done = subprocess.run(
            [sys.executable, *args], env=environment(env), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: Page(name, tmp_path)

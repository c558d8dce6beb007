"""Which package may import which."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import relay_pg

ROOT = Path(relay_pg.__file__).parent.parent


def imports(path):
    """Every name that a file imports, also inside functions."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_core_imports_no_channel_tool_or_command():
    outer = tuple(f"relay_pg.{name}." for name in ("channels", "tools", "cli", "__main__"))
    core = [
        path
        for path in ROOT.glob("relay_pg/**/*.py")
        if not ".".join(path.relative_to(ROOT).parts).startswith(outer)
    ]
    assert ROOT / "relay_pg/client.py" in core
    for path in core:
        assert [name for name in imports(path) if f"{name}.".startswith(outer)] == [], path


def test_library_runs_with_only_attrs_and_tzdata(tmp_path):
    allowed = {"relay_schedule", "attr", "attrs", "tzdata"}
    used = {
        name.split(".")[0] for path in ROOT.glob("relay_schedule/**/*.py") for name in imports(path)
    }
    assert used - sys.stdlib_module_names <= allowed

    for name in allowed:
        (tmp_path / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)
    program = (
        "import datetime, relay_schedule;"
        "schedule = relay_schedule.parse('0 3 * * *', timezone='Europe/Berlin');"
        "print(schedule.next_after(datetime.datetime(2027, 1, 1, tzinfo=datetime.UTC)))"
    )
    printed = subprocess.check_output([sys.executable, "-S", "-c", program], cwd=tmp_path)
    assert printed == b"2027-01-01 03:00:00+01:00\n"


def test_next_does_not_import_psycopg():
    command = [sys.executable, "-X", "importtime", "-m", "relay_pg", "next", "@daily"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "relay_schedule" in done.stderr
    assert "psycopg" not in done.stderr


def test_every_exported_name_loads():
    assert all(getattr(relay_pg, name).__name__ == name for name in relay_pg.__all__)

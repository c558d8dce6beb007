"""The handler of channel `pg_relay.backup`."""

import gzip
import os
import socket
import tarfile
import time
import zlib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import attrs

from relay_pg.channels.backup.catalog import CHANNEL, Artifact, size_text
from relay_pg.channels.backup.options import FIELDS, BackupOptions, database_name
from relay_pg.channels.backup.programs import Login, Programs, find_programs, started
from relay_pg.channels.backup.store import (
    CHUNK,
    Store,
    checksum,
    name_for,
    read_manifest,
    size_of,
    verified_dump,
)
from relay_pg.channels.inputs import number_setting, without_retry
from relay_pg.connection import connect
from relay_pg.errors import InvalidInputError, RelayError, RunError
from relay_pg.handlers import Handlers, Run

_DSN = "RELAY_PG_BACKUP_DSN_"
_LAST_WORDS = b"-- PostgreSQL database dump complete"


def backup_handlers(env: Mapping[str, str]) -> Handlers:
    """The channel's handler, for the databases and the directory in `env`."""
    if "RELAY_PG_BACKUP_DIR" not in env:
        raise InvalidInputError(
            "RELAY_PG_BACKUP_DIR is not set. Set it to the directory that backups are kept in."
        )
    store = Store(Path(env["RELAY_PG_BACKUP_DIR"].strip()).expanduser().resolve())
    concurrency = number_setting(env, "RELAY_PG_BACKUP_CONCURRENCY", 8, 100)
    handlers = Handlers()
    register = handlers.channel(CHANNEL, concurrency=concurrency, discard=store.discard)
    register(_Dumper(store, _databases(env)).back_up)
    return handlers


def _databases(env: Mapping[str, str]) -> dict[str, str]:
    databases: dict[str, str] = {}
    for variable, dsn in env.items():
        if not variable.startswith(_DSN.rstrip("_")):
            continue
        try:
            name = database_name(variable[len(_DSN) :])
            if not Login.from_dsn(dsn).conninfo:
                raise InvalidInputError("It names no database. Add one.")
            if databases.setdefault(name, dsn) != dsn:
                raise InvalidInputError(f"Another variable names {name} too. Keep one of them.")
        except InvalidInputError as error:
            raise InvalidInputError(f"{variable}: {error}") from None
    return databases


class _Watch:
    """Reports a run's progress once a second, and ends the work when the run is cancelled."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._due = 0.0

    def __call__(self, doing: str, dump: Path | None = None) -> None:
        if self._run.cancelled.is_set():
            raise RelayError("The backup was stopped.")
        if time.monotonic() >= self._due:
            self._run.progress(doing.format(size_text(size_of(dump))) if dump else doing)
            self._due = time.monotonic() + 1


@attrs.frozen
class _Dumper:
    store: Store
    databases: Mapping[str, str] = attrs.field(repr=False, hash=False)

    def back_up(self, run: Run) -> dict[str, Any]:
        with without_retry():
            options = BackupOptions.from_payload(run.payload)
        if options.database not in self.databases:
            raise RunError(
                f"database: the Processor on {socket.gethostname()} does not know "
                f"{options.database}. Use one of: {', '.join(sorted(self.databases))}; or start it "
                f"with {_DSN}{options.database.upper()}."
            )
        folder = self.store.directory / name_for(options.database, run)
        watch = _Watch(run)
        try:
            made = None if folder.exists() else self._dump(options, folder.name, watch)
            return (made or self._adopt(folder, run, watch)).to_json()
        except RelayError as error:
            raise RunError(str(error)) from None
        except OSError as error:
            raise RunError(
                f"Cannot write the backup in {self.store.directory}: {error}. "
                "Check the free space and the permissions there."
            ) from None

    def _dump(self, options: BackupOptions, name: str, watch: _Watch) -> Artifact | None:
        dsn = self.databases[options.database]
        with connect(dsn) as conn:
            dbname, server = conn.info.dbname, conn.info.server_version // 10000
        programs = find_programs(server, f"this PostgreSQL {server} server")
        if options.method in ("lz4", "zstd") and programs.version < 16:
            raise RelayError(
                f"compression: pg_dump {programs.version} has no {options.method}, "
                "which came with 16. Use gzip."
            )
        with self.store.draft() as draft:
            # Under its real name, a killed Processor's leavings would pass for a dump.
            dump, started_at = draft / "partial", datetime.now(UTC)
            arguments = [*pg_dump_arguments(options), f"--file={dump}"]
            with started(programs, "pg_dump", arguments, Login.from_dsn(dsn)) as child:
                child.wait(lambda: watch("Dumping: {} written", dump))
            _read_through(programs, options, dump, watch)
            dump = dump.rename(draft / options.file_name)
            artifact = Artifact(
                name=name,
                file=dump.name,
                size=size_of(dump),
                sha256=checksum(dump, lambda _: watch("Taking the checksum of {}", dump)),
                options=options.to_dict(),
                started_at=started_at,
                dbname=dbname,
                server_version=server,
                pg_dump_version=programs.version,
                host=socket.gethostname(),
                directory=str(self.store.directory),
                warnings=child.messages or None,
            )
            return artifact if self.store.publish(draft, artifact) else None

    def _adopt(self, folder: Path, run: Run, watch: _Watch) -> Artifact:
        """An earlier attempt finished the backup, but died before it was recorded."""
        if run.attempt == 1:
            raise RelayError(
                f"{folder} exists already. If a copy of this installation writes there too, "
                "give it a RELAY_PG_BACKUP_DIR of its own."
            )
        artifact = read_manifest(folder)
        verified_dump(folder, artifact, lambda _: watch("Checking an earlier attempt's backup"))
        return artifact


def pg_dump_arguments(options: BackupOptions) -> list[str]:
    """A name is always the value of an option, so it is never read as a flag."""
    # With strict names, a misspelt table fails the backup and is not just left out of it.
    arguments = [f"--format={options.format}", "--strict-names", "--no-sync"]
    if options.jobs > 1:
        arguments.append(f"--jobs={options.jobs}")
    if options.compression and options.format != "tar":
        # Before version 16, pg_dump takes only a gzip level.
        levels = {"none": "0", "gzip": "6"}
        level = levels.get(options.compression, options.compression.removeprefix("gzip:"))
        arguments.append(f"--compress={level}")
    for field in FIELDS:
        flag, value = "--" + field.name.replace("_", "-"), getattr(options, field.name)
        if field.kind == "flag" and value:
            arguments.append(flag)
        elif field.kind == "list":
            arguments += [f"{flag.removesuffix('s')}={pattern}" for pattern in value]
    return arguments


def _read_through(programs: Programs, options: BackupOptions, dump: Path, watch: _Watch) -> None:
    """Prove that the dump can be read to its end."""
    doing = "Reading back {}"
    try:
        if options.format == "tar":  # pg_restore does not notice if the last table is cut short.
            with tarfile.open(dump, "r:") as archive:
                archive.getmembers()
        if options.format != "plain":
            with started(programs, "pg_restore", [f"--file={os.devnull}", dump]) as child:
                child.wait(lambda: watch(doing, dump))
            return
        tail = b""
        with dump.open("rb") if options.method == "none" else gzip.open(dump) as script:
            while chunk := script.read(CHUNK):
                tail = tail[-1000:] + chunk
                watch(doing, dump)
        if _LAST_WORDS not in tail[-1000:]:
            raise RelayError("it ends too soon")
    except (RelayError, EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
        raise RelayError(f"The dump cannot be read back, so it was not kept: {error}") from None

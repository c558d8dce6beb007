"""Load a backup into a database."""

import gzip
import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import attrs
from psycopg import sql
from psycopg.conninfo import make_conninfo
from psycopg.rows import scalar_row

from relay_pg.channels.backup.catalog import Artifact
from relay_pg.channels.backup.options import BackupOptions
from relay_pg.channels.backup.programs import Login, Programs, find_programs, started
from relay_pg.channels.backup.store import CHUNK, verified_dump
from relay_pg.channels.inputs import statement
from relay_pg.connection import connect, parse_dsn
from relay_pg.errors import ConnectionFailedError, InvalidInputError, NotFoundError, StateError

Progress = Callable[[str, float], None]
"""Told what is being done, and how much of it, from 0 to 1."""

_HEADER = re.compile(rb"-- (?:Data for )?Name: .*; Type: ([A-Z ]+); Schema: ")
_BEFORE_THE_OBJECTS = (b"DATABASE", b"DATABASE PROPERTIES", b"SCHEMA", b"COMMENT", b"ACL")
_PUBLIC_ENTRY = re.compile(rb"\d+; \d+ \d+ SCHEMA - public \S*$")
_STEP = re.compile(r"pg_restore: (creating|processing data|executing) ")
_CHATTER = re.compile(r"pg_restore: (?!error|warning|detail|hint)")


@attrs.frozen(kw_only=True)
class RestoreOptions:
    """The options of `relay-pg backup restore`."""

    create: bool = False
    force: bool = False
    clean: bool = False
    no_owner: bool = False
    no_acl: bool = False
    jobs: int = 1
    no_transaction: bool = False


@attrs.frozen
class _Target:
    """The database to restore into, as it was found."""

    exists: bool
    content: str | None = None
    has_public: bool = True


def restore(
    folder: Path, artifact: Artifact, dsn: str, asked: RestoreOptions, progress: Progress
) -> None:
    """Load the backup in `folder` into the database that `dsn` names, and into no other.

    Nothing is changed until the checksum and the target have been checked.
    """
    made = BackupOptions.from_dict(artifact.options)
    dbname = parse_dsn(dsn).get("dbname")
    if not dbname:
        raise InvalidInputError("--to: the DSN names no database. Add the one to restore into.")
    _check_options(made, asked, artifact, dbname)
    version = artifact.pg_dump_version
    programs = find_programs(version, f"a backup made by pg_dump {version}")
    login, server_dsn = Login.from_dsn(dsn), make_conninfo(dsn.strip(), dbname="postgres")
    dump = verified_dump(
        folder, artifact, lambda done: progress("Checking the checksum", done / artifact.size)
    )

    target = _inspect(dsn, server_dsn, dbname)
    if target.content and not asked.force:
        raise StateError(
            f"Database {dbname} is not empty: it has {target.content}. "
            "Restore into a new one, or add --force."
        )
    if not target.exists and not (asked.create or made.create):
        raise NotFoundError(f"There is no database {dbname}. Add --create to create it.")
    # Left to itself, a dump creates only the database that it came from, with all its settings.
    plain = made.format == "plain"
    recreates = made.create and dbname == artifact.dbname and (plain or not target.exists)
    if recreates and target.exists and not made.clean:
        raise StateError(f"This backup creates database {dbname}, which exists. Drop it first.")
    if recreates:
        login = Login.from_dsn(server_dsn)
    elif not target.exists:
        with connect(server_dsn) as conn:
            create = sql.SQL(statement("create_database").decode())
            conn.execute(create.format(sql.Identifier(dbname)))

    plan = _Plan(
        programs,
        login,
        dump,
        progress,
        recreates=recreates,
        atomic=not (asked.no_transaction or asked.jobs > 1 or recreates),
        drops=(asked.clean or made.clean) and bool(target.exists if recreates else target.content),
        has_public=target.has_public or recreates,
    )
    if plain:
        plan.run_script(compressed=made.method != "none")
    else:
        plan.run_archive(asked.jobs, asked.no_owner or made.no_owner, asked.no_acl)
    progress("Restoring", 1)


def _check_options(
    made: BackupOptions, asked: RestoreOptions, artifact: Artifact, dbname: str
) -> None:
    if asked.jobs > 1 and made.format in ("plain", "tar"):
        raise InvalidInputError(f"--jobs: format {made.format} cannot be restored in parallel.")
    if asked.clean and made.data_only:
        raise InvalidInputError("--clean: this backup holds only rows. Empty the tables yourself.")
    if made.format != "plain":
        return
    for name in ("clean", "no_owner", "no_acl"):
        if getattr(asked, name) and not getattr(made, name):
            raise InvalidInputError(
                f"--{name.replace('_', '-')}: format plain is a script, which is run as it was "
                "written. Leave the option out, or give it when backing up."
            )
    if made.create and dbname != artifact.dbname:
        raise InvalidInputError(
            f"--to: this plain backup was made with create, so it writes to database "
            f"{artifact.dbname} and no other. Give that name, on another server if need be."
        )


def _inspect(dsn: str, server_dsn: str, dbname: str) -> _Target:
    try:
        conn = connect(dsn, row_factory=scalar_row)
    except ConnectionFailedError:
        with suppress(ConnectionFailedError), connect(server_dsn, row_factory=scalar_row) as conn:
            if not conn.execute(statement("database_exists"), [dbname]).fetchone():
                return _Target(exists=False)
        raise
    with conn:
        content = conn.execute(statement("first_object")).fetchone()
        return _Target(True, content, bool(conn.execute(statement("has_public")).fetchone()))


@attrs.frozen
class _Plan:
    """How to load a dump.

    Attributes:
        recreates: The dump creates the database, so `login` is for another one.
        atomic: Use one transaction.
        drops: Drop what is there first. In an empty database that would only fail.
        has_public: Schema public exists. A dump of named schemas would try to create it.
    """

    programs: Programs
    login: Login
    dump: Path
    progress: Progress
    recreates: bool
    atomic: bool
    drops: bool
    has_public: bool

    def run_archive(self, jobs: int, no_owner: bool, no_acl: bool) -> None:
        switches = {
            "--create": self.recreates,
            "--clean": self.drops,
            "--if-exists": self.drops,
            "--single-transaction": self.atomic,
            "--no-owner": no_owner,
            "--no-acl": no_acl,
            f"--jobs={jobs}": jobs > 1,
        }
        arguments = [switch for switch, wanted in switches.items() if wanted]
        steps = 0

        def is_progress(line: str) -> bool:
            nonlocal steps
            steps += bool(_STEP.match(line))
            return bool(_CHATTER.match(line))

        with tempfile.TemporaryDirectory() as scratch:
            contents = Path(scratch, "contents")
            total = self._list_contents(contents)
            arguments += ["--exit-on-error", "--verbose", f"--use-list={contents}", str(self.dump)]
            with started(self.programs, "pg_restore", arguments, self.login, is_progress) as child:
                child.wait(lambda: self.progress("Restoring", min(steps / (total or 1), 0.99)))

    def _list_contents(self, contents: Path) -> int:
        """Write the list of the entries to restore, and count them."""
        arguments = ["--list", f"--file={contents}", *["--create"] * self.recreates, str(self.dump)]
        with started(self.programs, "pg_restore", arguments) as child:
            child.wait()
        entries = [
            line
            for line in contents.read_bytes().splitlines()
            if line[:1].isdigit() and not (self.has_public and _PUBLIC_ENTRY.match(line))
        ]
        contents.write_bytes(b"\n".join([*entries, b""]))
        return len(entries)

    def run_script(self, *, compressed: bool) -> None:
        """COMMIT is ours to send: psql's own would follow a script that was cut short, too."""
        arguments = ["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--file=-"]
        size = self.dump.stat().st_size
        with (
            self.dump.open("rb") as file,
            started(self.programs, "psql", arguments, self.login) as child,
        ):
            script = gzip.GzipFile(fileobj=file) if compressed else file
            chunks = itertools.chain(
                [b"BEGIN;\n"] * self.atomic,
                self._opening(script),
                iter(lambda: script.read(CHUNK), b""),
                [b"\nCOMMIT;\n"] * self.atomic,
            )
            with suppress(BrokenPipeError):  # psql has stopped, and will say why.
                for chunk in chunks:
                    child.stdin.write(chunk)
                    self.progress("Restoring", min(file.tell() / size, 0.99))
            child.wait()

    def _opening(self, script: Iterable[bytes]) -> Iterator[bytes]:
        """The lines before the first object, less those that would fail. No row is among them."""
        keeps_public = self.has_public and (self.recreates or not self.drops)
        section = None
        for line in script:
            if header := _HEADER.match(line):
                section = header[1]
            if section is None and not self.drops and line.startswith((b"DROP ", b"ALTER ")):
                continue
            if section == b"SCHEMA" and keeps_public and line == b"CREATE SCHEMA public;\n":
                continue
            yield line
            if section is not None and section not in _BEFORE_THE_OBJECTS:
                return

"""The artifact directory.

A backup is a folder that holds the dump and `backup.json`. It gets its name by one rename, once
all of it is on disk, and loses it by another before anything in it is deleted. So whatever has a
backup's name is whole. Several Processors may share the directory.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC
from pathlib import Path
from typing import Any

import attrs

from relay_pg.channels.backup.catalog import Artifact
from relay_pg.channels.backup.options import BackupOptions
from relay_pg.errors import InvalidInputError, RelayError
from relay_pg.handlers import Run

MANIFEST = "backup.json"
CHUNK = 1 << 20

_NAME = re.compile(r"[a-z0-9_]{1,63}-[0-9]{5,8}T[0-9]{6}Z-[0-9]+-[0-9a-f]{6}")
_PARTIAL, _PRUNED = ".relay-pg-partial-", ".relay-pg-pruned-"

Counter = Callable[[int], None]
"""Told how many bytes have been read so far. It may raise to give up."""


def name_for(database: str, run: Run) -> str:
    """The same for every attempt at a run, and different for every other run."""
    moment = f"{run.scheduled_at.astimezone(UTC):%Y%m%dT%H%M%SZ}"
    return f"{database}-{moment}-{run.id}-{run.system_id % 16**6:06x}"


@attrs.frozen
class Store:
    """The directory that `RELAY_PG_BACKUP_DIR` names."""

    directory: Path

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A private folder to fill and publish. Whatever is left of it goes with the block."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._sweep()
        while True:  # Until it is locked, a neighbour may sweep it away.
            scratch = Path(tempfile.mkdtemp(prefix=_PARTIAL, dir=self.directory))
            with _owned(scratch) as ours:
                if ours:
                    (scratch / "unfinished").mkdir(mode=0o700)
                    yield scratch / "unfinished"
                    return

    def publish(self, draft: Path, artifact: Artifact) -> bool:
        """Flush the draft and give it its name. False if that name is taken."""
        (draft / MANIFEST).touch(mode=0o600)
        (draft / MANIFEST).write_text(json.dumps(artifact.to_json(), indent=2) + "\n")
        for path in [*draft.rglob("*"), draft]:
            _flush(path)
        try:
            draft.rename(self.directory / artifact.name)
        except OSError:
            if (self.directory / artifact.name).exists():
                return False
            raise
        _flush(self.directory)
        return True

    def discard(self, result: Any) -> bool:
        """Delete a pruned backup. False if it is some other host's to delete."""
        name = result.get("name") if isinstance(result, dict) else None
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise RelayError("The record does not name a backup, so nothing was deleted.")
        folder, doomed = self.directory / name, self.directory / f"{_PRUNED}{name}"
        here = (socket.gethostname(), str(self.directory))
        if not os.path.lexists(folder) and not os.path.lexists(doomed):
            return (result.get("host"), result.get("directory")) == here and self.directory.is_dir()
        _remove(doomed)
        with suppress(FileNotFoundError):
            folder.rename(doomed)
        _remove(doomed)
        return True

    def _sweep(self) -> None:
        """Remove the drafts of Processors that died. A live one holds its draft's lock."""
        for scratch in self.directory.glob(f"{_PARTIAL}*"):
            if not scratch.is_symlink():
                with suppress(OSError), _owned(scratch):
                    pass


@contextmanager
def _owned(scratch: Path) -> Iterator[bool]:
    """Lock a scratch folder and remove it afterwards. False if somebody else has or had it."""
    try:
        lock = os.open(scratch / "lock", os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except FileNotFoundError:
        yield False
        return
    ours = False
    try:
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours = os.path.samestat(os.fstat(lock), (scratch / "lock").stat())
        yield ours
    finally:
        if ours:
            shutil.rmtree(scratch, ignore_errors=True)
        os.close(lock)


def _remove(path: Path) -> None:
    """Links are removed, never followed. A neighbour may be removing the same files."""
    while os.path.lexists(path):
        with suppress(FileNotFoundError):
            if path.is_symlink() or not path.is_dir():
                path.unlink()
            else:
                shutil.rmtree(path)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _files(dump: Path) -> list[Path]:
    return sorted(dump.iterdir()) if dump.is_dir() else [dump]


def size_of(dump: Path) -> int:
    """The bytes in a dump so far."""
    try:
        return sum(path.stat().st_size for path in _files(dump))
    except FileNotFoundError:
        return 0


def checksum(dump: Path, count: Counter) -> str:
    """The SHA-256 of a file, or of what `sha256sum *` prints in a directory."""
    done, digests = 0, {}
    for path in _files(dump):
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                digest.update(chunk)
                count(done := done + len(chunk))
        digests[path.name] = digest.hexdigest()
    if not dump.is_dir():
        return digests[dump.name]
    listing = "".join(f"{digest}  {name}\n" for name, digest in digests.items())
    return hashlib.sha256(os.fsencode(listing)).hexdigest()


def read_manifest(folder: Path) -> Artifact:
    """What a backup's folder says of itself."""
    try:
        return Artifact.from_json(json.loads((folder / MANIFEST).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        raise InvalidInputError(
            f"{folder} is not a backup: it has no readable {MANIFEST}. "
            "Give the id from `relay-pg backup list`, or a folder in the backup directory."
        ) from None


def verified_dump(folder: Path, artifact: Artifact, count: Counter) -> Path:
    """The dump in `folder`, if it is still the one that was recorded."""
    dump = folder / BackupOptions.from_dict(artifact.options).file_name
    if not dump.exists() or checksum(dump, count) != artifact.sha256:
        raise RelayError(
            f"{dump} is missing or does not match its checksum, so it has been damaged or "
            "changed. Use another backup, or another copy of this one."
        )
    return dump

"""Writes files so that they appear whole or not at all, and says why a write failed."""

import errno
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from osm_pipeline.errors import BadInput, DiskFull


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_disk_full(error: BaseException) -> bool:
    """By its text, since DuckDB and osmium pass the system's message on but not its number."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Create the folder, and report a failed write as DiskFull or BadInput."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        if is_disk_full(error):
            raise DiskFull(f"There is no space left in {folder}.", "Free some space and try again.") from None
        raise BadInput(
            f"Cannot write in {folder}: {error.strerror}.", "Make it a folder that this user can write to."
        ) from None


@contextmanager
def scratch_file(folder: Path) -> Iterator[Path]:
    """A new file that only its owner can read. It is removed unless it was renamed."""
    descriptor, name = tempfile.mkstemp(dir=folder, suffix=".part")
    os.close(descriptor)
    try:
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


@contextmanager
def written_aside(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields a path to write; on success it replaces `target`, on failure it is removed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    aside = target.with_name(f".{target.name}.{os.getpid()}.part")
    aside.unlink(missing_ok=True)
    try:
        yield aside
        if durable:
            move_durably(aside, target)
        else:
            aside.replace(target)
    finally:
        aside.unlink(missing_ok=True)


def move_durably(source: Path, target: Path) -> None:
    """Renames so that a power cut leaves the old file or the whole new one."""
    _sync(source)
    source.replace(target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

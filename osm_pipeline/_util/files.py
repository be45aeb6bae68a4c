"""Writes files so that they appear whole or not at all, and says why a write failed."""

import errno
import fcntl
import glob
import hashlib
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from osm_pipeline.errors import BadInput, DiskFull

_HELD = ".held.part"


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
def atomic_write(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields a path to write; on success it replaces `target`, on failure it is removed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(target)
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    # The caller may replace the file, so the lock that shows it to be in use is on another.
    with held_file(temporary.with_suffix(_HELD)):
        try:
            yield temporary
            if durable:
                move_durably(temporary, target)
            else:
                temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def _remove_leftovers(target: Path) -> None:
    """Removes what killed processes had begun to write in place of `target`."""
    for leftover in target.parent.glob(f".{glob.escape(target.name)}.*.part"):
        if found := re.fullmatch(rf"(\.{re.escape(target.name)}\.[0-9a-f]+)(\.held)?\.part", leftover.name):
            with suppress(OSError):
                if remove_unless_held(leftover.with_name(found[1] + _HELD)):
                    leftover.unlink()


@contextmanager
def held_file(path: Path) -> Iterator[None]:
    """An empty file that is locked during the block, and then removed. A kill leaves it, unlocked.

    Unlike a process id, that shows who is alive to every container that has the folder.
    """
    while True:
        with path.open("wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if path.exists():  # or someone took it for a leftover, just before it was locked
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def remove_unless_held(path: Path) -> bool:
    """Whether the file of a `held_file` is gone."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()
    except FileNotFoundError:
        pass
    except BlockingIOError:
        return False
    return True


def link_folder(link: Path, folder: Path) -> None:
    """Gives `folder` a second name, for a library that misreads its own."""
    with writing_in(folder), writing_in(link.parent):
        if link.resolve() != folder.resolve():
            link.unlink(missing_ok=True)
            link.symlink_to(os.path.relpath(folder.resolve(), link.parent.resolve()))


def is_locked(path: Path, *, even_shared: bool = False) -> bool:
    """Whether a process holds the lock on this file or folder. It needs no right to write there."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, PermissionError):
        return False
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_EX if even_shared else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


@contextmanager
def work_folder(parent: Path, purpose: str) -> Iterator[Path]:
    """A new hidden folder, which is removed afterwards. Also clears away those that killed runs left."""
    for other in parent.glob(f".osm-pipeline-{purpose}-*"):
        if not is_locked(other):
            shutil.rmtree(other, ignore_errors=True)
    folder = parent / f".osm-pipeline-{purpose}-{secrets.token_hex(8)}"
    folder.mkdir()
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(descriptor)


def stamp_of(*paths: Path) -> str:
    """Changes whenever one of these files is written, replaced or removed."""
    stamps = []
    for path in paths:
        with suppress(OSError):
            stat = path.stat()
            stamps.append(f"{stat.st_ino}-{stat.st_size}-{stat.st_mtime_ns}")
    return " ".join(stamps)


def stamp_of_pattern(pattern: str) -> str:
    """The same for a path that may have wildcards. It also changes when a file that fits comes or goes."""
    files = sorted({pattern, *glob.glob(pattern, recursive=True)})  # noqa: PTH207
    return hashlib.sha256(f"{files} {stamp_of(*map(Path, files))}".encode(errors="replace")).hexdigest()[:16]


def move_durably(source: Path, target: Path) -> None:
    """Renames so that a power cut leaves the old file or the whole new one."""
    sync(source)
    source.replace(target)
    sync(target.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""Files that appear whole or not at all."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def is_disk_full(error: BaseException) -> bool:
    """By its text, since DuckDB and osmium pass the system's message on but not its number."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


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

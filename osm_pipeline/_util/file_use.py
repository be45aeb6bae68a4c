"""Tells whether any process has a file open. Only Linux can, and only on a disk that it does not share."""

import fcntl
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

# On a network or a folder that a virtual machine shares, the readers may be elsewhere. On overlayfs, they
# may have the file open in a layer below, where a lease does not see them.
_LOCAL_FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs"}
_SYSTEM = Path("/")
# What the NFS server exports now, and what it will export when it starts.
_EXPORT_TABLES = ("var/lib/nfs/etab", "etc/exports", "etc/exports.d/*.exports")


class _Mount(NamedTuple):
    device: str
    root: Path  # the folder of the file system that it shows
    point: Path
    file_system: str


def take_for_sole_use(file: BinaryIO) -> bool:
    """True only if nobody else has it open, or knows it by another name. Whoever opens it then waits."""
    stat = os.fstat(file.fileno())
    if sys.platform == "linux" and stat.st_nlink == 1:
        with suppress(OSError, ValueError):  # what cannot be told counts as use
            if _shows_every_reader(file):
                # A signal tells that someone waits. SIGIO would end this process, and SIGURG does nothing.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                return True
    return False


def is_being_written(path: Path) -> bool:
    """Whether a process has it open for writing. False if that cannot be told."""
    if sys.platform == "linux" and path.is_file():
        with suppress(OSError, ValueError), path.open("rb") as file:
            if _shows_every_reader(file):
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                try:
                    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                except BlockingIOError:
                    return True
    return False


def _shows_every_reader(file: BinaryIO) -> bool:
    fields, mounts = Path(f"/proc/self/fdinfo/{file.fileno()}").read_text().split(), _mounts()
    own = mounts.get(fields[fields.index("mnt_id:") + 1])
    if not own or own.file_system not in _LOCAL_FILE_SYSTEMS:
        return False
    # An export is often a bind mount of the real folder, so every path that leads to the file counts.
    inner = own.root / Path(file.name).resolve().relative_to(own.point)
    paths = [
        each.point / inner.relative_to(each.root)
        for each in mounts.values()
        if each.device == own.device and inner.is_relative_to(each.root)
    ]
    return not any(path.is_relative_to(folder) for folder in _exported_folders() for path in paths)


def _mounts() -> dict[str, _Mount]:
    mounts = {}
    for line in _lines(_SYSTEM / "proc/self/mountinfo"):
        number, _, device, root, point, *rest = line.split(" ")
        mounts[number] = _Mount(device, _path(root), _path(point), rest[rest.index("-") + 1])
    return mounts


def _exported_folders() -> Iterator[Path]:
    for table in (table for pattern in _EXPORT_TABLES for table in _SYSTEM.glob(pattern)):
        for line in map(str.strip, _lines(table)):
            if folder := re.match(r'"(/[^"]*)"|(/\S*)', line):
                yield Path(os.path.realpath(_path(folder[1] or folder[2])))


def _lines(file: Path) -> list[str]:
    return [os.fsdecode(line) for line in file.read_bytes().replace(b"\\\n", b" ").splitlines()]


def _path(text: str) -> Path:
    """Both kinds of table write an awkward byte as a backslash and three octal digits."""
    raw = re.sub(rb"\\([0-3][0-7]{2})", lambda found: bytes([int(found[1], 8)]), os.fsencode(text))
    return Path(os.fsdecode(raw))

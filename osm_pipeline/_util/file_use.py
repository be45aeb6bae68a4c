"""Tells whether any process has a file open. Only Linux can, and only on a disk of its own."""

import fcntl
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

# On a network or a folder that a virtual machine shares, the readers may be elsewhere.
_LOCAL_FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"}


def take_for_sole_use(file: BinaryIO) -> bool:
    """True only if nobody else has it open, or knows it by another name. Whoever opens it then waits."""
    stat = os.fstat(file.fileno())
    if sys.platform == "linux" and stat.st_nlink == 1:
        with suppress(OSError):
            if _file_system_of(file) in _LOCAL_FILE_SYSTEMS:
                # A signal tells that someone waits. SIGIO would end this process, and SIGURG does nothing.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                return True
    return False


def _file_system_of(file: BinaryIO) -> str | None:
    fields = Path(f"/proc/self/fdinfo/{file.fileno()}").read_text().split()
    mount = fields[fields.index("mnt_id:") + 1] if "mnt_id:" in fields else None
    lines = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    return next((line.partition(" - ")[2].split()[0] for line in lines if line.split()[0] == mount), None)

"""Small file operations shared by the diff cache, downloads and the credentials file."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from osm_pipeline.errors import BadInput, DiskFull
from osm_pipeline.files import is_disk_full


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_name(name: str) -> str:
    """A short, stable folder name for a URL."""
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]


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

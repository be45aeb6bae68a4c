"""Files that carry their own checksums, so that a flipped bit is never taken for what was written."""

import logging
import mmap
import zlib
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from osm_pipeline.errors import TryLater

log = logging.getLogger(__name__)

PAGE_BYTES = 4096
_SIZE_BYTES = 8

T = TypeVar("T")


class DamagedFile(TryLater, ValueError):
    """A derived file was not as it was written. It is gone now, so the next attempt builds it again."""


def encode_json(value: object) -> bytes:
    text = msgspec.json.encode(value)
    return msgspec.json.encode([zlib.crc32(text), msgspec.Raw(text)])


def read_json(file: Path, of_type: type[T]) -> T | None:
    """What `encode_json` gave, or None if the file is missing or damaged."""
    try:
        checksum, text = msgspec.json.decode(file.read_bytes(), type=tuple[int, msgspec.Raw])
        return msgspec.json.decode(text, type=of_type) if zlib.crc32(bytes(text)) == checksum else None
    except (OSError, msgspec.DecodeError):
        return None


def remove_damaged(file: Path) -> DamagedFile:
    file.unlink(missing_ok=True)
    cause = f"{file} was damaged, so it was removed."
    log.warning(f"Warning: {cause} The store is not affected, but check the disk.")
    return DamagedFile(cause, "Run the command again.")


def append_page_checksums(file: Path) -> None:
    """Adds a CRC for each page, and then the size of what they cover."""
    with file.open("r+b") as stream:
        checksums = [_checksum(page) for page in iter(partial(stream.read, PAGE_BYTES), b"")]
        stream.write(b"".join(checksums) + stream.tell().to_bytes(_SIZE_BYTES))


class CheckedPages:
    """A mapped file with such checksums. Damage to one of those looks like damage to its page."""

    def __init__(self, file: Path, pages: mmap.mmap) -> None:
        self._file, self._bytes = file, memoryview(pages)
        self.size = int.from_bytes(pages[-_SIZE_BYTES:])
        self.count = -(-self.size // PAGE_BYTES)
        if self.size + 4 * self.count + _SIZE_BYTES != len(pages):
            raise remove_damaged(file)

    def check(self, page: int) -> None:
        start, checksum = page * PAGE_BYTES, self.size + 4 * page
        content = self._bytes[start : min(start + PAGE_BYTES, self.size)]
        if _checksum(content) != self._bytes[checksum : checksum + 4]:
            raise remove_damaged(self._file)


def _checksum(page: bytes | memoryview) -> bytes:
    return zlib.crc32(page).to_bytes(4)

"""Looking inside gzip files that a server sent, in bounded memory."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from xml.parsers import expat

from osm_pipeline._util.files import scratch_file
from osm_pipeline.errors import BadInput
from osm_pipeline.sources.replication.retry import FailedAttempt, unreachable

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 20


def too_large(origin: str, max_bytes: int) -> BadInput:
    return BadInput(
        f"{origin} unpacks to more than the limit of {max_bytes / 2**20:,g} MB.",
        "If this is the right feed, load a newer extract instead, or raise limits.diff_unpacked_mb.",
    )


def verify_diff(path: Path, source: str, max_bytes: int) -> None:
    """Raise FailedAttempt unless this is a whole gzip of an osmChange; BadInput if it is too large."""
    chunks = _unpack(path, source, max_bytes)
    if _root_element(next(chunks, b"")) != "osmChange":
        raise unreachable(f"{source} does not hold an osmChange document.")
    for _ in chunks:
        pass  # The checksum is at the end.


def is_half_written(path: Path, source: str, max_bytes: int) -> bool:
    """Whether the file begins as a gzip file would, and is not a whole one."""
    with path.open("rb") as file:
        start = file.read(2)
    if start != _GZIP_MAGIC:
        return _GZIP_MAGIC.startswith(start.rstrip(b"\0"))  # Some copiers fill the file with zeros first.
    try:
        for _ in _unpack(path, source, max_bytes):
            pass
    except FailedAttempt:
        return True
    return False


def undo_content_encoding(path: Path, source: str, max_bytes: int) -> None:
    """Remove the gzip layer that Content-Encoding announced, if there really is an extra one.

    Some servers compress a .gz file a second time; others send it as it is under the same header.
    """
    if source.lower().endswith(".gz") and next(_unpack(path, source, max_bytes), b"")[:2] != _GZIP_MAGIC:
        return
    with scratch_file(path.parent) as decoded:
        with decoded.open("wb") as file:
            file.writelines(_unpack(path, source, max_bytes))
        decoded.replace(path)


def _unpack(path: Path, source: str, max_bytes: int) -> Iterator[bytes]:
    size = 0
    try:
        with gzip.open(path) as file:
            while chunk := file.read(_CHUNK_BYTES):
                size += len(chunk)
                if size > max_bytes:
                    raise too_large(source, max_bytes)
                yield chunk
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise unreachable(f"{source} is not a whole gzip file: it is cut short, or an error page.") from None


def _root_element(start: bytes) -> str:
    """The name of the first element, or "" if these bytes do not begin an XML document."""
    names: list[str] = []
    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda name, _: names.append(name)
    try:
        for offset in range(0, len(start), 1024):
            parser.Parse(start[offset : offset + 1024])
            if names:
                break
    except (expat.ExpatError, ValueError, LookupError):
        pass  # Faults after the root's start tag are for the real parser to describe.
    return names[0] if names else ""

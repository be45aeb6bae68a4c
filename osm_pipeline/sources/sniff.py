"""Tells what an OSM file is, and whether it is sound, from its content: names often mislead."""

import bz2
import codecs
import gzip
import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BufferedIOBase
from itertools import islice
from pathlib import Path

from osm_pipeline.errors import BadInput

AGAIN = "Download or export the file again."
_MEGABYTE = 1 << 20
_MAX_ELEMENT_MB = 32  # a relation at the API's limit of 32,000 members takes 2 MB
_ELEMENT_STARTS = [
    start.encode(encoding) for encoding in ("ascii", "utf-16-le") for start in ("<node", "<way", "<relation")
]


@dataclass(frozen=True)
class OsmFile:
    path: Path
    origin: str  # what to call it in messages
    encoding: str  # pbf, xml, opl or o5m
    compression: str  # gz, bz2 or empty
    is_change: bool | None  # None where the format does not say

    @property
    def osmium_format(self) -> str:
        return f"{self.encoding}.{self.compression}".removesuffix(".")


def sniff(path: Path, origin: str) -> OsmFile:
    try:
        with path.open("rb") as raw:
            magic = raw.read(4)
    except OSError as error:
        raise BadInput(f"Cannot read {origin}: {error.strerror}.", "Check the path.") from None
    compression = "gz" if magic.startswith(b"\x1f\x8b") else "bz2" if magic.startswith(b"BZh") else ""
    with _unpacked(path, compression, origin) as stream:
        head = stream.read(65536)
    if not head.strip():
        raise BadInput(f"{origin} is empty.", AGAIN)
    if head[4:15] == b"\n\tOSMHeader":
        return OsmFile(path, origin, "pbf", compression, False)
    if head.startswith(b"\xff\xe0\x04o5"):
        return OsmFile(path, origin, "o5m", compression, head[5:6] == b"c")
    if re.match(rb"[nwr]-?\d+[ \r\n]", head):
        return OsmFile(path, origin, "opl", compression, None)
    return OsmFile(path, origin, "xml", compression, _xml_is_change(head, origin))


def _xml_is_change(head: bytes, origin: str) -> bool:
    utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = re.sub(r"<!--.*?-->", "", head.decode("utf-16" if utf16 else "utf-8", "replace"), flags=re.DOTALL)
    root = found[1] if (found := re.search(r"<([A-Za-z][\w:.-]*)", text)) else ""
    if root == "osmAugmentedDiff" or (root == "osm" and re.search(r"<action\s", text)):
        raise BadInput(
            f"{origin} is an augmented diff, which repeats old versions beside new ones.",
            "Use a plain change file (.osc or .osc.gz) from a replication feed.",
        )
    if root in ("osm", "osmChange"):
        return root == "osmChange"
    what = (
        "a web page" if root.lower() == "html" else "a ZIP archive" if head[:2] == b"PK" else "not OSM data"
    )
    raise BadInput(f"{origin} is {what}.", "Give an .osm.pbf, .osm or .osc file, plain or as .gz or .bz2.")


@contextmanager
def _unpacked(path: Path, compression: str, origin: str) -> Iterator[BufferedIOBase]:
    try:
        with (
            gzip.open(path) if compression == "gz" else bz2.open(path) if compression else path.open("rb")
        ) as stream:
            yield stream
    except (EOFError, OSError, zlib.error) as error:
        raise BadInput(f"{origin} is truncated or damaged: {error}.", AGAIN) from None


def check_size(file: OsmFile, max_unpacked_mb: int | None = None) -> None:
    """Reads the file through in bounded memory, before a parser is asked to hold any of it."""
    without_element = 0
    for megabytes, chunk in enumerate(_chunks(file), start=1):
        if max_unpacked_mb and megabytes > max_unpacked_mb:
            raise BadInput(
                f"{file.origin} unpacks to more than the limit of {max_unpacked_mb:,} MB.",
                "Load a newer extract instead, or raise limits.diff_unpacked_mb.",
            )
        if b"<remark> runtime error" in chunk:
            raise unreadable(file, "Overpass gave up, and says so in a remark")
        has_element = file.encoding != "xml" or any(start in chunk for start in _ELEMENT_STARTS)
        without_element = 0 if has_element else without_element + 1
        if without_element > _MAX_ELEMENT_MB:
            raise BadInput(
                f"{file.origin} unpacks to more than the limit of {_MAX_ELEMENT_MB} MB "
                "within one element, or between two.",
                "No OSM server writes such a file. Check where it came from.",
            )


def _chunks(file: OsmFile) -> Iterator[bytes]:
    with _unpacked(file.path, file.compression, file.origin) as stream:
        yield from iter(lambda: stream.read(_MEGABYTE), b"")


def readable_by_osmium(file: OsmFile, scratch: Path) -> OsmFile:
    """Unpacks what osmium cannot: a packed PBF, and bzip2, where it may stop after the first stream."""
    if file.compression == "bz2" or (file.compression and file.encoding != "xml"):
        plain = scratch / "unpacked"
        with plain.open("wb") as target:
            target.writelines(_chunks(file))
        file = replace(file, path=plain, compression="")
    if file.encoding == "pbf":
        _check_pbf_blocks(file)
    return file


def _check_pbf_blocks(file: OsmFile) -> None:
    """osmium takes a file that is cut within a block's length field for a whole one."""
    size, offset = file.path.stat().st_size, 0
    with file.path.open("rb") as stream:
        while offset < size:
            stream.seek(offset)
            prefix = stream.read(4)
            header = stream.read(min(int.from_bytes(prefix), 65536))
            offset += 4 + int.from_bytes(prefix) + _blob_size(header)
            if not header or offset > size:
                raise unreadable(file, "it ends within a block")


def _blob_size(header: bytes) -> int:
    """Field 3 of a BlobHeader message, whose other fields are strings."""
    data = iter(header)

    def varint() -> int:
        value = 0
        for index, byte in enumerate(data):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                break
        return value

    while tag := varint():
        value = varint()
        if tag == 3 << 3:
            return value
        deque(islice(data, min(value, len(header))), maxlen=0)
    return 0


def unreadable(file: OsmFile, reason: object) -> BadInput:
    return BadInput(f"{file.origin} is truncated or damaged: {str(reason).strip().rstrip('.')}.", AGAIN)

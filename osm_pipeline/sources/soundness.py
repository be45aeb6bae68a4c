"""Looks a file over before osmium reads it, for the faults that osmium misses or cannot survive."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from osm_pipeline.errors import BadInput
from osm_pipeline.sources.sniff import OsmFile, unpacked, unreadable

_MEGABYTE = 1 << 20
_MAX_ELEMENT_MB = 32  # a relation at the API's limit of 32,000 members takes 2 MB
_ELEMENT_STARTS = [
    start.encode(encoding) for encoding in ("ascii", "utf-16-le") for start in ("<node", "<way", "<relation")
]


def too_large(origin: str, max_bytes: int) -> BadInput:
    return BadInput(
        f"{origin} unpacks to more than the limit of {max_bytes / _MEGABYTE:,g} MB.",
        "If this is the right feed, load a newer extract instead, or raise limits.diff_unpacked_mb.",
    )


def check_size(file: OsmFile, max_unpacked_mb: int | None = None) -> None:
    """Reads the file through in bounded memory, before a parser is asked to hold any of it."""
    without_element = 0
    for megabytes, chunk in enumerate(_chunks(file), start=1):
        if max_unpacked_mb and megabytes > max_unpacked_mb:
            raise too_large(file.origin, max_unpacked_mb * _MEGABYTE)
        if b"<remark> runtime error" in chunk:
            raise unreadable(file.origin, "Overpass gave up, and says so in a remark")
        has_element = file.encoding != "xml" or any(start in chunk for start in _ELEMENT_STARTS)
        without_element = 0 if has_element else without_element + 1
        if without_element > _MAX_ELEMENT_MB:
            raise BadInput(
                f"{file.origin} unpacks to more than the limit of {_MAX_ELEMENT_MB} MB "
                "within one element, or between two.",
                "No OSM server writes such a file. Check where it came from.",
            )


def _chunks(file: OsmFile) -> Iterator[bytes]:
    with unpacked(file.path, file.compression, file.origin) as stream:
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
                raise unreadable(file.origin, "it ends within a block")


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

"""Looks a file over before its elements are used, for the faults that osmium misses or cannot survive."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from osm_pipeline.errors import BadInput
from osm_pipeline.sources.files.file_type import MEGABYTE, OsmFile, chunks_of, unreadable
from osm_pipeline.sources.files.plain_xml import is_plain
from osm_pipeline.sources.replication.gzip_checks import too_large

_MAX_ELEMENT_MB = 32  # a relation at the API's limit of 32,000 members takes 2 MB
_ELEMENT_START = re.compile(rb"<(node|way|relation|\0n\0o\0d\0e|\0w\0a\0y|\0r\0e\0l)")  # also in UTF-16


def suits_osmium(file: OsmFile, max_unpacked_mb: int | None = None) -> bool:
    """Whether osmium reads this file rightly. Refuses one that is too large for any parser to hold."""
    chunks = _bounded_chunks(file, max_unpacked_mb)
    suits = file.encoding != "xml" or is_plain(chunks)
    deque(chunks, maxlen=0)  # The limits hold for the rest too.
    return suits


def _bounded_chunks(file: OsmFile, max_unpacked_mb: int | None) -> Iterator[bytes]:
    without_element = 0
    for megabytes, chunk in enumerate(chunks_of(file), start=1):
        if max_unpacked_mb and megabytes > max_unpacked_mb:
            raise too_large(file.origin, max_unpacked_mb * MEGABYTE)
        has_element = file.encoding != "xml" or _ELEMENT_START.search(chunk)
        without_element = 0 if has_element else without_element + 1
        if without_element > _MAX_ELEMENT_MB:
            raise BadInput(
                f"{file.origin} unpacks to more than the limit of {_MAX_ELEMENT_MB} MB "
                "within one element, or between two.",
                "No OSM server writes such a file. Check where it came from.",
            )
        yield chunk


def readable_by_osmium(file: OsmFile, scratch: Path, max_unpacked_mb: int | None = None) -> OsmFile:
    """Unpacks what osmium cannot: a packed PBF, and bzip2, where it may stop after the first stream."""
    if file.compression == "bz2" or (file.compression and file.encoding != "xml"):
        plain = scratch / "unpacked"
        with plain.open("wb") as target:
            target.writelines(_bounded_chunks(file, max_unpacked_mb))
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

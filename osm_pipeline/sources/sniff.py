"""Tells what an OSM file is from its content: names often mislead."""

import bz2
import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

from osm_pipeline.errors import BadInput

_AGAIN = "Download or export the file again."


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
    with unpacked(path, compression, origin) as stream:
        head = stream.read(65536)
    if not head.strip():
        raise BadInput(f"{origin} is empty.", _AGAIN)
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
def unpacked(path: Path, compression: str, origin: str) -> Iterator[BufferedIOBase]:
    try:
        with (
            gzip.open(path) if compression == "gz" else bz2.open(path) if compression else path.open("rb")
        ) as stream:
            yield stream
    except (EOFError, OSError, zlib.error) as error:
        raise unreadable(origin, error) from None


def unreadable(origin: str, reason: object) -> BadInput:
    return BadInput(f"{origin} is truncated or damaged: {str(reason).strip().rstrip('.')}.", _AGAIN)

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

from osm_pipeline.errors import BadInput, DamagedInput

MEGABYTE = 1 << 20
OVERPASS_QUERY = "Ask Overpass for [out:xml], and end the query with `(._;>;); out meta;`."

_AGAIN = "Download or export the file again."
_FORMATS = "Give an .osm.pbf, .osm or .osc file, plain or as .gz or .bz2."
_UNPACK = "Unpack it first. Only gzip and bzip2 are read as they are."
_EDITOR = re.compile(r"""<osm\s[^>]*generator=["'](JOSM|Vespucci)|<(node|way|relation)\b[^>]*\saction=["']""")

# How the first bytes of other files look, what they are, and the remedy.
_OTHER_FILES = [
    (rb"PK", "a ZIP archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb".{257}ustar(  )?\0", "a tar archive", _UNPACK),
    (rb"\xfd7zXZ", "compressed with xz", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd", _UNPACK),
    (rb"\x04\x22\x4d\x18", "compressed with LZ4", _UNPACK),
    (rb"\x1f\x8b|BZh", "compressed twice", "Unpack it once."),
    (rb"\xff\xfe\0\0|\0\0\xfe\xff", "text in the encoding UTF-32", "Save it as UTF-8."),
    (rb'(\xef\xbb\xbf)?\s*\{.*"(elements|osm3s)"', "JSON from Overpass or the OSM API", OVERPASS_QUERY),
    (rb'(\xef\xbb\xbf)?\s*\{.*"Feature(Collection)?"', "GeoJSON, which has no OSM nodes and ways", _FORMATS),
    (rb"@(id|type|lat|lon|count)\b", "CSV from Overpass", OVERPASS_QUERY),
]


@dataclass(frozen=True)
class OsmFile:
    path: Path
    origin: str  # what to call it in messages
    encoding: str  # pbf, xml, opl or o5m
    compression: str  # gz, bz2 or empty
    is_change: bool | None  # None where the format does not say
    from_editor: bool = False  # an <osm> file that may mark its own edits

    @property
    def osmium_format(self) -> str:
        return f"{self.encoding}.{self.compression}".removesuffix(".")


def compression_of(path: Path, origin: str) -> str:
    try:
        with path.open("rb") as raw:
            magic = raw.read(4)
    except OSError as error:
        raise BadInput(f"Cannot read {origin}: {error.strerror}.", "Check the path.") from None
    return "gz" if magic.startswith(b"\x1f\x8b") else "bz2" if magic.startswith(b"BZh") else ""


def sniff(path: Path, origin: str) -> OsmFile:
    compression = compression_of(path, origin)
    with _unpacked(path, compression, origin) as stream:
        head = stream.read(65536)
    if not head.strip():
        raise BadInput(f"{origin} is empty.", _AGAIN)
    if head[4:15] == b"\n\tOSMHeader":
        return OsmFile(path, origin, "pbf", compression, False)
    if head.startswith(b"\xff\xe0\x04o5"):
        return OsmFile(path, origin, "o5m", compression, head[5:6] == b"c")
    if re.match(rb"[nwr]-?\d+[ \r\n]", head):
        return OsmFile(path, origin, "opl", compression, None)
    for pattern, what, remedy in _OTHER_FILES:
        if re.match(pattern, head, re.DOTALL):
            raise BadInput(f"{origin} is {what}.", remedy)
    utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = re.sub(r"<!--.*?-->", "", head.decode("utf-16" if utf16 else "utf-8", "replace"), flags=re.DOTALL)
    is_change = _xml_root(text, origin) == "osmChange"
    return OsmFile(path, origin, "xml", compression, is_change, not is_change and bool(_EDITOR.search(text)))


def _xml_root(text: str, origin: str) -> str:
    """`osm` or `osmChange`. Any other document is refused."""
    root = found[1] if (found := re.search(r"<([A-Za-z][\w:.-]*)", text)) else ""
    if root == "osmAugmentedDiff" or (root == "osm" and re.search(r"<action\s", text)):
        raise BadInput(
            f"{origin} is an augmented diff, which repeats old versions beside new ones.",
            "Use a plain change file (.osc or .osc.gz) from a replication feed.",
        )
    lacks_elements = root == "osm-notes" or (root == "osm" and not re.search(r"<(node|way|relation)\s", text))
    if lacks_elements and (other := re.search(r"<(changeset|note)\s", text)):
        raise BadInput(f"{origin} holds OSM {other[1]}s, not nodes, ways and relations.", _FORMATS)
    if root.lower() == "html":
        raise BadInput(f"{origin} is a web page.", _FORMATS)
    if root not in ("osm", "osmChange"):
        raise BadInput(f"{origin} is not OSM data.", _FORMATS)
    return root


def chunks_of(file: OsmFile) -> Iterator[bytes]:
    """The unpacked content, a megabyte at a time."""
    with _unpacked(file.path, file.compression, file.origin) as stream:
        yield from iter(lambda: stream.read(MEGABYTE), b"")


@contextmanager
def _unpacked(path: Path, compression: str, origin: str) -> Iterator[BufferedIOBase]:
    try:
        with (
            gzip.open(path) if compression == "gz" else bz2.open(path) if compression else path.open("rb")
        ) as stream:
            yield stream
    except EOFError:
        raise unreadable(origin, "Compressed data ends before it is complete") from None
    except (OSError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno:
            raise BadInput(
                f"Cannot read {origin}: {error.strerror}.", "Check the file and its disk."
            ) from None
        raise unreadable(origin, "Compressed data cannot be unpacked") from None


def unreadable(origin: str, reason: str) -> BadInput:
    return DamagedInput(f"{origin} is truncated or damaged: {reason}.", _AGAIN)

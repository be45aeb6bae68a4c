"""Puts osmium's exceptions, which are written for C++ programmers, into plain sentences."""

import re

import osmium

from osm_pipeline.errors import BadInput, PipelineError, TryLater
from osm_pipeline.sources.files.file_type import OsmFile, unreadable

EXCEPTIONS = (RuntimeError, ValueError, IndexError, OverflowError, MemoryError, osmium.InvalidLocationError)

_REWRITE = "Ask for an ordinary PBF with zlib compression, or convert it with the program that wrote it."
_MEND = "Mend or remove that element, or download the file again."

# A pattern in osmium's text, what it says of the file, and the remedy.
_FAULTS = [
    (
        r"required feature not supported: ([\w.+-]+)",
        r"needs the PBF feature \1, which is not supported",
        _REWRITE,
    ),
    (r"(\w+) blobs not supported", r"is a PBF with \1 compression, which is not supported", _REWRITE),
    (r"unknown compression method", "has a PBF block that is empty or of an unknown compression", _REWRITE),
    (r"does not have expected type", "has a second PBF header, or a block of an unknown type", _REWRITE),
    (r"overlong string|OSM [\w ]+ is too long", "holds a tag, role or name of more than 1,024 bytes", _MEND),
    (r"Unicode codepoint", "holds text that is not UTF-8", _MEND),
    (r"object version", "holds an element with an impossible version", _MEND),
    (r"changeset_id must be|uid out of range", "holds an impossible changeset or user id", _MEND),
    (r"invalid location|coordinate", "holds coordinates that are not valid", _MEND),
    (r"can not parse timestamp", "holds a timestamp that is not valid", _MEND),
    (r"OPL error", "is not valid OPL", _MEND),
]
_DAMAGE = re.compile(r"(PBF|o5m format|gzip) error|exception|uncompress|decompression|out.of.range")


def explained(file: OsmFile, text: str) -> PipelineError:
    if found := re.search(r"OPL error.* on line (\d+)", text):  # osmium counts lines from 0
        return BadInput(f"{file.origin} is not valid OPL at line {int(found[1]) + 1}.", "Mend that line.")
    for pattern, fault, remedy in _FAULTS:
        if found := re.search(pattern, text):
            return BadInput(f"{file.origin} {found.expand(fault)}.", remedy)
    if _DAMAGE.search(text):
        return unreadable(file.origin, "part of its data cannot be decoded")
    if "bad_alloc" in text:
        return TryLater(f"Memory ran out while reading {file.origin}.", "Free some memory and try again.")
    return PipelineError(
        f"The parser stopped before the end of {file.origin}.",
        "Check that memory is free and that `osmium fileinfo -e` reads the file, then try again.",
    )

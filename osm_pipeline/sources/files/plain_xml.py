"""Recognises XML as servers and osmium write it, the only kind that osmium is trusted to read.

Elsewhere osmium can go wrong without a word: it ignores action="delete", revives a delete that says
visible="true", reads lat="1e99" and a missing id as 0, and loses the nodes that follow a way's first tag.
"""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

_UP_TO_LAST_ELEMENT = re.compile(rb".*(?=<(node|way|relation) )", re.DOTALL)
_LONG_TEXT = 1 << 14

_TEXT = '"[^"]*"'
_NUMBER = r'"\d{1,9}"'
_ID = r'"\d+"'
_DEGREES = r'"-?\d{1,3}(\.\d{1,20})?"'
_DAY = r"(19[7-9]|20\d)\d-((0[^2]|1\d)-\d\d|02-([01]\d|2[0-8]))|20([02468][048]|[13579][26])-02-29"
_TIME = rf'"({_DAY})T\d\d:\d\d:[0-5]\dZ"'
_LOCATION = f"(lat|lon)={_DEGREES}"
_METADATA = f"(version|changeset|uid)={_NUMBER}|timestamp={_TIME}|user={_TEXT}|{_LOCATION}"
_TAGS = rf"(<tag k={_TEXT} v={_TEXT} ?/>\s*)*"
_NODES = rf"(<nd ref={_ID}( {_LOCATION})* ?/>\s*)+"
_MEMBERS = rf'(<member type="(node|way|relation)" ref={_ID} role={_TEXT} ?/>\s*)*'
_BOUNDS = rf"<bounds?( (min|max){_LOCATION}| (box|origin)={_TEXT})* ?/>"
_OPENING = re.compile(
    rb"""(<\?xml version=.1\.0.( encoding=.(UTF|utf)-8.)? ?\?>)?\s*<(osm|osmChange)( [\w:]+="[^"]*")+ ?>"""
)


def _grammar(attribute: str, way: str, other: str) -> str:
    attributes = f"id={_ID}( ({attribute}))* ?"
    return (
        rf"^(\s|<(node|relation) {attributes}(/>|>\s*{_MEMBERS}{_TAGS}</(node|relation)>)"
        rf"|<way {attributes}({way})|{_BOUNDS}|{other})*$"
    )


_EXTRACT = _grammar(f'{_METADATA}|visible="true"', rf">\s*{_NODES}{_TAGS}</way>", "</osm>")
_CHANGES = _grammar(
    _METADATA, rf"/>|>\s*({_NODES})?{_TAGS}</way>", "</?(create|modify|delete)/?>|</osmChange>"
)


def is_plain(chunks: Iterable[bytes]) -> bool:
    """Stops at the first chunk that is not. Whether the XML is well-formed is left to its parser."""
    chunks = iter(chunks)
    rest = next(chunks, b"")
    opening = _OPENING.match(rest)
    if not opening or b' version="0.6"' not in opening[0] or b"Overpass" in opening[0]:
        return False
    grammar = _CHANGES if b"<osmChange" in opening[0] else _EXTRACT
    rest = rest[opening.end() :]
    for chunk in chunks:
        cut = found.end() if (found := _UP_TO_LAST_ELEMENT.match(rest)) else 0
        if cut and not _matches(rest[:cut], grammar):
            return False
        rest = rest[cut:] + chunk
    return _matches(rest, grammar)


def _matches(text: bytes, grammar: str) -> bool:
    # osmium cuts a user name of 64 kB short. Such a name fills one of these stretches.
    for start in range(0, len(text) - _LONG_TEXT, _LONG_TEXT):
        if text.find(b'"', start, start + _LONG_TEXT) < 0:
            return False
    # Arrow's engine takes one step for each byte, and is many times faster than Python's.
    return bool(pc.match_substring_regex(pa.scalar(text, pa.binary()), grammar).as_py())

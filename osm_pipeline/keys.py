"""Element keys: OSM id × 10, plus 1 for a node, 2 for a way, 3 for a relation."""

import re

from osm_pipeline.errors import UsageError

NODE, WAY, RELATION = 1, 2, 3
TYPE_NAMES = ("", "node", "way", "relation")
MAX_ID = 2**53

_REFERENCE = re.compile(
    r"(?:(?:https?://)?(?:[\w-]+\.)*(?:openstreetmap|osm)\.org/(?:browse/|api/0\.6/)?)?"
    r"(node|way|relation|n|w|r)[/ ]?(\d{1,16})(?:[/?#].*)?",
    re.IGNORECASE | re.ASCII,
)


def label(key: int) -> str:
    """Such as `way/123`."""
    return f"{TYPE_NAMES[key % 10]}/{key // 10}"


def parse_reference(text: str) -> int:
    """The key for `way/123`, `w123` or an openstreetmap.org URL."""
    found = _REFERENCE.fullmatch(text.strip())
    if not found:
        raise UsageError(
            f"{text!r} names no OSM element.", "Write way/123, w123 or an openstreetmap.org URL."
        )
    return int(found[2]) * 10 + "nwr".index(found[1][0].lower()) + 1

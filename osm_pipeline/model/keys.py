"""Element keys: OSM id × 10, plus 1 for a node, 2 for a way, 3 for a relation."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from osm_pipeline.errors import UsageError

if TYPE_CHECKING:
    from osm_pipeline._util.arrays import Ints

Keys = TypeVar("Keys", int, "Ints")  # one number, or an array of them

NODE, WAY, RELATION = 1, 2, 3
TYPE_NAMES = ("", "node", "way", "relation")
MAX_ID = 2**53

_REFERENCE = re.compile(
    r"(?:(?:https?://)?(?:[\w-]+\.)*(?:openstreetmap|osm)\.org/(?:browse/|api/0\.6/)?)?"
    r"(node|way|relation|n|w|r)[/ ]?(\d{1,16})(?:[/?#].*)?",
    re.IGNORECASE | re.ASCII,
)


def make_key(osm_type: Any, osm_id: Keys) -> Keys:
    """`osm_type` is NODE, WAY or RELATION, or an array of those."""
    key: Keys = osm_id * 10 + osm_type
    return key


def type_of(key: Keys) -> Keys:
    return key % 10


def id_of(key: Keys) -> Keys:
    return key // 10


def rank_of(key: Keys) -> Keys:
    """A number that sorts as OSM files do: by type, and then by id."""
    return type_of(key) << 56 | id_of(key)


def key_of_rank(rank: Keys) -> Keys:
    return make_key(rank >> 56, rank & (1 << 56) - 1)


def type_sql(column: str) -> str:
    return f"{column} % 10"


def type_name_sql(column: str) -> str:
    return f"{list(TYPE_NAMES[1:])}[{type_sql(column)}]"


def key_sql(type_name_column: str, id_column: str) -> str:
    return f"{id_column} * 10 + list_position({list(TYPE_NAMES[1:])}, {type_name_column})"


def id_sql(column: str) -> str:
    return f"{column} // 10"


def label(key: int) -> str:
    """Such as `way/123`."""
    return f"{TYPE_NAMES[type_of(key)]}/{id_of(key)}"


def examples(keys: Sequence[int], most: int = 5) -> str:
    """Such as `way/1, way/2 and 7 more`."""
    more = f" and {len(keys) - most:,} more" if len(keys) > most else ""
    return ", ".join(map(label, keys[:most])) + more


def parse_reference(text: str) -> int:
    """The key for `way/123`, `w123` or an openstreetmap.org URL."""
    found = _REFERENCE.fullmatch(text.strip())
    if not found:
        raise UsageError(
            f"{text!r} names no OSM element.", "Write way/123, w123 or an openstreetmap.org URL."
        )
    return make_key("nwr".index(found[1][0].lower()) + 1, int(found[2]))

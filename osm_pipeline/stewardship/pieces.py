"""An element and its parts as the published copy holds them, for what has no row to draw."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline.model.elements import SUBSTANCE, UNITS_PER_DEGREE
from osm_pipeline.model.keys import NODE, RELATION, WAY, make_key, type_of
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements import packed_tables

_MAX_ELEMENTS = 100_000
_COLUMNS = ["key", *SUBSTANCE]
# A key's last row stands.
_RECENT = f"""
    SELECT {", ".join(_COLUMNS)} FROM internal.recent_element WHERE key IN (FROM wanted) ORDER BY rowid
"""
# The first edit or correction after a change set has recorded what it replaced.
_REPLACED_SINCE = f"""
    SELECT {", ".join(_COLUMNS)}
    FROM (SELECT change_set_id, rowid AS place, key,
                 {", ".join(f"before_{each} AS {each}" for each in SUBSTANCE)}
          FROM internal.element_edit WHERE is_applied
          UNION ALL
          SELECT change_set_id, 0, {", ".join(_COLUMNS)} FROM internal.correction WHERE NOT is_quarantine)
    WHERE key IN (FROM wanted) AND change_set_id > $at
    QUALIFY row_number() OVER (PARTITION BY key ORDER BY change_set_id, place) = 1 AND visible NOT NULL
"""
_HELD_BACK = f"""
    SELECT {", ".join(_COLUMNS)} FROM internal.correction
    WHERE key IN (FROM wanted) AND is_quarantine AND change_set_id <= $at AND coalesce(ended_by > $at, true)
"""

Place = tuple[float, float]


@dataclass(frozen=True)
class Element:
    key: int
    tags: dict[str, str]
    place: Place | None
    parts: list[int]  # the keys of a way's nodes, or of the ways and relations in a relation
    members: list[tuple[int, str]]  # all of a relation's, with their roles

    @property
    def is_blank(self) -> bool:
        """As a redaction leaves it."""
        return not (self.tags or self.place or self.parts or self.members)


@dataclass(frozen=True)
class Pieces:
    key: int
    elements: dict[int, Element]  # those that exist, from the whole down to its nodes
    is_cut_short: bool  # there were too many to read

    def place_of(self, key: int) -> Place | None:
        return self.elements[key].place if key in self.elements else None

    def of_type(self, osm_type: int) -> list[Element]:
        return [each for each in self.elements.values() if type_of(each.key) == osm_type]

    def line_of(self, way: Element) -> BaseGeometry:
        """No segment crosses a missing node."""
        places = groupby(map(self.place_of, way.parts), bool)
        runs = [[*filter(None, run)] for is_known, run in places if is_known]
        if lines := [run for run in runs if len(set(run)) > 1]:
            return shapely.MultiLineString(lines)
        return shapely.MultiPoint([run[0] for run in runs])

    @property
    def shape(self) -> BaseGeometry:
        """A point or lines. Nothing is assembled into an area."""
        if place := self.place_of(self.key):
            return shapely.Point(place)
        parts = shapely.get_parts([self.line_of(way) for way in self.of_type(WAY)])
        return shapely.MultiLineString([each for each in parts if each.geom_type == "LineString"])

    def missing(self) -> Iterator[tuple[Element, int]]:
        """Each part that the store lacks, with the way or relation that wants it."""
        for whole in () if self.is_cut_short else self.elements.values():
            for key in dict.fromkeys(whole.parts):
                if key not in self.elements or (type_of(key) == NODE and not self.place_of(key)):
                    yield whole, key


def pieces_of(db: Database, key: int, *, upstream_at: int | None = None) -> Pieces:
    return pieces_of_each(db, [key], upstream_at=upstream_at)[0]


def pieces_of_each(db: Database, keys: Collection[int], *, upstream_at: int | None = None) -> list[Pieces]:
    elements: dict[int, Element] = {}
    asked, level = set[int](), {*keys}
    while level and len(asked) + len(level) <= _MAX_ELEMENTS:
        asked |= level
        found = elements_in(db, level, upstream_at=upstream_at)
        elements |= found
        level = {part for each in found.values() for part in each.parts} - asked
    return [Pieces(key, _reached_from(key, elements), is_cut_short=bool(level)) for key in keys]


def _reached_from(key: int, elements: dict[int, Element]) -> dict[int, Element]:
    reached: dict[int, Element] = {}
    level = [key]
    while level := sorted((elements.keys() & level) - reached.keys()):
        reached |= {each: elements[each] for each in level}
        level = [part for each in level for part in elements[each].parts]
    return reached


def elements_in(db: Database, keys: Iterable[int], *, upstream_at: int | None = None) -> dict[int, Element]:
    """Those that exist. With `upstream_at`, as they were at that change set, with every held edit let in."""
    wanted = np.array(sorted(keys), np.int64)
    rows = rows_in_force(db, wanted)
    for query in () if upstream_at is None else (_REPLACED_SINCE, _HELD_BACK):
        rows |= {row["key"]: row for row in db.records(query, {"at": upstream_at}, wanted=key_table(wanted))}
    return {key: _element(row) for key, row in rows.items() if row["visible"]}


def rows_in_force(db: Database, keys: Iterable[int]) -> dict[int, dict[str, Any]]:
    wanted = np.array(sorted(keys), np.int64)
    rows = packed_tables.current(db, wanted).select(_COLUMNS).to_pylist()
    return {row["key"]: row for row in (*rows, *db.records(_RECENT, wanted=key_table(wanted)))}


def parts_from(key: int, refs: list[int] | None, tags: dict[str, str] | None = None) -> list[int]:
    """What shapes an element. A relation's nodes never do, and an area's relations do not either."""
    if type_of(key) == WAY:
        return [make_key(NODE, id) for id in refs or ()]
    kinds = (WAY,) if is_area(tags or {}) else (WAY, RELATION)
    return [member for member in refs or () if type_of(member) in kinds]


def is_area(relation_tags: dict[str, str]) -> bool:
    return relation_tags.get("type") in ("multipolygon", "boundary")


def _element(row: dict[str, Any]) -> Element:
    key, x, y, refs, tags = row["key"], row["x"], row["y"], row["refs"], dict(row["tags"] or {})
    place = None if x is None or y is None else (x / UNITS_PER_DEGREE, y / UNITS_PER_DEGREE)
    members = [*zip(refs or (), row["roles"] or (), strict=True)] if type_of(key) == RELATION else []
    return Element(key, tags, place, parts_from(key, refs, tags), members)

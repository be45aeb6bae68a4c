"""A case's feature before and after the edit that it holds back, or did hold back."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal

import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline.config.home import Home
from osm_pipeline.lineage.history import rows_at
from osm_pipeline.model.keys import WAY, id_of, type_of
from osm_pipeline.stewardship.breakage import is_broken_outline
from osm_pipeline.stewardship.cases import classes_of
from osm_pipeline.stewardship.pieces import Pieces, Place, pieces_of, pieces_of_each
from osm_pipeline.store.database import Database

Outcome = Literal["creates", "deletes", "unclassifies", "breaks", "changes", "unknown"]

_CASE = """
    SELECT feature_key, change_set_id, closed_by,
           coalesce(closed_by - 1, (SELECT change_set_id FROM replication_state))
    FROM internal.quarantine_case WHERE case_id = ?
"""


@dataclass(frozen=True)
class Side:
    tags: dict[str, str]
    class_key: str | None
    shape: BaseGeometry | None


@dataclass(frozen=True)
class Comparison:
    opened_in: int
    closed_in: int | None
    outcome: Outcome  # `unclassifies` and `breaks` leave the element, and take the feature away
    before: Side
    after: Side
    is_reshaped: bool


_NOTHING = Side({}, None, None)


def comparison_of(db: Database, home: Home, case_id: int) -> Comparison:
    key, opened_in, closed_in, last = db.rows(_CASE, [case_id])[0]
    (row,) = rows_at(db, [(key, last)], "tags, class_key, ST_AsWKB(geom) AS wkb")
    before = Side(row["tags"] or {}, row["class_key"], shapely.from_wkb(row["wkb"])) if row else _NOTHING
    pieces = pieces_of(db, key, upstream_at=last)
    after = _side_of(home, pieces)
    outcome: Outcome = "changes"
    if key not in pieces.elements:
        outcome = "deletes"
    elif pieces.elements[key].is_blank:
        outcome = "unknown"
    elif not row:
        outcome = "creates"
    elif not after.class_key:
        outcome = "unclassifies"
    elif row["tags"] is None:
        outcome = "unknown"
    is_reshaped = False
    if before.shape and after.shape and not pieces.is_cut_short:
        is_reshaped = _is_reshaped(db, before.shape, pieces, is_open=not closed_in)
    if outcome == "changes" and is_reshaped and shapely.area(before.shape) and is_broken_outline(pieces):
        outcome = "breaks"
    return Comparison(opened_in, closed_in, outcome, before, after, is_reshaped)


def held_shapes(db: Database, keys: Collection[int]) -> dict[int, BaseGeometry]:
    """Upstream's, for the features that a case has kept from being created."""
    if not keys:
        return {}
    now = db.value("SELECT change_set_id FROM replication_state")
    return {each.key: each.shape for each in pieces_of_each(db, keys, upstream_at=now)}


def _side_of(home: Home, pieces: Pieces) -> Side:
    if not (element := pieces.elements.get(pieces.key)):
        return _NOTHING
    refs = [*map(id_of, element.parts)] if type_of(element.key) == WAY else element.parts
    (class_key,) = classes_of(home, [{"key": element.key, "tags": element.tags, "refs": refs}])
    return Side(element.tags, class_key, None if pieces.shape.is_empty else pieces.shape)


def _is_reshaped(db: Database, built: BaseGeometry, pieces: Pieces, *, is_open: bool) -> bool:
    """The elements of an open case's row are still in force. Of a closed case, only the row is left."""
    if is_open:
        return bool(pieces_of(db, pieces.key).shape != pieces.shape)
    lines = built.boundary if built.area else built
    if built.geom_type in ("Point", "LineString"):
        return _vertices(built) != _vertices(pieces.shape)
    return _segments(lines) != _segments(pieces.shape)  # building it may have turned or joined its ways


def _vertices(shape: BaseGeometry) -> list[Place]:
    return [(x, y) for (x, y), _ in groupby(shapely.get_coordinates(shape).round(7).tolist())]


def _segments(lines: BaseGeometry) -> set[frozenset[Place]]:
    return {frozenset(ends) for line in shapely.get_parts(lines) for ends in pairwise(_vertices(line))}

"""A region's outline, and the wider zones around it that decide what the store keeps."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util.arrays import Flags, Floats
from osm_pipeline._util.world import within_the_world
from osm_pipeline.region.widening import widened
from osm_pipeline.store.boxes import shapes_of
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store

AREAS_KM = 10  # boundaries are kept at least this far around the region
CELL_DEGREES = 0.1  # and for one such cell around the point of each feature that reaches further


@dataclass(frozen=True)
class Zones:
    """Each zone holds the one before. Not for two threads at once, as GEOS prepares them lazily."""

    source: str  # as the user gave it
    buffer_km: float
    outline: BaseGeometry  # a feature is in the table if it intersects this
    near: BaseGeometry  # half the buffer, where the extract covers it: what is unknown here is listed
    buffer: BaseGeometry  # every element that reaches into this is kept
    areas: BaseGeometry  # every administrative boundary that reaches into this is kept
    holds_all_areas: bool = False  # until the extract or the feed has a boundary beyond `areas`

    def __post_init__(self) -> None:
        shapely.prepare([self.outline, self.near, self.buffer, self.areas])

    @classmethod
    def around(cls, source: str, buffer_km: float, outline: BaseGeometry) -> Self:
        near, buffer, areas = (
            widened(outline, km) for km in (buffer_km / 2, buffer_km, max(buffer_km, AREAS_KM))
        )
        if buffer_km:  # an intricate outline is followed loosely, and otherwise for each distance
            buffer |= near
            areas |= buffer
        return cls(source, buffer_km, outline, near, buffer, areas)

    @classmethod
    def read(cls, db: Database) -> Self | None:
        """None if the store has no region."""
        rows = db.rows(f"SELECT {', '.join(each.name for each in fields(cls))} FROM internal.region_zones")
        if not rows:
            return None
        source, buffer_km, *shapes, holds_all_areas = rows[0]
        outline, near, buffer, areas = shapely.from_wkb(shapes)
        return cls(source, buffer_km, outline, near, buffer, areas, holds_all_areas)

    def know_the_areas_in(self, boxes: Floats) -> Flags:
        """Whether each box reaches a place where the store has every boundary."""
        return np.ones(len(boxes), bool) if self.holds_all_areas else boxes_meet(self.areas, boxes)

    def with_areas_around(self, points: Floats) -> Self:
        """Widens `areas`, so that it holds each of these points with room to move."""
        points = points[~shapely.intersects_xy(self.buffer, points[:, 0], points[:, 1])]
        west, south = np.unique(np.floor(points / CELL_DEGREES), axis=0).T
        cells = shapely.box(*(CELL_DEGREES * side for side in (west - 1, south - 1, west + 2, south + 2)))
        return replace(self, areas=within_the_world(shapely.union_all([self.areas, *cells])))


def save_zones(store: Store, zones: Zones | None) -> None:
    store.execute("DELETE FROM internal.region_zones")
    if zones:
        shapes = shapely.to_wkb([zones.outline, zones.near, zones.buffer, zones.areas])
        store.execute(
            "INSERT INTO internal.region_zones VALUES (?, ?, ?, ?, ?, ?, ?)",
            [zones.source, zones.buffer_km, *shapes, zones.holds_all_areas],
        )


def boxes_meet(zone: BaseGeometry, boxes: Floats) -> Flags:
    """Whether each box intersects the zone. A box may be a point, or NaN for none."""
    west, south, east, north = zone.bounds
    meets: Flags = (
        (boxes[:, 0] <= east) & (boxes[:, 1] <= north) & (boxes[:, 2] >= west) & (boxes[:, 3] >= south)
    )
    if len(rows := np.flatnonzero(meets)):
        meets[rows] = shapely.intersects_xy(zone, boxes[rows, 0], boxes[rows, 1])
        rows = rows[~meets[rows] & (boxes[rows, :2] != boxes[rows, 2:]).any(axis=1)]
        # A little larger, so that the box of a straight line is a valid polygon.
        meets[rows] = shapely.intersects(zone, shapes_of(boxes[rows] + (0, 0, 1e-9, 1e-9)))
    return meets


def record_region(store: Store, change_set_id: int) -> None:
    store.execute(
        """INSERT INTO internal.region SELECT ?, source, buffer_km, ST_GeomFromWKB(outline)
           FROM (VALUES (1)) LEFT JOIN internal.region_zones ON true""",
        [change_set_id],
    )

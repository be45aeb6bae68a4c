"""The first page, and where the store lies."""

import shapely
from shapely.geometry import mapping
from shapely.geometry.base import BaseGeometry
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from osm_pipeline._util.world import view_of
from osm_pipeline.store.database import Database
from osm_pipeline.store.format_version import format_of
from osm_pipeline.web.overlay import light
from osm_pipeline.web.rendering import page, published

_RECENT = 8
_HAS_STATISTICS = """
    SELECT count(*) FROM internal.watermark JOIN replication_state USING (change_set_id)
    WHERE product = 'area_stats' AND definition NOT NULL
"""
_CLASSES_FROM_STATISTICS = "SELECT class_key, sum(features) FROM area_stats GROUP BY 1 ORDER BY 2 DESC, 1"
_CLASSES = "SELECT class_key, count(*) FROM fact_feature GROUP BY 1 ORDER BY 2 DESC, 1"
# Not the whole extent: borders, ferries and the pylons of power lines trail far beyond an extract.
_BULK = """
    SELECT approx_quantile(west, 0.04), approx_quantile(south, 0.04),
           approx_quantile(east, 0.96), approx_quantile(north, 0.96),
           approx_quantile((west + 360) % 360, 0.04), approx_quantile((east + 360) % 360, 0.96)
    FROM fact_feature
    WHERE name IS NOT NULL OR NOT EXISTS (FROM fact_feature WHERE name IS NOT NULL)
"""


def overview(request: Request) -> Response:
    with published(request) as db:
        return page(
            request,
            "overview.html",
            recent=db.records(f"FROM change_set ORDER BY change_set_id DESC LIMIT {_RECENT}"),
            position=db.records("FROM replication_state")[0],
            classes=db.rows(_CLASSES_FROM_STATISTICS if db.value(_HAS_STATISTICS) else _CLASSES),
            region=_of_region(db, "source"),
        )


def extent(request: Request) -> Response:
    """Where the map opens, or null in an empty store."""
    with published(request) as db:
        outline = _outline(db)
        box = view_of(outline) if outline else _bulk(db)
    return JSONResponse(None if None in box else box)


def _bulk(db: Database) -> tuple[float, ...]:
    """Across 180° if that is much narrower. Its east is then greater than 180."""
    west, south, east, north, left, right = db.rows(_BULK)[0]
    if west is not None and 0 < right - left < 180 < east - west:
        west, east = left, right
    return west, south, east, north


def region(request: Request) -> Response:
    """The region's outline as a GeoJSON geometry, or null if the store holds a whole extract."""
    with published(request) as db:
        outline = _outline(db)
    return JSONResponse(mapping(light(outline)) if outline else None)


def _outline(db: Database) -> BaseGeometry | None:
    wkb = _of_region(db, "outline")
    return shapely.from_wkb(wkb) if wkb else None


def _of_region(db: Database, column: str) -> str | bytes | None:
    return db.value(f"SELECT {column} FROM internal.region_zones") if format_of(db) > 1 else None

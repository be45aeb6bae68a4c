"""The first page, and where the store lies."""

from shapely.geometry import mapping
from shapely.geometry.base import BaseGeometry
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from osm_pipeline._util.world import view_of
from osm_pipeline.products.refresh.watermarks import is_current
from osm_pipeline.region.zones import Zones
from osm_pipeline.store.database import Database
from osm_pipeline.web.overlay import light
from osm_pipeline.web.rendering import page, published

_RECENT = 8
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
            classes=db.rows(_CLASSES_FROM_STATISTICS if is_current(db, "area_stats") else _CLASSES),
            region=zones.source if (zones := Zones.read(db)) else None,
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
    return zones.outline if (zones := Zones.read(db)) else None

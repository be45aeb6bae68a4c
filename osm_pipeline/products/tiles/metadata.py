"""The entries of the MBTiles file's metadata."""

import json

import numpy as np

from osm_pipeline._util.world import narrowest_span, view_of
from osm_pipeline.ingest.extent import Extent
from osm_pipeline.products.tiles import grid
from osm_pipeline.products.tiles.build import OWN_PROPERTIES
from osm_pipeline.products.tiles.mbtiles import Stamp
from osm_pipeline.products.tiles.style import Style
from osm_pipeline.region.zones import Zones
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store

Bounds = tuple[float, float, float, float]

_EXTENT = "SELECT min(west), min(south), max(east), max(north)"
_OPENED_AND_CLOSED = f"""
    {_EXTENT} FROM fact_feature WHERE snapshot_key > $since
    UNION ALL
    {_EXTENT} FROM (SELECT unnest(old_bbox) FROM feature_change WHERE change_set_id > $since)
"""
_OUTWARDS = np.array([-1, -1, 1, 1])


def extent_of(db: Database, before: Stamp | None) -> Bounds | None:
    """The box round all features. They are scanned only if one that lay on its edge has drawn back."""
    if before and before.extent:
        rows = db.rows(_OPENED_AND_CLOSED, {"since": before.change_set_id})
        known, opened, closed = np.array([before.extent, *rows], float) * _OUTWARDS
        if not ((closed >= known) & ~(opened >= known)).any():
            west, south, east, north = (np.fmax(known, opened) * _OUTWARDS).tolist()
            return west, south, east, north
    (extent,) = db.rows(f"{_EXTENT} FROM fact_feature")
    return None if None in extent else extent


def entries(style: Style, store: Store, extent: Bounds | None, attribution: str) -> dict[str, str]:
    zones = Zones.read(store)
    # Whole features trail far beyond a region, but only there do the tiles show everything.
    west, south, east, north = zones.outline.bounds if zones else extent or (-180, -90, 180, 90)
    left, right = west, east  # bounds cannot cross 180°, but the view that a map opens with can
    if zones:
        left, _, right, _ = view_of(zones.outline)
    elif extent and east - west > 180:
        columns = np.flatnonzero(Extent.read(store).cells.any(axis=1)).astype(np.float64) - 180
        if len(columns) and (span := narrowest_span(columns, columns + 1))[1] > 180:
            left, right = span
    south, north = np.clip([south, north], -grid.MAX_LATITUDE, grid.MAX_LATITUDE).tolist()
    middle = (left + right) / 2
    fitting_zoom = int(np.log2(360 / max(right - left, north - south, 1e-4)))
    zoom = min(max(fitting_zoom, style.min_zoom), style.max_zoom)
    fields = dict.fromkeys((*OWN_PROPERTIES, *(tag for tag in style.tags if tag != "*")), "String")
    layers = [
        {"id": name, "fields": fields, "minzoom": first, "maxzoom": style.max_zoom}
        for name, first in zip(style.names, style.first_zooms.tolist(), strict=True)
        if first <= style.max_zoom
    ]
    return {
        "name": "osm-pipeline",
        "type": "baselayer",
        "format": "pbf",
        "minzoom": str(style.min_zoom),
        "maxzoom": str(style.max_zoom),
        "bounds": f"{west:.7f},{south:.7f},{east:.7f},{north:.7f}",
        "center": f"{middle - 360 * (middle > 180):.7f},{(south + north) / 2:.7f},{zoom}",
        "attribution": attribution,
        "json": json.dumps({"vector_layers": layers}),
    }

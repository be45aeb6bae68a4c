"""The entries of the MBTiles file's metadata."""

import json

import numpy as np

from osm_pipeline.products.tiles import grid
from osm_pipeline.products.tiles.build import OWN_PROPERTIES
from osm_pipeline.products.tiles.mbtiles import Stamp
from osm_pipeline.products.tiles.style import Style
from osm_pipeline.store.database import Database

Extent = tuple[float, float, float, float]

_EXTENT = "SELECT min(west), min(south), max(east), max(north)"
_OPENED_AND_CLOSED = f"""
    {_EXTENT} FROM fact_feature WHERE snapshot_key > $since
    UNION ALL
    {_EXTENT} FROM (SELECT unnest(old_bbox) FROM feature_change WHERE change_set_id > $since)
"""
_OUTWARDS = np.array([-1, -1, 1, 1])


def extent_of(db: Database, before: Stamp | None) -> Extent | None:
    """The box round all features. They are scanned only if one that lay on its edge has drawn back."""
    if before and before.extent:
        rows = db.rows(_OPENED_AND_CLOSED, {"since": before.change_set_id})
        known, opened, closed = np.array([before.extent, *rows], float) * _OUTWARDS
        if not ((closed >= known) & ~(opened >= known)).any():
            west, south, east, north = (np.fmax(known, opened) * _OUTWARDS).tolist()
            return west, south, east, north
    (extent,) = db.rows(f"{_EXTENT} FROM fact_feature")
    return None if None in extent else extent


def entries(style: Style, extent: Extent | None, attribution: str) -> dict[str, str]:
    west, south, east, north = extent or (-180, -90, 180, 90)
    south, north = np.clip([south, north], -grid.MAX_LATITUDE, grid.MAX_LATITUDE).tolist()
    fitting_zoom = int(np.log2(360 / max(east - west, north - south, 1e-4)))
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
        "center": f"{(west + east) / 2:.7f},{(south + north) / 2:.7f},{zoom}",
        "attribution": attribution,
        "json": json.dumps({"vector_layers": layers}),
    }

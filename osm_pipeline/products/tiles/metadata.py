"""The entries of the MBTiles file's metadata."""

import json
from collections.abc import Mapping

import numpy as np

from osm_pipeline._util.world import narrowest_span
from osm_pipeline.ingest.extent import Extent
from osm_pipeline.products.tiles import grid
from osm_pipeline.products.tiles.grid import Bounds
from osm_pipeline.products.tiles.style import Style
from osm_pipeline.store.live import Store

_WORLD = (-180, -90, 180, 90)


def box_around(*boxes: Bounds | None) -> Bounds | None:
    if not (given := [box for box in boxes if box and not np.isnan(box[0])]):
        return None
    west, south, east, north = (np.max(given * grid.OUTWARDS, axis=0) * grid.OUTWARDS).tolist()
    return west, south, east, north


def view_of_extent(store: Store, extent: Bounds | None) -> Bounds | None:
    """Bounds cannot cross 180°, but the view that a map opens with can."""
    if extent and extent[2] - extent[0] > 180:
        columns = np.flatnonzero(Extent.read(store).cells.any(axis=1)).astype(np.float64) - 180
        if len(columns) and (span := narrowest_span(columns, columns + 1))[1] > 180:
            return span[0], extent[1], span[1], extent[3]
    return extent


def entries(
    name: str,
    style: Style,
    fields: Mapping[str, Mapping[str, str]],
    bounds: Bounds | None,
    view: Bounds | None,
    attribution: str,
) -> dict[str, str]:
    """`fields` has the type of each attribute, by layer."""
    limits = np.array([180, grid.MAX_LATITUDE] * 2)
    left, bottom, right, top = np.clip(view or _WORLD, -limits, np.add(limits, (0, 0, 360, 0))).tolist()
    middle = (left + right) / 2
    fitting_zoom = int(np.log2(360 / max(right - left, top - bottom, 1e-4)))
    zoom = min(max(fitting_zoom, style.min_zoom), style.max_zoom)
    layers = [
        {"id": layer, "fields": fields.get(layer, {}), "minzoom": first, "maxzoom": style.max_zoom}
        for layer, first in zip(style.names, style.first_zooms.tolist(), strict=True)
        if first <= style.max_zoom
    ]
    return {
        "name": name,
        "type": "baselayer",
        "format": "pbf",
        "minzoom": str(style.min_zoom),
        "maxzoom": str(style.max_zoom),
        "bounds": ",".join(f"{side:.7f}" for side in np.clip(bounds or _WORLD, -limits, limits)),
        "center": f"{middle - 360 * (middle > 180):.7f},{(bottom + top) / 2:.7f},{zoom}",
        "attribution": attribution,
        "json": json.dumps({"vector_layers": layers}),
    }


def fields_in(entries: Mapping[str, str]) -> dict[str, dict[str, str]]:
    return {layer["id"]: layer["fields"] for layer in json.loads(entries["json"])["vector_layers"]}

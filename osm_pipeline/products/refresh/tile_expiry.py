"""The tiles that a range of change sets made stale, for caches and for the map."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import shapely

from osm_pipeline.config.home import VECTOR_TILES, Home
from osm_pipeline.errors import OutOfStep, UsageError
from osm_pipeline.lineage.changes import read_changes
from osm_pipeline.products.refresh.graph import declared_graph
from osm_pipeline.products.refresh.log import tiles_refreshed
from osm_pipeline.products.refresh.watermarks import products_behind
from osm_pipeline.products.scope import MAX_FEATURES
from osm_pipeline.products.tiles import cover, grid, mbtiles
from osm_pipeline.products.tiles.metadata import box_around
from osm_pipeline.products.tiles.style import Style, class_layers, style_of
from osm_pipeline.store.database import Database

MAX_ZOOM = 20

_EXTENT = """
    SELECT min(box.west), min(box.south), max(box.east), max(box.north)
    FROM (SELECT {'west': west, 'south': south, 'east': east, 'north': north} AS box FROM fact_feature
          UNION ALL
          SELECT old_bbox FROM feature_change WHERE change_set_id >= ?)
"""
_RECLASSIFIED = (
    "SELECT bool_or(reason = 'reclassification') FROM change_set WHERE change_set_id BETWEEN ? AND ?"
)


def dirty_tiles(
    db: Database,
    home: Home,
    first_change_set: int,
    last_change_set: int,
    zooms: Iterable[int] | None = None,
    tileset: str = VECTOR_TILES,
) -> Iterator[tuple[int, int, int]]:
    """Each tile's z, x and y (from the north), once, in no set order. `db` may be read-only.

    `zooms` defaults to those of the tiles. After a reclassification or a reconstruction, or too many
    changes to read, that is every tile in the data's extent: mind that they can be very many.
    """
    settings = home.tile_settings(tileset)
    wanted = sorted(set(range(settings.min_zoom, settings.max_zoom + 1) if zooms is None else zooms))
    if wanted and not 0 <= wanted[0] <= wanted[-1] <= MAX_ZOOM:
        raise UsageError(
            f"Zooms {wanted[0]} to {wanted[-1]} are out of range.", f"Choose from 0 to {MAX_ZOOM}."
        )
    if not wanted or first_change_set > last_change_set:
        return iter(())
    if tileset != VECTOR_TILES:
        return _of_tileset(db, home, tileset, first_change_set, last_change_set, wanted)
    # The list may be for someone else's tiles, which draw even the largest features.
    style = replace(
        style_of(class_layers(db), home.settings.tiles).at_zooms(wanted[0], wanted[-1]),
        max_tiles_per_feature=np.inf,
    )
    return _listed(_footprints(db, home, first_change_set, last_change_set, style), style, wanted)


def _footprints(db: Database, home: Home, first: int, last: int, style: Style) -> cover.Footprints:
    changes = read_changes(db, first, last, limit=MAX_FEATURES)
    is_on_record = not changes.unknown and not db.value(_RECLASSIFIED, [first, last])
    if is_on_record and changes.count and changes.sides is not None:
        # With the tiles switched off, the list is for someone else's, which may show any tag.
        edges = declared_graph(home).edges_into(VECTOR_TILES)
        return cover.footprints_of(changes.read_by(edges[0]) if edges else changes.sides, style)
    extents = [] if is_on_record and not changes.count else db.rows(_EXTENT, [first])
    boxes = [shapely.box(*np.add(box, (0, 0, 1e-9, 1e-9))) for box in extents if None not in box]
    constants = (style.first_zooms.argmin(), style.first_zooms.min(), style.max_zoom)
    return cover.Footprints(
        grid.projected(np.array(boxes, object)), *(np.full(len(boxes), constant) for constant in constants)
    )


def _listed(footprints: cover.Footprints, style: Style, zooms: list[int]) -> Iterator[tuple[int, int, int]]:
    for tiles in cover.tiles(footprints, style):
        zoom, x, y = grid.zxy(tiles)
        if zoom[0] in zooms:
            yield from zip(zoom.tolist(), x.tolist(), y.tolist(), strict=True)


def _of_tileset(
    db: Database, home: Home, name: str, first: int, last: int, zooms: list[int]
) -> Iterator[tuple[int, int, int]]:
    """Only its refreshes know which tiles they changed. Deeper zooms get the tiles within those."""
    stamp, settings = mbtiles.read_stamp(home.tileset_file(name)), home.tile_settings(name)
    if not stamp or name in [each["product"] for each in products_behind(db, last)]:
        raise OutOfStep(
            f"The tileset {name} has not reached change set {last}.", "Run `osm-pipeline refresh`."
        )
    runs = tiles_refreshed(db, name, first, last)
    for zoom in zooms:
        own = min(zoom, settings.max_zoom)
        columns: dict[int, Any] = defaultdict(set)
        if runs is None and (extent := box_around(stamp.extent, stamp.earlier_extent)):
            west, south, east, north = extent
            corners = grid.projected_points(np.array([[west, north], [east, south]])).reshape(1, 4)
            left, top, right, bottom = grid.windows_of(corners, own, 0.25)[0].tolist()
            columns = dict.fromkeys(range(left, right + 1), range(top, bottom + 1))
        for run in (each for each in runs or () if each["z"] == own):
            columns[run["x"]].update(range(run["first_y"], run["last_y"] + 1))
        within = range(1 << zoom - own)
        for x, rows in columns.items():
            for y, across, down in product(rows, within, within):
                yield zoom, (x << zoom - own) + across, (y << zoom - own) + down

"""Bounds the tiles that one row may take, so that a dragged node cannot stall a refresh."""

from dataclasses import dataclass

import numpy as np
import shapely

from osm_pipeline._util.arrays import Floats, Ints, Objects
from osm_pipeline.products.tiles.style import Style


@dataclass(frozen=True, eq=False)
class Drawings:
    """What is drawn of some shapes: each shape itself, and after those the outlines of the large polygons."""

    owners: Ints  # the position of each one's shape
    shapes: Objects
    first_zooms: Ints
    last_zooms: Ints


def tiles_taken(lengths: Floats, areas: Floats | float, zoom: int) -> Floats:
    """About how many tiles a shape in the world's square meets, or crosses again."""
    taken: Floats = 4 + 1.5 * lengths * 2**zoom + areas * 4**zoom
    return taken


def drawings_of(shapes: Objects, first_zooms: Ints, style: Style) -> Drawings:
    """A shape is drawn up to the last zoom at which it is within the limit. A polygon's outline may go on."""
    lengths = shapely.length(shapes)
    last_zooms = _last_zooms(lengths, shapely.area(shapes), style)
    large = np.flatnonzero((last_zooms < style.max_zoom) & (shapely.get_dimensions(shapes) == 2))
    return Drawings(
        np.append(np.arange(len(shapes)), large),
        np.append(shapes, shapely.boundary(shapes[large])),
        np.append(first_zooms, np.maximum(first_zooms, last_zooms + 1)[large]),
        np.append(last_zooms, _last_zooms(lengths[large], np.zeros(len(large)), style)),
    )


def _last_zooms(lengths: Floats, areas: Floats, style: Style) -> Ints:
    last_zooms = np.full(len(lengths), style.max_zoom)
    for zoom in range(style.max_zoom, -1, -1):
        if not (over := tiles_taken(lengths, areas, zoom) > style.max_tiles_per_feature).any():
            break
        last_zooms[over] = zoom - 1
    return last_zooms

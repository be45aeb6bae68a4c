"""Which tiles a geometry can appear in: a quick estimate of how many, and the list."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, Objects, to_numpy
from osm_pipeline.lineage.changes import by_class, shapes_of
from osm_pipeline.products.tiles import grid
from osm_pipeline.products.tiles.large_features import drawings_of, tiles_taken
from osm_pipeline.products.tiles.style import EXTENT, Style

PAIRS_AT_ONCE = 50_000


@dataclass(frozen=True, eq=False)
class Footprints:
    shapes: Objects  # in the world's square
    layers: Ints
    first_zooms: Ints
    last_zooms: Ints


def footprints_of(sides: pa.Table, style: Style) -> Footprints:
    """What some zoom shows of the old and new geometries, in each of their layers."""
    sides = by_class(sides)
    layers = to_numpy(pc.index_in(sides["class_key"], pa.array(style.names, pa.string())), -1).astype(
        np.int64
    )
    sides, layers = sides.filter(layers >= 0), layers[layers >= 0]
    first_zooms = style.first_zooms_of(layers, sides["subclass"])
    drawn = drawings_of(grid.projected(shapes_of(sides)), first_zooms, style)
    # Where only a box is known, the feature inside it may have been small enough to draw.
    last_zooms = np.where(to_numpy(sides["wkb"].is_null())[drawn.owners], style.max_zoom, drawn.last_zooms)
    shown = drawn.first_zooms <= style.max_zoom
    return Footprints(
        drawn.shapes[shown], layers[drawn.owners][shown], drawn.first_zooms[shown], last_zooms[shown]
    )


def margin_of(style: Style) -> float:
    """In tiles. Each zoom simplifies the one above, so the errors add up to twice the tolerance."""
    return (style.buffer + 2 * style.simplify + 1) / EXTENT


def estimate(footprints: Footprints, style: Style) -> int:
    """About how many tiles `tiles` would list, from lengths and areas. It takes no memory for them."""
    shapes = footprints.shapes
    bounds, lengths, areas = shapely.bounds(shapes), shapely.length(shapes), shapely.area(shapes)
    total = 0.0
    for zoom in range(style.max_zoom + 1):
        if not (shown := (footprints.first_zooms <= zoom) & (zoom <= footprints.last_zooms)).any():
            continue
        windows = grid.windows_of(bounds[shown], zoom, margin_of(style))
        counts = np.minimum(grid.sizes_of(windows), tiles_taken(lengths[shown], areas[shown], zoom))
        # Shapes with one window, as an old and a new one mostly are, share their tiles.
        order = np.lexsort((-counts, *windows.T))
        first = np.logical_or.reduce([arrays.starts_of_runs(side) for side in windows[order].T])
        overall = np.concatenate([windows[:, :2].min(axis=0), windows[:, 2:].max(axis=0)])
        total += min(counts[order][first].sum(), grid.sizes_of(overall[np.newaxis])[0])
    return round(total)


def tiles(footprints: Footprints, style: Style) -> Iterator[Ints]:
    """Each tile that a footprint can appear in, once, in batches."""
    for batch in slots(footprints, style):
        yield arrays.distinct(batch >> grid.LAYER_BITS)


def slots(footprints: Footprints, style: Style) -> Iterator[Ints]:
    """The same by tile and layer. It descends the quadtree depth first, so memory stays bounded."""
    shapes, margin = footprints.shapes, margin_of(style)
    bounds, first_zooms = shapely.bounds(shapes), footprints.first_zooms
    shapely.prepare(shapes)
    origin = np.zeros(len(shapes), np.int64)
    stack = [(0, np.arange(len(shapes)), origin, origin)]
    while stack:
        zoom, owners, x, y = stack.pop()
        boxes, own = grid.boxes_around(np.stack([x, y, x, y], axis=1), zoom, margin), bounds[owners]
        hit = np.asarray(((own[:, :2] <= boxes[:, 2:]) & (own[:, 2:] >= boxes[:, :2])).all(axis=1))
        large = np.flatnonzero(hit & ((own[:, 2:] - own[:, :2]).max(axis=1) > 2.0**-zoom))
        hit[large] = shapely.intersects(shapes[owners[large]], shapely.box(*boxes[large].T))
        owners, x, y = owners[hit], x[hit], y[hit]
        ids = grid.tile_ids(zoom, x, y)
        if (shown := first_zooms[owners] <= zoom).any():
            yield arrays.distinct((ids << grid.LAYER_BITS | footprints.layers[owners])[shown])
        deeper = np.flatnonzero(footprints.last_zooms[owners] > zoom)
        for rows in (deeper[batch] for batch in _by_whole_tiles(ids[deeper])):
            below_x, below_y = 2 * x[rows, None] + (0, 0, 1, 1), 2 * y[rows, None] + (0, 1, 0, 1)
            stack.append((zoom + 1, np.repeat(owners[rows], 4), below_x.ravel(), below_y.ravel()))


def _by_whole_tiles(ids: Ints) -> list[Ints]:
    """Positions in batches that split no tile, so that none is listed twice."""
    if len(ids) <= PAIRS_AT_ONCE:
        return [np.arange(len(ids))] if len(ids) else []
    order = np.argsort(ids)
    cuts = arrays.distinct(np.searchsorted(ids[order], ids[order[::PAIRS_AT_ONCE]]))
    return np.split(order, cuts[1:])

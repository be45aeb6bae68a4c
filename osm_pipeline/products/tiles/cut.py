"""Cuts features into pieces. A worker runs this on a block of rows, and needs nothing else."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Floats, Ints, Objects, to_numpy
from osm_pipeline.errors import BadInput
from osm_pipeline.products.tiles import geometry_commands, grid
from osm_pipeline.products.tiles.large_features import Drawings, drawings_of
from osm_pipeline.products.tiles.style import EXTENT, Style

PIECES = pa.schema(
    {
        "slot": pa.int64(),
        "feature_key": pa.int64(),
        "kind": pa.int8(),
        "commands": pa.large_binary(),
        "properties": pa.large_binary(),  # name, value, name, value…, joined by NUL
    }
)
TILES_AT_ONCE = 100_000  # for each zoom; one country at a deep zoom has far more


class Omission(NamedTuple):
    """A feature that is too large to draw whole at every zoom. None means at no zoom."""

    feature_key: int
    outline_from: int | None
    absent_from: int | None


@dataclass(frozen=True, eq=False)
class Block:
    """Features to cut: `feature_key`, `layer`, `subclass`, `properties` and `wkb`.

    A block that an earlier one left over is for one `zoom`. Its geometries are projected, simplified and
    clipped to `windows` already.
    """

    style: Style
    rows: pa.Table
    zoom: int | None = None
    windows: Ints | None = None
    kinds: Ints | None = None


@dataclass(frozen=True, eq=False)
class _Parts:
    """Geometries on their way down the grid, each confined to a window of tiles."""

    owners: Ints
    shapes: Objects
    bounds: Floats
    windows: Ints

    def __getitem__(self, rows: Flags | Ints) -> "_Parts":
        return _Parts(self.owners[rows], self.shapes[rows], self.bounds[rows], self.windows[rows])


def cut(block: Block) -> tuple[pa.Table, list[Block], list[Omission]]:
    """The block's pieces, further blocks for what would have taken too much memory, and what was left out."""
    style, rows = block.style, block.rows
    if style.geos != shapely.geos_version:
        raise BadInput(
            f"A worker has GEOS {shapely.geos_version}, not {style.geos}, so its tiles could differ.",
            "Install the same Shapely on every worker.",
        )
    shapes: Objects = np.asarray(shapely.from_wkb(rows["wkb"].to_numpy()), dtype=object)
    owners = np.arange(len(rows))
    if block.zoom is not None and block.windows is not None and block.kinds is not None:
        cutter = _Cutter(style, rows, block.kinds)
        cutter.descend(_Parts(owners, shapes, shapely.bounds(shapes), block.windows), block.zoom)
        return *cutter.outcome(), []

    drawn = drawings_of(
        grid.projected(shapes), style.first_zooms_of(to_numpy(rows["layer"]), rows["subclass"]), style
    )
    owners, shapes = np.arange(len(drawn.owners)), drawn.shapes
    cutter = _Cutter(style, rows.take(drawn.owners), shapely.get_dimensions(shapes).astype(np.int64) + 1)
    for zoom in range(style.max_zoom, drawn.first_zooms.min(initial=style.max_zoom + 1) - 1, -1):
        shown = drawn.first_zooms[owners] <= zoom
        owners, shapes = owners[shown], shapes[shown]
        small = drawn.last_zooms[owners] >= zoom
        if zoom < style.max_zoom and style.simplify:
            # From the zoom above, not from the original: half the work, and the same for every caller.
            tolerance = style.simplify / (EXTENT << zoom)
            shapes[small] = shapely.simplify(shapes[small], tolerance, preserve_topology=False)
        now = small & ~shapely.is_empty(shapes)
        everywhere = np.tile(np.array([0, 0, 2**zoom - 1, 2**zoom - 1]), (now.sum(), 1))
        cutter.descend(_Parts(owners[now], shapes[now], shapely.bounds(shapes[now]), everywhere), zoom)
    return *cutter.outcome(), _omissions(to_numpy(rows["feature_key"]), drawn, style)


def _omissions(keys: Ints, drawn: Drawings, style: Style) -> list[Omission]:
    outlined_to = dict(
        zip(drawn.owners[len(keys) :].tolist(), drawn.last_zooms[len(keys) :].tolist(), strict=True)
    )
    cut_short = (drawn.last_zooms < style.max_zoom) & (drawn.first_zooms <= style.max_zoom)
    omissions = []
    for row in np.flatnonzero(cut_short[: len(keys)]).tolist():
        too_large_from = int(max(drawn.last_zooms[row] + 1, drawn.first_zooms[row]))
        absent_from = max(outlined_to.get(row, -1) + 1, too_large_from)
        omissions.append(
            Omission(
                int(keys[row]),
                too_large_from if too_large_from < absent_from else None,
                absent_from if absent_from <= style.max_zoom else None,
            )
        )
    return omissions


@dataclass
class _Cutter:
    style: Style
    rows: pa.Table
    kinds: Ints
    pieces: list[pa.Table] = field(default_factory=lambda: [PIECES.empty_table()])
    left_over: list[Block] = field(default_factory=list)

    def outcome(self) -> tuple[pa.Table, list[Block]]:
        return pa.concat_tables(self.pieces).combine_chunks(), self.left_over

    def descend(self, parts: _Parts, zoom: int) -> None:
        """Quarters each part until it is in one tile, so a long geometry is never clipped whole twice."""
        # The extra quarter unit keeps a line that runs along a tile's edge, even without a buffer.
        margin = (self.style.buffer + 0.25) / EXTENT
        finished = []
        while len(parts.owners):
            parts = _quartered(parts, zoom, margin)
            single = grid.sizes_of(parts.windows) == 1
            finished.append(parts[single])
            parts = self._within_budget(parts[~single], zoom)
        if finished:
            columns = zip(*(vars(each).values() for each in finished), strict=True)
            self._draw(_Parts(*map(np.concatenate, columns)), zoom)

    def _within_budget(self, parts: _Parts, zoom: int) -> _Parts:
        sizes = grid.sizes_of(parts.windows)
        if sizes.sum() <= TILES_AT_ONCE:
            return parts
        order = np.argsort(sizes)
        turns = np.cumsum(sizes[order]) // TILES_AT_ONCE
        for turn in arrays.distinct(turns[turns > 0]):
            later = parts[order[turns == turn]]
            rows = self.rows.drop_columns("wkb").take(later.owners)
            rows = rows.append_column("wkb", pa.array(shapely.to_wkb(later.shapes), pa.binary()))
            self.left_over.append(Block(self.style, rows, zoom, later.windows, self.kinds[later.owners]))
        return parts[order[turns == 0]]

    def _draw(self, parts: _Parts, zoom: int) -> None:
        for kind in arrays.distinct(self.kinds[parts.owners]).tolist():
            alike = parts[self.kinds[parts.owners] == kind]
            drawn, drawings = geometry_commands.draw(alike.shapes, kind, zoom, alike.windows[:, :2])
            owners, windows = alike.owners[drawn], alike.windows[drawn]
            tiles = grid.tile_ids(zoom, windows[:, 0], windows[:, 1])
            columns = [
                tiles << grid.LAYER_BITS | to_numpy(self.rows["layer"])[owners],
                to_numpy(self.rows["feature_key"])[owners],
                np.full(len(owners), kind, np.int8),
                drawings,
                self.rows["properties"].take(owners),
            ]
            self.pieces.append(pa.table(columns, schema=PIECES))


def _quartered(parts: _Parts, zoom: int, margin: float) -> _Parts:
    """Splits each part's window along the coarsest grid line in it, and clips the part to each side."""
    reach = grid.windows_of(parts.bounds, zoom, margin)
    low = np.clip(reach[:, :2], parts.windows[:, :2], parts.windows[:, 2:])
    high = np.clip(reach[:, 2:], parts.windows[:, :2], parts.windows[:, 2:])
    level = np.maximum(np.frexp((low ^ high).max(axis=1))[1] - 1, 0)[:, None]
    middle = high >> level << level
    split = middle > low
    counts = (1 + split[:, 0]) * (1 + split[:, 1])
    rows = np.repeat(np.arange(len(counts)), counts)
    nth = arrays.spans(np.zeros_like(counts), counts)
    split, low, middle, high = split[rows], low[rows], middle[rows], high[rows]
    upper = np.stack([nth & 1, np.where(split[:, 0], nth >> 1, nth)], axis=1).astype(bool) & split
    windows = np.hstack([np.where(upper, middle, low), np.where(split & ~upper, middle - 1, high)])

    shapes, bounds, boxes = parts.shapes[rows], parts.bounds[rows], grid.boxes_around(windows, zoom, margin)
    outside = ((bounds[:, :2] < boxes[:, :2]) | (bounds[:, 2:] > boxes[:, 2:])).any(axis=1)
    shapes[outside] = _clipped(shapes[outside], boxes[outside])
    bounds[outside] = shapely.bounds(shapes[outside])
    return _Parts(parts.owners[rows], shapes, bounds, windows)[~np.isnan(bounds[:, 0])]


def _clipped(shapes: Objects, boxes: Floats) -> Objects:
    clipped: Objects
    try:
        # The ufunc behind shapely.clip_by_rect, which itself takes only one box for all shapes.
        clipped = shapely.lib.clip_by_rect(shapes, *boxes.T)
    except shapely.errors.GEOSException:
        # The fast clip gives up on some slivers. Only those take the slow one, whatever their company.
        if (half := len(shapes) // 2) > 0:
            return np.concatenate(
                [_clipped(shapes[:half], boxes[:half]), _clipped(shapes[half:], boxes[half:])]
            )
        valid = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
        clipped = shapely.intersection(valid, shapely.box(*boxes.T))
    return clipped

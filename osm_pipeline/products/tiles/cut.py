"""Cuts rows into pieces. A worker runs this on a block of rows, and needs nothing else."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Floats, Ints, Objects, to_numpy
from osm_pipeline.errors import BadInput
from osm_pipeline.products.tiles import fills, geometry_commands, grid
from osm_pipeline.products.tiles.geometry_commands import LINE, POLYGON
from osm_pipeline.products.tiles.grid import Bounds
from osm_pipeline.products.tiles.groups import groups_of
from osm_pipeline.products.tiles.large_features import Drawings, drawings_of
from osm_pipeline.products.tiles.pack import PIECES
from osm_pipeline.products.tiles.style import EXTENT, Style

TILES_AT_ONCE = 100_000  # for each zoom; one country at a deep zoom has far more
_SLACK = 0.25  # in units; it rounds away
_GATHERING: list[Any] = [shapely.multipoints, shapely.multilinestrings, shapely.multipolygons]


class Omission(NamedTuple):
    """A row that is too large to draw whole at every zoom. None means at no zoom."""

    key: int
    outline_from: int | None
    absent_from: int | None
    layer: int


@dataclass(frozen=True, eq=False)
class Block:
    """Rows to cut, with the columns of `ROWS`.

    A block that an earlier one left over is for one `zoom`. Its geometries are projected, simplified and
    clipped to `windows` already.
    """

    style: Style
    rows: pa.Table
    zoom: int | None = None
    windows: Ints | None = None
    kinds: Ints | None = None


class Cut(NamedTuple):
    pieces: pa.Table
    left_over: list[Block]  # what would have taken too much memory
    omissions: list[Omission]
    groups: pa.Table | None  # for the record, unless the tiles have ids
    extent: Bounds | None  # of the rows, in degrees


@dataclass(frozen=True, eq=False)
class _Parts:
    """Geometries on their way down the grid, each confined to a window of tiles."""

    owners: Ints
    shapes: Objects
    bounds: Floats
    windows: Ints

    def __getitem__(self, rows: Flags | Ints) -> "_Parts":
        return _Parts(self.owners[rows], self.shapes[rows], self.bounds[rows], self.windows[rows])


def cut(block: Block) -> Cut:
    style, rows = block.style, block.rows
    if style.geos != shapely.geos_version:
        raise BadInput(
            f"A worker has GEOS {shapely.geos_version}, not {style.geos}, so its tiles could differ.",
            "Install the same Shapely on every worker.",
        )
    # A shape often has a row for each of several layers, or ranges of zooms.
    coded = arrays.contiguous(rows["wkb"]).dictionary_encode()
    distinct: Objects = np.asarray(shapely.from_wkb(to_numpy(coded.dictionary)), dtype=object)
    shapes = distinct[to_numpy(coded.indices)]
    if block.zoom is not None and block.windows is not None and block.kinds is not None:
        cutter = _Cutter(style, rows, block.kinds)
        cutter.descend(
            _Parts(np.arange(len(rows)), shapes, shapely.bounds(shapes), block.windows), block.zoom
        )
        return cutter.outcome(rows[:0], [], None)

    extent, rows = _extent_in_degrees(shapes, rows, style), rows.drop_columns("wkb")
    parts, shapes = _of_one_dimension(rows, grid.projected(distinct)[to_numpy(coded.indices)])
    drawn = drawings_of(shapes, to_numpy(parts["min_zoom"]), style)
    owners, shapes, kinds = (
        np.arange(len(drawn.owners)),
        drawn.shapes,
        shapely.get_dimensions(drawn.shapes) + 1,
    )
    last_zooms = np.minimum(drawn.last_zooms, to_numpy(parts["max_zoom"])[drawn.owners])
    tolerances = style.tolerances[to_numpy(parts["layer"])[drawn.owners]] * (kinds >= LINE)
    cutter = _Cutter(style, parts.take(drawn.owners), kinds.astype(np.int64))
    for zoom in range(style.max_zoom, drawn.first_zooms.min(initial=style.max_zoom + 1) - 1, -1):
        shown = drawn.first_zooms[owners] <= zoom
        owners, shapes = owners[shown], shapes[shown]
        small = last_zooms[owners] >= zoom
        if zoom < style.max_zoom:
            # From the zoom above, not from the original: half the work, and the same for every caller.
            own = small & (tolerances[owners] > 0)
            shapes[own] = shapely.simplify(
                shapes[own], tolerances[owners[own]] / (EXTENT << zoom), preserve_topology=False
            )
        everywhere = np.tile(np.array([0, 0, 2**zoom - 1, 2**zoom - 1]), (small.sum(), 1))
        cutter.descend(_Parts(owners[small], shapes[small], shapely.bounds(shapes[small]), everywhere), zoom)
    return cutter.outcome(rows, _omissions(parts, drawn), extent)


def _extent_in_degrees(shapes: Objects, rows: pa.Table, style: Style) -> Bounds:
    boxes = shapely.bounds(shapes)
    if len(beyond := np.flatnonzero((np.abs(boxes) > (360, 91, 360, 91)).any(axis=1))):
        raise BadInput(
            f"The layer {style.names[rows['layer'][beyond[0]].as_py()]} has a shape that is not in degrees.",
            "Turn it into longitudes and latitudes with ST_Transform(geom, FROM, 4326).",
        )
    west, south, east, north = (
        np.fmax.reduce(boxes * grid.OUTWARDS, initial=np.nan) * grid.OUTWARDS
    ).tolist()
    return west, south, east, north


def _of_one_dimension(rows: pa.Table, shapes: Objects) -> tuple[pa.Table, Objects]:
    """A tile has no collections, so the points, lines and polygons of one each get a row."""
    is_mixed = shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
    if not is_mixed.any():
        return rows, shapes
    parts, owners = shapes[is_mixed], np.flatnonzero(is_mixed)
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, within = shapely.get_parts(parts, return_index=True)
        owners = owners[within]
    found, gathered = [np.flatnonzero(~is_mixed)], [shapes[~is_mixed]]
    for dimension, gather in enumerate(_GATHERING):
        if (alike := (shapely.get_dimensions(parts) == dimension) & ~shapely.is_empty(parts)).any():
            own, indices = np.unique(owners[alike], return_inverse=True)
            found.append(own)
            gathered.append(np.asarray(gather(parts[alike], indices=indices)))
    return rows.take(np.concatenate(found)), np.concatenate(gathered)


def _omissions(rows: pa.Table, drawn: Drawings) -> list[Omission]:
    count, wanted_to = len(rows), to_numpy(rows["max_zoom"])
    outlined_to = dict(zip(drawn.owners[count:].tolist(), drawn.last_zooms[count:].tolist(), strict=True))
    cut_short = (drawn.last_zooms[:count] < wanted_to) & (drawn.first_zooms[:count] <= wanted_to)
    omissions = []
    for row in np.flatnonzero(cut_short).tolist():
        too_large_from = int(max(drawn.last_zooms[row] + 1, drawn.first_zooms[row]))
        absent_from = max(outlined_to.get(row, -1) + 1, too_large_from)
        omissions.append(
            Omission(
                rows["key"][row].as_py(),
                too_large_from if too_large_from < absent_from else None,
                absent_from if absent_from <= wanted_to[row] else None,
                rows["layer"][row].as_py(),
            )
        )
    return omissions


class _Cutter:
    def __init__(self, style: Style, rows: pa.Table, kinds: Ints) -> None:
        self._style, self._rows, self._kinds = style, rows, kinds
        self._layers = to_numpy(rows["layer"])
        self._buffers = style.buffers[self._layers]
        self._may_fill = kinds == POLYGON
        # The slack keeps a line that runs along a tile's edge, even without a buffer.
        self._margins = (self._buffers + _SLACK) / EXTENT
        self._reaches = np.where(
            self._may_fill & (not style.has_ids), (self._buffers - _SLACK) / EXTENT, self._margins
        )
        self._drawn: list[tuple[Ints, Ints, Ints, pa.Array]] = []  # owners, tiles, levels and commands
        self._left_over: list[Block] = []

    def outcome(self, rows: pa.Table, omissions: list[Omission], extent: Bounds | None) -> Cut:
        pieces = PIECES.empty_table()
        if self._drawn:
            *numbers, commands = zip(*self._drawn, strict=True)
            owners, tiles, levels = map(np.concatenate, numbers)
            own = self._rows.select(["sort_key", "key", "digest", "properties"]).take(owners).columns
            slots, kinds = (
                tiles << grid.LAYER_BITS | self._layers[owners],
                self._kinds[owners].astype(np.int8),
            )
            columns = [slots, *own[:3], kinds, levels.astype(np.int8), pa.concat_arrays(commands), own[3]]
            pieces = pa.table(columns, schema=PIECES)
        if self._style.has_ids:  # its file has no fills
            return Cut(fills.spelt_out(pieces), self._left_over, omissions, None, extent)
        return Cut(pieces, self._left_over, omissions, groups_of(rows, pieces), extent)

    def descend(self, parts: _Parts, zoom: int) -> None:
        """Quarters each part until it is in one tile, so a long geometry is never clipped whole twice."""
        finished, parts = [], self._visible(parts, zoom)
        while len(parts.owners):
            parts = self._unless_filling(_narrowed(parts, zoom, self._reaches[parts.owners]), zoom)
            parts = self._visible(_quartered(parts, zoom, self._margins), zoom)
            single = grid.sizes_of(parts.windows) == 1
            finished.append(parts[single])
            parts = self._within_budget(parts[~single], zoom)
        if finished:
            columns = zip(*(vars(each).values() for each in finished), strict=True)
            self._draw(self._unless_filling(_Parts(*map(np.concatenate, columns)), zoom), zoom)

    def _visible(self, parts: _Parts, zoom: int) -> _Parts:
        """Without those that are empty, or that rounding would leave without a length or an area."""
        corners = np.rint(parts.bounds * float(EXTENT << zoom))
        wide, high = (corners[:, 2:] > corners[:, :2]).T
        is_visible = wide.astype(np.int64) + high >= self._kinds[parts.owners] - 1
        return parts[is_visible & ~np.isnan(corners[:, 0])]

    def _unless_filling(self, parts: _Parts, zoom: int) -> _Parts:
        """Draws the parts that cover a square of tiles, and returns the others."""
        x, y, last_x, last_y = parts.windows.T
        sides, reaches = last_x - x + 1, self._reaches[parts.owners]
        is_square = (
            (sides == last_y - y + 1) & ((sides | x | y) & sides - 1 == 0) & (sides <= 2 ** fills.LEVELS[-1])
        )
        covers = ((parts.bounds - grid.boxes_around(parts.windows, zoom, reaches)) * grid.OUTWARDS >= 0).all(
            axis=1
        )
        if not (is_filling := self._may_fill[parts.owners] & is_square & covers).any():
            return parts
        boxed = np.prod(parts.bounds[is_filling, 2:] - parts.bounds[is_filling, :2], axis=1)
        is_filling[is_filling] = (
            np.abs(boxed - shapely.area(parts.shapes[is_filling])) < (_SLACK / (EXTENT << zoom)) ** 2
        )
        if self._style.has_ids:  # so that its tiles are just those that clipping would give
            is_filling[is_filling] = shapely.get_num_coordinates(parts.shapes[is_filling]) == 5
        owners = parts.owners[is_filling]
        whole_tile = partial(geometry_commands.whole_tile, as_clipped=self._style.has_ids)
        commands = pa.array(map(whole_tile, self._buffers[owners].tolist()), pa.large_binary())
        levels = np.frexp(sides[is_filling])[1] - 1
        self._drawn.append((owners, grid.tile_ids(zoom, x, y)[is_filling], levels, commands))
        return parts[~is_filling]

    def _within_budget(self, parts: _Parts, zoom: int) -> _Parts:
        sizes = grid.sizes_of(parts.windows)
        if sizes.sum() <= TILES_AT_ONCE:
            return parts
        order = np.argsort(sizes)
        turns = np.cumsum(sizes[order]) // TILES_AT_ONCE
        for turn in arrays.distinct(turns[turns > 0]):
            later = parts[order[turns == turn]]
            rows = arrays.with_columns(
                self._rows.take(later.owners), wkb=pa.array(shapely.to_wkb(later.shapes), pa.large_binary())
            )
            self._left_over.append(Block(self._style, rows, zoom, later.windows, self._kinds[later.owners]))
        return parts[order[turns == 0]]

    def _draw(self, parts: _Parts, zoom: int) -> None:
        for kind in arrays.distinct(self._kinds[parts.owners]).tolist():
            alike = parts[self._kinds[parts.owners] == kind]
            drawn, commands = geometry_commands.draw(
                alike.shapes, kind, zoom, alike.windows[:, :2], snaps=not self._style.has_ids
            )
            tiles = grid.tile_ids(zoom, *alike.windows[drawn, :2].T)
            self._drawn.append((alike.owners[drawn], tiles, np.zeros_like(tiles), commands))


def _narrowed(parts: _Parts, zoom: int, margins: Floats) -> _Parts:
    """Each window shrinks to the tiles that its part reaches."""
    low, high = np.tile(parts.windows[:, :2], 2), np.tile(parts.windows[:, 2:], 2)
    return replace(parts, windows=np.clip(grid.windows_of(parts.bounds, zoom, margins), low, high))


def _quartered(parts: _Parts, zoom: int, margins: Floats) -> _Parts:
    """Splits each part's window along the coarsest grid line in it, and clips the part to each side."""
    low, high = parts.windows[:, :2], parts.windows[:, 2:]
    level = np.maximum(np.frexp((low ^ high).max(axis=1))[1] - 1, 0)[:, None]
    middle = high >> level << level
    split = middle > low
    counts = (1 + split[:, 0]) * (1 + split[:, 1])
    rows = np.repeat(np.arange(len(counts)), counts)
    nth = arrays.spans(np.zeros_like(counts), counts)
    split, low, middle, high = split[rows], low[rows], middle[rows], high[rows]
    upper = np.stack([nth & 1, np.where(split[:, 0], nth >> 1, nth)], axis=1).astype(bool) & split
    windows = np.hstack([np.where(upper, middle, low), np.where(split & ~upper, middle - 1, high)])

    owners, shapes, bounds = parts.owners[rows], parts.shapes[rows], parts.bounds[rows]
    boxes = grid.boxes_around(windows, zoom, margins[owners])
    outside = ((bounds[:, :2] < boxes[:, :2]) | (bounds[:, 2:] > boxes[:, 2:])).any(axis=1)
    shapes[outside] = _clipped(shapes[outside], boxes[outside])
    bounds[outside] = shapely.bounds(shapes[outside])
    return _Parts(owners, shapes, bounds, windows)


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

"""Builds and refreshes the table of the sea."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from functools import cached_property

import numpy as np
import pyarrow as pa
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Ints, Objects, to_numpy
from osm_pipeline._util.quoting import quoted
from osm_pipeline.errors import BadInput
from osm_pipeline.model.keys import NODE, WAY, type_of
from osm_pipeline.products.sea import bounds, cell_table
from osm_pipeline.products.sea.cell import Rings, shares_of, split_by, with_rings
from osm_pipeline.products.sea.cell_table import Cell
from osm_pipeline.products.sea.coast import Coast, Way, coast_of
from osm_pipeline.products.sea.coastlines import Coastlines, all_keys, enclosed_by
from osm_pipeline.products.sea.flood import flooded
from osm_pipeline.products.sea.product import SEA
from osm_pipeline.products.sea.witnesses import Landmarks
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.boxes import BBOX, boxes_of
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

_CELLS_AT_ONCE, _FEATURES_AT_ONCE = 512, 50_000


class SeaWriter:
    def __init__(self, store: Store, table: str = SEA, *, is_on_the_side: bool = False) -> None:
        """On the side, it leaves the record of the cells as it is."""
        self._store, self._table, self._is_on_the_side = store, table, is_on_the_side
        self._bounds = store.shared(bounds.bounds_of)
        self._cells: dict[int, Cell] = {}  # as far as they have been read or drawn
        self._is_whole = False  # whether that is all of them
        self._drawn: set[int] = set()
        self._cells_of_way: dict[int, Ints] = {}

    def build(self) -> None:
        self._is_whole, keys = True, all_keys(self._store)
        for start in range(0, len(keys), _FEATURES_AT_ONCE):
            self._enter(Coastlines(self._store, self._features, keys[start : start + _FEATURES_AT_ONCE]))
        # Most cells with an island are sea, and are then drawn only once.
        self._cells = {cell: each._replace(is_sea=True) for cell, each in self._cells.items()}
        self._draw(np.array(sorted(self._cells), np.int64))
        self._flood(cell_table.as_table([*self._cells.values()]))
        if not self._is_on_the_side:
            cell_table.forget_cells(self._store)
            cell_table.write_cells(self._store, [*self._cells.values()])

    def build_from(self, input: str) -> None:
        if ("geom", "GEOMETRY") not in [row[:2] for row in self._store.rows(f"DESCRIBE {quoted(input)}")]:
            raise BadInput(
                f"The input {input} has no shapes.", "Give sea.input an input with water polygons."
            )
        sql = f"SELECT ST_AsWKB(geom) AS wkb FROM {quoted(input)} WHERE geom && ST_GeomFromWKB(?)"
        shapes = shapely.from_wkb(to_numpy(self._store.arrow(sql, [self._bounds.wkb])["wkb"]))
        water = shapely.make_valid(
            shapes[shapely.get_dimensions(shapes) == 2], method="structure", keep_collapsed=False
        )
        shapely.prepare(water)
        tree, seas = shapely.STRtree(water), []
        for frame in self._frames(self._all_cells):
            near = water[np.sort(tree.query(frame))]
            seas.append(
                frame
                if shapely.covers(near, frame).any()
                else shapely.union_all(shapely.intersection(near, frame))
            )
        self._insert(self._all_cells, seas)
        if not self._is_on_the_side:
            cell_table.forget_cells(self._store)

    def reached_by(self, sides: pa.Table) -> Ints:
        """The cells where these features lay or lie."""
        cells = arrays.distinct(bounds.cells_meeting(boxes_of(sides))[1])
        return cells[arrays.among(cells, self._all_cells)]

    def refresh(self, sides: pa.Table) -> Ints:
        """Returns the cells that it has drawn again."""
        keys, cells = arrays.distinct(to_numpy(sides["feature_key"])), self.reached_by(sides)
        changed = set(keys.tolist())
        was_open = any(not changed.isdisjoint(each.open_keys) for each in self._read(cells))
        self._cells |= {each.cell: each.with_keys(changed) for each in self._read(cells)}
        # A redone change set may have been followed by others, which have moved the features on.
        cells = arrays.distinct(
            cells, self._enter(now := Coastlines(self._store, self._features, keys), changed)
        )
        is_open, around = was_open or now.is_open.any(), self._read(self._around(cells))
        further = [each.cell for each in around if each.in_doubt or (is_open and each.open_keys)]
        cells = arrays.distinct(cells, np.array(further, np.int64))
        before = [(each.shares, each.support) for each in self._read(cells)]
        self._draw(cells)
        self._save()
        if before != [(each.shares, each.support) for each in self._read(cells)]:
            self._flood(cell_table.read_evidence(self._store))
            self._save()
        return np.array(sorted(self._drawn), np.int64)

    @cached_property
    def _features(self) -> FeatureRows:
        return FeatureRows.of(self._store)

    @cached_property
    def _all_cells(self) -> Ints:
        return bounds.cells_within(self._bounds)

    def _read(self, cells: Ints) -> list[Cell]:
        if not self._is_whole and (missing := [cell for cell in cells.tolist() if cell not in self._cells]):
            self._cells |= {cell: Cell(cell) for cell in missing} | cell_table.read_cells(
                self._store, np.array(missing)
            )
        return [self._cells.get(cell) or Cell(cell) for cell in cells.tolist()]

    def _save(self) -> None:
        cell_table.write_cells(self._store, [self._cells[cell] for cell in sorted(self._drawn)])

    def _placed(self, boxes: Floats) -> tuple[Ints, Ints]:
        owners, cells = bounds.cells_meeting(boxes)
        is_inside = arrays.among(cells, self._all_cells)
        return owners[is_inside], cells[is_inside]

    def _enter(self, found: Coastlines, replaced: Set[int] = frozenset()) -> Ints:
        """Adds each feature to the cells that its box meets, and returns those."""
        (owners, cells), added = self._placed(found.boxes), defaultdict(list)
        for cell, key, is_open in zip(
            cells.tolist(), found.keys[owners].tolist(), found.is_open[owners].tolist(), strict=True
        ):
            added[cell, is_open].append(key)
        for each in self._read(cells := arrays.distinct(cells)):
            self._cells[each.cell] = each.with_keys(replaced, added[each.cell, False], added[each.cell, True])
        return cells

    def _flood(self, evidence: pa.Table) -> None:
        """Draws the cells that turn out otherwise than they were drawn."""
        if not len(evidence):
            return
        rows = arrays.aligned(evidence, "cell", self._all_cells)[1]
        is_split, shares = to_numpy(rows["shares"].is_valid()), np.full((len(rows), 4), np.nan)
        shares[is_split] = to_numpy(arrays.ragged(rows["shares"])[1], np.nan).reshape(-1, 4)
        is_sea = flooded(self._all_cells, is_split, shares, to_numpy(rows["support"]))
        turned = self._all_cells[is_sea != to_numpy(rows["is_sea"], False)]
        self._cells |= {each.cell: each._replace(is_sea=not each.is_sea) for each in self._read(turned)}
        self._draw(turned)

    def _draw(self, cells: Ints) -> None:
        if len(cells):
            self._store.execute(
                f"DELETE FROM {self._table} WHERE cell IN (FROM wanted)", wanted=key_table(cells)
            )
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            some = cells[start : start + _CELLS_AT_ONCE]
            self._insert(some, [*self._seas(some)])
        self._drawn.update(cells.tolist())

    def _seas(self, cells: Ints) -> Iterator[BaseGeometry]:
        """It also brings each cell's record up to date."""
        records = self._read(cells)
        own = Coastlines(
            self._store, self._features, _keys_in([*each.keys, *each.open_keys] for each in records)
        )
        coasts = self._coasts(records)
        for each, box, frame in zip(records, bounds.boxes_of(cells), self._frames(cells), strict=True):
            if not (each.keys or each.open_keys) or frame.is_empty:
                self._cells[each.cell] = each._replace(shares=None, support=0, in_doubt=False, faults=())
                yield frame if each.is_sea else shapely.Polygon()
                continue
            coast = coasts.get(each.cell) or Coast()
            rings = _rings_in(
                frame, own.rings.take(arrays.matches(np.array(each.keys, np.int64), own.rings.keys)), coast
            )
            split = split_by(coast, frame, box)
            is_sea = each.is_sea and split is None
            sea, faults = with_rings(frame if is_sea else split or shapely.Polygon(), rings)
            settlements = np.array(
                [own.settlements[key] for key in each.keys if key in own.settlements], object
            )
            on_islands = len({*shapely.STRtree(rings.polygons).query(settlements, predicate="intersects")[0]})
            self._cells[each.cell] = each._replace(
                shares=None if split is None else shares_of(split, frame, box),
                support=len(rings.keys) - len(settlements) + on_islands,
                is_sea=is_sea,
                in_doubt=coast.is_doubtful,
                faults=sorted(
                    fault for fault in (*coast.faults, *faults) if _cell_at(np.array(fault[2:])) == each.cell
                ),
            )
            yield sea & frame if (rings.may_be_lakes & rings.are_clockwise).any() else sea

    def _around(self, cells: Ints) -> Ints:
        """The cells whose open ways bear on these, which are also those on which the ways in these bear."""
        return self._along_ways(bounds.with_neighbours(self._along_ways(cells)))

    def _along_ways(self, cells: Ints) -> Ints:
        """These, and the others that their open ways meet."""
        keys = _keys_in(each.open_keys for each in self._read(cells))
        if len(unread := keys[[key not in self._cells_of_way for key in keys.tolist()]]):
            rows = self._features.read_keys(f"feature_key, {', '.join(BBOX)}", unread)
            owners, met = self._placed(boxes_of(rows))
            split = np.split(met, np.searchsorted(owners, np.arange(1, len(rows))))
            self._cells_of_way.update(zip(rows["feature_key"].to_pylist(), split, strict=True))
        return arrays.distinct(cells, *map(self._cells_of_way.__getitem__, keys.tolist()))

    def _coasts(self, records: list[Cell]) -> dict[int, Coast]:
        """For each cell with open ways, what those make with the ways around them."""
        cells = np.array([each.cell for each in records if each.open_keys], np.int64)
        self._around(cells)  # so that it is all read at once
        around = {cell: self._around(np.array([cell])) for cell in cells.tolist()}
        if not around:
            return {}
        near = self._read(arrays.distinct(*around.values()))
        ways = Coastlines(self._store, self._features, _keys_in(each.open_keys for each in near)).ways
        return {cell: self._coast(cells, ways) for cell, cells in around.items()}

    def _coast(self, cells: Ints, ways: dict[int, list[Way]]) -> Coast:
        records = self._read(cells)

        def landmarks() -> Landmarks:
            keys = _keys_in(each.keys for each in records)
            boxes = boxes_of(
                self._features.read_keys(f"feature_key, {', '.join(BBOX)}", keys).sort_by("feature_key")
            )
            return Landmarks(boxes[type_of(keys) == NODE, :2], boxes[type_of(keys) == WAY])

        own = [way for key in _keys_in(each.open_keys for each in records).tolist() for way in ways[key]]
        return coast_of(own, self._bounds, lambda point: _cell_at(point) in cells, landmarks)

    def _frames(self, cells: Ints) -> Objects:
        """The part of each cell that is within the bounds."""
        frames = np.asarray(shapely.box(*bounds.boxes_of(cells).T))
        for row in np.flatnonzero(~shapely.covers(self._bounds, frames)).tolist():
            frames[row] = _area_of(frames[row] & self._bounds)
        return frames

    def _insert(self, cells: Ints, seas: list[BaseGeometry]) -> None:
        areas = np.array([*map(_area_of, seas)], object)
        is_wet = ~shapely.is_empty(areas)
        wkb = pa.array(shapely.to_wkb(shapely.normalize(areas[is_wet]), byte_order=1), pa.binary())
        sql = f"INSERT INTO {self._table} SELECT cell, ST_GeomFromWKB(wkb) FROM _rows"
        self._store.execute(sql, _rows=pa.table({"cell": cells[is_wet], "wkb": wkb}))


def _rings_in(frame: BaseGeometry, closed_ways: Rings, coast: Coast) -> Rings:
    rings = closed_ways
    if coast.rings:
        polygons, are_clockwise = enclosed_by([each.points for each in coast.rings])
        more = (
            np.array([each.key for each in coast.rings]),
            polygons,
            are_clockwise,
            np.ones(len(polygons), bool),
        )
        rings = Rings(*(np.append(ours, theirs) for ours, theirs in zip(closed_ways, more, strict=True)))
    shapely.prepare(frame)
    return rings.take(shapely.intersects(frame, rings.polygons))


def _area_of(shape: BaseGeometry) -> BaseGeometry:
    """Without the lines and points that an overlay may leave."""
    if shape.geom_type.endswith("Polygon"):
        return shape
    parts = shapely.get_parts(shapely.get_parts(shape))
    return shapely.MultiPolygon([*parts[shapely.area(parts) > 0]])


def _cell_at(point: Floats) -> int:
    return int(bounds.cells_meeting(np.tile(point, (1, 2)))[1][0])


def _keys_in(lists: Iterable[Iterable[int]]) -> Ints:
    return np.array(sorted({key for keys in lists for key in keys}), np.int64)

"""An extract that was read once into scratch files, from which a part can be cut without reading it again."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Floats, Ints, to_numpy
from osm_pipeline._util.mapped_arrays import MappedArray
from osm_pipeline._util.progress import Progress
from osm_pipeline._util.read_ahead import read_ahead
from osm_pipeline._util.world import within_the_world
from osm_pipeline.config.settings import Limits
from osm_pipeline.features.classify import LINE, POLYGON, relation_shapes
from osm_pipeline.features.region.zones import CELL_DEGREES, Zones, boxes_meet
from osm_pipeline.features.tags import Tags
from osm_pipeline.ingest.staging import newest_time
from osm_pipeline.model.elements import CONTENT, UNITS_PER_DEGREE, as_elements
from osm_pipeline.model.keys import NODE, RELATION, WAY, make_key, type_of
from osm_pipeline.sources.files.extract import Extract, read_batches
from osm_pipeline.sources.files.xml_extract import Batch
from osm_pipeline.store.boxes import boxes_around

_NODES_ON_WAYS = 0  # names a file, as the three kinds of element do
_CHUNK = 1 << 20


class _Places:
    """Looks up the points of nodes, or the boxes of ways, once all have been added."""

    def __init__(self, file: Path, width: int) -> None:
        self._width = width
        self._files = MappedArray(file.with_suffix(".keys"), np.int64), MappedArray(file, np.int32)

    def add(self, keys: Ints, units: NDArray[Any]) -> None:
        self._files[0].add(keys)
        self._files[1].add(units)

    def finish(self) -> None:
        self.keys, self._units = self._files[0].mapped(), self._files[1].mapped().reshape(-1, self._width)
        if (self.keys[1:] < self.keys[:-1]).any():
            order = np.argsort(self.keys, kind="stable")
            self.keys[:], self._units[:] = self.keys[order], self._units[order]

    def around(self, keys: Ints, offsets: Ints) -> Floats:
        """A box in degrees round each run of keys."""
        found, rows = arrays.look_up(keys, self.keys)
        return (
            boxes_around(self._units.take(rows[found], axis=0), arrays.offsets_of(found)[offsets])
            / UNITS_PER_DEGREE
        )

    def meeting(self, zone: BaseGeometry) -> Ints:
        """Ascending keys."""
        found = [arrays.NO_KEYS]
        south, north = (round(side * UNITS_PER_DEGREE) for side in zone.bounds[1::2])
        for start in range(0, len(self.keys), _CHUNK):
            units = self._units[start : start + _CHUNK]
            rows = np.flatnonzero((units[:, 1] <= north + 1) & (units[:, -1] >= south - 1))
            boxes = np.tile(units[rows], 4 // self._width) / UNITS_PER_DEGREE
            found.append(self.keys[start + rows[boxes_meet(zone, boxes)]])
        return np.concatenate(found)


@dataclass(frozen=True)
class _Relations:
    keys: Ints  # in file order, so one may repeat
    shapes: Ints
    are_boundaries: Flags
    boxes: Floats  # round the member ways
    members: Ints
    owners: Ints  # each member's row


class SpooledExtract:
    def __init__(self, extract: Extract, folder: Path, limits: Limits, progress: Progress) -> None:
        self._folder = folder
        self._nodes, self._ways = _Places(folder / "nodes", 2), _Places(folder / "ways", 4)
        self.elements, self.timestamp = 0, extract.timestamp
        with closing(read_ahead(read_batches(extract, limits, progress))) as batches:
            self._spool(batches, is_dated=bool(extract.timestamp))
        self._nodes.finish()
        progress("Finding the region", 0, None)
        self._boundary_ways = self._place_ways()
        self._relations = self._place_relations()

    def box_of_all_nodes(self) -> Floats:
        box: Floats = self._extent / UNITS_PER_DEGREE
        return box

    def boundaries(self) -> Ints:
        return arrays.distinct(self._boundary_ways, self._relations.keys[self._relations.are_boundaries])

    def has_anything_in(self, zone: BaseGeometry) -> bool:
        """A way's box counts, as a region may lie between the nodes of a long way or inside an area."""
        return bool(len(self._ways.meeting(zone)) or len(self._nodes.meeting(zone)))

    def box_of_relation(self, key: int) -> Floats | None:
        """None if the extract lacks the relation, and NaN if it lacks all of its ways."""
        boxes = self._relations.boxes[self._relations.keys == key]
        return boxes_around(boxes, np.array([0, len(boxes)]))[0] if len(boxes) else None

    def keys_for(self, zones: Zones) -> Ints:
        """Ascending. They hold all that `needed_keys` finds, even once `zones.areas` has been widened."""
        relations = self._relations
        areas = relations.keys[(relations.shapes == POLYGON) & boxes_meet(zones.buffer, relations.boxes)]
        keys = arrays.distinct(self._nodes.meeting(zones.buffer), self._ways.meeting(zones.buffer), areas)
        keys = self._with_members(self._with_parents(keys))
        # A feature's point may lie anywhere on it, and the boundaries around that are needed too.
        ways = keys[type_of(keys) == WAY]
        reach = self._ways.around(ways, np.array([0, len(ways)]))[0] + 2.01 * CELL_DEGREES * np.array(
            [-1, -1, 1, 1]
        )
        wide = (
            zones.areas | within_the_world(shapely.box(*reach))
            if len(ways) and np.isfinite(reach).all()
            else zones.areas
        )
        boundary_boxes = self._ways.around(self._boundary_ways, np.arange(len(self._boundary_ways) + 1))
        keys = arrays.distinct(
            keys,
            self._boundary_ways[boxes_meet(wide, boundary_boxes)],
            self._with_members(relations.keys[relations.are_boundaries & boxes_meet(wide, relations.boxes)]),
        )
        nodes = (make_key(NODE, to_numpy(arrays.ragged(rows["refs"])[1])) for rows in self._read(WAY, keys))
        return arrays.distinct(keys, *nodes)

    def batches(self, keys: Ints) -> Iterator[Batch]:
        """The elements with these ascending keys, as `read_batches` would give them."""
        for kind in (NODE, WAY, RELATION, _NODES_ON_WAYS):
            for rows in filter(len, self._read(kind, keys)):
                elements = as_elements(arrays.with_columns(rows, visible=np.ones(len(rows), bool)))
                yield Batch(elements, None) if kind else Batch(elements.slice(0, 0), elements)

    def _spool(self, batches: Iterator[Batch], is_dated: bool) -> None:
        options, extents = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False), [np.empty((0, 4))]
        with ExitStack() as files:
            writers = [
                files.enter_context(
                    pa.ipc.new_stream(str(self._folder / str(kind)), CONTENT, options=options)
                )
                for kind in range(RELATION + 1)
            ]
            for batch in batches:
                self.elements += len(batch.elements)
                if not is_dated:
                    self.timestamp = newest_time(self.timestamp, batch.elements)
                kinds, content = (
                    type_of(to_numpy(batch.elements["key"])),
                    batch.elements.select(CONTENT.names),
                )
                parts = {
                    kind: arrays.only(content, kinds == kind) for kind in range(kinds.min(), kinds.max() + 1)
                }
                if batch.nodes_on_ways:
                    parts[_NODES_ON_WAYS] = batch.nodes_on_ways.select(CONTENT.names)
                for kind, rows in parts.items():
                    writers[kind].write(rows)
                    if kind <= NODE and len(nodes := rows.select(["key", "x", "y"]).drop_null()):
                        x, y = to_numpy(nodes["x"]), to_numpy(nodes["y"])
                        self._nodes.add(to_numpy(nodes["key"]), np.stack([x, y], axis=1))
                        extents.append(np.array([[x.min(), y.min(), x.max(), y.max()]]))
        self._extent = boxes_around(np.concatenate(extents), np.array([0, len(extents) - 1]))[0]

    def _place_ways(self) -> Ints:
        """Returns the keys of those that are tagged as boundaries."""

        def place(rows: pa.Table) -> tuple[Ints, Floats, Flags]:
            offsets, ids = arrays.ragged(rows["refs"])
            boxes = self._nodes.around(make_key(NODE, to_numpy(ids)), offsets)
            return to_numpy(rows["key"]), boxes, Tags(rows["tags"]).has("boundary", "administrative")

        boundaries = [arrays.NO_KEYS]
        for keys, boxes, is_boundary in map(place, read_ahead(self._read(WAY))):
            is_placed = ~np.isnan(boxes[:, 0])
            self._ways.add(keys[is_placed], np.rint(boxes[is_placed] * UNITS_PER_DEGREE))
            boundaries.append(keys[is_boundary])
        self._ways.finish()
        return arrays.distinct(*boundaries)

    def _place_relations(self) -> _Relations:
        rows = pa.concat_tables([CONTENT.empty_table(), *self._read(RELATION)]).drop_columns("roles")
        (offsets, items), tags = arrays.ragged(rows["refs"]), Tags(rows["tags"])
        members, shapes = to_numpy(items), relation_shapes(tags)
        are_boundaries = (shapes == POLYGON) & tags.has("boundary", "administrative")
        boxes = self._ways.around(members, offsets)
        return _Relations(
            to_numpy(rows["key"]), shapes, are_boundaries, boxes, members, arrays.owners_of(offsets)
        )

    def _with_parents(self, keys: Ints) -> Ints:
        relations, level = self._relations, keys
        while len(level):
            parents = arrays.distinct(
                relations.keys[relations.owners[arrays.among(relations.members, level)]]
            )
            level = parents[~arrays.among(parents, keys)]
            keys = arrays.distinct(keys, level)
        return keys

    def _with_members(self, keys: Ints) -> Ints:
        """Adds the ways and relations that the geometry of the relations among them uses."""
        relations, keys = self._relations, arrays.distinct(keys)
        chosen = arrays.among(relations.keys, keys)
        level = lines = chosen & (relations.shapes == LINE)
        while level.any():  # only a line follows the relations within it
            level = (
                arrays.among(relations.keys, arrays.distinct(relations.members[level[relations.owners]]))
                & ~lines
            )
            lines = lines | level
        members = relations.members[(lines | chosen & (relations.shapes == POLYGON))[relations.owners]]
        return arrays.distinct(keys, relations.keys[lines], members[type_of(members) == WAY])

    def _read(self, kind: int, keys: Ints | None = None) -> Iterator[pa.Table]:
        with pa.OSFile(str(self._folder / str(kind))) as file:
            for rows in map(pa.table, pa.ipc.open_stream(file)):
                yield rows if keys is None else rows.filter(arrays.among(to_numpy(rows["key"]), keys))

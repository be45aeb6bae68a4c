"""An extract that was read once into scratch files, from which a part can be cut without reading it again."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Floats, Ints, to_numpy
from osm_pipeline._util.threads import read_ahead
from osm_pipeline._util.world import within_the_world
from osm_pipeline.features.classify import LINE, POLYGON, relation_shapes
from osm_pipeline.features.members import parts_of
from osm_pipeline.features.tags import Tags
from osm_pipeline.ingest.extent import Extent
from osm_pipeline.ingest.staging import newest_time
from osm_pipeline.model.elements import CONTENT, UNITS_PER_DEGREE, as_elements
from osm_pipeline.model.keys import NODE, RELATION, WAY, make_key, type_of
from osm_pipeline.region.places import Places
from osm_pipeline.region.zones import CELL_DEGREES, Zones, boxes_meet
from osm_pipeline.sources.files.extract import Extract
from osm_pipeline.sources.files.xml_extract import Batch
from osm_pipeline.store.boxes import boxes_around

_NODES_ON_WAYS = 0  # names a file, as the three kinds of element do
_BATCH_ELEMENTS = 65_536


@dataclass(frozen=True)
class _Relations:
    keys: Ints  # in file order, so one may repeat
    shapes: Ints
    are_boundaries: Flags
    boxes: Floats  # round the member ways
    members: Ints
    owners: Ints  # each member's row


class SpooledExtract:
    def __init__(self, extract: Extract, batches: Iterator[Batch], folder: Path) -> None:
        self._folder = folder
        self._nodes, self.ways = Places(folder / "nodes", 2), Places(folder / "ways", 4)
        self.elements, self.timestamp, self.extent = 0, extract.timestamp, Extent()
        with closing(read_ahead(batches)) as ready:
            self._spool(ready, is_dated=bool(extract.timestamp))
        self._nodes.finish()
        self._boundary_ways = self._place_ways()
        self._relations = self._place_relations()

    def boundaries(self) -> Ints:
        return arrays.distinct(self._boundary_ways, self._relations.keys[self._relations.are_boundaries])

    def has_anything_in(self, zone: BaseGeometry) -> bool:
        """A way's box counts, as a region may lie between the nodes of a long way or inside an area."""
        return bool(len(self.ways.meeting(zone)) or len(self._nodes.meeting(zone)))

    def box_of_relation(self, key: int) -> Floats | None:
        """None if the extract lacks the relation, and NaN if it lacks all of its ways."""
        boxes = self._relations.boxes[self._relations.keys == key]
        return boxes_around(boxes, np.array([0, len(boxes)]))[0] if len(boxes) else None

    def keys_for(self, zones: Zones, corrected: pa.Table) -> Ints:
        """Ascending. They hold all that `needed_keys` finds, even once `zones.areas` has been widened."""
        relations = self._relations
        areas = relations.keys[(relations.shapes == POLYGON) & boxes_meet(zones.buffer, relations.boxes)]
        meeting = (places.meeting(zones.buffer) for places in (self._nodes, self.ways))
        keys = self._with_members(
            self._with_parents(arrays.distinct(*meeting, areas, self._around(corrected)))
        )
        # A feature's point may lie anywhere on it, and the boundaries around that are needed too.
        ways, wide = keys[type_of(keys) == WAY], zones.areas
        if np.isfinite(reach := self.ways.around(ways, np.array([0, len(ways)]))[0]).all():
            wide |= within_the_world(shapely.box(*reach + 2.01 * CELL_DEGREES * np.array([-1, -1, 1, 1])))
        boundary_boxes = self.ways.around(self._boundary_ways, np.arange(len(self._boundary_ways) + 1))
        keys = arrays.distinct(
            keys,
            self._boundary_ways[boxes_meet(wide, boundary_boxes)],
            self._with_members(relations.keys[relations.are_boundaries & boxes_meet(wide, relations.boxes)]),
        )
        return arrays.distinct(keys, *(parts_of(rows)[0] for rows in self._read(WAY, keys)))

    def batches(self, keys: Ints) -> Iterator[Batch]:
        """The elements with these ascending keys, as `read_batches` would give them."""
        for kind in (NODE, WAY, RELATION, _NODES_ON_WAYS):
            for rows in _gathered(self._read(kind, keys)):
                elements = as_elements(arrays.with_columns(rows, visible=np.ones(len(rows), bool)))
                yield Batch(elements, None) if kind else Batch(elements.slice(0, 0), elements)

    def _around(self, corrected: pa.Table) -> Ints:
        """The corrected elements, the parts that they now have, and the ways of the nodes among them."""
        keys = arrays.distinct(to_numpy(corrected["key"]))
        found = [keys, parts_of(corrected)[0]]
        for ways in self._read(WAY) if (type_of(keys) == NODE).any() else ():
            nodes, owners = parts_of(ways)
            found.append(to_numpy(ways["key"])[owners[arrays.rare_hits(nodes, keys)[0]]])
        return arrays.distinct(*found)

    def _spool(self, batches: Iterator[Batch], is_dated: bool) -> None:
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with ExitStack() as files:
            paths = (str(self._folder / str(kind)) for kind in range(RELATION + 1))
            writers = [
                files.enter_context(pa.ipc.new_stream(path, CONTENT, options=options)) for path in paths
            ]
            for batch in batches:
                self.elements += len(batch.elements)
                if not is_dated:
                    self.timestamp = newest_time(self.timestamp, batch.elements)
                kinds = type_of(to_numpy(batch.elements["key"]))
                parts = {
                    kind: arrays.only(batch.elements, chosen)
                    for kind in (NODE, WAY, RELATION)
                    if (chosen := kinds == kind).any()
                }
                if batch.nodes_on_ways:
                    parts[_NODES_ON_WAYS] = batch.nodes_on_ways
                for kind, rows in parts.items():
                    self.extent.add(rows)
                    writers[kind].write(rows.select(CONTENT.names))
                    if kind <= NODE and len(nodes := rows.select(["key", "x", "y"]).drop_null()):
                        self._nodes.add(
                            to_numpy(nodes["key"]), np.stack([*map(to_numpy, nodes.columns[1:])], 1)
                        )

    def _place_ways(self) -> Ints:
        """Returns the keys of those that are tagged as boundaries."""

        def place(rows: pa.Table) -> tuple[Ints, Floats, Flags]:
            offsets, ids = arrays.ragged(rows["refs"])
            boxes = self._nodes.around(make_key(NODE, to_numpy(ids)), offsets)
            return to_numpy(rows["key"]), boxes, Tags(rows["tags"]).has("boundary", "administrative")

        boundaries = [arrays.NO_KEYS]
        for keys, boxes, is_boundary in map(place, read_ahead(self._read(WAY))):
            is_placed = ~np.isnan(boxes[:, 0])
            self.ways.add(keys[is_placed], np.rint(boxes[is_placed] * UNITS_PER_DEGREE))
            boundaries.append(keys[is_boundary])
        self.ways.finish()
        return arrays.distinct(*boundaries)

    def _place_relations(self) -> _Relations:
        rows = pa.concat_tables([CONTENT.empty_table(), *self._read(RELATION)]).drop_columns("roles")
        (offsets, items), tags = arrays.ragged(rows["refs"]), Tags(rows["tags"])
        members, shapes = to_numpy(items), relation_shapes(tags)
        are_boundaries = (shapes == POLYGON) & tags.has("boundary", "administrative")
        boxes = self.ways.around(members, offsets)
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


def _gathered(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Fewer and larger ones, since each that is out of order costs the store several statements."""
    held: list[pa.Table] = []
    for table in filter(len, tables):
        held.append(table)
        if sum(map(len, held)) >= _BATCH_ELEMENTS:
            yield pa.concat_tables(held).combine_chunks()
            held = []
    if held:
        yield pa.concat_tables(held).combine_chunks()

"""Where elements lie, as far as their parts are known, and which parts they are made of."""

from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Floats, Ints, to_numpy
from osm_pipeline.features.classify import NO_SHAPE, POLYGON, relation_shapes
from osm_pipeline.features.members import members_of
from osm_pipeline.features.tags import Tags
from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.model.keys import NODE, RELATION, WAY, id_of, make_key, type_of
from osm_pipeline.region.unknowns import Unknowns
from osm_pipeline.region.zones import Zones, boxes_meet
from osm_pipeline.store.boxes import boxes_around, shapes_of
from osm_pipeline.store.elements.tables import ElementTables


class Footprints:
    """Boxes that hold each element's geometry, whether or not that can be built.

    A route has a box for each of its ways, since it may pass all round a place. An area has one box.
    """

    def __init__(self, tables: ElementTables, elements: pa.Table, max_depth: int) -> None:
        """`elements` all exist, and have the columns of `CONTENT`."""
        self._elements, self.keys = elements, to_numpy(elements["key"])
        kinds = type_of(self.keys)
        nodes, ways, relations = (np.flatnonzero(kinds == kind) for kind in (NODE, WAY, RELATION))
        self.shapes = np.full(len(kinds), NO_SHAPE)  # of the relations
        if len(relations):
            self.shapes[relations] = relation_shapes(Tags(elements["tags"].take(relations)))
        members = members_of(tables, elements.take(relations), self.shapes[relations] != POLYGON, max_depth)
        member_ways = tables.fetch_refs(arrays.distinct(members.ways))
        found, member_rows = arrays.look_up(members.ways, to_numpy(member_ways["key"]))
        member_owners = relations[members.way_owners]

        # The paths are the ways themselves and then the member ways, each of those once.
        path_owners = np.concatenate([ways, member_owners[found]])
        paths = np.concatenate([np.arange(len(ways)), len(ways) + member_rows[found]])
        refs = [arrays.contiguous(elements["refs"]).take(ways), arrays.contiguous(member_ways["refs"])]
        offsets, ids = arrays.ragged(pa.concat_arrays(refs))
        self._paths, self._path_owners, self._offsets, self._node_ids = (
            paths,
            path_owners,
            offsets,
            to_numpy(ids),
        )
        self._located, places = _places(tables, self._node_ids)
        loose_ids, loose_owners = self._nodes_of_relations_without_a_shape()
        own = np.stack([to_numpy(elements[axis].take(nodes).cast(pa.float64()), np.nan) for axis in "xy"], 1)

        boxes = [
            boxes_around(places, offsets)[paths],
            np.tile(_places(tables, loose_ids)[1], 2),
            np.tile(own, 2),
        ]
        self._boxes = np.concatenate(boxes) / UNITS_PER_DEGREE
        self._owners = np.concatenate([path_owners, loose_owners, nodes])
        self._members = np.concatenate([members.ways, members.nested])
        self._member_owners = np.concatenate([member_owners, relations[members.nested_owners]])
        self._member_found = np.concatenate([found, members.nested_found])
        if (of_area := self.shapes[self._owners] == POLYGON).any():
            self._join_boxes(of_area)

    @classmethod
    def of_keys(cls, tables: ElementTables, keys: Ints, max_depth: int) -> Self:
        """For those of these ascending, unique keys that exist."""
        elements = tables.current(keys)
        return cls(tables, elements.filter(elements["visible"]), max_depth)

    def meet(self, zone: BaseGeometry) -> Flags:
        return self._any(self._owners[boxes_meet(zone, self._boxes)])

    def stick_out_of(self, zone: BaseGeometry) -> Flags:
        return self._any(self._owners[~shapely.covers(zone, shapes_of(self._boxes))])

    def are_needed(self, zones: Zones, unknowns: Unknowns) -> Flags:
        """Whether the store keeps each for its own sake, and not only as a part of another."""
        needed = self.meet(zones.buffer) | self.may_be_anywhere(unknowns)
        if (of_area := self._any(self._owners[zones.know_the_areas_in(self._boxes)]) & ~needed).any():
            needed |= of_area & self.are_boundaries
        return needed

    def may_be_anywhere(self, unknowns: Unknowns) -> Flags:
        """Whether an unknown part may take each into the region, or round it."""
        if not len(unknowns.parts):
            return np.zeros(len(self.keys), bool)
        is_area = (self.shapes == POLYGON) | self.are_boundaries
        result: Flags = self.lack_any_of(unknowns.near_parts) | (is_area & self.lack_any_of(unknowns.parts))
        return result

    def lack_any_of(self, keys: Ints) -> Flags:
        missing, owners = self.missing
        return self._any(owners[arrays.among(missing, keys)])

    def lack_only(self, keys: Ints) -> Flags:
        missing, owners = self.missing
        return self._any(owners) & ~self._any(owners[~arrays.among(missing, keys)])

    def parts_of(self, chosen: Flags) -> Ints:
        """The ascending keys of all that the chosen elements' geometry uses, present or not."""
        chosen = chosen & self._have_geometry
        paths = arrays.distinct(self._paths[chosen[self._path_owners]])
        ids = self._node_ids[arrays.spans(self._offsets[paths], np.diff(self._offsets)[paths])]
        return arrays.distinct(make_key(NODE, ids), self._members[chosen[self._member_owners]])

    @cached_property
    def missing(self) -> tuple[Ints, Ints]:
        """The keys of the parts that are not there, and for each the row that lacks it."""
        gaps = np.flatnonzero(~self._located)
        starts, ends = (np.searchsorted(gaps, self._offsets[self._paths + side]) for side in (0, 1))
        nodes = make_key(NODE, self._node_ids[gaps[arrays.spans(starts, ends - starts)]])
        keys = np.concatenate([nodes, self._members[~self._member_found]])
        owners = np.concatenate(
            [self._path_owners.repeat(ends - starts), self._member_owners[~self._member_found]]
        )
        counted = self._have_geometry[owners]
        return keys[counted], owners[counted]

    @cached_property
    def are_boundaries(self) -> Flags:
        is_outline = (type_of(self.keys) == WAY) | (self.shapes == POLYGON)
        result: Flags = is_outline & Tags(self._elements["tags"]).has("boundary", "administrative")
        return result

    @property
    def _have_geometry(self) -> Flags:
        result: Flags = (type_of(self.keys) == WAY) | (self.shapes != NO_SHAPE)
        return result

    def _any(self, rows: Ints) -> Flags:
        flags = np.zeros(len(self.keys), bool)
        flags[rows] = True
        return flags

    def _nodes_of_relations_without_a_shape(self) -> tuple[Ints, Ints]:
        rows = np.flatnonzero((type_of(self.keys) == RELATION) & (self.shapes == NO_SHAPE))
        if not len(rows):
            return arrays.NO_KEYS, arrays.NO_KEYS
        offsets, items = arrays.ragged(self._elements["refs"].take(rows))
        is_node = type_of(members := to_numpy(items)) == NODE
        return id_of(members[is_node]), rows[arrays.owners_of(offsets)][is_node]

    def _join_boxes(self, chosen: Flags) -> None:
        order = np.flatnonzero(chosen)[np.argsort(self._owners[chosen], kind="stable")]
        starts = np.flatnonzero(arrays.starts_of_runs(self._owners[order]))
        joined = boxes_around(self._boxes[order], np.append(starts, len(order)))
        self._boxes = np.concatenate([self._boxes[~chosen], joined])
        self._owners = np.concatenate([self._owners[~chosen], self._owners[order][starts]])


def _places(tables: ElementTables, ids: Ints) -> tuple[Flags, Floats]:
    """Whether each node has a location, and that in the store's units."""
    if not len(ids):
        return np.zeros(0, bool), np.empty((0, 2))
    located, records = tables.locate(ids)
    return located, np.where(located[:, None], records[:, :2], np.nan)

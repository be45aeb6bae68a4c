"""Reads from the store all that some elements' rows depend on."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.config.settings import Limits
from osm_pipeline.features.boundary_rings import without_member_rings
from osm_pipeline.features.classify import LINE, POLYGON, classify
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.features.members import members_of
from osm_pipeline.features.node_paths import Paths
from osm_pipeline.model.keys import NODE, RELATION, WAY, type_of
from osm_pipeline.store.elements.tables import ElementTables

_BATCH_VERTICES = 500_000
_VERTICES_PER_MEMBER = 40


@dataclass(frozen=True)
class RowInputs:
    elements: pa.Table  # classified
    ways: Paths
    way_offsets: Ints  # each element's range in `way_rows`: a way has itself, a relation its members
    way_rows: Ints
    missing_members: Ints  # for each element
    overlong_ways: Ints  # for each element, its ways that are over the limit and left out
    too_deep: Flags
    unlocated: pa.Table  # the nodes without valid coordinates, whether or not they have a class

    def ways_of(self, rows: Ints) -> tuple[Ints, Ints]:
        """These elements' rows in `ways`, and the offsets that group them."""
        counts = np.diff(self.way_offsets)[rows]
        return self.way_rows[arrays.spans(self.way_offsets[rows], counts)], arrays.offsets_of(counts)


def portions(elements: pa.Table) -> list[pa.Table]:
    """The same elements, in slices that each have a bounded number of vertices."""
    weights = np.diff(arrays.ragged(elements["refs"])[0])
    weights[type_of(to_numpy(elements["key"])) == RELATION] *= _VERTICES_PER_MEMBER
    cuts = np.flatnonzero(arrays.starts_of_runs(np.cumsum(weights) // _BATCH_VERTICES))[1:]
    return [elements.slice(first, after - first) for first, after in pairwise([0, *cuts, len(elements)])]


def gather(tables: ElementTables, elements: pa.Table, mapping: Mapping, limits: Limits) -> RowInputs:
    is_unlocated = (type_of(to_numpy(elements["key"])) == NODE) & to_numpy(elements["x"].is_null())
    unlocated = elements.filter(is_unlocated)
    elements = without_member_rings(tables, classify(elements, mapping))
    keys, shapes = to_numpy(elements["key"]), to_numpy(elements["shape"])
    own_ways, relations = np.flatnonzero(type_of(keys) == WAY), np.flatnonzero(type_of(keys) == RELATION)

    members = members_of(tables, elements.take(relations), shapes[relations] == LINE, limits.relation_depth)
    stored = tables.fetch_refs(arrays.distinct(members.ways))
    found, member_rows = arrays.look_up(members.ways, to_numpy(stored["key"]))
    owners = relations[members.way_owners]
    absent = np.concatenate([owners[~found], relations[members.nested_owners[~members.nested_found]]])
    missing = np.bincount(absent, minlength=len(elements))
    too_deep = np.isin(np.arange(len(elements)), relations[members.too_deep])

    own_is_overlong = _node_counts(elements)[own_ways] > limits.way_nodes
    is_overlong = np.isin(members.ways, to_numpy(stored["key"])[_node_counts(stored) > limits.way_nodes])
    overlong = np.bincount(np.append(own_ways[own_is_overlong], owners[is_overlong]), minlength=len(elements))
    own_ways = own_ways[~own_is_overlong]

    # An area that lacks a member cannot be built, so its nodes are not worth reading.
    hopeless: Flags = too_deep | ((missing + overlong > 0) & (shapes == POLYGON))
    wanted = found & ~is_overlong & ~hopeless[owners]
    used, member_rows = np.unique(member_rows[wanted], return_inverse=True)
    refs = [arrays.contiguous(elements["refs"]).take(own_ways), arrays.contiguous(stored["refs"]).take(used)]
    offsets, node_ids = arrays.ragged(pa.concat_arrays(refs))
    located, records = tables.locate(to_numpy(node_ids))

    all_owners = np.concatenate([own_ways, owners[wanted]])
    all_rows = np.concatenate([np.arange(len(own_ways)), member_rows + len(own_ways)])
    return RowInputs(
        elements=elements,
        ways=Paths(offsets, np.ascontiguousarray(records[:, :2]), located),
        way_offsets=arrays.offsets_of(np.bincount(all_owners, minlength=len(elements))),
        way_rows=all_rows[np.argsort(all_owners, kind="stable")],
        missing_members=missing,
        overlong_ways=overlong,
        too_deep=too_deep,
        unlocated=unlocated,
    )


def _node_counts(ways: pa.Table) -> Ints:
    return np.diff(arrays.ragged(ways["refs"])[0])

"""From changed elements to the features that they may change, and why."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.classify import LINE, NO_SHAPE, are_closed_ways, relation_shapes
from osm_pipeline.features.members import members_of
from osm_pipeline.features.tags import Tags
from osm_pipeline.model.keys import NODE, WAY, id_of, make_key, type_of
from osm_pipeline.store.elements.tables import ElementTables

_CHUNK = 32_768


class Effect(IntEnum):
    """What happened to an element. Those from MOVED on change the geometry of what uses it."""

    NEW_VERSION = 0
    RETAGGED = 1
    MOVED = 2
    NODES_CHANGED = 3
    MEMBERS_CHANGED = 4
    CREATED = 5
    DELETED = 6
    BOUNDARY_CHANGED = 7
    FIRST_SEEN = 8  # an old element that a regional store did not hold before
    ENTERED_REGION = 9  # these two happen to a feature
    LEFT_REGION = 10


@dataclass(frozen=True)
class Dependents:
    """Pairs of a feature that needs rebuilding and a changed element behind it."""

    features: Ints
    causes: Ints


def dependents_of(tables: ElementTables, edits: pa.Table, max_depth: int) -> Dependents:
    """`edits` has a row for each element written, by ascending key, as `ElementWriter.edits` gives them."""
    keys = to_numpy(edits["key"])
    reshaped = keys[to_numpy(edits["effect"]) >= Effect.MOVED]
    own = keys[to_numpy(edits["may_have_row"])]
    rings, boundaries = _rings_of_boundaries(tables, edits)
    ways, nodes = _ways_using(tables, reshaped[type_of(reshaped) == NODE])
    # Pairs of a relation member whose geometry changed, and a cause of that.
    direct = reshaped[type_of(reshaped) != NODE]
    members, member_causes = np.concatenate([ways, direct]), np.concatenate([nodes, direct])
    order = np.argsort(members, kind="stable")
    members, member_causes = members[order], member_causes[order]

    relations, used = _relations_using(tables, arrays.distinct(members), max_depth)
    starts = np.searchsorted(members, used)
    counts = np.searchsorted(members, used, side="right") - starts
    return Dependents(
        features=np.concatenate([own, rings, ways, np.repeat(relations, counts)]),
        causes=np.concatenate([own, boundaries, nodes, member_causes[arrays.spans(starts, counts)]]),
    )


def users_of(tables: ElementTables, keys: Ints, max_depth: int) -> Ints:
    """The ways and relations whose geometry uses these ascending keys, at any depth."""
    ways = arrays.distinct(_ways_using(tables, keys[type_of(keys) == NODE])[0])
    members = arrays.distinct(ways, keys[type_of(keys) != NODE])
    relations, used = _relations_using(tables, members, max_depth)
    return arrays.distinct(ways, relations[arrays.among(used, members)])


def are_in_use(tables: ElementTables, keys: Ints, max_depth: int) -> Flags:
    """Whether the geometry of a stored element uses each of these ascending keys."""
    nodes = _ways_using(tables, keys[type_of(keys) == NODE])[1]
    members = _relations_using(tables, keys[type_of(keys) != NODE], max_depth)[1]
    return arrays.among(keys, arrays.distinct(nodes, members))


def _rings_of_boundaries(tables: ElementTables, edits: pa.Table) -> tuple[Ints, Ints]:
    """Pairs of a way that looks like an area, and an edited boundary that it was or is a member of."""
    offsets, items = arrays.ragged(edits["boundary_members"])
    members, boundaries = to_numpy(items), np.repeat(to_numpy(edits["key"]), np.diff(offsets))
    if not len(members):
        return arrays.NO_KEYS, arrays.NO_KEYS
    ways = tables.fetch_refs(arrays.distinct(members[type_of(members) == WAY]))
    if not len(closed := to_numpy(ways["key"])[are_closed_ways(ways)]):
        return arrays.NO_KEYS, arrays.NO_KEYS
    ways = tables.fetch(closed)
    tagged = Tags(ways["tags"]).has("boundary", "administrative")
    hits = arrays.among(members, to_numpy(ways["key"])[tagged])
    return members[hits], boundaries[hits]


def _ways_using(tables: ElementTables, node_keys: Ints) -> tuple[Ints, Ints]:
    candidates = tables.possible_ways(id_of(node_keys))
    ways, nodes = [arrays.NO_KEYS], [arrays.NO_KEYS]
    for start in range(0, len(candidates), _CHUNK):
        rows = tables.fetch_refs(candidates[start : start + _CHUNK])
        offsets, refs = arrays.ragged(rows["refs"])
        children = make_key(NODE, to_numpy(refs))
        hits, _ = arrays.rare_hits(children, node_keys)
        ways.append(np.repeat(to_numpy(rows["key"]), np.diff(offsets))[hits])
        nodes.append(children[hits])
    return np.concatenate(ways), np.concatenate(nodes)


def _relations_using(tables: ElementTables, members: Ints, max_depth: int) -> tuple[Ints, Ints]:
    """Pairs of a relation and each way or relation that its geometry uses, for all above `members`."""
    if not len(candidates := tables.possible_relations(members)):
        return arrays.NO_KEYS, arrays.NO_KEYS
    rows = tables.fetch(candidates)
    shapes = relation_shapes(Tags(rows["tags"]))
    rows, shapes = rows.filter(shapes != NO_SHAPE), shapes[shapes != NO_SHAPE]
    used = members_of(tables, rows, shapes == LINE, max_depth)
    owners = np.concatenate([used.way_owners, used.nested_owners])
    return to_numpy(rows["key"])[owners], np.concatenate([used.ways, used.nested])

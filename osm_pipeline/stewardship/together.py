"""Finds the edits that belong together, such as those of a split or a merge.

Each such edit hands something from one element to another. Undoing only one side would lose or double it.

They are the two sides of a split or a merge, with the relations that have taken them up; the ways whose
junction was merged into another node; the nodes of an outline that moved as a whole; and tags that went to
another element at the same place.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise, product
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Ints, to_numpy
from osm_pipeline.features.classify import are_closed_ways
from osm_pipeline.features.members import parts_of
from osm_pipeline.ingest.element_writer import shape_differs, substance_differs
from osm_pipeline.model.elements import SUBSTANCE, UNITS_PER_DEGREE, as_elements
from osm_pipeline.model.keys import NODE, RELATION, WAY, id_of, make_key, type_of
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.elements.packed_tables import is_located, needs_a_row
from osm_pipeline.store.elements.tables import ElementTables, run_of

Link = tuple[int, int]

_SAME_PLACE = 0.0003 * UNITS_PER_DEGREE  # about 30 m
# Each element's state before its first edit since the sequence before that change set.
_BEFORE_EDITS_AROUND = f"""
    SELECT key, coalesce(before_version, 0) AS version,
           {", ".join(f"before_{each} AS {each}" for each in SUBSTANCE)}
    FROM internal.element_edit
    WHERE is_applied AND before_visible NOT NULL
      AND change_set_id >= coalesce(
          (SELECT max(change_set_id) FROM change_set WHERE change_set_id < $id AND sequence NOT NULL), 0)
    QUALIFY row_number() OVER (PARTITION BY key ORDER BY change_set_id, rowid) = 1
        AND (key IN (FROM near) OR key % 10 = {WAY} AND list_has_any(before_refs, $nodes))
    ORDER BY key
"""


@dataclass(frozen=True)
class _State:
    key: int
    exists: bool
    tags: set[tuple[str, str]]
    refs: list[int]

    @classmethod
    def of(cls, row: dict[str, Any]) -> "_State":
        if not row["visible"]:
            return cls(row["key"], False, set(), [])
        return cls(
            row["key"], True, {each for each in row["tags"] or () if each[0] != "type"}, row["refs"] or []
        )

    @cached_property
    def tag_keys(self) -> set[str]:
        return {key for key, _ in self.tags}

    @cached_property
    def parts(self) -> set[int]:
        return {make_key(NODE, id) for id in self.refs} if type_of(self.key) == WAY else {*self.refs}

    @cached_property
    def pieces(self) -> set[Hashable]:
        """A way's segments, in either direction, or a relation's members."""
        return {*map(frozenset, pairwise(self.refs))} if type_of(self.key) == WAY else {*self.refs}

    @cached_property
    def ends(self) -> set[int]:
        return {*self.refs[:1], *self.refs[-1:]} if type_of(self.key) == WAY else set()


Edits = dict[int, tuple[_State, _State]]


class Together:
    """`old` and `new` have a row for each of the same elements, by ascending key."""

    def __init__(self, tables: ElementTables, old: pa.Table, new: pa.Table) -> None:
        wanted = substance_differs(old, new) & (needs_a_row(old) | needs_a_row(new))
        sides = (
            side.select(["key", "visible", "tags", "refs"]).filter(wanted).to_pylist() for side in (old, new)
        )
        edits = {a["key"]: (_State.of(a), _State.of(b)) for a, b in zip(*sides, strict=True)}
        backwards = {key: (b, a) for key, (a, b) in edits.items()}
        of_shapes = [*_handed_pieces(edits)]
        of_shapes += (link for side in (edits, backwards) for link in (*_splits(side), *_redrawn(side)))
        of_tags = [*_handed_tags(edits), *_handed_tags(backwards)]
        of_tags += _tags_at_one_place(edits, *(tables.as_now(run_of(side)) for side in (old, new)))
        others = [*_memberships(edits, of_shapes), *_merged_nodes(edits), *_moved_rings(tables, old, new)]
        self.groups: list[Ints] = [
            np.array(sorted(group), np.int64) for group in _connected([*of_shapes, *of_tags, *others])
        ]
        self.splits_and_merges = [*_connected(of_shapes)]
        self.trading_tags: Ints = np.array(sorted({key for link in of_tags for key in link}), np.int64)
        self._edits = edits

    def in_splits_and_merges(self) -> set[int]:
        """With the relations that only follow them."""
        keys = {key for group in self.splits_and_merges for key in group}
        return keys | {
            key for key, (old, new) in self._edits.items() if set() < old.parts ^ new.parts <= keys
        }

    def reshaped_beside(self, ways: Collection[int]) -> Iterator[list[int]]:
        """Each of these ways, with those that have gained or lost an end at one of its nodes."""
        at = _having(self._edits, lambda old, new: old.ends ^ new.ends) if ways else {}
        for key in self._edits.keys() & ways:
            nodes = (node for state in self._edits[key] for node in state.refs)
            yield sorted({key, *(other for node in nodes for other in at.get(node, ()))})


def before_edits_around(tables: ElementTables, old: pa.Table, new: pa.Table, change_set_id: int) -> pa.Table:
    """The earlier states of the ways and relations that touch these ways, and were edited then or since.

    The two sides of a split may come in two uploads, and a route may take up a merged way much later.
    `tables` has the other elements as they were with `old`.
    """
    keys = to_numpy(old["key"])
    is_way = (type_of(keys) == WAY) & shape_differs(old, new)
    nodes = id_of(arrays.distinct(*(parts_of(side.filter(is_way))[0] for side in (old, new))))
    if not len(nodes):
        return old.slice(0, 0)
    near = arrays.distinct(tables.possible_ways(nodes), tables.possible_relations(keys[is_way]))
    given = {"id": change_set_id, "nodes": nodes.tolist()}
    earlier = as_elements(tables.store.arrow(_BEFORE_EDITS_AROUND, given, near=key_table(near)))
    found = to_numpy(earlier["key"])
    # A split or a merge that was whole before these edits came is none of theirs.
    whole = Together(tables, earlier, tables.as_now(run_of(old)).current(found)).in_splits_and_merges()
    return earlier.filter(~np.isin(found, [*keys, *whole]))


def _handed_pieces(edits: Edits) -> Iterator[Link]:
    """One way has lost a segment that another has gained, or one relation a member."""
    givers = _having(edits, lambda old, new: old.pieces - new.pieces)
    takers = _having(edits, lambda old, new: new.pieces - old.pieces)
    for giver, taker in {
        link for piece, keys in givers.items() for link in product(keys, takers.get(piece, ()))
    }:
        (given, rest), (former, taken) = edits[giver], edits[taker]
        # A new house that shares one wall with a deleted one does not replace it.
        is_replaced = 2 * len(given.pieces & taken.pieces) > min(len(given.pieces), len(taken.pieces))
        if rest.exists or former.exists or is_replaced or len(given.ends) == len(taken.ends) == 2:
            yield giver, taker


def _splits(edits: Edits) -> Iterator[Link]:
    """Ways that newly end at one another, where one has given up a node of another. A split may add nodes."""
    meeting = _having(edits, lambda old, new: new.ends - old.ends).values()
    for chain in _connected(link for keys in meeting for link in pairwise(keys)):
        ways = [edits[key] for key in chain]
        users = Counter(node for old, new in ways for node in old.parts | new.parts)
        if any(users[node] > 1 for old, new in ways for node in old.parts - new.parts):
            yield from pairwise(chain)


def _redrawn(edits: Edits) -> Iterator[Link]:
    """A way has given up a segment, and other ways now join its two nodes through nodes that are all new."""
    ways = {key: edit for key, edit in edits.items() if type_of(key) == WAY}
    known, steps = {node for old, _ in ways.values() for node in old.refs}, defaultdict(list)
    for key, (_, new) in ways.items():
        for a, b in pairwise(new.refs):
            if not {a, b} <= known:
                steps[a].append((b, key))
                steps[b].append((a, key))
    for giver, (old, new) in ways.items():
        kept = {*new.refs}
        for start, goal in pairwise(old.refs) if len(old.ends) == 2 else ():
            if start in steps and goal in steps and not {start, goal} <= kept:
                ways_to, waiting = {start: frozenset[int]()}, [start]
                for node in waiting:
                    for following, key in steps[node]:
                        if following not in ways_to:
                            ways_to[following] = ways_to[node] | {key}
                            waiting += [following] * (following not in known)
                yield from ((giver, taker) for taker in ways_to.get(goal, ()) if taker != giver)


def _memberships(edits: Edits, links: list[Link]) -> Iterator[Link]:
    """A relation has to gain the new half of a split way, and to lose the way that was merged."""
    linked = {key for link in links for key in link}
    for key, (old, new) in edits.items():
        if type_of(key) == RELATION and new.exists:
            yield from ((key, member) for member in (old.parts ^ new.parts) & linked)


def _handed_tags(edits: Edits) -> Iterator[Link]:
    """Most of an element's tags have gone to its whole, as when a way becomes a multipolygon."""
    for key, (old, new) in edits.items():
        if gained := new.tag_keys - old.tag_keys:
            for part in (old.parts | new.parts) & edits.keys():
                had, has = (state.tag_keys for state in edits[part])
                if 2 * len((had - has) & gained) > len(had):
                    yield key, part


def _tags_at_one_place(edits: Edits, before: ElementTables, after: ElementTables) -> Iterator[Link]:
    """Most of an element's tags have gone to another at its place, as a café's go to its building."""
    givers = sorted(key for key, (old, new) in edits.items() if 2 * len(old.tags - new.tags) > len(old.tags))
    takers = sorted(key for key, (old, new) in edits.items() if new.tags - old.tags)
    if not (givers and takers):
        return
    given, taken = _boxes(before, givers), _boxes(after, takers)
    for one, other in shapely.STRtree(taken).query(given, "dwithin", _SAME_PLACE).T.tolist():
        (had, rest), (former, has) = edits[givers[one]], edits[takers[other]]
        smaller = min(given[one].area, taken[other].area)
        handed = (had.tags - rest.tags) & has.tags
        is_handed = 2 * len(handed) > len(had.tags) and not handed <= former.tags
        if is_handed and 2 * (given[one] & taken[other]).area >= smaller:
            yield givers[one], takers[other]


def _boxes(tables: ElementTables, keys: list[int]) -> NDArray[np.object_]:
    """Only nodes and closed ways get one, since a line's box says little of where it is."""
    elements, boxes = tables.current(np.array(keys)), []
    for row, is_closed in zip(elements.to_pylist(), are_closed_ways(elements), strict=True):
        places = np.array([[row["x"], row["y"]]] if row["x"] is not None else [])
        if is_closed:
            is_there, records = tables.locate(np.array(row["refs"]))
            places = records[is_there, :2]
        boxes.append(shapely.MultiPoint(places).envelope if len(places) else None)
    return np.array(boxes)


def _merged_nodes(edits: Edits) -> Iterator[Link]:
    """Two ways have left the node where they met, and meet at another."""
    ways = {key: edit for key, edit in edits.items() if type_of(key) == WAY}
    gained = {key: new.parts - old.parts for key, (old, new) in ways.items()}
    for keys in _having(ways, lambda old, new: old.parts - new.parts).values():
        yield from ((a, b) for a, b in combinations(keys, 2) if not gained[a].isdisjoint(gained[b]))


def _moved_rings(tables: ElementTables, old: pa.Table, new: pa.Table) -> Iterator[Link]:
    """All the nodes of a closed way have moved by about the same."""
    steps: Floats = np.stack([to_numpy(new[axis]) / 1 - to_numpy(old[axis]) for axis in "xy"], axis=1)
    has_moved = is_located(old) & is_located(new) & steps.any(axis=1)
    nodes, steps = id_of(to_numpy(old["key"])[has_moved]), steps[has_moved]
    ways = tables.fetch_refs(tables.possible_ways(nodes))
    for ring in ways["refs"].filter(are_closed_ways(ways)).to_pylist():
        are_moved, rows = arrays.look_up(np.array(ring), nodes)
        if are_moved.all() and 4 * np.ptp(steps[rows], axis=0).max() < np.abs(steps[rows[0]]).max():
            yield from pairwise(make_key(NODE, id) for id in ring)


def _having(
    edits: Edits, things: Callable[[_State, _State], Iterable[Hashable]]
) -> dict[Hashable, list[int]]:
    found = defaultdict(list)
    for key, (old, new) in edits.items():
        for thing in things(old, new):
            found[thing].append(key)
    return found


def _connected(links: Iterable[Link]) -> Iterator[set[int]]:
    neighbours = defaultdict(set)
    for a, b in links:
        neighbours[a].add(b)
        neighbours[b].add(a)
    while neighbours:
        group = level = {next(iter(neighbours))}
        while level := {other for key in level for other in neighbours.pop(key)} - group:
            group = group | level
        yield group

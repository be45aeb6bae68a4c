"""Finds the edits that belong together, such as those of a split or a merge.

Each such edit hands something from one element to another. Undoing only one side would lose or double it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np
import pyarrow as pa

from osm_pipeline._util.arrays import Ints
from osm_pipeline.ingest.element_effects import substance_differs
from osm_pipeline.model.keys import NODE, RELATION, WAY, make_key, type_of
from osm_pipeline.store.elements.packed_tables import needs_a_row

Link = tuple[int, int]


@dataclass(frozen=True)
class _State:
    key: int
    exists: bool
    tags: set[str]  # their keys
    refs: list[int]

    @classmethod
    def of(cls, row: dict[str, Any]) -> "_State":
        if not row["visible"]:
            return cls(row["key"], False, set(), [])
        return cls(row["key"], True, {key for key, _ in row["tags"] or ()} - {"type"}, row["refs"] or [])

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
    """`old` and `new` have a row for each of the same elements. It does not matter which came first."""

    def __init__(self, old: pa.Table, new: pa.Table) -> None:
        wanted = substance_differs(old, new) & (needs_a_row(old) | needs_a_row(new))
        sides = (
            side.select(["key", "visible", "tags", "refs"]).filter(wanted).to_pylist() for side in (old, new)
        )
        edits = {a["key"]: (_State.of(a), _State.of(b)) for a, b in zip(*sides, strict=True)}
        backwards = {key: (b, a) for key, (a, b) in edits.items()}
        of_shapes = [*_handed_pieces(edits), *_splits(edits), *_splits(backwards)]
        of_tags = [*_handed_tags(edits), *_handed_tags(backwards)]
        self.groups: list[Ints] = [
            np.array(sorted(group), np.int64)
            for group in _connected([*of_shapes, *_memberships(edits, of_shapes), *of_tags])
        ]
        self.trading_tags: Ints = np.array(sorted({key for link in of_tags for key in link}), np.int64)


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
        if rest.exists or former.exists or is_replaced:
            yield giver, taker


def _splits(edits: Edits) -> Iterator[Link]:
    """Ways that newly end at one another, where one has given up a node of another. A split may add nodes."""
    meeting = _having(edits, lambda old, new: new.ends - old.ends).values()
    for chain in _connected(link for keys in meeting for link in pairwise(keys)):
        ways = [edits[key] for key in chain]
        users = Counter(node for old, new in ways for node in old.parts | new.parts)
        if any(users[node] > 1 for old, new in ways for node in old.parts - new.parts):
            yield from pairwise(chain)


def _memberships(edits: Edits, links: list[Link]) -> Iterator[Link]:
    """A relation has to gain the new half of a split way, and to lose the way that was merged."""
    linked = {key for link in links for key in link}
    for key, (old, new) in edits.items():
        if type_of(key) == RELATION and old.exists and new.exists:
            yield from ((key, member) for member in (old.parts ^ new.parts) & linked)


def _handed_tags(edits: Edits) -> Iterator[Link]:
    """Most of an element's tags have gone to its whole, as when a way becomes a multipolygon."""
    for key, (old, new) in edits.items():
        if gained := new.tags - old.tags:
            for part in (old.parts | new.parts) & edits.keys():
                had, has = (state.tags for state in edits[part])
                if 2 * len((had - has) & gained) > len(had):
                    yield key, part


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

"""Why a feature cannot be built whole: what is missing, where it breaks, and the edits that broke it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import shapely

from osm_pipeline._util.plurals import counted
from osm_pipeline.lineage.history import Cause, Version
from osm_pipeline.model.keys import RELATION, WAY, label
from osm_pipeline.stewardship.pieces import (
    Element,
    Pieces,
    Place,
    elements_in,
    is_area,
    parts_from,
    pieces_of,
)
from osm_pipeline.store.database import Database

_MAX_EDITS = 500
_EDITS = f"""
    SELECT change_set_id, key, action, osm_changeset, mapper, edited_at, comment, before_visible, before_refs
    FROM internal.element_edit
    LEFT JOIN (SELECT osm_changeset, comment FROM internal.osm_changeset) USING (osm_changeset)
    WHERE key IN (SELECT unnest(?::BIGINT[])) AND is_applied
    ORDER BY change_set_id DESC, version DESC LIMIT {_MAX_EDITS}
"""

Edit = dict[str, Any]


@dataclass(frozen=True)
class Break:
    place: Place
    text: str


@dataclass(frozen=True)
class Member:
    key: int
    role: str
    is_in_store: bool
    name: str | None


@dataclass(frozen=True)
class Breakage:
    pieces: Pieces
    missing: list[int]
    breaks: list[Break]
    causes: list[tuple[int, Cause]]  # each with its change set, newest first
    never_had: int  # the missing parts that no edit on record accounts for
    unused: list[Member]  # the members that can be no part of its shape, such as an area's relations

    @property
    def ways(self) -> list[Element]:
        return self.pieces.of_type(WAY)


def breakage_of(db: Database, key: int, problem: str, newest_first: list[Version]) -> Breakage | None:
    if problem in ("unknown_area", "unknown_parents"):  # a region's doubts about a feature that is whole
        return None
    pieces = pieces_of(db, key)
    missing = list(pieces.missing())
    breaks = [] if pieces.is_cut_short else [*_gaps(pieces), *_loose_ends(pieces)]
    if problem == "invalid_area" and not breaks:
        breaks = _crossings(pieces)
    parts, never_had = [*dict.fromkeys(part for _, part in missing)], 0
    if not (causes := _causes_of_deletion(newest_first)):
        edits = _edits_of(db, {key, *parts, *(whole.key for whole, _ in missing)})
        causes, explained = _edits_behind(missing, edits)
        never_had = len(parts) - len(explained)
        if not causes and not newest_first and edits[key] and edits[key][-1]["action"] == "created":
            causes = [_cause(edits[key][-1], "created, and has never been buildable")]
    return Breakage(pieces, parts, breaks, causes, never_had, _unused_members(db, pieces))


def is_broken_outline(pieces: Pieces) -> bool:
    """Whether the pieces of an area lack a part, leave a ring open or cross."""
    return any(pieces.missing()) or any(_loose_ends(pieces)) or bool(_crossings(pieces))


def _unused_members(db: Database, pieces: Pieces) -> list[Member]:
    whole = pieces.elements.get(pieces.key)
    parts = {*whole.parts} if whole else set()
    if not whole or not (roles := {key: role for key, role in whole.members if key not in parts}):
        return []
    found = elements_in(db, roles)
    return [
        Member(key, role, key in found, found[key].tags.get("name") if key in found else None)
        for key, role in roles.items()
    ]


def _gaps(pieces: Pieces) -> Iterator[Break]:
    for way in pieces.of_type(WAY):
        for node, other in _neighbours(way):
            if (place := pieces.place_of(node)) and not pieces.place_of(other):
                yield Break(place, f"{label(way.key)} stops at {label(node)}, as {label(other)} is missing")


def _loose_ends(pieces: Pieces) -> Iterator[Break]:
    """Every end of an area must meet another. A line may end anywhere but next to a missing member."""
    relations = pieces.of_type(RELATION)
    if not relations:
        return
    ends = [
        (way.key, node, place)
        for way in pieces.of_type(WAY)
        for node in (*way.parts[:1], *way.parts[-1:])
        if (place := pieces.place_of(node))
    ]
    meeting = Counter(place for *_, place in ends)
    beside_a_gap = {
        way for each in relations for way, other in _neighbours(each) if other not in pieces.elements
    }
    for way, node, place in ends:
        if meeting[place] % 2 and (is_area(relations[0].tags) or way in beside_a_gap):
            yield Break(place, f"{label(way)} ends at {label(node)}, and nothing goes on from there")


def _crossings(pieces: Pieces) -> list[Break]:
    """Noding adds a vertex wherever two segments cross between their nodes."""
    lines = pieces.shape
    before, after = (
        {*map(tuple, shapely.get_coordinates(each).tolist())} for each in (lines, shapely.node(lines))
    )
    return [Break(place, "The outline crosses itself") for place in sorted(after - before)]


def _neighbours(whole: Element) -> list[tuple[int, int]]:
    return [pair for one, other in pairwise(whole.parts) for pair in ((one, other), (other, one))]


def _causes_of_deletion(newest_first: list[Version]) -> list[tuple[int, Cause]]:
    """If it left the table while its element stayed what it was, then that is when it broke."""
    if not newest_first or (last := newest_first[0]).action != "deleted":
        return []
    if any(each.element == last.feature and each.effect in ("deleted", "retagged") for each in last.causes):
        return []
    return [(last.change_set_id, each) for each in last.causes]


def _edits_of(db: Database, keys: set[int]) -> defaultdict[int, list[Edit]]:
    """Newest first. `had` holds the parts before an edit, if they are on record."""
    edits = defaultdict(list)
    for edit in db.records(_EDITS, [list(keys)]):
        had = None if edit["before_visible"] is None else set(parts_from(edit["key"], edit["before_refs"]))
        edits[edit["key"]].append(edit | {"had": had})
    return edits


def _edits_behind(
    missing: list[tuple[Element, int]], edits: defaultdict[int, list[Edit]]
) -> tuple[list[tuple[int, Cause]], set[int]]:
    """The edits that deleted a missing part or else began to use it, and the parts that have such an edit."""
    deleted = {part for _, part in missing if edits[part] and edits[part][0]["action"] == "deleted"}
    causes = [_cause(edits[part][0], "deleted, though it is still used") for part in sorted(deleted)]
    added = defaultdict(list)
    for whole, part in missing:
        lacking = (
            n
            for n, edit in enumerate(edits[whole.key])
            if edit["had"] is not None and part not in edit["had"]
        )
        if part not in deleted and (n := next(lacking, None)) is not None:
            added[whole.key, n].append(part)
    for (key, n), parts in added.items():
        what = label(parts[0]) if len(parts) == 1 else counted(len(parts), "part")
        causes.append(_cause(edits[key][n], f"began to use {what}, which the store does not have"))
    return sorted(causes, key=lambda each: -each[0]), deleted.union(*added.values())


def _cause(edit: Edit, words: str) -> tuple[int, Cause]:
    element, author = label(edit["key"]), (edit["osm_changeset"], edit["mapper"], edit["edited_at"])
    return edit["change_set_id"], Cause(
        element, edit["action"], *author, f"{element} {words}", edit["comment"]
    )

"""Works out what only the redacted versions of an element had, so that repeats of it can be found."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from osm_pipeline.model.elements import SUBSTANCE, UNITS_PER_DEGREE
from osm_pipeline.model.keys import NODE, type_sql
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements import packed_tables

State = Mapping[str, Any]  # some columns of an element, with its tags as a dict or as pairs
Place = tuple[int, int]

_QUOTABLE = 6  # a shorter value, such as "yes", is too common to give a version away by itself
IN_A_CORRECTION = """
    EXISTS (FROM internal.correction AS c
            WHERE c.key = feature_key AND NOT is_quarantine AND snapshot_key >= c.change_set_id
              AND snapshot_key < coalesce(ended_by, snapshot_key + 1))
"""
ROW_AS_STATE = f"""
    tags, if({type_sql("feature_key")} = {NODE}, round(west * {UNITS_PER_DEGREE})::BIGINT, NULL) AS x,
    round(south * {UNITS_PER_DEGREE})::BIGINT AS y
"""
BEFORE = ", ".join(f"before_{name} AS {name}" for name in SUBSTANCE)
_UPSTREAM = f"""
    SELECT before_version AS version, {BEFORE} FROM internal.element_edit
    WHERE key = $key AND before_visible AND before_version NOT NULL
    UNION ALL BY NAME
    SELECT version, {", ".join(SUBSTANCE)} FROM internal.correction
    WHERE key = $key AND visible AND (x NOT NULL OR refs NOT NULL)
    UNION ALL BY NAME
    SELECT osm_version AS version, {ROW_AS_STATE} FROM internal.version
    WHERE feature_key = $key AND tags NOT NULL AND NOT {IN_A_CORRECTION}
"""


@dataclass(frozen=True)
class RedactedContents:
    """What another version of the element has too is not here, since it stays in the store anyway."""

    key: int
    versions: Collection[int]
    unknown: Collection[int]  # the versions of which the store has no contents to compare with
    tags: Collection[tuple[str, str]]
    texts: Collection[str]  # the values that count wherever they are quoted
    places: Collection[Place]
    members: Collection[tuple[Any, ...]]  # lists of nodes, or of members with their roles

    @classmethod
    def of(
        cls, db: Database, key: int, versions: Collection[int], stored: State, upstream: State
    ) -> "RedactedContents":
        """The last two are the element as the tables have it now, and as upstream has."""
        states = [*db.records(_UPSTREAM, {"key": key}), *([upstream] if upstream["visible"] else [])]
        if stored["visible"] and all(each["version"] != stored["version"] for each in (*states, upstream)):
            states.append(stored)  # the last good state of a case
        theirs = [each for each in states if each["version"] in versions]
        others = [each for each in states if each["version"] not in versions]
        if lacking := {*versions} - {each["version"] for each in theirs}:
            theirs += [
                each for each in _uncompacted(db, key) if each["visible"] and each["version"] in lacking
            ]
        kept = _tags_of(others)
        tags = _tags_of(theirs) - kept
        texts = {text for _, text in tags if len(text) >= _QUOTABLE}
        return cls(
            key,
            versions,
            {*versions} - {each["version"] for each in theirs},
            tags,
            {text for text in texts if not any(text in other for _, other in kept)},
            {*filter(None, map(_place, theirs))} - {*map(_place, others)},
            {*filter(None, map(_members, theirs))} - {*map(_members, others)},
        )

    def is_repeated_in(self, state: State) -> bool:
        return (
            any(map(self._is_theirs, _tags_of([state])))
            or _place(state) in self.places
            or _members(state) in self.members
        )

    def mended(self, state: State, upstream: State) -> State:
        """A correction, with upstream's present values wherever it repeats the contents."""
        if not upstream["visible"]:
            return upstream
        own, now = dict(state["tags"] or ()), dict(upstream["tags"] or ())
        tags = {key: now.get(key) if self._is_theirs((key, text)) else text for key, text in own.items()}
        taken = [
            *(("x", "y") if _place(state) in self.places else ()),
            *(("refs", "roles") if _members(state) in self.members else ()),
        ]
        left = sorted((key, text) for key, text in tags.items() if text is not None)
        return {**state, "tags": left, **{name: upstream[name] for name in taken}}

    def _is_theirs(self, tag: tuple[str, str]) -> bool:
        return tag in self.tags or any(text in tag[1] for text in self.texts)


def are_alike(one: State, other: State) -> bool:
    def substance(state: State) -> object:
        return state["visible"] and (_tags_of([state]), _place(state), _members(state))

    return substance(one) == substance(other)


def _uncompacted(db: Database, key: int) -> list[State]:
    """The element tables may still have what no edit has recorded. Some of it may be a correction's."""
    recent = db.records("FROM internal.recent_element WHERE key = ?", [key])
    return [*packed_tables.current(db, np.array([key])).to_pylist(), *recent]


def _tags_of(states: Iterable[State]) -> set[tuple[str, str]]:
    return {tag for each in states for tag in dict(each["tags"] or ()).items()}


def _place(state: State) -> Place | None:
    return None if state["x"] is None else (state["x"], state["y"])


def _members(state: State) -> tuple[Any, ...] | None:
    return (*state["refs"], *(state["roles"] or ())) if state.get("refs") else None

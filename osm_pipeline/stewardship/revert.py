"""Works out the correction that puts back what a sequence, an OSM changeset or a mapper changed."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.errors import BadInput
from osm_pipeline.features.class_views import class_names
from osm_pipeline.features.dependents import are_in_use, users_of
from osm_pipeline.features.members import all_parts
from osm_pipeline.ingest.element_writer import shape_differs
from osm_pipeline.ingest.rebuild import rebuild
from osm_pipeline.ingest.writer import Redo, Writer
from osm_pipeline.lineage.change_sets import Author, require_actor
from osm_pipeline.lineage.listings import ChangedFeature, changed_features
from osm_pipeline.lineage.mappers import Names
from osm_pipeline.model.elements import ELEMENTS, SUBSTANCE
from osm_pipeline.model.keys import NODE, WAY, label, type_of
from osm_pipeline.stewardship.breaks import NOT_BUILT, wholeness
from osm_pipeline.stewardship.corrections import standing
from osm_pipeline.stewardship.keep_whole import ENDED_WITH_ANOTHER, keep_as_asked
from osm_pipeline.stewardship.overlay import Overlay
from osm_pipeline.stewardship.revert_target import Target, cannot_supply
from osm_pipeline.stewardship.together import Together, before_edits_around
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.elements.tables import ElementTables, run_of
from osm_pipeline.store.live import Store

Row = dict[str, Any]
State = tuple[Any, ...] | None  # an element's substance, or None if it does not exist

_OF_CLASSES = """
    SELECT DISTINCT feature_key FROM feature_change
    WHERE change_set_id IN (FROM change_sets)
      AND (list_has_any(old_classes, $classes) OR list_has_any(new_classes, $classes))
"""
# However an element went, by a diff, a reload or a region's compaction, that was written down as a delete.
_REMOVED = """
    SELECT min(key) FROM (SELECT key, change_set_id FROM internal.recent_element
                          UNION ALL SELECT key, change_set_id FROM internal.element_write
                          UNION ALL SELECT key, change_set_id FROM internal.tombstone)
    WHERE key IN (FROM wanted) AND change_set_id >= ?
"""
_CORRECTED_UNTIL = """
    SELECT key, max(ended_by) FROM internal.correction WHERE ended_by NOT NULL AND NOT is_quarantine
    GROUP BY key
"""
_ENDED_TOGETHER = f"""
    SELECT own.key, ended_by, other.key
    FROM internal.correction AS own JOIN internal.correction AS other USING (change_set_id, ended_by)
    WHERE other.ended_because = '{ENDED_WITH_ANOTHER}' AND other.key % 10 = {WAY} AND own.key IN (FROM wanted)
"""
_HAD_A_ROW = """
    SELECT arg_max(action <> 'deleted', change_set_id) FROM feature_change
    WHERE feature_key = ? AND change_set_id < ?
"""
_FIRST_EDIT = """
    SELECT * EXCLUDE (edited_at) FROM internal.element_edit
    WHERE key = ? AND change_set_id >= ? AND is_applied
    ORDER BY change_set_id, rowid LIMIT 1
"""


@dataclass(frozen=True)
class Conflict:
    """An element that a revert leaves alone."""

    element: str
    why: str


@dataclass(frozen=True)
class Reverted:
    elements: int
    features: list[ChangedFeature]
    conflicts: list[Conflict]


def revert(
    writer: Writer,
    target: Target,
    features: Collection[int],
    classes: Collection[str],
    author: Author,
    dry_run: bool,
) -> Reverted:
    if not dry_run:
        require_actor(author, "A revert")
    plan = _Plan(writer.store, target, features, classes)
    if target.mappers:  # the note must not give away what the settings keep out of the store
        kept = map(Names.of(writer.store.home).kept, target.mappers)
        target = replace(target, mappers=tuple(name or "a mapper" for name in kept))
    author = author.doing(target.note(is_partial=bool(features or classes)))
    while not plan.is_empty:
        with suppress(Redo), writer.change_set("correction", author, dry_run=dry_run) as change:
            plan.write(Overlay(change))
            rebuild(change)
            changed = changed_features(change.store, change.draft.id)
            return Reverted(change.draft.counts["elements_changed"], changed, plan.conflicts)
    return Reverted(0, [], plan.conflicts)


class _Plan:
    def __init__(
        self, store: Store, target: Target, features: Collection[int], classes: Collection[str]
    ) -> None:
        self._store, self._tables, self._target = store, ElementTables(store), target
        self._wanted: dict[int, State] = {}
        self._conflicts: dict[int, str] = {}
        self._covered = {row["key"]: row for row in standing(store).to_pylist()}
        edits = {key: [*rows] for key, rows in groupby(target.edits(store), lambda edit: edit["key"])}
        self._stored = {row["key"]: row for row in self._tables.current(_keys(edits)).to_pylist()}
        self._since = {key: rows[0]["change_set_id"] for key, rows in edits.items()}
        self._groups = self._belonging_together(edits)
        self._not_asked_for = {key for group in self._groups for key in group} - edits.keys()
        if features or classes:
            edits = self._only_of(edits, features, classes)
            if not edits:
                raise BadInput(
                    f"None of those features was changed by {target}.", "Check --feature and --class."
                )
        for key, rows in edits.items():
            self._undo(key, rows)
        self._leave_what_is_half_undone(edits.keys() - self._wanted.keys() - self._conflicts.keys())
        self._leave_what_depends_on_conflicts()

    @property
    def is_empty(self) -> bool:
        return not self._wanted

    @property
    def conflicts(self) -> list[Conflict]:
        return [Conflict(label(key), why) for key, why in sorted(self._conflicts.items())]

    def write(self, overlay: Overlay) -> None:
        """If it raises Redo, the plan has more conflicts than before."""
        keys, since = _keys(self._wanted), min(self._since[key] for key in self._wanted)
        overlay.correct(_table_of(self._wanted), was_here=True)
        keep_as_asked(overlay, deleted_since=since)
        tables, mapping = overlay.tables, overlay.change.memory.mapping
        parts = all_parts(tables, keys[tables.have(keys)])
        missing = parts[~tables.have(parts) & ~arrays.among(parts, overlay.corrections.keys())]
        if len(missing) and (gone := self._store.value(_REMOVED, [since], wanted=key_table(missing))):
            raise cannot_supply(
                self._target, f"its part {label(gone)} has left the store, and its contents were not kept"
            )
        near = arrays.distinct(keys, users_of(tables, keys, self._store.home.settings.limits.relation_depth))
        near = near[type_of(near) != NODE]
        broken = near[wholeness(tables, near, mapping) == NOT_BUILT]
        broken = broken[wholeness(overlay.tables_before, broken, mapping) != NOT_BUILT]
        blamed: dict[int, str] = {}
        for feature in np.split(broken, len(broken)) if len(broken) else ():
            parts = arrays.distinct(*(all_parts(side, feature) for side in (tables, overlay.tables_before)))
            causes = parts[arrays.among(parts, keys)].tolist()
            if causes and not self._was_broken(tables, feature, min(self._since[key] for key in causes)):
                blamed |= dict.fromkeys(causes, f"after later edits, {label(feature[0])} would break")
        if blamed:
            self._leave(blamed)
            self._leave_what_depends_on_conflicts()
            raise Redo

    def _was_broken(self, tables: ElementTables, feature: Ints, change_set_id: int) -> bool:
        """Whether the element was as it is now before that change set, and had no row then either."""
        at = [int(feature[0]), change_set_id]
        now = _state(tables.current(feature).to_pylist()[0])
        then = [_state(edit, "before_") for edit in self._store.arrow(_FIRST_EDIT, at).to_pylist()]
        return then in ([], [now]) and not self._store.value(_HAD_A_ROW, at)

    def _belonging_together(self, edits: dict[int, list[Row]]) -> list[list[int]]:
        old, new, unknown = {}, {}, []
        corrected_until = dict(self._store.rows(_CORRECTED_UNTIL))
        for key, rows in edits.items():
            upstream = self._covered.get(key, self._stored[key])
            results = [
                each for edit, each in zip(rows, _results(rows, upstream), strict=True) if edit["is_target"]
            ]
            if (
                type_of(key) != NODE
                and not rows[-1]["is_target"]
                and corrected_until.get(key, 0) > self._since[key]
            ):
                results[-1] = []  # the next edit may have found the corrected state
            old[key], new[key] = _state(rows[0], "before_"), (results[-1] or [_state(upstream)])[0]
            unknown += [key] * (not results[-1] and type_of(key) == WAY)
        if not edits:
            return []
        around = before_edits_around(self._tables, _table_of(old), _table_of(new), min(self._since.values()))
        now = self._tables.current(to_numpy(around["key"]))
        for before, row in zip(around.to_pylist(), now.to_pylist(), strict=True):
            is_stand_in = self._covered.get(key := row["key"], {}).get("is_stand_in")
            old[key], new[key] = _state(before), None if is_stand_in else _state(row)
        together = Together(self._tables, _table_of(old), _table_of(new))
        # A reload or a correction hides what an edit did to a way. It may have been a split.
        return [*(group.tolist() for group in together.groups), *together.reshaped_beside(unknown)]

    def _only_of(
        self, edits: dict[int, list[Row]], features: Collection[int], classes: Collection[str]
    ) -> dict[int, list[Row]]:
        """The edits of these features and of their parts, now and before, and those that belong with them."""
        keys = _keys(features)
        if classes:
            if unknown := sorted({*classes} - {*(known := class_names(self._store))}):
                raise BadInput(
                    f"The mapping has no class {unknown[0]!r}.", f"Choose from {', '.join(known)}."
                )
            targets = {each["change_set_id"] for rows in edits.values() for each in rows if each["is_target"]}
            ids = key_table(np.array([*targets], np.int64))
            rows = self._store.arrow(_OF_CLASSES, {"classes": [*classes]}, change_sets=ids)
            of_classes = arrays.distinct(to_numpy(rows["feature_key"]))
            keys = keys[arrays.among(keys, of_classes)] if features else of_classes
        first = {key: _state(rows[0], "before_") for key, rows in edits.items() if rows[0]["before_visible"]}
        sides = self._tables, self._tables.as_now(run_of(_table_of(first)))
        while True:
            chosen = {key for side in sides for key in all_parts(side, keys).tolist()}
            more = {key for group in self._groups if not chosen.isdisjoint(group) for key in group}
            more -= chosen | self._not_asked_for
            if not more:
                return {key: rows for key, rows in edits.items() if key in chosen}
            keys = arrays.distinct(keys, _keys(more))

    def _undo(self, key: int, edits: list[Row]) -> None:
        if any(each["is_target"] and each["before_visible"] is None for each in edits):
            raise cannot_supply(
                self._target, f"the earlier contents of {label(key)} were not kept, or were redacted"
            )
        upstream = self._covered.get(key, self._stored[key])
        state = now = None if upstream.get("is_stand_in") else _state(self._stored[key])
        if _state(edits[0], "before_") in (now, _state(self._stored[key])):
            return
        for edit, result in reversed([*zip(edits, _results(edits, upstream), strict=True)]):
            if edit["is_target"] and state != (before := _state(edit, "before_")):
                if [state] != result:
                    self._conflicts[key] = _why(edits, key in self._covered)
                    return
                state = before
        if state != now:
            self._wanted[key] = state

    def _leave_what_is_half_undone(self, undone: set[int]) -> None:
        """If one way of a split is back and another is not, an earlier correction has taken its place."""
        undone = {key for key in undone if type_of(key) == WAY and key in self._covered}
        wanted = _table_of({key: state for key, state in self._wanted.items() if type_of(key) != NODE})
        keys = to_numpy(wanted["key"])
        reshaped = keys[shape_differs(self._tables.current(keys), wanted)]
        # The state before an edit that ended a correction is the corrected one.
        for key, ended_by, other in self._store.rows(_ENDED_TOGETHER, wanted=key_table(reshaped)):
            if ended_by == self._since[key] and other not in self._wanted:
                self._leave({key: f"its edit ended a correction that {label(other)} was also part of"})
        for group in self._groups:
            ways = [key for key in group if type_of(key) == WAY and key in reshaped]
            if ways and (back := undone.intersection(group)):
                why = f"its edit belongs with that of {label(min(back))}, which a correction or a case covers"
                self._leave(dict.fromkeys(ways, why))

    def _leave_what_depends_on_conflicts(self) -> None:
        while True:
            elements = _table_of(self._wanted)
            used = elements["key"].filter(_still_used(self._tables, elements)).to_pylist()
            more = dict.fromkeys(used, "a way or relation that stays uses it")
            for group in self._groups:
                if left := [key for key in group if key in self._conflicts or key in self._not_asked_for]:
                    why = f"its edit belongs with that of {label(left[0])}, as in a split or a merge"
                    why += ", so revert that one with it" if left[0] in self._not_asked_for else ""
                    more |= {key: why for key in group if key in self._wanted}
            if not more:
                return
            self._leave(more)

    def _leave(self, conflicts: dict[int, str]) -> None:
        self._conflicts |= conflicts
        self._wanted = {key: state for key, state in self._wanted.items() if key not in conflicts}


def _still_used(tables: ElementTables, elements: pa.Table) -> Flags:
    """Those of the deletes among these elements that would take a part from a way or relation that stays."""
    keys, is_used = to_numpy(elements["key"]), np.zeros(len(elements), bool)
    depth = tables.store.home.settings.limits.relation_depth
    while (gone := ~to_numpy(elements["visible"]) & ~is_used).any():
        more = are_in_use(tables.as_now(run_of(elements.filter(~is_used))), keys[gone], depth)
        if not more.any():
            break
        is_used[gone] = more
    return is_used


def _keys(keys: Collection[int]) -> Ints:
    return np.array(sorted(keys), np.int64)


def _results(edits: list[Row], upstream: Row) -> Iterator[list[State]]:
    """For each edit, a list with the state that it left. It is empty if a reload may have changed that."""
    for edit, following in pairwise(edits):
        is_known = following["before_visible"] is not None and (
            following["before_version"] in (edit["version"], None) or edit["action"] == "deleted"
        )
        yield [_state(following, "before_")] if is_known else []
    is_deleted = edits[-1]["action"] == "deleted"
    is_last = (
        not upstream["visible"]
        if is_deleted
        else upstream["visible"] and upstream["version"] == edits[-1]["version"]
    )
    yield [_state(upstream)] if is_last else []


def _why(edits: list[Row], is_corrected: bool) -> str:
    if not (others := [each for each in edits if not each["is_target"]]):
        return (
            "a correction or a quarantine stands on it"
            if is_corrected
            else "a reload or a repair has changed it since, or it has left the region"
        )
    last = others[-1]
    mapper = f" by {last['mapper']}" if last["mapper"] else ""
    changeset = f" in OSM changeset {last['osm_changeset']}" if last["osm_changeset"] else ""
    return f"it was {last['action']} since{mapper}{changeset}, as version {last['version']}"


def _state(row: Row, prefix: str = "") -> State:
    """An empty list and a missing one are alike."""
    values = (row[prefix + name] for name in SUBSTANCE)
    return tuple(None if value == [] else value for value in values) if row[f"{prefix}visible"] else None


def _table_of(states: dict[int, State]) -> pa.Table:
    rows = [
        {"key": key, "version": 0, "visible": False, **dict(zip(SUBSTANCE, state or (), strict=False))}
        for key, state in sorted(states.items())
    ]
    return pa.Table.from_pylist([row | {"tags": row.get("tags") or []} for row in rows], ELEMENTS)

"""Works out the correction that puts back what a sequence, an OSM changeset or a mapper changed."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.errors import BadInput
from osm_pipeline.features.class_views import class_names
from osm_pipeline.features.members import with_all_parts
from osm_pipeline.ingest.corrections.revert_target import EDITS_OF, Target, cannot_supply
from osm_pipeline.ingest.corrections.transaction import still_used
from osm_pipeline.ingest.element_writer import covered_by_corrections
from osm_pipeline.model.elements import ELEMENTS, SUBSTANCE
from osm_pipeline.model.keys import label
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.elements.tables import ElementTables, run_of
from osm_pipeline.store.elements.tombstones import tombstones_of
from osm_pipeline.store.writer import Store

Row = dict[str, Any]
State = tuple[Any, ...] | None  # an element's substance, or None if it does not exist

_OF_CLASSES = """
    SELECT DISTINCT feature_key FROM feature_change
    WHERE change_set_id IN (FROM change_sets)
      AND (list_has_any(old_classes, $classes) OR list_has_any(new_classes, $classes))
"""


@dataclass(frozen=True)
class Conflict:
    """An element that a revert leaves alone."""

    element: str
    why: str


class Revert:
    """`elements` is the correction. It reads the store and writes nothing."""

    def __init__(
        self, store: Store, target: Target, features: Collection[int], classes: Collection[str]
    ) -> None:
        self._store, self._tables, self._target = store, ElementTables(store), target
        self._wanted: dict[int, State] = {}
        self._conflicts: dict[int, str] = {}
        self._covered = {row["key"]: row for row in covered_by_corrections(store).to_pylist()}
        edits = {key: [*rows] for key, rows in groupby(target.edits(store), lambda edit: edit["key"])}
        if features or classes:
            edits = self._only_of(edits, features, classes)
            if not edits:
                raise BadInput(
                    f"None of those features was changed by {target}.", "Check --feature and --class."
                )
        self._undo(edits)
        self._restore_parts(min((rows[0]["change_set_id"] for rows in edits.values()), default=0))
        elements = _table_of(self._wanted)
        is_used = still_used(self._tables, elements)
        self.elements = elements.filter(~is_used)
        for key in elements["key"].filter(is_used).to_pylist():
            self._conflicts[key] = "a way or relation that stays uses it"
        self.conflicts = [Conflict(label(key), why) for key, why in sorted(self._conflicts.items())]

    def _only_of(
        self, edits: dict[int, list[Row]], features: Collection[int], classes: Collection[str]
    ) -> dict[int, list[Row]]:
        """The edits of these features and of their parts, as they are now and as they were."""
        keys = np.array(sorted(features), np.int64)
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
        parts = {
            key
            for tables in (self._tables, self._view(first))
            for key in with_all_parts(tables, keys)[0].tolist()
        }
        return {key: rows for key, rows in edits.items() if key in parts}

    def _undo(self, edits: dict[int, list[Row]]) -> None:
        keys = np.array(sorted(edits), np.int64)
        covered = self._covered
        for stored in self._tables.current(keys).to_pylist():
            key, rows = stored["key"], edits[stored["key"]]
            if any(each["is_target"] and each["before_visible"] is None for each in rows):
                raise cannot_supply(
                    self._target, f"the earlier contents of {label(key)} were not kept, or were redacted"
                )
            state = now = _state(stored)
            if now == _state(rows[0], "before_"):
                continue
            for edit, result in reversed([*zip(rows, _results(rows, covered.get(key, stored)), strict=True)]):
                if edit["is_target"] and state != (before := _state(edit, "before_")):
                    if [state] != result:
                        self._conflicts[key] = _why(rows, key in covered)
                        break
                    state = before
            else:
                self._wanted |= {key: state} if state != now else {}

    def _restore_parts(self, since: int) -> None:
        """A restored way or relation needs its parts, whoever has deleted them `since` that change set."""
        looked_at = arrays.NO_KEYS
        while True:
            view = self._view(self._wanted)
            parts = arrays.distinct(with_all_parts(view, self._keys())[0])
            parts = parts[~view.have(parts) & ~arrays.among(parts, looked_at)]
            if not len(parts):
                return
            looked_at = arrays.distinct(looked_at, parts)
            rows = self._store.records(
                EDITS_OF.format(condition="false", keys="FROM wanted"), wanted=key_table(parts)
            )
            last = {row["key"]: row for row in rows}
            deleted_by = to_numpy(
                tombstones_of(self._store, parts, np.ones(len(parts), bool))[1]["change_set_id"]
            )
            for key, change_set_id in zip(parts.tolist(), deleted_by, strict=True):
                if key in self._wanted:
                    continue
                if key in self._covered and self._covered[key]["visible"]:  # a correction has deleted it
                    self._wanted[key] = _state(self._covered[key])
                elif change_set_id < since:  # it was missing back then too
                    continue
                elif (edit := last.get(key)) and edit["before_visible"]:
                    self._wanted[key] = _state(edit, "before_")
                    self._conflicts.pop(key, None)
                elif not edit or edit["before_visible"] is None:
                    raise cannot_supply(
                        self._target, f"its part {label(key)} was deleted, and its contents were not kept"
                    )

    def _keys(self) -> Ints:
        """Of the elements that are to exist."""
        return np.array(sorted(key for key, state in self._wanted.items() if state), np.int64)

    def _view(self, states: dict[int, State]) -> ElementTables:
        return self._tables.as_now(run_of(_table_of(states))) if states else self._tables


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
            else "a reload or a repair has changed it since"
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

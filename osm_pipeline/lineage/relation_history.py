"""Tells the story of a relation that is no feature, such as a turn restriction, from its recorded edits."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from osm_pipeline.lineage.history import Cause, Version, history_of, tag_differences
from osm_pipeline.model.keys import RELATION, label, type_of
from osm_pipeline.store.database import Database

Row = dict[str, Any]

# Each event with the state before it, where that is known. The last row has only the present state.
_EVENTS = """
    WITH event AS (
        SELECT change_set_id, action, version AS new_version, osm_changeset, mapper, edited_at,
               rowid AS place, before_version AS version, before_visible AS visible, before_tags AS tags,
               before_refs AS refs, before_roles AS roles
        FROM internal.element_edit WHERE key = $key AND is_applied
        UNION ALL BY NAME
        SELECT change_set_id, 'modified' AS action, version, visible, tags, refs, roles
        FROM internal.correction WHERE key = $key AND NOT is_quarantine
        UNION ALL BY NAME
        SELECT ended_by AS change_set_id, 'modified' AS action FROM internal.correction
        WHERE key = $key AND NOT is_quarantine AND ended_by NOT IN (
            SELECT change_set_id FROM internal.element_edit WHERE key = $key AND is_applied
            UNION ALL SELECT change_set_id FROM internal.correction WHERE key = $key
            UNION ALL SELECT 0)
        UNION ALL BY NAME
        SELECT now.key NOT NULL AS visible, version, tags, refs, roles
        FROM (VALUES (1))
        LEFT JOIN (FROM internal.current_element WHERE kind = 3 AND key = $key) AS now ON true)
    SELECT event.*, comment
    FROM event LEFT JOIN (SELECT osm_changeset, comment FROM internal.osm_changeset) USING (osm_changeset)
    ORDER BY change_set_id NULLS LAST, place
"""
# A state that no recorded edit has made was there after the last load, or when the record began.
_LAST_UNRECORDED = """
    SELECT greatest(max(change_set_id), (SELECT edits_from - 1 FROM internal.store)) FROM change_set
    WHERE change_set_id < coalesce(?, change_set_id + 1)
      AND reason IN ('initial_load', 'reload', 'reconstruction', 'feed_switch')
"""
_CHANGE_SET = """
    SELECT clock.applied_at AS valid_from, sequence, reason, actor, note, source, source_time,
           run_id, reconstructed
    FROM internal.clock LEFT JOIN change_set USING (change_set_id) WHERE change_set_id = ?
"""


def history_of_element(db: Database, key: int) -> list[Version]:
    """Oldest first. Empty for a node or a way that has never been a feature, and for an unknown element."""
    return history_of(db, key) or (_history_of_relation(db, key) if type_of(key) == RELATION else [])


def _history_of_relation(db: Database, key: int) -> list[Version]:
    steps = [*_steps(db, db.records(_EVENTS, {"key": key}))]
    records = [next(iter(db.records(_CHANGE_SET, [event["change_set_id"]])), {}) for event, _ in steps]
    versions, before = [], dict[str, Any](tags={}, refs=[], roles=[])
    for (event, state), record, following in zip(steps, records, [*records[1:], {}], strict=False):
        is_deleted = event["action"] == "deleted" or bool(state and not state["visible"])
        values: Row = dict.fromkeys(each.name for each in fields(Version)) | record
        values |= {
            name: [] for name in ("skipped_osm_versions", "changed_columns", "changed_tags", "classes")
        }
        now = state if state and not is_deleted else None
        old, new = (before, now) if before and now else ({}, {})
        was, are = _members(old), _members(new)
        values |= tag_differences(old.get("tags") or {}, new.get("tags") or {})
        values |= {
            "feature": label(key),
            "change_set_id": event["change_set_id"],
            "action": "deleted" if is_deleted else event["action"],
            "valid_to": following.get("valid_from"),
            "content": None if is_deleted else "kept" if now else "not_kept",
            "osm_version": event.get("new_version") or (now and now["version"]) or None,
            "tags": now and now["tags"],
            "members_added": [*(are - was).elements()],
            "members_removed": [*(was - are).elements()],
            "causes": [_cause(key, event)] if event.get("new_version") is not None else [],
            "edited_at": event.get("edited_at"),
        }
        versions.append(Version(**values))
        before = before if is_deleted else now or {}
    return versions


def _steps(db: Database, rows: list[Row]) -> Iterator[tuple[Row, Row | None]]:
    """Each event with the state that it left, if that is known."""
    for event, following in zip([None, *rows], rows, strict=False):
        state = None if following["visible"] is None else following
        is_its_result = event is not None and (
            not state
            or event["new_version"] is None
            or (
                not state["visible"]
                if event["action"] == "deleted"
                else state["version"] == event["new_version"]
            )
        )
        if event:
            yield event, state if is_its_result else None
        if state and not is_its_result and (event or state["visible"]):
            loaded_in = db.value(_LAST_UNRECORDED, [following["change_set_id"]])
            if not event or loaded_in > event["change_set_id"]:
                yield {"change_set_id": loaded_in, "action": "modified" if event else "created"}, state


def _members(state: Row) -> Counter[str]:
    pairs = zip(state.get("refs") or (), state.get("roles") or (), strict=True)
    return Counter(f"{label(member)} as {role}" if role else label(member) for member, role in pairs)


def _cause(key: int, edit: Row) -> Cause:
    author = {name: edit[name] for name in ("osm_changeset", "mapper", "edited_at", "comment")}
    return Cause(label(key), edit["action"], text=f"{label(key)} was {edit['action']}", **author)

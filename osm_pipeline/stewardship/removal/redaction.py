"""Removes the contents of an element's redacted versions from the store's history.

What another version has too stays in that version. If the history no longer has a version's contents, they
cannot be compared, so every old row that may have shown them is emptied.
"""

from collections.abc import Collection

from osm_pipeline.features.row_differences import COMPARED
from osm_pipeline.lineage.change_sets import redact_notes
from osm_pipeline.lineage.element_edits import redact_edits
from osm_pipeline.lineage.old_rows import redact_rows
from osm_pipeline.model.keys import NODE, type_of
from osm_pipeline.stewardship.corrections import redact_corrections
from osm_pipeline.stewardship.removal import old_shapes
from osm_pipeline.stewardship.removal.contents import (
    BEFORE,
    IN_A_CORRECTION,
    ROW_AS_STATE,
    RedactedContents,
    State,
)
from osm_pipeline.store.boxes import BBOX
from osm_pipeline.store.database import Database

_KEPT_COLUMNS = ("osm_type", "osm_id", "osm_version", "class_key", "classes")
_SHAPE = ("geom", "area_m2", "length_m", *BBOX, "point_lon", "point_lat")
_CLOSED_ROWS = f"""
    SELECT snapshot_key, {ROW_AS_STATE}, {IN_A_CORRECTION} AS is_corrected,
           (SELECT max(osm_version) FROM feature_change AS own
            WHERE own.feature_key = $key AND change_set_id = snapshot_key) AS version
    FROM internal.superseded WHERE feature_key = $key
"""
_LOCAL_STATES = f"""
    SELECT rowid, version, {BEFORE} FROM internal.element_edit WHERE key = ? AND before_version IS NULL
"""
_FIRST_HELD = """
    SELECT coalesce(min(change_set_id) FILTER (version >= $first AND (version = $first
        OR before_version < $first)), 1)
    FROM internal.element_edit WHERE key = $key
"""


def empty_versions(db: Database, contents: RedactedContents, upstream: State, new: Collection[int]) -> int:
    """Returns the first change set that had one. `new` are the versions that were not emptied before."""
    key, versions = contents.key, [*contents.versions]
    unknown = [each for each in new if each in contents.unknown]

    def first_held(chosen: Collection[int]) -> int:
        return int(db.value(_FIRST_HELD, {"key": key, "first": min(chosen)}))

    def may_repeat(state: State) -> bool:
        """For local content, which is taken to repeat what it cannot be compared with."""
        return contents.is_repeated_in(state) or any(each <= (state["version"] or 0) for each in unknown)

    # A row does not show its way's nodes, so it cannot be compared with them.
    own = {
        (key, row["snapshot_key"])
        for row in db.records(_CLOSED_ROWS, {"key": key})
        if row["version"] in versions
        or (
            row["is_corrected"]
            and (may_repeat(row) or (contents.members and row["version"] >= min(versions)))
        )
    }
    redact_rows(db, own, [name for name in COMPARED if name not in _KEPT_COLUMNS])
    if type_of(key) == NODE:
        shapes = old_shapes.rows_through(db, contents.places, first_held(versions))
        newest = upstream["version"] if upstream["visible"] else max(versions) + 1
        shapes = shapes.union(
            *(old_shapes.rows_that_used(db, key, each) for each in unknown if each < newest)
        )
        redact_rows(db, shapes, _SHAPE)
    local = [row["rowid"] for row in db.records(_LOCAL_STATES, [key]) if may_repeat(row)]
    redact_edits(db, key, versions, local)
    redact_corrections(db, contents, upstream)
    redact_notes(db, contents.texts)
    return first_held(new or versions)

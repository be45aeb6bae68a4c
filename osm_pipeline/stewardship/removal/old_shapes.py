"""Finds the closed rows of ways and relations that show where a redacted version of a node lay.

Each row is named by its `feature_key` and `snapshot_key`.
"""

from collections.abc import Collection

import numpy as np
import shapely

from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.model.keys import NODE, WAY, id_of, key_sql, type_sql
from osm_pipeline.stewardship.removal.contents import Place
from osm_pipeline.store.database import Database

Row = tuple[int, int]

_AROUND = f"""
    SELECT feature_key, snapshot_key, ST_AsWKB(geom), box, closed_by IS NULL
    FROM (SELECT feature_key, change_set_id AS snapshot_key, new_bbox AS box FROM feature_change
          WHERE {type_sql("feature_key")} <> {NODE}
            AND $x BETWEEN new_bbox.west - 1e-8 AND new_bbox.east + 1e-8
            AND $y BETWEEN new_bbox.south - 1e-8 AND new_bbox.north + 1e-8)
    JOIN internal.version USING (feature_key, snapshot_key)
    WHERE closed_by IS NULL OR closed_by > $since
    ORDER BY closed_by NULLS FIRST
"""
_PERIOD = """
    SELECT coalesce(max(change_set_id) FILTER (version <= $version AND action <> 'deleted'), 0),
           min(change_set_id) FILTER (is_later),
           arg_min_null(before_version, (change_set_id, version)) FILTER (is_later)
    FROM (SELECT *, version > $version OR version = $version AND action = 'deleted' AS is_later
          FROM internal.element_edit WHERE key = $key AND is_applied)
"""
# A shape stops showing the node when that moves or goes, or when the way or the relation lets go of it.
_BY_CAUSES = f"""
    WITH in_period AS (FROM internal.element_edit WHERE change_set_id > $since AND change_set_id <= $until),
    cause AS (SELECT change_set_id, feature_key, {key_sql("cause_type", "cause_id")} AS key, effect
              FROM feature_change_cause WHERE change_set_id > $since AND change_set_id <= $until),
    moved AS (SELECT change_set_id, feature_key FROM cause
              WHERE key = $key AND effect IN ('moved', 'deleted')),
    left_way AS (SELECT change_set_id, key FROM in_period
                 WHERE {type_sql("key")} = {WAY} AND list_contains(before_refs, $id)),
    way AS (SELECT key FROM left_way UNION SELECT feature_key FROM moved
            UNION SELECT key FROM internal.current_element WHERE kind = {WAY} AND list_contains(refs, $id)),
    left_relation AS (SELECT change_set_id, key FROM in_period
                      WHERE {type_sql("key")} > {WAY}
                        AND list_has_any(before_refs, (SELECT list(key) FROM way))),
    ended AS (FROM moved UNION
              SELECT change_set_id, feature_key
              FROM cause JOIN (FROM left_way UNION FROM left_relation) USING (change_set_id, key)
              WHERE effect IN ('nodes_changed', 'members_changed', 'deleted'))
    SELECT DISTINCT feature_key, snapshot_key FROM internal.superseded JOIN ended USING (feature_key)
    WHERE feature_key <> $key AND snapshot_key < change_set_id AND closed_by > $since
    UNION
    -- Whatever the version reshaped, in case the edits' old contents were not kept either.
    SELECT feature_key, snapshot_key FROM internal.superseded
    WHERE feature_key <> $key AND snapshot_key >= $since AND snapshot_key < $until AND feature_key IN (
        SELECT feature_key FROM feature_change_cause
        WHERE change_set_id = $since AND cause_type = 'node' AND cause_id = $id)
"""


def rows_through(db: Database, places: Collection[Place], since: int) -> set[Row]:
    """Those with a vertex at one of these places, unless their feature still has one there."""
    found = set()
    for place in places:
        x, y = np.divide(place, UNITS_PER_DEGREE).tolist()
        still_there = set()
        for key, snapshot_key, wkb, box, is_current in db.rows(_AROUND, {"x": x, "y": y, "since": since}):
            if wkb:
                vertices = np.rint(shapely.get_coordinates(shapely.from_wkb(wkb)) * UNITS_PER_DEGREE)
                shows_it = (vertices == place).all(axis=1).any()
            else:  # the row was pruned or not kept, but its box was
                shows_it = np.isclose([*box.values()], [x, y, x, y], 0, 1e-8).any()
            if shows_it and is_current:
                still_there.add(key)
            elif shows_it and key not in still_there:
                found.add((key, snapshot_key))
    return found


def rows_that_used(db: Database, key: int, version: int) -> set[Row]:
    """For a replaced version whose place the store no longer knows. It may find some rows too many."""
    since, until, replaced = db.rows(_PERIOD, {"key": key, "version": version})[0]
    if replaced not in (None, version):  # the store never had that version
        return set()
    return {*db.rows(_BY_CAUSES, {"key": key, "id": id_of(key), "since": since, "until": until or 2**62})}

"""Tells one feature's story, version by version."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import shapely

from osm_pipeline.features import measures
from osm_pipeline.model.keys import label
from osm_pipeline.store.database import Database

_VERSIONS = """
    WITH changes AS (FROM feature_change WHERE feature_key = $key),
    versions AS (
        SELECT snapshot_key AS change_set_id, subclass, name, ST_AsWKB(geom) AS wkb,
               area_m2, length_m, tags, content
        FROM internal.version WHERE feature_key = $key)
    SELECT change_set_id, action, osm_version, new_class_key AS class_key, new_area_key AS area_key,
           coalesce(new_classes, list_filter([new_class_key], lambda name: name NOT NULL)) AS classes,
           changed_columns, changed_tags, versions.* EXCLUDE (change_set_id),
           clock.applied_at AS valid_from, lead(clock.applied_at) OVER (ORDER BY change_set_id) AS valid_to,
           sequence, reason, actor, note, source, source_time, run_id, reconstructed
    FROM changes
    LEFT JOIN versions USING (change_set_id)
    LEFT JOIN change_set USING (change_set_id)
    LEFT JOIN internal.clock USING (change_set_id)
    ORDER BY change_set_id
"""
_CAUSES = """
    SELECT change_set_id, cause_type || '/' || cause_id, effect, osm_changeset, mapper, edited_at, comment
    FROM feature_change_cause LEFT JOIN (SELECT osm_changeset, comment FROM internal.osm_changeset)
        USING (osm_changeset)
    WHERE feature_key = ? ORDER BY change_set_id, cause_type DESC, cause_id, edited_at
"""
_EDITS_WITHOUT_A_ROW = """
    SELECT action, osm_changeset, mapper, edited_at, comment, version, change_set_id
    FROM internal.element_edit
    LEFT JOIN (SELECT osm_changeset, comment FROM internal.osm_changeset) USING (osm_changeset)
    WHERE key = $key AND is_applied
      AND change_set_id NOT IN (SELECT change_set_id FROM feature_change WHERE feature_key = $key)
    ORDER BY change_set_id, version
"""
_EFFECT_WORDS = {
    "new_version": "got a new version",
    "nodes_changed": "had its nodes changed",
    "members_changed": "had its members changed",
    "boundary_changed": "changed as a boundary",
    "first_seen": "came into the store",
    "entered_region": "entered the region",
    "left_region": "left the region",
}
# Like `internal.version`, for a list of keys. A join on the key would unpack nearly every row, for its Bloom
# filter's false hits. One on row ids is exact.
VERSIONS_OF_KEYS = """
    SELECT *, NULL::BIGINT AS closed_by, false AS is_deleted, 'kept' AS content FROM fact_feature
    WHERE rowid IN (SELECT rowid FROM fact_feature WHERE feature_key IN (SELECT unnest($keys::BIGINT[])))
    UNION ALL BY NAME
    FROM internal.superseded
    WHERE rowid IN (SELECT rowid FROM internal.superseded
                    WHERE feature_key IN (SELECT unnest($keys::BIGINT[])))
"""
_LAST = (
    f"SELECT feature_key, arg_max({{column}}, snapshot_key) FROM ({VERSIONS_OF_KEYS}) GROUP BY feature_key"
)
_ROWS_AT = f"""
    SELECT place, {{columns}}
    FROM (SELECT unnest($keys::BIGINT[]) AS feature_key, unnest($ids::BIGINT[]) AS at_id,
                 unnest(range(len($keys::BIGINT[]))) AS place)
    JOIN ({VERSIONS_OF_KEYS}) USING (feature_key)
    WHERE snapshot_key <= at_id AND coalesce(closed_by > at_id, true)
"""


@dataclass(frozen=True)
class Cause:
    element: str
    effect: str
    osm_changeset: int | None
    mapper: str | None
    edited_at: datetime | None
    text: str  # such as "node/45 moved"
    comment: str | None  # the mapper's, on the OSM changeset


@dataclass(frozen=True)
class Version:
    """One change to a feature. Where a row's contents are not kept, only `changed_tags` names its tags."""

    feature: str
    change_set_id: int
    action: str
    valid_from: datetime
    valid_to: datetime | None
    content: str | None  # kept, pruned, not_kept, redacted or lost; None for a deletion
    osm_version: int | None
    skipped_osm_versions: list[int]
    class_key: str | None
    subclass: str | None
    name: str | None
    area_key: int | None
    area_m2: float | None
    length_m: float | None
    tags: dict[str, str] | None
    tags_added: dict[str, str]
    tags_changed: dict[str, list[str]]  # old and new value
    tags_removed: dict[str, str]
    changed_columns: list[str]
    changed_tags: list[str]
    geometry_change: str | None
    wkb: bytes | None
    causes: list[Cause]
    sequence: int | None
    reason: str | None  # this and the rest are None if the change set's own row was lost
    actor: str | None
    note: str | None
    source: str | None
    source_time: datetime | None
    run_id: str | None
    reconstructed: bool | None
    classes: list[str]
    edited_at: datetime | None  # when the newest of its causes was made
    members_added: list[str] = field(default_factory=list)  # for a relation that is no feature
    members_removed: list[str] = field(default_factory=list)


def history_of(db: Database, key: int) -> list[Version]:
    """Oldest first. Empty if the element has never been a feature."""
    causes = defaultdict(list)
    for change_set_id, element, effect, *author, comment in db.rows(_CAUSES, [key]):
        text = f"{element} {_EFFECT_WORDS.get(effect, effect)}"
        causes[change_set_id].append(Cause(element, effect, author[0], author[1], author[2], text, comment))
    versions = []
    before: dict[str, Any] = {"tags": {}, "wkb": None, "osm_version": None}
    for row in db.records(_VERSIONS, {"key": key}):
        row["changed_columns"], row["changed_tags"] = row["changed_columns"] or [], row["changed_tags"] or []
        old, new = (before["tags"], row["tags"]) if None not in (before["tags"], row["tags"]) else ({}, {})
        from_feed = row["action"] == "modified" and before["osm_version"] and row["osm_version"]
        skipped = range(before["osm_version"] + 1, row["osm_version"]) if from_feed else range(0)
        versions.append(
            Version(
                feature=label(key),
                skipped_osm_versions=list(skipped[:1000]),
                geometry_change=_geometry_change(before, row) if "geom" in row["changed_columns"] else None,
                causes=causes[row["change_set_id"]],
                edited_at=max(
                    filter(None, (each.edited_at for each in causes[row["change_set_id"]])), default=None
                ),
                **tag_differences(old, new),
                **row,
            )
        )
        if row["action"] != "deleted":
            before = row
    return versions


def tag_differences(old: dict[str, str], new: dict[str, str]) -> dict[str, Any]:
    return {
        "tags_added": {k: v for k, v in new.items() if k not in old},
        "tags_changed": {k: [old[k], v] for k, v in new.items() if old.get(k, v) != v},
        "tags_removed": {k: v for k, v in old.items() if k not in new},
    }


def edits_without_a_row(db: Database, key: int) -> list[Cause]:
    """The element's edits that wrote no row of its own: it was no feature, or a quarantine held them back."""
    rows = db.rows(_EDITS_WITHOUT_A_ROW, {"key": key})
    return [
        Cause(
            label(key),
            action,
            changeset,
            mapper,
            time,
            f"{action} as version {version}, in change set {id}",
            comment,
        )
        for action, changeset, mapper, time, comment, version, id in rows
    ]


def _geometry_change(old: dict[str, Any], new: dict[str, Any]) -> str:
    if not (old["wkb"] and new["wkb"]):
        return "changed"
    shapes = shapely.from_wkb([old["wkb"], new["wkb"]])
    before, after = (shapely.get_coordinates(shape) for shape in shapes)
    parts = []
    if shapes[0].geom_type != shapes[1].geom_type:
        parts.append(f"{shapes[0].geom_type} became {shapes[1].geom_type}")
    if len(before) != len(after):
        parts.append(f"{len(before):,} to {len(after):,} vertices")
    elif (moved := (before != after).any(axis=1)).any():
        parts.append(_movement(before, after, moved))
    for column, word, unit in (("length_m", "length", "m"), ("area_m2", "area", "m²")):
        if None not in (old[column], new[column]) and round(new[column], 1) != round(old[column], 1):
            parts.append(f"{word} {old[column]:,.1f} to {new[column]:,.1f} {unit}")
    return ", ".join(parts) or "changed"


def _movement(before: Any, after: Any, moved: Any) -> str:
    if set(map(tuple, before.tolist())) == set(map(tuple, after.tolist())):
        return "the same vertices in another order"
    steps = np.stack([before[moved], after[moved]], axis=1).reshape(-1, 2)
    farthest = measures.lengths(steps, np.arange(0, len(steps) + 1, 2)).max()
    distance = f"{farthest:,.1f} m" if farthest >= 0.1 else f"{farthest * 100:.1f} cm"
    if len(before) == 1:
        return f"moved {distance}"
    count = len(np.unique(before[moved], axis=0))
    return f"{count:,} {'vertex' if count == 1 else 'vertices'} moved by up to {distance}"


def last_names(db: Database, keys: Collection[int | None]) -> dict[int, str | None]:
    return dict(db.rows(_LAST.format(column="name"), {"keys": [*keys]}))


def last_shapes(db: Database, keys: Collection[int]) -> dict[int, bytes | None]:
    """As WKB, of those that were ever built."""
    return dict(db.rows(_LAST.format(column="ST_AsWKB(geom)"), {"keys": [*keys]}))


def rows_at(db: Database, wanted: Sequence[tuple[int, int]], columns: str) -> list[dict[str, Any] | None]:
    """For each feature's key and change set, these columns of the row that it had then, if it had one."""
    if not wanted:
        return []
    keys, ids = map(list, zip(*wanted, strict=True))
    found = {
        row.pop("place"): row
        for row in db.records(_ROWS_AT.format(columns=columns), {"keys": keys, "ids": ids})
    }
    return [found.get(place) for place in range(len(wanted))]

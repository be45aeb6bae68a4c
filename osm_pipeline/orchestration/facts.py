"""The store's own record of a change set or a refresh, as a materialization's metadata."""

import os
from collections.abc import Sequence
from typing import Any

import dagster as dg

from osm_pipeline.keys import label
from osm_pipeline.lineage.change_sets import ChangeSet, describe_ignored
from osm_pipeline.orchestration import markdown
from osm_pipeline.orchestration.names import DIFF, FEATURES, LINEAGE, MAP_URL_VARIABLE
from osm_pipeline.orchestration.picture import picture_of
from osm_pipeline.store.database import Database

Metadata = dict[str, Any]

ILLUSTRATED = 60  # the newest change sets of a run that get a preview and a picture
NO_CHANGE_SET: Metadata = {"note": "No change set has this sequence: a load took the store past it."}
_PREVIEW_ROWS = 15
_PREVIEW = f"""
    WITH shown AS MATERIALIZED (
        FROM feature_change WHERE change_set_id = $id ORDER BY action <> 'deleted', feature_key DESC
        LIMIT {_PREVIEW_ROWS}),
    names AS (
        SELECT feature_key, any_value(name) AS name FROM internal.version
        WHERE feature_key IN (SELECT feature_key FROM shown)
          AND (snapshot_key = $id OR (closed_by = $id AND is_deleted)) GROUP BY feature_key)
    SELECT feature_key, action, coalesce(new_class_key, old_class_key), name,
           list_filter(changed_columns, lambda c: c NOT IN ('tags', 'name', 'osm_version')) || changed_tags
    FROM shown LEFT JOIN names USING (feature_key) ORDER BY action <> 'deleted', feature_key DESC
"""


def change_set_facts(db: Database, change_set: ChangeSet, *, illustrated: bool) -> dict[str, Metadata]:
    """By asset. Numbers are plotted over time."""
    shared = _present(
        # As text: an id is nothing to plot.
        change_set=str(change_set.change_set_id),
        reason=change_set.reason,
        actor=change_set.actor,
        note=change_set.note,
        source=change_set.source,
        map=_map_link(f"change-sets/{change_set.change_set_id}"),
    )
    counts = change_set.by_action
    features = {
        **shared,
        **counts,
        "dagster/row_count": change_set.features_total,
        "unbuildable": change_set.problems_total,
    }
    if illustrated and any(counts.values()):
        features |= illustrations(db, change_set.change_set_id, sum(counts.values()))
    lineage = shared | _present(
        elements_read=change_set.elements_read,
        elements_changed=change_set.elements_changed,
        ignored=describe_ignored(vars(change_set)) or None,
        features_changed=sum(counts.values()),
        seconds=(change_set.applied_at - change_set.started_at).total_seconds(),
        applied_at=dg.MetadataValue.timestamp(change_set.applied_at),
        applied_by_run=change_set.run_id and dg.MetadataValue.dagster_run(change_set.run_id),
        epoch=str(change_set.epoch),
        mapping=change_set.mapping_fingerprint,
        pipeline_version=change_set.pipeline_version,
    )
    source = source_facts(change_set.source, change_set.source_sha256, change_set.source_time)
    return {DIFF: source, FEATURES: features, LINEAGE: lineage}


def source_facts(source: str | None, sha256: str | None, time: Any) -> Metadata:
    return _present(source=source, sha256=sha256, source_time=time and dg.MetadataValue.timestamp(time))


def illustrations(db: Database, change_set_id: int, total: int) -> Metadata:
    rows = [
        (
            markdown.element_link(key),
            action,
            markdown.text(class_key),
            markdown.text(name, 60),
            markdown.text(", ".join(changed or ()), 80),
            f"[history]({link.url})" if (link := _map_link(f"features/{label(key)}")) else "",
        )
        for key, action, class_key, name, changed in db.rows(_PREVIEW, {"id": change_set_id})
    ]
    heading = f"{len(rows)} of {total:,} features" if total > len(rows) else "feature"
    preview = markdown.table((heading, "action", "class", "name", "what changed", ""), rows)
    picture = picture_of(db, change_set_id, change_set_id)
    return _present(
        changed_features=dg.MetadataValue.md(preview), where=picture and dg.MetadataValue.md(picture)
    )


def refresh_facts(db: Database, product: str, change_sets: Sequence[int]) -> dict[int, Metadata]:
    """For each change set, the product's newest refresh that covered it. One refresh is one shared value."""
    if not change_sets:
        return {}
    refreshes = db.records(
        """FROM refresh_log WHERE product = ? AND error IS NULL
           AND change_set_id >= ? AND first_change_set_id <= ? ORDER BY refresh_id DESC""",
        [product, min(change_sets), max(change_sets)],
    )
    found: dict[int, Metadata] = {}
    for row in refreshes:
        first, last = row["first_change_set_id"], row["change_set_id"]
        if covered := [each for each in change_sets if first <= each <= last and each not in found]:
            picture = len(found) < ILLUSTRATED and row["tiles"] and picture_of(db, first, last, row["tiles"])
            facts = _present(
                scope=row["scope"],
                why=row["why"],
                warning=row["warning"],
                size=row["size"],
                unit=row["unit"],
                seconds=round(row["seconds"], 3),
                change_sets=str(last) if first == last else f"{first} to {last}",
                where=dg.MetadataValue.md(picture) if picture else None,
                map=_map_link(f"change-sets/{last}"),
            )
            found |= dict.fromkeys(covered, facts)
    return found


def _map_link(path: str) -> dg.UrlMetadataValue | None:
    root = os.environ.get(MAP_URL_VARIABLE)
    return dg.MetadataValue.url(f"{root.rstrip('/')}/{path}") if root else None


def _present(**facts: Any) -> Metadata:
    return {name: value for name, value in facts.items() if value is not None}

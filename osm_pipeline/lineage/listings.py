"""Lists and sums of the lineage, for the commands, the map and Dagster."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from osm_pipeline.errors import UsageError
from osm_pipeline.model.keys import label
from osm_pipeline.store.database import Database

PERIODS = ("day", "week", "month", "year")
GROUPINGS = ("reason", "actor", "mapper", *PERIODS, "hashtag", "editor")
CORRECTIONS = """
    SELECT osm_type || '/' || osm_id AS element, * EXCLUDE (osm_type, osm_id) FROM correction
    ORDER BY standing DESC, change_set_id, osm_type, osm_id
"""

_OF_OSM_CHANGESETS = {"hashtag": "unnest(hashtags) AS hashtag", "editor": "editor"}
_COUNTS = ("features_created", "features_modified", "features_deleted", "features_restored")
_CHANGED = """
    WITH changes AS (FROM feature_change WHERE change_set_id = $id ORDER BY action <> 'deleted', feature_key
                     LIMIT $most)
    SELECT feature_key, action, coalesce(new_class_key, old_class_key),
           (SELECT arg_max(name, snapshot_key) FROM internal.version AS v
            WHERE v.feature_key = changes.feature_key AND snapshot_key <= $id)
    FROM changes ORDER BY action <> 'deleted', feature_key
"""
# Who did what. An edit may change no feature, and a cause may outlive its edit's record.
AUTHORS = """
    SELECT change_set_id, osm_changeset, mapper, edited_at, true AS is_edit FROM internal.element_edit
    UNION ALL SELECT change_set_id, osm_changeset, mapper, edited_at, false FROM feature_change_cause
"""
# Conditions on an edit or a cause.
BY_AUTHOR = {
    "osm_changeset": "osm_changeset = $wanted",
    "mapper": "mapper = $wanted",
    "hashtag": """osm_changeset IN (
        SELECT osm_changeset FROM internal.osm_changeset WHERE $wanted IN hashtags)""",
}
_UPLOADS = f"""
    SELECT *, count(*) OVER () AS total, min(first) OVER () AS first_of_all, max(last) OVER () AS last_of_all
    FROM (SELECT osm_changeset, any_value(mapper) AS mapper, count(*) FILTER (is_edit) AS edits,
                 max(edited_at) AS edited_at, min(change_set_id) AS first, max(change_set_id) AS last
          FROM ({AUTHORS}) WHERE {{condition}} GROUP BY osm_changeset)
    LEFT JOIN (SELECT osm_changeset, comment, hashtags, editor FROM internal.osm_changeset)
        USING (osm_changeset)
    ORDER BY last DESC, osm_changeset DESC LIMIT $most
"""
_PREVIEW = """
    WITH shown AS MATERIALIZED (
        FROM feature_change WHERE change_set_id = $id ORDER BY action <> 'deleted', feature_key DESC
        LIMIT $most),
    names AS (
        SELECT feature_key, any_value(name) AS name
        FROM (SELECT feature_key, name FROM fact_feature WHERE snapshot_key = $id
              UNION ALL
              SELECT feature_key, name FROM internal.superseded
              WHERE closed_by >= $id AND (snapshot_key = $id OR (closed_by = $id AND is_deleted)))
        WHERE feature_key IN (SELECT feature_key FROM shown) GROUP BY feature_key)
    SELECT feature_key, action, coalesce(new_class_key, old_class_key), name,
           list_filter(changed_columns, lambda c: c NOT IN ('tags', 'name', 'osm_version')) || changed_tags
    FROM shown LEFT JOIN names USING (feature_key) ORDER BY action <> 'deleted', feature_key DESC
"""


@dataclass(frozen=True)
class Query:
    sql: str
    parameters: dict[str, Any]


def changes_query(
    *,
    by: str | None = None,
    mapper: str | Iterable[str] | None = None,
    osm_changeset: int | Iterable[int] | None = None,
    reason: str | Iterable[str] | None = None,
    actor: str | Iterable[str] | None = None,
    limit: int | None = None,
) -> Query:
    """Change sets, oldest first, or their sums. A filter accepts any of its values. `limit` keeps the newest.

    A period is of the source's time, or of the store's for a change set that has none.
    """
    if by is not None and by not in GROUPINGS:
        raise UsageError(f"Changes cannot be summed by {by!r}.", f"Choose one of: {', '.join(GROUPINGS)}.")
    of_causes = _given(mapper=mapper, osm_changeset=osm_changeset)
    of_change_sets = _given(reason=reason, actor=actor)
    # An edit may change no feature, and a cause may be older than the edits that are kept.
    causes = f"""
        FROM (SELECT change_set_id, feature_key, osm_changeset, mapper FROM feature_change_cause
              UNION ALL
              SELECT change_set_id, NULL, osm_changeset, mapper FROM internal.element_edit)
        WHERE {_all_match(of_causes)}"""
    chosen = f"FROM change_set WHERE {_all_match(of_change_sets)}"
    if of_causes:
        # The counts are then of the features that this mapper or OSM changeset had a hand in.
        counts = ", ".join(
            f"count(*) FILTER (action = '{name.removeprefix('features_')}') AS {name}" for name in _COUNTS
        )
        chosen = f"""
            SELECT c.* EXCLUDE ({", ".join(_COUNTS)}), {", ".join(f"own.{name}" for name in _COUNTS)}
            FROM ({chosen}) AS c
            JOIN (SELECT change_set_id, {counts}
                  FROM (SELECT DISTINCT change_set_id, feature_key FROM ({causes}))
                  LEFT JOIN feature_change USING (change_set_id, feature_key)
                  GROUP BY change_set_id) AS own USING (change_set_id)"""
    if by in _OF_OSM_CHANGESETS:
        details = f"SELECT osm_changeset, {_OF_OSM_CHANGESETS[by]} FROM internal.osm_changeset"
        causes = f"FROM ({causes}) JOIN ({details}) USING (osm_changeset)"
    return Query(_shaped(chosen, causes, by, limit), of_causes | of_change_sets)


def _shaped(chosen: str, causes: str, by: str | None, limit: int | None) -> str:
    if by is None:
        newest = f"FROM ({chosen}) ORDER BY change_set_id DESC LIMIT {int(limit) if limit else 'ALL'}"
        return f"FROM ({newest}) ORDER BY change_set_id"
    if by in ("mapper", *_OF_OSM_CHANGESETS):
        return f"""
            SELECT {by}, count(DISTINCT change_set_id) AS change_sets,
                   count(DISTINCT osm_changeset) AS osm_changesets,
                   count(DISTINCT (change_set_id, feature_key)) FILTER (feature_key NOT NULL)
                       AS feature_changes,
                   count(*) FILTER (feature_key IS NULL) AS edits
            FROM ({causes}) SEMI JOIN ({chosen}) USING (change_set_id)
            GROUP BY {by} ORDER BY feature_changes DESC, {by}"""
    group = f"date_trunc('{by}', coalesce(source_time, applied_at))::DATE" if by in PERIODS else by
    return f"""
        SELECT {group} AS "{by}", count(*) AS change_sets,
               count(*) FILTER ({" + ".join(_COUNTS)} = 0) AS empty,
               {", ".join(f"sum({name})::BIGINT AS {name}" for name in _COUNTS)}
        FROM ({chosen}) GROUP BY 1 ORDER BY 1"""


def _given(**values: Any) -> dict[str, Any]:
    return {
        name: [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
        for name, value in values.items()
        if value is not None
    }


def _all_match(values: dict[str, Any]) -> str:
    return " AND ".join(f"{name} IN ${name}" for name in values) or "true"


def osm_changesets_of(db: Database, change_set_id: int, most: int) -> list[dict[str, Any]]:
    """Those with the most edits in this change set, with their comments. `total` counts all of them."""
    sql = """
        SELECT osm_changeset, mapper, edits, comment, editor, count(*) OVER () AS total
        FROM (SELECT osm_changeset, any_value(mapper) AS mapper, count(*) AS edits
              FROM internal.element_edit
              WHERE change_set_id = ? AND osm_changeset NOT NULL GROUP BY osm_changeset)
        LEFT JOIN (SELECT osm_changeset, comment, editor FROM internal.osm_changeset)
        USING (osm_changeset)
        ORDER BY edits DESC, osm_changeset LIMIT ?
    """
    return db.records(sql, [change_set_id, most])


@dataclass(frozen=True)
class ChangedFeature:
    feature: str
    action: str
    class_key: str | None
    name: str | None


def changed_features(db: Database, change_set_id: int, most: int | None = None) -> list[ChangedFeature]:
    rows = db.rows(_CHANGED, {"id": change_set_id, "most": most})
    return [ChangedFeature(label(key), *fields) for key, *fields in rows]


def osm_changesets_where(
    db: Database, condition: str, parameters: dict[str, Any], most: int
) -> list[dict[str, Any]]:
    """The newest with an edit that meets the condition. Each row also has the range of change sets of all."""
    return db.records(_UPLOADS.format(condition=condition), {**parameters, "most": most})


def preview_of(db: Database, change_set_id: int, most: int) -> list[tuple[Any, ...]]:
    """The key, action, class and name of some changed features, with the columns and tags that changed."""
    return db.rows(_PREVIEW, {"id": change_set_id, "most": most})

"""The features that something changed, with their names, mappers and shapes."""

from dataclasses import dataclass
from typing import Any, Self

from osm_pipeline.lineage.change_sets import ACTIONS
from osm_pipeline.lineage.days import Days
from osm_pipeline.model.keys import id_sql, type_name_sql
from osm_pipeline.store.database import Database

# Every table here is written in the order of the change sets, so a constant bound skips the rest of it.
_IN_RANGE = "change_set_id BETWEEN $first AND $last"
_EACH = f"""
    SELECT feature_key, action, change_set_id AS first, change_set_id AS last, changed_columns, changed_tags,
           coalesce(new_class_key, old_class_key) AS class_key, coalesce(new_bbox, old_bbox) AS box
    FROM feature_change WHERE {_IN_RANGE}
"""
# A feature that came and went within these steps is on neither map, and gets no row.
_NET = """
    SELECT feature_key,
           CASE WHEN arg_max(action, last) = 'deleted' THEN 'deleted'
                WHEN arg_min(action, last) = 'deleted' THEN 'modified'
                ELSE arg_min(action, last) END AS action,
           min(first) AS first, max(last) AS last,
           list_sort(list_distinct(flatten(list(changed_columns)))) AS changed_columns,
           list_sort(list_distinct(flatten(list(changed_tags)))) AS changed_tags,
           arg_max(class_key, last) AS class_key, arg_max(box, last) AS box
    FROM ({steps}) AS step GROUP BY feature_key
    HAVING arg_max(step.action, step.last) <> 'deleted'
        OR arg_min(step.action, step.last) IN ('modified', 'deleted')
"""
_DESCRIBED = f"""
    WITH ranked AS NOT MATERIALIZED (
        SELECT *, list_position(['deleted', 'restored', 'modified', 'created'], action) AS rank
        FROM ({{changes}})),
    chosen AS MATERIALIZED (  -- a late page is much quicker if only the keys are sorted
        FROM ranked
        SEMI JOIN (SELECT feature_key, last FROM ranked ORDER BY rank, last DESC, feature_key {{window}})
            USING (feature_key, last)),
    causes AS (
        SELECT feature_key, last, string_agg(DISTINCT mapper, ', ' ORDER BY mapper) AS mappers
        FROM feature_change_cause JOIN chosen USING (feature_key)
        WHERE {_IN_RANGE} AND change_set_id BETWEEN first AND last GROUP BY ALL),
    new AS (
        SELECT feature_key, snapshot_key AS last, name, geom
        FROM internal.version SEMI JOIN chosen USING (feature_key)
        WHERE snapshot_key BETWEEN $first AND $last),
    old AS (
        SELECT feature_key, closed_by AS first, name, geom
        FROM internal.superseded SEMI JOIN chosen USING (feature_key)
        WHERE closed_by BETWEEN $first AND $last)
    SELECT {{columns}} FROM chosen
    LEFT JOIN new USING (feature_key, last) LEFT JOIN old USING (feature_key, first)
    LEFT JOIN causes USING (feature_key, last)
    ORDER BY rank, last DESC, feature_key
"""
_NAME = "coalesce(new.name, old.name) AS name"
_ROW = f"""
    feature_key, last, action, class_key, {_NAME}, changed_columns, changed_tags, mappers, box,
    ST_AsWKB(if(action = 'deleted', old.geom, new.geom)) AS wkb,
    if(action = 'modified', ST_AsWKB(old.geom), NULL) AS old_wkb
"""
_CSV = f"""
    {type_name_sql("feature_key")} || '/' || {id_sql("feature_key")} AS element, action, class_key, {_NAME},
    array_to_string(changed_columns, ', ') AS changed_columns,
    array_to_string(changed_tags, ', ') AS changed_tags, mappers
"""


@dataclass(frozen=True)
class FeatureChanges:
    """Deletions come first. A `window` is a LIMIT with its OFFSET."""

    query: str
    parameters: dict[str, Any]

    @classmethod
    def of_change_set(cls, id: int) -> Self:
        return cls(_EACH, {"first": id, "last": id})

    @classmethod
    def on_days(cls, db: Database, days: Days) -> Self:
        """One row for each feature, from before its first change of these days to after its last."""
        first, last = days.range_of_changes(db)
        steps = f"FROM ({_EACH}) WHERE {days.has_change('feature_key', 'last')}"
        return cls(_NET.format(steps=steps), {**days.parameters, "first": first, "last": last})

    @classmethod
    def caused_by(cls, condition: str, parameters: dict[str, Any], first: int, last: int) -> Self:
        """The changes that have a row of `feature_change_cause` which meets the condition."""
        causes = f"""
            SELECT feature_key, change_set_id AS last FROM feature_change_cause
            WHERE {_IN_RANGE} AND {condition}"""
        query = f"FROM ({_EACH}) SEMI JOIN ({causes}) USING (feature_key, last)"
        return cls(query, {**parameters, "first": first, "last": last})

    def counts(self, db: Database) -> dict[str, int]:
        found = dict(db.rows(f"SELECT action, count(*) FROM ({self.query}) GROUP BY action", self.parameters))
        return {action: found.get(action, 0) for action in ACTIONS}

    def described(self, db: Database, window: str) -> list[dict[str, Any]]:
        """With each one's box, its shape and the one before."""
        return db.records(self._described(_ROW, window), self.parameters)

    @property
    def as_text(self) -> str:
        """A query for all of them, without lists."""
        return self._described(_CSV)

    def _described(self, columns: str, window: str = "") -> str:
        return _DESCRIBED.format(changes=self.query, columns=columns, window=window)

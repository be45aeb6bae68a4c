"""The queries behind `changes` and `corrections`."""

from dataclasses import dataclass
from typing import Any

from osm_pipeline.errors import UsageError

PERIODS = ("day", "week", "month", "year")
GROUPINGS = ("reason", "actor", "mapper", *PERIODS)
CORRECTIONS = """
    SELECT osm_type || '/' || osm_id AS element, * EXCLUDE (osm_type, osm_id) FROM correction
    ORDER BY standing DESC, change_set_id, osm_type, osm_id
"""

_COUNTS = ("features_created", "features_modified", "features_deleted", "features_restored")


@dataclass(frozen=True)
class Query:
    sql: str
    parameters: dict[str, Any]


def changes_query(
    *,
    by: str | None = None,
    mapper: str | None = None,
    osm_changeset: int | None = None,
    reason: str | None = None,
    actor: str | None = None,
    limit: int | None = None,
) -> Query:
    """Change sets, oldest first, or their sums. `limit` keeps the newest.

    A period is of the source's time, or of the store's for a change set that has none.
    """
    if by is not None and by not in GROUPINGS:
        raise UsageError(f"Changes cannot be summed by {by!r}.", f"Choose one of: {', '.join(GROUPINGS)}.")
    of_causes = _given(mapper=mapper, osm_changeset=osm_changeset)
    of_change_sets = _given(reason=reason, actor=actor)
    causes = f"FROM feature_change_cause WHERE {_all_equal(of_causes)}"
    chosen = f"FROM change_set WHERE {_all_equal(of_change_sets)}"
    if of_causes:
        # The counts are then of the features that this mapper or OSM changeset had a hand in.
        counts = ", ".join(
            f"count(*) FILTER (action = '{name.removeprefix('features_')}') AS {name}" for name in _COUNTS
        )
        chosen = f"""
            SELECT c.* EXCLUDE ({", ".join(_COUNTS)}), {", ".join(f"own.{name}" for name in _COUNTS)}
            FROM ({chosen}) AS c
            JOIN (SELECT change_set_id, {counts}
                  FROM feature_change SEMI JOIN ({causes}) USING (change_set_id, feature_key)
                  GROUP BY change_set_id) AS own USING (change_set_id)"""
    return Query(_shaped(chosen, causes, by, limit), of_causes | of_change_sets)


def _shaped(chosen: str, causes: str, by: str | None, limit: int | None) -> str:
    if by is None:
        newest = f"FROM ({chosen}) ORDER BY change_set_id DESC LIMIT {int(limit) if limit else 'ALL'}"
        return f"FROM ({newest}) ORDER BY change_set_id"
    if by == "mapper":
        return f"""
            SELECT mapper, count(DISTINCT change_set_id) AS change_sets,
                   count(DISTINCT osm_changeset) AS osm_changesets,
                   count(DISTINCT (change_set_id, feature_key)) AS feature_changes
            FROM ({causes}) SEMI JOIN ({chosen}) USING (change_set_id)
            GROUP BY mapper ORDER BY feature_changes DESC, mapper"""
    group = f"date_trunc('{by}', coalesce(source_time, applied_at))::DATE" if by in PERIODS else by
    return f"""
        SELECT {group} AS "{by}", count(*) AS change_sets,
               count(*) FILTER ({" + ".join(_COUNTS)} = 0) AS empty,
               {", ".join(f"sum({name})::BIGINT AS {name}" for name in _COUNTS)}
        FROM ({chosen}) GROUP BY 1 ORDER BY 1"""


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _all_equal(values: dict[str, Any]) -> str:
    return " AND ".join(f"{name} = ${name}" for name in values) or "true"

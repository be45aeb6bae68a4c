"""Finds features by any name that they have had, mappers, hashtags and comments, and things by number."""

from typing import Any, Literal

from osm_pipeline.lineage.listings import AUTHORS
from osm_pipeline.store.database import Database

_MAX_WORDS = 12
_FEW = 8
# Text is compared without case, accents, spaces or punctuation. To Unicode, some apostrophes are letters.
_GAPS = r"[\pP\pZ\s`´ʼʻʹ−]+"
_WORDS = f"SELECT regexp_split_to_array(strip_accents(lower($text)), '{_GAPS}')"
_PLAIN = f"regexp_replace(strip_accents(lower({{}})), '{_GAPS}', '', 'g')"
_CLOSEST_FIRST = "plain <> $whole, NOT starts_with(plain, $whole), NOT contains(plain, $whole), length(plain)"
_FEATURES = f"""
    WITH named AS (
        SELECT feature_key, name, closed_by NOT NULL AS is_past FROM internal.version WHERE name NOT NULL
        UNION ALL
        SELECT feature_key, name, false FROM feature_problem WHERE name NOT NULL),
    matching AS (
        SELECT *, {_PLAIN.format("name")} AS plain FROM named WHERE {{has_words}}
        QUALIFY row_number() OVER (PARTITION BY feature_key ORDER BY is_past, {_CLOSEST_FIRST}, name) = 1)
    SELECT feature_key, name AS matched, count(*) OVER () AS matches
    FROM matching ORDER BY {_CLOSEST_FIRST}, is_past, plain, feature_key LIMIT {{most}}
"""
_AS_LAST_SEEN = """
    WITH wanted AS (SELECT unnest($keys::BIGINT[]) AS feature_key),
    seen AS (
        SELECT feature_key, name, class_key, subclass, area_key, point_lon, point_lat, is_deleted
        FROM internal.version SEMI JOIN wanted USING (feature_key)
        QUALIFY row_number() OVER (PARTITION BY feature_key ORDER BY snapshot_key DESC) = 1),
    broken AS (FROM feature_problem SEMI JOIN wanted USING (feature_key))
    SELECT feature_key, if(problem NOT NULL, broken.name, seen.name) AS name, problem, is_deleted, subclass,
           coalesce(broken.class_key, seen.class_key) AS class_key, point_lon, point_lat,
           dim_area.name AS area
    FROM seen FULL JOIN broken USING (feature_key) LEFT JOIN dim_area USING (area_key)
"""
_NAMES = f"""
    SELECT name, {_PLAIN.format("name")} AS plain FROM (SELECT DISTINCT name FROM ({{names}}))
    WHERE {{has_words}} ORDER BY {_CLOSEST_FIRST}, name LIMIT {_FEW}
"""
_COMMENTS = f"""
    SELECT osm_changeset, comment, {_PLAIN.format("comment")} AS plain FROM internal.osm_changeset
    WHERE {{has_words}} ORDER BY NOT contains(plain, $whole), osm_changeset DESC LIMIT {_FEW}
"""
_ELEMENTS = """
    SELECT DISTINCT osm_type || '/' || osm_id
    FROM (SELECT osm_type, osm_id FROM internal.version
          UNION ALL SELECT osm_type, osm_id FROM feature_problem)
    WHERE osm_id = ? ORDER BY 1
"""


class Words:
    """Finds what holds each word of a text, in any order. The closest matches come first."""

    def __init__(self, db: Database, text: str) -> None:
        self._db = db
        self._words = [word for word in db.value(_WORDS, {"text": text}) if word][:_MAX_WORDS]

    def features(self, most: int) -> list[dict[str, Any]]:
        if not (found := self._find(_FEATURES, most=str(most))):
            return []
        keys = [row["feature_key"] for row in found]
        seen = {row["feature_key"]: row for row in self._db.records(_AS_LAST_SEEN, {"keys": keys})}
        return [row | seen[row["feature_key"]] for row in found]

    def mappers(self) -> list[dict[str, Any]]:
        return self._find(_NAMES, names=f"SELECT mapper AS name FROM ({AUTHORS})")

    def hashtags(self) -> list[dict[str, Any]]:
        return self._find(_NAMES, names="SELECT unnest(hashtags) AS name FROM internal.osm_changeset")

    def comments(self) -> list[dict[str, Any]]:
        return self._find(_COMMENTS)

    def _find(self, query: str, **parts: str) -> list[dict[str, Any]]:
        if not (words := {f"word_{n}": word for n, word in enumerate(self._words)}):
            return []
        has_words = " AND ".join(f"contains(plain, ${name})" for name in words)
        parameters = {**words, "whole": "".join(self._words)}
        return self._db.records(query.format(has_words=has_words, **parts), parameters)


def change_sets_with(db: Database, column: Literal["sequence", "change_set_id"], number: int) -> list[int]:
    """Newest first. A sequence recurs after a reload or a move to another feed."""
    sql = f"SELECT change_set_id FROM change_set WHERE {column} = ? ORDER BY change_set_id DESC LIMIT {_FEW}"
    return [id for (id,) in db.rows(sql, [number])]


def has_osm_changeset(db: Database, number: int) -> bool:
    return bool(db.rows(f"FROM ({AUTHORS}) WHERE osm_changeset = ? LIMIT 1", [number]))


def elements_with_id(db: Database, number: int) -> list[str]:
    return [name for (name,) in db.rows(_ELEMENTS, [number])]

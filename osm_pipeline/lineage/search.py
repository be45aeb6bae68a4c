"""Finds features by any name or number that they have had, mappers, hashtags, comments and ids."""

import re
from functools import reduce
from operator import or_
from typing import Any, Literal

from osm_pipeline.lineage.history import VERSIONS_OF_KEYS
from osm_pipeline.lineage.listings import AUTHORS
from osm_pipeline.lineage.search_places import places_named
from osm_pipeline.store.database import Database

_MAX_WORDS = 12
_FEW = 8
# Text is compared without case, accents, spaces or punctuation. To Unicode, some apostrophes are letters.
_GAP = r"[\pP\pZ\s`´ʼʻʹ−]"
_FOLDED = "strip_accents(lower({}))"
_WORDS = f"regexp_split_to_array({_FOLDED}, '{_GAP}+')"
_PLAIN = f"regexp_replace({_FOLDED}, '{_GAP}+', '', 'g')"
_CLOSEST_FIRST = "plain <> $whole, NOT starts_with(plain, $whole), NOT contains(plain, $whole), length(plain)"
_BEST_FIRST = f"place NOT NULL, {_CLOSEST_FIRST}, is_past, plain, feature_key, text, place"
_ROWS_A_FEATURE = 20  # it may match by several names, numbers and places
_WHERE_AND_WHEN = "closed_by NOT NULL AS is_past, area_key, point_lon, point_lat"
# Reading every feature's tags takes longer than all the rest, so it is done only for a text with a digit.
_NUMBERS = f"""
    UNION ALL BY NAME
    SELECT feature_key, trim(unnest(string_split(tags['ref'], ';'))) AS text, true AS is_ref,
           {_WHERE_AND_WHEN}
    FROM internal.version WHERE tags['ref'] NOT NULL
"""
# In `has`, bit n is set if the text has word n. The words that it lacks must name the place where it lies.
# That reading is dropped if something has exactly this name.
_FEATURES = f"""
    WITH known_as AS (
        SELECT feature_key, name AS text, false AS is_ref, {_WHERE_AND_WHEN}
        FROM internal.version WHERE name NOT NULL
        UNION ALL BY NAME
        SELECT feature_key, name AS text, false AS is_ref, false AS is_past
        FROM feature_problem WHERE name NOT NULL
        {{numbers}}),
    likely AS MATERIALIZED (
        FROM (SELECT * EXCLUDE (folded), {{bits}} AS has
              FROM (SELECT *, {_FOLDED.format("text")} AS folded FROM known_as))
        WHERE has > 0 AND has | $in_places = $all),
    partly AS (FROM likely WHERE has < $all),
    matching AS MATERIALIZED (
        SELECT feature_key, text, is_ref, is_past, NULL::VARCHAR AS place FROM likely WHERE has = $all
        UNION ALL
        SELECT feature_key, text, is_ref, is_past, place FROM partly JOIN areas USING (area_key)
        WHERE has | place_has = $all
        UNION ALL
        SELECT feature_key, text, is_ref, is_past, place
        FROM partly JOIN boxes ON point_lon BETWEEN west AND east AND point_lat BETWEEN south AND north
        WHERE has | place_has = $all),
    present AS MATERIALIZED (FROM matching WHERE NOT is_past),
    compared AS MATERIALIZED (
        SELECT *, {_PLAIN.format("text")} AS plain
        FROM (FROM present UNION ALL SELECT DISTINCT * FROM matching ANTI JOIN present USING (feature_key))),
    kept AS (FROM compared WHERE place IS NULL OR NOT EXISTS (FROM compared WHERE plain = $whole))
    SELECT feature_key, text AS matched, is_ref, is_past, place, plain = $whole AS is_exact,
           (SELECT count(DISTINCT feature_key) FROM kept) AS matches
    FROM (FROM kept ORDER BY {_BEST_FIRST} LIMIT $most * {_ROWS_A_FEATURE})
    QUALIFY row_number() OVER (PARTITION BY feature_key ORDER BY {_BEST_FIRST}) = 1
    ORDER BY {_BEST_FIRST} LIMIT $most
"""
_AS_LAST_SEEN = f"""
    WITH seen AS (
        SELECT feature_key, name, class_key, subclass, area_key, point_lon, point_lat, is_deleted
        FROM ({VERSIONS_OF_KEYS})
        QUALIFY row_number() OVER (PARTITION BY feature_key ORDER BY snapshot_key DESC) = 1),
    broken AS (FROM feature_problem WHERE list_contains($keys, feature_key))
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
        words = db.value(f"SELECT {_WORDS.format('?')}", [text])
        self._words: list[str] = [word for word in words if word][:_MAX_WORDS]

    def features(self, most: int) -> list[dict[str, Any]]:
        """Those whose name or `ref` has the words, and then those that lie in a place which has the rest."""
        if not (found := self._words and self._features(most)):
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

    def _features(self, most: int) -> list[dict[str, Any]]:
        words, whole = self._words, "".join(self._words)
        places = places_named(self._db, words, _WORDS.format("name"))
        in_places = {bits for table in places.values() for bits in table["place_has"].to_pylist()}
        query = _FEATURES.format(
            numbers=_NUMBERS if any(map(str.isdigit, whole)) else "",
            bits=" + ".join(f"if(regexp_matches(folded, $word_{n}), {1 << n}, 0)" for n in range(len(words))),
        )
        parameters = {
            # To match across the gaps is much quicker than to take them out of every name.
            **{f"word_{n}": f"{_GAP}*".join(map(re.escape, word)) for n, word in enumerate(words)},
            "in_places": reduce(or_, in_places, 0),
            "all": (1 << len(words)) - 1,
            "whole": whole,
            "most": most,
        }
        return self._db.records(query, parameters, **places)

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

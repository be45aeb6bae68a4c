"""The search box: features by any name that they have had, things by number, mappers and hashtags."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlencode

import shapely
from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.errors import UsageError
from osm_pipeline.model.keys import label, parse_reference
from osm_pipeline.store.database import Database
from osm_pipeline.store.format_version import internal_table
from osm_pipeline.web.edits import authors
from osm_pipeline.web.overlay import Overlay
from osm_pipeline.web.rendering import PAGE_ROWS, page, published, redirect

_MAX_WORDS = 12
_FEW = 8
_OSM_ORG = r"(?:https?://)?(?:www\.)?(?:openstreetmap|osm)\.org/"
_USER = re.compile(rf"{_OSM_ORG}user/([^/?#]+).*", re.IGNORECASE)
_NUMBERED = re.compile(rf"(?:{_OSM_ORG})?([a-z _-]*?)[ /:#]*([0-9]{{1,16}})(?:[/?#].*)?", re.IGNORECASE)
# What a word before a number may mean. People write our change sets and OSM's changesets alike.
_MEANINGS = {
    "": ("sequence", "change set", "OSM changeset", "element"),
    "sequence": ("sequence",),
    "seq": ("sequence",),
    "diff": ("sequence",),
    "changeset": ("change set", "OSM changeset"),
    "osmchangeset": ("OSM changeset",),
    "case": ("case",),
}
# Each gives a path and a title. A sequence recurs after a reload or a move to another feed.
_BY_NUMBER = {
    "sequence": f"""
        SELECT '/change-sets/' || change_set_id,
               format('Sequence {{}}, in change set {{}}', sequence, change_set_id)
        FROM change_set WHERE sequence = $number ORDER BY change_set_id DESC LIMIT {_FEW}""",
    "change set": """
        SELECT '/change-sets/' || change_set_id, 'Change set ' || change_set_id
        FROM change_set WHERE change_set_id = $number""",
    "OSM changeset": """
        SELECT '/osm-changesets/' || osm_changeset, 'OSM changeset ' || osm_changeset
        FROM (AUTHORS) WHERE osm_changeset = $number LIMIT 1""",
    "element": """
        SELECT DISTINCT '/features/' || osm_type || '/' || osm_id, osm_type || '/' || osm_id
        FROM (SELECT osm_type, osm_id FROM internal.version
              UNION ALL SELECT osm_type, osm_id FROM feature_problem)
        WHERE osm_id = $number ORDER BY 1""",
    "case": "SELECT '/quarantine/' || $number, 'Case ' || $number",
}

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
    FROM matching ORDER BY {_CLOSEST_FIRST}, is_past, plain, feature_key LIMIT {PAGE_ROWS}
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
    SELECT osm_changeset, comment, {_PLAIN.format("comment")} AS plain FROM {{changesets}}
    WHERE {{has_words}} ORDER BY NOT contains(plain, $whole), osm_changeset DESC LIMIT {_FEW}
"""


def search(request: Request) -> Response:
    text = request.query_params.get("q", "").strip()
    if not text:
        return redirect(request, "/")
    with suppress(UsageError):
        return redirect(request, f"/features/{label(parse_reference(text))}")
    if user := _USER.fullmatch(text):
        return redirect(request, f"/edits?{urlencode({'mapper': unquote(user[1])})}")
    with published(request) as db:
        meanings, numbered = _by_number(db, text)
        if len(numbered) == 1 and not text.isdigit():
            return redirect(request, numbered[0][0])
        words = _Words(db, text)
        changesets = internal_table(db, "osm_changeset")
        found = [] if text.startswith("#") else _features(db, words)
        return page(
            request,
            "search.html",
            text=text,
            meanings=meanings,
            numbered=numbered,
            mappers=words.find(_NAMES, names=f"SELECT mapper AS name FROM ({authors(db)})"),
            hashtags=words.find(_NAMES, names=f"SELECT unnest(hashtags) AS name FROM {changesets}"),
            comments=words.find(_COMMENTS, changesets=changesets),
            found=found,
            overlay=_places(found),
        )


class _Words:
    """Finds the rows whose column `plain` holds each word of a text, in any order."""

    def __init__(self, db: Database, text: str) -> None:
        self._db = db
        self._words = [word for word in db.value(_WORDS, {"text": text}) if word][:_MAX_WORDS]

    def find(self, query: str, **parts: str) -> list[dict[str, Any]]:
        if not (words := {f"word_{n}": word for n, word in enumerate(self._words)}):
            return []
        has_words = " AND ".join(f"contains(plain, ${name})" for name in words)
        parameters = {**words, "whole": "".join(self._words)}
        return self._db.records(query.format(has_words=has_words, **parts), parameters)


def _by_number(db: Database, text: str) -> tuple[tuple[str, ...], list[tuple[str, str]]]:
    """What a text such as `sequence 25` may mean, and the path and title of each such thing here."""
    if not (parts := _NUMBERED.fullmatch(text)):
        return (), []
    meanings = _MEANINGS.get(re.sub("[ _-]", "", parts[1].lower()), ())
    queries = (_BY_NUMBER[each].replace("AUTHORS", authors(db)) for each in meanings)
    return meanings, [row for query in queries for row in db.rows(query, {"number": int(parts[2])})]


def _features(db: Database, words: _Words) -> list[dict[str, Any]]:
    if not (found := words.find(_FEATURES)):
        return []
    keys = [row["feature_key"] for row in found]
    seen = {row["feature_key"]: row for row in db.records(_AS_LAST_SEEN, {"keys": keys})}
    return [row | seen[row["feature_key"]] for row in found]


def _places(found: list[dict[str, Any]]) -> Overlay:
    overlay = Overlay()
    for row in found:
        if row["point_lon"] is not None:
            role = "broken" if row["problem"] else "deleted" if row["is_deleted"] else "found"
            point = shapely.Point(row["point_lon"], row["point_lat"])
            overlay.add(role, point, row["feature_key"], name=row["name"])
    return overlay

"""The search box: features by their names and numbers, things by id, mappers and hashtags."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlencode

import shapely
from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.errors import UsageError
from osm_pipeline.lineage.search import Words, change_sets_with, elements_with_id, has_osm_changeset
from osm_pipeline.model.keys import label, parse_reference
from osm_pipeline.store.database import Database
from osm_pipeline.web.overlay import Overlay
from osm_pipeline.web.rendering import PAGE_ROWS, page, published, redirect

_OSM_ORG = r"(?:https?://)?(?:www\.)?(?:openstreetmap|osm)\.org/"
_USER = re.compile(rf"{_OSM_ORG}user/([^/?#]+).*", re.IGNORECASE)
_NUMBERED = re.compile(rf"(?:{_OSM_ORG})?([a-z _-]*?)[ /:#]*([0-9]{{1,16}})(?:[/?#].*)?", re.IGNORECASE)
_LIKE_A_ROAD_NUMBER = re.compile("[nwr] ?[0-9]{1,5}", re.IGNORECASE)  # "N 22" is also short for node/22
# What a word before a number may mean. People write our change sets and OSM's changesets alike.
_MEANINGS = {
    "": ("sequence", "change set", "OSM changeset", "element"),
    "sequence": ("sequence",),
    "seq": ("sequence",),
    "diff": ("sequence",),
    "changeset": ("change set", "OSM changeset"),
    "osmchangeset": ("OSM changeset",),
    "case": ("case",),
    "finding": ("finding",),
}


def search(request: Request) -> Response:
    text = request.query_params.get("q", "").strip()
    if not text:
        return redirect(request, "/")
    element = None
    with suppress(UsageError):
        element = label(parse_reference(text))
    if element and not _LIKE_A_ROAD_NUMBER.fullmatch(text):
        return redirect(request, f"/features/{element}")
    if user := _USER.fullmatch(text):
        return redirect(request, f"/edits?{urlencode({'mapper': unquote(user[1])})}")
    with published(request) as db:
        meanings, numbered = _by_number(db, text)
        if len(numbered) == 1 and not text.isdigit():
            return redirect(request, numbered[0][0])
        words = Words(db, text)
        found = [] if text.startswith("#") else words.features(PAGE_ROWS)
        if element:
            if not any(each["is_exact"] for each in found):
                return redirect(request, f"/features/{element}")
            numbered = [link for link in _links(db, "element", int(text[1:])) if link[1] == element]
        return page(
            request,
            "search.html",
            text=text,
            meanings=meanings,
            numbered=numbered,
            mappers=words.mappers(),
            hashtags=words.hashtags(),
            comments=words.comments(),
            found=found,
            overlay=_places(found),
        )


def _by_number(db: Database, text: str) -> tuple[tuple[str, ...], list[tuple[str, str]]]:
    """What a text such as `sequence 25` may mean, and the path and title of each such thing here."""
    if not (parts := _NUMBERED.fullmatch(text)):
        return (), []
    meanings = _MEANINGS.get(re.sub("[ _-]", "", parts[1].lower()), ())
    return meanings, [link for each in meanings for link in _links(db, each, int(parts[2]))]


def _links(db: Database, meaning: str, number: int) -> list[tuple[str, str]]:
    match meaning:
        case "sequence":
            ids = change_sets_with(db, "sequence", number)
            return [(f"/change-sets/{id}", f"Sequence {number}, in change set {id}") for id in ids]
        case "change set" if change_sets_with(db, "change_set_id", number):
            return [(f"/change-sets/{number}", f"Change set {number}")]
        case "OSM changeset" if has_osm_changeset(db, number):
            return [(f"/osm-changesets/{number}", f"OSM changeset {number}")]
        case "element":
            return [(f"/features/{name}", name) for name in elements_with_id(db, number)]
        case "case":
            return [(f"/quarantine/{number}", f"Case {number}")]
        case "finding":
            return [(f"/findings/{number}", f"Finding {number}")]
    return []


def _places(found: list[dict[str, Any]]) -> Overlay:
    overlay = Overlay()
    for row in found:
        if row["point_lon"] is not None:
            role = "broken" if row["problem"] else "deleted" if row["is_deleted"] else "found"
            point = shapely.Point(row["point_lon"], row["point_lat"])
            overlay.add(role, point, row["feature_key"], name=row["name"])
    return overlay

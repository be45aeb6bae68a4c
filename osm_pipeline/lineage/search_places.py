"""The areas and settlements that some words of a search may name, as in "town hall Encamp"."""

from collections import defaultdict
from collections.abc import Iterator
from math import cos, radians
from typing import Any

import pyarrow as pa

from osm_pipeline.store.database import Database

# A settlement is mostly a point, so this is how many kilometres around it count as part of it.
_REACH_KM = {"city": 10, "town": 4, "village": 2, "suburb": 2, "hamlet": 1, "quarter": 1, "neighbourhood": 1}
_KM_A_DEGREE = 111.2
_FEWEST_LETTERS = 4  # or "de la" would name every place that has these words
_NAMED = f"""
    WITH place AS MATERIALIZED (
        SELECT feature_key, name, admin_level, subclass, point_lon, point_lat
        FROM fact_feature WHERE name NOT NULL AND (admin_level NOT NULL OR subclass IN {tuple(_REACH_KM)}))
    FROM (SELECT *, {{words_of_name}} AS words FROM place) WHERE list_has_any(words, ?)
"""
_PLACE = [("place", pa.string()), ("place_has", pa.int64())]
_AREAS = pa.schema([*_PLACE, ("area_key", pa.int64())])
_BOXES = pa.schema([*_PLACE, *((side, pa.float64()) for side in ("west", "south", "east", "north"))])


def places_named(db: Database, words: list[str], words_of_name: str) -> dict[str, pa.Table]:
    """The tables `areas` and `boxes`. In `place_has`, bit n is set if the place's name has word n.

    `words_of_name` is the SQL that splits a name as the words were split.
    """
    areas, boxes = [], []
    for row in db.records(_NAMED.format(words_of_name=words_of_name), [words]) if len(words) > 1 else ():
        shared = [n for n, word in enumerate(words) if word in row["words"]]
        is_whole = {*filter(None, row["words"])} <= {*words}
        if len(shared) < len(words) and (is_whole or sum(len(words[n]) for n in shared) >= _FEWEST_LETTERS):
            place = {"place": row["name"], "place_has": sum(1 << n for n in shared)}
            if row["admin_level"] is None:
                boxes.append(place | _box_around(row["point_lon"], row["point_lat"], row["subclass"]))
            else:
                areas.append(place | {"area_key": row["feature_key"]})
    outlined = {each["place"] for each in areas}  # an outline says more than a point of the same name
    boxes = [each for each in boxes if each["place"] not in outlined]
    return {
        "areas": pa.Table.from_pylist([*_with_inner_areas(db, areas)], _AREAS),
        "boxes": pa.Table.from_pylist(boxes, _BOXES),
    }


def _box_around(lon: float, lat: float, kind: str) -> dict[str, float]:
    high = _REACH_KM[kind] / _KM_A_DEGREE
    wide = high / max(cos(radians(lat)), 0.01)
    return {"west": lon - wide, "south": lat - high, "east": lon + wide, "north": lat + high}


def _with_inner_areas(db: Database, areas: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A feature names only its innermost area. An area's parent has a lower level, so the descent ends."""
    children = defaultdict(list)
    for key, parent in db.rows("SELECT area_key, parent_key FROM dim_area") if areas else ():
        children[parent].append(key)
    while areas:
        yield from areas
        areas = [each | {"area_key": key} for each in areas for key in children[each["area_key"]]]

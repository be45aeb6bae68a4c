"""The edits behind a row's coming or going: those that can have reached it, with the likeliest first."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.features.members import with_all_parts
from osm_pipeline.lineage.changes import shapes_of
from osm_pipeline.model.edges import PROBLEMS
from osm_pipeline.model.keys import NODE, id_of, id_sql, key_sql, type_name_sql, type_of
from osm_pipeline.products.base import Product
from osm_pipeline.products.history.places import node_points, shapes_of_elements
from osm_pipeline.products.history.reach import Origins, Reach
from osm_pipeline.products.refresh.product_states import ProductStates
from osm_pipeline.products.tracing import Tracer
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.elements.tables import ElementTables

_MOST_CAUSES, _MOST_CANDIDATES, _FURTHER_M = 10, 50, 100
_SAME_PLACE = 1e-5  # in degrees, about a metre
# What changes how things hang together is the likelier cause. The rest follow.
_EFFECTS = {
    "deleted": 0,
    "created": 0,
    "nodes_changed": 0,
    "members_changed": 0,
    "modified": 1,
    "retagged": 1,
}
# An element that is no feature, or whose feature stayed the same, has only the record of its edit.
_EDITS = f"""
    WITH cause AS (
        SELECT change_set_id, feature_key, {key_sql("cause_type", "cause_id")} AS key, effect,
               osm_changeset, mapper, edited_at
        FROM feature_change_cause WHERE change_set_id BETWEEN $first AND $last
          AND feature_key IN (FROM wanted)),
    edit AS (
        SELECT change_set_id, key AS feature_key, key, action AS effect, osm_changeset, mapper, edited_at
        FROM internal.element_edit
        WHERE change_set_id BETWEEN $first AND $last AND is_applied AND key IN (FROM wanted))
    SELECT *, {type_name_sql("key")} AS cause_type, {id_sql("key")} AS cause_id
    FROM (FROM cause UNION ALL FROM edit ANTI JOIN cause USING (change_set_id, feature_key, key))
"""

Edit = dict[str, Any]


def causes_of(states: ProductStates, product: Product, events: pa.Table, first: int) -> pa.Table:
    """Rows for `product_history_cause`. `events` are the rows that came or went since `first`."""
    store, keys = states.store, to_numpy(events["feature_key"])
    places = np.asarray(shapely.from_wkb(events["wkb"].to_pylist()), dtype=object)
    lacking = shapely.is_missing(places)
    places[lacking] = shapes_of_elements(store, keys[lacking])
    spots = _Spots(states.changes(first, states.head).sides)
    candidates = [
        spots.nearest(origins, key, place)
        for origins, key, place in zip(
            _origins(states, product, events, first), keys.tolist(), places, strict=True
        )
    ]
    wanted = arrays.distinct(np.array([abs(each) for own in candidates for each in own], np.int64))
    edits = store.arrow(_EDITS, {"first": first, "last": states.head}, wanted=key_table(wanted))
    nodes = node_points(store.shared(ElementTables), to_numpy(edits["key"]))
    by_feature = defaultdict(list)
    for number, edit in enumerate(edits.to_pylist()):
        by_feature[edit["feature_key"]].append(edit | {"number": number})
    chosen = [
        (row, rank, edit["number"])
        for row, (own, key, place) in enumerate(zip(candidates, keys.tolist(), places, strict=True))
        for rank, edit in enumerate(_likeliest(own, by_feature, key, place, nodes), start=1)
    ]
    rows, ranks, numbers = np.array(chosen, np.int64).reshape(-1, 3).T
    named = {name: events[name].take(rows) for name in ("row_id", "event")}
    return arrays.with_columns(edits.take(numbers).drop_columns("key"), rank=ranks, **named)


def _origins(states: ProductStates, product: Product, events: pa.Table, first: int) -> Iterator[Origins]:
    graph, changes, keys = states.graph, states.changes(first, states.head), to_numpy(events["feature_key"])
    trails, parts = [], defaultdict[int, Origins](set)
    if is_traceable := changes.sides is not None and not changes.unknown:
        trails = [*Reach(Tracer(states.store), graph, changes).trails(product.name)]
    upstreams = {
        edge.upstream for name in graph.with_upstream([product.name]) for edge in graph.edges_into(name)
    }
    if PROBLEMS in upstreams or not is_traceable:  # then the row's own feature is the only lead
        for part, row in zip(*with_all_parts(states.store.shared(ElementTables), keys), strict=True):
            parts[int(row)] |= {-int(part), int(keys[row])}
    for row, content in enumerate(events["content"].to_pylist()):
        values = json.loads(content or "{}")
        yield parts[row].union(*(trail.to(values) for trail in trails))


class _Spots:
    """Where each feature changed: the stretches that only its old or its new shape has, or else all of it."""

    def __init__(self, sides: pa.Table | None) -> None:
        self._sides, self._rows = sides, defaultdict(list)
        for row, key in enumerate(sides["feature_key"].to_pylist() if sides else ()):
            self._rows[key].append(row)
        self._spot = cache(self._worked_out)

    def nearest(self, origins: Origins, own: int, place: shapely.Geometry | None) -> dict[int, int]:
        """With about how many metres from the place each changed. What has no shape counts as right there."""
        ordered = sorted(origins, key=lambda each: (abs(each) != own, each))
        distances = shapely.distance(
            place, [self._spot(abs(each)) for each in ordered] or np.array([], object)
        )
        metres = (np.nan_to_num(distances) // _SAME_PLACE).astype(int)
        limit = max(_MOST_CANDIDATES, int((metres == 0).sum())) if place else _MOST_CANDIDATES
        return {ordered[n]: int(metres[n]) for n in np.argsort(metres, kind="stable")[:limit].tolist()}

    def _worked_out(self, key: int) -> shapely.Geometry | None:
        if not (self._sides and key in self._rows):
            return None
        sides = self._sides.take(self._rows[key])
        shapes = shapes_of(sides)
        if len(sides) != 2 or sides["changed_columns"].null_count or any(sides["changed_tags"].to_pylist()):
            return shapely.GeometryCollection([*shapes])
        old, new = (each.boundary if each.area else each for each in shapes)
        spot: shapely.Geometry = (old ^ new) or shapes[0]
        return spot


def _likeliest(
    origins: dict[int, int],
    by_feature: dict[int, list[Edit]],
    own: int,
    place: shapely.Geometry | None,
    nodes: dict[int, tuple[float, float]],
) -> list[Edit]:
    """One edit for each upload and feature."""
    scored = []
    for origin, metres in origins.items():
        for edit in by_feature.get(abs(origin), ()):
            if origin > 0 or edit["key"] == -origin:
                is_node = type_of(edit["key"]) == NODE and edit["key"] != edit["feature_key"]
                at = nodes.get(id_of(edit["key"])) if is_node and place else None
                away = shapely.distance(place, shapely.Point(at)) // _SAME_PLACE if at and place else 0
                kind = _EFFECTS.get(edit["effect"], 2) if not is_node else 2
                time = edit["edited_at"].timestamp() if edit["edited_at"] else 0
                score = (
                    metres,
                    kind,
                    edit["feature_key"] != own,
                    away,
                    -edit["change_set_id"],
                    -time,
                    edit["key"],
                )
                scored.append((score, edit))
    best: dict[tuple[int, int | None, int], Edit] = {}
    scored.sort(key=lambda each: each[0])
    for (metres, *_), edit in scored:
        if metres <= scored[0][0][0] + _FURTHER_M:
            best.setdefault((edit["change_set_id"], edit["osm_changeset"], edit["feature_key"]), edit)
    return [*best.values()][:_MOST_CAUSES]

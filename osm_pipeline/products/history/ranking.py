"""Orders the edits that can have reached a row. It is a guess, since only a replay of each could tell.

Edits of tags that the product does not read are left out. So are those over 100 m further away than the
nearest, unless an edge is `global`. The nearest comes first. Of equally near ones, a change of what is there
or how it hangs together comes before a move, then the row's own feature, and then the latest edit.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.features.mapping import mapping_of
from osm_pipeline.lineage.changes import shapes_of
from osm_pipeline.model.edges import AREAS, FEATURES, PROBLEMS, RELATIONS, Edge
from osm_pipeline.model.keys import NODE, RELATION, id_of, type_of
from osm_pipeline.products.history.places import node_points
from osm_pipeline.products.history.reach import Origins
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.live import Store

_MOST_CAUSES, _MOST_CANDIDATES, _FURTHER_M = 10, 50, 100
_A_METRE = 1e-5  # in degrees, about
_DECISIVE, _RELINKING, _MOVING, _UNREAD = range(4)
_VERSIONS = """
    SELECT key, change_set_id, osm_changeset, before_tags AS tags, before_refs AS refs, before_roles AS roles
    FROM internal.element_edit
    WHERE change_set_id >= ? AND is_applied AND before_visible NOT NULL AND key IN (FROM wanted)
    ORDER BY key, change_set_id, rowid
"""

Row = dict[str, Any]


class Spots:
    """Where each feature changed: the stretches that only its old or its new shape has, or else all of it."""

    def __init__(self, sides: pa.Table | None) -> None:
        self._sides, self._rows = sides, defaultdict(list)
        for row, key in enumerate(sides["feature_key"].to_pylist() if sides else ()):
            self._rows[key].append(row)
        self._spot = cache(self._worked_out)

    def nearest(self, origins: Origins, own: int, place: shapely.Geometry | None) -> dict[int, int]:
        """With about how many metres from the place each changed. What has no shape counts as right there."""
        ordered = sorted(origins, key=lambda each: (abs(each) != own, each))
        spots = [self._spot(abs(each)) for each in ordered] or np.array([], object)
        metres = (np.nan_to_num(shapely.distance(place, spots)) // _A_METRE).astype(int)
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


class Ranking:
    """`edges` lead into the product and into those that it reads."""

    def __init__(self, store: Store, edges: list[Edge], edits: pa.Table, first: int) -> None:
        tables, keys = store.shared(ElementTables), arrays.distinct(to_numpy(edits["key"]))
        self._nodes, self._tags = node_points(tables, keys), _tags_read(store, edges)
        self._is_local = all(each.rule != "global" or each.upstream == PROBLEMS for each in edges)
        self._by_feature = defaultdict(list)
        for number, edit in enumerate(edits.to_pylist()):
            self._by_feature[edit["feature_key"]].append(edit | {"number": number})
        # Each upload's element before and after it. A version ends where the next begins.
        versions = store.records(_VERSIONS, [first], wanted=key_table(keys))
        now = {each["key"]: each for each in tables.current(keys).to_pylist()}
        self._states: dict[tuple[int, int, int | None], tuple[Row, Row]] = {}
        for own, following in pairwise([*versions, {"key": None}]):
            upload = own["key"], own["change_set_id"], own["osm_changeset"]
            after = following if following["key"] == own["key"] else now[own["key"]]
            self._states[upload] = self._states.get(upload, (own,))[0], after

    def likeliest(
        self, origins: dict[int, int], event: str, own: int, place: shapely.Geometry | None
    ) -> list[int]:
        """Rows of `edits`, one for each upload and feature."""
        scored = sorted(
            (self._score(edit, metres, event, own, place), edit["number"], _upload_and_feature(edit))
            for origin, metres in origins.items()
            for edit in self._by_feature.get(abs(origin), ())
            if origin > 0 or edit["key"] == -origin
        )
        best: dict[object, int] = {}
        for (is_unread, metres, *_), number, which in scored:
            likeliest = scored[0][0]
            if is_unread == likeliest[0] and (metres <= likeliest[1] + _FURTHER_M or not self._is_local):
                best.setdefault(which, number)
        return [*best.values()][:_MOST_CAUSES]

    def _score(
        self, edit: Row, metres: int, event: str, own: int, place: shapely.Geometry | None
    ) -> tuple[float, ...]:
        is_a_part = type_of(edit["key"]) == NODE and edit["key"] != edit["feature_key"]
        at = self._nodes.get(id_of(edit["key"])) if is_a_part and place else None
        away = shapely.distance(place, shapely.Point(at)) // _A_METRE if at else 0
        kind = _MOVING if is_a_part else self._kind(edit, event)
        time = edit["edited_at"].timestamp() if edit["edited_at"] else 0
        return kind == _UNREAD, metres, kind, edit["feature_key"] != own, away, -edit["change_set_id"], -time

    def _kind(self, edit: Row, event: str) -> int:
        if edit["effect"] in ("created", "deleted"):
            return _DECISIVE
        states = self._states.get((edit["key"], edit["change_set_id"], edit["osm_changeset"]))
        if not states or edit["effect"] == "boundary_changed":
            return _UNREAD if edit["effect"] == "new_version" else _RELINKING
        old, new = ({*dict(each["tags"] or ()).items()} for each in states)
        # A relation's own tags are read from osm_relation, whose edge does not list them.
        read = self._tags.get(RELATIONS if type_of(edit["key"]) == RELATION else FEATURES)
        if any(read is None or key in read for key, _ in old ^ new):
            return _DECISIVE
        had, has = (each["refs"] or [] for each in states)
        if had != has or (states[0]["roles"] or []) != (states[1]["roles"] or []):
            # A fault more often comes by a loss, and goes by a gain.
            is_telling = {*had} - {*has} if event == "came" else {*has} - {*had}
            return _DECISIVE if is_telling else _RELINKING
        return _MOVING if edit["effect"] == "moved" else _UNREAD


def _upload_and_feature(edit: Row) -> tuple[int, int, int]:
    return edit["change_set_id"], edit["osm_changeset"] or 0, edit["feature_key"]


def _tags_read(store: Store, edges: Iterable[Edge]) -> dict[str, set[str] | None]:
    """The keys that can bear on the product, for features and for relations. None means all."""
    classes = mapping_of(store.home).classes
    rules = [rule for each in classes for rule in (each.match, each.exclude, each.require, each.area)]
    keys: set[str] | None = {
        "area",
        "type",
        *(key for rule in rules if isinstance(rule, dict) for key in rule),
    }
    for reads in (each.reads for each in edges if each.upstream in (FEATURES, AREAS)):
        named = {"name", "admin_level"}.intersection(reads.columns or ())
        keys = None if keys is None or reads.has_all_tags else {*keys, *(reads.tags or ()), *named}
    return {FEATURES: keys, RELATIONS: None if any(each.upstream == RELATIONS for each in edges) else keys}

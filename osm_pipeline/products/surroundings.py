"""The views `scope_feature` and `scope_way_node`, which give a Python product only the rows that it needs."""

from collections.abc import Callable, Collection, Iterable
from functools import cache
from typing import Self

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, Objects, to_numpy
from osm_pipeline.lineage.member_changes import rows_of_members
from osm_pipeline.model.edges import FEATURES, SCOPE_FEATURES, SCOPE_WAY_NODES, WAY_NODES, Edge
from osm_pipeline.model.keys import WAY, type_of
from osm_pipeline.products.halo import features_near, of_classes
from osm_pipeline.store.boxes import BBOX, boxes_of
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

_GRID_DEGREES_A_METRE = 4e-6  # so that a cell is about half the radius


class ScopeViews:
    """Those of the features with `keys`, or without any, of all that meet `condition`."""

    def __init__(
        self, store: Store, reader: Database, keys: Callable[[], Ints | None], condition: str = "true"
    ) -> None:
        self._store, self._reader, self._condition = store, reader, condition
        self._keys, self._lacking = cache(keys), [SCOPE_FEATURES, SCOPE_WAY_NODES]

    @classmethod
    def around(cls, store: Store, reader: Database, edges: Iterable[Edge], scope: pa.Table | None) -> Self:
        """The features of the edge's classes that lie within its distance of the scope."""
        edge = next((each for each in edges if each.upstream == FEATURES), Edge(FEATURES, "", "global"))
        return cls(store, reader, lambda: _keys_around(store, edge, scope), of_classes(edge.reads.classes))

    def move_to(self, shapes: Objects, radius_m: float, classes: Collection[str] | None) -> None:
        found = features_near(FeatureRows.of(self._store), shapes, radius_m, of_classes(classes))
        self._keys = cache(lambda: arrays.distinct(to_numpy(found["feature_key"])))
        self._lacking = [SCOPE_FEATURES, SCOPE_WAY_NODES]

    def add_for(self, sql: str) -> None:
        """Those that a query names."""
        for name in [each for each in self._lacking if each in sql.lower()]:
            self._lacking.remove(name)
            if (keys := self._keys()) is None:
                self._reader.execute(f"CREATE TEMP VIEW {name} AS {self._all(name)}")
            else:
                self._reader.connection.register(name, self._some(name, keys))

    def _all(self, name: str) -> str:
        features = f"FROM {FEATURES} WHERE {self._condition}"
        ways = f"FROM {WAY_NODES} WHERE way_id IN (SELECT osm_id {features} AND osm_type = 'way')"
        return features if name == SCOPE_FEATURES else ways

    def _some(self, name: str, keys: Ints) -> pa.Table:
        if name == SCOPE_FEATURES:
            return FeatureRows.of(self._store).read_keys("*", keys)
        ways = self._store.shared(ElementTables).fetch_refs(keys[type_of(keys) == WAY])
        return rows_of_members(WAY_NODES, ways)


def _keys_around(store: Store, edge: Edge, scope: pa.Table | None) -> Ints | None:
    if scope is None or edge.key_columns != ("feature_key",):
        return None
    stored, keys = FeatureRows.of(store), arrays.distinct(to_numpy(scope["feature_key"]))
    wanted = of_classes(edge.reads.classes)
    rows = stored.read_keys(f"feature_key, {', '.join(BBOX)}", keys, wanted)
    if len(rows) and edge.rule != "keyed":
        radius = edge.radius_m or 0
        # On a grid, a town's features have few distinct boxes. Each would otherwise meet all the others.
        step, outwards = max(radius, 100) * _GRID_DEGREES_A_METRE, np.array([-1, -1, 1, 1])
        boxes = np.unique(np.ceil(boxes_of(rows) * outwards / step + 1e-6), axis=0) * step * outwards
        rows = features_near(stored, np.asarray(shapely.box(*boxes.T)), radius, wanted)
    return arrays.distinct(to_numpy(rows["feature_key"]))

"""The administrative areas that lie outside the region. A feature that reaches into one may have its key."""

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Ints, to_numpy
from osm_pipeline.store.arrow_views import among_keys
from osm_pipeline.store.boxes import BBOX, box_tree_of, boxes_of, shapes_of
from osm_pipeline.store.live import Store

COLUMNS = ["feature_key", "name", "admin_level", "area_m2", *BBOX, "geom"]


class OutsideAreas:
    """The table `internal.outside_area`. Keys given to its methods are ascending and unique."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._index(store.arrow(f"SELECT feature_key, {', '.join(BBOX)} FROM internal.outside_area"))

    def find(self, boxes: Floats, keys: Ints) -> Ints:
        """The ascending keys of the areas that meet these boxes or have these keys."""
        near = self.keys[self._tree.query(shapes_of(boxes))[1]] if len(self.keys) else self.keys
        return arrays.distinct(near, self.keys[arrays.among(self.keys, keys)])

    def read(self, columns: str, keys: Ints) -> pa.Table:
        wanted, tables = among_keys("feature_key", keys, as_join=True)
        return self._store.arrow(f"SELECT {columns} FROM internal.outside_area WHERE {wanted}", **tables)

    def differing(self, keys: Ints, rows: pa.Table) -> Ints:
        """Those of the keys for which the table differs from these rows of the builder's."""
        listed = arrays.distinct(self.keys[arrays.among(self.keys, keys)], to_numpy(rows["feature_key"]))
        if not len(listed):
            return listed
        stored = self.read("feature_key, name, admin_level, ST_AsWKB(geom) AS geom", listed)
        old, new = (arrays.aligned(side, "feature_key", listed)[1] for side in (stored, rows))
        differs = [arrays.differs(old[name].cast(new[name].type), new[name]) for name in old.column_names]
        return arrays.distinct(*(listed[each] for each in differs))

    def write(self, keys: Ints, rows: pa.Table) -> None:
        """Makes these rows of the builder's the only ones for these keys."""
        gone = arrays.among(self.keys, keys)
        if gone.any():
            wanted, tables = among_keys("feature_key", self.keys[gone])
            self._store.write(f"DELETE FROM internal.outside_area WHERE {wanted}", None, **tables)
        if len(rows):
            self._store.write(
                """INSERT INTO internal.outside_area BY NAME
                   SELECT * REPLACE (ST_GeomFromWKB(geom) AS geom) FROM areas""",
                areas=rows.select(COLUMNS),
            )
        if gone.any() or len(rows):
            self._index(pa.concat_tables([self._rows.filter(~gone), rows.select(self._rows.column_names)]))

    def clear(self) -> None:
        self._store.execute("DELETE FROM internal.outside_area")
        self._index(self._rows.slice(0, 0))

    def _index(self, rows: pa.Table) -> None:
        self._rows, self.keys = rows, to_numpy(rows["feature_key"])
        self._tree = box_tree_of(boxes_of(rows))

"""Narrows the features that a spatial query reads to those around the scope of a partial refresh.

A `local` or `halo` edge says that a row depends on nothing further away, so the rows in scope stay the same.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline._util.quoting import quoted
from osm_pipeline.lineage.changes import shapes_of
from osm_pipeline.model.edges import AREAS, FEATURES, Edge
from osm_pipeline.products.halo import features_near, of_classes
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.boxes import BBOX
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

_CLASS_VIEWS = """
    SELECT view_name, regexp_extract(sql, '(?s) AS (.*);$', 1) FROM duckdb_views()
    WHERE database_name = current_database() AND list_contains(?, view_name)
      AND regexp_matches(view_name, '^(class|all)_')
"""


@contextmanager
def around_scope(store: Store, edges: Collection[Edge], tables: set[str], scope: pa.Table) -> Iterator[str]:
    """WITH clauses that take the names of `tables`. Use it within a transaction."""
    edge = next(
        (each for each in edges if each.upstream == FEATURES and each.rule in ("local", "halo")), None
    )
    if not edge:
        yield ""
        return
    stored, keys = FeatureRows(store.index), arrays.distinct(to_numpy(scope["feature_key"]))
    shapes = shapes_of(stored.read_keys(f"feature_key, {', '.join(BBOX)}, ST_AsWKB(geom) AS wkb", keys))
    # An edge from dim_area lets a query read the areas in fact_feature too.
    areas = " OR admin_level IS NOT NULL" if any(each.upstream == AREAS for each in edges) else ""
    found = features_near(stored, shapes, edge.radius_m or 0, of_classes(edge.reads.classes) + areas)
    row_ids = stored.of_keys(arrays.distinct(keys, to_numpy(found["feature_key"])))
    store.execute("CREATE TEMP TABLE _window AS FROM _row_ids", _row_ids=key_table(row_ids))
    # A view would read the whole table, so its query is repeated here.
    clauses = [
        (FEATURES, f"SELECT * FROM main.{FEATURES} WHERE rowid IN (FROM _window)"),
        *store.rows(_CLASS_VIEWS, [sorted(tables)]),
    ]
    yield ", ".join(f"{quoted(name)} AS NOT MATERIALIZED ({rows})" for name, rows in clauses)
    store.execute("DROP TABLE _window")

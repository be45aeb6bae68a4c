"""Narrows the tables that a spatial query reads to the features around the scope of a partial refresh.

A `local` or `halo` edge says that a row depends on nothing further away, so the rows in scope stay the same.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline._util.sql_text import quoted
from osm_pipeline.lineage.changes import shapes_of
from osm_pipeline.model.edges import AREAS, FEATURES, Edge
from osm_pipeline.products.halo import features_near, of_classes
from osm_pipeline.store.boxes import BBOX
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.writer import Store

_CLASS_VIEWS = """
    SELECT view_name, regexp_extract(sql, '(?s) AS (.*);$', 1) FROM duckdb_views()
    WHERE database_name = current_database() AND list_contains(?, view_name)
      AND regexp_matches(view_name, '^(class|all)_')
"""


@contextmanager
def around_scope(store: Store, edges: Collection[Edge], tables: set[str], scope: pa.Table) -> Iterator[str]:
    """WITH clauses that take the names of `tables`. Use it within a transaction."""
    stored, keys = FeatureRows(store.index), arrays.distinct(to_numpy(scope["feature_key"]))
    shapes = shapes_of(stored.read_keys(f"feature_key, {', '.join(BBOX)}, ST_AsWKB(geom) AS wkb", keys))
    clauses: list[tuple[str, ...]] = []
    windows: list[str] = []
    for edge in edges:
        if edge.rule not in ("local", "halo") or edge.upstream == AREAS:
            continue
        # An edge from dim_area lets a query read the areas in fact_feature too.
        areas = " OR admin_level IS NOT NULL" if any(each.upstream == AREAS for each in edges) else ""
        found = features_near(stored, shapes, edge.radius_m or 0, of_classes(edge.reads.classes) + areas)
        near = arrays.distinct(keys, to_numpy(found["feature_key"]))
        column, values = (
            ("rowid", stored.of_keys(near)) if edge.upstream == FEATURES else ("feature_key", near)
        )
        windows.append(window := f"_window_{len(windows)}")
        store.execute(f"CREATE TEMP TABLE {window} AS FROM _values", _values=pa.table({"value": values}))
        rows = f"SELECT * FROM main.{quoted(edge.upstream)} WHERE {column} IN (FROM {window})"
        clauses.append((edge.upstream, rows))
        if edge.upstream == FEATURES:  # a view would read the whole table, so its query is repeated here
            clauses += store.rows(_CLASS_VIEWS, [sorted(tables)])
    yield ", ".join(f"{quoted(name)} AS NOT MATERIALIZED ({rows})" for name, rows in clauses)
    for window in windows:
        store.execute(f"DROP TABLE {window}")

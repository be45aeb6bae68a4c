"""Compares each product with a full rebuild. That catches a wrongly declared rule, and a hand edit."""

from dataclasses import dataclass

import duckdb

from osm_pipeline.derive import tables
from osm_pipeline.derive.declarations import Product
from osm_pipeline.derive.survey import Survey
from osm_pipeline.derive.tiles import product as tiles
from osm_pipeline.progress import Progress, silent
from osm_pipeline.store.database import quoted
from osm_pipeline.store.live import Store

_REBUILT = "_rebuilt"
_DIFFERENCES = """
    WITH stored AS (SELECT {columns} FROM {table}), rebuilt AS (SELECT {columns} FROM {rebuilt}),
    surplus AS (FROM stored EXCEPT ALL FROM rebuilt), missing AS (FROM rebuilt EXCEPT ALL FROM stored)
    SELECT count(*), left(min(_row::VARCHAR), 200) FROM surplus AS _row
    UNION ALL
    SELECT count(*), left(min(_row::VARCHAR), 200) FROM missing AS _row
"""


@dataclass(frozen=True)
class ProductDifference:
    product: str
    count: int  # tiles or rows
    detail: str


def compare_with_rebuild(store: Store, progress: Progress = silent) -> list[ProductDifference]:
    """An entry for each current product that differs. Changes nothing; call it outside a transaction."""
    survey = Survey.of(store)
    differences = []
    for product in survey.graph.products:
        if survey.is_current(product.name):
            if product.kind == "tiles":
                count, detail = tiles.compare(store, survey.style, progress)
            else:
                count, detail = _compare_table(store, product)
            if count:
                differences.append(ProductDifference(product.name, count, detail))
    return differences


def lagging_products(store: Store) -> dict[str, str]:
    """The products that `compare_with_rebuild` leaves out, each with the reason."""
    survey = Survey.of(store)
    return {
        name: standing.rebuild or f"it is at change set {standing.change_set_id} of {survey.head}"
        for name, standing in survey.standings.items()
        if not survey.is_current(name)
    }


def _compare_table(store: Store, product: Product) -> tuple[int, str]:
    try:
        with store.transaction(commit=False):
            tables.build(store, product, temporary=_REBUILT)
            # A user's sum of doubles may vary in its last bits, which is no fault of a rule.
            columns = ", ".join(
                f"try_cast({quoted(name)} AS FLOAT) AS {quoted(name)}"
                if kind == "DOUBLE" and not product.built_in
                else quoted(name)
                for name, kind, *_ in store.rows(f"DESCRIBE {_REBUILT}")
            )
            query = _DIFFERENCES.format(columns=columns, table=quoted(product.name), rebuilt=_REBUILT)
            (surplus, stored), (missing, rebuilt) = store.rows(query)
    except (duckdb.ProgrammingError, duckdb.DataError) as error:
        return 1, f"it cannot be compared with a rebuild: {str(error).splitlines()[0]}"
    parts = [f"stored rows that a rebuild lacks: {surplus:,}, such as {stored}"] if surplus else []
    parts += [f"rebuilt rows that are not stored: {missing:,}, such as {rebuilt}"] if missing else []
    return max(surplus, missing), "; ".join(parts)

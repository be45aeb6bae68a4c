"""The edits behind a row's coming or going: those that can have reached it, with the likeliest first.

If a diff is too large to follow, only the row's own feature is looked at. A change of an input is no edit,
and shows only as the change set.
"""

import json
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Objects, to_numpy
from osm_pipeline.features.members import with_all_parts
from osm_pipeline.model.edges import PROBLEMS, Edge
from osm_pipeline.model.keys import id_sql, key_sql, type_name_sql
from osm_pipeline.products.base import Product
from osm_pipeline.products.history.places import own_or_borrowed
from osm_pipeline.products.history.ranking import Ranking, Spots
from osm_pipeline.products.history.reach import Origins, Reach
from osm_pipeline.products.refresh.product_states import ProductStates
from osm_pipeline.products.tracing import Tracer
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.elements.tables import ElementTables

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


def causes_of(states: ProductStates, product: Product, events: pa.Table, first: int) -> pa.Table:
    """Rows for `product_history_cause`. `events` are the rows that came or went since `first`."""
    store, named = states.store, events.select(["row_id", "event"])
    events, places, parts = _by_fault(events, own_or_borrowed(store, events)[0])
    keys = to_numpy(events["feature_key"])
    edges = [
        each for name in states.graph.with_upstream([product.name]) for each in states.graph.edges_into(name)
    ]
    spots, origins = (
        Spots(states.changes(first, states.head).sides),
        _origins(states, product, edges, events, first),
    )
    candidates = [*map(spots.nearest, origins, keys.tolist(), places)]
    wanted = arrays.distinct(np.array([abs(each) for own in candidates for each in own], np.int64))
    edits = store.arrow(_EDITS, {"first": first, "last": states.head}, wanted=key_table(wanted))
    ranking = Ranking(store, edges, edits, first)
    likeliest = map(ranking.likeliest, candidates, events["event"].to_pylist(), keys.tolist(), places)
    chosen = [
        (row, rank, number)
        for own_rows, numbers in zip(parts, likeliest, strict=True)
        for rank, number in enumerate(numbers, start=1)
        for row in own_rows
    ]
    rows, ranks, numbers = np.array(chosen, np.int64).reshape(-1, 3).T
    columns = {name: named[name].take(rows) for name in named.column_names}
    return arrays.with_columns(edits.take(numbers).drop_columns("key"), rank=ranks, **columns)


def _by_fault(events: pa.Table, places: Objects) -> tuple[pa.Table, Objects, list[list[int]]]:
    """A fault that was kept open may have been mended at any of its parts, so one event stands for them all.

    With each event come its whole place, and the rows for which it stands.
    """
    parts = defaultdict(list)
    for row, fault in enumerate(events["kept_fault"].to_pylist()):
        parts[fault or row].append(row)
    for rows in parts.values():
        if rows[1:]:
            places[rows[0]] = shapely.GeometryCollection([*filter(None, places[rows])]) or None
    firsts = [rows[0] for rows in parts.values()]
    return events.take(firsts), places[firsts], [*parts.values()]


def _origins(
    states: ProductStates, product: Product, edges: list[Edge], events: pa.Table, first: int
) -> Iterator[Origins]:
    changes, keys = states.changes(first, states.head), to_numpy(events["feature_key"])
    trails, parts = [], defaultdict[int, Origins](set)
    if is_traceable := changes.sides is not None and not changes.unknown:
        trails = [*Reach(Tracer(states.store), states.graph, changes).trails(product.name)]
    # Then the row's own feature is the only lead.
    if not is_traceable or any(each.upstream == PROBLEMS for each in edges):
        for part, row in zip(*with_all_parts(states.store.shared(ElementTables), keys), strict=True):
            parts[int(row)] |= {-int(part), int(keys[row])}
    for row, event in enumerate(events.select(["content", "kept_fault"]).to_pylist()):
        if event["kept_fault"]:  # the query's routes do not reach as far as it does
            yield parts[row].union(*(origins for trail in trails for origins in trail.origins.values()))
        else:
            values = json.loads(event["content"] or "{}")
            yield parts[row].union(*(trail.to(values) for trail in trails))

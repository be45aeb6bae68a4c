"""Asks a check's `keep_open` function which of the faults that its query has dropped are still there.

A partial refresh needs a check to look only so far. A fault that grows past that is not mended.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.ingest.element_writer import substance_differs
from osm_pipeline.lineage.product_rows import fault_of
from osm_pipeline.model.elements import as_elements
from osm_pipeline.model.keys import NODE, key_sql
from osm_pipeline.products.history.places import written_since
from osm_pipeline.products.scope import Groups, Step
from osm_pipeline.products.surroundings import ScopeViews
from osm_pipeline.products.user_code import function_at
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.boxes import BBOX, boxes_of
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

# The edits of the uploads behind some findings, each with its element as it was before. Of the nodes, only
# a blamed one counts. If the feed names no uploads, only the blamed element does.
_UPLOADS = f"""
    WITH cause AS (
        SELECT change_set_id, nullif(osm_changeset, 0) AS id, {key_sql("cause_type", "cause_id")} AS blamed,
               list(row_id) AS findings, min(row_id) AS upload
        FROM product_history_cause WHERE event = 'came' AND rank = 1 AND row_id IN (FROM wanted) GROUP BY ALL)
    SELECT upload, findings, key, coalesce(before_visible, false) AS visible, before_tags AS tags,
           before_x AS x, before_y AS y, before_refs AS refs, before_roles AS roles
    FROM cause JOIN internal.element_edit USING (change_set_id)
    WHERE is_applied AND nullif(osm_changeset, 0) IS NOT DISTINCT FROM id
      AND (key = blamed OR id NOT NULL AND key % 10 <> {NODE})
    QUALIFY row_number() OVER (PARTITION BY upload, key ORDER BY version) = 1
    ORDER BY key
"""


def reached(store: Store, kept: pa.Table, step: Step) -> pa.Table:
    """Those that a partial refresh asks about again: each fault that its features have or touch."""
    scopes = [each.values for each in step.selections if isinstance(each, Groups)]
    if not len(kept) or any("feature_key" not in each.column_names for each in scopes):
        return kept
    keys = arrays.distinct(*(to_numpy(each["feature_key"], 0) for each in scopes))
    boxes = boxes_of(FeatureRows.of(store).read_keys(", ".join(["feature_key", *BBOX]), keys))
    is_reached = np.isin(to_numpy(kept["feature_key"]), keys)
    shapes = shapely.from_wkb(to_numpy(kept["wkb"], None))
    is_reached[shapely.STRtree(shapes).query(shapely.box(*boxes.T))[1]] = True
    faults = kept["fault"].filter(is_reached).drop_null().combine_chunks()
    return kept.filter(is_reached | to_numpy(pc.is_in(kept["fault"], faults)))


def ask(store: Store, place: str, dropped: pa.Table, table: str) -> int:
    """Makes the temporary `table` of the answer, and returns its size. It needs the spatial functions."""
    from osm_pipeline.products.python_io import LookingConnection, call_with  # pandas is slow to import

    function, *_ = function_at(store.home, place)
    dropped = arrays.with_columns(dropped, undone=_undone(store, dropped))
    with store.cursor() as reader:
        own = ScopeViews(store, reader, lambda: arrays.distinct(to_numpy(dropped["feature_key"])))
        connection = LookingConnection(reader, store.home.path, own)
        rows, columns = call_with(connection, place, function, "dropped", dropped)
    store.execute(f"CREATE OR REPLACE TEMP TABLE {table} AS SELECT {columns} FROM _result", _result=rows)
    return len(rows)


def _undone(store: Store, dropped: pa.Table) -> pa.Array:
    """For each finding whose upload has just been taken back whole, the elements that it had changed."""
    ids, undone = to_numpy(dropped["finding_id"]), dict[int, Ints]()
    edits = store.arrow(_UPLOADS, wanted=key_table(ids))
    written = written_since(store, dropped["since"][0].as_py()) if len(edits) else arrays.NO_KEYS
    for upload in edits["upload"].unique():
        before = edits.filter(pc.equal(edits["upload"], upload))
        if arrays.among(keys := to_numpy(before["key"]), written).any():
            now = store.shared(ElementTables).current(keys)
            if not substance_differs(as_elements(before), now).any():
                undone |= dict.fromkeys(before["findings"][0].as_py(), keys)
    return pa.array([undone.get(id, []) for id in ids.tolist()], pa.list_(pa.int64()))


def only_continuing(fresh: pa.Table, earlier: pa.Table, known: set[str]) -> pa.Table:
    """Without the rows of the answer that would start a fault. `known` are those that continue a finding."""
    if not pc.any(fresh["is_kept_open"]).as_py():
        return fresh
    rows = fresh.select(["identity", "fault", "is_kept_open"]).to_pylist()
    faults = [*earlier["fault"].to_pylist(), *(each["fault"] for each in rows if each["identity"] in known)]
    going_on = {*map(fault_of, faults)} - {None}
    return fresh.filter(
        [
            not each["is_kept_open"] or each["identity"] in known or fault_of(each["fault"]) in going_on
            for each in rows
        ]
    )

"""Asks a check's `keep_open` function which of the faults that its query has dropped are still there.

A partial refresh needs a check to look only so far. A fault that grows past that is not mended.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.model.keys import key_sql
from osm_pipeline.products.history.places import with_written_parts
from osm_pipeline.products.scope import Groups, Step
from osm_pipeline.products.surroundings import ScopeViews
from osm_pipeline.products.user_code import function_at
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.boxes import BBOX, boxes_of
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

# The likeliest edit behind each finding, with the element as it was before that upload.
_BLAMED = f"""
    WITH cause AS (
        SELECT row_id, feature_key, change_set_id, osm_changeset, {key_sql("cause_type", "cause_id")} AS key
        FROM product_history_cause WHERE event = 'came' AND rank = 1 AND row_id IN (FROM wanted))
    SELECT row_id, feature_key, cause.key, before_visible AS visible, before_tags AS tags,
           before_x AS x, before_y AS y, before_refs AS refs, before_roles AS roles
    FROM cause JOIN internal.element_edit AS edit USING (change_set_id, key)
    WHERE is_applied AND edit.osm_changeset IS NOT DISTINCT FROM cause.osm_changeset
    QUALIFY row_number() OVER (PARTITION BY row_id ORDER BY version) = 1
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
    """For each finding whose likeliest edit has just been taken back, the feature that this had changed."""
    ids = to_numpy(dropped["finding_id"])
    blamed = store.arrow(_BLAMED, wanted=key_table(ids))
    written = with_written_parts(store, arrays.distinct(to_numpy(blamed["key"])), dropped["since"][0].as_py())
    now = {each["key"]: _state(each) for each in store.shared(ElementTables).current(written).to_pylist()}
    undone = {
        each["row_id"]: each["feature_key"]
        for each in blamed.to_pylist()
        if now.get(each["key"]) == _state(each)
    }
    return pa.array(map(undone.get, ids.tolist()), pa.int64())


def _state(element: dict[str, Any]) -> tuple[object, ...]:
    if not element["visible"]:
        return ()
    return (
        dict(element["tags"] or ()),
        element["x"],
        element["y"],
        element["refs"] or [],
        element["roles"] or [],
    )


def only_continuing(fresh: pa.Table, earlier: pa.Table, known: set[str]) -> pa.Table:
    """Without the rows of the answer that would start a fault. `known` are those that continue a finding."""
    if not pc.any(fresh["is_kept_open"]).as_py():
        return fresh
    rows = fresh.select(["identity", "fault", "is_kept_open"]).to_pylist()
    faults = [*earlier["fault"].to_pylist(), *(each["fault"] for each in rows if each["identity"] in known)]
    going_on = {tuple(each) for each in faults if each and None not in each}
    return fresh.filter(
        [
            not each["is_kept_open"] or each["identity"] in known or tuple(each["fault"] or ()) in going_on
            for each in rows
        ]
    )

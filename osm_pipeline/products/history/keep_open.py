"""Asks a check's `keep_open` function which of the faults that its query has dropped are still there.

A partial refresh needs a check to look only so far. A fault that grows past that is not mended.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.model.edges import FEATURES, Edge
from osm_pipeline.products.scope import Groups, Step
from osm_pipeline.products.surroundings import Surroundings
from osm_pipeline.products.user_code import function_at
from osm_pipeline.store.boxes import BBOX, boxes_of
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store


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
    with store.cursor() as reader:
        own = Surroundings(store, reader, [Edge(FEATURES, "", "keyed", keys=("feature_key",))], dropped)
        connection = LookingConnection(reader, store.home.path, own)
        rows, columns = call_with(connection, place, function, "dropped", dropped)
    store.execute(f"CREATE OR REPLACE TEMP TABLE {table} AS SELECT {columns} FROM _result", _result=rows)
    return len(rows)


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

"""Refusals that are the same whichever reader met the elements."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.errors import BadInput
from osm_pipeline.model.keys import NODE, WAY, label, type_of


def bad_id(origin: str, type_name: str, osm_id: int) -> BadInput:
    fault = "is a negative id, as an editor gives before upload" if osm_id < 0 else "is above 2^53"
    return BadInput(
        f"{origin}: {type_name}/{osm_id} {fault}.",
        "Upload the new elements to OpenStreetMap and download them again, or remove them from the file. "
        "Do not give them other ids, since those belong to other elements of the map.",
    )


def unlocated(origin: str, key: int) -> BadInput:
    return BadInput(
        f"{origin}: {label(key)} has no valid coordinates.",
        "Give the node a longitude within ±180 and a latitude within ±90.",
    )


def refuse_unlocated_nodes(elements: pa.Table, origin: str) -> None:
    if elements["x"].null_count:
        keys = to_numpy(elements["key"])
        faulty = (type_of(keys) == NODE) & to_numpy(elements["visible"]) & to_numpy(elements["x"].is_null())
        bad_keys = keys[faulty]
        if len(bad_keys):
            raise unlocated(origin, bad_keys[0])


def refuse_overlong_ways(elements: pa.Table, origin: str, max_nodes: int) -> None:
    keys, counts = to_numpy(elements["key"]), to_numpy(pc.list_value_length(elements["refs"]))
    long = np.flatnonzero(counts > max_nodes)
    bad_rows = long[type_of(keys[long]) == WAY]
    if len(bad_rows):
        row = bad_rows[0]
        raise BadInput(
            f"{origin}: {label(keys[row])} has {counts[row]:,} nodes, over the limit of {max_nodes:,}.",
            "Split the way (OSM allows 2,000 nodes), or raise limits.way_nodes.",
        )


def history_file(origin: str, evidence: str) -> BadInput:
    return BadInput(
        f"{origin} is a history file, not an extract: {evidence}.",
        "Load it with --history-from DATE, or cut one moment out of it with `osmium time-filter`.",
    )

"""A gap in a route is not mended by growing past the check's limit."""

from typing import Any

import pyarrow as pa

# A removal empties a finding's shape, and then any break of its route may be the one.
_WITH_AN_END_IN_COMMON = """
    SELECT relation_id, feature_key, node_id, detail, geom FROM route_break AS own
    SEMI JOIN dropped ON dropped.feature_key = own.feature_key
                     AND coalesce(ST_Intersects(dropped.geom, own.geom), true)
"""


def widened_gaps(dropped: pa.Table, connection: Any) -> pa.Table:
    return connection.sql(_WITH_AN_END_IN_COMMON).to_arrow_table()

"""A gap in a route is not mended by growing past the check's limit."""

from typing import Any

import pyarrow as pa

# A break has grown out of a gap if the gap lies in the circle between its ends, give or take 10 m. After a
# removal the gap has no shape, and all the route's breaks are offered.
_AROUND_THE_GAPS = """
    WITH pair AS (
        SELECT own.*, (content ->> 'found_at_node')::BIGINT AS found_at_node,
               ST_Distance_m(here, dropped.geom) AS to_here, ST_Distance_m(there, dropped.geom) AS to_there
        FROM route_break AS own JOIN dropped USING (feature_key))
    SELECT relation_id, feature_key, node_id, coalesce(found_at_node, node_id) AS found_at_node, detail, geom
    FROM pair WHERE coalesce(sqrt(to_here ** 2 + to_there ** 2) <= metres + 10, true)
    QUALIFY row_number() OVER (PARTITION BY feature_key, node_id ORDER BY pair.found_at_node) = 1
"""


def widened_gaps(dropped: pa.Table, connection: Any) -> pa.Table:
    return connection.sql(_AROUND_THE_GAPS).to_arrow_table()

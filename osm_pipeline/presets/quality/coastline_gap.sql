WITH coast AS (
    SELECT feature_key, osm_id AS way_id, geom FROM fact_feature
    WHERE osm_type = 'way' AND list_contains(classes, 'natural') AND tags['natural'] = 'coastline'
),
size AS (SELECT way_id, max(position) AS nodes FROM way_node GROUP BY way_id),
-- The land lies to the left, so wherever one way ends, exactly one must start.
broken AS MATERIALIZED (
    SELECT node_id, count(*) FILTER (position = 1) AS starts, count(*) FILTER (position = nodes) AS ends,
           min(feature_key) AS feature_key,
           arg_min({position: position, nodes: nodes, line: geom}, (feature_key, position)) AS way
    FROM way_node JOIN coast USING (way_id) JOIN size USING (way_id)
    WHERE position IN (1, nodes)
    GROUP BY node_id HAVING starts <> ends
)
SELECT node_id, feature_key, way.position = 1 AS is_a_start,
       format(CASE WHEN starts + ends = 1 THEN 'The coastline stops at node/{}.'
                   WHEN starts * ends = 0 THEN 'The coastline changes its direction at node/{}.'
                   ELSE 'The coastline branches at node/{}.' END, node_id) AS detail,
       if(way.position = 1, ST_StartPoint(way.line), ST_EndPoint(way.line)) AS geom
FROM broken
WHERE ST_NPoints(way.line) = way.nodes AND abs(ST_X(geom)) < 180  -- mappers cut it there

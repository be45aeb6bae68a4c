WITH road AS NOT MATERIALIZED (
    SELECT feature_key, osm_id AS way_id, geom, subclass = 'construction' OR area_m2 NOT NULL AS is_open_ended,
           CASE WHEN tags['oneway'] IN ('yes', 'true', '1') THEN 1
                WHEN tags['oneway'] IN ('-1', 'reverse') THEN -1
                WHEN tags['oneway'] NOT NULL THEN 0
                WHEN tags['junction'] IN ('roundabout', 'circular') OR subclass = 'motorway' THEN 1
                ELSE 0 END AS direction
    FROM all_highway
    WHERE osm_type = 'way' AND regexp_replace(subclass, '_link$', '') IN (
        'motorway', 'trunk', 'primary', 'secondary', 'tertiary', 'unclassified', 'residential', 'living_street',
        'service', 'road', 'busway', 'track', 'pedestrian', 'construction')
),
size AS NOT MATERIALIZED (SELECT way_id, max(position) AS nodes FROM way_node GROUP BY way_id),
passing AS (
    SELECT node_id, feature_key, position, geom, ST_NPoints(geom) < nodes AS is_cut,
           is_open_ended OR direction = 0 OR position <> if(direction = 1, 1, nodes) AS arrives,
           is_open_ended OR direction = 0 OR position <> if(direction = 1, nodes, 1) AS leaves
    FROM way_node JOIN road USING (way_id) JOIN size USING (way_id)
),
stuck AS (
    SELECT node_id, bool_or(arrives) AS is_a_trap, min(feature_key) AS feature_key,
           arg_min(position, (feature_key, position)) AS position, arg_min(geom, feature_key) AS line
    FROM passing GROUP BY node_id HAVING bool_or(arrives) <> bool_or(leaves) AND NOT bool_or(is_cut)
),
-- Vehicles may come from a garage or a ferry, and go into one.
door AS (
    SELECT osm_id AS node_id FROM fact_feature
    WHERE osm_type = 'node'
      AND (tags['amenity'] IN ('parking', 'parking_entrance', 'ferry_terminal') OR tags['entrance'] NOT NULL)
)
SELECT node_id, feature_key,
       format(if(is_a_trap, 'It leads to node/{}, from which no road leads on.',
                 'It starts at node/{}, to which no road leads.'), node_id) AS detail,
       if(position = 1, ST_StartPoint(line), ST_EndPoint(line)) AS geom
FROM stuck ANTI JOIN door USING (node_id)

-- Entrances, car parks with their aisles, and ferry terminals are left out.
WITH road AS NOT MATERIALIZED (
    SELECT feature_key, osm_id AS way_id, geom,
           subclass = 'construction' OR area_m2 NOT NULL AS is_open_ended,
           tags['service'] IS NOT DISTINCT FROM 'parking_aisle' AS is_an_aisle,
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
stuck AS (
    SELECT node_id,
           bool_or(is_open_ended OR direction = 0 OR position <> if(direction = 1, 1, nodes)) AS is_reached,
           bool_or(is_open_ended OR direction = 0 OR position <> if(direction = 1, nodes, 1)) AS is_left
    FROM way_node JOIN road USING (way_id) JOIN size USING (way_id)
    GROUP BY node_id HAVING is_reached <> is_left
),
-- Vehicles may come from a garage or a ferry, and go into one.
door AS (
    SELECT osm_id AS node_id FROM fact_feature
    WHERE osm_type = 'node'
      AND (tags['amenity'] IN ('parking', 'parking_entrance', 'ferry_terminal') OR tags['entrance'] NOT NULL)
),
car_park AS (
    SELECT node_id FROM way_node JOIN fact_feature ON osm_id = way_id
    WHERE osm_type = 'way' AND list_contains(classes, 'amenity') AND tags['amenity'] = 'parking'
),
found AS MATERIALIZED (
    SELECT node_id, is_reached, feature_key, position, nodes, geom AS line
    FROM stuck JOIN way_node USING (node_id) JOIN road USING (way_id) JOIN size USING (way_id)
    ANTI JOIN door USING (node_id) ANTI JOIN car_park USING (node_id)
    WHERE NOT is_an_aisle
)
SELECT node_id, min(feature_key) AS feature_key, is_reached,
       format(if(is_reached, 'It leads to node/{}, from which no road leads on.',
                 'It starts at node/{}, to which no road leads.'), node_id) AS detail,
       any_value(if(position = 1, ST_StartPoint(line), ST_EndPoint(line))) AS geom
FROM found
WHERE abs(ST_X(if(position = 1, ST_StartPoint(line), ST_EndPoint(line)))) < 180  -- mappers cut roads there
GROUP BY node_id, is_reached HAVING bool_and(ST_NPoints(line) = nodes)  -- a way that lacks a node may go on

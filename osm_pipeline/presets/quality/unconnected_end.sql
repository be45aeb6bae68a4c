-- Both roads must be on the same level. An end at a barrier, an entrance or a turning circle, or with
-- noexit=yes, is left out.
WITH road AS NOT MATERIALIZED (
    SELECT feature_key, osm_id AS way_id, geom, area_m2, tags['noexit'] AS noexit,
           concat_ws('/', coalesce(tags['layer'], '0'), coalesce(tags['level'], '0'),
                     nullif(tags['tunnel'], 'no') NOT NULL, nullif(tags['indoor'], 'no') NOT NULL) AS storey
    FROM all_highway
    WHERE osm_type = 'way' AND subclass NOT IN ('proposed', 'planned', 'abandoned', 'razed', 'platform')
),
road_node AS NOT MATERIALIZED (SELECT way_id, position, node_id FROM way_node SEMI JOIN road USING (way_id)),
size AS (SELECT way_id, max(position) AS nodes FROM way_node GROUP BY way_id),
lone AS (SELECT node_id FROM road_node GROUP BY node_id HAVING count(*) = 1),
meant AS (
    SELECT osm_id AS node_id FROM fact_feature
    WHERE osm_type = 'node' AND (tags['noexit'] = 'yes' OR tags['barrier'] NOT NULL OR tags['entrance'] NOT NULL
          OR tags['amenity'] IN ('parking_entrance', 'ferry_terminal')
          OR tags['highway'] IN ('turning_circle', 'turning_loop', 'elevator'))
),
loose AS MATERIALIZED (
    SELECT feature_key, node_id, position, nodes, storey
    FROM road JOIN size USING (way_id) JOIN way_node USING (way_id)
    SEMI JOIN lone USING (node_id) ANTI JOIN meant USING (node_id)
    WHERE position IN (1, nodes) AND area_m2 IS NULL AND noexit IS DISTINCT FROM 'yes'
),
ends AS (SELECT feature_key, ST_Boundary(geom) AS geom FROM road SEMI JOIN loose USING (feature_key)),
-- A short spur ends near the road from which it starts.
joined AS (
    SELECT DISTINCT own.way_id * 10 + 2 AS left_key, other.way_id * 10 + 2 AS right_key
    FROM way_node AS own JOIN way_node AS other USING (node_id)
),
pair AS MATERIALIZED (
    SELECT left_key, right_key FROM nearby('ends', 'road', 3) ANTI JOIN joined USING (left_key, right_key)
),
candidate AS MATERIALIZED (
    SELECT loose.feature_key, node_id, position, nodes, own.geom AS line, other.way_id, other.geom AS other_line
    FROM loose JOIN pair ON left_key = loose.feature_key
    JOIN road AS own ON own.feature_key = left_key JOIN road AS other ON other.feature_key = right_key
    WHERE other.storey = loose.storey AND other.area_m2 IS NULL
),
measured AS (
    SELECT feature_key, node_id, way_id, if(position = 1, ST_StartPoint(line), ST_EndPoint(line)) AS point,
           ST_Distance_m(point, other_line) AS metres
    FROM candidate WHERE ST_NPoints(line) = nodes  -- a way that lacks a node has no true end
)
SELECT feature_key, node_id,
       format('It ends at node/{}, {:.1f} m from way/{}.', node_id, min(metres), arg_min(way_id, (metres, way_id)))
           AS detail,
       any_value(point) AS geom
FROM measured WHERE metres <= 3 AND abs(ST_X(point)) < 180  -- mappers cut roads there
GROUP BY feature_key, node_id

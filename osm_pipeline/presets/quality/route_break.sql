WITH member AS NOT MATERIALIZED (
    SELECT relation_id, position, member_id AS way_id
    FROM relation_member
    SEMI JOIN (FROM osm_relation WHERE tags['type'] = 'route') USING (relation_id)
    WHERE member_type = 'way' AND role IN ('', 'forward', 'backward', 'main', 'route')
),
-- The ends of ways at which no other way of the route goes on.
passed AS NOT MATERIALIZED (
    SELECT relation_id, way_id, node_id, position
    FROM (SELECT DISTINCT relation_id, way_id FROM member) JOIN way_node USING (way_id)
),
lone AS (SELECT relation_id, node_id FROM passed GROUP BY relation_id, node_id HAVING count(*) = 1),
size AS (
    SELECT way_id, max(position) AS nodes, [arg_min(node_id, position), arg_max(node_id, position)] AS both_ends
    FROM way_node GROUP BY way_id
),
loose_end AS MATERIALIZED (
    SELECT relation_id, way_id, node_id, position, nodes, both_ends
    FROM passed JOIN size USING (way_id) SEMI JOIN lone USING (relation_id, node_id)
    WHERE position IN (1, nodes)
),
loose AS (
    SELECT relation_id, way_id, any_value(both_ends) AS both_ends,
           list({node_id: node_id, point: if(position = 1, ST_StartPoint(geom), ST_EndPoint(geom))}) AS ends
    FROM loose_end JOIN fact_feature ON osm_id = way_id
    WHERE osm_type = 'way' AND area_m2 IS NULL
    GROUP BY relation_id, way_id HAVING bool_and(ST_NPoints(geom) = nodes)
),
listed AS (
    SELECT relation_id, way_id, ends, lead(way_id) OVER along AS next_way, lead(ends) OVER along AS next_ends,
           list_has_any(both_ends, lead(both_ends) OVER along) AS meets_the_next
    FROM member LEFT JOIN loose USING (relation_id, way_id)
    WINDOW along AS (PARTITION BY relation_id ORDER BY position)
),
-- The members may be in no order, so both sides of a gap must be loose. Its ends are the closest two.
pair AS (
    SELECT relation_id, way_id, next_way, one, unnest(next_ends) AS other
    FROM (SELECT *, unnest(ends) AS one FROM listed WHERE next_ends NOT NULL AND NOT meets_the_next)
),
gap AS (
    SELECT relation_id, way_id, next_way, struct_extract(one, 'node_id') AS node_id,
           struct_extract(other, 'node_id') AS next_node,
           struct_extract(one, 'point') AS here, struct_extract(other, 'point') AS there,
           ST_Distance_m(here, there) AS metres
    FROM pair
    QUALIFY row_number() OVER (PARTITION BY relation_id, way_id, next_way ORDER BY metres, node_id, next_node) = 1
)
SELECT relation_id, relation_id * 10 + 3 AS feature_key, least(node_id, next_node) AS node_id, metres, here, there,
       format('It stops at the end of way/{}, and goes on {:.0f} m away with way/{}.', way_id, metres, next_way)
           AS detail,
       ST_Collect([here, there]) AS geom
FROM gap
QUALIFY row_number() OVER (PARTITION BY relation_id, least(gap.node_id, next_node) ORDER BY metres, way_id) = 1

WITH road AS NOT MATERIALIZED (
    SELECT osm_id AS way_id, subclass AS highway, tags, geom
    FROM all_highway
    WHERE osm_type = 'way' AND area_m2 IS NULL
      AND subclass NOT IN ('proposed', 'planned', 'construction', 'abandoned', 'disused', 'razed', 'platform')
),
road_node AS NOT MATERIALIZED (
    SELECT way_id, position, node_id FROM way_node SEMI JOIN road USING (way_id)
),
-- A way that passes a node twice meets itself there.
junction AS (
    SELECT node_id FROM road_node GROUP BY node_id HAVING count(*) > 1
),
way_end AS (
    SELECT way_id, max(position) AS nodes FROM road_node GROUP BY way_id
),
cut AS (
    SELECT way_id, position, node_id, nodes
    FROM road_node JOIN way_end USING (way_id) LEFT JOIN junction USING (node_id)
    WHERE junction.node_id IS NOT NULL OR position IN (1, nodes)
),
stretch AS (
    SELECT way_id, nodes, node_id AS source_node, lead(node_id) OVER along AS target_node,
           position AS first, lead(position) OVER along AS last
    FROM cut
    WINDOW along AS (PARTITION BY way_id ORDER BY position)
    QUALIFY last > first + 1 OR target_node <> source_node  -- not a node that is merely listed twice
),
-- A whole way has a vertex for each node. Cutting its text keeps the coordinates exactly.
line AS (
    SELECT way_id, highway, string_split(trim(ST_AsText(geom), 'LINESTRING ()'), ', ') AS vertices,
           CASE WHEN tags['oneway'] IN ('yes', 'true', '1') THEN 1
                WHEN tags['oneway'] IN ('-1', 'reverse') THEN -1
                WHEN tags['oneway'] IS NOT NULL THEN 0
                WHEN tags['junction'] IN ('roundabout', 'circular') OR highway = 'motorway' THEN 1
                ELSE 0 END AS direction
    FROM road
),
piece AS (
    SELECT way_id, first, source_node, target_node, highway, direction,
           ('LINESTRING (' || array_to_string(vertices[first:last], ', ') || ')')::GEOMETRY AS geom
    FROM stretch JOIN line USING (way_id)
    WHERE len(vertices) = nodes  -- a way that lacks a node is left out, and listed in feature_problem
)
SELECT way_id, row_number() OVER (PARTITION BY way_id ORDER BY first) AS part, source_node, target_node,
       highway, direction, ST_Length_m(geom) AS length_m, geom
FROM piece
ORDER BY way_id, part

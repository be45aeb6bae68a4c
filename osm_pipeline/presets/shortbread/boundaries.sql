WITH membership AS NOT MATERIALIZED (
    SELECT member_id * 10 + 2 AS way_key, relation_id, tags['boundary'] AS boundary, tags['admin_level'] AS level
    FROM relation_member JOIN osm_relation USING (relation_id)
    WHERE member_type = 'way' AND tags['type'] = 'boundary' AND tags['boundary'] IN ('administrative', 'disputed')
      AND coalesce(tags['admin_level'] IN ('2', '4'), tags['boundary'] = 'disputed')
),
border AS (
    SELECT way_key, min(level) FILTER (boundary = 'administrative') AS level,
           bool_or(boundary = 'disputed') AS is_disputed
    FROM membership GROUP BY way_key
),
-- A way without tags is no feature, so it is drawn as what the other ways leave of its relation's outline.
remainder AS (
    SELECT relation_id * 10 + 3 AS feature_key, level, list(geom) FILTER (geom IS NOT NULL) AS others
    FROM membership LEFT JOIN fact_feature ON feature_key = way_key
    WHERE boundary = 'administrative'
    GROUP BY relation_id, level HAVING count(geom) < count(*)
),
line AS (
    SELECT feature_key, level, CASE WHEN area_m2 IS NULL THEN geom ELSE ST_Boundary(geom) END AS geom,
           coalesce(tags['maritime'] = 'yes' OR tags['natural'] = 'coastline', false) AS maritime,
           is_disputed OR tags['disputed'] IS NOT DISTINCT FROM 'yes' AS disputed
    FROM border JOIN fact_feature ON feature_key = way_key
    WHERE level IS NOT NULL
    UNION ALL
    SELECT feature_key, level,
           ST_Difference(ST_Boundary(geom), coalesce(ST_UnionList(list_sort(others)), 'LINESTRING EMPTY'::GEOMETRY)),
           false, false
    FROM remainder JOIN fact_feature USING (feature_key)
)
SELECT geom, level::INTEGER AS admin_level, maritime, disputed, if(level = '2', 0, 7) AS min_zoom
FROM line

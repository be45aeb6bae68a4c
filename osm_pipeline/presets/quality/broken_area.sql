WITH broken AS MATERIALIZED (
    SELECT feature_key, osm_type, osm_id, detail FROM feature_problem WHERE problem = 'invalid_area'
),
-- Some borders are put together from other relations, which an extract lacks.
nested AS (
    SELECT relation_id * 10 + 3 AS feature_key FROM relation_member
    WHERE relation_id IN (SELECT osm_id FROM broken)
    GROUP BY relation_id
    HAVING bool_or(member_type = 'relation' AND role IN ('outer', 'inner', ''))
        OR bool_or(member_type = 'relation') AND NOT bool_or(member_type = 'way')
)
SELECT feature_key, upper(detail[1]) || detail[2:] || '.' AS detail FROM broken ANTI JOIN nested USING (feature_key)

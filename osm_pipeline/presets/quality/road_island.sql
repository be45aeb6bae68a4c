-- Within 500 m of a coast, a piece counts only if a larger one lies within 50 m.
WITH piece AS (FROM small_road_piece),
road AS NOT MATERIALIZED (
    SELECT feature_key, geom FROM all_highway WHERE osm_type = 'way' AND subclass NOT IN ('proposed', 'planned')
),
coast AS NOT MATERIALIZED (
    SELECT feature_key, geom FROM fact_feature
    WHERE osm_type = 'way' AND list_contains(classes, 'natural') AND tags['natural'] = 'coastline'
),
by_the_sea AS (SELECT left_key AS feature_key FROM nearby('piece', 'coast', 500)),
beside_a_larger AS (
    SELECT own.feature_key
    FROM piece AS own
    JOIN nearby('piece', 'road', 50) ON left_key = own.feature_key
    LEFT JOIN piece AS other ON other.feature_key = right_key
    WHERE other.piece IS NULL OR other.across_m > own.across_m
)
SELECT feature_key, piece, is_by_the_sea,
       if(ways = 1, 'It meets no other road', format('Its {} ways meet no other road', ways))
           || format(', and the piece is {:.0f} m across.', across_m) AS detail,
       geom
FROM piece
LEFT JOIN (SELECT DISTINCT feature_key, true AS is_by_the_sea FROM by_the_sea) USING (feature_key)
LEFT JOIN (SELECT DISTINCT feature_key, true AS is_beside FROM beside_a_larger) USING (feature_key)
-- The roads of a real island meet no others either.
WHERE is_ordinary AND (is_by_the_sea IS NULL OR is_beside)

-- Within 500 m of a coast, a piece counts only if a larger one lies within 50 m. grown_islands.py has these limits too.
WITH whole AS NOT MATERIALIZED (FROM small_road_piece WHERE geom NOT NULL),
road AS NOT MATERIALIZED (
    SELECT feature_key, geom FROM all_highway WHERE osm_type = 'way' AND subclass NOT IN ('proposed', 'planned')
),
coast AS NOT MATERIALIZED (
    SELECT feature_key, geom FROM fact_feature
    WHERE osm_type = 'way' AND list_contains(classes, 'natural') AND tags['natural'] = 'coastline'
),
by_the_sea AS (SELECT DISTINCT left_key AS feature_key, true AS is_by_the_sea FROM nearby('whole', 'coast', 500)),
beside_a_larger AS (
    SELECT DISTINCT own.feature_key, true AS is_beside
    FROM whole AS own
    JOIN nearby('whole', 'road', 50) ON left_key = own.feature_key
    LEFT JOIN small_road_piece AS other ON other.feature_key = right_key
    WHERE other.piece IS NULL OR other.across_m > own.across_m
),
island AS (
    SELECT feature_key, geom
    FROM whole LEFT JOIN by_the_sea USING (feature_key) LEFT JOIN beside_a_larger USING (feature_key)
    -- The roads of a real island meet no others either.
    WHERE is_by_the_sea IS NULL OR is_beside
)
SELECT own.feature_key, piece, across_m,
       if(ways = 1, 'It meets no other road', format('Its {} ways meet no other road', ways))
           || format(', and the piece is {:.0f} m across.', across_m) AS detail,
       island.geom
FROM small_road_piece AS own JOIN island ON island.feature_key = own.piece
WHERE is_ordinary

"""`area_stats` and `area_ranking`: two queries, run like a user's own."""

from osm_pipeline.derive.declarations import AREAS, FEATURES, PROBLEMS, Column, Edge, Product, Reads

# Decimals, because a sum of doubles varies with the order of the rows.
_STATS = """
    SELECT area_key, class_key, count(*) AS features,
           coalesce(sum(length_m::DECIMAL(18, 3)) FILTER (summed), 0)::DOUBLE AS length_m,
           coalesce(sum(area_m2::DECIMAL(18, 3)) FILTER (summed), 0)::DOUBLE AS area_m2
    FROM (SELECT area_key, class_key, length_m, area_m2,
                 admin_level IS NULL AND class_key <> 'boundary' AS summed
          FROM fact_feature)
    GROUP BY area_key, class_key
"""

_RANKING = """
    WITH RECURSIVE
    area AS MATERIALIZED (SELECT area_key, parent_key, name, admin_level FROM dim_area),
    within (inner_key, outer_key) AS (
        SELECT area_key, area_key FROM area
        UNION
        SELECT inner_key, parent_key FROM within JOIN area ON area_key = outer_key
        WHERE parent_key IS NOT NULL),
    rolled_up AS (
        SELECT outer_key AS area_key, class_key, sum(features)::BIGINT AS features,
               sum(length_m::DECIMAL(24, 3))::DOUBLE AS length_m,
               sum(area_m2::DECIMAL(24, 3))::DOUBLE AS area_m2
        FROM area_stats LEFT JOIN within ON inner_key = area_key
        GROUP BY outer_key, class_key),
    overall AS (SELECT class_key, sum(features) AS total FROM area_stats GROUP BY class_key),
    broken AS (
        SELECT feature_key AS area_key, min(name) AS name, min(admin_level) AS admin_level
        FROM feature_problem WHERE admin_level IS NOT NULL GROUP BY feature_key)
    SELECT area_key, class_key, name, admin_level, parent_key, coalesce(features, 0) AS features,
           coalesce(length_m, 0) AS length_m, coalesce(area_m2, 0) AS area_m2, features / total AS share,
           if(area_key IS NULL OR class_key IS NULL, NULL,
              rank() OVER (PARTITION BY admin_level, class_key ORDER BY features DESC)) AS rank,
           false AS boundary_broken
    FROM rolled_up FULL JOIN area USING (area_key) LEFT JOIN overall USING (class_key)
    UNION ALL BY NAME
    SELECT *, true AS boundary_broken FROM broken ANTI JOIN area USING (area_key)
"""

_GROUP = (
    Column("area_key", "BIGINT", "The administrative area; NULL for features in none"),
    Column("class_key", "VARCHAR", "The features' class"),
)
_MEASURES = (
    Column("features", "BIGINT", "How many features"),
    Column("length_m", "DOUBLE", "The lines' length in metres, boundaries left out"),
    Column("area_m2", "DOUBLE", "The polygons' area in square metres, boundaries left out"),
)

STATS = Product(
    "area_stats",
    "query",
    "Count, length and area by administrative area and class. A feature counts wholly in one area.",
    (*_GROUP, *_MEASURES),
    _STATS,
)
STATS_EDGE = Edge(
    FEATURES,
    STATS.name,
    "keyed",
    keys=("area_key", "class_key"),
    reads=Reads(columns=("length_m", "area_m2", "admin_level")),
)

RANKING = Product(
    "area_ranking",
    "query",
    "Totals rolled up through parent areas, with each area's share and rank.",
    (
        *_GROUP,
        Column("name", "VARCHAR", "The area's name"),
        Column("admin_level", "INTEGER", "The area's level"),
        Column("parent_key", "BIGINT", "The area that it lies in"),
        *_MEASURES,
        Column("share", "DOUBLE", "Its part, from 0 to 1, of all the features of the class"),
        Column("rank", "BIGINT", "By features of the class, among areas of the same level; 1 has most"),
        Column("boundary_broken", "BOOLEAN", "The boundary cannot be built, so the area has no totals"),
    ),
    _RANKING,
)
RANKING_EDGES = (
    Edge(STATS.name, RANKING.name, "global"),
    Edge(AREAS, RANKING.name, "global", reads=Reads(columns=("area_key", "name", "admin_level"))),
    Edge(PROBLEMS, RANKING.name, "global"),
)

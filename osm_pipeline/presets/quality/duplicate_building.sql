WITH building AS NOT MATERIALIZED (
    SELECT feature_key, osm_type, osm_id, geom, area_m2,
           concat(coalesce(tags['layer'], '0'), '/', tags['level'], '/', tags['building'] = 'roof') AS storey
    FROM fact_feature WHERE list_contains(classes, 'building') AND area_m2 > 0
),
pair AS (
    SELECT own.feature_key, other.feature_key AS other_key, other.osm_type, other.osm_id, own.geom,
           other.geom AS other_geom, greatest(own.area_m2, other.area_m2) AS larger_m2
    FROM building AS own
    JOIN nearby('building', 'building', 0) ON left_key = own.feature_key
    JOIN building AS other ON other.feature_key = right_key
    -- The one with the higher id is the newer, as a rule.
    WHERE left_key > right_key AND own.storey = other.storey
      AND least(own.area_m2, other.area_m2) >= 0.7 * greatest(own.area_m2, other.area_m2)
),
shared AS (SELECT *, ST_Area_m2(ST_Intersection(geom, other_geom)) / larger_m2 AS share FROM pair)
SELECT feature_key, other_key, format('It shares {:.0f} % of its ground with {}/{}.', 100 * share, osm_type, osm_id)
           AS detail, geom
FROM shared WHERE share >= 0.7

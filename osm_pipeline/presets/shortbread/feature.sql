-- Every feature, with what several layers say of it.
SELECT feature_key, geom, tags, name,
       osm_type = 'node' AS is_point, osm_type = 'way' AND area_m2 IS NULL AS is_line, area_m2 IS NOT NULL AS is_area,
       format('POINT ({} {})', point_lon, point_lat)::GEOMETRY AS point,
       -- name:ko-Latn becomes name_ko-Latn. Keys such as name:left and name:etymology are no languages.
       map_from_entries([('name_' || tag.key[6:], tag.value) FOR tag IN map_entries(tags)
                         IF regexp_full_match(tag.key, 'name:[a-z]{2,3}(-[A-Za-z0-9]{1,8})*')]) AS names,
       coalesce(tags['tunnel'] IN ('yes', 'building_passage') OR tags['covered'] = 'yes', false) AS tunnel,
       coalesce(tags['bridge'] IN ('yes', 'viaduct', 'boardwalk', 'cantilever', 'covered', 'low_water_crossing',
                                   'movable', 'trestle'), false) AS bridge,
       coalesce(try_cast(tags['layer'] AS TINYINT), 0) AS layer,
       -- Web Mercator stretches lengths by this much. At zoom 0, a pixel is 156,543 of its metres wide.
       1 / cos(radians(point_lat)) AS stretch,
       area_m2, area_m2 * stretch * stretch AS mercator_area,
       log2(156543 / sqrt(greatest(mercator_area, 1))) AS zoom_of_one_pixel,
       length_m * stretch AS mercator_length
FROM fact_feature

WITH cover AS (
    SELECT feature_key, geom, zoom_of_one_pixel,
           CASE WHEN tags['landuse'] = 'forest' OR tags['natural'] = 'wood' THEN 'forest'
                WHEN tags['landuse'] IN (
                    'grass', 'meadow', 'orchard', 'vineyard', 'allotments', 'cemetery', 'village_green',
                    'recreation_ground', 'greenhouse_horticulture', 'plant_nursery', 'residential',
                    'industrial', 'commercial', 'garages', 'retail', 'railway', 'landfill', 'quarry',
                    'brownfield', 'greenfield', 'farmyard', 'farmland'
                ) THEN tags['landuse']
                WHEN tags['natural'] IN ('sand', 'beach', 'heath', 'scrub', 'grassland', 'bare_rock', 'scree',
                                         'shingle') THEN tags['natural']
                WHEN tags['wetland'] IN ('swamp', 'bog', 'string_bog', 'wet_meadow', 'marsh') THEN tags['wetland']
                WHEN tags['amenity'] = 'grave_yard' THEN 'grave_yard'
                WHEN tags['leisure'] IN ('golf_course', 'park', 'garden', 'playground', 'miniature_golf')
                    THEN tags['leisure'] END AS kind
    FROM feature
    WHERE is_area AND kind IS NOT NULL
)
SELECT geom, kind,
       greatest(CASE WHEN kind = 'forest' THEN 7
                     WHEN kind IN ('sand', 'beach', 'residential', 'industrial', 'commercial', 'garages', 'retail',
                                   'railway', 'landfill', 'brownfield', 'greenfield', 'farmyard', 'farmland') THEN 10
                     WHEN kind IN ('cemetery', 'grave_yard') THEN 13
                     ELSE 11 END,
                least(zoom_of_one_pixel - 1, 14)) AS min_zoom
FROM cover

SELECT feature_key, geom, point, name, names, zoom_of_one_pixel, mercator_area::FLOAT AS way_area,
       CASE WHEN tags['waterway'] = 'riverbank' OR tags['natural'] = 'water' AND tags['water'] = 'river' THEN 'river'
            WHEN tags['landuse'] IN ('reservoir', 'basin') THEN tags['landuse']
            WHEN tags['natural'] IN ('water', 'glacier') THEN tags['natural']
            WHEN tags['waterway'] IN ('dock', 'canal') THEN tags['waterway'] END AS kind,
       if(kind IN ('dock', 'canal'), 10, 4) AS first_zoom
FROM feature
WHERE is_area AND kind IS NOT NULL

SELECT feature_key, geom, point, tags, name, names, tunnel, bridge,
       CASE WHEN tags['highway'] IN ('pedestrian', 'service') THEN tags['highway']
            WHEN tags['area:aeroway'] IN ('runway', 'taxiway') THEN tags['area:aeroway'] END AS kind,
       1000 * layer::INTEGER + 100 * (bridge::INTEGER - tunnel::INTEGER)
           + list_position(['service', 'pedestrian', 'runway', 'taxiway'], kind) AS z_order
FROM feature
WHERE is_area AND kind IS NOT NULL

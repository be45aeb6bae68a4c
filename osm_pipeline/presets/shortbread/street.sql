-- Lower layers come first, then tunnels before bridges, and then the more important roads.
SELECT feature_key, geom, tags, name, names, tunnel, bridge, key, value, first_zoom, label_zoom,
       1000 * layer::INTEGER + 100 * (bridge::INTEGER - tunnel::INTEGER) + rank AS z_order
FROM (SELECT *, unnest(['highway', 'aeroway', 'railway']) AS key,
             unnest([tags['highway'], tags['aeroway'], tags['railway']]) AS value
      FROM feature WHERE is_line AND coalesce(tags['highway'], tags['aeroway'], tags['railway']) IS NOT NULL)
JOIN (VALUES
    ('highway', 'motorway', 1, 5, 10),        ('highway', 'motorway_link', 2, 5, 13),
    ('highway', 'trunk', 3, 6, 12),           ('highway', 'trunk_link', 4, 6, 13),
    ('highway', 'primary', 5, 8, 12),         ('highway', 'primary_link', 6, 8, 13),
    ('highway', 'secondary', 7, 9, 13),       ('highway', 'secondary_link', 8, 9, 13),
    ('highway', 'tertiary', 9, 10, 13),       ('highway', 'tertiary_link', 10, 10, 14),
    ('highway', 'unclassified', 11, 12, 14),  ('highway', 'residential', 12, 12, 14),
    ('highway', 'busway', 13, 12, 14),        ('highway', 'bus_guideway', 14, 12, 14),
    ('highway', 'living_street', 15, 13, 14), ('highway', 'service', 16, 13, 14),
    ('highway', 'pedestrian', 17, 13, 14),    ('highway', 'track', 18, 13, 14),
    ('highway', 'footway', 19, 13, 14),       ('highway', 'steps', 20, 13, 14),
    ('highway', 'path', 21, 13, 14),          ('highway', 'cycleway', 22, 13, 14),
    ('aeroway', 'runway', 23, 11, 11),        ('aeroway', 'taxiway', 24, 13, 13),
    ('railway', 'rail', 25, 8, 10),           ('railway', 'narrow_gauge', 26, 8, 10),
    ('railway', 'tram', 27, 10, 10),          ('railway', 'light_rail', 28, 10, 10),
    ('railway', 'funicular', 29, 10, 10),     ('railway', 'subway', 30, 10, 10),
    ('railway', 'monorail', 31, 10, 10)
) AS kinds(key, value, rank, first_zoom, label_zoom) USING (key, value)

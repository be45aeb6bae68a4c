-- A river or a canal shows once it is a quarter of a pixel long.
SELECT feature_key, geom, name, names, tunnel, bridge, layer, tags['waterway'] AS kind,
       if(kind IN ('river', 'canal'), least(log2(156543 / 4 / greatest(mercator_length, 1)), 14), 14) AS first_zoom
FROM feature
WHERE is_line AND kind IN ('river', 'canal', 'stream', 'drain', 'ditch')

SELECT point AS geom, 14 AS min_zoom, name, names, housename, housenumber,
       amenity, leisure, tourism, shop, man_made, historic, emergency, highway, office,
       CASE WHEN amenity IN ('restaurant', 'fast_food', 'pub', 'bar', 'cafe') THEN tags['cuisine'] END AS cuisine,
       CASE WHEN leisure IN ('pitch', 'sports_centre') THEN tags['sport'] END AS sport,
       CASE WHEN amenity = 'vending_machine' THEN tags['vending'] END AS vending,
       CASE WHEN tourism = 'information' THEN tags['information'] END AS information,
       CASE WHEN man_made = 'tower' THEN tags['tower:type'] END AS "tower:type",
       CASE WHEN amenity = 'place_of_worship' THEN tags['religion'] END AS religion,
       CASE WHEN amenity = 'place_of_worship' THEN tags['denomination'] END AS denomination,
       CASE WHEN amenity = 'bank' THEN tags['atm'] IS NOT DISTINCT FROM 'yes' END AS atm,
       CASE WHEN amenity = 'recycling' THEN map_from_entries([
           (key, tags[key] IS NOT DISTINCT FROM 'yes')
           FOR key IN ['recycling:glass_bottles', 'recycling:paper', 'recycling:clothes', 'recycling:scrap_metal']
       ]) END AS recycling
FROM poi
WHERE is_poi

-- Attributes appear at zooms 11, 13 and 14, so a street has a row for each range of zooms.
WITH with_access AS (
    SELECT *, key = 'railway' AS rail,
           -- The first of these tags with a known value decides.
           [CASE WHEN key <> 'highway' THEN NULL
                 WHEN given IN ('yes', 'designated', 'permissive') THEN 'yes'
                 WHEN given IN ('customers', 'destination', 'agricultural', 'forestry', 'delivery', 'discouraged',
                                'permit') THEN 'limited'
                 WHEN given IN ('dismount', 'military', 'private', 'no') THEN 'no' END
            FOR given IN [tags['access'], tags['vehicle'], tags['motor_vehicle'], tags['motorcar'],
                          tags['bicycle'], tags['foot'], tags['horse']]] AS access,
           tags['oneway'] AS direction, tags['tracktype'] AS grade, tags['surface'] AS paving,
           tags['service'] AS use
    FROM street
)
SELECT geom, z_order AS sort_key, last AS max_zoom,
       greatest(first, first_zoom, if(rail AND use IS NOT NULL, 10, 0)) AS min_zoom,
       replace(value, '_link', '') AS kind, rail,
       CASE WHEN first >= 11 THEN suffix(value, '_link') END AS link,
       CASE WHEN first >= 11 THEN tunnel END AS tunnel,
       CASE WHEN first >= 11 THEN bridge END AS bridge,
       CASE WHEN first >= 11 THEN grade END AS tracktype,
       CASE WHEN first >= 11 THEN coalesce(paving, '') END AS surface,
       CASE WHEN first >= 11 THEN use END AS service,
       CASE WHEN first >= 13 THEN coalesce(access[4], access[3], access[2], access[1]) END AS motorcar,
       CASE WHEN first >= 13 THEN coalesce(access[5], access[2], access[1]) END AS bicycle,
       CASE WHEN first >= 13 THEN coalesce(access[6], access[1]) END AS foot,
       CASE WHEN first >= 13 THEN coalesce(access[7], access[1]) END AS horse,
       CASE WHEN first >= 14 THEN NOT rail AND coalesce(direction IN ('yes', '1', 'true', '-1'), false) END AS oneway,
       CASE WHEN first >= 14 THEN NOT rail AND coalesce(direction = '-1', false) END AS oneway_reverse
FROM with_access JOIN (VALUES (5, 10), (11, 12), (13, 13), (14, 14)) AS zooms(first, last) ON first_zoom <= last

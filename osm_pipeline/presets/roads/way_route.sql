SELECT DISTINCT member_id AS way_id, relation_id, tags['route'] AS route, tags['ref'] AS ref,
       tags['network'] AS network
FROM relation_member JOIN osm_relation USING (relation_id)
WHERE member_type = 'way' AND tags['type'] = 'route' AND role NOT LIKE 'platform%'
ORDER BY relation_id, way_id

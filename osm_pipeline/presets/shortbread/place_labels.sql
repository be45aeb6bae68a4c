WITH place AS (
    SELECT feature_key, point, name, names, tags['place'] AS type,
           CASE WHEN type NOT IN ('city', 'town', 'village', 'hamlet') THEN type
                WHEN tags['capital'] = 'yes' THEN 'capital'
                WHEN tags['capital'] = '4' THEN 'state_capital'
                ELSE type END AS kind,
           try_cast(tags['population'] AS UINTEGER) AS counted
    FROM feature
    WHERE is_point AND name IS NOT NULL
)
SELECT point AS geom, kind, name, names, coalesce(counted, usual) AS population, -population::BIGINT AS sort_key,
       if(kind = type, first_zoom, 4) AS min_zoom
FROM place
JOIN (VALUES ('city', 6, 100000), ('town', 7, 5000), ('village', 10, 100), ('hamlet', 10, 50),
             ('suburb', 10, 1000), ('quarter', 10, 500), ('neighbourhood', 10, 100), ('isolated_dwelling', 10, 5),
             ('farm', 10, 5), ('island', 10, 0), ('locality', 10, 0)) AS types(type, first_zoom, usual) USING (type)

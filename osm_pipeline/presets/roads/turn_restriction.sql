-- `exceptions` is the tag `except`, and `condition` is the text after the @ of a conditional restriction.
WITH tagged AS (
    SELECT relation_id, tag.key, tag.value, type, exceptions
    FROM (SELECT relation_id, unnest(map_entries(tags)) AS tag, tags['type'] AS type, tags['except'] AS exceptions
          FROM osm_relation WHERE tags['type'] = 'restriction' OR tags['type'] LIKE 'restriction:%')
    WHERE tag.key = 'restriction' OR tag.key LIKE 'restriction:%'
),
-- A conditional tag may list several, as in "no_u_turn @ (Mo; We); no_left_turn @ wet".
listed AS (
    SELECT *, unnest(regexp_extract_all(value, '(\([^)]*\)|[^;])+')) AS part FROM tagged
),
-- The vehicles stand in the key, as in restriction:hgv, or else in the type.
rule AS (
    SELECT relation_id, trim(split_part(part, '@', 1)) AS restriction, exceptions,
           nullif(trim(split_part(part, '@', 2)), '') AS condition,
           coalesce(nullif(replace(key, ':conditional', '')[13:], ''), nullif(type[13:], '')) AS applies_to
    FROM listed
),
via AS (
    SELECT relation_id, arg_min(member_id, position) AS via, arg_min(member_type, position) AS via_type,
           list(member_id ORDER BY position) FILTER (member_type = 'way') AS via_ways
    FROM relation_member WHERE role = 'via' GROUP BY relation_id
)
SELECT DISTINCT relation_id, restriction, entry.member_id AS from_way, via, exit.member_id AS to_way,
       via_type, via_ways, applies_to, exceptions, condition
FROM rule
JOIN via USING (relation_id)
JOIN relation_member AS entry USING (relation_id)
JOIN relation_member AS exit USING (relation_id)
WHERE entry.role = 'from' AND entry.member_type = 'way' AND exit.role = 'to' AND exit.member_type = 'way'
ORDER BY relation_id

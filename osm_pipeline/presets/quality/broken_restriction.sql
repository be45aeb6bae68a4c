WITH way_end AS (
    SELECT way_id, [arg_min(node_id, position), arg_max(node_id, position)] AS ends FROM way_node GROUP BY way_id
),
-- A node stands for itself. A way that the store lacks has no ends, so nothing is concluded from it.
member AS (
    SELECT relation_id, role, position, member_type,
           CASE member_type WHEN 'node' THEN [member_id] WHEN 'way' THEN ends END AS ends
    FROM relation_member LEFT JOIN way_end ON way_id = member_id
    SEMI JOIN (FROM osm_relation WHERE tags['type'] = 'restriction' OR tags['type'] LIKE 'restriction:%')
        USING (relation_id)
),
roles AS (
    SELECT relation_id,
           list(ends ORDER BY position) FILTER (role = 'from' AND member_type = 'way') AS froms,
           list(ends ORDER BY position) FILTER (role = 'to' AND member_type = 'way') AS tos,
           flatten(list(ends ORDER BY position) FILTER (role = 'via')) AS via_ends,
           count(*) FILTER (role = 'via') AS vias,
           bool_or(role = 'via' AND ends IS NULL) AS lacks_a_via
    FROM member GROUP BY relation_id
),
judged AS (
    SELECT relation_id,
           CASE WHEN froms IS NULL THEN 'It has no way with the role "from".'
                WHEN tos IS NULL THEN 'It has no way with the role "to".'
                WHEN vias = 0 THEN 'It has no member with the role "via".'
                WHEN lacks_a_via THEN NULL
                WHEN false IN [list_has_any(way, via_ends) FOR way IN froms IF way NOT NULL]
                    THEN 'Its "from" way does not end at its "via".'
                WHEN false IN [list_has_any(way, via_ends) FOR way IN tos IF way NOT NULL]
                    THEN 'Its "to" way does not start at its "via".' END AS detail
    FROM roles
)
SELECT relation_id, relation_id * 10 + 3 AS feature_key, detail FROM judged WHERE detail NOT NULL

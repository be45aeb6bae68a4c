-- DuckDB 1.5 must be able to run the views and macros, so they use CASE and not if().
CREATE SCHEMA internal;

-- ---------------------------------------------------------------- the store itself

CREATE TABLE internal.store (
    format_version      INTEGER NOT NULL,
    store_id            VARCHAR NOT NULL,  -- ties tiles and exports to this store
    mapping_fingerprint VARCHAR,
    builder_version     INTEGER,
    coverage            BLOB               -- deflated: a byte for each 1° cell, 1 where the extract had nodes
);
INSERT INTO internal.store VALUES (0, uuid(), NULL, NULL, NULL);

CREATE TABLE replication_state (
    feed          VARCHAR,
    sequence      BIGINT,
    source_time   TIMESTAMPTZ,
    feed_time     TIMESTAMPTZ,  -- what the feed's state file for this sequence must say, if known
    epoch         INTEGER NOT NULL,
    change_set_id BIGINT NOT NULL,
    applied_at    TIMESTAMPTZ,
    may_overlap   BOOLEAN NOT NULL  -- a sequence given by hand, which may be earlier than `feed_time`
);
INSERT INTO replication_state VALUES (NULL, NULL, NULL, NULL, 0, 0, NULL, false);

-- ---------------------------------------------------------------- elements

-- Every node's version and location, 64 consecutive ids to a row.
CREATE TABLE internal.node_block (
    block   BIGINT NOT NULL,   -- id >> 6
    present UBIGINT NOT NULL,  -- bit (id & 63) is set for each node here
    records BLOB NOT NULL USING COMPRESSION uncompressed  -- see node_codec.py
);

-- Ways, relations and tagged nodes. Where a correction stands, this holds the corrected content.
CREATE TABLE internal.element (
    kind       TINYINT NOT NULL,
    key        BIGINT NOT NULL,
    version    INTEGER NOT NULL,
    tags       MAP(VARCHAR, VARCHAR),
    x          INTEGER,
    y          INTEGER,
    ref_blocks BIGINT[],  -- with ref_places: a way's node ids, or a relation's member keys; see packed_refs.py
    ref_places INTEGER[],
    roles      VARCHAR[]
);

CREATE MACRO internal.refs(blocks, places) AS
    list_transform(places, lambda place: blocks[place // 64 + 1] * 64 + place % 64);

-- Reverse references. Only ever added to, so a hit is checked against the parent's own references.
CREATE TABLE internal.way_by_node_block (child BIGINT NOT NULL, parent BIGINT NOT NULL);
CREATE TABLE internal.relation_by_member (child BIGINT NOT NULL, parent BIGINT NOT NULL);  -- nodes and ways
CREATE TABLE internal.relation_by_relation (child BIGINT NOT NULL, parent BIGINT NOT NULL);

CREATE TABLE internal.tombstone (key BIGINT NOT NULL, version INTEGER NOT NULL, edited_at TIMESTAMPTZ);

-- A local correction, with the upstream element that it covers.
CREATE TABLE internal.correction (
    change_set_id BIGINT NOT NULL,
    ended_by      BIGINT,
    ended_because VARCHAR,
    key           BIGINT NOT NULL,
    version       INTEGER NOT NULL,
    visible       BOOLEAN NOT NULL,
    tags          MAP(VARCHAR, VARCHAR),
    x             INTEGER,
    y             INTEGER,
    refs          BIGINT[],
    roles         VARCHAR[]
);

CREATE VIEW way_node AS
SELECT key // 10 AS way_id, generate_subscripts(ref_places, 1) AS position,
       unnest(internal.refs(ref_blocks, ref_places)) AS node_id
FROM internal.element WHERE kind = 2;

CREATE VIEW osm_relation AS
SELECT key // 10 AS relation_id, nullif(version, 0) AS version, tags
FROM internal.element WHERE kind = 3;

CREATE VIEW relation_member AS
SELECT relation_id, position, ['node', 'way', 'relation'][member % 10] AS member_type,
       member // 10 AS member_id, role
FROM (SELECT key // 10 AS relation_id, generate_subscripts(ref_places, 1) AS position,
             unnest(internal.refs(ref_blocks, ref_places)) AS member, unnest(roles) AS role
      FROM internal.element WHERE kind = 3);

-- ---------------------------------------------------------------- features

CREATE TABLE fact_feature (
    feature_key  BIGINT NOT NULL,
    snapshot_key BIGINT,
    class_key    VARCHAR,
    subclass     VARCHAR,
    area_key     BIGINT,
    osm_type     VARCHAR,
    osm_id       BIGINT,
    osm_version  INTEGER,
    name         VARCHAR,
    geom         GEOMETRY,
    area_m2      DOUBLE,
    length_m     DOUBLE,
    tags         MAP(VARCHAR, VARCHAR),
    admin_level  INTEGER,  -- set for administrative areas alone
    west         DOUBLE,
    south        DOUBLE,
    east         DOUBLE,
    north        DOUBLE,
    point_lon    DOUBLE,   -- the point on the feature that decides `area_key`
    point_lat    DOUBLE
);

CREATE TABLE feature_problem (
    osm_type    VARCHAR NOT NULL,
    osm_id      BIGINT NOT NULL,
    problem     VARCHAR NOT NULL,
    detail      VARCHAR NOT NULL,
    feature_key BIGINT,
    class_key   VARCHAR,
    name        VARCHAR,
    admin_level INTEGER
);

CREATE TABLE dim_class (
    class_key VARCHAR NOT NULL,
    position  INTEGER NOT NULL,
    geometry  VARCHAR[] NOT NULL,
    min_zoom  INTEGER NOT NULL,
    view_name VARCHAR NOT NULL
);

CREATE VIEW dim_area AS
SELECT feature_key AS area_key, fact_feature.area_key AS parent_key, name, admin_level,
       coalesce(tags['ISO3166-2'], tags['ISO3166-1'], tags['ISO3166-1:alpha2']) AS iso_code, geom, area_m2
FROM fact_feature WHERE admin_level IS NOT NULL;

-- ---------------------------------------------------------------- lineage

CREATE TABLE dim_reason (reason VARCHAR NOT NULL, description VARCHAR NOT NULL);
INSERT INTO dim_reason VALUES
    ('initial_load',     'The first load of an extract'),
    ('replication',      'One sequence of the feed'),
    ('correction',       'A local fix, laid over the upstream element'),
    ('survey',           'A local fix from observation on the ground'),
    ('reclassification', 'A changed mapping or row builder, applied to the stored elements'),
    ('reload',           'The differences between the store and another extract'),
    ('feed_switch',      'A move to another feed, with the overlap between the two'),
    ('reuse_override',   'One sequence of the feed, let through although it reuses an identifier'),
    ('reconstruction',   'What a reconciliation found, or its repair'),
    ('retention',        'Old rows'' contents were pruned');

CREATE TABLE change_set (
    change_set_id       BIGINT NOT NULL,
    epoch               INTEGER NOT NULL,
    sequence            BIGINT,
    reason              VARCHAR NOT NULL,
    actor               VARCHAR NOT NULL,
    note                VARCHAR,
    source              VARCHAR,
    source_sha256       VARCHAR,
    source_time         TIMESTAMPTZ,
    started_at          TIMESTAMPTZ NOT NULL,
    applied_at          TIMESTAMPTZ NOT NULL,
    pipeline_version    VARCHAR NOT NULL,
    mapping_fingerprint VARCHAR NOT NULL,
    row_hash_version    INTEGER NOT NULL,
    run_id              VARCHAR,
    reconstructed       BOOLEAN NOT NULL,
    elements_read       BIGINT NOT NULL,
    elements_changed    BIGINT NOT NULL,
    features_created    BIGINT NOT NULL,
    features_modified   BIGINT NOT NULL,
    features_deleted    BIGINT NOT NULL,
    features_restored   BIGINT NOT NULL,
    problems_changed    BIGINT NOT NULL,
    features_total      BIGINT NOT NULL,
    problems_total      BIGINT NOT NULL
);

CREATE TABLE feature_change (
    change_set_id   BIGINT NOT NULL,
    feature_key     BIGINT NOT NULL,
    action          VARCHAR NOT NULL,
    osm_version     INTEGER,
    row_hash        UBIGINT,
    measures_hash   UINTEGER,
    old_class_key   VARCHAR,
    new_class_key   VARCHAR,
    old_area_key    BIGINT,
    new_area_key    BIGINT,
    old_bbox        STRUCT(west DOUBLE, south DOUBLE, east DOUBLE, north DOUBLE),
    new_bbox        STRUCT(west DOUBLE, south DOUBLE, east DOUBLE, north DOUBLE),
    changed_columns VARCHAR[],  -- both NULL unless the action is `modified`
    changed_tags    VARCHAR[]
);

CREATE TABLE feature_change_cause (
    change_set_id BIGINT NOT NULL,
    feature_key   BIGINT NOT NULL,
    cause_type    VARCHAR NOT NULL,
    cause_id      BIGINT NOT NULL,
    effect        VARCHAR NOT NULL,
    osm_changeset BIGINT,
    mapper        VARCHAR,
    edited_at     TIMESTAMPTZ
);

-- Closed versions. `content` is kept, pruned, not_kept or lost; all but the first leave the keys alone.
CREATE TABLE internal.superseded AS
SELECT *, NULL::BIGINT AS closed_by, NULL::BOOLEAN AS is_deleted, NULL::VARCHAR AS content
FROM fact_feature LIMIT 0;

CREATE TABLE reconciliation (
    reconciliation_id BIGINT NOT NULL,
    checked_at        TIMESTAMPTZ NOT NULL,
    change_set_id     BIGINT NOT NULL,
    sequence          BIGINT,
    mode              VARCHAR NOT NULL,
    against           VARCHAR,
    discrepancies     BIGINT NOT NULL,
    remaining         BIGINT NOT NULL,  -- after the repair, if there was one
    kinds             MAP(VARCHAR, BIGINT) NOT NULL,
    acknowledged      BIGINT NOT NULL,
    repaired_by       BIGINT[] NOT NULL,
    seconds           DOUBLE NOT NULL,
    run_id            VARCHAR
);

-- Damage to the record that a repair has accounted for. `first` and `last` are change sets,
-- or sequences for the kinds about sequences.
CREATE TABLE acknowledged_discrepancy (
    change_set_id BIGINT NOT NULL,
    kind          VARCHAR NOT NULL,
    feature_key   BIGINT,
    first         BIGINT NOT NULL,
    last          BIGINT NOT NULL,
    detail        VARCHAR NOT NULL
);

CREATE VIEW correction AS
SELECT ['node', 'way', 'relation'][key % 10] AS osm_type, key // 10 AS osm_id,
       ended_by IS NULL AS standing, change_set_id, reason, actor, note, applied_at,
       version AS upstream_version, ended_by, ended_because
FROM internal.correction LEFT JOIN change_set USING (change_set_id);

-- Version 1 of the row hash. NUL cannot occur in OSM text, so it separates values safely.
-- Floats stay out: their last bits may differ between library versions.
CREATE MACRO internal.row_hash(f, wkb) AS (md5_number(concat_ws(chr(0),
    f.feature_key, coalesce('=' || f.class_key, ''), coalesce('=' || f.subclass, ''),
    coalesce(f.area_key, -1), coalesce(f.osm_type, ''), coalesce(f.osm_id, -1), coalesce(f.osm_version, -1),
    coalesce('=' || f.name, ''), coalesce(f.admin_level, -1), coalesce(md5(wkb), ''),
    array_to_string(map_keys(f.tags), chr(0)), array_to_string(map_values(f.tags), chr(0))
)) >> 64)::UBIGINT;

-- Shows a hand edit of the floats. It compares a stored row with its own record, never with a rebuild.
CREATE MACRO internal.measures_hash(f) AS (md5_number(concat(
    try_cast(f.area_m2 * 1e3 AS BIGINT), ' ', try_cast(f.length_m * 1e3 AS BIGINT), ' ',
    try_cast(f.west * 1e7 AS BIGINT), ' ', try_cast(f.south * 1e7 AS BIGINT), ' ',
    try_cast(f.east * 1e7 AS BIGINT), ' ', try_cast(f.north * 1e7 AS BIGINT), ' ',
    try_cast(f.point_lon * 1e7 AS BIGINT), ' ', try_cast(f.point_lat * 1e7 AS BIGINT)
)) >> 96)::UINTEGER;

-- ---------------------------------------------------------------- history

-- A time for every change set id. One whose row is lost borrows the next one's.
CREATE VIEW internal.clock AS
SELECT issued AS change_set_id, min(applied_at) OVER (ORDER BY issued DESC) AS applied_at
FROM (SELECT unnest(range(1, change_set_id + 1)) AS issued FROM replication_state)
LEFT JOIN change_set ON change_set_id = issued;

CREATE VIEW internal.version AS
SELECT *, NULL::BIGINT AS closed_by, false AS is_deleted, 'kept' AS content FROM fact_feature
UNION ALL
SELECT * FROM internal.superseded;

CREATE VIEW feature_history AS
SELECT version.* EXCLUDE (closed_by, is_deleted, content),
       opened.applied_at AS valid_from, closed.applied_at AS valid_to, closed_by, is_deleted, content
FROM internal.version
LEFT JOIN internal.clock AS opened ON opened.change_set_id = snapshot_key
LEFT JOIN internal.clock AS closed ON closed.change_set_id = closed_by
WHERE content <> 'not_kept';

-- The ranges of change sets whose record a repair found wrong. A lost version shows in its own row.
CREATE VIEW internal.damaged AS
SELECT first, last, detail FROM acknowledged_discrepancy
WHERE kind NOT IN ('missing_sequence', 'sequence_order', 'version_lost');

-- The ranges of change sets at which the table cannot be shown whole.
CREATE VIEW internal.unreadable AS
SELECT snapshot_key AS first, closed_by - 1 AS last,
       CASE content WHEN 'pruned' THEN 'old rows were pruned (history.keep_days)'
                    WHEN 'lost' THEN 'a version was lost to a hand edit'
                    ELSE 'old rows were not kept (history.granularity)' END AS why
FROM internal.superseded WHERE content <> 'kept'
UNION ALL
FROM internal.damaged;

CREATE MACRO internal.features_at(wanted, asked) AS TABLE
WITH chosen AS MATERIALIZED (SELECT wanted::BIGINT AS at_id),
checked AS MATERIALIZED (
    SELECT CASE WHEN at_id IS NULL OR NOT EXISTS (FROM change_set WHERE change_set_id = at_id)
                THEN error(concat('The history has nothing at ', asked,
                                  '. The table change_set lists what it covers.'))
                WHEN why IS NOT NULL
                THEN error(concat('The history cannot answer for ', asked, ': ', why, '. Ask for a later state.'))
                ELSE at_id END AS at_id
    FROM (SELECT at_id, min(why) AS why FROM chosen LEFT JOIN internal.unreadable ON at_id BETWEEN first AND last
          GROUP BY at_id))
SELECT * EXCLUDE (closed_by, is_deleted, content) FROM internal.version
WHERE snapshot_key <= (SELECT at_id FROM checked)
  AND (closed_by IS NULL OR closed_by > (SELECT at_id FROM checked));

-- The last change set at or before a moment, unless a lost one may lie between it and the moment.
CREATE MACRO internal.change_set_at(moment, by_source) AS (
    SELECT arg_max_null(CASE WHEN next_id > change_set_id + 1 AND stamp < moment::TIMESTAMPTZ THEN NULL
                             ELSE change_set_id END, change_set_id)
    FROM (SELECT change_set_id, lead(change_set_id) OVER (ORDER BY change_set_id) AS next_id,
                 CASE WHEN by_source THEN max(source_time) OVER (ORDER BY change_set_id) ELSE applied_at END AS stamp
          FROM change_set)
    WHERE stamp <= moment::TIMESTAMPTZ);

CREATE MACRO features_at_change_set(id) AS TABLE
FROM internal.features_at(id, concat('change set ', id));

CREATE MACRO features_at_sequence(n) AS TABLE
FROM internal.features_at((SELECT max(change_set_id) FROM change_set WHERE sequence = n), concat('sequence ', n));

CREATE MACRO features_as_of(moment) AS TABLE
FROM internal.features_at(internal.change_set_at(moment, false), concat('the time ', moment));

CREATE MACRO features_at_source_time(moment) AS TABLE
FROM internal.features_at(internal.change_set_at(moment, true), concat('the source time ', moment));

-- ---------------------------------------------------------------- products

-- How far each configured product has got. `error` is set while its last refresh failed.
-- `definition` is NULL until the product is first built. The tiles' own file overrules their row.
CREATE TABLE internal.watermark (
    product       VARCHAR NOT NULL,
    change_set_id BIGINT NOT NULL,
    definition    VARCHAR,
    error         VARCHAR
);

-- The configured edges. In `classes`, `columns` and `tags`, NULL means that all are read.
CREATE TABLE derivation_edge (
    upstream   VARCHAR NOT NULL,
    downstream VARCHAR NOT NULL,
    rule       VARCHAR,
    radius_m   DOUBLE,
    keys       VARCHAR[],
    classes    VARCHAR[],
    columns    VARCHAR[],
    tags       VARCHAR[],
    warning    VARCHAR
);

-- A row for each refresh, failed or not, covering `first_change_set_id` to `change_set_id`.
CREATE TABLE refresh_log (
    refresh_id          BIGINT NOT NULL,
    product             VARCHAR NOT NULL,
    first_change_set_id BIGINT NOT NULL,
    change_set_id       BIGINT NOT NULL,
    scope               VARCHAR NOT NULL,
    why                 VARCHAR NOT NULL,
    size                BIGINT NOT NULL,
    unit                VARCHAR NOT NULL,
    seconds             DOUBLE NOT NULL,
    refreshed_at        TIMESTAMPTZ NOT NULL,
    run_id              VARCHAR,
    error               VARCHAR,
    -- The tiles of a partial refresh, as runs down a column, with y counted from the north.
    tiles               STRUCT(z INTEGER, x INTEGER, first_y INTEGER, last_y INTEGER)[]
);

CREATE TABLE feature_neighbours (feature_key BIGINT, neighbours BIGINT[]);

CREATE TABLE area_stats (area_key BIGINT, class_key VARCHAR, features BIGINT, length_m DOUBLE, area_m2 DOUBLE);

CREATE TABLE area_ranking (
    area_key        BIGINT,
    class_key       VARCHAR,
    name            VARCHAR,
    admin_level     INTEGER,
    parent_key      BIGINT,
    features        BIGINT,
    length_m        DOUBLE,
    area_m2         DOUBLE,
    share           DOUBLE,
    rank            BIGINT,
    boundary_broken BOOLEAN
);

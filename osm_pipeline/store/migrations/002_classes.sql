-- New columns go last, so that a program that reads columns by position keeps working.

-- ---------------------------------------------------------------- what built the rows

-- The first writer reclassifies by itself when the release or these limits have changed.
ALTER TABLE internal.store ADD COLUMN mapping_is_built_in BOOLEAN;
ALTER TABLE internal.store ADD COLUMN max_way_nodes BIGINT;
ALTER TABLE internal.store ADD COLUMN max_relation_depth BIGINT;
-- Format 1 had one built-in mapping, with this fingerprint.
ALTER TABLE internal.store ALTER mapping_is_built_in TYPE BOOLEAN USING mapping_fingerprint = '906ddb587dbe5a61';

-- ---------------------------------------------------------------- every class of a feature

-- Changing a column's type fills it in place. An UPDATE would rewrite each row, and undo the load's layout.
ALTER TABLE fact_feature ADD COLUMN classes VARCHAR[];
ALTER TABLE fact_feature ALTER classes TYPE VARCHAR[] USING [class_key];
ALTER TABLE fact_feature ADD COLUMN subclasses VARCHAR[];
ALTER TABLE fact_feature ALTER subclasses TYPE VARCHAR[] USING [subclass];

-- History is seldom read, and a feature's versions are much alike, so its geometry is always compressed.
ALTER TABLE internal.superseded RENAME TO superseded_1;
CREATE TABLE internal.superseded (
    feature_key  BIGINT,
    snapshot_key BIGINT,
    class_key    VARCHAR,
    subclass     VARCHAR,
    area_key     BIGINT,
    osm_type     VARCHAR,
    osm_id       BIGINT,
    osm_version  INTEGER,
    name         VARCHAR,
    geom         GEOMETRY USING COMPRESSION zstd,
    area_m2      DOUBLE,
    length_m     DOUBLE,
    tags         MAP(VARCHAR, VARCHAR),
    admin_level  INTEGER,
    west         DOUBLE,
    south        DOUBLE,
    east         DOUBLE,
    north        DOUBLE,
    point_lon    DOUBLE,
    point_lat    DOUBLE,
    closed_by    BIGINT,
    is_deleted   BOOLEAN,
    content      VARCHAR,
    classes      VARCHAR[],
    subclasses   VARCHAR[]
);
INSERT INTO internal.superseded
SELECT *, CASE WHEN content = 'kept' THEN [class_key] END, CASE WHEN content = 'kept' THEN [subclass] END
FROM internal.superseded_1;
DROP TABLE internal.superseded_1;

-- These stay NULL in the changes that format 1 recorded.
ALTER TABLE feature_change ADD COLUMN old_classes VARCHAR[];
ALTER TABLE feature_change ADD COLUMN new_classes VARCHAR[];
ALTER TABLE feature_change ADD COLUMN old_subclasses VARCHAR[];
ALTER TABLE feature_change ADD COLUMN new_subclasses VARCHAR[];

-- A subclass's first zoom. The key '*' stands for all the others. NULL means `min_zoom` for all.
ALTER TABLE dim_class ADD COLUMN min_zoom_by_subclass MAP(VARCHAR, INTEGER);

CREATE OR REPLACE VIEW internal.version AS
SELECT *, NULL::BIGINT AS closed_by, false AS is_deleted, 'kept' AS content FROM main.fact_feature
UNION ALL BY NAME
SELECT * FROM internal.superseded;

CREATE OR REPLACE VIEW feature_history AS
SELECT version.* EXCLUDE (closed_by, is_deleted, content, classes, subclasses),
       opened.applied_at AS valid_from, closed.applied_at AS valid_to, closed_by, is_deleted, content,
       classes, subclasses
FROM internal.version
LEFT JOIN internal.clock AS opened ON opened.change_set_id = snapshot_key
LEFT JOIN internal.clock AS closed ON closed.change_set_id = closed_by
WHERE content <> 'not_kept';

-- Version 2 of the row hash. For a row of one class it equals version 1, so the recorded hashes still hold.
CREATE OR REPLACE MACRO internal.row_hash(f, wkb) AS (md5_number(concat_ws(chr(0),
    f.feature_key, coalesce('=' || f.class_key, ''), coalesce('=' || f.subclass, ''),
    coalesce(f.area_key, -1), coalesce(f.osm_type, ''), coalesce(f.osm_id, -1), coalesce(f.osm_version, -1),
    coalesce('=' || f.name, ''), coalesce(f.admin_level, -1), coalesce(md5(wkb), ''),
    array_to_string(map_keys(f.tags), chr(0)), array_to_string(map_values(f.tags), chr(0)),
    CASE WHEN f.classes IS DISTINCT FROM [f.class_key] OR f.subclasses IS DISTINCT FROM [f.subclass]
         THEN concat_ws(chr(0), len(f.classes), array_to_string(f.classes, chr(0)), len(f.subclasses),
                        array_to_string(list_transform(f.subclasses, lambda s: coalesce('=' || s, '')), chr(0)))
    END
)) >> 64)::UBIGINT;

-- ---------------------------------------------------------------- what a diff carried in vain

-- These stay NULL in the change sets that format 1 recorded.
ALTER TABLE change_set ADD COLUMN ignored_stale BIGINT;
ALTER TABLE change_set ADD COLUMN ignored_unknown_deletes BIGINT;
ALTER TABLE change_set ADD COLUMN ignored_superseded BIGINT;
ALTER TABLE change_set ADD COLUMN ignored_unchanged BIGINT;

-- Set where the delete is no newer than the data that it applied to. Such a delete was made up for an element
-- that left the region, and upstream has yet to use its version.
ALTER TABLE internal.tombstone ADD COLUMN backdated BOOLEAN;

-- ---------------------------------------------------------------- products

-- What a refresh left out, or made too large.
ALTER TABLE refresh_log ADD COLUMN warning VARCHAR;

-- The keys of the rows that a partial refresh of a table replaced, as JSON; see refreshed_groups.py.
CREATE TABLE internal.refreshed_groups (refresh_id BIGINT NOT NULL, groups VARCHAR NOT NULL);

-- Format 1 let a product read a table without an edge from it. Those products are rebuilt whole, not refused.
ALTER TABLE internal.watermark ADD COLUMN may_lack_edges BOOLEAN;
ALTER TABLE internal.watermark ALTER may_lack_edges TYPE BOOLEAN USING definition IS NOT NULL;

-- ---------------------------------------------------------------- a store that went back

-- `status` reports a row until a reconciliation has acknowledged it.
CREATE TABLE internal.rollback (noticed_at TIMESTAMPTZ NOT NULL, detail VARCHAR NOT NULL, acknowledged BOOLEAN NOT NULL);

-- ---------------------------------------------------------------- look-ups through the index

-- The index beside the store derives these from the elements.
DROP TABLE internal.way_by_node_block;
DROP TABLE internal.relation_by_member;
DROP TABLE internal.relation_by_relation;

-- A tagged node's location is in its block too.
ALTER TABLE internal.element DROP COLUMN x;
ALTER TABLE internal.element DROP COLUMN y;

-- Every element that was written since the last compaction. A key's last row hides the packed tables' row.
CREATE TABLE internal.recent_element (
    change_set_id BIGINT NOT NULL,
    key           BIGINT NOT NULL,
    version       INTEGER NOT NULL,
    visible       BOOLEAN NOT NULL,
    tags          MAP(VARCHAR, VARCHAR),
    x             INTEGER,
    y             INTEGER,
    refs          BIGINT[],
    roles         VARCHAR[]
);
ALTER TABLE internal.store ADD COLUMN compacted_through BIGINT;
UPDATE internal.store SET compacted_through = (SELECT change_set_id FROM replication_state);

-- What a compaction keeps of each key's last row, for `export osc`. Format 1 kept no such record.
CREATE TABLE internal.element_write (change_set_id BIGINT NOT NULL, key BIGINT NOT NULL, version INTEGER NOT NULL);
ALTER TABLE internal.store ADD COLUMN element_writes_after BIGINT;
UPDATE internal.store SET element_writes_after = compacted_through;

-- The version that an element had before it went back to a lower one. Other tools would ignore the lower one.
CREATE TABLE internal.former_version (key BIGINT NOT NULL, version INTEGER NOT NULL);

ALTER TABLE internal.tombstone ADD COLUMN change_set_id BIGINT DEFAULT 0;

-- What the guards compare a diff with. It is filled only while a guard on a class is set.
CREATE TABLE internal.class_total (class VARCHAR NOT NULL, features BIGINT NOT NULL, change_set_id BIGINT NOT NULL);

-- Ways, relations, tagged nodes and unlocated nodes, as they stand.
CREATE VIEW internal.current_element AS
SELECT kind, key, version, tags, internal.refs(ref_blocks, ref_places) AS refs, roles
FROM internal.element ANTI JOIN internal.recent_element USING (key)
UNION ALL
SELECT (key % 10)::TINYINT, key, version, tags, refs, roles
FROM internal.recent_element
WHERE rowid IN (SELECT max(rowid) FROM internal.recent_element GROUP BY key)
  AND visible AND (x IS NULL OR cardinality(tags) > 0);

CREATE OR REPLACE VIEW way_node AS
SELECT key // 10 AS way_id, generate_subscripts(refs, 1) AS position, unnest(refs) AS node_id
FROM internal.current_element WHERE kind = 2;

CREATE OR REPLACE VIEW osm_relation AS
SELECT key // 10 AS relation_id, nullif(version, 0) AS version, tags
FROM internal.current_element WHERE kind = 3;

CREATE OR REPLACE VIEW relation_member AS
SELECT relation_id, position, ['node', 'way', 'relation'][member % 10] AS member_type,
       member // 10 AS member_id, role
FROM (SELECT key // 10 AS relation_id, generate_subscripts(refs, 1) AS position,
             unnest(refs) AS member, unnest(roles) AS role
      FROM internal.current_element WHERE kind = 3);

-- ---------------------------------------------------------------- a region of a larger extract

-- A row for each load that set, kept or removed a region. `source` is NULL where one was removed.
CREATE TABLE internal.region (change_set_id BIGINT NOT NULL, source VARCHAR, buffer_km DOUBLE, geom GEOMETRY);

-- The region in force, if there is one, with its zones as WKB; see zones.py.
CREATE TABLE internal.region_zones (
    source          VARCHAR NOT NULL,
    buffer_km       DOUBLE NOT NULL,
    outline         BLOB NOT NULL,
    near            BLOB NOT NULL,
    buffer          BLOB NOT NULL,
    areas           BLOB NOT NULL,
    holds_all_areas BOOLEAN NOT NULL
);

-- See unknowns.py.
CREATE TABLE internal.region_unknown (key BIGINT NOT NULL, kind VARCHAR NOT NULL);

CREATE TABLE internal.outside_area (
    feature_key BIGINT NOT NULL,
    name        VARCHAR,
    admin_level INTEGER NOT NULL,
    area_m2     DOUBLE,
    west        DOUBLE,
    south       DOUBLE,
    east        DOUBLE,
    north       DOUBLE,
    geom        GEOMETRY
);

-- A user's product may have one of these names already, and keeps it. So the pipeline never reads these views.
CREATE VIEW IF NOT EXISTS region AS SELECT * FROM internal.region;
CREATE VIEW IF NOT EXISTS outside_area AS
SELECT feature_key AS area_key, name, admin_level, geom, area_m2 FROM internal.outside_area;

-- The box round the extract, and its highest id of each type; see extract_extent.py. Format 1 did not keep the box.
ALTER TABLE internal.store ADD COLUMN extent DOUBLE[];
ALTER TABLE internal.store ADD COLUMN highest_ids BIGINT[];
UPDATE internal.store SET highest_ids = [
    (SELECT coalesce(max(block) * 64 + 63, 0) FROM internal.node_block),
    (SELECT coalesce(max(key) // 10, 0) FROM internal.element WHERE kind = 2),
    (SELECT coalesce(max(key) // 10, 0) FROM internal.element WHERE kind = 3)];

-- Both stay NULL in the change sets that format 1 recorded.
ALTER TABLE change_set ADD COLUMN ignored_outside BIGINT;
ALTER TABLE change_set ADD COLUMN stray_elements BIGINT;

-- ---------------------------------------------------------------- under any alias

-- A view in `internal` finds the tables of `main` only by their schema, unless the store is in USE.
CREATE OR REPLACE VIEW internal.clock AS
SELECT issued AS change_set_id, min(applied_at) OVER (ORDER BY issued DESC) AS applied_at
FROM (SELECT unnest(range(1, change_set_id + 1)) AS issued FROM main.replication_state)
LEFT JOIN main.change_set ON change_set_id = issued;

CREATE OR REPLACE VIEW internal.damaged AS
SELECT first, last, detail FROM main.acknowledged_discrepancy
WHERE kind NOT IN ('missing_sequence', 'sequence_order', 'version_lost');

-- The macros over history are in history_macros.py, and read the next two views.
DROP MACRO TABLE internal.features_at;

-- Every change set id, recorded or lost. `source_time` is a running maximum.
CREATE VIEW internal.timeline AS
SELECT change_set_id, sequence, clock.applied_at, reason IS NOT NULL AS is_recorded,
       coalesce(lead(reason IS NULL) OVER by_id, false) AS is_before_a_gap,
       max(source_time) OVER by_id AS source_time
FROM internal.clock LEFT JOIN main.change_set USING (change_set_id)
WINDOW by_id AS (ORDER BY change_set_id);

-- What each change added to the count of each of its classes, or took from it.
CREATE VIEW internal.count_change AS
SELECT change_set_id, area_key, class_key, sign * (class_key = first_class)::INTEGER AS features, sign AS all_features
FROM (SELECT change_set_id, 1 AS sign, new_area_key AS area_key, new_class_key AS first_class,
             unnest(coalesce(new_classes, [new_class_key])) AS class_key
      FROM main.feature_change WHERE action <> 'deleted'
      UNION ALL
      SELECT change_set_id, -1, old_area_key, old_class_key, unnest(coalesce(old_classes, [old_class_key]))
      FROM main.feature_change WHERE action IN ('modified', 'deleted'));

-- ---------------------------------------------------------------- areas within areas

-- An area's parent has a lower level, so the recursion ends. A user's product may have this name too.
CREATE VIEW IF NOT EXISTS area_ancestor AS
WITH RECURSIVE
area AS MATERIALIZED (SELECT area_key, parent_key FROM dim_area),
chain (area_key, ancestor_key, depth) AS (
    SELECT area_key, area_key, 0 FROM area
    UNION ALL
    SELECT chain.area_key, parent_key, depth + 1 FROM chain JOIN area ON area.area_key = ancestor_key
    WHERE parent_key IS NOT NULL AND depth < 100)
SELECT * FROM chain;

-- ---------------------------------------------------------------- every edit, and its reason

-- Each element version that a diff carried. `is_applied` is false for a stale or repeated one. The `before`
-- columns hold what the edit replaced, for `revert`. `before_visible` is NULL where that is not kept, and
-- `before_version` where it was a correction.
CREATE TABLE internal.element_edit (
    change_set_id  BIGINT NOT NULL,
    key            BIGINT NOT NULL,
    version        INTEGER NOT NULL,
    action         VARCHAR NOT NULL,
    osm_changeset  BIGINT,
    mapper         VARCHAR,
    edited_at      TIMESTAMPTZ,
    is_applied     BOOLEAN NOT NULL,
    before_version INTEGER,
    before_visible BOOLEAN,
    before_tags    MAP(VARCHAR, VARCHAR),
    before_x       INTEGER,
    before_y       INTEGER,
    before_refs    BIGINT[],
    before_roles   VARCHAR[]
);
CREATE VIEW IF NOT EXISTS element_edit AS
SELECT change_set_id, ['node', 'way', 'relation'][key % 10] AS osm_type, key // 10 AS osm_id,
       nullif(version, 0) AS osm_version, action, osm_changeset, mapper, edited_at, is_applied
FROM internal.element_edit;

-- The first change set whose edits are on record. Format 1 kept none, and pruning removes the oldest.
ALTER TABLE internal.store ADD COLUMN edits_from BIGINT;
UPDATE internal.store SET edits_from = (SELECT change_set_id + 1 FROM replication_state);

CREATE TABLE internal.osm_changeset (
    osm_changeset BIGINT NOT NULL,
    mapper        VARCHAR,
    comment       VARCHAR,
    hashtags      VARCHAR[],
    editor        VARCHAR,
    created_at    TIMESTAMPTZ,
    closed_at     TIMESTAMPTZ,
    tags          MAP(VARCHAR, VARCHAR)
);
CREATE VIEW IF NOT EXISTS osm_changeset AS SELECT * FROM internal.osm_changeset;
-- That table changes without a change set, so this count tells when readers need a new copy.
ALTER TABLE internal.store ADD COLUMN osm_changeset_writes BIGINT DEFAULT 0;

-- Keyed hashes of the names that `forget` has removed, so that later diffs do not bring them back.
CREATE TABLE internal.forgotten_mapper (digest VARCHAR NOT NULL);

-- A redacted version stays in the past states, without its contents. Otherwise none of them could be read.
CREATE OR REPLACE VIEW internal.unreadable AS
SELECT snapshot_key AS first, closed_by - 1 AS last,
       CASE content WHEN 'pruned' THEN 'old rows were pruned (history.keep_days)'
                    WHEN 'lost' THEN 'a version was lost to a hand edit'
                    ELSE 'old rows were not kept (history.granularity)' END AS why
FROM internal.superseded WHERE content NOT IN ('kept', 'redacted')
UNION ALL
FROM internal.damaged;

INSERT INTO dim_reason VALUES
    ('history',             'One step through a full-history file'),
    ('quarantine_accepted', 'A steward let quarantined edits through'),
    ('quarantine_rejected', 'A steward kept the last good state of quarantined features, as a correction'),
    ('redaction',           'The contents of some versions, or a mapper''s name, were removed from history');

-- ---------------------------------------------------------------- quarantine

-- What the guards with the action `quarantine` or `alert` said.
ALTER TABLE change_set ADD COLUMN guard_findings VARCHAR[];

-- A quarantined element is held as a corrected one is: the tables keep its last good state, and upstream's lies here.
ALTER TABLE internal.correction ADD COLUMN is_quarantine BOOLEAN DEFAULT false;
CREATE OR REPLACE VIEW correction AS
SELECT ['node', 'way', 'relation'][key % 10] AS osm_type, key // 10 AS osm_id,
       ended_by IS NULL AS standing, change_set_id, reason, actor, note, applied_at,
       version AS upstream_version, ended_by, ended_because
FROM internal.correction LEFT JOIN change_set USING (change_set_id)
WHERE NOT is_quarantine;

-- The local content that a later correction replaced, so that withdrawing the later one can put it back.
-- `made_by` is NULL for the last good state of an element in quarantine.
CREATE TABLE internal.replaced_correction (
    replaced_by BIGINT NOT NULL,
    made_by     BIGINT,
    key         BIGINT NOT NULL,
    visible     BOOLEAN NOT NULL,
    tags        MAP(VARCHAR, VARCHAR),
    x           INTEGER,
    y           INTEGER,
    refs        BIGINT[],
    roles       VARCHAR[]
);

CREATE TABLE internal.quarantine_case (
    case_id       BIGINT NOT NULL,
    feature_key   BIGINT NOT NULL,
    guard         VARCHAR NOT NULL,
    change_set_id BIGINT NOT NULL,
    closed_by     BIGINT,
    status        VARCHAR NOT NULL
);
-- For each open case, its feature and all the parts of its last good state.
CREATE TABLE internal.quarantine_element (case_id BIGINT NOT NULL, key BIGINT NOT NULL);

CREATE VIEW IF NOT EXISTS quarantine_case AS
SELECT case_id, status, feature_key, ['node', 'way', 'relation'][feature_key % 10] AS osm_type,
       feature_key // 10 AS osm_id, guard, own.change_set_id, opened.sequence, opened.applied_at AS opened_at,
       closed_by, closed.applied_at AS closed_at, closed.actor, closed.note
FROM internal.quarantine_case AS own
LEFT JOIN change_set AS opened USING (change_set_id)
LEFT JOIN change_set AS closed ON closed.change_set_id = closed_by;

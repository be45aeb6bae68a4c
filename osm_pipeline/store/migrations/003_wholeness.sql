-- New columns go last, so that a program that reads columns by position keeps working.

-- ---------------------------------------------------------------- corrections that keep features whole

-- Set where the element should be absent, and the tables hold it without tags because a shape needs it.
ALTER TABLE internal.correction ADD COLUMN is_stand_in BOOLEAN DEFAULT false;
CREATE OR REPLACE VIEW correction AS
SELECT ['node', 'way', 'relation'][key % 10] AS osm_type, key // 10 AS osm_id,
       ended_by IS NULL AS standing, change_set_id, reason, actor, note, applied_at,
       version AS upstream_version, ended_by, ended_because, is_stand_in
FROM internal.correction LEFT JOIN change_set USING (change_set_id)
WHERE NOT is_quarantine;

-- The features that are less whole than upstream's because a steward asked for just that.
CREATE TABLE internal.asked_break (feature_key BIGINT NOT NULL);

-- What a case guarded when a steward rejected or corrected it, so that a withdrawal can open it again.
CREATE TABLE internal.decided_element (case_id BIGINT NOT NULL, key BIGINT NOT NULL);

-- ---------------------------------------------------------------- areas that do not nest

-- See area_exceptions.py. The next refresh fills it, and corrects the ranking.
CREATE TABLE internal.area_exception (
    feature_key BIGINT NOT NULL,
    area_key    BIGINT,
    sign        TINYINT NOT NULL,
    class_key   VARCHAR,
    length_m    DOUBLE,
    area_m2     DOUBLE
);
UPDATE internal.watermark SET definition = 'stale' WHERE product = 'area_ranking' AND definition IS NOT NULL;

-- It fails unless the ranking is current, since its rows could be wrong.
CREATE VIEW covering_area AS
WITH RECURSIVE
area AS MATERIALIZED (SELECT area_key, parent_key, name, admin_level FROM dim_area),
within (inner_key, outer_key) AS (
    SELECT area_key, area_key FROM area
    UNION
    SELECT inner_key, parent_key FROM within JOIN area ON area_key = outer_key),
pair AS (
    SELECT feature_key, area_key
    FROM (SELECT feature_key, outer_key AS area_key FROM fact_feature JOIN within ON inner_key = area_key)
    ANTI JOIN internal.area_exception USING (feature_key, area_key)
    UNION ALL
    SELECT feature_key, area_key FROM internal.area_exception WHERE sign = 1)
SELECT feature_key, area_key, name, admin_level FROM pair JOIN area USING (area_key)
WHERE CASE WHEN EXISTS (FROM internal.watermark JOIN replication_state USING (change_set_id)
                        WHERE product = 'area_ranking' AND definition <> 'stale') THEN true
           ELSE error('covering_area needs the product area_ranking, which lags or is switched off. ' ||
                      'Switch it on under [statistics] if need be, and run `osm-pipeline refresh`.') END;

-- ---------------------------------------------------------------- the outgoing folder

-- The version that the write has in the folder's diffs; see in_file_order.py.
ALTER TABLE internal.element_write ADD COLUMN outgoing_version INTEGER;

-- ---------------------------------------------------------------- a clock that was wrong

-- A time for every change set id, which never goes back. One whose row is lost, or whose time is wrong, borrows
-- the next one's. A time in the future is wrong. Where the clock stepped back, the side with fewer change sets is.
CREATE OR REPLACE VIEW internal.clock AS
SELECT issued AS change_set_id,
       coalesce(min(applied_at) OVER (ORDER BY issued DESC),
                greatest(max(applied_at) OVER () + INTERVAL 1 MICROSECOND, now() - INTERVAL 1 MINUTE)) AS applied_at
FROM (SELECT unnest(range(1, change_set_id + 1)) AS issued FROM main.replication_state)
LEFT JOIN (
    SELECT change_set_id,
           CASE WHEN places_ahead >= 0
                  OR -places_ahead < arg_max(places_ahead, applied_at) OVER (ORDER BY change_set_id)
                THEN applied_at END AS applied_at
    FROM (SELECT change_set_id, applied_at,
                 row_number() OVER (ORDER BY applied_at, change_set_id)
                     - row_number() OVER (ORDER BY change_set_id) AS places_ahead
          FROM main.change_set WHERE applied_at <= now())
) ON change_set_id = issued;

-- ---------------------------------------------------------------- removals

-- What `redact` and `forget` have removed from these tables; see removal_list.py. `is_purged` is set once the
-- file has been written anew. The first writer repeats the removals of format 2, and then lists them here.
CREATE TABLE internal.removal (
    kind      VARCHAR NOT NULL,
    subject   VARCHAR NOT NULL,
    number    INTEGER NOT NULL,
    salt      VARCHAR NOT NULL,
    is_purged BOOLEAN NOT NULL
);

-- ---------------------------------------------------------------- hashtags

-- As iD reads them: a hashtag ends at white space, or at any punctuation but - _ + &.
CREATE MACRO internal.hashtags_in(text) AS regexp_extract_all(
    text, '[#＃]([^\s\v\pZ\x{FEFF}\x{2000}-\x{206F}\x{2E00}-\x{2E7F}!-%''-*,./:-@[-^`{-~]+)', 1);

-- DuckDB's `lower` lacks Unicode's two special cases, which iD and Python have.
CREATE MACRO internal.lower_case(text) AS
    lower(regexp_replace(replace(text, 'İ', 'i' || chr(775)), '(\pL)Σ(\PL|$)', '\1ς\2', 'g'));

CREATE MACRO internal.without_repeats(items) AS
    list_filter(items, lambda item, place: list_position(items, item) = place);

-- Those of an OSM changeset: from its tag `hashtags`, and from its comment without the addresses in that.
CREATE MACRO internal.hashtags(tags) AS internal.without_repeats([
    '#' || internal.lower_case(found)
    FOR found IN [
        internal.hashtags_in('#' || ltrim(listed, '＃'))[1]
        FOR listed IN regexp_split_to_array(coalesce(tags['hashtags'], ''), '[,;\s\v\pZ\x{FEFF}]+')
    ] || internal.hashtags_in(regexp_replace(coalesce(tags['comment'], ''), 'http[^\s\v\pZ\x{FEFF}]*', '', 'g'))
    IF found NOT NULL]);

-- A list from which `forget` took a name stays, since the comment may spell that name in another case.
UPDATE internal.osm_changeset SET hashtags = internal.hashtags(tags) WHERE '[forgotten]' NOT IN hashtags::VARCHAR;
UPDATE internal.store SET osm_changeset_writes = osm_changeset_writes + 1 WHERE EXISTS (FROM internal.osm_changeset);

-- ---------------------------------------------------------------- edges

-- No product may lack an edge any more.
ALTER TABLE internal.watermark DROP COLUMN may_lack_edges;

ALTER TABLE derivation_edge ADD COLUMN origin VARCHAR DEFAULT 'declared';
ALTER TABLE derivation_edge ADD COLUMN reason VARCHAR;
ALTER TABLE derivation_edge ADD COLUMN trust BOOLEAN DEFAULT false;
ALTER TABLE derivation_edge ADD COLUMN layer VARCHAR;

-- What a Python product has read through its connection since its source last changed; see observed.py.
CREATE TABLE internal.product_read (
    product  VARCHAR NOT NULL,
    recipe   VARCHAR NOT NULL,
    upstream VARCHAR NOT NULL,
    classes  VARCHAR[],
    columns  VARCHAR[],
    tags     VARCHAR[]
);

-- Each comparison of a product with its full rebuild that the pipeline has made by itself.
CREATE TABLE product_audit (
    product       VARCHAR NOT NULL,
    change_set_id BIGINT NOT NULL,
    refresh_id    BIGINT NOT NULL,  -- the newest in refresh_log at that time
    audited_at    TIMESTAMPTZ NOT NULL,
    seconds       DOUBLE NOT NULL,
    differences   BIGINT NOT NULL,
    detail        VARCHAR,
    definition    VARCHAR NOT NULL
);

-- See member_changes.py. The lists are NULL where the element is absent, or where they did not change.
CREATE TABLE internal.member_change (
    change_set_id BIGINT NOT NULL,
    key           BIGINT NOT NULL,
    came_or_went  BOOLEAN NOT NULL,
    is_retagged   BOOLEAN NOT NULL,
    old_refs      BIGINT[],
    old_roles     VARCHAR[],
    new_refs      BIGINT[],
    new_roles     VARCHAR[]
);
ALTER TABLE internal.store ADD COLUMN member_changes_from BIGINT;

-- ---------------------------------------------------------------- inputs

INSERT INTO dim_reason VALUES ('input', 'A file of your own was added, has changed, or was removed');

-- Each state of an input. `rows` is NULL once it has been removed from the settings.
CREATE TABLE input_version (
    change_set_id BIGINT NOT NULL,
    input         VARCHAR NOT NULL,
    sha256        VARCHAR,
    settings      VARCHAR,
    attribution   VARCHAR,
    rows          BIGINT,
    is_by_row     BOOLEAN NOT NULL  -- whether input_change has the old and new contents
);

-- For an input with a key. The rows are JSON, without their shapes.
CREATE TABLE input_change (
    change_set_id BIGINT NOT NULL,
    input         VARCHAR NOT NULL,
    key           VARCHAR NOT NULL,
    action        VARCHAR NOT NULL,
    old_row       VARCHAR,
    new_row       VARCHAR,
    old_geom      GEOMETRY,
    new_geom      GEOMETRY
);

-- ---------------------------------------------------------------- the sea

-- West, south, east and north, if the extract's header gave them.
ALTER TABLE internal.store ADD COLUMN stated_box DOUBLE[];

-- What sea_polygon was made from; see products/sea/cell_table.py.
CREATE TABLE internal.sea_cell (
    cell      BIGINT NOT NULL,
    keys      BIGINT[] NOT NULL,
    open_keys BIGINT[] NOT NULL,
    shares    DOUBLE[],
    support   BIGINT NOT NULL,
    is_sea    BOOLEAN NOT NULL,
    in_doubt  BOOLEAN NOT NULL,
    faults    STRUCT(problem VARCHAR, feature_key BIGINT, lon DOUBLE, lat DOUBLE)[] NOT NULL
);
CREATE VIEW coastline_problem AS SELECT unnest(faults, recursive := true) FROM internal.sea_cell;

-- ---------------------------------------------------------------- watches

-- The changes that a watch with the action `alert` has let through.
CREATE TABLE internal.watched_change (
    change_set_id BIGINT NOT NULL,
    feature_key   BIGINT NOT NULL,
    guard         VARCHAR NOT NULL
);

-- ---------------------------------------------------------------- products with history

INSERT INTO dim_reason VALUES ('dismissal', 'A steward dismissed findings, or took that back');

-- Each stay of a row in a product; see product_rows.py. It came in one of the change sets `came_from` to
-- `came_in`. `came_from` is NULL if a new definition brought it, and the same holds for its going.
CREATE TABLE internal.product_row (
    row_id       BIGINT NOT NULL,
    product      VARCHAR NOT NULL,
    is_finding   BOOLEAN NOT NULL,
    identity     UUID,  -- a hash of its key, and `digest` one of all of it, until it goes
    digest       UUID,
    feature_key  BIGINT,
    content      VARCHAR,
    geom         GEOMETRY,
    is_borrowed  BOOLEAN,  -- whether `geom` is its feature's
    area_key     BIGINT,
    lon          DOUBLE,
    lat          DOUBLE,
    came_from    BIGINT,
    came_in      BIGINT NOT NULL,
    went_from    BIGINT,
    went_in      BIGINT,
    dismissed_in BIGINT,
    is_at_edge   BOOLEAN NOT NULL,  -- a check's row that is no finding, since the data may end there
    is_unknown   BOOLEAN NOT NULL,  -- a finding that may have been mended where the store cannot see
    is_kept_open BOOLEAN NOT NULL,  -- a finding that the check's `keep_open` gives, and not its query
    split_from   BIGINT,  -- the finding whose beginning, causes and dismissal it was given
    merged_into  BIGINT   -- the finding in which its fault went on
);

-- How far the history of a product had got when its watermark was lost, to a removal or by being switched off.
CREATE TABLE internal.history_pause (product VARCHAR NOT NULL, change_set_id BIGINT NOT NULL, definition VARCHAR NOT NULL);

CREATE TABLE product_history_cause (
    row_id        BIGINT NOT NULL,
    event         VARCHAR NOT NULL,
    rank          INTEGER NOT NULL,
    change_set_id BIGINT NOT NULL,
    feature_key   BIGINT NOT NULL,
    cause_type    VARCHAR NOT NULL,
    cause_id      BIGINT NOT NULL,
    effect        VARCHAR NOT NULL,
    osm_changeset BIGINT,
    mapper        VARCHAR,
    edited_at     TIMESTAMPTZ
);

CREATE VIEW product_history AS
SELECT row_id, product, feature_key, content, geom, came_from, came_in, went_from, went_in
FROM internal.product_row SEMI JOIN internal.watermark USING (product) WHERE NOT is_at_edge;

-- The findings, and the rows of checks that do not count as such.
CREATE VIEW quality_row AS
WITH dated AS (SELECT change_set_id, coalesce(source_time, applied_at) AS time FROM change_set),
present AS (SELECT coalesce(arg_max(source_time, change_set_id), max(applied_at)) FROM change_set),
likeliest AS (FROM product_history_cause WHERE rank = 1)
SELECT own.row_id AS finding_id, product AS kind,
       CASE WHEN is_at_edge THEN 'at_edge'
            WHEN merged_into NOT NULL THEN 'merged'
            WHEN went_in NOT NULL THEN 'mended'
            WHEN dismissed_in NOT NULL THEN 'dismissed'
            WHEN is_unknown THEN 'unknown'
            WHEN came_from NOT NULL AND found.time > (FROM present) - INTERVAL 168 HOUR THEN 'new'
            ELSE 'open' END AS status,
       own.feature_key, json_extract_string(content, '$.detail') AS detail, geom, lon, lat, area_key,
       came_from AS found_from, came_in AS found_in, found.time AS found_at,
       came.osm_changeset, came.mapper,
       CASE WHEN merged_into IS NULL THEN went_from END AS mended_from,
       CASE WHEN merged_into IS NULL THEN went_in END AS mended_in,
       mended.time AS mended_at,
       went.osm_changeset AS mending_osm_changeset, went.mapper AS mending_mapper, dismissed_in,
       split_from, merged_into
FROM internal.product_row AS own
SEMI JOIN internal.watermark USING (product)
LEFT JOIN dated AS found ON found.change_set_id = came_in
LEFT JOIN dated AS mended ON mended.change_set_id = went_in AND merged_into IS NULL
LEFT JOIN likeliest AS came ON came.row_id = own.row_id AND came.event = 'came'
LEFT JOIN likeliest AS went ON went.row_id = own.row_id AND went.event = 'went'
WHERE is_finding AND (went_in IS NULL OR went_from NOT NULL AND NOT is_at_edge);

CREATE VIEW quality_finding AS
SELECT * EXCLUDE (merged_into) FROM quality_row WHERE status NOT IN ('at_edge', 'merged');

-- Where the store lacks nothing, as it was worked out after that load; see known_area.py.
CREATE TABLE internal.known_area (loaded_in BIGINT NOT NULL, outline BLOB NOT NULL);

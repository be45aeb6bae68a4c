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

ALTER TABLE internal.superseded ADD COLUMN classes VARCHAR[];
ALTER TABLE internal.superseded ALTER classes TYPE VARCHAR[] USING CASE WHEN content = 'kept' THEN [class_key] END;
ALTER TABLE internal.superseded ADD COLUMN subclasses VARCHAR[];
ALTER TABLE internal.superseded ALTER subclasses TYPE VARCHAR[] USING CASE WHEN content = 'kept' THEN [subclass] END;

-- These stay NULL in the changes that format 1 recorded.
ALTER TABLE feature_change ADD COLUMN old_classes VARCHAR[];
ALTER TABLE feature_change ADD COLUMN new_classes VARCHAR[];
ALTER TABLE feature_change ADD COLUMN old_subclasses VARCHAR[];
ALTER TABLE feature_change ADD COLUMN new_subclasses VARCHAR[];

-- A subclass's first zoom. The key '*' stands for all the others. NULL means `min_zoom` for all.
ALTER TABLE dim_class ADD COLUMN min_zoom_by_subclass MAP(VARCHAR, INTEGER);

CREATE OR REPLACE VIEW internal.version AS
SELECT *, NULL::BIGINT AS closed_by, false AS is_deleted, 'kept' AS content FROM fact_feature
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

-- Format 1 let a product read a table without an edge from it. Those products are rebuilt whole, not refused.
ALTER TABLE internal.watermark ADD COLUMN may_lack_edges BOOLEAN;
ALTER TABLE internal.watermark ALTER may_lack_edges TYPE BOOLEAN USING definition IS NOT NULL;

-- ---------------------------------------------------------------- a store that went back

-- `status` reports a row until a reconciliation has acknowledged it.
CREATE TABLE internal.rollback (noticed_at TIMESTAMPTZ NOT NULL, detail VARCHAR NOT NULL, acknowledged BOOLEAN NOT NULL);

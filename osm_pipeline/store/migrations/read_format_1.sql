-- Lets a reader use a published copy of format 1, until the first writer replaces it.

CREATE TEMP VIEW dim_class AS
SELECT *, NULL::MAP(VARCHAR, INTEGER) AS min_zoom_by_subclass FROM osm.main.dim_class;

CREATE TEMP VIEW feature_change AS
SELECT *, NULL::VARCHAR[] AS old_classes, NULL::VARCHAR[] AS new_classes,
       NULL::VARCHAR[] AS old_subclasses, NULL::VARCHAR[] AS new_subclasses
FROM osm.main.feature_change;

CREATE TEMP VIEW change_set AS
SELECT *, NULL::BIGINT AS ignored_stale, NULL::BIGINT AS ignored_unknown_deletes,
       NULL::BIGINT AS ignored_superseded, NULL::BIGINT AS ignored_unchanged,
       NULL::BIGINT AS ignored_outside, NULL::BIGINT AS stray_elements, NULL::VARCHAR[] AS guard_findings
FROM osm.main.change_set;

CREATE TEMP VIEW refresh_log AS
SELECT *, NULL::VARCHAR AS warning FROM osm.main.refresh_log;

-- `format_version.internal_table` gives these in place of the tables that format 1 lacks.
CREATE TEMP TABLE _element_edit (
    change_set_id BIGINT, key BIGINT, version INTEGER, action VARCHAR, osm_changeset BIGINT, mapper VARCHAR,
    edited_at TIMESTAMPTZ, is_applied BOOLEAN);
CREATE TEMP TABLE _osm_changeset (osm_changeset BIGINT, comment VARCHAR, hashtags VARCHAR[], editor VARCHAR);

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

-- New columns go last, so that a program that reads columns by position keeps working.

-- ---------------------------------------------------------------- corrections that keep features whole

-- Set where the element should be absent, and the tables hold it without tags because a shape needs it.
ALTER TABLE internal.correction ADD COLUMN is_stand_in BOOLEAN DEFAULT false;

-- The features that are less whole than upstream's because a steward asked for just that.
CREATE TABLE internal.asked_break (feature_key BIGINT NOT NULL);

-- What a case guarded when a steward rejected or corrected it, so that a withdrawal can open it again.
CREATE TABLE internal.decided_element (case_id BIGINT NOT NULL, key BIGINT NOT NULL);

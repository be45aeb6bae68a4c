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

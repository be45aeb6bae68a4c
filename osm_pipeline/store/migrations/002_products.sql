-- How far each configured product has got. `error` is set while its last refresh failed.
CREATE TABLE internal.watermark (
    product       VARCHAR NOT NULL,
    change_set_id BIGINT NOT NULL,
    definition    VARCHAR,
    error         VARCHAR
);

CREATE TABLE refresh_log (
    product       VARCHAR NOT NULL,
    change_set_id BIGINT NOT NULL
);

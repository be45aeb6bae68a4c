"""The table macros over history. They name their own store, so no migration's text can hold them.

DuckDB looks up a view's tables in the view's database, but a macro's in the caller's. And a macro cannot ask
under which alias its database is attached. So each asks DuckDB to plan a query of a view whose name only this
store has, and reads the alias from the "Did you mean" in the answer. Without one, it looks where the caller
does.
"""

from osm_pipeline.store.database import Database

_ALIASES = r"""
    regexp_extract_all(json_serialize_plan('FROM {marker}') ->> 'error_message',
                       '(?:mean "| or )(.*?)\.?internal\.{marker}', 1)
"""
_TABLE = """query_table(list_transform([{aliases}], lambda found:
    CASE WHEN coalesce(len(found), 0) = 0 OR list_contains(found, '') THEN ''
         WHEN len(found) = 1 THEN '"' || replace(found[1], '"', '""') || '".'
         ELSE error('Several copies of this store are attached. Choose one with USE.') END
    )[1] || 'internal.{name}')
"""

_FEATURES_AT = """
    WITH _chosen AS MATERIALIZED (SELECT ({wanted})::BIGINT AS _id),
    _checked AS MATERIALIZED (
        SELECT CASE WHEN NOT EXISTS (FROM {timeline} AS t WHERE t.change_set_id = _id AND t.is_recorded)
                    THEN error(concat('The history has nothing at ', {asked},
                                      '. The table change_set lists what it covers.'))
                    WHEN why IS NOT NULL
                    THEN error(concat('The history cannot answer for ', {asked}, ': ', why,
                                      '. Ask for a later state.'))
                    ELSE _id END AS _id
        FROM (SELECT _id, min(why) AS why FROM _chosen LEFT JOIN {unreadable} ON _id BETWEEN first AND last
              GROUP BY _id))
    SELECT * EXCLUDE (closed_by, is_deleted, content) FROM {version}
    WHERE snapshot_key <= (SELECT _id FROM _checked)
      AND (closed_by IS NULL OR closed_by > (SELECT _id FROM _checked))
"""
# The last change set at or before a moment, unless a lost one may lie between it and the moment.
_AT_MOMENT = """
    SELECT arg_max_null(CASE WHEN is_before_a_gap AND {stamp} < moment::TIMESTAMPTZ THEN NULL
                             ELSE change_set_id END, change_set_id)
    FROM {{timeline}} WHERE is_recorded AND {stamp} <= moment::TIMESTAMPTZ
"""
_POINTS = {
    "features_at_change_set(id)": ("id", "concat('change set ', id)"),
    "features_at_sequence(n)": (
        "SELECT max(change_set_id) FROM {timeline} WHERE sequence = n",
        "concat('sequence ', n)",
    ),
    "features_as_of(moment)": (_AT_MOMENT.format(stamp="applied_at"), "concat('the time ', moment)"),
    "features_at_source_time(moment)": (
        _AT_MOMENT.format(stamp="source_time"),
        "concat('the source time ', moment)",
    ),
}

_COUNTS = """feature_counts(unit) AS TABLE
    WITH _period AS (
        SELECT change_set_id, date_trunc(unit, timezone('UTC', coalesce(
                   source_time, min(source_time) OVER (), applied_at))) AS period
        FROM {timeline}),
    _step AS (
        SELECT period, class_key, area_key, sum(features) AS features, sum(all_features) AS all_features
        FROM {count_change} JOIN _period USING (change_set_id) GROUP BY ALL),
    _every AS (
        SELECT unnest(generate_series(min(period), max(period), concat('1 ', unit)::INTERVAL)) AS period
        FROM _period)
    SELECT e.period, g.class_key, g.area_key,
           (sum(s.features) OVER so_far)::BIGINT AS features,
           (sum(s.all_features) OVER so_far)::BIGINT AS all_features
    FROM _every AS e CROSS JOIN (SELECT DISTINCT class_key, area_key FROM _step) AS g
    LEFT JOIN _step AS s
      ON s.period = e.period AND s.class_key = g.class_key AND s.area_key IS NOT DISTINCT FROM g.area_key
    WINDOW so_far AS (PARTITION BY g.class_key, g.area_key ORDER BY e.period)
    QUALIFY sum(s.all_features) OVER so_far > 0
"""


def install(db: Database) -> None:
    marker = "store_" + db.value("SELECT replace(store_id, '-', '') FROM internal.store")
    aliases = _ALIASES.format(marker=marker)
    tables = {
        name: _TABLE.format(aliases=aliases, name=name)
        for name in ("timeline", "unreadable", "version", "count_change")
    }
    macros = [
        f"{head} AS TABLE {_FEATURES_AT.format(wanted=wanted.format(**tables), asked=asked, **tables)}"
        for head, (wanted, asked) in _POINTS.items()
    ]
    db.execute(f"CREATE OR REPLACE VIEW internal.{marker} AS SELECT 1 AS marker")
    db.execute(";".join(f"CREATE OR REPLACE MACRO {each}" for each in (*macros, _COUNTS.format(**tables))))

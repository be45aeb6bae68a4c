"""The shared `fact_feature`, which has one row for each feature of all regions.

That row is the best of the regions' rows. It carries the others in `other_rows`, so that one of them can
take its place in the same commit. Shards go by size and place, so a query for a box reads few of them.
"""

import time
from collections.abc import Callable
from contextlib import suppress

from osm_pipeline._util.quoting import literal
from osm_pipeline.errors import OutOfStep
from osm_pipeline.export.delta.columns import select_list
from osm_pipeline.export.delta.fetched import Fetched
from osm_pipeline.export.delta.key_index import CELL, KeyIndex
from osm_pipeline.export.delta.lake import Conflict, Lake
from osm_pipeline.export.delta.positions import Position, Positions
from osm_pipeline.export.delta.table import KEY, ShardedTable
from osm_pipeline.export.hilbert import LEVELS, hilbert_sql
from osm_pipeline.export.output_file import notice_for
from osm_pipeline.export.sync.result import SyncedTable
from osm_pipeline.export.sync.source import NeedsCopy, Source
from osm_pipeline.lineage.cursor import Cursor
from osm_pipeline.model.edges import FEATURES
from osm_pipeline.products.base import hash_of

FEATURES_IN_STEP = 200_000
_PLACE_BITS = 32  # cells of about 500 m
_SIZES_IN_DEGREES = (0.05, 0.4, 3.2)  # a long route would widen the box of a shard of houses

# What says that the row itself may be wrong. `unknown_` sorts last, and is the worse.
_PROBLEMS = """
    CREATE OR REPLACE TEMP TABLE _problems AS
    SELECT feature_key, max(problem) AS problem FROM feature_problem
    WHERE feature_key NOT NULL AND feature_problem.problem <> 'unknown_parents' GROUP BY feature_key
"""
_CORRECTED = """
    CREATE OR REPLACE TEMP TABLE _corrected AS
    SELECT DISTINCT feature_key FROM feature_change
    WHERE change_set_id IN (SELECT change_set_id FROM correction WHERE standing)
"""
_OWN_ROWS = """
    SELECT {columns}, {region} AS region, problem, source_time,
           feature_key IN (FROM _corrected) AS is_corrected, {key}
    FROM ({rows}) LEFT JOIN _problems USING (feature_key)
    LEFT JOIN (SELECT change_set_id AS snapshot_key,
                      last_value(source_time IGNORE NULLS) OVER (ORDER BY change_set_id) AS source_time
               FROM change_set) USING (snapshot_key)
"""
_OLD_BOXES = """
    SELECT feature_key, unnest(arg_min_null(old_bbox, change_set_id)) FROM feature_change
    WHERE change_set_id > {since} GROUP BY feature_key
"""
# `was_at` is where the region's earlier row should be, if it has one.
_WORK = f"""
    CREATE OR REPLACE TEMP TABLE _work AS
    SELECT feature_key, {KEY} AS is_at, was_at
    FROM ({{keys}}) LEFT JOIN _own USING (feature_key) ORDER BY coalesce(is_at, was_at)
"""
_FOUND = """
    CREATE OR REPLACE TEMP TABLE _found AS
    WITH shared AS (SELECT * EXCLUDE (_shard, regions) FROM _old SEMI JOIN _step USING (feature_key))
    SELECT * EXCLUDE other_rows FROM shared
    UNION ALL BY NAME SELECT unnest(other) FROM (SELECT unnest(other_rows) AS other FROM shared)
"""
_BEST_FIRST = """
    problem NOT NULL, starts_with(problem, 'unknown'),
    osm_version DESC NULLS LAST, is_corrected DESC, source_time DESC NULLS LAST, region
"""
# Few features have a second row, and only those are gathered in lists.
_MERGED = f"""
    CREATE OR REPLACE TEMP TABLE _new AS
    WITH theirs AS (FROM _found WHERE region <> $region),
    ours AS NOT MATERIALIZED (
        FROM _own SEMI JOIN _step USING (feature_key) WHERE {KEY} BETWEEN $low AND $high),
    contested AS (FROM theirs UNION ALL BY NAME FROM ours SEMI JOIN theirs USING (feature_key)),
    ranked AS (SELECT list(contested ORDER BY {_BEST_FIRST}) AS found, list(region ORDER BY region) AS regions
               FROM contested GROUP BY feature_key)
    SELECT unnest(found[1]), regions, if(len(found) > 1, found[2:], NULL) AS other_rows FROM ranked
    UNION ALL BY NAME SELECT *, [region] AS regions FROM ours ANTI JOIN theirs USING (feature_key)
"""
_NEW_ENTRIES = f"""
    SELECT feature_key, is_at // {CELL} AS cell, {{region}} AS region FROM _step WHERE is_at NOT NULL
    EXCEPT SELECT feature_key, {KEY} // {CELL}, region FROM _found
"""


def _with_shard_key(rows: str) -> str:
    cells, place = hilbert_sql("coalesce((west + east) / 2, 0)", "coalesce((south + north) / 2, 0)")
    size = " + ".join(
        f"coalesce(greatest(east - west, north - south) > {each}, false)::BIGINT"
        for each in _SIZES_IN_DEGREES
    )
    key = f"(({size}) << {_PLACE_BITS}) + ({place} >> {2 + 2 * LEVELS - _PLACE_BITS})"
    return f"SELECT *, {key} AS {KEY} FROM (SELECT *, {cells} FROM ({rows}))"


class SharedFeatures:
    def __init__(self, source: Source, lake: Lake, positions: Positions, *, full: bool) -> None:
        self._source, self._positions, self._full = source, positions, full
        self._db, self._own, self._region = source.db, source.tables[FEATURES], literal(positions.region)
        self._store_mark = int(hash_of(source.cursor.store_id)[:15], 16)
        self._db.execute(_PROBLEMS)
        self._db.execute(_CORRECTED)
        self._problems: dict[int, str] = dict(self._db.rows("FROM _problems"))
        self._corrected = frozenset(key for (key,) in self._db.rows("FROM _corrected"))
        self._stage(f"{self._own.rows} LIMIT 0")
        schema = self._db.arrow("SELECT *, [region] AS regions, [_own] AS other_rows FROM _own").schema
        self.table = ShardedTable(lake, FEATURES)
        self.table.open(schema, notice_for(self._db, None))
        self._refuse_another_writer()
        self.index = KeyIndex(self._db, self.table)
        self._layout = hash_of(str(schema))

    def confirm_writer(self) -> None:
        """Whoever made the region's last commit to this table writes its other tables too."""
        self.table.reload()
        self._refuse_another_writer()

    def _refuse_another_writer(self) -> None:
        positions, table = self._positions, self.table
        if self._full or positions.is_new_in(table):
            return
        region = f"The region {positions.region} in {table.lake.place}"
        if table.mark(positions.mark("store")) != self._store_mark:
            raise OutOfStep(
                f"{region} comes from another store, so this one may not write it.",
                "Choose another --name, or replace its rows with `osm-pipeline sync --delta --full`.",
            )
        if not (positions.of(table) or positions.restored_at > self._writer_since()):
            raise OutOfStep(
                f"{region} has been taken over by another home, so this one may no longer write it.",
                "Stop this home. To take the region back, run `osm-pipeline sync --delta --full`.",
            )

    def _writer_since(self) -> int:
        """When the present writer was restored, or took the region by force."""
        return self.table.mark(self._positions.mark("writer_since")) or 0

    def sync(self, warn: Callable[[], None]) -> SyncedTable:
        """It calls `warn` before rows go back to an older state, or some are replaced before the rest."""
        try:
            cursor, position = self._positions.to_go_on_from(self.table, self._layout, self._full)
            if cursor == self._source.cursor:
                return SyncedTable(FEATURES, position.rows, 0, 0, None)
            self._stage_changes(cursor, position)
            return self._send(position.rows, None, warn)
        except NeedsCopy as why:
            if not self._positions.is_new_in(self.table):
                warn()
            self.confirm_writer()
            self._stage_all(self._own.rows)
            return self._send(0, str(why), warn)

    def leave(self) -> SyncedTable:
        self._stage_all(f"{self._own.rows} LIMIT 0")
        removed = self._apply(lambda _: self._positions.leave(self.table), lambda: None, is_copy=True)
        return SyncedTable(FEATURES, 0, removed, 0, None)

    def _send(self, before: int, why_whole: str | None, warn: Callable[[], None]) -> SyncedTable:
        inserted, cursor = self._db.value("SELECT count(*) FROM _own"), self._source.cursor

        def rows(replaced: int) -> int:
            return int(inserted if why_whole else before - replaced + inserted)

        def finish(replaced: int) -> None:
            self._own.check_count(rows(replaced))
            position = Position(
                str(cursor), self._own.version, self._layout, rows(replaced), self._problems, self._corrected
            )
            self._commit(position, cursor.change_set_id, self._source.place_in_feed(cursor.change_set_id)[0])

        replaced = self._apply(finish, warn, is_copy=bool(why_whole))
        return SyncedTable(FEATURES, rows(replaced), replaced, inserted, why_whole)

    def _stage(self, rows: str) -> None:
        """Makes `_own`, which has the rows to send."""
        own = _OWN_ROWS.format(
            columns=select_list(self._own.types), region=self._region, key=KEY, rows=_with_shard_key(rows)
        )
        self._db.execute(f"CREATE OR REPLACE TEMP TABLE _own AS {own} ORDER BY {KEY}")

    def _stage_changes(self, cursor: Cursor, position: Position) -> None:
        (changed,) = self._own.changes(cursor, position.version)
        before = _with_shard_key(
            f"FROM ({_OLD_BOXES.format(since=cursor.change_set_id)}) WHERE west NOT NULL"
        )
        rows = changed.query
        keys = f"SELECT feature_key, {KEY} AS was_at FROM changed LEFT JOIN ({before}) USING (feature_key)"
        others = {key for key, _ in position.problems.items() ^ self._problems.items()}
        others |= position.corrected ^ self._corrected
        if others := others - {*changed.groups["feature_key"].to_pylist()}:
            same = f"{self._own.rows} WHERE feature_key IN ({', '.join(map(str, others))})"
            rows = f"FROM ({rows}) UNION ALL BY NAME {same}"
            keys += f" UNION ALL SELECT feature_key, {KEY} FROM _own ANTI JOIN changed USING (feature_key)"
        self._stage(rows)
        self._db.execute(_WORK.format(keys=keys), changed=changed.groups)

    def _stage_all(self, rows: str) -> None:
        """Every feature that the region has ever had there is looked up, and replaced or taken out."""
        self._stage(rows)
        keys = f"SELECT feature_key, {KEY} AS was_at FROM _own"
        if not self._positions.is_new_in(self.table):
            keys += f"""
                UNION ALL SELECT feature_key, min(cell) * {CELL} FROM {self.index.entries(None)}
                ANTI JOIN _own USING (feature_key) WHERE region = {self._region} GROUP BY feature_key"""
        self._db.execute(_WORK.format(keys=keys))
        self.index.add(f"SELECT feature_key, {KEY} // {CELL} AS cell, region FROM _own")

    def _apply(self, finish: Callable[[int], None], warn: Callable[[], None], *, is_copy: bool) -> int:
        """Counts the region's rows that it replaces. `finish` gets that count, and makes the last commit.

        That is the only one, unless another region gets in first. It then goes on in steps, since a long
        copy might never get its turn, and calls `warn` before the first.
        """
        steps = range(0, self._db.value("SELECT count(*) FROM _work") or 1, FEATURES_IN_STEP)
        with suppress(Conflict):
            finish(replaced := sum(self._merge(start, is_copy) for start in steps))
            return replaced
        if len(steps) > 1:
            warn()
        replaced = 0
        for start in steps:
            for attempt in self.table.lake.attempts():
                with attempt:
                    self.confirm_writer()
                    more = self._merge(start, is_copy)
                    if start == steps[-1]:
                        finish(replaced + more)
                    else:
                        self._commit(Position(), None, None)
            replaced += more
        return replaced

    def _commit(self, position: Position, change_set_id: int | None, sequence: int | None) -> None:
        since = max(self._writer_since(), self._positions.restored_at, self._full * time.time_ns() // 1000)
        marks = {
            "store": self._store_mark,
            "writer_since": since,
            "change_set": change_set_id,
            "sequence": sequence,
        }
        self._positions.commit(self.table, position, **{k: -1 if v is None else v for k, v in marks.items()})

    def _merge(self, start: int, is_copy: bool) -> int:
        """Puts one step's rows in place of the region's earlier ones, and counts those."""
        db, table = self._db, self.table
        step = f"FROM _work WHERE rowid >= {start} AND rowid < {start + FEATURES_IN_STEP}"
        db.execute(f"CREATE OR REPLACE TEMP TABLE _step AS {step}")
        old = Fetched(db, table, "_old")
        old.fetch(table.covering(old.keys("SELECT unnest([is_at, was_at]) FROM _step")))
        # The rest are new, or the best row lies elsewhere.
        lacking = "FROM _step ANTI JOIN _old USING (feature_key)"
        if db.value(f"SELECT EXISTS ({lacking})") and table.shards:
            entries = self.index.entries(f"SELECT feature_key {lacking}")
            cells = f"""SELECT cell * {CELL} FROM {entries} JOIN ({lacking}) USING (feature_key)
                        WHERE region <> {self._region} OR was_at NOT NULL"""
            old.fetch(table.covering(old.keys(cells), CELL))
        db.execute(_FOUND)
        low, high = db.rows("SELECT min(is_at), max(is_at) FROM _step")[0]
        db.execute(_MERGED, {"region": self._positions.region, "low": low, "high": high})
        if not is_copy:
            self.index.add(_NEW_ENTRIES.format(region=self._region))
        old.replace("feature_key IN (SELECT feature_key FROM _step)", "_new")
        return int(db.value(f"SELECT count(*) FROM _found WHERE region = {self._region}"))

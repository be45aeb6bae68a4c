"""Checks that the record is still true: of the rows, of the intervals and of the sequences."""

from dataclasses import asdict, dataclass

import pyarrow as pa

from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.lineage.change_sets import SMALL_CLOCK_STEP
from osm_pipeline.model.keys import label
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.database import Database
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store


@dataclass(frozen=True)
class Discrepancy:
    kind: str
    detail: str
    feature_key: int | None = None
    first: int | None = None  # the change sets, or sequences, that damage to the record spans
    last: int | None = None

    @property
    def feature(self) -> str | None:
        return None if self.feature_key is None else label(self.feature_key)

    def __str__(self) -> str:
        return f"{self.feature}: {self.detail}" if self.feature else self.detail


IMPLIED_ROWS = """
    SELECT feature_key, unnest(arg_max({change_set_id: change_set_id, row_hash: row_hash,
                                        measures_hash: measures_hash}, change_set_id))
    FROM feature_change GROUP BY feature_key
    HAVING arg_max(action = 'deleted', change_set_id) = false
"""

_ROWS = f"""
    WITH implied AS ({IMPLIED_ROWS}),
    actual AS (
        SELECT feature_key, count(*) AS copies, min(snapshot_key) AS snapshot_key,
               min(internal.row_hash(f, ST_AsWKB(geom))) AS row_hash,
               min(internal.measures_hash(f)) AS measures_hash
        FROM fact_feature AS f GROUP BY feature_key)
    SELECT CASE WHEN copies IS NULL THEN 'row_missing'
                WHEN change_set_id IS NULL OR copies > 1 THEN 'row_unrecorded'
                ELSE 'row_changed' END,
           CASE WHEN copies IS NULL THEN concat('change set ', change_set_id, ' wrote a row that is gone')
                WHEN copies > 1 THEN concat('there are ', copies, ' rows for this feature')
                WHEN change_set_id IS NULL THEN 'no change set accounts for this row'
                ELSE concat('the row is not what change set ', change_set_id, ' wrote') END,
           feature_key
    FROM implied FULL JOIN actual USING (feature_key)
    WHERE copies > 1 OR change_set_id IS DISTINCT FROM snapshot_key
       OR implied.row_hash IS DISTINCT FROM actual.row_hash
       OR implied.measures_hash IS DISTINCT FROM actual.measures_hash
    ORDER BY feature_key
"""

# What a lost change set opened or closed has no record to be compared with; the loss is reported once.
_CLOSED_VERSIONS = """
    WITH lost AS (SELECT change_set_id FROM internal.clock EXCEPT SELECT change_set_id FROM change_set),
    recorded AS (
        SELECT feature_key, change_set_id AS snapshot_key, row_hash, measures_hash,
               lead(change_set_id) OVER later AS closed_by, lead(action = 'deleted') OVER later AS is_deleted
        FROM feature_change
        WHERE feature_key IN (SELECT feature_key FROM feature_change WHERE change_set_id > 1)
        WINDOW later AS (PARTITION BY feature_key ORDER BY change_set_id)
        QUALIFY closed_by IS NOT NULL AND action <> 'deleted'),
    kept AS (
        SELECT feature_key, snapshot_key, closed_by, is_deleted, content,
               internal.row_hash(f, ST_AsWKB(geom)) AS row_hash, internal.measures_hash(f) AS measures_hash
        FROM internal.superseded AS f),
    faults AS (
        SELECT feature_key, coalesce(snapshot_key, 1) AS first,
               coalesce(greatest(r.closed_by, k.closed_by) - 1, snapshot_key, 1) AS last,
               CASE WHEN k.feature_key IS NULL THEN 'version_missing'
                    WHEN r.feature_key IS NULL THEN
                        if(snapshot_key IN (FROM lost) OR k.closed_by IN (FROM lost),
                            NULL, 'version_unrecorded')
                    WHEN content = 'kept' AND (r.row_hash, r.measures_hash) IS DISTINCT FROM
                                              (k.row_hash, k.measures_hash) THEN 'version_altered'
                    WHEN (r.closed_by, r.is_deleted) IS DISTINCT FROM (k.closed_by, k.is_deleted)
                         AND NOT coalesce(k.closed_by IN (FROM lost), false)
                         THEN 'version_altered' END AS kind
        FROM recorded AS r FULL JOIN kept AS k USING (feature_key, snapshot_key))
    SELECT kind, concat('the version from change set ', first,
                        CASE kind WHEN 'version_missing' THEN ' is gone from the history'
                                  WHEN 'version_altered' THEN ' is not as it was recorded'
                                  ELSE ' is in the history, but no change set closed it' END),
           feature_key, first, last
    FROM faults WHERE kind IS NOT NULL ORDER BY feature_key, first
"""

_INTERVALS = """
    WITH versions AS (
        SELECT feature_key, snapshot_key, closed_by, is_deleted,
               lead(snapshot_key) OVER (PARTITION BY feature_key ORDER BY snapshot_key, closed_by) AS next
        FROM {versions})
    SELECT 'interval_overlap', concat('two versions are valid at change set ', next), feature_key,
           next, coalesce(closed_by - 1, next)
    FROM versions WHERE next < closed_by OR (closed_by IS NULL AND next IS NOT NULL AND {open_rows_too})
    UNION ALL
    SELECT 'interval_gap', concat('no version is valid from change set ', closed_by, ' until ', next),
           feature_key,
           closed_by, next - 1
    FROM versions WHERE next > closed_by AND is_deleted IS NOT true
    UNION ALL
    SELECT 'interval_gap', concat('no version follows the one that change set ', closed_by, ' closed'),
           feature_key,
           closed_by, closed_by
    FROM versions WHERE next IS NULL AND closed_by IS NOT NULL AND is_deleted IS NOT true AND {open_rows_too}
    ORDER BY feature_key, 4
"""

_RECENT_CHANGES = "FROM feature_change WHERE change_set_id BETWEEN $first AND $last"
_RECENT_VERSIONS = """
    SELECT feature_key, snapshot_key, closed_by, is_deleted FROM internal.superseded
    WHERE closed_by >= $first AND feature_key IN (FROM touched)
    UNION ALL
    SELECT feature_key, snapshot_key, NULL, false FROM fact_feature WHERE rowid IN (FROM open_rows)
"""
_NEVER_CLOSED = f"""
    SELECT 'interval_gap', concat('the version that change set ', change_set_id, ' closed is gone'),
           feature_key, change_set_id - 1, change_set_id - 1
    {_RECENT_CHANGES} AND action IN ('modified', 'deleted')
      AND change_set_id NOT IN (
          SELECT change_set_id FROM change_set WHERE change_set_id >= $first AND reconstructed)
      AND feature_key NOT IN (SELECT feature_key FROM acknowledged_discrepancy WHERE feature_key IS NOT NULL)
      AND (feature_key, change_set_id) NOT IN (
          SELECT (feature_key, closed_by) FROM internal.superseded WHERE closed_by BETWEEN $first AND $last)
    ORDER BY feature_key, change_set_id
"""
_CHANGE_SETS_LOOKED_BACK = 1000

_CHANGE_SETS = f"""
    WITH steps AS (
        SELECT change_set_id, started_at, applied_at, lag(change_set_id, 1, 0) OVER by_id AS previous,
               lag(applied_at) OVER by_id AS previous_time
        FROM (SELECT change_set_id, started_at, applied_at FROM change_set
              UNION ALL SELECT change_set_id + 1, NULL, 'infinity'::TIMESTAMPTZ FROM replication_state)
        WINDOW by_id AS (ORDER BY change_set_id))
    SELECT 'missing_change_set', concat('change set ', previous + 1, if(change_set_id - previous > 2,
                                        concat(' to ', change_set_id - 1), ''), ' is gone from the record'),
           NULL::BIGINT, previous + 1, change_set_id - 1
    FROM steps WHERE change_set_id > previous + 1
    UNION ALL
    SELECT 'change_set_order', concat('change set ', change_set_id,
           ' is repeated, or not later than the one before'),
           NULL, previous, change_set_id
    FROM steps
    WHERE change_set_id = previous
       OR applied_at <= previous_time
          -- A clock that was put right has dated both ends of the change set.
          AND NOT (started_at < applied_at AND started_at < previous_time - INTERVAL '{SMALL_CLOCK_STEP}')
"""

_SEQUENCES = """
    WITH steps AS (
        SELECT epoch, sequence, lag(sequence) OVER (PARTITION BY epoch ORDER BY change_set_id) AS previous
        FROM change_set WHERE sequence IS NOT NULL AND change_set_id >= $first)
    SELECT epoch, previous, sequence FROM steps WHERE sequence <> previous + 1 ORDER BY epoch, sequence
"""

_END = """
    SELECT r.sequence, last.sequence,
           r.change_set_id - last.change_set_id
               - (SELECT count(*) FROM change_set
                  WHERE change_set_id >= $first AND change_set_id > last.change_set_id) AS lost_since
    FROM replication_state AS r
    JOIN (FROM change_set WHERE sequence IS NOT NULL AND change_set_id >= $first) AS last USING (epoch)
    ORDER BY last.change_set_id DESC LIMIT 1
"""


def row_faults(db: Database) -> list[Discrepancy]:
    """Where the table is not what the change sets imply, by hashes computed afresh."""
    return _found(db, _ROWS)


def history_faults(db: Database) -> list[Discrepancy]:
    """Damage to the record itself that no repair has acknowledged."""
    # `row_faults` finds a missing or doubled open row, so only features with closed versions are checked.
    versions = "internal.version WHERE feature_key IN (SELECT feature_key FROM internal.superseded)"
    intervals = _INTERVALS.format(versions=versions, open_rows_too="false")
    found = _found(db, _CHANGE_SETS) + _found(db, intervals) + _found(db, _CLOSED_VERSIONS)
    return _unacknowledged(db, found) + sequence_faults(db)


def recent_faults(store: Store, first_change_set: int, last_change_set: int) -> list[Discrepancy]:
    """Broken intervals among the features that these change sets touched, from the first of them on."""
    bounds = {"first": first_change_set, "last": last_change_set}
    touched = store.arrow(f"SELECT DISTINCT feature_key {_RECENT_CHANGES} ORDER BY 1", bounds)
    open_rows = key_table(FeatureRows(store.index).of_keys(to_numpy(touched["feature_key"])))
    intervals = _INTERVALS.format(versions=f"({_RECENT_VERSIONS})", open_rows_too="true")
    rows = store.rows(intervals, {"first": first_change_set}, touched=touched, open_rows=open_rows)
    faulty = {row[2] for row in rows}
    rows += [row for row in store.rows(_NEVER_CLOSED, bounds) if row[2] not in faulty]
    return _unacknowledged(store, [Discrepancy(*row) for row in rows])


def recent_sequence_faults(db: Database, first_change_set: int) -> list[Discrepancy]:
    """`sequence_faults` from a little before this change set on, unless the record has lost a row."""
    is_whole = db.value("SELECT change_set_id = (SELECT count(*) FROM change_set) FROM replication_state")
    return sequence_faults(db, first_change_set - _CHANGE_SETS_LOOKED_BACK if is_whole else 0)


def sequence_faults(db: Database, first_change_set: int = 0) -> list[Discrepancy]:
    """Whether each epoch's sequences are contiguous, and the last ends at `replication_state`."""
    bound = {"first": first_change_set}
    found = [
        _missing_sequences(previous + 1, sequence - 1)
        if sequence > previous
        else Discrepancy(
            "sequence_order",
            f"epoch {epoch} goes from sequence {previous} to {sequence}",
            None,
            sequence,
            previous,
        )
        for epoch, previous, sequence in db.rows(_SEQUENCES, bound)
    ]
    for stated, recorded, lost_since in db.rows(_END, bound):
        if stated is not None and 0 < stated - recorded <= lost_since:
            found.append(_missing_sequences(recorded + 1, stated))
        elif stated != recorded:
            detail = f"replication_state says sequence {stated}, but the change sets end at {recorded}"
            found.append(Discrepancy("sequence_mismatch", detail, None, recorded, recorded))
    return _unacknowledged(db, found)


def acknowledged(db: Database) -> list[Discrepancy]:
    return _found(
        db, "SELECT kind, detail, feature_key, first, last FROM acknowledged_discrepancy ORDER BY ALL"
    )


def _missing_sequences(first: int, last: int) -> Discrepancy:
    which = f"sequence {first}" if first == last else f"sequences {first} to {last}"
    return Discrepancy("missing_sequence", f"no change set records {which}", None, first, last)


def _found(db: Database, sql: str) -> list[Discrepancy]:
    return [Discrepancy(*row) for row in db.rows(sql)]


def _unacknowledged(db: Database, found: list[Discrepancy]) -> list[Discrepancy]:
    known = set(acknowledged(db)) if found else set()
    return [each for each in found if each not in known]


def acknowledge(store: Store, change_set_id: int, damage: list[Discrepancy]) -> None:
    """Later checks list it without counting it."""
    rows = [{"change_set_id": change_set_id, **asdict(each)} for each in damage]
    store.append("acknowledged_discrepancy", pa.Table.from_pylist(rows))


def damage_between(db: Database, first: int, last: int) -> str | None:
    """Why the history of these change sets is not whole, if it is not."""
    detail: str | None = db.value(
        "SELECT min(detail) FROM internal.damaged WHERE first <= ? AND last >= ?", [last, first]
    )
    return detail

"""The tables `refresh_log` and `internal.refreshed_groups`, by which `sync` sends only the replaced rows."""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

import pyarrow as pa

from osm_pipeline.ingest.retention import time_to_prune_by
from osm_pipeline.lineage.member_changes import prune_members
from osm_pipeline.products.base import Built
from osm_pipeline.products.refresh.audit import prune_audits
from osm_pipeline.products.refresh.refreshed import Refreshed
from osm_pipeline.products.scope import Groups, Step
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store

KEEP_DAYS = 30
# Only the oldest rows go, so that whoever finds a row also finds all later ones. The last change set's stay.
_FIRST_KEPT = """
    SELECT coalesce(min(refresh_id) FILTER (refreshed_at BETWEEN $cutoff AND $now
                                            OR change_set_id = (SELECT change_set_id FROM replication_state)),
                    max(refresh_id))
    FROM refresh_log
"""
_IS_REPEATED = """
    SELECT arg_max(change_set_id = $head AND error NOT NULL
                   AND regexp_replace(error, $varying, '', 'g') = regexp_replace($error, $varying, '', 'g'),
                   refresh_id)
    FROM refresh_log WHERE product = $product
"""
_SLOWEST = "SELECT min(change_set_id) FROM internal.watermark WHERE definition NOT NULL"
# A restored store issues the same ids again, so a refresh is named with its time.
_NAME = "concat(refresh_id, '/', epoch_us(refreshed_at))"
_SINCE = """
    SELECT groups FROM (FROM refresh_log WHERE refresh_id > $id)
    LEFT JOIN (FROM internal.refreshed_groups WHERE refresh_id > $id) USING (refresh_id)
    WHERE product = $product AND scope <> 'skip' AND error IS NULL
"""
_RUN = pa.struct(dict.fromkeys(("z", "x", "first_y", "last_y"), pa.int32()))
_ROW = pa.schema(
    {
        **dict.fromkeys(("refresh_id", "first_change_set_id", "change_set_id", "size"), pa.int64()),
        **dict.fromkeys(("product", "scope", "why", "unit", "run_id", "error", "warning"), pa.string()),
        "seconds": pa.float64(),
        "refreshed_at": pa.timestamp("us", "UTC"),
        "tiles": pa.list_(_RUN),
    }
)
_NO_ERROR = "Its text was removed, since it may have quoted what `redact` or `forget` removed."


def is_repeated(db: Database, product: str, head: int, error: str) -> bool:
    """Whether the product's newest row is this same failure, apart from any time or id in its text."""
    given = {"product": product, "head": head, "error": error, "varying": r"\w*\d\w*"}
    return bool(db.value(_IS_REPEATED, given))


def failing_since(db: Database) -> float | None:
    """When the newest failure was first seen. Its repeats have no rows."""
    sql = "SELECT epoch(arg_max(refreshed_at, refresh_id)) FROM refresh_log WHERE error IS NOT NULL"
    since: float | None = db.value(sql)
    return since


def prune_log(store: Store) -> None:
    """Removes old rows, with their groups, a day's worth at a time. Call it outside a transaction."""
    limit = store.home.settings.history.keep_days
    days = KEEP_DAYS if limit is None else min(limit, KEEP_DAYS)
    oldest = store.value("SELECT min(refreshed_at) FROM refresh_log")
    if not oldest or oldest > store.clock() - timedelta(days=days + min(days, 1)):
        return
    cutoff = time_to_prune_by(store) - timedelta(days=days)
    first = store.value(_FIRST_KEPT, {"cutoff": cutoff, "now": store.clock()})
    with store.transaction():
        for table in ("refresh_log", "internal.refreshed_groups"):
            store.execute(f"DELETE FROM {table} WHERE refresh_id < ?", [first])
        prune_audits(store, first)
        prune_members(store, min(pruned_through(store) - 1, store.value(_SLOWEST) or 0))


def pruned_through(db: Database) -> int:
    """The newest change set of which a refresh may have been pruned, or 0."""
    sql = "SELECT if(min(refresh_id) > 1, arg_min(change_set_id, refresh_id), 0) FROM refresh_log"
    return int(db.value(sql))


def record_groups(db: Database, refresh_id: int, step: Step) -> None:
    groups = [each.values.to_pydict() for each in step.selections if isinstance(each, Groups)]
    text = json.dumps(groups, separators=(",", ":"))
    db.append("internal.refreshed_groups", pa.table({"refresh_id": [refresh_id], "groups": [text]}))


def newest_refresh(db: Database) -> str:
    newest = db.value("SELECT max(refresh_id) FROM refresh_log")
    return db.value(f"SELECT {_NAME} FROM refresh_log WHERE refresh_id = ?", [newest]) or "0/0"


def groups_from(db: Database, product: str, change_set_id: int) -> list[pa.Table] | None:
    """Like `groups_after`, for the refreshes that covered this change set or a later one."""
    if pruned_through(db) >= change_set_id:
        return None
    sql = "SELECT min(refresh_id) FROM refresh_log WHERE change_set_id >= ?"
    first = db.value(sql, [change_set_id])
    return [] if first is None else _replaced(db, product, first - 1)


def groups_after(db: Database, product: str, refresh: str) -> list[pa.Table] | None:
    """The groups replaced since `refresh`, a table for each set of keys. None if any row may have changed."""
    refresh_id = int(refresh.partition("/")[0] or 0)
    if db.value(f"SELECT {_NAME} FROM refresh_log WHERE refresh_id = ?", [refresh_id]) != refresh:
        return None
    return _replaced(db, product, refresh_id)


def _replaced(db: Database, product: str, refresh_id: int) -> list[pa.Table] | None:
    by_keys = defaultdict(list)
    for (recorded,) in db.rows(_SINCE, {"id": refresh_id, "product": product}):
        if recorded is None:
            return None
        for groups in json.loads(recorded):
            by_keys[*groups].append(pa.table(groups))
    merged = (pa.concat_tables(tables, promote_options="default") for tables in by_keys.values())
    return [each.group_by(each.column_names).aggregate([]) for each in merged if len(each)]


def tiles_refreshed(db: Database, product: str, first: int, last: int) -> list[dict[str, int]] | None:
    """The runs of tiles that changed for these change sets, and perhaps more. None if any tile may have."""
    # A full build covers every change set, but only the first one that reached `last` bears on these.
    sql = """
        WITH own AS (FROM refresh_log WHERE product = $product AND error IS NULL AND change_set_id >= $first)
        SELECT scope, first_change_set_id, change_set_id, tiles FROM own
        WHERE change_set_id <= (SELECT min(change_set_id) FROM own WHERE change_set_id >= $last)
        ORDER BY refresh_id
    """
    runs, reached = list[dict[str, int]](), first - 1
    for scope, start, end, tiles in db.rows(sql, {"product": product, "first": first, "last": last}):
        if scope == "full" or start > reached + 1:  # a row is missing after pruning, or after a crash
            return None
        runs += tiles or ()
        reached = max(reached, end)
    return runs if reached >= last else None


def log_refreshes(store: Store, done: Sequence[tuple[Built, Refreshed]], run_id: str | None) -> int:
    """Returns the id of the last."""
    first: int = store.value("SELECT coalesce(max(refresh_id), 0) + 1 FROM refresh_log")
    rows = [
        built.step.to_data()
        | {"refresh_id": refresh_id, "refreshed_at": store.clock(), "run_id": run_id}
        | {name: getattr(result, name) for name in ("why", "seconds", "error", "warning")}
        | {"tiles": None if built.tile_runs is None else built.tile_runs.to_pylist()}
        for refresh_id, (built, result) in enumerate(done, first)
    ]
    store.append("refresh_log", pa.Table.from_pylist(rows, _ROW))
    return first + len(rows) - 1


def redact_log(db: Database) -> None:
    db.execute("UPDATE refresh_log SET error = ? WHERE error NOT NULL", [_NO_ERROR])
    db.execute("DELETE FROM internal.refreshed_groups")  # a product's keys may be the values of tags

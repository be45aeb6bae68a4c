"""The table `refresh_log`: which failures it has already, and the pruning of its oldest rows."""

from datetime import timedelta

from osm_pipeline.lineage.retention import time_to_prune_by
from osm_pipeline.store.database import Database
from osm_pipeline.store.writer import Store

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


def pruned_through(db: Database) -> int:
    """The newest change set of which a refresh may have been pruned, or 0."""
    sql = "SELECT if(min(refresh_id) > 1, arg_min(change_set_id, refresh_id), 0) FROM refresh_log"
    return int(db.value(sql))

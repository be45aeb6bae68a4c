"""Prunes the contents of old rows, on the record."""

from datetime import datetime, timedelta

from osm_pipeline.features.row_differences import COMPARED
from osm_pipeline.lineage.change_sets import SERVICE, SMALL_CLOCK_STEP, Author, ChangeSet, Draft
from osm_pipeline.store.writer import Store

# A product that lags still needs the old geometry of what it has not seen.
_HORIZON = """
    SELECT least(max(change_set_id), (SELECT min(change_set_id) FROM internal.watermark))
    FROM change_set JOIN internal.clock USING (change_set_id)
    WHERE change_set.applied_at <= $cutoff AND clock.applied_at <= $cutoff
    HAVING count(*) > 0
"""
_DOUBTFUL_LEAP = timedelta(days=90)


def prune(store: Store, author: Author = SERVICE, now: datetime | None = None) -> ChangeSet | None:
    """Empties the versions closed longer ago than `history.keep_days`, and removes the edits of that age."""
    days = store.home.settings.history.keep_days
    if days is None:
        return None
    with store.transaction():
        draft = Draft(store)
        horizon = store.value(_HORIZON, {"cutoff": (now or store.clock()) - timedelta(days=days)})
        old = "content = 'kept' AND closed_by <= $horizon"
        count = store.value(f"SELECT count(*) FROM internal.superseded WHERE {old}", {"horizon": horizon})
        edits = "FROM internal.element_edit WHERE change_set_id <= ?"
        if not count and not store.value(f"SELECT count(*) {edits}", [horizon]):
            return None
        store.execute(f"DELETE {edits}", [horizon])
        store.execute("UPDATE internal.store SET edits_from = greatest(edits_from, ? + 1)", [horizon])
        # Rewritten rather than updated, so that a checkpoint frees the space.
        store.execute(
            f"""INSERT INTO internal.superseded BY NAME
                SELECT * EXCLUDE ({", ".join(COMPARED)}) REPLACE ('pruned' AS content)
                FROM internal.superseded WHERE {old}""",
            {"horizon": horizon},
        )
        store.execute(f"DELETE FROM internal.superseded WHERE {old}", {"horizon": horizon})
        summary = f"Pruned the contents of {count:,} versions closed by change set {horizon} or earlier"
        change_set = draft.close("retention", author.doing(f"{summary}, and the edits until then"))
    store.save_state()
    return change_set


def prune_if_due(store: Store, author: Author = SERVICE) -> ChangeSet | None:
    """At most once a day, or a minutely feed would record as many prunings as diffs."""
    days = store.home.settings.history.keep_days
    if days is None:
        return None
    now = store.clock()
    is_due = store.value(
        """SELECT bool_or(applied_at <= ?)
                  AND NOT bool_or(reason = 'retention' AND applied_at BETWEEN ? AND ?)
           FROM change_set""",
        [now - timedelta(days=days), now - timedelta(days=min(days, 1)), now + SMALL_CLOCK_STEP],
    )
    return prune(store, author, time_to_prune_by(store)) if is_due else None


def time_to_prune_by(store: Store) -> datetime:
    """Now, unless the clock has leapt months ahead within a day. It may be wrong, and pruning is final."""
    now = store.clock()
    sql = "SELECT max(applied_at) FROM change_set WHERE applied_at <= ?"
    earlier: datetime | None = store.value(sql, [now - timedelta(days=1)])
    return earlier if earlier and now - earlier > _DOUBTFUL_LEAP else now

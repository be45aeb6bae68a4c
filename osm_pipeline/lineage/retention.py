"""Prunes the contents of old rows, on the record."""

from datetime import timedelta

from osm_pipeline.features.row_differences import COMPARED
from osm_pipeline.lineage.change_sets import SERVICE, Author, ChangeSet, Draft
from osm_pipeline.store.writer import Store

# A product that lags still needs the old geometry of what it has not seen.
_HORIZON = """
    SELECT least(max(change_set_id), (SELECT min(change_set_id) FROM internal.watermark))
    FROM change_set WHERE applied_at <= $cutoff HAVING count(*) > 0
"""


def prune(store: Store, author: Author = SERVICE) -> ChangeSet | None:
    """Empties the versions closed longer ago than `history.keep_days`, and removes the edits of that age."""
    days = store.home.settings.history.keep_days
    if days is None:
        return None
    with store.transaction():
        draft = Draft(store)
        horizon = store.value(_HORIZON, {"cutoff": store.clock() - timedelta(days=days)})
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
    since = store.clock() - timedelta(days=min(days, 1))
    sql = "SELECT count(*) FROM change_set WHERE applied_at > ? AND reason = 'retention'"
    return None if store.value(sql, [since]) else prune(store, author)

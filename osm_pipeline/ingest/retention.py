"""Prunes the contents of old rows, on the record."""

from datetime import datetime, timedelta

from osm_pipeline.errors import UsageError
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.inputs.tables import prune_inputs
from osm_pipeline.lineage.change_sets import SERVICE, SMALL_CLOCK_STEP, Author
from osm_pipeline.lineage.element_edits import has_edits_through, prune_edits
from osm_pipeline.lineage.old_rows import count_prunable, prune_rows
from osm_pipeline.lineage.product_rows import has_rows_to_prune, prune_product_rows
from osm_pipeline.lineage.watched_changes import prune_watched
from osm_pipeline.store.live import Store

# A product that lags still needs the old geometry of what it has not seen.
_HORIZON = """
    SELECT least(max(change_set_id), (SELECT min(change_set_id) FROM internal.watermark))
    FROM change_set JOIN internal.clock USING (change_set_id)
    WHERE change_set.applied_at <= $cutoff AND clock.applied_at <= $cutoff
    HAVING count(*) > 0
"""
_DOUBTFUL_LEAP = timedelta(days=90)


def prune(writer: Writer, author: Author = SERVICE, now: datetime | None = None) -> None:
    """Empties the versions closed longer ago than `history.keep_days`, and removes the edits of that age.

    Only the automatic pruning gives `now`, and that one is not reported.
    """
    store, days = writer.store, writer.store.home.settings.history.keep_days
    if days is None:
        raise UsageError(
            "History is kept for ever.", f"Set keep_days under [history] in {store.home.settings_file}."
        )
    horizon = store.value(_HORIZON, {"cutoff": (now or store.clock()) - timedelta(days=days)})
    count = count_prunable(store, horizon)
    if not (count or has_edits_through(store, horizon) or has_rows_to_prune(store, horizon)):
        return
    summary = f"Pruned the contents of {count:,} versions closed by change set {horizon} or earlier"
    with writer.change_set(
        "retention", author.doing(f"{summary}, and the edits until then"), is_reported=not now
    ):
        prune_edits(store, horizon)
        prune_inputs(store, horizon)
        prune_rows(store, horizon)
        prune_product_rows(store, horizon)
        prune_watched(store, horizon)


def prune_if_due(writer: Writer) -> bool:
    """At most once a day, since each pruning is a change set of its own. Returns whether it wrote one."""
    store = writer.store
    days = store.home.settings.history.keep_days
    if days is None:
        return False
    now = store.clock()
    is_due = store.value(
        """SELECT bool_or(applied_at <= ?)
                  AND NOT bool_or(reason = 'retention' AND applied_at BETWEEN ? AND ?)
           FROM change_set""",
        [now - timedelta(days=days), now - timedelta(days=min(days, 1)), now + SMALL_CLOCK_STEP],
    )
    if not is_due:
        return False
    before = store.position()
    prune(writer, now=time_to_prune_by(store))
    return store.position() != before


def time_to_prune_by(store: Store) -> datetime:
    """Now, unless the clock has leapt months ahead within a day. It may be wrong, and pruning is final."""
    now = store.clock()
    sql = "SELECT max(applied_at) FROM change_set WHERE applied_at <= ?"
    earlier: datetime | None = store.value(sql, [now - timedelta(days=1)])
    return earlier if earlier and now - earlier > _DOUBTFUL_LEAP else now

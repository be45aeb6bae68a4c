"""What follows every write: refresh the products, prune if due, and publish."""

from collections.abc import Collection

from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.ingest.changesets.deliver import deliver
from osm_pipeline.ingest.compaction import compact_if_due
from osm_pipeline.ingest.region.notices import warnings_for
from osm_pipeline.lineage.change_sets import Author
from osm_pipeline.lineage.retention import prune_if_due
from osm_pipeline.operations.idle import note_settled
from osm_pipeline.operations.outgoing_feed import extend_outgoing_feed
from osm_pipeline.operations.results import Finished
from osm_pipeline.refresh.log import failing_since
from osm_pipeline.refresh.runner import refresh as refresh_products
from osm_pipeline.sources.replication.feed import prune_cache
from osm_pipeline.store import published
from osm_pipeline.store.state_file import read_state
from osm_pipeline.store.writer import Store


def finish(
    store: Store,
    *,
    refresh: bool = True,
    publish: bool = True,
    full: bool = False,
    products: Collection[str] | None = None,
    run_id: str | None = None,
    progress: Progress = silent,
) -> Finished:
    """A product that fails is in the result, and holds up neither the others nor publishing."""
    refreshed, undelivered = [], deliver(store)
    if refresh:
        refreshed = refresh_products(store, products=products, full=full, run_id=run_id, progress=progress)
        if prune_if_due(store, Author(run_id=run_id)):
            refresh_products(store, products=products, run_id=run_id)  # moves the watermarks past the pruning
    if publish:
        published.publish(store)
    unsent = extend_outgoing_feed(store)
    prune_cache(store.home.cache, store.home.settings.housekeeping.keep_diffs)
    compact_if_due(store)  # last, so that readers do not wait for it
    warnings = store.rows("SELECT warning FROM derivation_edge WHERE warning NOT NULL") if refreshed else []
    state = read_state(store.home)
    finished = Finished(
        refreshed,
        [
            *undelivered,
            *filter(None, [unsent]),
            *(warning for (warning,) in warnings),
            *(warnings_for(store.home, state) if state else []),
        ],
    )
    built_by = store.value("SELECT mapping_fingerprint FROM internal.store")
    since = failing_since(store) if finished.failures else None
    note_settled(store.home, finished, built_by, since, is_refreshed=refresh and products is None)
    return finished

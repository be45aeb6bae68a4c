"""What follows every write: refresh the products, note the alerts, prune if due, and publish."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Literal

from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.alerts.collect import collect
from osm_pipeline.ingest.changesets.deliver import deliver
from osm_pipeline.ingest.retention import prune_if_due
from osm_pipeline.ingest.stage_times import Durations, StageTimes, Stopwatch
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.operations.idle import note_settled
from osm_pipeline.operations.inputs import read_inputs
from osm_pipeline.operations.outgoing_feed import extend_outgoing_feed
from osm_pipeline.operations.results import Finished
from osm_pipeline.products.refresh.log import failing_since
from osm_pipeline.products.refresh.runner import refresh as refresh_products
from osm_pipeline.region.notices import warnings_for
from osm_pipeline.sources.replication.diff_cache import prune_cache
from osm_pipeline.store import published
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import is_due_for_publishing
from osm_pipeline.store.tallies import read_tally, write_tally

_REFRESHES = """
    SELECT product, seconds FROM refresh_log
    WHERE refreshed_at > $since AND refreshed_at <= $now AND scope <> 'skip' AND error IS NULL
"""


def finish(
    writer: Writer,
    *,
    refresh: bool = True,
    publish: bool | Literal["if due"] = True,
    prune: bool = True,
    full: bool = False,
    products: Collection[str] | None = None,
    redo: tuple[int, int] | None = None,
    progress: Progress = silent,
) -> Finished:
    """A product that fails is in the result, and holds up neither the others nor publishing.

    Dagster calls it in each of its steps. `redo` is a range of change sets whose scopes are built again.
    """
    store, run_id = writer.store, writer.run_id
    refreshed, undelivered = [], deliver(store)
    if refresh:
        read_inputs(writer)
        refreshed = refresh_products(
            store, products=products, full=full, redo=redo, run_id=run_id, progress=progress
        )
    unnoted = collect(store)  # before pruning takes the old values
    if refresh and prune and prune_if_due(writer):
        refresh_products(store, products=products, run_id=run_id)  # moves the watermarks past the pruning
    if refresh:
        _time_products(store)
    if publish == "if due":
        publish = is_due_for_publishing(store.save_state(), store.home.settings.publish, datetime.now(UTC))
    if publish:
        _publish(store)
    unsent = extend_outgoing_feed(store)
    prune_cache(store.home.cache, store.home.settings.housekeeping.keep_diffs)
    writer.compact_if_due()  # last, so that readers do not wait for it
    warnings = store.rows("SELECT warning FROM derivation_edge WHERE warning NOT NULL") if refreshed else []
    state = store.save_state()
    finished = Finished(
        refreshed,
        [
            *undelivered,
            *unnoted,
            *(each.error for each in state.inputs.values() if each.error),
            *filter(None, [unsent]),
            *(warning for (warning,) in warnings),
            *(state.audit_findings.values() if refreshed else ()),
            *warnings_for(store.home, state),
        ],
    )
    built_by = store.value("SELECT mapping_fingerprint FROM internal.store")
    since = failing_since(store) if finished.failures else None
    note_settled(store.home, finished, built_by, since, is_refreshed=refresh and products is None)
    return finished


def _time_products(store: Store) -> None:
    """From the log, which also has the refreshes that came between two diffs."""
    times, now = read_tally(store.home, StageTimes), store.clock()
    since = times.products_until or datetime.fromtimestamp(0, UTC)
    refreshes = store.rows(_REFRESHES, {"since": since, "now": now})
    for product, seconds in refreshes:
        times.products.setdefault(product, Durations()).add(seconds)
    if refreshes or now < since:  # the clock may have stepped back
        times.products_until = now
        write_tally(store.home, times)


def _publish(store: Store) -> None:
    if (state := store.save_state()).damage or not state.is_published:
        with Stopwatch(store.home) as watch, watch.timing("publish"):
            published.publish(store)

"""The diff, and the feature table and lineage that one transaction makes of it."""

from collections.abc import Iterator
from datetime import timedelta

import dagster as dg
from pydantic import Field

from osm_pipeline.errors import OnHold, TryLater
from osm_pipeline.ingest.feed_fit import feed_of
from osm_pipeline.ingest.update import update
from osm_pipeline.lineage.change_sets import ChangeSet, change_sets_of_sequences
from osm_pipeline.operations.status import current_state
from osm_pipeline.orchestration import columns, facts, holds, ledger, reporting
from osm_pipeline.orchestration.authors import AuthorConfig
from osm_pipeline.orchestration.names import DIFF, FEATURES, LINEAGE, PRODUCTS_GROUP
from osm_pipeline.orchestration.partitions import SEQUENCES, require_no_gap, sequences_of
from osm_pipeline.orchestration.publishing import publish_if_due
from osm_pipeline.orchestration.resources import StoreResource, explained, failure, incident_of
from osm_pipeline.service_settings import CheckSettings
from osm_pipeline.store.live import Store

Materialized = dg.MaterializeResult[None]


class ApplyConfig(AuthorConfig):
    allow_reuse: bool = Field(False, description="Let the next sequence reuse an identifier. Needs an actor.")


@dg.asset(
    name=DIFF,
    group_name="feed",
    kinds={"openstreetmap"},
    partitions_def=SEQUENCES,
    backfill_policy=dg.BackfillPolicy.single_run(),
    description="One change file of the replication feed, fetched and verified. "
    "For an applied sequence, what the store recorded of it.",
)
def osm_diff(context: dg.AssetExecutionContext, store: StoreResource) -> Materialized:
    with explained(context, store):
        keys, home = sequences_of(context), store.home()
        position = current_state(home).position
        pending = require_no_gap(position, list(keys))
        found = dict.fromkeys(keys, facts.NO_CHANGE_SET)
        if len(pending) < len(keys):
            with store.open() as live:
                for sequence, each in recorded(live, keys).items():
                    found[sequence] = facts.source_facts(each.source, each.source_sha256, each.source_time)
        if pending:
            for diff in map(feed_of(home, position).fetch, pending):
                size = {"bytes": diff.path.stat().st_size}
                found[diff.sequence] = facts.source_facts(diff.source, diff.sha256, diff.timestamp) | size
    for sequence, key in keys.items():
        context.add_asset_metadata(found[sequence], partition_key=key)
    return dg.MaterializeResult()


def feature_assets(settings: CheckSettings) -> dg.AssetsDefinition:
    fresh_within = timedelta(hours=settings.fresh_within_hours)
    features = dg.AssetSpec(
        FEATURES,
        deps=[DIFF],
        description="Every current feature, with its geometry and tags. A sequence rebuilds the rows that it "
        "affects and no others. An applied sequence changes nothing, and reports what it did then.",
        metadata=columns.table_metadata(FEATURES, columns.FEATURE_COLUMNS),
        freshness_policy=dg.FreshnessPolicy.time_window(fresh_within, warn_window=fresh_within * 0.75),
        kinds={"duckdb"},
        skippable=True,
    )
    lineage = dg.AssetSpec(
        LINEAGE,
        deps=[DIFF],
        description="Why each feature changed: `change_set`, `feature_change`, its causes and the "
        "superseded rows, written in the same transaction as the features.",
        metadata=columns.table_metadata("change_set", columns.CHANGE_SET_COLUMNS),
        kinds={"duckdb"},
        skippable=True,
    )

    @dg.multi_asset(
        specs=[features, lineage],
        group_name="store",
        partitions_def=SEQUENCES,
        backfill_policy=dg.BackfillPolicy.single_run(),
        can_subset=True,
    )
    def apply(
        context: dg.AssetExecutionContext, config: ApplyConfig, store: StoreResource
    ) -> Iterator[Materialized]:
        with explained(context, store), store.open() as live:
            keys = sequences_of(context)
            if pending := require_no_gap(live.position(), list(keys)):
                _apply_up_to(context, config, live, pending[-1])
            _describe(context, live, keys)
            if not _refreshes_products(context):
                publish_if_due(live)
        for key in sorted(context.selected_asset_keys):
            yield dg.MaterializeResult(asset_key=key)

    return apply


def recorded(store: Store, keys: dict[int, str]) -> dict[int, ChangeSet]:
    """The change sets of those of these sequences that have one."""
    change_sets = change_sets_of_sequences(store, min(keys), max(keys))
    return {
        each.sequence: each for each in change_sets if each.sequence is not None and each.sequence in keys
    }


def _apply_up_to(context: dg.AssetExecutionContext, config: ApplyConfig, store: Store, last: int) -> None:
    try:
        updated = update(store, until=last, author=config.author(context), allow_reuse=config.allow_reuse)
    except OnHold as error:
        raise failure(
            context, error, incident_of(store.home, error), holds.preview_if_possible(store)
        ) from None
    context.log.info(f"The store is at sequence {updated.sequence} of {updated.head}.")
    if updated.sequence < last:
        raise TryLater(f"The feed ends at sequence {updated.head}, before {last}.", "Try again later.")


def _describe(context: dg.AssetExecutionContext, store: Store, keys: dict[int, str]) -> None:
    state, change_sets = store.save_state(), recorded(store, keys)
    ids = [each.change_set_id for each in change_sets.values()]
    if ids:
        reporting.report_change_sets(context, store, state, min(ids) - 1)
    for sequence, key in keys.items():
        found = {}
        if change_set := change_sets.get(sequence):
            illustrated = sequence > max(keys) - facts.ILLUSTRATED
            found = facts.change_set_facts(store, change_set, illustrated=illustrated)
        for asset in context.selected_asset_keys:
            context.add_asset_metadata(found.get(asset.to_user_string(), facts.NO_CHANGE_SET), asset, key)
    ledger.set_reported(context.instance, state, FEATURES, max(ids, default=0))


def _refreshes_products(context: dg.AssetExecutionContext) -> bool:
    """If so, that later step publishes."""
    layer = context.job_def.asset_layer
    return any(layer.get(key).group_name == PRODUCTS_GROUP for key in layer.selected_asset_keys)

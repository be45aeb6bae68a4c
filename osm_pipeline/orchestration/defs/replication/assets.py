"""The diff, and the feature table and lineage that one transaction makes of it."""

from collections.abc import Iterator
from datetime import timedelta

import dagster as dg
from pydantic import Field

from osm_pipeline.errors import OnHold, TryLater
from osm_pipeline.ingest.store_feed import feed_of
from osm_pipeline.operations.after_write import finish
from osm_pipeline.orchestration import column_schemas, metadata
from osm_pipeline.orchestration.defs.products.published_store import comes_later
from osm_pipeline.orchestration.defs.stewardship.holds import preview_if_possible
from osm_pipeline.orchestration.latest import newest_last
from osm_pipeline.orchestration.materializations import Reporter
from osm_pipeline.orchestration.names import DIFF, FEATURES, LINEAGE, PUBLISHED
from osm_pipeline.orchestration.partitions import change_sets_of, require_no_gap, sequences_of
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import AuthorConfig, Context, StepPipeline, failure, pipeline_for
from osm_pipeline.products.refresh.graph import Graph
from osm_pipeline.store.state_file import current_state


class ApplyConfig(AuthorConfig):
    allow_reuse: bool = Field(False, description="Let the next sequence reuse an identifier. Needs an actor.")


def diff_asset(region: Region) -> dg.AssetsDefinition:
    spec = dg.AssetSpec(
        region.key(DIFF),
        description="One change file of the replication feed, fetched and verified. "
        "For an applied sequence, what the store recorded of it.",
        kinds={"openstreetmap"},
    )

    @dg.multi_asset(specs=[spec], **region.step_by_sequence(DIFF, "feed"))
    def fetch(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None]]:
        with pipeline_for(context, region) as pipeline:
            keys, home = sequences_of(context), pipeline.session.home
            position = current_state(home).position
            pending = require_no_gap(position, list(keys))
            found = dict.fromkeys(keys, metadata.NO_CHANGE_SET)
            if len(pending) < len(keys):
                with pipeline.session.holding() as writer:
                    store = writer.store
                    for sequence, each in change_sets_of(store, keys).items():
                        found[sequence] = metadata.of_change_set(store, each, illustrated=False)[DIFF]
            if pending:
                for diff in map(feed_of(home, position).fetch, pending):
                    size = {"bytes": diff.path.stat().st_size}
                    found[diff.sequence] = metadata.of_source(diff.source, diff.sha256, diff.timestamp) | size
        for sequence, key in keys.items():
            context.add_asset_metadata(found[sequence], spec.key, key)
        with newest_last(context, region, keys):
            yield dg.MaterializeResult(asset_key=spec.key)

    return fetch


def feature_assets(region: Region, graph: Graph) -> dg.AssetsDefinition:
    fresh_within = timedelta(hours=region.home.settings.checks.fresh_within_hours)
    features = dg.AssetSpec(
        region.key(FEATURES),
        deps=[region.key(DIFF)],
        description="Every current feature, with its geometry and tags. A sequence rebuilds the rows that it "
        "affects and no others. An applied sequence changes nothing, and reports what it did then.",
        metadata=column_schemas.table_metadata(region, FEATURES, column_schemas.FEATURE_COLUMNS),
        freshness_policy=dg.FreshnessPolicy.time_window(fresh_within, warn_window=fresh_within * 0.75),
        kinds={"duckdb"},
        skippable=True,
    )
    lineage = dg.AssetSpec(
        region.key(LINEAGE),
        deps=[region.key(DIFF)],
        description="Why each feature changed: `change_set`, `feature_change`, its causes and the "
        "superseded rows, written in the same transaction as the features.",
        metadata=column_schemas.table_metadata(region, "change_set", column_schemas.CHANGE_SET_COLUMNS),
        kinds={"duckdb"},
        skippable=True,
    )

    @dg.multi_asset(specs=[features, lineage], can_subset=True, **region.step_by_sequence("apply", "store"))
    def apply(context: dg.AssetExecutionContext, config: ApplyConfig) -> Iterator[dg.MaterializeResult[None]]:
        with pipeline_for(context, region) as pipeline, pipeline.session.holding() as writer:
            store = writer.store
            keys = sequences_of(context)
            if require_no_gap(store.position(), list(keys)):
                try:
                    _apply(context, pipeline, config, max(keys))
                except OnHold as error:
                    raise failure(context, region, error, **preview_if_possible(pipeline, region)) from None
            if not comes_later(context, region, graph.names):
                finish(writer, refresh=False, publish="if due")
            reporter = Reporter(context, region, store)
            _describe(context, reporter, keys)
            if not comes_later(context, region, [*graph.names, PUBLISHED]):
                reporter.published_copy()
        with newest_last(context, region, keys):
            for key in sorted(context.selected_asset_keys):
                yield dg.MaterializeResult(asset_key=key, metadata=reporter.size_of(key.path[-1]))

    return apply


def _apply(context: Context, pipeline: StepPipeline, config: ApplyConfig, last: int) -> None:
    """Between two sequences, it also refreshes the products with history."""
    now = pipeline.update(until=last, no_refresh=True, no_publish=True, **config.keywords())
    if (now.sequence or 0) < last:
        raise TryLater(f"The feed ends at sequence {now.head}, before {last}.", "Try again later.")


def _describe(context: dg.AssetExecutionContext, reporter: Reporter, keys: dict[int, str]) -> None:
    change_sets = change_sets_of(reporter.store, keys)
    ids = [each.change_set_id for each in change_sets.values()]
    reporter.change_sets(min(ids, default=0) - 1)
    for sequence, key in keys.items():
        found = {}
        if change_set := change_sets.get(sequence):
            illustrated = sequence > max(keys) - metadata.ILLUSTRATED
            found = metadata.of_change_set(reporter.store, change_set, illustrated=illustrated)
        for asset in context.selected_asset_keys:
            context.add_asset_metadata(found.get(asset.path[-1], metadata.NO_CHANGE_SET), asset, key)
    reporter.set_reported(FEATURES, max(ids, default=0))

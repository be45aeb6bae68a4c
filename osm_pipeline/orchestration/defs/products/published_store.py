"""The asset `published_store`: the readers' copy, on which other people's assets depend."""

from collections.abc import Collection, Iterator

import dagster as dg

from osm_pipeline.operations.after_write import finish
from osm_pipeline.orchestration import private_api
from osm_pipeline.orchestration.materializations import Reporter
from osm_pipeline.orchestration.names import FEATURES, GOAL_TAG, LINEAGE, PUBLISHED
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import pipeline_for
from osm_pipeline.products.refresh.graph import Graph


def published_store_asset(region: Region, graph: Graph) -> dg.AssetsDefinition:
    spec = dg.AssetSpec(
        region.key(PUBLISHED),
        deps=map(region.key, (FEATURES, LINEAGE, *graph.names)),
        description="The copy of the store that readers open. It is materialized only once the file is in "
        "place, so an asset that depends on it reads that sequence or a later one.",
        metadata={"path": dg.MetadataValue.path(region.home.published_file)},
        group_name=region.named("readers"),
        kinds={"duckdb"},
        skippable=True,
    )

    @dg.multi_asset(specs=[spec], **region.step("publish"))
    def publish(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None]]:
        with pipeline_for(context, region) as pipeline, pipeline.session.holding() as writer:
            store = writer.store
            # The settings can hold back only a sensor's run. Whoever asks for a copy gets one.
            is_asked_for = GOAL_TAG not in context.run.tags
            finish(writer, refresh=False, publish=is_asked_for or "if due")
            reporter = Reporter(context, region, store)
            values = reporter.describe_copy() if is_asked_for or reporter.has_news_for_readers() else None
        if values:
            yield dg.MaterializeResult(asset_key=spec.key, metadata=values)

    return publish


def comes_later(context: dg.AssetExecutionContext, region: Region, assets: Collection[str]) -> bool:
    """Whether the run has a step for one of these assets, which will publish or report the copy."""
    return any(region.key(name) in private_api.assets_of_run(context.job_def) for name in assets)

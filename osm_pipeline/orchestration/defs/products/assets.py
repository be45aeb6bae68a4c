"""An asset for each product. They share one step, in which each commits or fails alone."""

from collections.abc import Sequence

import dagster as dg
from pydantic import Field

from osm_pipeline._util import markdown
from osm_pipeline.alerts.incidents import incident_of_product
from osm_pipeline.errors import PipelineError, UsageError
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.model.edges import Edge
from osm_pipeline.operations.after_write import finish
from osm_pipeline.orchestration import column_schemas, metadata
from osm_pipeline.orchestration.defs.products.published_store import comes_later
from osm_pipeline.orchestration.latest import newest_last
from osm_pipeline.orchestration.materializations import Reporter
from osm_pipeline.orchestration.names import FEATURES, LINEAGE, PUBLISHED
from osm_pipeline.orchestration.partitions import change_sets_of, sequences_of
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import Context, Results, failure, pipeline_for
from osm_pipeline.orchestration.store_checks import PRODUCT_LAG, product_lag
from osm_pipeline.products.base import Product
from osm_pipeline.products.refresh.graph import Graph
from osm_pipeline.stewardship.findings import checks_of
from osm_pipeline.store.state_file import State

_LINEAGE_TABLES = ("change_set", "feature_change", "feature_change_cause", "feature_history")


class RefreshConfig(dg.Config):
    full: bool = Field(False, description="Rebuild the chosen products whole, and those that read them.")


def product_assets(region: Region, graph: Graph) -> dg.AssetsDefinition:
    specs = [_spec(region, graph, product) for product in graph.products]
    description = "It reflects the store's last change set, and its last audit found no difference."
    checks = [dg.AssetCheckSpec(PRODUCT_LAG, asset=spec.key, description=description) for spec in specs]
    step = region.step_by_sequence("products")

    @dg.multi_asset(specs=specs, check_specs=checks, can_subset=True, **step)
    def products(context: dg.AssetExecutionContext, config: RefreshConfig) -> Results:
        chosen = [name for name in graph.names if region.key(name) in context.selected_asset_keys]
        with pipeline_for(context, region) as pipeline, pipeline.session.holding() as writer:
            store = writer.store
            keys = sequences_of(context) if chosen else {}
            ids = _refresh(writer, chosen, keys, config.full) if chosen else {}
            finish(writer, refresh=False, publish="if due")  # first, so that readers wait for no event
            reporter = Reporter(context, region, store)
            failed = [name for name in chosen if name in reporter.state.failures]
            results = [_describe(context, reporter, name, ids) for name in chosen if name not in failed]
            # Dagster skips the steps after a failed one.
            if failed or not comes_later(context, region, [PUBLISHED]):
                reporter.published_copy()
        with newest_last(context, region, keys):
            yield from results
        for check in sorted(context.selected_asset_check_keys):
            yield product_lag(region, reporter.state, check.asset_key.path[-1])
        fail_if_any_failed(context, region, reporter.state, chosen)

    return products


def fail_if_any_failed(context: Context, region: Region, state: State, products: Sequence[str]) -> None:
    if failed := [name for name in products if name in state.failures]:
        error = PipelineError(
            "\n".join(f"{name} failed: {state.failures[name]}" for name in failed),
            "Nothing else waits for it, and product_sensor tries again.",
        )
        raise failure(context, region, error, incident_of_product(state, failed[0]))


def _spec(region: Region, graph: Graph, product: Product) -> dg.AssetSpec:
    edges = product.edges
    rules = markdown.table(
        ("from", "what a change refreshes"), [(_upstream_of(edge), edge.description) for edge in edges]
    )
    values: metadata.Metadata = {
        "rule": ", ".join(sorted({edge.rule or "none" for edge in edges})),
        "edges": dg.MetadataValue.md(rules),
    }
    if warnings := [edge.warning for edge in edges if edge.warning]:
        values["warning"] = " ".join(warnings)
    if product.is_table:
        values |= column_schemas.table_metadata(region, product.name, product.columns)
    description = product.description if product.built_in else markdown.escape(product.description, 2000)
    return dg.AssetSpec(
        region.key(product.name),
        deps=sorted({region.key(_asset_of(graph, edge.upstream)) for edge in edges if not edge.file}),
        description=f"{description}\n\n{rules}",
        metadata=values,
        group_name=region.named("quality" if product.name in checks_of(region.home) else "products"),
        kinds={product.storage},
        skippable=True,
    )


def _upstream_of(edge: Edge) -> str:
    layer = f", for the layer {markdown.escape(edge.layer)}" if edge.layer else ""
    return (markdown.escape(edge.file, 500) if edge.file else f"`{edge.upstream}`") + layer


def _asset_of(graph: Graph, table: str) -> str:
    if table in (*graph.names, *graph.inputs):
        return table
    return LINEAGE if table in _LINEAGE_TABLES else FEATURES


def _refresh(writer: Writer, chosen: list[str], keys: dict[int, str], full: bool) -> dict[str, int]:
    """Returns the id of each partition's change set, or 0 where it has none."""
    store = writer.store
    reached = store.position().sequence
    if reached is None or max(keys) > reached:
        raise UsageError(
            f"Sequence {max(keys)} is not applied yet: the store is at {reached}.",
            f"Select {FEATURES} too, or choose applied partitions.",
        )
    change_sets = change_sets_of(store, keys)
    ids = {sequence: each.change_set_id for sequence, each in change_sets.items()}
    # What this run has applied needs no second refresh. Products with history have had one between its diffs.
    earlier = [each.change_set_id for each in change_sets.values() if each.run_id != writer.run_id]
    finish(
        writer,
        publish=False,
        prune=False,
        products=chosen,
        full=full,
        redo=(min(earlier), max(earlier)) if earlier else None,
    )
    return {key: ids.get(sequence, 0) for sequence, key in keys.items()}


def _describe(
    context: dg.AssetExecutionContext, reporter: Reporter, product: str, ids: dict[str, int]
) -> dg.MaterializeResult[None]:
    asset, recorded = reporter.region.key(product), list(filter(None, ids.values()))
    reporter.refreshes(product, min(recorded, default=0) - 1)
    reporter.set_reported(product, max(recorded, default=0))
    refreshes = reporter.describe_refreshes(product, recorded)
    found = {key: refreshes.get(change_set_id, metadata.NO_CHANGE_SET) for key, change_set_id in ids.items()}
    first = next(iter(found.values()))
    if all(each is first for each in found.values()):
        return dg.MaterializeResult(asset_key=asset, metadata=first)
    for key, values in found.items():
        context.add_asset_metadata(values, asset, key)
    return dg.MaterializeResult(asset_key=asset)

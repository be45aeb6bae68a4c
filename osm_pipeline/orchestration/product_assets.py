"""An asset for each product. They share one step, in which each commits or fails alone."""

from collections.abc import Iterator, Sequence

import dagster as dg
from pydantic import Field

from osm_pipeline.derive.declarations import Graph, Product
from osm_pipeline.derive.refresh import refresh
from osm_pipeline.errors import PipelineError, UsageError
from osm_pipeline.orchestration import columns, facts, ledger, markdown, reporting
from osm_pipeline.orchestration.feature_assets import Materialized, recorded
from osm_pipeline.orchestration.names import FEATURES, LINEAGE, PRODUCTS_GROUP
from osm_pipeline.orchestration.partitions import SEQUENCES, sequences_of
from osm_pipeline.orchestration.publishing import publish_if_due
from osm_pipeline.orchestration.resources import RunContext, StoreResource, explained, failure
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import State

PRODUCT_LAG = "product_lag"
_LINEAGE_TABLES = ("change_set", "feature_change", "feature_change_cause", "feature_history")


class RefreshConfig(dg.Config):
    full: bool = Field(False, description="Rebuild the chosen products whole, and those that read them.")


def product_assets(graph: Graph) -> dg.AssetsDefinition:
    @dg.multi_asset(
        specs=[_spec(graph, product) for product in graph.products],
        check_specs=[
            dg.AssetCheckSpec(PRODUCT_LAG, asset=name, description="It reflects the store's last change set.")
            for name in graph.names
        ],
        group_name=PRODUCTS_GROUP,
        partitions_def=SEQUENCES,
        backfill_policy=dg.BackfillPolicy.single_run(),
        can_subset=True,
    )
    def products(
        context: dg.AssetExecutionContext, config: RefreshConfig, store: StoreResource
    ) -> Iterator[Materialized | dg.AssetCheckResult]:
        chosen = [name for name in graph.names if dg.AssetKey(name) in context.selected_asset_keys]
        with explained(context, store), store.open() as live:
            results = _refresh(context, live, chosen, config.full) if chosen else []
            state = live.save_state()
        yield from results
        for check in sorted(context.selected_asset_check_keys):
            yield lag_of(state, check.asset_key.to_user_string())
        fail_if_any_failed(context, state, chosen)

    return products


def lag_of(state: State, product: str) -> dg.AssetCheckResult:
    behind = state.position.change_set_id - state.watermarks.get(product, 0)
    error = state.failures.get(product)
    return dg.AssetCheckResult(
        asset_key=product,
        check_name=PRODUCT_LAG,
        passed=not behind and not error,
        severity=dg.AssetCheckSeverity.ERROR if error else dg.AssetCheckSeverity.WARN,
        metadata={"change_sets_behind": behind}
        | ({"finding": error, "incident": _incident(state, product)} if error else {}),
    )


def fail_if_any_failed(context: RunContext, state: State, products: Sequence[str]) -> None:
    if failed := [name for name in products if name in state.failures]:
        error = PipelineError(
            "\n".join(f"{name} failed: {state.failures[name]}" for name in failed),
            "Nothing else waits for it, and product_sensor tries again.",
        )
        raise failure(context, error, _incident(state, failed[0]))


def _incident(state: State, product: str) -> str:
    """Products that fail together, as one does with those that read it, are one incident."""
    return f"products/{state.store_id[:8]}/{state.watermarks.get(product, 0)}"


def _spec(graph: Graph, product: Product) -> dg.AssetSpec:
    edges = graph.edges_into(product.name)
    rules = markdown.table(
        ("from", "what a change refreshes"), [(f"`{edge.upstream}`", edge.description) for edge in edges]
    )
    metadata = {
        "rule": ", ".join(sorted({edge.rule or "none" for edge in edges})),
        "edges": dg.MetadataValue.md(rules),
    }
    if warnings := [edge.warning for edge in edges if edge.warning]:
        metadata["warning"] = " ".join(warnings)
    is_table = product.kind != "tiles"
    description = product.description if product.built_in else markdown.text(product.description, 2000)
    return dg.AssetSpec(
        product.name,
        deps=sorted({_asset_of(graph, edge.upstream) for edge in edges}),
        description=f"{description}\n\n{rules}",
        metadata={**metadata, **(columns.table_metadata(product.name, product.columns) if is_table else {})},
        kinds={"duckdb" if is_table else "sqlite"},
        skippable=True,
    )


def _asset_of(graph: Graph, table: str) -> str:
    if table in graph.names:
        return table
    return LINEAGE if table in _LINEAGE_TABLES else FEATURES


def _refresh(
    context: dg.AssetExecutionContext, store: Store, chosen: list[str], full: bool
) -> list[Materialized]:
    keys, reached = sequences_of(context), store.position().sequence
    if reached is None or max(keys) > reached:
        raise UsageError(
            f"Sequence {max(keys)} is not applied yet: the store is at {reached}.",
            f"Select {FEATURES} too, or choose applied partitions.",
        )
    ids = {sequence: change_set.change_set_id for sequence, change_set in recorded(store, keys).items()}
    redo = (min(ids.values()), max(ids.values())) if ids else None
    refresh(store, products=chosen, full=full, redo=redo, run_id=context.run.run_id)
    publish_if_due(store)
    state = store.save_state()
    return [
        _describe(context, store, state, name, keys, ids) for name in chosen if name not in state.failures
    ]


def _describe(
    context: dg.AssetExecutionContext,
    store: Store,
    state: State,
    product: str,
    keys: dict[int, str],
    ids: dict[int, int],
) -> Materialized:
    if ids:
        reporting.report_refreshes(context, store, state, product, min(ids.values()) - 1)
        ledger.set_reported(context.instance, state, product, max(ids.values()))
    refreshes = facts.refresh_facts(store, product, list(ids.values()))
    found = {key: refreshes.get(ids.get(sequence, 0), facts.NO_CHANGE_SET) for sequence, key in keys.items()}
    first = next(iter(found.values()))
    if all(each is first for each in found.values()):
        return dg.MaterializeResult(asset_key=product, metadata=first)
    for key, metadata in found.items():
        context.add_asset_metadata(metadata, product, key)
    return dg.MaterializeResult(asset_key=product)

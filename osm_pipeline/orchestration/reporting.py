"""Materializations for what happened outside a partitioned run: loads, corrections, the command line."""

from collections.abc import Iterator

import dagster as dg

from osm_pipeline.lineage.change_sets import ChangeSet
from osm_pipeline.orchestration import facts, ledger, partitions
from osm_pipeline.orchestration.names import DIFF, FEATURES
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import State

_MOST = 200  # after a wipe or a long absence, a backfill can report the older ones

Context = dg.AssetExecutionContext | dg.OpExecutionContext


def is_behind(instance: dg.DagsterInstance, state: State) -> bool:
    """Whether the store has done something that Dagster does not show."""
    reached = {FEATURES: state.position.change_set_id, **state.watermarks}
    return any(ledger.reported(instance, state, asset) < mark for asset, mark in reached.items())


def report_all(context: Context, store: Store) -> None:
    state = store.save_state()
    report_change_sets(context, store, state, state.position.change_set_id)
    for product, mark in state.watermarks.items():
        report_refreshes(context, store, state, product, mark)


def report_change_sets(context: Context, store: Store, state: State, last: int) -> None:
    """Reports the change sets up to `last` that Dagster has not seen."""
    for change_set, partition in _unreported(context.instance, store, state, FEATURES, last):
        illustrated = change_set.change_set_id > last - facts.ILLUSTRATED
        for asset, metadata in facts.change_set_facts(store, change_set, illustrated=illustrated).items():
            if partition or asset != DIFF:
                context.log_event(dg.AssetMaterialization(asset, metadata=metadata, partition=partition))


def report_refreshes(context: Context, store: Store, state: State, product: str, last: int) -> None:
    missed = {
        change_set.change_set_id: partition
        for change_set, partition in _unreported(context.instance, store, state, product, last)
    }
    for change_set_id, metadata in sorted(facts.refresh_facts(store, product, list(missed)).items()):
        context.log_event(
            dg.AssetMaterialization(product, metadata=metadata, partition=missed[change_set_id])
        )


def _unreported(
    instance: dg.DagsterInstance, store: Store, state: State, asset: str, last: int
) -> Iterator[tuple[ChangeSet, str | None]]:
    """Each with its partition, if it has one. They count as reported afterwards."""
    first = max(ledger.reported(instance, state, asset), last - _MOST) + 1
    if first > last:
        return
    partitions.sync(instance, store.home, state)
    keys = set(instance.get_dynamic_partitions(partitions.NAME))
    rows = store.records(
        "FROM change_set WHERE change_set_id BETWEEN ? AND ? ORDER BY change_set_id", [first, last]
    )
    for change_set in (ChangeSet(**row) for row in rows):
        key = None if change_set.sequence is None else partitions.key_of(change_set.sequence)
        yield change_set, key if key in keys and change_set.epoch == state.position.epoch else None
    ledger.set_reported(instance, state, asset, last)

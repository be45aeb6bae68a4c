"""Dagster shows the materialization that was logged last as an asset's latest, whatever its partition."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import dagster as dg

from osm_pipeline.orchestration.names import GOAL_TAG
from osm_pipeline.orchestration.region import Region
from osm_pipeline.store.state_file import read_state


@contextmanager
def newest_last(context: dg.AssetExecutionContext, region: Region, keys: Mapping[int, str]) -> Iterator[None]:
    """Around a step's results. After a range or an old partition, it logs the newest one again."""
    if len(keys) == 1 and GOAL_TAG in context.run.tags:  # the sensor's next sequence
        yield
        return
    before = {asset: newest_of(context.instance, asset) for asset in sorted(context.selected_asset_keys)}
    yield
    state = read_state(region.home)
    assert state
    for asset, earlier in before.items():
        own, latest = newest_of(context.instance, asset, keys[max(keys)]), newest_of(context.instance, asset)
        if not own or not latest or latest.run_id != context.run.run_id:  # its refresh failed
            continue
        newest = own
        # A restored store is behind what Dagster has seen.
        if earlier and _place(own) < _place(earlier):
            change_set, sequence = _place(earlier)
            is_reached = change_set <= state.position.change_set_id and sequence <= (
                state.position.sequence or 0
            )
            newest = earlier if is_reached else own
        if newest.storage_id != latest.storage_id and newest.asset_materialization:
            context.log_event(newest.asset_materialization)


def newest_of(
    instance: dg.DagsterInstance, asset: dg.AssetKey, partition: str | None = None
) -> dg.EventLogRecord | None:
    wanted = dg.AssetRecordsFilter(asset, asset_partitions=[partition] if partition else None)
    return next(iter(instance.fetch_materializations(wanted, limit=1).records), None)


def _place(record: dg.EventLogRecord) -> tuple[int, int]:
    """The last change set that it covers, and its sequence. Each is 0 where it has none."""
    values = record.asset_materialization.metadata if record.asset_materialization else {}
    covered = values.get("change_set") or values.get("change_sets")
    return int(str(covered.value).split()[-1]) if covered else 0, int(record.partition_key or 0)

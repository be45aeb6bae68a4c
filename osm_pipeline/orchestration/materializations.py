"""Materializations for what no asset's own step did: loads, corrections and the command line's work."""

import time
from collections.abc import Iterator, Sequence

import dagster as dg

from osm_pipeline.inputs.tables import inputs_in_force
from osm_pipeline.lineage.change_sets import ChangeSet
from osm_pipeline.orchestration import metadata, partitions, private_api
from osm_pipeline.orchestration.findings import with_history
from osm_pipeline.orchestration.latest import newest_of
from osm_pipeline.orchestration.names import DIFF, FEATURES, PUBLISHED
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.store_checks import StoreChecks, input_read, last_reconciliation, product_lag
from osm_pipeline.store.live import Store
from osm_pipeline.store.published import name_of_content
from osm_pipeline.store.state_file import State

# These remember the last copy that was looked at, and the content that `published_store` shows.
_COPY, _CONTENT = "published_copy", "published_content"
_MOST_REPORTED = 200  # after a wipe or a long absence, a backfill can report the older ones

Context = dg.AssetExecutionContext | dg.OpExecutionContext


def is_behind(instance: dg.DagsterInstance, region: Region, state: State) -> bool:
    """Whether the store has done something that Dagster does not show."""
    reached = {FEATURES: state.position.change_set_id, **state.watermarks}
    unreported = any(_reported(instance, region, state, asset) < mark for asset, mark in reached.items())
    unreported |= any(
        region.recall(instance, f"input/{name}") != _version_of(state, name) for name in state.inputs
    )
    return unreported or _has_new_copy(instance, region, state)


def reported_copy(instance: dg.DagsterInstance, region: Region) -> str | None:
    """Names the content that `published_store` shows."""
    return region.recall(instance, _CONTENT)


class Reporter:
    def __init__(self, context: Context, region: Region, store: Store) -> None:
        self.context, self.instance, self.region, self.store = context, context.instance, region, store
        self.state = store.save_state()

    def everything(self) -> None:
        self.change_sets(self.state.position.change_set_id)
        self._inputs()
        for product, mark in self.state.watermarks.items():
            self.refreshes(product, mark)
            self._rebuild(product, mark)
        self.published_copy()
        self.checks()

    def checks(self) -> None:
        """Dagster hides an asset's checks at each materialization, until they have new results."""
        region, state = self.region, self.state
        results = (
            *StoreChecks(self.instance, region, self.store).results(),
            *(product_lag(region, state, name) for name in state.watermarks),
            *(input_read(region, state, name) for name in state.inputs),
            *([] if state.discrepancies is None else [last_reconciliation(self.instance, region, state)]),
        )
        private_api.log_checks(self.context, results)

    def change_sets(self, last: int) -> None:
        """Reports the change sets up to `last` that Dagster has not seen."""
        if not (unreported := [*self._unreported(FEATURES, last)]):
            return
        fetched = newest_of(self.instance, self.region.key(DIFF))
        for change_set, partition in unreported:
            illustrated = change_set.change_set_id > last - metadata.ILLUSTRATED
            by_asset = metadata.of_change_set(self.store, change_set, illustrated=illustrated)
            for asset, values in by_asset.items():
                if partition or asset != DIFF:
                    self._log(asset, values, partition)
        # This run has begun with a later diff, which must stay the latest.
        if fetched and fetched.run_id == self.context.run.run_id and fetched.asset_materialization:
            self.context.log_event(fetched.asset_materialization)

    def refreshes(self, product: str, last: int) -> None:
        missed = {each.change_set_id: partition for each, partition in self._unreported(product, last)}
        for change_set_id, values in sorted(self.describe_refreshes(product, list(missed)).items()):
            self._log(product, values, missed[change_set_id])

    def published_copy(self) -> None:
        if self.has_news_for_readers():
            self._log(PUBLISHED, self.describe_copy())

    def has_news_for_readers(self) -> bool:
        """A reconciliation or a failed refresh gives a new copy too, but no reason to read it."""
        if not _has_new_copy(self.instance, self.region, self.state):
            return False
        is_news = reported_copy(self.instance, self.region) != name_of_content(self.store, self.state)
        if not is_news:
            self.region.remember(self.instance, _COPY, _copy_of(self.state))
        return is_news

    def describe_copy(self) -> metadata.Metadata:
        """The metadata for `published_store`. The copy counts as reported afterwards."""
        self.region.remember(self.instance, _COPY, _copy_of(self.state))
        self.region.remember(self.instance, _CONTENT, name_of_content(self.store, self.state))
        return {
            "path": dg.MetadataValue.path(self.store.home.published_file),
            "sequence": self.state.published_sequence,
            "change_set": self.state.published_change_set_id,
        }

    def describe_refreshes(self, product: str, change_sets: Sequence[int]) -> dict[int, metadata.Metadata]:
        refreshes = metadata.of_refreshes(self.store, product, change_sets)
        return with_history(self.region, self.store, product, refreshes)

    def describe_input(self, name: str) -> metadata.Metadata | None:
        """None if it has no table. It counts as reported afterwards."""
        self.region.remember(self.instance, f"input/{name}", _version_of(self.state, name))
        version = inputs_in_force(self.store).get(name)
        return metadata.of_input(self.store, version) if version else None

    def set_reported(self, asset: str, last: int) -> None:
        newest = max(last, _reported(self.instance, self.region, self.state, asset))
        self.region.remember(self.instance, f"reported/{self.state.store_id}/{asset}", str(newest))

    def size_of(self, asset: str) -> metadata.Metadata:
        """Dagster shows the last materialization's row count as the asset's, whatever its partition."""
        return {"dagster/row_count": self.state.features} if asset == FEATURES else {}

    def _inputs(self) -> None:
        for name, read in self.state.inputs.items():
            is_new = self.region.recall(self.instance, f"input/{name}") != _version_of(self.state, name)
            if is_new and (values := self.describe_input(name)) and not read.error:
                self._log(name, values)

    def _rebuild(self, product: str, mark: int) -> None:
        """Reports a refresh that no new change set called for, such as one with `full` or new settings."""
        sql = "SELECT arg_max(refreshed_at, refresh_id) FROM refresh_log WHERE product = ? AND error IS NULL"
        built = self.store.value(sql, [product])
        shown = self.instance.get_latest_materialization_event(self.region.key(product))
        # A time in the future, from a clock that was ahead, would otherwise be news at every look.
        if built and (not shown or shown.timestamp < built.timestamp() <= time.time()):
            for _, partition in self._with_partitions(mark, mark):
                for values in self.describe_refreshes(product, [mark]).values():
                    self._log(product, values, partition)

    def _log(self, asset: str, values: metadata.Metadata, partition: str | None = None) -> None:
        values = values | self.size_of(asset)
        self.context.log_event(dg.AssetMaterialization(self.region.key(asset), None, values, partition))

    def _unreported(self, asset: str, last: int) -> Iterator[tuple[ChangeSet, str | None]]:
        """They count as reported afterwards."""
        first = max(_reported(self.instance, self.region, self.state, asset), last - _MOST_REPORTED) + 1
        if first <= last:
            yield from self._with_partitions(first, last)
            self.set_reported(asset, last)

    def _with_partitions(self, first: int, last: int) -> Iterator[tuple[ChangeSet, str | None]]:
        """Each of these change sets, with its partition if it has one."""
        partitions.sync(self.instance, self.region, self.state)
        keys = set(self.instance.get_dynamic_partitions(self.region.partitions_name))
        sql = "FROM change_set WHERE change_set_id BETWEEN ? AND ? ORDER BY change_set_id"
        for change_set in (ChangeSet(**row) for row in self.store.records(sql, [first, last])):
            key = None if change_set.sequence is None else partitions.key_of(change_set.sequence)
            yield change_set, key if key in keys and change_set.epoch == self.state.position.epoch else None


def _reported(instance: dg.DagsterInstance, region: Region, state: State, asset: str) -> int:
    """The newest change set for which the asset has a materialization."""
    newest = int(region.recall(instance, f"reported/{state.store_id}/{asset}") or 0)
    # A restored backup takes the store back, and later ids then mean other change sets.
    return min(newest, state.position.change_set_id)


def _version_of(state: State, name: str) -> str:
    read = state.inputs.get(name)
    return f"{state.store_id} {read and read.change_set_id} {read and read.error}"


def _has_new_copy(instance: dg.DagsterInstance, region: Region, state: State) -> bool:
    return state.is_published and _copy_of(state) != region.recall(instance, _COPY)


def _copy_of(state: State) -> str:
    """The time is part of it, because a restored store counts the same revisions again."""
    return f"{state.revision} {state.position.applied_at}"

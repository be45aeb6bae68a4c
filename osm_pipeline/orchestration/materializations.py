"""Materializations for what no asset's own step did: loads, corrections and the command line's work."""

import time
from collections.abc import Iterator

import dagster as dg

from osm_pipeline.inputs.tables import inputs_in_force
from osm_pipeline.lineage.change_sets import ChangeSet
from osm_pipeline.orchestration import metadata, partitions, private_api
from osm_pipeline.orchestration.names import DIFF, FEATURES, GUARDS, INPUT_READ, PUBLISHED
from osm_pipeline.orchestration.region import Region
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import State

_COPY = "published_copy"  # remembers the copy that `published_store` shows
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
    """Names the copy that `published_store` shows."""
    return region.recall(instance, _COPY)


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
        self._emptied_quarantine()
        self.published_copy()

    def change_sets(self, last: int) -> None:
        """Reports the change sets up to `last` that Dagster has not seen."""
        for change_set, partition in self._unreported(FEATURES, last):
            illustrated = change_set.change_set_id > last - metadata.ILLUSTRATED
            by_asset = metadata.of_change_set(self.store, change_set, illustrated=illustrated)
            for asset, values in by_asset.items():
                if partition or asset != DIFF:
                    self._log(asset, values, partition)

    def refreshes(self, product: str, last: int) -> None:
        missed = {each.change_set_id: partition for each, partition in self._unreported(product, last)}
        for change_set_id, values in sorted(metadata.of_refreshes(self.store, product, list(missed)).items()):
            self._log(product, values, missed[change_set_id])

    def published_copy(self) -> None:
        if _has_new_copy(self.instance, self.region, self.state):
            self._log(PUBLISHED, self.describe_copy())

    def describe_copy(self) -> metadata.Metadata:
        """The metadata for `published_store`. The copy counts as reported afterwards."""
        self.region.remember(self.instance, _COPY, _copy_of(self.state))
        return {
            "path": dg.MetadataValue.path(self.store.home.published_file),
            "sequence": self.state.published_sequence,
            "change_set": self.state.published_change_set_id,
        }

    def describe_input(self, name: str) -> metadata.Metadata | None:
        """None if it has no table. It counts as reported afterwards."""
        self.region.remember(self.instance, f"input/{name}", _version_of(self.state, name))
        version = inputs_in_force(self.store).get(name)
        return metadata.of_input(self.store, version) if version else None

    def input_check(self, name: str) -> dg.AssetCheckResult:
        error = self.state.inputs[name].error if name in self.state.inputs else None
        found = {"finding": error} if error else {}
        return dg.AssetCheckResult(
            asset_key=self.region.key(name), check_name=INPUT_READ, passed=not error, metadata=found
        )

    def set_reported(self, asset: str, last: int) -> None:
        newest = max(last, _reported(self.instance, self.region, self.state, asset))
        self.region.remember(self.instance, f"reported/{self.state.store_id}/{asset}", str(newest))

    def size_of(self, asset: str) -> metadata.Metadata:
        """Dagster shows the last materialization's row count as the asset's, whatever its partition."""
        return {"dagster/row_count": self.state.features} if asset == FEATURES else {}

    def _inputs(self) -> None:
        for name, read in self.state.inputs.items():
            if self.region.recall(self.instance, f"input/{name}") != _version_of(self.state, name):
                if (values := self.describe_input(name)) and not read.error:
                    self._log(name, values)
                check = self.input_check(name)
                evaluation = dg.AssetCheckEvaluation(
                    self.region.key(name), INPUT_READ, check.passed, check.metadata
                )
                self.instance.report_runless_asset_event(evaluation)

    def _rebuild(self, product: str, mark: int) -> None:
        """Reports a refresh that no new change set called for, such as one with `full` or new settings."""
        sql = "SELECT arg_max(refreshed_at, refresh_id) FROM refresh_log WHERE product = ? AND error IS NULL"
        built = self.store.value(sql, [product])
        shown = self.instance.get_latest_materialization_event(self.region.key(product))
        # A time in the future, from a clock that was ahead, would otherwise be news at every look.
        if built and (not shown or shown.timestamp < built.timestamp() <= time.time()):
            for _, partition in self._with_partitions(mark, mark):
                for values in metadata.of_refreshes(self.store, product, [mark]).values():
                    self._log(product, values, partition)

    def _emptied_quarantine(self) -> None:
        """The check would otherwise go on failing until the feed has another diff."""
        check = dg.AssetCheckKey(self.region.key(FEATURES), GUARDS)
        if not self.state.open_cases and "open_cases" in private_api.last_check_metadata(
            self.instance, check
        ):
            self.instance.report_runless_asset_event(dg.AssetCheckEvaluation(check.asset_key, GUARDS, True))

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
    return state.is_published and _copy_of(state) != reported_copy(instance, region)


def _copy_of(state: State) -> str:
    """The time is part of it, because a restored store counts the same revisions again."""
    return f"{state.revision} {state.position.applied_at}"

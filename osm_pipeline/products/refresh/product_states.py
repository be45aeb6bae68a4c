"""Reads from the store how far behind each product is, and plans from that. It writes nothing."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache, partial

import duckdb
import pyarrow as pa

from osm_pipeline._util.files import stamp_of_pattern
from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.errors import UsageError
from osm_pipeline.features.class_views import class_names
from osm_pipeline.inputs.tables import changed_rows
from osm_pipeline.lineage.change_sets import last_load
from osm_pipeline.lineage.changes import Changes, read_changes
from osm_pipeline.lineage.member_changes import changed_members
from osm_pipeline.model.edges import AREAS, FEATURES, MEMBERSHIP, TAG_PREFIX, Reading
from osm_pipeline.products.base import OUTSIDE, Product, Record, hash_of
from osm_pipeline.products.refresh import planner
from osm_pipeline.products.refresh.graph import graph_of
from osm_pipeline.products.refresh.observed import observed_edges
from osm_pipeline.products.refresh.planner import Backlog, Plan
from osm_pipeline.products.refresh.watermarks import read_records
from osm_pipeline.products.scope import Budget, Step
from osm_pipeline.store.live import Store

# A compaction drops the ways and relations that a region no longer needs.
_LAST_DROP = "SELECT compacted_through FROM internal.store WHERE EXISTS (FROM internal.region_zones)"


def plan_pending(store: Store) -> Plan:
    """What `refresh` would do now."""
    states = ProductStates(store)
    return states.exact_plan(states.pending(states.graph.names))


def plan_for(store: Store, first: int, last: int) -> Plan:
    """What these change sets call for, if every product was current just before them.

    It works inside an open transaction, and so sees a change set that is about to be rolled back.
    """
    states = ProductStates(store)
    states.check_range(first, last)
    rebuild = "it is built for the first time" if first == 1 else None
    sizes = {name: watermark.size for name, watermark in states.watermarks.items()}
    return states.exact_plan({name: Backlog(first, last, size, rebuild) for name, size in sizes.items()})


class ProductStates:
    """The store's products at one moment."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.graph = graph_of(store.home, partial(observed_edges, store))
        self.head, features, *self._row_builder = store.rows(
            """SELECT change_set_id, coalesce(features_total, 0), store.mapping_fingerprint, builder_version
               FROM internal.store, replication_state LEFT JOIN change_set USING (change_set_id)"""
        )[0]
        self.budget = Budget(store.home.settings.refresh, features)
        self._changes: dict[tuple[int, int], Changes] = {}
        self._stamps = {file: stamp_of_pattern(file) for file in self.graph.files()}
        self.fingerprints, self.watermarks, records = {}, {}, read_records(store)
        for each in self.graph.products:
            self.fingerprints[each.name] = self._fingerprint(each)
            self.watermarks[each.name] = each.watermark(
                store, self.fingerprints[each.name], records.get(each.name, Record())
            )

    def is_current(self, name: str) -> bool:
        return self.watermarks[name].change_set_id == self.head and not self.watermarks[name].rebuild

    def files_of(self, name: str) -> dict[str, str]:
        """Those that define the product or that it reads, with the stamps that its fingerprint goes by."""
        return dict(self.graph.product(name).sources) | {
            file: self._stamps[file] for file in self.graph.files([name])
        }

    def lagging(self) -> list[str]:
        return [name for name in self.graph.names if not self.is_current(name)]

    def differences(self, progress: Progress = silent) -> dict[str, tuple[int, str]]:
        """How each current product differs from a full build. Call it outside a transaction."""
        current = (each for each in self.graph.products if self.is_current(each.name))
        found = {each.name: self.compare(each, progress) for each in current}
        return {name: (count, detail) for name, (count, detail) in found.items() if count}

    def check_classes(self, product: Product) -> None:
        """A misspelt class would make the planner skip a refresh that is needed."""
        known, file = class_names(self.store), self.store.home.settings_file
        declared = (edge for edge in product.edges if not edge.is_summary and edge.origin != "derived")
        if unknown := [name for edge in declared for name in edge.reads.classes or () if name not in known]:
            key = product.classes_setting or f"edges into {product.name}"
            raise invalid(
                file, key, f"the mapping has no class {unknown[0]!r}", f"Choose from {', '.join(known)}."
            )

    def check_range(self, first: int, last: int) -> None:
        if first < 1 or last > self.head:
            raise UsageError(
                f"Change sets {first} to {last} are not all in the store.", f"Choose from 1 to {self.head}."
            )

    def pending(
        self,
        names: Collection[str],
        forced: Mapping[str, str] | None = None,
        redo: tuple[int, int] | None = None,
    ) -> dict[str, Backlog]:
        backlogs = {}
        for name in names:
            watermark = self.watermarks[name]
            first, last, again = watermark.change_set_id + 1, self.head, False
            rebuild = (forced or {}).get(name) or watermark.rebuild
            if redo and redo[0] <= min(redo[1], watermark.change_set_id):
                first, last, again = redo[0], redo[1] if first > last else last, True
                rebuild = rebuild or ("the first load is redone" if first == 1 else None)
            if rebuild:
                first, last = 1, self.head
            backlogs[name] = Backlog(first, last, watermark.size, rebuild, again)
        return backlogs

    def plan(self, backlogs: dict[str, Backlog]) -> Plan:
        ranges = {(backlog.first, backlog.last) for backlog in backlogs.values() if backlog.needs_changes}
        return planner.plan(self.graph, backlogs, {span: self.changes(*span) for span in ranges})

    def changes(self, first: int, last: int) -> Changes:
        if (first, last) in self._changes:
            return self._changes[first, last]
        edges = [edge for edge in self.graph.edges if edge.upstream in (FEATURES, AREAS)]
        keys = {key for edge in edges if not edge.is_summary for key in edge.keys}
        keys |= {column for edge in edges for each in edge.readings for column in each.columns}
        keys |= {TAG_PREFIX + key for edge in edges for key, _ in edge.tagged}
        self._changes[first, last] = changes = replace(
            read_changes(self.store, first, last, limit=self.budget.features, keys=keys),
            rows_of=cache(partial(self._changed_rows, first, last)),
        )
        return changes

    def resolved(self, step: Step) -> Step:
        if step.scope != "partial":
            return step
        return self.graph.product(step.product).resolve(self.store, step, self.budget)

    def exact_plan(self, backlogs: dict[str, Backlog]) -> Plan:
        """With the true size of each step."""
        plan, steps = self.plan(backlogs), []
        for step in map(self.resolved, plan.steps):
            if step.scope != "skip":
                step = replace(step, size=self.graph.product(step.product).size_of(self.store, step))
            steps.append(step)
        return replace(plan, steps=tuple(steps))

    def _changed_rows(self, first: int, last: int, reading: Reading) -> pa.Table | str:
        read = changed_members if reading.rows.table in MEMBERSHIP else changed_rows
        values = read(self.store, first, last, reading)
        if not isinstance(values, str) and len(values) > self.budget.members:
            return f"a partial would cost more: {len(values):,} rows of {reading.rows.table} changed"
        return values

    def compare(self, product: Product, progress: Progress) -> tuple[int, str]:
        try:
            return product.compare(self.store, progress)
        except duckdb.IOException as error:  # a file that it reads has gone, or is damaged
            self.store.verify()
            return 1, f"it cannot be compared with a rebuild: {str(error).splitlines()[0]}"

    def _fingerprint(self, product: Product) -> str:
        own = product.fingerprint(self.store, self.graph.definition(product.name))
        chain = [*map(self.graph.product, sorted(self.graph.with_upstream([product.name])))]
        if all(each.built_in for each in chain):
            return own
        # A user's product may read the class views. The mapping and the row builder decide their typed
        # columns, which can change although no row does.
        own, outside = hash_of(own, self._row_builder), list[object]()
        if files := self.graph.files(each.name for each in chain):
            outside += (self._stamps[file] for file in files)
        if any("osm_changeset" in each.tables for each in chain):
            outside.append(self.store.value("SELECT osm_changeset_writes FROM internal.store"))
        if any(edge.upstream in MEMBERSHIP for each in chain for edge in each.edges):
            outside.append(self.store.value(_LAST_DROP))
        if product.history and product.history.is_inside_only:  # a load may move the edge of the data
            outside.append(last_load(self.store))
        outside += filter(None, (each.fingerprint(self.store, "") for each in chain if each is not product))
        return own + (OUTSIDE + hash_of(*outside) if any(outside) else "")

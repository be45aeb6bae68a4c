"""Reads from the store how far behind each product is, and plans from that. It writes nothing."""

from collections.abc import Collection
from dataclasses import replace

import duckdb

from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.errors import UsageError
from osm_pipeline.lineage.changes import read_changes
from osm_pipeline.model.edges import AREAS, FEATURES
from osm_pipeline.products.base import Product, hash_of
from osm_pipeline.products.refresh import planner
from osm_pipeline.products.refresh.edge_checks import with_safe_edges
from osm_pipeline.products.refresh.graph import graph_of
from osm_pipeline.products.refresh.planner import Backlog, Plan
from osm_pipeline.products.scope import Budget, Step
from osm_pipeline.store.live import Store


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
        self.graph = with_safe_edges(store, graph_of(store.home))
        self.head, features, *self._row_builder = store.rows(
            """SELECT change_set_id, coalesce(features_total, 0), store.mapping_fingerprint, builder_version
               FROM internal.store, replication_state LEFT JOIN change_set USING (change_set_id)"""
        )[0]
        self.budget = Budget(store.home.settings.refresh, features)
        self.fingerprints, self.watermarks = {}, {}
        for each in self.graph.products:
            self.fingerprints[each.name] = self._fingerprint(each)
            self.watermarks[each.name] = each.watermark(store, self.fingerprints[each.name])

    def is_current(self, name: str) -> bool:
        return self.watermarks[name].change_set_id == self.head and not self.watermarks[name].rebuild

    def lagging(self) -> list[str]:
        return [name for name in self.graph.names if not self.is_current(name)]

    def differences(self, progress: Progress = silent) -> dict[str, tuple[int, str]]:
        """How each current product differs from a full build. Call it outside a transaction."""
        current = (each for each in self.graph.products if self.is_current(each.name))
        found = {each.name: self._compare(each, progress) for each in current}
        return {name: (count, detail) for name, (count, detail) in found.items() if count}

    def check_range(self, first: int, last: int) -> None:
        if first < 1 or last > self.head:
            raise UsageError(
                f"Change sets {first} to {last} are not all in the store.", f"Choose from 1 to {self.head}."
            )

    def pending(
        self, names: Collection[str], forced: Collection[str] = (), redo: tuple[int, int] | None = None
    ) -> dict[str, Backlog]:
        backlogs = {}
        for name in names:
            watermark = self.watermarks[name]
            first, last, again = watermark.change_set_id + 1, self.head, False
            rebuild = "a full refresh was asked for" if name in forced else watermark.rebuild
            if redo and redo[0] <= min(redo[1], watermark.change_set_id):
                first, last, again = redo[0], redo[1] if first > last else last, True
                rebuild = rebuild or ("the first load is redone" if first == 1 else None)
            if rebuild:
                first, last = 1, self.head
            backlogs[name] = Backlog(first, last, watermark.size, rebuild, again)
        return backlogs

    def plan(self, backlogs: dict[str, Backlog]) -> Plan:
        edges = [edge for edge in self.graph.edges if edge.upstream in (FEATURES, AREAS)]
        keys = {key for edge in edges for key in edge.keys}
        ranges = {(backlog.first, backlog.last) for backlog in backlogs.values() if backlog.needs_changes}
        changes = {
            span: read_changes(self.store, *span, limit=self.budget.features, keys=keys) for span in ranges
        }
        return planner.plan(self.graph, backlogs, changes)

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

    def _compare(self, product: Product, progress: Progress) -> tuple[int, str]:
        try:
            return product.compare(self.store, progress)
        except duckdb.IOException as error:  # a file that it reads has gone, or is damaged
            self.store.verify()
            return 1, f"it cannot be compared with a rebuild: {str(error).splitlines()[0]}"

    def _fingerprint(self, product: Product) -> str:
        own = product.fingerprint(self.store, self.graph.definition(product.name))
        chain = [*map(self.graph.product, self.graph.with_upstream([product.name]))]
        if all(each.built_in for each in chain):
            return own
        if any(each.reads_osm_changesets(self.store) for each in chain):  # they arrive without a change set
            own = hash_of(own, self.store.value("SELECT osm_changeset_writes FROM internal.store"))
        # A user's product may read the class views. The mapping and the row builder decide their typed
        # columns, which can change although no row does.
        return hash_of(own, self._row_builder)

"""Runs a plan: each product in its own transaction, with its own watermark and a row in `refresh_log`."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace

import duckdb

from osm_pipeline._util.checksums import DamagedFile
from osm_pipeline._util.interruption import is_interruption
from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.errors import PipelineError, UsageError
from osm_pipeline.products.base import Built, Product, setting_of
from osm_pipeline.products.refresh import watermarks
from osm_pipeline.products.refresh.edge_checks import check_edges
from osm_pipeline.products.refresh.log import is_repeated, log_refresh, prune_log, record_groups
from osm_pipeline.products.refresh.product_states import ProductStates
from osm_pipeline.products.refresh.refreshed import Refreshed
from osm_pipeline.products.scope import Step
from osm_pipeline.store.damage import is_damage
from osm_pipeline.store.live import Store
from osm_pipeline.store.user_queries import message_of


def refresh(
    store: Store,
    *,
    products: Collection[str] | None = None,
    full: bool = False,
    redo: tuple[int, int] | None = None,
    run_id: str | None = None,
    progress: Progress = silent,
) -> list[Refreshed]:
    """Brings products up to the store's last change set, and reports on each in dependency order.

    `products` also takes in the lagging products that they read and, with `full`, those that read them.
    `redo` is a range of change sets whose scopes are built again from current data.
    A product's failure is recorded and returned, not raised. Bad settings or arguments are raised.
    """
    states = ProductStates(store)
    graph = states.graph
    asked = set(graph.names if products is None else products)
    if unknown := sorted(asked.difference(graph.names)):
        raise UsageError(f"There is no product {unknown[0]!r}.", f"Choose from: {', '.join(graph.names)}.")
    if redo:
        states.check_range(*redo)
    watermarks.record_graph(store, graph)
    if full:
        asked = graph.with_downstream(asked)
    lagging = [name for name in graph.with_upstream(asked) - asked if not states.is_current(name)]
    backlogs = states.pending(asked, asked if full else (), redo) | states.pending(lagging)

    results: dict[str, Refreshed] = {}
    began = time.perf_counter()  # planning counts towards the first product
    for step in states.plan(backlogs).steps:
        progress(f"refreshing {step.product}", len(results), len(backlogs))
        run = _ProductRun(states, graph.product(step.product), run_id, began)
        parents = [results[name] for name in graph.parents(step.product) if name in results]
        if failed := [each.product for each in parents if each.error]:
            error = f"{failed[0]}, which it reads, failed.\nMend that product first."
            results[step.product] = run.fail(step, error)
        else:
            results[step.product] = run.attempt(step, progress, forced=full and step.product in asked)
        began = time.perf_counter()
    prune_log(store)
    store.save_state()
    return list(results.values())


@dataclass(frozen=True)
class _ProductRun:
    states: ProductStates
    product: Product
    run_id: str | None
    began: float

    def attempt(
        self, planned: Step, progress: Progress, *, forced: bool, is_last_try: bool = False
    ) -> Refreshed:
        states, product, store, step = self.states, self.product, self.states.store, planned
        fingerprint = states.fingerprints[product.name]
        if step.first_change_set_id > step.change_set_id:
            # A product outside the store commits before its row here does, so a crash can leave that behind.
            watermarks.mark_current(store, product.name, states.head, fingerprint)
            return self._result(Built(step), states.head)
        try:
            product.prepare(store)
            step = states.resolved(step)
            if step.scope == "full":
                check_edges(store, states.graph, product)
            carry_out = product.build if step.scope == "full" else product.refresh
            with carry_out(store, step, fingerprint, progress) as built:
                if forced:  # a rebuild on request may mend rows that no change set accounts for
                    readers = states.graph.with_downstream([product.name]) - {product.name}
                    watermarks.mark_stale(store, readers)
                watermarks.mark_current(store, product.name, states.head, fingerprint)
                return self._log(built, states.head)
        except Exception as error:  # whatever it is, it must not stop the other products
            if is_interruption(error):
                raise
            if is_damage(error):
                store.verify()  # it may as well be a file that the product reads
            if isinstance(error, DamagedFile) and not is_last_try:
                store.index.discard()
                return self.attempt(planned, progress, forced=forced, is_last_try=True)
            return self.fail(step, _explain(error, product, store))

    def fail(self, step: Step, error: str) -> Refreshed:
        reached = self.states.watermarks[self.product.name].change_set_id
        store, nothing = self.states.store, Built(replace(step, size=0))
        with store.transaction():
            watermarks.mark_failed(store, self.product.name, reached, error)
            if is_repeated(store, self.product.name, step.change_set_id, error):  # readers have no news then
                return self._result(nothing, reached, error)
            return self._log(nothing, reached, error)

    def _log(self, built: Built, reached: int, error: str | None = None) -> Refreshed:
        store, result = self.states.store, self._result(built, reached, error)
        log_refresh(store, built, result, self.run_id)
        if self.product.is_table and built.step.scope == "partial" and not error:
            record_groups(store, built.step)
        return result

    def _result(self, built: Built, reached: int, error: str | None = None) -> Refreshed:
        step, seconds = built.step, time.perf_counter() - self.began
        why = f"{step.why} (redone)" if step.redo else step.why
        return Refreshed(
            step.product, reached, step.scope, why, step.size, step.unit, seconds, error, built.warning
        )


def _explain(error: Exception, product: Product, store: Store) -> str:
    if isinstance(error, PipelineError):
        return str(error)
    remedy = "Remove the cause, then run `osm-pipeline refresh`."
    if isinstance(error, duckdb.OutOfMemoryException):
        remedy = f"Raise store.memory_limit_mb in {store.home.settings_file}."
    elif isinstance(error, duckdb.Error) and not product.built_in:
        remedy = f"Check {setting_of(store.home, product)} in {store.home.settings_file}."
    cause = message_of(error).partition("\n")[0]
    return f"{cause if isinstance(error, duckdb.Error) else f'{type(error).__name__}: {cause}'}\n{remedy}"

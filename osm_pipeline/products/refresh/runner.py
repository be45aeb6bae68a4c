"""Runs a plan: each product in its own transaction, with its own watermark and a row in `refresh_log`."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import duckdb

from osm_pipeline._util.checksums import DamagedFile
from osm_pipeline._util.interruption import is_interruption
from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.errors import PipelineError, UsageError
from osm_pipeline.products.base import Built, Product, setting_of
from osm_pipeline.products.history.recorder import Recorder
from osm_pipeline.products.refresh import audit, watermarks
from osm_pipeline.products.refresh.log import is_repeated, log_refreshes, prune_log, record_groups
from osm_pipeline.products.refresh.observed import note_reads
from osm_pipeline.products.refresh.product_states import ProductStates
from osm_pipeline.products.refresh.refreshed import UP_TO_DATE, Refreshed
from osm_pipeline.products.scope import Step
from osm_pipeline.store.damage import is_damage
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import update_state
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
    asked = set(states.graph.names if products is None else products)
    if unknown := sorted(asked.difference(states.graph.names)):
        raise UsageError(
            f"There is no product {unknown[0]!r}.", f"Choose from: {', '.join(states.graph.names)}."
        )
    if redo:
        states.check_range(*redo)
    if full:
        asked = states.graph.with_downstream(asked)
    rounds = _Rounds(store, asked, run_id, progress)
    rounds.run(states, dict.fromkeys(asked if full else (), "a full refresh was asked for"), redo)
    if stale := rounds.audit():
        rounds.run(ProductStates(store), stale)
    prune_log(store)
    states, before = rounds.states, store.save_state()
    files = {
        name: states.files_of(name) if name in rounds.results else before.product_files.get(name, {})
        for name in states.graph.names
    }
    is_audited = before.audit_findings or any(each.is_audited for each in states.graph.products)
    noted = {name: each for name, each in files.items() if each}, audit.findings(store) if is_audited else {}
    if noted != (before.product_files, before.audit_findings):
        update_state(store.home, product_files=noted[0], audit_findings=noted[1])
    return [rounds.results[name] for name in states.graph.names if name in rounds.results]


class _Rounds:
    """One round is enough, unless a product turns out to read more, or to change more, than was planned."""

    states: ProductStates

    def __init__(self, store: Store, asked: set[str], run_id: str | None, progress: Progress) -> None:
        self._store, self._asked, self._run_id, self._progress = store, asked, run_id, progress
        self.results: dict[str, Refreshed] = {}

    def run(
        self, states: ProductStates, forced: Mapping[str, str], redo: tuple[int, int] | None = None
    ) -> None:
        """`forced` has the products to rebuild whatever their state, each with the reason."""
        self.states, graph = states, states.graph
        watermarks.record_graph(self._store, graph)
        lagging = [
            name for name in graph.with_upstream(self._asked) - self._asked if not states.is_current(name)
        ]
        backlogs = states.pending(self._asked, forced, redo) | states.pending(lagging)
        began, has_learnt = time.perf_counter(), False  # planning counts towards the first product
        to_plan_again: set[str] = set()
        unrecorded: list[tuple[Built, Refreshed]] = []
        for done, step in enumerate(states.plan(backlogs).steps):
            if step.product in to_plan_again:
                continue
            self._progress(f"refreshing {step.product}", done, len(backlogs))
            run = _ProductRun(states, graph.product(step.product), self._run_id, began, unrecorded)
            parents = [self.results[name] for name in graph.parents(step.product) if name in self.results]
            if failed := [each.product for each in parents if each.error]:
                result = run.fail(step, f"{failed[0]}, which it reads, failed.\nMend that product first.")
            else:
                result = run.attempt(step, self._progress, forced=step.product in forced)
            if result.why != UP_TO_DATE or step.product not in self.results:
                self.results[step.product] = result
            began, has_learnt = time.perf_counter(), has_learnt or run.has_learnt
            to_plan_again |= run.outdated
        if unrecorded:
            with self._store.transaction():
                _record(states, unrecorded, self._run_id)
        if has_learnt or to_plan_again:
            self.run(ProductStates(self._store), {})

    def audit(self) -> dict[str, str]:
        """Compares those that are due with a rebuild. Returns the ones that differ, each with the reason."""
        store, states, stale = self._store, self.states, {}
        audited = [each for each in states.graph.products if each.is_audited]
        for product in audited:
            result, share = (
                self.results.get(product.name),
                store.home.settings.refresh.audit_share / len(audited),
            )
            if result and not result.error and audit.is_due(store, product.name, share):
                began = time.perf_counter()
                count, detail = states.compare(product, self._progress)
                audit.record_audit(store, product, states.fingerprints[product.name], began, count, detail)
                if count:
                    stale[product.name] = "an audit found that it differs from its rebuild"
        return stale


@dataclass
class _ProductRun:
    states: ProductStates
    product: Product
    run_id: str | None
    began: float
    unrecorded: list[tuple[Built, Refreshed]]  # the skips of this round, which are recorded together
    has_learnt: bool = False  # that the product reads more than was known
    outdated: set[str] = field(default_factory=set)  # the readers whose plans no longer hold

    def attempt(
        self, planned: Step, progress: Progress, *, forced: bool, is_last_try: bool = False
    ) -> Refreshed:
        states, product, store, step = self.states, self.product, self.states.store, planned
        fingerprint = states.fingerprints[product.name]
        if step.first_change_set_id > step.change_set_id:
            # A product outside the store commits before its row here does, so a crash can leave that behind.
            watermarks.mark_current(store, states.head, {product.name: fingerprint})
            return self._result(Built(step), states.head)
        try:
            product.prepare(store)
            step = states.resolved(step)
            if step.scope == "full":
                states.check_classes(product)
            carry_out = product.build if step.scope == "full" else product.refresh
            recorder = Recorder(states, product, step)
            with carry_out(store, step, fingerprint, progress) as built:
                recorder.record(built.step)
                readers = states.graph.with_downstream([product.name]) - {product.name}
                if (step.scope, built.step.scope) == ("partial", "full"):  # its types may have changed
                    self.outdated = readers
                if forced or self.outdated:  # a rebuild on request may mend rows that no change accounts for
                    watermarks.mark_stale(store, readers)
                self.has_learnt |= note_reads(store, states.graph, product)
                result = self._result(built, states.head)
                if built.step.scope != "skip":
                    refresh_id = _record(states, [(built, result)], self.run_id)
                    if product.is_table and built.step.scope == "partial":
                        record_groups(store, refresh_id, built.step)
            if built.step.scope == "skip":
                self.unrecorded.append((built, result))
            return result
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
            self.has_learnt |= note_reads(
                store, self.states.graph, self.product
            )  # perhaps of a missing table
            watermarks.mark_failed(store, self.product.name, reached, error)
            result = self._result(nothing, reached, error)
            # A repeated failure is no news for readers.
            if not is_repeated(store, self.product.name, step.change_set_id, error):
                log_refreshes(store, [(nothing, result)], self.run_id)
        return result

    def _result(self, built: Built, reached: int, error: str | None = None) -> Refreshed:
        step, seconds = built.step, time.perf_counter() - self.began
        why = f"{step.why} (redone)" if step.redo else step.why
        return Refreshed(
            step.product, reached, step.scope, why, step.size, step.unit, seconds, error, built.warning
        )


def _record(states: ProductStates, done: Sequence[tuple[Built, Refreshed]], run_id: str | None) -> int:
    """Within a transaction. Returns the id of the last of these refreshes."""
    fingerprints = {result.product: states.fingerprints[result.product] for _, result in done}
    watermarks.mark_current(states.store, states.head, fingerprints)
    return log_refreshes(states.store, done, run_id)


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

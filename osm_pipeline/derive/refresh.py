"""Runs a plan: each product in its own transaction, with its own watermark and a row in `refresh_log`."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace

import duckdb

from osm_pipeline.arrays import Ints
from osm_pipeline.derive import planner, standing, tables, vetting
from osm_pipeline.derive.declarations import Product
from osm_pipeline.derive.plan import Groups, Scope, Step
from osm_pipeline.derive.survey import Survey
from osm_pipeline.derive.tiles import grid, mbtiles
from osm_pipeline.derive.tiles import product as tiles
from osm_pipeline.errors import PipelineError, UsageError
from osm_pipeline.interruption import is_interruption
from osm_pipeline.progress import Progress, silent
from osm_pipeline.store.damage import is_damage
from osm_pipeline.store.live import Store

_LOG = """
    INSERT INTO refresh_log
    SELECT (SELECT coalesce(max(refresh_id), 0) + 1 FROM refresh_log), $product, $first_change_set_id,
           $change_set_id, $scope, $why, $size, $unit, $seconds, $now, $run_id, $error, {tiles},
           $warning
"""


@dataclass(frozen=True)
class Refreshed:
    product: str
    change_set_id: int  # the product's watermark afterwards
    scope: Scope
    why: str
    size: int
    unit: str  # tiles, rows, features or groups
    seconds: float
    error: str | None = None  # cause and remedy; the product is as it was before
    warning: str | None = None  # what it left out, or made too large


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
    survey = Survey.of(store)
    graph = survey.graph
    asked = set(graph.names if products is None else products)
    if unknown := sorted(asked.difference(graph.names)):
        raise UsageError(f"There is no product {unknown[0]!r}.", f"Choose from: {', '.join(graph.names)}.")
    if redo:
        survey.check_range(*redo)
    standing.declare(store, graph)
    if full:
        asked = graph.with_downstream(asked)
    lagging = [name for name in graph.with_upstream(asked) - asked if not survey.is_current(name)]
    backlogs = survey.pending(asked, asked if full else (), redo) | survey.pending(lagging)

    results: dict[str, Refreshed] = {}
    began = time.perf_counter()  # planning counts towards the first product
    for step in survey.plan(backlogs).steps:
        progress(f"refreshing {step.product}", len(results), len(backlogs))
        run = _Run(survey, graph.product(step.product), step, run_id, progress, began)
        failed = [name for name in graph.parents(step.product) if name in results and results[name].error]
        if failed:
            results[step.product] = run.fail(
                f"{failed[0]}, which it reads, failed.\nMend that product first."
            )
        else:
            results[step.product] = run.attempt(forced=full and step.product in asked)
        began = time.perf_counter()
    store.save_state()
    return list(results.values())


@dataclass
class _Run:
    """One product's refresh."""

    survey: Survey
    product: Product
    step: Step
    run_id: str | None
    progress: Progress
    began: float
    warning: str | None = None

    def attempt(self, *, forced: bool) -> Refreshed:
        store = self.survey.store
        if self.step.first_change_set_id > self.step.change_set_id:
            # The tiles commit before their row here does, so a crash between the two leaves it behind.
            self._mark()
            return self._result(self.survey.head)
        try:
            refreshed_tiles = self._refresh_tiles() if self.product.kind == "tiles" else None
            with store.transaction():
                if self.product.kind != "tiles":
                    self._refresh_table()
                if forced:
                    self._outdate_readers()
                self._mark()
                return self._log(self.survey.head, None, refreshed_tiles)
        except Exception as error:  # whatever it is, it must not stop the other products
            if is_interruption(error) or is_damage(error):
                raise
            return self.fail(_explain(error, self.product, store))

    def fail(self, error: str) -> Refreshed:
        store, name = self.survey.store, self.product.name
        self.step = replace(self.step, size=0)
        reached = self.survey.standings[name].change_set_id
        with store.transaction():
            store.execute(
                "UPDATE internal.watermark SET change_set_id = ?, error = ? WHERE product = ?",
                [reached, error, name],
            )
            return self._log(reached, error, None)

    def _refresh_tiles(self) -> Ints | None:
        survey, store = self.survey, self.survey.store
        stamp = mbtiles.Stamp(
            standing.origin_of(store, survey.head), survey.head, survey.definitions[self.product.name]
        )
        if self.step.scope != "full":
            try:
                done, self.warning = tiles.refresh_part(store, survey.style, self.step, stamp)
            except mbtiles.Damaged:
                self.step = planner.as_full(self.step, f"{store.home.tiles_file.name} is damaged", 0, "tiles")
            else:
                self.step = replace(self.step, size=len(done))
                return done
        size, self.warning = tiles.rebuild(store, survey.style, stamp, self.progress)
        self.step = replace(self.step, size=size)
        return None

    def _refresh_table(self) -> None:
        store = self.survey.store
        self.step = self.survey.listed(self.step)
        if self.step.scope == "full":
            vetting.check_name(store, self.product)
            vetting.check_classes(self.survey, self.product)
            vetting.check_upstreams(store, self.survey.graph, self.product)
            self.step = replace(self.step, size=tables.build(store, self.product))
            vetting.check_keys(store, self.survey.graph, self.product)
        for groups in self.step.selections:
            assert isinstance(groups, Groups)
            tables.refresh_groups(store, self.product, groups)

    def _outdate_readers(self) -> None:
        """A rebuild on request may mend rows that no change set accounts for."""
        readers = self.survey.graph.with_downstream([self.product.name]) - {self.product.name}
        for name in readers:
            self.survey.store.execute(
                "UPDATE internal.watermark SET definition = ? WHERE product = ? AND definition IS NOT NULL",
                [standing.STALE, name],
            )

    def _mark(self) -> None:
        """Records the product as current. If that is no news, nothing is written."""
        name = self.product.name
        self.survey.store.execute(
            """
            UPDATE internal.watermark SET change_set_id = $head, definition = $definition, error = NULL
            WHERE product = $name AND (change_set_id <> $head OR error IS NOT NULL
                                       OR definition IS DISTINCT FROM $definition)
            """,
            {"name": name, "head": self.survey.head, "definition": self.survey.definitions[name]},
        )

    def _log(self, reached: int, error: str | None, refreshed_tiles: Ints | None) -> Refreshed:
        store, result, row = self.survey.store, self._result(reached, error), self.step.to_data()
        del row["redo"]
        row |= {"why": result.why, "seconds": result.seconds, "now": store.clock(), "run_id": self.run_id}
        row |= {"error": error, "warning": self.warning}
        if refreshed_tiles is None or not len(refreshed_tiles):
            store.execute(_LOG.format(tiles="NULL"), row)
        else:
            runs = "(SELECT list(run ORDER BY run) FROM tile_runs AS run)"
            store.execute(_LOG.format(tiles=runs), row, tile_runs=grid.runs_of(refreshed_tiles))
        return result

    def _result(self, reached: int, error: str | None = None) -> Refreshed:
        step, seconds = self.step, time.perf_counter() - self.began
        why = f"{step.why} (redone)" if step.redo else step.why
        return Refreshed(
            step.product, reached, step.scope, why, step.size, step.unit, seconds, error, self.warning
        )


def _explain(error: Exception, product: Product, store: Store) -> str:
    if isinstance(error, PipelineError):
        return str(error)
    remedy = "Remove the cause, then run `osm-pipeline refresh`."
    if isinstance(error, duckdb.OutOfMemoryException):
        remedy = f"Raise store.memory_limit_mb in {store.home.settings_file}."
    elif isinstance(error, duckdb.Error) and not product.built_in:
        remedy = f"Check products.{product.name}.sql in {store.home.settings_file}."
    cause = str(error).partition("\n")[0]
    return f"{cause if isinstance(error, duckdb.Error) else f'{type(error).__name__}: {cause}'}\n{remedy}"

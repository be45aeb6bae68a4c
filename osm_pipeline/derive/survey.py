"""Gathers from the store what the planner needs, and lists the scopes that it decides on. Writes nothing."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import duckdb
import pyarrow as pa

from osm_pipeline import arrays
from osm_pipeline.derive import halo, planner
from osm_pipeline.derive.changes import read_changes
from osm_pipeline.derive.declarations import AREAS, FEATURES, Edge, Graph
from osm_pipeline.derive.dependencies import missing_edges
from osm_pipeline.derive.graph import graph_of
from osm_pipeline.derive.plan import Around, Groups, Plan, Step
from osm_pipeline.derive.planner import Backlog, Budget
from osm_pipeline.derive.standing import Standing, definition_of, standing_of
from osm_pipeline.derive.tiles import cover
from osm_pipeline.derive.tiles.style import Style, style_of
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.store.live import Store


def plan_pending(store: Store) -> Plan:
    """What `refresh` would do now."""
    survey = Survey.of(store)
    return survey.listed_plan(survey.pending(survey.graph.names))


def plan_for(store: Store, first_change_set: int, last_change_set: int) -> Plan:
    """What these change sets call for, if every product was current just before them.

    It works inside an open transaction, and so sees a change set that is about to be rolled back.
    """
    survey = Survey.of(store)
    survey.check_range(first_change_set, last_change_set)
    rebuild = "it is built for the first time" if first_change_set == 1 else None
    return survey.listed_plan(
        {
            name: Backlog(first_change_set, last_change_set, standing.size, rebuild)
            for name, standing in survey.standings.items()
        }
    )


def _with_missing_edges(store: Store, graph: Graph) -> Graph:
    """Gives a product from store format 1 an edge without a rule for each table that it reads undeclared."""
    older = {name for (name,) in store.rows("SELECT product FROM internal.watermark WHERE may_lack_edges")}
    added: list[Edge] = []
    for product in graph.products:
        if product.name in older and not product.built_in:
            with suppress(BadInput, duckdb.ParserException):  # its own refresh reports a faulty query
                upstreams = missing_edges(store, graph, product).keys() - set(graph.names)
                added += (Edge(upstream, product.name, None) for upstream in sorted(upstreams))
    return replace(graph, edges=(*graph.edges, *added))


@dataclass(frozen=True)
class Survey:
    """The store and its products at one moment."""

    store: Store
    graph: Graph
    style: Style
    head: int
    budget: Budget
    definitions: dict[str, str]
    standings: dict[str, Standing]

    @classmethod
    def of(cls, store: Store) -> "Survey":
        graph, settings = _with_missing_edges(store, graph_of(store.home)), store.home.settings
        style = style_of(store, settings.tiles)
        head, features, *built_by = store.rows(
            """SELECT change_set_id, (SELECT count(*) FROM fact_feature), mapping_fingerprint, builder_version
               FROM replication_state, internal.store"""
        )[0]
        definitions = {each.name: definition_of(each, graph, style, (*built_by,)) for each in graph.products}
        standings = {each.name: standing_of(store, each, definitions[each.name]) for each in graph.products}
        return cls(store, graph, style, head, Budget(settings.refresh, features), definitions, standings)

    def is_current(self, name: str) -> bool:
        return self.standings[name].change_set_id == self.head and not self.standings[name].rebuild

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
            standing = self.standings[name]
            first, last, again = standing.change_set_id + 1, self.head, False
            rebuild = "a full refresh was asked for" if name in forced else standing.rebuild
            if redo and redo[0] <= min(redo[1], standing.change_set_id):
                first, last, again = redo[0], redo[1] if first > last else last, True
                rebuild = rebuild or ("the first load is redone" if first == 1 else None)
            if rebuild:
                first, last = 1, self.head
            backlogs[name] = Backlog(first, last, standing.size, rebuild, again)
        return backlogs

    def plan(self, backlogs: dict[str, Backlog]) -> Plan:
        edges = [edge for edge in self.graph.edges if edge.upstream in (FEATURES, AREAS)]
        keys = {key for edge in edges for key in edge.keys}
        ranges = {(backlog.first, backlog.last) for backlog in backlogs.values() if backlog.needs_changes}
        changes = {
            span: read_changes(self.store, *span, limit=self.budget.features, keys=keys) for span in ranges
        }
        return planner.plan(self.graph, backlogs, changes, self.budget, self.style)

    def listed_plan(self, backlogs: dict[str, Backlog]) -> Plan:
        plan = self.plan(backlogs)
        return replace(plan, steps=tuple(self.listed(step) for step in plan.steps))

    def listed(self, step: Step) -> Step:
        """A partial step with its true size. For a table, every selection has become groups."""
        if step.scope != "partial":
            return step
        if self.graph.product(step.product).kind == "tiles":
            footprints = cover.footprints_of(planner.changed_sides(step), self.style)
            return replace(step, size=sum(len(tiles) for tiles in cover.tiles(footprints, self.style)))
        groups = [each for each in step.selections if isinstance(each, Groups)]
        around = [halo.keys_around(self.store, each) for each in step.selections if isinstance(each, Around)]
        unit = "groups" if groups else "features"
        if around:
            keys = arrays.distinct(*around)
            if len(keys) > self.budget.features:
                why = f"a partial would cost more: the changes reach {len(keys):,} features"
                return planner.as_full(step, why, self.standings[step.product].size, "rows")
            groups.append(Groups(pa.table({"feature_key": keys})))
        return replace(
            step, selections=tuple(groups), size=sum(len(each.values) for each in groups), unit=unit
        )

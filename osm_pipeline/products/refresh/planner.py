"""Turns edges and change sets into skip, partial or full. It reads and writes nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline.lineage.changes import Changes, by_class, lacks_values
from osm_pipeline.model.edges import AREAS, FEATURES, PROBLEMS, Edge
from osm_pipeline.products.refresh.graph import Graph
from osm_pipeline.products.refresh.refreshed import UP_TO_DATE
from osm_pipeline.products.scope import Around, Groups, Reach, Scope, Selection, Step


@dataclass(frozen=True)
class Backlog:
    """The change sets that one product has to cover."""

    first: int
    last: int
    size: int  # the product's rows or tiles now
    rebuild: str | None = None  # why it must be built in full, whatever changed
    redo: bool = False

    @property
    def needs_changes(self) -> bool:
        return self.first <= self.last and not self.rebuild


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]  # in dependency order
    warnings: tuple[str, ...] = ()

    def to_data(self) -> dict[str, Any]:
        """Plain data, fit for JSON."""
        return {"products": [step.to_data() for step in self.steps], "warnings": list(self.warnings)}


@dataclass(frozen=True)
class _Effect:
    """Which rows of a table may have changed."""

    scope: Scope
    why: str
    selections: tuple[Selection, ...] = ()


def plan(graph: Graph, backlogs: Mapping[str, Backlog], changes: Mapping[tuple[int, int], Changes]) -> Plan:
    """A step for each product in `backlogs`. `changes` has the range of every backlog that needs them.

    A partial step has no size yet: its product resolves it.
    """
    steps = []
    for product in graph.products:
        if (backlog := backlogs.get(product.name)) is None:
            continue
        follows_on = False
        if backlog.needs_changes:
            since = changes[backlog.first, backlog.last]
            effect = _effect_on(product.name, graph, since)
            follows_on = not backlog.redo and not since.unknown and since.sides is not None
        elif backlog.rebuild:
            effect = _Effect("full", backlog.rebuild)
        else:
            effect = _Effect("skip", UP_TO_DATE)
        step = Step(
            product.name,
            effect.scope,
            effect.why,
            backlog.first,
            backlog.last,
            size=backlog.size if effect.scope == "full" else 0,
            unit=product.unit,
            redo=backlog.redo,
            selections=effect.selections,
            product_size=backlog.size,
            follows_on=follows_on,
        )
        steps.append(step)
    return Plan(tuple(steps), graph.warnings)


def _effect_on(name: str, graph: Graph, changes: Changes) -> _Effect:
    """Worked out from the change sets alone, so it holds however and whenever upstream was refreshed."""
    effects = [_along(edge, graph, changes) for edge in graph.edges_into(name)]
    for scope in ("full", "partial"):
        if found := [effect for effect in effects if effect.scope == scope]:
            selections = tuple(selection for effect in found for selection in effect.selections)
            why = "; ".join(dict.fromkeys(effect.why for effect in found))
            return _Effect(found[0].scope, why, selections)
    return _Effect("skip", "nothing that it reads has changed")


def _along(edge: Edge, graph: Graph, changes: Changes) -> _Effect:
    if not edge.rule:
        return _Effect("full", f"the edge from {edge.upstream} has no rule")
    if changes.unknown:
        return _Effect("full", f"the old geometry is unknown: {changes.unknown}")
    if edge.upstream in graph.names:
        return _from_product(edge, _effect_on(edge.upstream, graph, changes))
    if edge.upstream in (FEATURES, AREAS):
        return _from_features(edge, changes)
    if edge.upstream != PROBLEMS:
        return _Effect("full", f"global: any change set may change {edge.upstream}")
    return _Effect("full", f"global: {PROBLEMS} changed") if changes.problems_changed else _Effect("skip", "")


def _from_features(edge: Edge, changes: Changes) -> _Effect:
    if changes.sides is None:
        return _Effect("full", f"a partial would cost more: {changes.count:,} features changed")
    sides = changes.read_by(edge)
    if not len(sides):
        return _Effect("skip", "")
    count = len(arrays.distinct(arrays.to_numpy(sides["feature_key"])))
    noun = "area" if edge.upstream == AREAS else "feature"
    why = f"{_rule_of(edge)}: {count:,} {noun if count == 1 else noun + 's'} changed"
    if edge.rule == "global":
        return _Effect("full", why)
    if edge.rule != "keyed":
        return _Effect("partial", why, (Around(sides, (Reach(edge.radius_m or 0, edge.reads.classes),)),))
    if edge.keys == ("feature_key",):
        return _Effect("partial", why, (Around(sides),))
    if lacks_values(sides, edge.keys):
        return _Effect("full", f"the old {', '.join(edge.keys)} of a changed feature was not kept")
    if "subclass" in edge.keys or edge.reads.columns is None or "classes" in edge.reads.columns:
        # The query may group by any of a feature's classes, as one over an all_NAME view does.
        # A join with fact_feature may also pair the first class with the subclass in another.
        variants = (sides, by_class(sides), by_class(sides, ["class_key"]), by_class(sides, ["subclass"]))
        sides = pa.concat_tables([each.select(edge.keys) for each in variants])
    groups = _distinct(sides.select(edge.keys).rename_columns(edge.key_columns))
    return _Effect("partial", why, (groups,))


def _from_product(edge: Edge, upstream: _Effect) -> _Effect:
    if upstream.scope == "skip":
        return upstream
    if edge.rule == "global":
        return _Effect("full", f"global: {edge.upstream} changed")
    if upstream.scope == "full":
        return _Effect("full", f"any row of {edge.upstream} may have changed")
    carried: list[Selection] = []
    for selection in upstream.selections:
        if isinstance(selection, Groups):
            if not edge.keys or not set(edge.key_columns).issubset(selection.values.column_names):
                break
            carried.append(_distinct(selection.values.select(edge.key_columns)))
        elif edge.rule != "keyed":
            carried.append(Around(selection.sides, (*selection.reaches, Reach(edge.radius_m or 0, None))))
        elif edge.keys == ("feature_key",):
            carried.append(selection)
        else:
            break
    else:
        return _Effect("partial", f"{_rule_of(edge)}: part of {edge.upstream} changed", tuple(carried))
    needed = ", ".join(edge.key_columns) or "feature_key"
    return _Effect("full", f"the changed rows of {edge.upstream} are not known by {needed}")


def _distinct(values: pa.Table) -> Groups:
    return Groups(values.group_by(values.column_names, use_threads=False).aggregate([]))


def _rule_of(edge: Edge) -> str:
    if edge.rule == "halo":
        return f"halo of {edge.radius_m:g} m"
    return f"keyed by {', '.join(edge.keys)}" if edge.keys else str(edge.rule)

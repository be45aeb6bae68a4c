"""Turns edges and change sets into skip, partial or full. It reads and writes nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.plurals import counted
from osm_pipeline.lineage.changes import Changes, lacks_values, values_in
from osm_pipeline.model.edges import (
    AREAS,
    FEATURES,
    MEMBERSHIP,
    PROBLEMS,
    WAY_NODES,
    Edge,
    Hop,
    Near,
    Reading,
    Route,
    Rows,
    Rule,
)
from osm_pipeline.model.keys import TYPE_NAMES, type_of
from osm_pipeline.products.refresh.graph import Graph
from osm_pipeline.products.refresh.refreshed import UP_TO_DATE
from osm_pipeline.products.scope import Around, Groups, InLayer, Logged, Reach, Scope, Selection, Step, Traced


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
    edges: tuple[Edge, ...] = ()

    def to_data(self) -> dict[str, Any]:
        """Plain data, fit for JSON."""
        steps, edges = [step.to_data() for step in self.steps], [edge.to_data() for edge in self.edges]
        return {"products": steps, "warnings": list(self.warnings), "edges": edges}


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
        on_record = None
        if backlog.needs_changes:
            since = changes[backlog.first, backlog.last]
            effect = _effect_on(product.name, graph, since)
            on_record = None if backlog.redo or since.unknown or since.sides is None else since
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
            changes=on_record,
        )
        steps.append(step)
    return Plan(tuple(steps), graph.warnings, graph.edges)


def _effect_on(name: str, graph: Graph, changes: Changes) -> _Effect:
    """Worked out from the change sets alone, so it holds however and whenever upstream was refreshed."""
    by_layer: dict[str, list[_Effect]] = {}
    for edge in graph.edges_into(name):
        by_layer.setdefault(edge.layer or "", []).extend(_along(edge, graph, changes))
    if not any(by_layer) or changes.unknown or changes.sides is None:
        return _together([effect for effects in by_layer.values() for effect in effects])
    return _on_layers({layer: _together(effects) for layer, effects in by_layer.items()})


def _on_layers(effects: Mapping[str, _Effect]) -> _Effect:
    """Even if any row of a layer may have changed, only the tiles of those that did are refreshed."""
    if not (reached := {layer: each for layer, each in effects.items() if each.scope != "skip"}):
        return _together([])
    whys = [
        f"all rows of {layer} are compared ({each.why})"
        for layer, each in reached.items()
        if each.scope == "full"
    ]
    if partial := [(layer, each.why) for layer, each in reached.items() if each.scope == "partial"]:
        whys.insert(0, f"the changes reach {len(partial)} layers" if partial[1:] else ", ".join(partial[0]))
    selections = tuple(InLayer(layer, each.selections) for layer, each in reached.items())
    return _Effect("partial", "; ".join(whys), selections)


def _together(effects: list[_Effect]) -> _Effect:
    for scope in ("full", "partial"):
        if found := [effect for effect in effects if effect.scope == scope]:
            selections = tuple(selection for effect in found for selection in effect.selections)
            why = "; ".join(dict.fromkeys(effect.why for effect in found))
            return _Effect(found[0].scope, why, selections)
    return _Effect("skip", "nothing that it reads has changed")


def _along(edge: Edge, graph: Graph, changes: Changes) -> Iterator[_Effect]:
    if not edge.rule:
        yield _Effect("full", f"the edge from {edge.upstream} has no rule")
    elif edge.file:
        pass  # a file is part of the fingerprint
    elif changes.unknown:
        yield _Effect("full", f"the old geometry is unknown: {changes.unknown}")
    elif edge.upstream == PROBLEMS:
        yield _Effect("full" if changes.problems_changed else "skip", f"global: {PROBLEMS} changed")
    elif edge.upstream in graph.names:
        if (upstream := _effect_on(edge.upstream, graph, changes)).scope != "skip":
            if key := graph.product(edge.upstream).logged_key:
                upstream = replace(upstream, selections=(Logged(edge.upstream, key, changes.first),))
            yield from (_from_product(edge, each, upstream) for each in readings_of(edge))
    elif edge.upstream in (FEATURES, AREAS):
        yield from (_from_features(edge, each, changes) for each in readings_of(edge))
    elif edge.upstream in (*MEMBERSHIP, *graph.inputs):
        yield from (_from_rows(edge, each or declared_reading(edge), changes) for each in readings_of(edge))
    else:
        why = f", because {edge.reason}" if edge.reason else f": any change set may change {edge.upstream}"
        yield _Effect("full", f"global{why}")


def readings_of(edge: Edge) -> list[Reading | None]:
    """None stands for the edge's own rule."""
    return [*edge.readings] if edge.is_summary else [None, *edge.readings]


def _from_features(edge: Edge, reading: Reading | None, changes: Changes) -> _Effect:
    if changes.sides is None:
        return _Effect("full", f"a partial would cost more: {changes.count:,} features changed")
    own, sides = sides_read(edge, reading, changes)
    if not len(sides):
        return _Effect("skip", "")
    count = len(arrays.distinct(arrays.to_numpy(sides["feature_key"])))
    what = counted(count, "area" if edge.upstream == AREAS else "feature")
    why = f"{_rule_of(edge, reading)}: {what} changed"
    if own.rule == "global":
        return _Effect("full", why)
    if own.rule != "keyed":
        return _Effect("partial", why, (Around(sides, (Reach(own.radius_m or 0, own.reads.classes),)),))
    keys, route = (reading.keys, reading.route) if reading else (own.key_columns, ())
    if own.keys == keys == ("feature_key",) and not route:
        return _Effect("partial", why, (Around(sides),))
    if lacks_values(sides, own.keys):
        return _Effect("full", f"the old {', '.join(own.keys)} of a changed feature was not kept")
    values = values_in(sides, own.keys, by_any_class=own.is_by_any_class)
    return _Effect("partial", why, (_selection(values, keys, route),))


def sides_read(edge: Edge, reading: Reading | None, changes: Changes) -> tuple[Edge, pa.Table]:
    """The rule for one reading of the features, and the sides of the changes that it sees."""
    if not reading:
        return edge, changes.read_by(edge)
    rule: Rule = "keyed" if reading.keys else "global"
    own = Edge(edge.upstream, edge.downstream, rule, None, reading.columns, reading.reads)
    sides = changes.read_by(own)
    if reading.rows.types:
        types = [number for number, name in enumerate(TYPE_NAMES) if name in reading.rows.types]
        sides = sides.filter(np.isin(type_of(arrays.to_numpy(sides["feature_key"])), types))
    return own, sides


def _from_rows(edge: Edge, reading: Reading, changes: Changes) -> _Effect:
    values = changes.rows_of(reading)
    if isinstance(values, str):
        return _Effect("full", values)
    why = f"{_rule_of(edge, reading)}: rows of {edge.upstream} changed"
    if not len(values) or not reading.keys:
        return _Effect("full" if len(values) else "skip", why)
    return _Effect("partial", why, (_selection(values, reading.keys, reading.route),))


def declared_reading(edge: Edge) -> Reading:
    rows, keys = Rows(edge.upstream, edge.upstream), tuple(map(str.lower, edge.key_columns))
    if edge.rule not in ("local", "halo"):
        return Reading(rows, keys=keys, columns=keys)
    route = Hop(Rows(FEATURES, FEATURES, edge.reads.classes), "feature_key", "geom"), Near(edge.radius_m or 0)
    if edge.upstream == WAY_NODES:  # a way lies where its feature does
        ways = Hop(Rows(FEATURES, FEATURES, edge.reads.classes, ("way",)), "geom", "osm_id")
        return Reading(rows, keys=keys, columns=("way_id",), route=(*route, ways))
    return Reading(rows, keys=keys, columns=("geom",), route=route)


def _selection(values: pa.Table, keys: tuple[str, ...], route: Route) -> Selection:
    if route or values.column_names == ["geom"]:
        return Traced(Groups(values), values.column_names[0], route, keys[0])
    return Groups(values.rename_columns(keys))


def _from_product(edge: Edge, reading: Reading | None, upstream: _Effect) -> _Effect:
    if not reading.keys if reading else edge.rule == "global":
        return _Effect("full", f"{_rule_of(edge, reading)}: {edge.upstream} changed")
    if upstream.scope == "full":
        return _Effect("full", f"any row of {edge.upstream} may have changed")
    carried = [_carried(edge, reading, each) for each in upstream.selections]
    if not all(carried):
        needed = ", ".join(reading.columns if reading else edge.key_columns)
        return _Effect("full", f"the changed rows of {edge.upstream} are not known by {needed}")
    why = f"{_rule_of(edge, reading)}: part of {edge.upstream} changed"
    return _Effect("partial", why, tuple(filter(None, carried)))


def _carried(edge: Edge, reading: Reading | None, selection: Selection) -> Selection | None:
    """What a selection of the upstream product means for the downstream one."""
    if not reading and edge.rule != "keyed":
        if not isinstance(selection, Around):
            return None
        return Around(selection.sides, (*selection.reaches, Reach(edge.radius_m or 0, None)))
    reading = reading or declared_reading(edge)
    if isinstance(selection, Groups):
        values = selection.values.rename_columns([*map(str.lower, selection.values.column_names)])
        if not {*reading.columns} <= {*values.column_names}:
            return None
        values = Groups.of([values.select(reading.columns)]).values
        return _selection(values, reading.keys, reading.route)
    known_by = selection.key if isinstance(selection, Traced | Logged) else "feature_key"
    if reading.columns != (known_by,):
        return None
    is_the_same = reading.keys == reading.columns and not reading.route
    return selection if is_the_same else Traced(selection, known_by, reading.route, reading.keys[0])


def _rule_of(edge: Edge, reading: Reading | None) -> str:
    if reading and reading.keys:
        return f"keyed by {', '.join(reading.keys)}" if edge.rule == "global" else edge.rule_in_words
    if reason := (reading and reading.reason) or (edge.rule == "global" and edge.reason):
        return f"global, because {reason}"
    return edge.rule_in_words

"""Which changes can have reached which rows of a product. It follows the routes that a refresh follows.

A change is named by the key of its feature. That of a way's or a relation's own rows is the key's negative.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util.arrays import Objects, to_numpy
from osm_pipeline.lineage.changes import Changes, lacks_values, shapes_of, values_in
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
)
from osm_pipeline.model.keys import RELATION, WAY, make_key
from osm_pipeline.products.halo import widened
from osm_pipeline.products.refresh.graph import Graph
from osm_pipeline.products.refresh.planner import declared_reading, readings_of, sides_read
from osm_pipeline.products.tracing import Shapes, Tracer, Untraceable, moved_by

Origins = set[int]
_Values = tuple[Any, ...]
_ByValue = dict[_Values, Origins]


@dataclass(frozen=True)
class Trail:
    """The changes that reach the rows with certain values in `columns`. Without columns, they reach all."""

    columns: tuple[str, ...]
    origins: _ByValue

    def to(self, row: dict[str, Any]) -> Origins:
        return self.origins.get(tuple(row.get(name.lower()) for name in self.columns), set())


@dataclass(frozen=True)
class _Placed:
    shapes: Objects
    origins: list[Origins]
    radius_m: float = 0


class Reach:
    def __init__(self, tracer: Tracer, graph: Graph, changes: Changes) -> None:
        self._tracer, self._graph, self._changes = tracer, graph, changes

    def trails(self, product: str) -> Iterator[Trail]:
        for edge in self._graph.edges_into(product):
            for reading in readings_of(edge):
                if edge.upstream in self._graph.names:
                    yield from self._from_product(edge, reading or declared_reading(edge))
                elif edge.upstream in MEMBERSHIP:
                    yield from self._from_members(reading or declared_reading(edge))
                elif edge.upstream in (FEATURES, AREAS):
                    yield from self._from_features(edge, reading)
                elif not (edge.file or edge.upstream in (PROBLEMS, *self._graph.inputs)):
                    yield from self._from_features(Edge(FEATURES, product, "global"), None)

    def _from_features(self, edge: Edge, reading: Reading | None) -> Iterator[Trail]:
        own, sides = sides_read(edge, reading, self._changes)
        if not len(sides):
            return
        keys, reading = sides["feature_key"].to_pylist(), reading or declared_reading(edge)
        start: _ByValue | _Placed = {(key,): {key} for key in keys}
        if own.rule in ("local", "halo"):
            yield Trail(("feature_key",), {(key,): {key} for key in keys})
        if not reading.keys or lacks_values(sides, own.keys):
            reading = replace(reading, keys=())
        elif reading.columns == ("geom",):
            start = _Placed(shapes_of(sides), [{key} for key in keys])
        else:
            pairs = values_in(sides, [*{*own.keys, "feature_key"}], by_any_class=own.is_by_any_class)
            start = _grouped(pairs, own.keys, pairs["feature_key"].to_pylist())
        yield self._along(reading, start)

    def _from_members(self, reading: Reading) -> Iterator[Trail]:
        owner = MEMBERSHIP[reading.rows.table][0]
        rows = self._changes.rows_of(replace(reading, columns=(*{*reading.columns, owner},)))
        if not isinstance(rows, str) and len(rows):
            keys = make_key(WAY if reading.rows.table == WAY_NODES else RELATION, to_numpy(rows[owner]))
            yield self._along(reading, _grouped(rows, reading.columns, (-keys).tolist()))

    def _from_product(self, edge: Edge, reading: Reading) -> Iterator[Trail]:
        for trail in self.trails(edge.upstream):
            columns, start = [*map(str.lower, trail.columns)], defaultdict[_Values, Origins](set)
            if not (reading.keys and {*reading.columns} <= {*columns}):
                yield _everywhere(trail.origins)
                continue
            for values, origins in trail.origins.items():
                start[tuple(values[columns.index(name)] for name in reading.columns)] |= origins
            yield self._along(reading, start)

    def _along(self, reading: Reading, start: _ByValue | _Placed) -> Trail:
        try:
            end = self._backwards(reading.route, start) if reading.keys else None
        except Untraceable:
            end = None
        return Trail(reading.keys, end) if isinstance(end, dict) else _everywhere(start)

    def _backwards(self, route: Route, now: _ByValue | _Placed) -> _ByValue | _Placed:
        for step in reversed(route):
            if not (now.origins if isinstance(now, _Placed) else now):
                return {}
            if isinstance(step, Hop):
                now = self._through(step, now)
            elif isinstance(now, _Placed) and isinstance(step, Near):
                wider = moved_by(Shapes(now.shapes, now.radius_m), step, backwards=True)
                assert isinstance(wider, Shapes)
                now = _Placed(wider.shapes, now.origins, wider.radius_m)
            elif isinstance(now, dict):
                moved = defaultdict[_Values, Origins](set)
                for value, origins in now.items():
                    for each in pa.array(moved_by(pa.array(value), step, backwards=True)).to_pylist():
                        moved[each,] |= origins
                now = moved
        return now

    def _through(self, hop: Hop, now: _ByValue | _Placed) -> _ByValue | _Placed:
        if isinstance(now, _Placed):
            pairs = self._tracer.pairs(hop.rows, hop.leave, Shapes(now.shapes, now.radius_m), hop.enter)
            owners, boxes = widened(shapely.bounds(now.shapes), now.radius_m)
            found = shapely.from_wkb(pairs["found"].to_pylist())
            rows, near = shapely.STRtree(np.asarray(shapely.box(*boxes.T))).query(found, "intersects")
            origins = [Origins() for _ in found]
            for row, source in zip(rows.tolist(), owners[near].tolist(), strict=True):
                origins[row] |= now.origins[source]
        else:
            values = pa.array([value for (value,) in now]).drop_null()
            pairs = self._tracer.pairs(hop.rows, hop.leave, values, hop.enter)
            origins = [now.get((each,), set()) for each in pairs["found"].to_pylist()]
        reached = [pair for pair in zip(pairs["value"].to_pylist(), origins, strict=True) if pair[1]]
        if pairs["value"].type in (pa.binary(), pa.large_binary()):
            reached = [pair for pair in reached if pair[0]]
            return _Placed(shapely.from_wkb([wkb for wkb, _ in reached]), [each for _, each in reached])
        result = defaultdict[_Values, Origins](set)
        for value, own in reached:
            result[value,] |= own
        return result


def _grouped(rows: pa.Table, columns: tuple[str, ...], origins: list[int]) -> _ByValue:
    grouped = defaultdict[_Values, Origins](set)
    for origin, *values in zip(origins, *(rows[name].to_pylist() for name in columns), strict=True):
        grouped[*values,].add(origin)
    return grouped


def _everywhere(start: _ByValue | _Placed) -> Trail:
    return Trail((), {(): set().union(*(start.origins if isinstance(start, _Placed) else start.values()))})

"""Follows a query's routes through the store: from a change to the rows that it reaches, and from those rows
to all that they need. It may find too many, never too few.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, Objects, to_numpy
from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline.lineage.member_changes import rows_of_members
from osm_pipeline.model.edges import (
    AREAS,
    FEATURES,
    MEMBERSHIP,
    SOURCES,
    TAG_PREFIX,
    WAY_NODES,
    Hop,
    Near,
    Reading,
    Route,
    Rows,
    ToKey,
)
from osm_pipeline.model.keys import NODE, RELATION, TYPE_NAMES, WAY, make_key
from osm_pipeline.products.halo import features_around, features_near, of_classes, widened
from osm_pipeline.products.refresh.log import groups_from
from osm_pipeline.products.scope import MAX_FEATURES, Around, Groups, Logged, Selection, Traced
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

_INDEXED = ("feature_key", "osm_id", "geom")
_VIEW = """
    SELECT regexp_extract(sql, '(?s) AS (.*);$', 1) FROM duckdb_views()
    WHERE database_name = current_database() AND schema_name = 'main' AND view_name = ?
"""


class Untraceable(Exception):
    """Only a full build will do. The text says why."""


@dataclass(frozen=True)
class Shapes:
    shapes: Objects
    radius_m: float = 0

    def __len__(self) -> int:
        return len(self.shapes)


Values: TypeAlias = pa.Array | Shapes


class Tracer:
    """For the store as it is now."""

    def __init__(self, store: Store, most: float = MAX_FEATURES) -> None:
        self._store, self._most = store, most

    @cached_property
    def _features(self) -> FeatureRows:
        return FeatureRows.of(self._store)

    @cached_property
    def _elements(self) -> ElementTables:
        return self._store.shared(ElementTables)

    def groups_of(self, selection: Selection) -> pa.Table:
        if isinstance(selection, Groups):
            return selection.values
        if isinstance(selection, Around):
            return features_around(self._store, [selection])
        if isinstance(selection, Logged):
            if (logged := groups_from(self._store, selection.product, selection.first)) is None:
                raise Untraceable(f"any row of {selection.product} may have changed")
            return logged[0] if logged else pa.table({selection.key: arrays.NO_KEYS})
        assert isinstance(selection, Traced)
        values = values_of(self.groups_of(selection.start)[selection.column])
        for step in reversed(selection.route):
            if isinstance(step, Hop):
                values = self._through(step.rows, step.leave, _without_null(values), step.enter)
            else:
                values = moved_by(values, step, backwards=True)
        if isinstance(values, Shapes):
            raise Untraceable(f"its rows cannot be found by the shapes in {selection.key}")
        return pa.table({selection.key: values})

    @contextmanager
    def windows(self, readings: Iterable[Reading], groups: pa.Table) -> Iterator[str]:
        """WITH clauses that take the names of the store's large tables, with only what these groups need.

        DuckDB cannot push the groups through most joins itself. Use it within a transaction.
        """
        by_table: dict[str, list[Reading]] = {}
        for each in readings:
            by_table.setdefault(each.rows.table, []).append(each)
        clauses, made, found = [], list[str](), dict[tuple[str, Route], Values]()
        for table, own in by_table.items():
            with suppress(Untraceable):  # then the query reads all of that table
                name = f"_window_{len(made)}"
                select = self._window(name, own, lambda each: self._needed(each, groups, found))
                made.append(name)
                clauses.append((table == FEATURES, f"{quoted(table)} AS NOT MATERIALIZED ({select})"))
        yield ", ".join(clause for _, clause in sorted(clauses))
        for name in made:
            self._store.execute(f"DROP TABLE {name}")

    def _window(self, name: str, readings: list[Reading], needed: Callable[[Reading], Values]) -> str:
        """Makes the temporary table `name` for all readings of one table, and returns its query."""
        table, upstream = readings[0].rows.table, readings[0].rows.upstream
        columns, select = {each.columns[0] if each.keys else None for each in readings}, f"FROM {name}"
        if None in columns:
            raise Untraceable
        if table in MEMBERSHIP:
            keys = arrays.distinct(
                *(self._owners(each.rows, each.columns[0], needed(each)) for each in readings)
            )
            content, rows = "FROM _rows", self._members(table, keys)
        elif upstream in (FEATURES, AREAS) and columns <= {*_INDEXED}:
            found = (self._feature_keys(each.rows, each.columns[0], needed(each)) for each in readings)
            rows = key_table(self._features.of_keys(arrays.distinct(*found)))
            # A copy, since DuckDB may join on row ids last, and so scan the whole table.
            content = f"FROM main.{FEATURES} WHERE rowid IN (FROM _rows)"
            if table != FEATURES:  # a view would read the whole table, so its query is repeated
                select = f"WITH {FEATURES} AS NOT MATERIALIZED ({select}) {self._store.value(_VIEW, [table])}"
        elif table == upstream and upstream not in SOURCES and len(columns) == 1:  # a product or an input
            column = quoted(readings[0].columns[0])
            kind = arrow_type(self._store.rows(f"DESCRIBE SELECT {column} FROM {quoted(table)}")[0][1])
            values = pa.concat_arrays([_like(kind, needed(each)) for each in readings]).unique()
            rows = pa.table([values], ["key"])
            content = f"FROM {quoted(table)} WHERE {_is_among(column, values)}"
        else:
            raise Untraceable
        self._store.execute(f"CREATE TEMP TABLE {name} AS {content}", _rows=rows)
        return select

    def _needed(self, reading: Reading, groups: pa.Table, found: dict[tuple[str, Route], Values]) -> Values:
        """The values of its first column that these groups need. Routes that begin alike share `found`."""
        key, names = reading.keys[0], [name.lower() for name in groups.column_names]
        if key not in names:
            raise Untraceable
        values = values_of(groups[names.index(key)])
        for length, step in enumerate(reading.route, start=1):
            if (so_far := (key, reading.route[:length])) not in found:
                if isinstance(step, Hop):
                    found[so_far] = _without_null(self._through(step.rows, step.enter, values, step.leave))
                else:
                    found[so_far] = moved_by(values, step, backwards=False)
            values = found[so_far]
        return values

    def _through(self, rows: Rows, column: str, values: Values, wanted: str) -> Values:
        """The values of `wanted` in the rows whose `column` has one of these, or lies near one."""
        if not len(values):
            return pa.nulls(0)
        result = values_of(self.pairs(rows, column, values, wanted, with_found=False)["value"])
        if len(result) > self._most:
            raise Untraceable(
                f"a partial would cost more: the changes reach {len(result):,} rows of {rows.table}"
            )
        return result

    def pairs(
        self, rows: Rows, column: str, values: Values, wanted: str, with_found: bool = True
    ) -> pa.Table:
        """At least those rows, with `wanted` as `value`, and `column` as `found`."""
        if rows.table in MEMBERSHIP:
            members = self._members(rows.table, self._owners(rows, column, values))
            found = members.filter(pc.is_in(members[column], _like(members[column].type, values)))
            if rows.types:
                found = found.filter(pc.is_in(found["member_type"], pa.array(rows.types)))
            return pa.table({"found": found[column], "value": found[wanted]})
        if rows.upstream in (FEATURES, AREAS) and column in _INDEXED:
            columns = f"feature_key, {_expression(rows, wanted)} AS value"
            columns += f", {_expression(rows, column)} AS found" * with_found
            return self._features.read_keys(
                columns, self._feature_keys(rows, column, values), _condition(rows)
            )
        return self._scanned(rows, column, values, wanted)

    def _feature_keys(self, rows: Rows, column: str, values: Values) -> Ints:
        if not len(values):
            return arrays.NO_KEYS
        if column != "geom":
            ids = _ids(values)
            return (
                ids
                if column == "feature_key"
                else arrays.distinct(*(make_key(each, ids) for each in _types(rows)))
            )
        if not isinstance(values, Shapes):
            raise Untraceable(_OTHER_TYPES)
        found = features_near(self._features, values.shapes, values.radius_m, _condition(rows))
        return arrays.distinct(to_numpy(found["feature_key"]))

    def _owners(self, rows: Rows, column: str, values: Values) -> Ints:
        """The keys of at least the ways or relations that have such a row."""
        kind, owner = WAY if rows.table == WAY_NODES else RELATION, MEMBERSHIP[rows.table][0]
        if not len(values):
            return arrays.NO_KEYS
        if column == "node_id":
            return self._elements.possible_ways(_ids(values))
        if column == "member_id" and rows.types and "node" not in rows.types:  # the index lacks nodes
            ids = _ids(values)
            return self._elements.possible_relations(
                arrays.distinct(*(make_key(each, ids) for each in _types(rows)))
            )
        if column != owner:
            values = values_of(self._scanned(rows, column, values, owner)["value"])
        keys: Ints = make_key(kind, _ids(values))
        return keys

    def _members(self, table: str, keys: Ints) -> pa.Table:
        fetch = self._elements.fetch_refs if table == WAY_NODES else self._elements.fetch
        return rows_of_members(table, fetch(keys))

    def _scanned(self, rows: Rows, column: str, values: Values, wanted: str) -> pa.Table:
        table = FEATURES if rows.upstream in (FEATURES, AREAS) else quoted(rows.table)
        select = f"""SELECT {_expression(rows, column)} AS found, {_expression(rows, wanted)} AS value
                     FROM {table} WHERE {_condition(rows)}"""
        types = {name: kind.partition("(")[0] for name, kind, *_ in self._store.rows(f"DESCRIBE {select}")}
        value = "ST_AsWKB(value)" if types["value"] == "GEOMETRY" else "value"
        if isinstance(values, Shapes):
            if types["found"] not in ("GEOMETRY", "BLOB"):
                raise Untraceable(_OTHER_TYPES)
            boxes = shapely.box(*widened(shapely.bounds(values.shapes), values.radius_m)[1].T)
            extent = shapely.box(*shapely.total_bounds(boxes)).wkb
            sql = f"""SELECT ST_AsWKB(found) AS found, {value} AS value FROM ({select})
                      WHERE found && ST_GeomFromWKB(?)"""
            near = self._store.arrow(sql, [extent])
            hits = shapely.STRtree(np.asarray(boxes)).query(shapely.from_wkb(to_numpy(near["found"])))[0]
            return near.take(arrays.distinct(hits))
        given = pa.table({"wanted": _like(arrow_type(types["found"]), values)})
        sql = f"SELECT DISTINCT found, {value} AS value FROM ({select}) WHERE {_is_among('found', values)}"
        return self._store.arrow(sql, _rows=given)


def _is_among(column: str, values: pa.Array) -> str:
    """For a query that is given the values as `_rows`."""
    return f"{column} IN (FROM _rows)" + (f" OR {column} IS NULL" if values.null_count else "")


_OTHER_TYPES = "it compares values that are not all whole numbers, all texts or all shapes"


def arrow_type(duckdb_type: str) -> pa.DataType:
    if duckdb_type != "VARCHAR" and not duckdb_type.endswith(("INT", "INTEGER")):
        raise Untraceable(_OTHER_TYPES)
    return pa.string() if duckdb_type == "VARCHAR" else pa.int64()


def fitted(groups: pa.Table, types: dict[str, str]) -> pa.Table:
    """The groups with the types of a product's columns. DuckDB's casts could make unequal values equal."""
    kinds = {name: arrow_type(types.get(name.lower(), "")) for name in groups.column_names}
    return pa.table({name: _like(kind, groups[name]) for name, kind in kinds.items()})


def _like(kind: pa.DataType, values: Values) -> pa.Array:
    if not isinstance(values, Shapes):
        are_numbers = pa.types.is_integer(kind) and pa.types.is_integer(values.type)
        are_texts = pa.types.is_string(kind) and values.type in (pa.string(), pa.large_string())
        with suppress(pa.ArrowInvalid):  # a number that is too large
            if are_numbers or are_texts or pa.types.is_null(values.type):
                return values.cast(kind)
    raise Untraceable(_OTHER_TYPES)


def _ids(values: Values) -> Ints:
    ids = to_numpy(_like(pa.int64(), values).drop_null())
    return arrays.distinct(ids[(ids >= 0) & (ids < 1 << 59)])


def values_of(column: pa.ChunkedArray) -> Values:
    """Bytes are shapes."""
    if column.type in (pa.binary(), pa.large_binary()):
        shapes = shapely.from_wkb(to_numpy(column.unique().drop_null()), on_invalid="ignore")
        return Shapes(shapes[~(shapely.is_missing(shapes) | shapely.is_empty(shapes))])
    if pa.types.is_nested(column.type):
        raise Untraceable(_OTHER_TYPES)
    return column.unique()


def _without_null(values: Values) -> Values:
    """NULL equals nothing, so it crosses no join."""
    return values if isinstance(values, Shapes) else values.drop_null()


def moved_by(values: Values, step: Near | ToKey, *, backwards: bool) -> Values:
    if not len(values):
        return values
    if isinstance(step, Near):
        if not isinstance(values, Shapes):
            raise Untraceable(_OTHER_TYPES)
        shapes = (
            shapely.box(*(shapely.bounds(values.shapes) + np.array([0, 0, 1e-9, 1e-9])).T)
            if step.by_box
            else values.shapes
        )
        return replace(values, shapes=np.asarray(shapes), radius_m=values.radius_m + step.radius_m)
    numbers = _like(pa.int64(), values)
    known = to_numpy(numbers.drop_null())
    if ((known < 0) | (known >= 1 << 59)).any():
        raise Untraceable("it computes keys from numbers that are no ids")
    if step.is_inverse != backwards:
        moved = arrays.distinct(known // 10)
    else:
        moved = arrays.distinct(*(known * 10 + each for each in ([step.type] if step.type else range(10))))
    return pa.concat_arrays([pa.array(moved), pa.nulls(min(numbers.null_count, 1), pa.int64())])


def _types(rows: Rows) -> list[int]:
    return [each for each in (NODE, WAY, RELATION) if not rows.types or TYPE_NAMES[each] in rows.types] or [0]


def _expression(rows: Rows, column: str) -> str:
    if rows.upstream not in (FEATURES, AREAS):
        return quoted(column)
    if column.startswith(TAG_PREFIX):
        return f"tags[{literal(column.removeprefix(TAG_PREFIX))}]"
    if column == "subclass" and rows.table.startswith("all_"):
        return f"subclasses[list_position(classes, {literal(rows.table.removeprefix('all_'))})]"
    return "ST_AsWKB(geom)" if column == "geom" else column


def _condition(rows: Rows) -> str:
    conditions = [of_classes(rows.classes), "admin_level IS NOT NULL" if rows.upstream == AREAS else "true"]
    if rows.types:
        column = "member_type" if rows.table in MEMBERSHIP else "osm_type"
        conditions.append(f"{column} IN ({', '.join(map(literal, rows.types))})")
    return " AND ".join(conditions)

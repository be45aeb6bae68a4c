"""A query as nested relations, through which a demand for some of its rows passes down to the tables.

A demand says that only the rows with certain values in one column are wanted. It passes a relation if those
rows need only the inner rows with the same values, as with a filter or a group. It crosses a join along an
equality or a distance. A table that no demand reaches may bear on every row.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from osm_pipeline.model.edges import AREAS, FEATURES, TAG_PREFIX, Hop, Near, Reads, Route, Rows, ToKey
from osm_pipeline.products.query.catalog import Table

IDENTITIES = ("feature_key", "osm_id", "way_id", "node_id", "relation_id", "member_id")


class Field(NamedTuple):
    """A relation's column, or one key of a column of tags."""

    relation: Relation
    column: str
    tag: str | None = None


@dataclass(frozen=True)
class Value:
    """An expression. With a `field`, it is that after `steps`, and NULL if that is."""

    reads: frozenset[tuple[Scan, str]] = frozenset()
    field: Field | None = None
    steps: Route = ()

    def use(self) -> None:
        """Notes that it bears on the result."""
        for scan, column in self.reads:
            scan.read.add(column)

    def of_tag(self, tag: str) -> Value:
        if self.field and not self.steps and self.field.tag is None:
            return self.field.relation.value(self.field.column, tag)
        return computed(self)


def computed(*values: Value) -> Value:
    return Value(frozenset().union(*(each.reads for each in values)))


@dataclass
class Demands:
    """What became of the demand for one column of the result."""

    reached: dict[Relation, tuple[Field, Route]] = field(default_factory=dict)
    stopped: dict[Scan, str] = field(default_factory=dict)  # with the first reason

    def make(self, value: Value, route: Route) -> None:
        assert value.field
        route += tuple(map(_inverse, reversed(value.steps)))
        self.reached[value.field.relation] = value.field, route
        value.field.relation.pass_on(self, value.field, route)

    def route_to(self, value: Value) -> Route | None:
        """It leads to all that the value can be in the wanted rows, and perhaps to more."""
        if not (wanted := value.field):
            return None
        demanded, route = self.reached.get(wanted.relation, (None, ()))
        found = route if demanded == wanted and _is_exact(route) else wanted.relation.route_to(self, wanted)
        return None if found is None else found + value.steps

    def stop(self, relation: Relation, reason: str) -> None:
        for scan in relation.scans():
            self.stopped.setdefault(scan, reason)


class Relation(ABC):
    names: list[str]  # of the columns that are known, in their order
    is_open = False  # it may have others

    def value(self, column: str, tag: str | None = None) -> Value:
        return Value(self.reads_of(column, tag), Field(self, column, tag))

    def whole_row(self) -> Value:
        return computed(*map(self.value, self.names))

    @abstractmethod
    def reads_of(self, column: str, tag: str | None) -> frozenset[tuple[Scan, str]]: ...

    @abstractmethod
    def scans(self) -> Iterator[Scan]: ...

    @abstractmethod
    def pass_on(self, demands: Demands, wanted: Field | None, route: Route) -> None:
        """Without a field, only the demands on the outer queries that it refers to count."""

    def route_to(self, demands: Demands, wanted: Field) -> Route | None:
        return None


class Scan(Relation):
    """One place where the query names a table."""

    def __init__(self, table: Table) -> None:
        self.table, self.names, self.is_open = table, [*table.columns], table.is_open
        self.rows = Rows(table.name, table.upstream, table.classes)
        self.read = {"area_key"} if table.name == "area_ancestor" else set[str]()

    def reads_of(self, column: str, tag: str | None) -> frozenset[tuple[Scan, str]]:
        made_of = self.table.column(column).made_of
        is_a_tag = tag is not None and made_of == ("tags",) and self.table.upstream == FEATURES
        return frozenset((self, each) for each in ([f"{TAG_PREFIX}{tag}"] if is_a_tag else made_of))

    def scans(self) -> Iterator[Scan]:
        yield self

    def pass_on(self, demands: Demands, wanted: Field | None, route: Route) -> None:
        if wanted and not self.column_of(wanted):
            demands.stop(self, f"changes cannot be followed through {wanted.column} in {self.table.name}")

    def route_to(self, demands: Demands, wanted: Field) -> Route | None:
        if self not in demands.reached:
            return None
        demanded, route = demands.reached[self]
        enter, leave = self.column_of(demanded), self.column_of(wanted)
        if not (enter and leave) or self.table.known_by == frozenset():
            return None
        return route if enter == leave and _is_exact(route) else (*route, Hop(self.rows, enter, leave))

    def column_of(self, wanted: Field) -> str | None:
        """The upstream's column that it repeats."""
        repeated = self.table.column(wanted.column).repeats
        if repeated == "tags" and self.table.upstream == FEATURES:
            return None if wanted.tag is None else TAG_PREFIX + wanted.tag
        return repeated if wanted.tag is None else None

    def keep_only(self, column: str, values: list[str]) -> None:
        """For a condition that leaves only the rows with one of these values."""
        if column in ("class_key", "classes") and self.table.name == FEATURES and self.rows.classes is None:
            self.rows = replace(self.rows, classes=tuple(sorted(values)))
        elif (self.table.upstream, column) in ((FEATURES, "osm_type"), ("relation_member", "member_type")):
            self.rows = replace(self.rows, types=tuple(sorted(values)))

    def reads(self) -> Reads:
        columns = tuple(sorted(each for each in self.read if not each.startswith(TAG_PREFIX)))
        if self.table.upstream not in (FEATURES, AREAS):
            return Reads(columns=columns)
        tags = tuple(sorted(each.removeprefix(TAG_PREFIX) for each in self.read.difference(columns)))
        return Reads(self.rows.classes, columns, None if "tags" in columns else tags)


class Constant(Relation):
    """Rows that come from no table: a list of values, a series, or a file."""

    def __init__(self, names: list[str], is_open: bool) -> None:
        self.names, self.is_open = names, is_open

    def reads_of(self, column: str, tag: str | None) -> frozenset[tuple[Scan, str]]:
        return frozenset()

    def scans(self) -> Iterator[Scan]:
        return iter(())

    def pass_on(self, demands: Demands, wanted: Field | None, route: Route) -> None:
        pass


@dataclass(frozen=True)
class Link:
    """A condition without which a row of the target's relation does not count."""

    source: Value
    target: Value
    between: Route = ()
    is_mutual: bool = False  # an equality that holds in every row of the result


class Select(Relation):
    def __init__(self) -> None:
        self.names = []
        self.outputs: dict[str, Value] = {}
        self.rest: list[Relation] = []  # the open relations whose other columns it passes on
        self.items: list[Relation] = []  # of its FROM clause, and its subqueries
        self.optional: set[Relation] = set()  # those that an outer join may leave without a row
        self.links: list[Link] = []
        self.partitions: list[tuple[str, list[Value]]] = []  # of its windows, each with its description
        self.offered: tuple[
            tuple[str, Relation], ...
        ] = ()  # by alias, if it could select any of their columns
        self.obstacle: str | None = None  # why any row may depend on any other

    def output(self, column: str, tag: str | None = None) -> Value:
        if column in self.outputs:
            return self.outputs[column] if tag is None else self.outputs[column].of_tag(tag)
        found = [each.value(column, tag) for each in self.rest]
        return found[0] if len(found) == 1 else computed(*found)

    def reads_of(self, column: str, tag: str | None) -> frozenset[tuple[Scan, str]]:
        return self.output(column, tag).reads

    def scans(self) -> Iterator[Scan]:
        return (scan for item in self.items for scan in item.scans())

    def pass_on(self, demands: Demands, wanted: Field | None, route: Route) -> None:
        if wanted:
            value = self.output(wanted.column, wanted.tag)
            if reason := self.obstacle or self._obstacle_to(value, wanted.column):
                demands.stop(self, reason)
            else:
                demands.make(value, route)
        while found := min(self._crossings(demands), key=_cost, default=None):
            demands.make(*found)
        for item in self.items:
            if item not in demands.reached:
                item.pass_on(demands, None, ())

    def route_to(self, demands: Demands, wanted: Field) -> Route | None:
        return demands.route_to(self.output(wanted.column, wanted.tag))

    def _crossings(self, demands: Demands) -> Iterator[tuple[Value, Route]]:
        for link in self.links:
            assert link.target.field
            route = demands.route_to(link.source)
            if link.target.field.relation not in demands.reached and route is not None:
                yield link.target, route + link.between

    def _obstacle_to(self, value: Value, column: str) -> str | None:
        if not value.field or value.field.relation not in self.items:
            return f"it computes {column}, so a changed row does not tell which of its rows to redo"
        if value.field.relation in self.optional:
            return f"{column} comes from the optional side of an outer join"
        equal = {value.field}
        for _ in self.links:
            equal.update(
                each.target.field
                for each in self.links
                if each.is_mutual and each.source.field in equal and each.target.field
            )
        for what, partition in self.partitions:
            if not any(each.field in equal and not each.steps for each in partition):
                return f"{what} compares rows that differ in {column}"
        return None


class Union(Relation):
    """Any set operation, since each compares only rows that are alike in every column."""

    def __init__(self, sides: list[Relation], columns: dict[str, list[str | None]]) -> None:
        self._sides, self._columns, self.names = sides, columns, [*columns]

    def _values(self, column: str, tag: str | None) -> list[Value]:
        """A side that lacks the column has NULL there."""
        pairs = zip(self._sides, self._columns[column], strict=True)
        return [side.value(name, tag) if name else Value() for side, name in pairs]

    def reads_of(self, column: str, tag: str | None) -> frozenset[tuple[Scan, str]]:
        return computed(*self._values(column, tag)).reads

    def scans(self) -> Iterator[Scan]:
        return (scan for side in self._sides for scan in side.scans())

    def pass_on(self, demands: Demands, wanted: Field | None, route: Route) -> None:
        values = self._values(wanted.column, wanted.tag) if wanted else [Value()] * len(self._sides)
        for side, value in zip(self._sides, values, strict=True):
            if value.field:
                demands.make(value, route)
            else:
                side.pass_on(demands, None, ())


def _is_exact(route: Route) -> bool:
    """Whether it gives the values themselves. A shape that lies near another may reach far beyond it."""
    return not (route and isinstance(route[-1], Near))


def _inverse(step: Hop | Near | ToKey) -> Hop | Near | ToKey:
    return replace(step, is_inverse=not step.is_inverse) if isinstance(step, ToKey) else step


def _cost(crossing: tuple[Value, Route]) -> tuple[int, int]:
    """An id or a place picks out few rows, and a name or a class may pick out most."""
    target, route = crossing
    assert target.field
    columns = [target.field.column, *(hop.leave for hop in route if isinstance(hop, Hop))]
    return sum(column not in (*IDENTITIES, "geom", "left_key", "right_key") for column in columns), len(route)

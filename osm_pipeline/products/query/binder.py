"""Turns a parse tree into relations: resolves each name as DuckDB would, and finds what links the tables."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from osm_pipeline.model.edges import Route
from osm_pipeline.products.query.catalog import Catalog
from osm_pipeline.products.query.expressions import conditions_in, repeated_by, tag_in, with_constants
from osm_pipeline.products.query.relations import (
    Constant,
    Link,
    Relation,
    Scan,
    Select,
    Union,
    Value,
    computed,
)
from osm_pipeline.products.query.tree import (
    PLAIN_FUNCTIONS,
    Node,
    NotUnderstood,
    arguments_of,
    constant,
    function_of,
    is_file,
    name_in,
    nearby_arguments,
    nodes,
    parse,
    qualified,
)

_MOST_SELECTS = 500  # a WITH clause is bound anew for each use
_NEARBY = """
    SELECT l.feature_key AS left_key, r.feature_key AS right_key, 0 AS distance_m
    FROM {left} AS l JOIN {right} AS r ON ST_DWithin_m(l.geom, r.geom, {metres})
"""


@dataclass(frozen=True)
class Columns:
    """What a part of a FROM clause offers."""

    listed: tuple[
        tuple[str, Value], ...
    ] = ()  # as `*` gives them, with an empty name where unknown ones come
    aliases: tuple[tuple[str, Relation], ...] = ()
    items: tuple[Relation, ...] = ()  # also those that a semi join hides

    @property
    def open(self) -> list[Relation]:
        return [relation for _, relation in self.aliases if relation.is_open]

    def known(self, name: str) -> Value | None:
        """If an open relation had it too, DuckDB would refuse the name."""
        return next((value for each, value in self.listed if each == name), None)

    def __add__(self, other: Columns) -> Columns:
        return Columns(self.listed + other.listed, self.aliases + other.aliases, self.items + other.items)


@dataclass(frozen=True)
class Scope:
    select: Select
    clauses: dict[str, tuple[Node, Scope]] = field(default_factory=dict)  # those of WITH
    outer: Scope | None = None
    columns: Columns = Columns()
    aliases: dict[str, Value] = field(default_factory=dict)  # of the select list
    prefers_aliases: bool = False
    parameters: frozenset[str] = frozenset()  # of lambdas

    def find(self, names: list[str]) -> list[Value]:
        """Each thing that a dotted name may mean."""
        first, found = names[0].lower(), []
        table = next((each for alias, each in self.columns.aliases if alias == first), None)
        if table and names[1:] and (names[1].lower() in table.names or table.is_open):
            return [_part_of(table.value(names[1].lower()), names[2:])]
        known, alias = self.columns.known(first), self.aliases.get(first)
        if alias and (self.prefers_aliases or not known):
            found.append(_part_of(alias, names[1:]))
        if known:
            return [*found, _part_of(known, names[1:])]
        found += [_part_of(each.value(first), names[1:]) for each in self.columns.open]
        found += [table.whole_row()] if table else []
        return found + (self.outer.find(names) if self.outer else [])

    def resolve(self, names: list[str]) -> Value:
        found = [*dict.fromkeys(self.find(names))]
        if names[0].lower() in self.parameters:
            return computed(*found)
        if not found:
            raise NotUnderstood(f"it is not clear what {'.'.join(names)} is")
        return found[0] if len(found) == 1 else computed(*found)


def _part_of(value: Value, fields: list[str]) -> Value:
    return computed(value.of_tag(fields[0])) if fields[1:] else value.of_tag(fields[0]) if fields else value


class Binder:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._selects = catalog, 0

    def query(self, node: Node, around: Scope | None = None) -> Select:
        """`around` has the WITH clauses and the outer queries' columns that it can see."""
        self._selects += 1
        if self._selects > _MOST_SELECTS:
            raise NotUnderstood("it has too many subqueries")
        scope = Scope(Select(), around.clauses if around else {}, around)
        for clause in node["cte_map"]["map"]:
            scope = replace(scope, clauses={**scope.clauses, clause["key"].lower(): (clause["value"], scope)})
        if node["type"] == "SELECT_NODE":
            scope = self._select(node, scope)
        elif node["type"] == "SET_OPERATION_NODE":
            scope = replace(scope, columns=self._item(self._union(node, scope), "", scope))
            self._star({}, scope)
        else:
            raise NotUnderstood("it is recursive")
        self._modifiers(node["modifiers"], replace(scope, prefers_aliases=True))
        return scope.select

    def _select(self, node: Node, scope: Scope) -> Scope:
        select = scope.select
        scope = replace(scope, columns=self._from(node["from_table"], scope), aliases={})
        for each in node["select_list"]:
            if each["class"] == "STAR":
                self._star(each, scope)
                continue
            value = self._value(each, scope)
            name = (each["alias"] or (each.get("column_names") or [""])[-1]).lower()
            if function_of(each) == "unnest" and (not name or len(each["arguments"]) > 1):
                select.rest.append(Constant([], is_open=True))  # a struct becomes several columns
                select.is_open = True
            else:
                _add_output(select, name, value)
            if each["alias"]:
                scope.aliases[name] = value
        self._condition(node["where_clause"], scope, scope.columns.items, is_inner=True)
        if node["group_expressions"] or node["aggregate_handling"] != "STANDARD_HANDLING":
            select.whole_row().use()  # a group may be named by its place in the select list
        for each in (*node["group_expressions"], node["having"], node["qualify"]):
            self._value(each, replace(scope, prefers_aliases=True)).use()
        if len(node["group_sets"]) > 1:
            select.obstacle = "it has totals over several groups"
        if node["sample"]:
            raise NotUnderstood("it takes a sample")
        if _keeps_rows_apart(node, select):
            select.offered = scope.columns.aliases
        return scope

    def _star(self, star: Node, scope: Scope) -> None:
        if any(star.get(key) for key in ("columns", "expr", "rename_list", "qualified_exclude_list")):
            raise NotUnderstood("it chooses or renames columns by a pattern")
        select, columns = scope.select, scope.columns
        if alias := star.get("relation_name", "").lower():
            if not (relation := dict(columns.aliases).get(alias)):
                raise NotUnderstood(f"it is not clear what {alias}.* is")
            columns = _columns_of(relation, alias)
        left_out = {name.lower() for name in star.get("exclude_list", ())}
        replaced = {
            each["key"].lower(): self._value(each["value"], scope) for each in star.get("replace_list", ())
        }
        if columns.open and replaced:
            raise NotUnderstood("it replaces a column of a table whose columns are not known beforehand")
        for name, value in columns.listed:
            if not name:
                select.is_open = True
            elif name not in left_out:
                _add_output(select, name, replaced.get(name, value))
        select.rest += columns.open

    def _modifiers(self, modifiers: list[Node], scope: Scope) -> None:
        select = scope.select
        for each in modifiers:
            select.whole_row().use()
            orders = [order["expression"] for order in each.get("orders", ())]
            self._value([order for order in orders if order["class"] != "STAR"], scope).use()
            if targets := [self._value(target, scope) for target in each.get("distinct_on_targets", ())]:
                select.partitions.append(("its DISTINCT ON", targets))
                computed(*targets).use()
            if each["type"] not in ("ORDER_MODIFIER", "DISTINCT_MODIFIER"):
                self._value(each, scope).use()
                select.obstacle = "it has a LIMIT, so one row can push out another"

    def _union(self, node: Node, scope: Scope) -> Union:
        sides: list[Relation] = [self.query(each, scope) for each in node["children"]]
        if any(side.is_open for side in sides):
            raise NotUnderstood("it combines queries whose columns are not known beforehand")
        columns: dict[str, list[str | None]]
        if node["setop_type"] == "UNION_BY_NAME":
            names = dict.fromkeys(name for side in sides for name in side.names)
            if any(name.startswith("#") for name in names):
                raise NotUnderstood("it combines columns by names that it does not give")
            columns = {name: [name if name in side.names else None for side in sides] for name in names}
        elif len({len(side.names) for side in sides}) > 1:
            raise NotUnderstood("it combines queries whose columns are not known beforehand")
        else:
            columns = {names[0]: [*names] for names in zip(*(side.names for side in sides), strict=True)}
        union = Union(sides, columns)
        if not (node["setop_all"] and node["setop_type"].startswith("UNION")):
            union.whole_row().use()
        return union

    # ------------------------------------------------ FROM

    def _from(self, node: Node, scope: Scope) -> Columns:
        """`scope` has the columns to its left, to which it may refer."""
        if node["sample"]:
            raise NotUnderstood("it takes a sample")
        if node["type"] == "EMPTY":
            return Columns()
        if node["type"] == "JOIN":
            return self._join(node, scope)
        relation, name = self._relation(node, scope)
        return self._item(_renamed(relation, node.get("column_name_alias", [])), node["alias"] or name, scope)

    def _item(self, relation: Relation, alias: str, scope: Scope) -> Columns:
        scope.select.items.append(relation)
        return _columns_of(relation, alias.lower())

    def _relation(self, node: Node, scope: Scope) -> tuple[Relation, str]:
        kind = node["type"]
        if kind == "SUBQUERY":
            return self.query(node["subquery"]["node"], scope), "unnamed_subquery"
        if kind == "EXPRESSION_LIST":
            self._value(node["values"], scope).use()
            return Constant([f"col{number}" for number in range(len(node["values"][0]))], False), ""
        if kind not in ("BASE_TABLE", "TABLE_FUNCTION"):
            raise NotUnderstood(f"it has a {kind.replace('_', ' ')}")
        if kind == "BASE_TABLE":
            name = node["table_name"].lower()
            if name in scope.clauses and not node["schema_name"]:
                clause, defined_in = scope.clauses[name]
                return _renamed(self.query(clause["query_node"], defined_in), clause["aliases"]), name
            return Constant([], True) if is_file(node) else Scan(self._catalog[qualified(node)]), name
        call, name = node["function"], function_of(node["function"])
        if name == "nearby":
            return self._nearby(nearby_arguments(call), scope), name
        if is_file(node):
            return Constant([], True), name
        if name not in PLAIN_FUNCTIONS:
            raise NotUnderstood(f"it calls {name}")
        self._value(arguments_of(call), scope).use()
        given = [each.lower() for each in node["column_name_alias"]]
        has_more = node["with_ordinality"] != "WITHOUT_ORDINALITY" or name not in PLAIN_FUNCTIONS[:3]
        return Constant(given or [name] * (not has_more), has_more and len(given) < 2), name

    def _nearby(self, arguments: dict[str, Node], scope: Scope) -> Relation:
        left, right = (name_in(arguments[side]) if side in arguments else None for side in ("left", "right"))
        metres = constant(arguments["metres"]) if "metres" in arguments else None
        if left is None or right is None or metres is None:
            raise NotUnderstood("an argument of its nearby is not a constant")
        return self.query(parse(_NEARBY.format(left=left, right=right, metres=metres)), scope)

    def _join(self, node: Node, scope: Scope) -> Columns:
        select, kind = scope.select, node["join_type"]
        if node["ref_type"] not in ("REGULAR", "CROSS") or kind not in _SIDES:
            raise NotUnderstood(
                f"it has a {node['ref_type']} join" if kind in _SIDES else f"it has a {kind} join"
            )
        left = self._from(node["left"], scope)
        right = self._from(node["right"], replace(scope, columns=scope.columns + left))
        both, (keeps_left, keeps_right) = left + right, _SIDES[kind]
        select.optional.update(right.items * keeps_left + left.items * keeps_right)
        # Only on a side whose unmatched rows are dropped does the condition decide which rows count.
        dropped = left.items * (not keeps_left) + right.items * (not keeps_right)
        inner = replace(scope, columns=both, outer=replace(scope, outer=scope.outer))
        self._condition(node["condition"], inner, dropped, is_inner=kind == "INNER")
        merged = {}
        for name in map(str.lower, node["using_columns"]):
            ours, theirs = (Scope(select, columns=side).resolve([name]) for side in (left, right))
            computed(ours, theirs).use()
            _link(select, ours, theirs, (), dropped, kind == "INNER")
            is_ours = not keeps_right and (left.known(name) or kind != "INNER" or not right.known(name))
            merged[name] = computed(ours, theirs) if kind == "FULL" else ours if is_ours else theirs
        if kind in ("SEMI", "ANTI"):
            return replace(left, items=both.items)
        listed = [(name, merged.get(name, value)) for name, value in left.listed]
        listed[:0] = [(name, value) for name, value in merged.items() if not left.known(name)]
        return replace(both, listed=(*listed, *(each for each in right.listed if each[0] not in merged)))

    # ------------------------------------------------ expressions

    def _condition(
        self, node: Node | None, scope: Scope, dropped: Collection[Relation], is_inner: bool
    ) -> None:
        for each in _conjuncts(node):
            if each["class"] == "SUBQUERY" and each["comparison_type"] == "COMPARE_EQUAL":
                value, inner = self._value(each["child"], scope), self.query(each["subquery"]["node"], scope)
                scope.select.items.append(inner)
                computed(value, inner.whole_row()).use()
                if len(inner.names) == 1 and not inner.is_open:
                    scope.select.links.append(Link(value, inner.value(inner.names[0])))
                continue
            self._value(each, scope).use()
            for one, other, between in conditions_in(each):
                if not _has_subquery(each):  # it would be bound a second time
                    _link(
                        scope.select,
                        self._value(one, scope),
                        self._value(other, scope),
                        between,
                        dropped,
                        is_inner,
                    )
            for column, values in with_constants(each):
                found = self._value(column, scope).field
                if found and isinstance(found.relation, Scan) and found.relation in dropped and not found.tag:
                    found.relation.keep_only(found.column, values)

    def _value(self, node: object, scope: Scope) -> Value:
        """Of an expression, or of any part of the tree that holds some."""
        if isinstance(node, list):
            return computed(*(self._value(each, scope) for each in node))
        if not isinstance(node, dict):
            return Value()
        kind = node.get("class")
        if kind == "COLUMN_REF":
            return scope.resolve(node["column_names"])
        if kind in ("STAR", "POSITIONAL_REFERENCE"):
            raise NotUnderstood("it chooses columns by a pattern or by their place")
        if kind == "SUBQUERY":
            scope.select.items.append(inner := self.query(node["subquery"]["node"], scope))
            row = Value() if node["subquery_type"] == "EXISTS" else inner.whole_row()
            return computed(row, self._value(node["child"], scope))
        if kind == "LAMBDA":
            names = {
                each["column_names"][0].lower() for each, _ in nodes(node["lhs"]) if "column_names" in each
            }
            scope = replace(scope, parameters=scope.parameters | names)
        if tagged := tag_in(node):
            return self._value(tagged[0], scope).of_tag(tagged[1])
        if (repeated := repeated_by(node)) and not _has_subquery(node):
            inner_value, whole = self._value(repeated[0], scope), self._value([*node.values()], scope)
            return Value(whole.reads, inner_value.field, inner_value.steps + repeated[1])
        value = self._value([*node.values()], scope)
        if kind == "WINDOW":
            partition = [self._value(each, scope) for each in node["partitions"] if not _has_subquery(each)]
            scope.select.partitions.append((f"its window function {function_of(node)}", partition))
        if function_of(node) in (
            "unnest",
            "unlist",
            "generate_subscripts",
            "regexp_split_to_table",
            "st_dump",
        ):
            value.use()  # it decides how many rows there are
        return value


# Whether a join keeps the left and the right side's rows that have no match.
_SIDES = {
    "INNER": (False, False),
    **dict.fromkeys(("LEFT", "SEMI", "ANTI"), (True, False)),
    "RIGHT": (False, True),
    "FULL": (True, True),
}


def _keeps_rows_apart(node: Node, select: Select) -> bool:
    """An aggregate looks like any other call. But beside one, no column could be selected without a group."""
    points = (each for each in node["select_list"] if function_of(each) in ("st_point", "st_makepoint"))
    has_a_column = any(each.field for each in select.outputs.values()) or any(
        argument["class"] == "COLUMN_REF" for each in points for argument in arguments_of(each)
    )
    is_grouped = node["group_expressions"] or node["aggregate_handling"] != "STANDARD_HANDLING"
    return has_a_column and not (
        is_grouped or any(each["type"] == "DISTINCT_MODIFIER" for each in node["modifiers"])
    )


def _columns_of(relation: Relation, alias: str) -> Columns:
    listed = [(name, relation.value(name)) for name in relation.names] + [("", Value())] * relation.is_open
    return Columns(tuple(listed), ((alias, relation),), (relation,))


def _add_output(select: Select, name: str, value: Value) -> None:
    if not name or name in select.outputs or name.startswith("#"):
        name = f"#{len(select.names)}"
        value.use()  # it may be named in a way that is not followed here
    elif select.is_open:  # an unknown column before it may have the same name
        value = computed(value)
    select.names.append(name)
    select.outputs[name] = value


def _renamed(relation: Relation, names: list[str]) -> Relation:
    names = [name.lower() for name in names]
    if names == relation.names[: len(names)]:
        return relation
    if isinstance(relation, Constant):
        return Constant(names + relation.names[len(names) :], relation.is_open)
    if relation.is_open:
        raise NotUnderstood("it renames columns that are not known beforehand")
    renamed = Select()
    renamed.items.append(relation)
    for old, new in zip(relation.names, names + relation.names[len(names) :], strict=False):
        _add_output(renamed, new, relation.value(old))
    return renamed


def _link(
    select: Select, one: Value, other: Value, between: Route, dropped: Collection[Relation], is_inner: bool
) -> None:
    for source, target in (one, other), (other, one):
        if source.field and target.field and target.field.relation in dropped:
            is_mutual = is_inner and not (between or source.steps or target.steps)
            select.links.append(Link(source, target, between, is_mutual))


def _conjuncts(node: Node | None) -> Iterator[Node]:
    if node and node["type"] == "CONJUNCTION_AND":
        yield from (each for child in node["children"] for each in _conjuncts(child))
    elif node:
        yield node


def _has_subquery(node: Node) -> bool:
    return any(each.get("class") == "SUBQUERY" for each, _ in nodes(node))

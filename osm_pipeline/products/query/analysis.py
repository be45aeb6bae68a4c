"""What one query reads, and by which of its columns the rows that a change reaches can be found."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from operator import or_
from pathlib import Path

from osm_pipeline.model.edges import (
    ANY_OTHER,
    AREAS,
    FEATURES,
    FILE_PREFIX,
    MEMBERSHIP,
    TAG_PREFIX,
    Edge,
    Hop,
    Near,
    Reading,
    Reads,
    Rows,
)
from osm_pipeline.products.query.binder import Binder
from osm_pipeline.products.query.catalog import Catalog, Table
from osm_pipeline.products.query.relations import IDENTITIES, Demands, Scan, Select
from osm_pipeline.products.query.tree import (
    NotUnderstood,
    files_in,
    is_volatile,
    nodes,
    parse,
    tables_of,
    with_plain_calls,
)

_NO_KEY = "none of its columns tells which of its rows a change reaches"
_NO_LINK = "each of its rows may depend on any row of {}, which no equality or distance ties to it"


class Analysis:
    def __init__(self, select: str, catalog: Catalog, folder: Path) -> None:
        self._catalog, self._root, self._why_not = catalog, Select(), ""
        self.tables = tables_of(select, catalog)
        self.files: list[str] = []
        self.doubt: str | None = None  # why its result may change although nothing that is watched does
        try:
            tree, files = with_plain_calls(parse(select)), files_in(parse(select), folder)
            self.files = sorted({*filter(None, files)})
            if None in files:
                self.doubt = "it reads a file that cannot be watched"
            if any(is_volatile(node) for node, _ in nodes(tree)):
                self.doubt = "it uses the time, a random number or a setting"
            self._root = Binder(catalog).query(tree)
            self._root.whole_row().use()
        except NotUnderstood as error:
            self._why_not = str(error)

    @property
    def is_understood(self) -> bool:
        return not self._why_not

    @property
    def columns(self) -> list[str]:
        return self._root.names

    @property
    def is_open(self) -> bool:
        return (
            self._root.is_open or not self.is_understood or any(name.startswith("#") for name in self.columns)
        )

    def readings(self, keys: Sequence[str]) -> list[Reading]:
        """How the rows with certain values in these columns depend on each place where it reads a table."""
        if not self.is_understood:
            return [_whole(self._catalog[name], self._why_not) for name in sorted(self.tables)]
        by_key = [self._by(key.lower()) for key in keys] or [self._by(None)]
        return [_together(readings) for readings in zip(*by_key, strict=True)]

    def best_keys(self, preferred: Iterable[tuple[str, ...]] = ()) -> tuple[str, ...]:
        """Those by which most changes can be followed, and then those that pick out the fewest rows."""
        scores = {keys: self._score(keys) for keys in (*preferred, *((name,) for name in self._named))}
        fewest = min((score[0] for score in scores.values()), default=0)
        if declared := next((keys for keys in preferred if scores[keys][0] == fewest), None):
            return declared
        best = min(scores, key=scores.__getitem__, default=())
        readings = [each for each in self.readings(best) if each.keys]
        if not readings or any(each.route or each.columns[0] in IDENTITIES for each in readings):
            return best
        for name in self._named:  # the groups get smaller with each further column that all tables have
            if name not in best and self._score((*best, name))[0] == fewest:
                best += (name,)
        return best

    def key_to_add(self) -> tuple[str, str] | None:
        """The alias and name of a column that it does not select, and by which changes are best followed.

        From then on, that counts as one of its columns.
        """
        root, keys = self._root, {*IDENTITIES}
        for table in map(self._catalog.__getitem__, self.tables):
            keys.update(table.known_by or (table.columns if table.is_open else ()))
        offered = [(alias, name, each) for alias, each in root.offered for name in each.names if name in keys]
        scores = {}
        for alias, name, relation in offered:
            if alias and name not in root.names and not root.is_open:
                root.outputs[name] = relation.value(name)
                scores[alias, name, relation] = self._score((name,))
                del root.outputs[name]
        best = min(scores, key=scores.__getitem__, default=None)
        if not best or any(self._score((name,)) <= scores[best] for name in self._named):
            return None
        alias, name, relation = best
        root.outputs[name] = relation.value(name)
        root.names.append(name)
        return alias, name

    def edges(self, product: str, keys: Sequence[str]) -> dict[str, Edge]:
        """By upstream."""
        readings = self.readings(keys)
        upstreams = dict.fromkeys(each.rows.upstream for each in readings)
        edges = [
            _summary(product, [each for each in readings if each.rows.upstream == name]) for name in upstreams
        ]
        for table in sorted(self.tables):
            for name in self._catalog[table].written_with:
                edges.append(Edge(name, product, "global", origin="derived", reason=f"it reads {table}"))
        for file in self.files:
            reason = "nothing tells which of a file's rows have changed"
            edges.append(Edge(FILE_PREFIX + file, product, "global", origin="derived", reason=reason))
        if self.doubt:
            edges.append(Edge(ANY_OTHER, product, "global", origin="derived", reason=self.doubt))
        return {edge.upstream: edge for edge in edges}

    @cached_property
    def _named(self) -> list[str]:
        """The columns that may serve as keys."""
        outputs = self._root.outputs.items()
        return [
            name
            for name, value in outputs
            if not name.startswith("#")
            and not any(isinstance(step, Near) for step in value.steps)
            and not any(column in ("geom", "geometry") for _, column in value.reads)
        ] or [name for name in self.columns[:1] if not name.startswith("#") and name != "geom"]

    def _score(self, keys: tuple[str, ...]) -> tuple[int, bool, int]:
        readings = self.readings(keys)
        direct = [each for each in readings if each.keys and not each.route]
        is_identity = any(each.columns[0] in IDENTITIES and each.rows.upstream != AREAS for each in direct)
        return (
            sum(not each.keys for each in readings),
            not is_identity,
            sum(len(each.route) for each in readings),
        )

    def _by(self, key: str | None) -> list[Reading]:
        demands = Demands()
        if key and (key in self._root.outputs or self._root.rest):
            demands.make(self._root.value(key), ())
        else:
            demands.stop(self._root, f"it has no column {key}" if key else self._root.obstacle or _NO_KEY)
        return [_reading(scan, demands, key) for scan in self._root.scans()]


def _whole(table: Table, reason: str) -> Reading:
    return Reading(Rows(table.name, table.upstream, table.classes), Reads(table.classes), reason=reason)


def _reading(scan: Scan, demands: Demands, key: str | None) -> Reading:
    table, reading = scan.table, Reading(scan.rows, scan.reads())
    wanted, route = demands.reached.get(scan, (None, ()))
    if table.known_by == frozenset():
        return replace(reading, reason=f"nothing tells which rows of {table.name} have changed")
    if not (wanted and key and (column := scan.column_of(wanted))):
        return replace(reading, reason=demands.stopped.get(scan) or _NO_LINK.format(table.name))
    if table.known_by is not None and column not in table.known_by:
        known = ", ".join(sorted(table.known_by))
        return replace(reading, reason=f"the changed rows of {table.name} are known only by {known}")
    return replace(reading, keys=(key,), columns=(column,), route=route)


def _together(readings: Sequence[Reading]) -> Reading:
    """Several keys work only if the table has each of them as a column."""
    first = readings[0]
    if len(readings) == 1 or (first := next((each for each in readings if not each.keys), first)).reason:
        return first
    columns = tuple(each.columns[0] for each in readings)
    if any(each.route for each in readings) or len({*columns}) < len(columns):
        return Reading(first.rows, first.reads, reason=f"{first.rows.table} does not have all of its keys")
    return replace(first, keys=tuple(each.keys[0] for each in readings), columns=columns)


def _summary(product: str, readings: list[Reading]) -> Edge:
    """The rule that covers all readings of one upstream."""
    upstream = readings[0].rows.upstream
    reads = reduce(or_, (each.reads for each in readings)) if upstream in (FEATURES, AREAS) else Reads()
    edge = Edge(
        upstream, product, "global", reads=reads, origin="derived", readings=(*readings,), is_summary=True
    )
    if reason := next((each.reason for each in readings if each.reason), None):
        return replace(edge, reason=reason)
    radii = [_radius_of(each) for each in readings]
    if any(each.route for each in readings) and None not in radii:
        radius = max(each or 0 for each in radii)
        return replace(edge, rule="halo" if radius else "local", radius_m=radius or None)
    keys = tuple(
        column if column == TAG_PREFIX + key and not readings[0].route else key
        for key, column in zip(readings[0].keys, readings[0].columns, strict=True)
    )
    hops = dict.fromkeys(hop.rows.table for each in readings for hop in each.route if isinstance(hop, Hop))
    how = "through the members in" if MEMBERSHIP.keys() & hops else "through"
    return replace(
        edge,
        rule="keyed",
        keys=keys,
        reason=f"a change reaches them {how} {', '.join(hops)}" if hops else None,
    )


def _radius_of(reading: Reading) -> float | None:
    """If it reads only a row's own feature, or what lies within some distance of that."""
    if reading.keys != ("feature_key",):
        return None
    if not reading.route:
        return 0 if reading.columns == ("feature_key",) else None
    own, *rest = reading.route
    nears = [each for each in rest if isinstance(each, Near)]
    is_own = isinstance(own, Hop) and (own.rows.upstream, own.enter, own.leave) == (
        FEATURES,
        "feature_key",
        "geom",
    )
    return sum(each.radius_m for each in nears) if is_own and nears == rest else None

"""A derivation edge: what a product reads, and the rule that says how much of it a change refreshes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from osm_pipeline._util import markdown

Rule = Literal["local", "halo", "keyed", "global"]
Origin = Literal["declared", "derived", "widened"]

FEATURES, AREAS, PROBLEMS = "fact_feature", "dim_area", "feature_problem"
WAY_NODES, RELATION_MEMBERS, RELATIONS = "way_node", "relation_member", "osm_relation"
SCOPE_FEATURES, SCOPE_WAY_NODES = "scope_feature", "scope_way_node"  # of a product in Python
MEMBERSHIP = {
    WAY_NODES: ("way_id", "position", "node_id"),
    RELATION_MEMBERS: ("relation_id", "position", "member_type", "member_id", "role"),
    RELATIONS: ("relation_id", "version", "tags"),
}
ANY_OTHER = "change_set"  # stands for whatever else may change with any change set
# Nothing records which rows of these changed, so every change set counts as changing all of them.
UNTRACKED = ("dim_class", ANY_OTHER, "feature_change", "feature_change_cause", "feature_history")
SOURCES = (FEATURES, AREAS, PROBLEMS, *MEMBERSHIP, *UNTRACKED)
KEY_COLUMNS = ("feature_key", "area_key", "class_key", "subclass", "name", "osm_type", "admin_level")
GEOMETRY_COLUMNS = ("geom", "west", "south", "east", "north", "point_lon", "point_lat")
TAG_PREFIX, FILE_PREFIX = "tag:", "file:"

_RULE_TEXT = {
    "local": "the tiles or extent of the old and the new geometry",
    "halo": "the changed features and all within {radius:g} m of their old and new geometry",
    "keyed": "the groups by {keys} that a changed row left or joined",
    "global": "the whole product",
}


@dataclass(frozen=True)
class Reads:
    """The parts of a feature that an edge depends on. None means all."""

    classes: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None
    tags: tuple[str, ...] | None = None  # it takes the place of the column `tags`

    @property
    def has_all_tags(self) -> bool:
        return self.tags is None and (self.columns is None or "tags" in self.columns)

    def __or__(self, other: "Reads") -> "Reads":
        tags = None if self.has_all_tags or other.has_all_tags else _either(self.tags or (), other.tags or ())
        columns = _either(self.columns, other.columns)
        return Reads(_either(self.classes, other.classes), columns, tags)


@dataclass(frozen=True)
class Rows:
    """Some of a table's rows: those that a query's constant conditions leave."""

    table: str  # as the query names it, such as all_shop
    upstream: str
    classes: tuple[str, ...] | None = None
    types: tuple[str, ...] | None = None  # of the features, or of the members


@dataclass(frozen=True)
class Hop:
    """From values of the column `enter`, through the rows that have them, to their values of `leave`."""

    rows: Rows
    enter: str
    leave: str


@dataclass(frozen=True)
class Near:
    """From shapes to whatever lies within this distance of them, or of their boxes."""

    radius_m: float
    by_box: bool = False


@dataclass(frozen=True)
class ToKey:
    """From an element's id to its key, or back. Without a type, it may be any."""

    type: int | None
    is_inverse: bool = False


Route = tuple[Hop | Near | ToKey, ...]


@dataclass(frozen=True)
class Reading:
    """One place where a query reads a table.

    The product's rows with certain values of `keys` depend only on the table's rows whose `columns` have the
    values to which `route` leads from those. Without keys, any of its rows may depend on any of the table's.
    """

    rows: Rows
    reads: Reads = Reads()
    keys: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    route: Route = ()
    reason: str | None = None  # why it has no keys


@dataclass(frozen=True)
class Edge:
    upstream: str
    downstream: str
    rule: Rule | None
    radius_m: float | None = None
    keys: tuple[str, ...] = ()  # columns, or `tag:KEY`
    reads: Reads = Reads()
    origin: Origin = "declared"
    reason: str | None = None  # why a derived rule reaches as far as it does
    widened_because: str | None = None
    trust: bool = False
    # What the query shows. They decide the scope of a derived rule, which is their summary.
    readings: tuple[Reading, ...] = ()
    is_summary: bool = False
    layer: str | None = None  # of a tileset
    tagged: tuple[tuple[str, tuple[str, ...]], ...] = ()  # only features with one of these tags count

    def as_row(self) -> tuple[object, ...]:
        """What decides its scope, as plain data."""
        lists = (self.keys or None, self.reads.classes, self.reads.columns, self.reads.tags)
        stored = (None if names is None else list(names) for names in lists)
        return (self.upstream, self.downstream, self.rule, self.radius_m, *stored)

    def to_data(self) -> dict[str, object]:
        """All the columns of `derivation_edge`, in their order."""
        names = ("upstream", "downstream", "rule", "radius_m", "keys", "classes", "columns", "tags")
        more = {"warning": self.warning, "origin": self.origin, "reason": self.reason, "trust": self.trust}
        return dict(zip(names, self.as_row(), strict=True)) | more | {"layer": self.layer}

    @property
    def file(self) -> str | None:
        """The path or pattern, if it comes from no table."""
        return self.upstream.removeprefix(FILE_PREFIX) if self.upstream.startswith(FILE_PREFIX) else None

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The columns by which a partial refresh finds the downstream product's rows."""
        if self.rule in ("local", "halo"):
            return ("feature_key",)
        return tuple(key.removeprefix(TAG_PREFIX) for key in self.keys)

    @property
    def is_by_any_class(self) -> bool:
        """Whether its groups may go by a class other than a feature's first."""
        return "subclass" in self.keys or self.reads.columns is None or "classes" in self.reads.columns

    @property
    def rule_in_words(self) -> str:
        if self.rule == "halo":
            return f"halo of {self.radius_m:g} m"
        return f"keyed by {', '.join(self.keys)}" if self.keys else str(self.rule)

    @property
    def warning(self) -> str | None:
        name = f"The edge from {self.upstream} to {self.downstream}"
        if self.widened_because:
            return f"{name} was widened, because {self.widened_because}"
        if self.rule:
            return None
        return (
            f"{name} has no rule, so every change set rebuilds {self.downstream} in full. "
            "Give it a `rule`, or remove it and let the pipeline work it out."
        )

    @property
    def description(self) -> str:
        """One line of Markdown, also safe in a table's cell."""
        if not self.rule:
            return "**no rule**: every change set causes a full rebuild"
        scope = _RULE_TEXT[self.rule].format(radius=self.radius_m, keys=_listed(self.keys))
        scope += f", because {markdown.escape(self.reason, 500)}" if self.reason else ""
        read = [f"{what} {_listed(names)}" for what, names in vars(self.reads).items() if names]
        label = self.rule if self.origin == "declared" else f"{self.rule}, {self.origin}"
        return f"**{label}**: {scope}" + (f". Reads {'; '.join(read)}" if read else "")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(markdown.escape, names))


def _either(one: tuple[str, ...] | None, other: tuple[str, ...] | None) -> tuple[str, ...] | None:
    return None if one is None or other is None else tuple(sorted({*one, *other}))

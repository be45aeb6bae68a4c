"""A derivation edge: what a product reads, and the rule that says how much of it a change refreshes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from osm_pipeline._util import markdown

Rule = Literal["local", "halo", "keyed", "global"]

FEATURES, AREAS, PROBLEMS = "fact_feature", "dim_area", "feature_problem"
# Nothing records which rows of these changed, so every change set counts as changing all of them.
UNTRACKED = (
    *("way_node", "relation_member", "osm_relation", "dim_class"),
    *("change_set", "feature_change", "feature_change_cause", "feature_history"),
)
SOURCES = (FEATURES, AREAS, PROBLEMS, *UNTRACKED)
GEOMETRY_COLUMNS = ("geom", "west", "south", "east", "north", "point_lon", "point_lat")
TAG_PREFIX = "tag:"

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
    tags: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Edge:
    upstream: str
    downstream: str
    rule: Rule | None
    radius_m: float | None = None
    keys: tuple[str, ...] = ()  # columns, or `tag:KEY`
    reads: Reads = Reads()

    def as_row(self) -> tuple[object, ...]:
        """Plain data, in the order of the table `derivation_edge`."""
        lists = (self.keys or None, self.reads.classes, self.reads.columns, self.reads.tags)
        stored = (None if names is None else list(names) for names in lists)
        return (self.upstream, self.downstream, self.rule, self.radius_m, *stored)

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The keys, as the downstream product names them."""
        return tuple(key.removeprefix(TAG_PREFIX) for key in self.keys)

    @property
    def parameters(self) -> dict[str, float | list[str]]:
        if self.radius_m is not None:
            return {"radius_m": self.radius_m}
        return {"keys": list(self.keys)} if self.keys else {}

    @property
    def warning(self) -> str | None:
        if self.rule:
            return None
        return (
            f"The edge from {self.upstream} to {self.downstream} has no rule, so every change set rebuilds "
            f"{self.downstream} in full. Give it a `rule` under [[edges]] in osm_pipeline.toml, "
            "or in its @product."
        )

    @property
    def description(self) -> str:
        """One line of Markdown, also safe in a table's cell."""
        if not self.rule:
            return "**no rule**: every change set causes a full rebuild"
        scope = _RULE_TEXT[self.rule].format(radius=self.radius_m, keys=_listed(self.keys))
        read = [f"{what} {_listed(names)}" for what, names in vars(self.reads).items() if names]
        return f"**{self.rule}**: {scope}" + (f". Reads {'; '.join(read)}" if read else "")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(markdown.escape, names))

"""How much of one product to refresh, and why."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import pyarrow as pa

    from osm_pipeline.config.products import RefreshSettings
    from osm_pipeline.lineage.changes import Changes
    from osm_pipeline.model.edges import Route

# A partial refresh lists its scope in memory. A full one streams.
MAX_FEATURES = 250_000
MAX_TILES = 1_000_000

Scope = Literal["skip", "partial", "full"]


@dataclass(frozen=True)
class Reach:
    """One widening of a set of features, to those of `classes` within `radius_m` of any of them."""

    radius_m: float
    classes: tuple[str, ...] | None


@dataclass(frozen=True, eq=False)
class Around:
    """Changed features, by their old and new sides, widened by each reach in turn."""

    sides: pa.Table
    reaches: tuple[Reach, ...] = ()


@dataclass(frozen=True, eq=False)
class Groups:
    """The rows of a product that match one of these in every column, NULL matching NULL."""

    values: pa.Table

    @classmethod
    def of(cls, tables: list[pa.Table]) -> Groups:
        """Each row of these once."""
        import pyarrow as pa

        values = pa.concat_tables(tables, promote_options="permissive")
        return cls(values.group_by(values.column_names, use_threads=False).aggregate([]))


@dataclass(frozen=True, eq=False)
class Traced:
    """The groups by `key` from which `route` leads to the values of `column` in another selection."""

    start: Selection
    column: str
    route: Route
    key: str


@dataclass(frozen=True)
class Logged:
    """The groups by `key` that a product's own refreshes have replaced, from change set `first` on."""

    product: str
    key: str
    first: int


@dataclass(frozen=True, eq=False)
class InLayer:
    """Rows of one layer of a tileset. Without selections, any of them may have changed."""

    layer: str
    selections: tuple[Selection, ...] = ()


Selection = Around | Groups | Traced | Logged | InLayer


@dataclass(frozen=True)
class Step:
    product: str
    scope: Scope
    why: str
    first_change_set_id: int
    change_set_id: int  # the last one covered; below the first if there is nothing to cover
    size: int = 0
    unit: str = "rows"  # tiles, features or groups for a partial; a full one counts what is there now
    redo: bool = False  # some of these change sets were refreshed before
    selections: tuple[Selection, ...] = field(default=(), compare=False, repr=False)
    product_size: int = field(default=0, compare=False)
    # Given if the product is right up to the first change set, and every change since is on record.
    changes: Changes | None = field(default=None, compare=False, repr=False)

    @property
    def changed_sides(self) -> pa.Table:
        """For a product whose single edge is a local one from the features."""
        (selection,) = self.selections
        assert isinstance(selection, Around)
        return selection.sides

    def as_full(self, why: str) -> Step:
        return replace(self, scope="full", why=why, size=self.product_size, selections=())

    def to_data(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.compare}


@dataclass(frozen=True)
class Budget:
    """How large a partial refresh may be before a full one is cheaper."""

    settings: RefreshSettings
    all_features: int

    @property
    def features(self) -> float:
        share = self.settings.full_above_share * self.all_features
        return min(max(self.settings.partial_up_to, share), MAX_FEATURES)

    @property
    def members(self) -> float:
        """For the rows on the way from a change to its groups. A way has about ten nodes."""
        return min(10 * self.features, MAX_FEATURES)

    def tiles(self, all_tiles: int) -> int:
        return min(max(self.settings.partial_up_to, all_tiles), MAX_TILES)

"""`feature_neighbours`: for each polygon, those that touch it, overlap it or lie within a radius."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from osm_pipeline.config.home import Home
from osm_pipeline.config.products import NeighbourSettings
from osm_pipeline.model.edges import FEATURES, Edge, Reads
from osm_pipeline.products.base import Column, Product
from osm_pipeline.products.table import TableProduct

if TYPE_CHECKING:
    import pyarrow as pa

    from osm_pipeline.store.live import Store

NAME = "feature_neighbours"
_COLUMNS = (
    Column("feature_key", "BIGINT", "The polygon"),
    Column("neighbours", "BIGINT[]", "The keys of its neighbours, sorted"),
)


@dataclass(frozen=True, kw_only=True)
class Neighbours(TableProduct):
    settings: NeighbourSettings
    classes_setting: ClassVar[str | None] = "neighbours.classes"

    @classmethod
    def configured(cls, home: Home) -> Iterable[Product]:
        near = home.settings.neighbours
        description = f"For each polygon of the chosen classes, those within {near.radius_m:g} m of it."
        edge = Edge(FEATURES, NAME, "halo", float(near.radius_m), reads=Reads(near.classes, ("geom",)))
        return [cls(NAME, description, (edge,), _COLUMNS, near.enabled, settings=near)]

    def recipe(self) -> tuple[object, ...]:
        return "neighbours", self.settings.classes, float(self.settings.radius_m)

    def create(self, store: Store, table: str, *, temporary: bool = False) -> None:
        from osm_pipeline.products.neighbour_search import all_rows

        self.create_from(store, table, all_rows(store, self.settings), temporary)

    def insert(self, store: Store, groups: pa.Table) -> None:
        from osm_pipeline.products.neighbour_search import rows_for
        from osm_pipeline.store.index.feature_rows import FeatureRows

        keys = groups["feature_key"].sort().to_numpy()
        store.append(self.name, rows_for(FeatureRows.of(store), self.settings, keys))

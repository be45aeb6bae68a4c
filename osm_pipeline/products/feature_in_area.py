"""`feature_in_area`: how much of each line and polygon lies in each administrative area."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from osm_pipeline.config.home import Home
from osm_pipeline.model.edges import AREAS, FEATURES, Edge, Reads
from osm_pipeline.products.base import Column, Product
from osm_pipeline.products.scope import Around, Budget, Step
from osm_pipeline.products.table import TableProduct

if TYPE_CHECKING:
    import pyarrow as pa

    from osm_pipeline.store.live import Store

NAME = "feature_in_area"
_COLUMNS = (
    Column("feature_key", "BIGINT", "A line or a polygon"),
    Column("area_key", "BIGINT", "An administrative area, of any level, that holds some of it"),
    Column("class_key", "VARCHAR", "The feature's class"),
    Column("length_m", "DOUBLE", "The length of the part of a line that lies in the area"),
    Column("area_m2", "DOUBLE", "The size of the part of a polygon that lies in the area"),
)


class FeatureInArea(TableProduct):
    @classmethod
    def configured(cls, home: Home) -> Iterable[Product]:
        reads = Reads(columns=("geom", "admin_level"))
        edges = (
            Edge(FEATURES, NAME, "keyed", keys=("feature_key",), reads=reads),
            Edge(AREAS, NAME, "local", reads=reads),
        )
        description = "Lengths and areas, split at the borders of administrative areas."
        return [cls(NAME, description, edges, _COLUMNS, home.settings.statistics.split_at_borders)]

    def recipe(self) -> tuple[object, ...]:
        return ("split at borders",)

    def resolve(self, store: Store, step: Step, budget: Budget) -> Step:
        """A moved border changes only the features along it, not all those in its area."""
        from osm_pipeline.products.border_split import where_borders_moved

        selections = (
            replace(each, sides=where_borders_moved(each.sides))
            if isinstance(each, Around) and each.reaches
            else each
            for each in step.selections
        )
        return super().resolve(store, replace(step, selections=tuple(selections)), budget)

    def create(self, store: Store, table: str, *, temporary: bool = False) -> None:
        from osm_pipeline.products.border_split import all_rows

        self.create_from(store, table, all_rows(store), temporary)

    def insert(self, store: Store, groups: pa.Table) -> None:
        from osm_pipeline.products.border_split import rows_for

        for rows in rows_for(store, groups["feature_key"].sort().to_numpy()):
            store.append(self.name, rows)

"""`sea_polygon` as a product."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from osm_pipeline._util.progress import Progress
from osm_pipeline.config.home import Home
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.model.edges import FEATURES, Edge, Reads
from osm_pipeline.products.base import Built, Column, Product, hash_of
from osm_pipeline.products.scope import Budget, Groups, Step
from osm_pipeline.products.table import TableProduct

if TYPE_CHECKING:
    import pyarrow as pa

    from osm_pipeline.store.live import Store

SEA = "sea_polygon"
SETTLEMENTS = ("city", "town", "village", "hamlet", "suburb")  # they tell land from sea where no coast does
_VERSION = 1  # raise it when the same coastlines would give other polygons
_COLUMNS = (
    Column("cell", "BIGINT", "The tile of zoom 10 that it lies in, as 1024 * x + y"),
    Column("geom", "GEOMETRY", "The sea in that tile"),
)


@dataclass(frozen=True, kw_only=True)
class Sea(TableProduct):
    input: str | None = None

    logged_key = "cell"

    @classmethod
    def configured(cls, home: Home) -> Iterable[Product]:
        settings, reads = home.settings.sea, Reads(None, ("geom", "osm_version"), ("natural", "place"))
        edge = Edge(
            FEATURES, SEA, "local", reads=reads, tagged=(("natural", ("coastline",)), ("place", SETTLEMENTS))
        )
        if settings.input:
            if settings.input not in home.settings.inputs:
                remedy = f"Add [inputs.{settings.input}] with its `file`."
                raise invalid(
                    home.settings_file, "sea.input", f"there is no input {settings.input!r}", remedy
                )
            edge = Edge(settings.input, SEA, "global")
        description = (
            f"The sea, from {f'the input {settings.input}' if settings.input else 'the coastlines'}."
        )
        is_on = (
            home.settings.tiles.enabled or bool(settings.input)
            if settings.enabled is None
            else settings.enabled
        )
        return [cls(SEA, description, (edge,), _COLUMNS, is_on, input=settings.input)]

    def recipe(self) -> tuple[object, ...]:
        return "sea", _VERSION

    def fingerprint(self, store: Store, definition: str) -> str:
        from osm_pipeline.products.sea.bounds import bounds_of

        return hash_of(definition, store.shared(bounds_of).wkb_hex)

    def edge_fault(self, edge: Edge) -> str | None:
        return "the sea takes no edge but its own"

    def resolve(self, store: Store, step: Step, budget: Budget) -> Step:
        return replace(step, unit="groups")

    def size_of(self, store: Store, step: Step) -> int:
        from osm_pipeline.products.sea.writer import SeaWriter

        return (
            len(SeaWriter(store).reached_by(step.changed_sides))
            if step.scope == "partial"
            else super().size_of(store, step)
        )

    def create(self, store: Store, table: str, *, temporary: bool = False) -> None:
        from osm_pipeline.products.sea.writer import SeaWriter

        store.execute(
            f"CREATE OR REPLACE {'TEMP' if temporary else ''} TABLE {table} (cell BIGINT, geom GEOMETRY)"
        )
        writer = SeaWriter(store, table, is_on_the_side=temporary)
        writer.build_from(self.input) if self.input else writer.build()

    def insert(self, store: Store, groups: pa.Table) -> None:
        raise NotImplementedError("only a refresh can tell which cells to replace")

    @contextmanager
    def build(self, store: Store, step: Step, fingerprint: str, progress: Progress) -> Iterator[Built]:
        from osm_pipeline.products.sea.cell_table import warning_for

        with store.transaction():
            self.create(store, SEA)
            yield Built(replace(step, size=self._count(store)), warning_for(store, None))

    @contextmanager
    def refresh(self, store: Store, step: Step, fingerprint: str, progress: Progress) -> Iterator[Built]:
        import pyarrow as pa

        from osm_pipeline.products.sea.cell_table import warning_for
        from osm_pipeline.products.sea.writer import SeaWriter

        with store.transaction():
            if step.scope == "skip":
                yield Built(step)
                return
            cells = SeaWriter(store).refresh(step.changed_sides)
            done = replace(step, selections=(Groups(pa.table({"cell": cells})),), size=len(cells))
            yield Built(done, warning_for(store, cells))

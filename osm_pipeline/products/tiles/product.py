"""What all products that are tiles share, and `vector_tiles`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from osm_pipeline._util.progress import Progress
from osm_pipeline.config.home import VECTOR_TILES, Home
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.model.edges import FEATURES, Edge, Reads
from osm_pipeline.products.base import Built, Product, Record, Watermark, hash_of
from osm_pipeline.products.scope import Budget, Step

if TYPE_CHECKING:
    from osm_pipeline.products.tiles.writer import TileWriter
    from osm_pipeline.store.live import Store


class TileProduct(Product):
    """The tiles commit in their own file, with their watermark, before the store records the refresh."""

    unit = "tiles"
    storage = "sqlite"
    is_table = False

    @abstractmethod
    def writer(self, store: Store) -> TileWriter: ...

    def fingerprint(self, store: Store, definition: str) -> str:
        return hash_of(definition, self.writer(store).style.fingerprint)

    def watermark(self, store: Store, fingerprint: str, record: Record) -> Watermark:
        return self.writer(store).watermark(fingerprint)

    def resolve(self, store: Store, step: Step, budget: Budget) -> Step:
        return self.writer(store).resolve(step, budget)

    def size_of(self, store: Store, step: Step) -> int:
        return self.writer(store).count(step) if step.scope == "partial" else step.size

    @contextmanager
    def build(self, store: Store, step: Step, fingerprint: str, progress: Progress) -> Iterator[Built]:
        built = self.writer(store).build(step, fingerprint, progress)
        with store.transaction():
            yield built

    @contextmanager
    def refresh(self, store: Store, step: Step, fingerprint: str, progress: Progress) -> Iterator[Built]:
        built = self.writer(store).refresh(step, fingerprint, progress)
        with store.transaction():
            yield built

    def compare(self, store: Store, progress: Progress) -> tuple[int, str]:
        return self.writer(store).compare(progress)

    def is_missing(self, home: Home) -> bool:
        return not home.tileset_file(self.name).exists()


class VectorTiles(TileProduct):
    @classmethod
    def configured(cls, home: Home) -> Iterable[Product]:
        tiles, columns = home.settings.tiles, ("geom", "class_key", "subclass", "name")
        if tiles.min_zoom > tiles.max_zoom:
            raise invalid(home.settings_file, "tiles.min_zoom", "it is above tiles.max_zoom", "Lower it.")
        has_a_pattern = any("*" in tag for tag in tiles.tags)
        reads = Reads(None, (*columns, "tags")) if has_a_pattern else Reads(None, columns, tiles.tags)
        description = f"Vector tiles in tiles.mbtiles, zooms {tiles.min_zoom} to {tiles.max_zoom}."
        return [
            cls(
                VECTOR_TILES,
                description,
                (Edge(FEATURES, VECTOR_TILES, "local", reads=reads),),
                (),
                tiles.enabled,
            )
        ]

    def recipe(self) -> tuple[object, ...]:
        return ("tiles",)

    def writer(self, store: Store) -> TileWriter:
        from osm_pipeline.products.tiles.class_tiles import ClassTiles

        return ClassTiles(store)

    def edge_fault(self, edge: Edge) -> str | None:
        if edge.upstream != FEATURES or edge.rule in ("halo", "keyed"):
            return "tiles take only a local or global edge from fact_feature"
        return None

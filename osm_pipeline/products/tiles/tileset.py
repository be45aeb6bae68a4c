"""A tileset from the settings as a product. Each of its layers has a query, and edges of its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from osm_pipeline._util.files import stamp_of_pattern
from osm_pipeline._util.progress import Progress
from osm_pipeline._util.quoting import quoted
from osm_pipeline.config.home import Home
from osm_pipeline.config.products import TilesetSettings, ViewSettings
from osm_pipeline.config.toml_file import invalid, read_text
from osm_pipeline.errors import BadInput
from osm_pipeline.model.edges import Edge, Reading
from osm_pipeline.products.base import NEVER_BUILT, STALE, Built, Product, Record, Watermark
from osm_pipeline.products.query.analysis import Analysis
from osm_pipeline.products.query.catalog import Catalog
from osm_pipeline.products.query.tree import tables_of, with_views
from osm_pipeline.products.scope import Step
from osm_pipeline.products.tiles.product import TileProduct

if TYPE_CHECKING:
    from osm_pipeline.products.tiles.writer import TileWriter
    from osm_pipeline.store.live import Store


@dataclass(frozen=True)
class LayerQuery:
    name: str
    sql: str  # once it is analysed, with the views that it reads
    keys: tuple[str, ...] = ()  # the columns by which its changed rows are found
    added_key: tuple[str, str] | None = None  # the alias and name of such a column that it does not select
    edges: tuple[Edge, ...] = ()

    @property
    def readings(self) -> list[Reading]:
        return [each for edge in self.edges for each in edge.readings]

    @property
    def is_by_feature(self) -> bool:
        return all(each.columns == ("feature_key",) and not each.route for each in self.readings)


@dataclass(frozen=True, kw_only=True)
class Tileset(TileProduct):
    settings: TilesetSettings
    views: tuple[tuple[str, str], ...] = ()
    layers: tuple[LayerQuery, ...] = ()

    @classmethod
    def configured(cls, home: Home) -> Iterable[Product]:
        for name, settings in home.settings.tilesets.items():
            description = settings.description or f"Vector tiles in {name}.mbtiles."
            sources = tuple(
                (file := str(home.path / each), stamp_of_pattern(file)) for each in settings.files
            )
            each = cls(
                name,
                description,
                enabled=settings.enabled,
                built_in=False,
                sources=sources,
                settings=settings,
            )
            try:
                yield each._with_its_queries(home)
            except BadInput as error:
                yield replace(each, fault=error)

    def query_of(self, layer: LayerQuery) -> str:
        return with_views(layer.sql, dict(self.views))

    def analysed(self, catalog: Catalog, folder: Path) -> Tileset:
        layers = [
            _analysed(self.name, LayerQuery(each.name, self.query_of(each)), catalog, folder)
            for each in self.layers
        ]
        tables = frozenset(table for each in layers for table in tables_of(each.sql, catalog))
        edges = tuple(edge for each in layers for edge in each.edges)
        return replace(self, layers=tuple(layers), views=(), edges=edges, tables=tables)

    def recipe(self) -> tuple[object, ...]:
        drawing = [(each.buffer, each.simplify) for each in self.settings.layers.values() if each.enabled]
        return "tileset", self.views, [(each.name, each.sql, each.keys) for each in self.layers], drawing

    def writer(self, store: Store) -> TileWriter:
        from osm_pipeline.products.tiles.query_tiles import QueryTiles

        return QueryTiles(store, self)

    def watermark(self, store: Store, fingerprint: str, record: Record) -> Watermark:
        """The file cannot know that a product which it reads was rebuilt, or was emptied by a removal."""
        own = super().watermark(store, fingerprint, record)
        why = {None: NEVER_BUILT, STALE: "a product that it reads was rebuilt"}.get(record.built_as)
        return replace(own, rebuild=own.rebuild or why)

    def prepare(self, store: Store) -> None:
        from osm_pipeline.spatial.on_demand import add_functions_for, load_extensions

        super().prepare(store)
        load_extensions(store, store.home)
        add_functions_for(store, "\n".join(each.sql for each in self.layers))

    @contextmanager
    def build(self, store: Store, step: Step, fingerprint: str, progress: Progress) -> Iterator[Built]:
        from osm_pipeline.products.tiles.mbtiles import read_stamp

        file, has_a_table = store.home.tileset_file(self.name), store.has_table(self.name)
        if not self._was_built(store):
            if has_a_table:
                fault = "the store has a table or view of that name"
                raise invalid(
                    store.home.settings_file, f"tilesets.{self.name}", fault, "Choose another name."
                )
            if file.exists() and not read_stamp(file):
                raise BadInput(
                    f"{file} was not made by osm-pipeline.", "Move it away, or rename the tileset."
                )
        with super().build(store, step, fingerprint, progress) as built:
            if has_a_table:  # from when a product had this name
                store.execute(f"DROP TABLE {quoted(self.name)}")
            yield built

    def compare(self, store: Store, progress: Progress) -> tuple[int, str]:
        try:
            self.prepare(store)
            return super().compare(store, progress)
        except BadInput as error:
            return 1, f"it cannot be compared with a rebuild: {error.cause}"

    def edge_fault(self, edge: Edge) -> str | None:
        return "a tileset takes its edges from the queries of its layers"

    def _with_its_queries(self, home: Home) -> Tileset:
        def text_of(key: str, query: ViewSettings) -> str:
            try:
                if not (query.sql or query.sql_file):
                    raise BadInput(
                        "it has no query.", "Give it `sql` or `sql_file`, or check the spelling of its name."
                    )
                return query.sql or read_text(home.path / str(query.sql_file))
            except BadInput as error:
                raise invalid(
                    home.settings_file, f"{section}.{key}", error.cause[:-1], error.remedy
                ) from None

        settings, section = self.settings, f"tilesets.{self.name}"
        if settings.min_zoom > settings.max_zoom:
            raise invalid(home.settings_file, f"{section}.min_zoom", "it is above max_zoom", "Lower it.")
        queries = {name: text_of(f"layers.{name}", each) for name, each in settings.layers.items()}
        if not (layers := {name: sql for name, sql in queries.items() if settings.layers[name].enabled}):
            raise invalid(
                home.settings_file, section, "it has no layer", f"Add [{section}.layers.NAME] with `sql`."
            )
        views = tuple((name, text_of(f"views.{name}", each)) for name, each in settings.views.items())
        return replace(self, views=views, layers=tuple(LayerQuery(*each) for each in layers.items()))


_known: dict[tuple[object, ...], LayerQuery] = {}


def _analysed(tileset: str, layer: LayerQuery, catalog: Catalog, folder: Path) -> LayerQuery:
    """A basemap has many layers, and a process that follows a feed asks after each diff."""
    given = tileset, layer, folder, repr([catalog[name] for name in sorted(tables_of(layer.sql, catalog))])
    if given not in _known:
        analysis = Analysis(layer.sql, catalog, folder)
        added = analysis.key_to_add()
        keys = added[1:] if added else analysis.best_keys()
        edges = tuple(replace(each, layer=layer.name) for each in analysis.edges(tileset, keys).values())
        is_of_use = any(each.keys for edge in edges for each in edge.readings)
        _known[given] = (
            replace(layer, keys=keys, added_key=added, edges=edges)
            if is_of_use
            else replace(layer, edges=edges)
        )
    return _known[given]

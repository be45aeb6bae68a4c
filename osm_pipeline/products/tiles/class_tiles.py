"""The rows of `vector_tiles`: each feature in the layer of each of its classes.

The store's history has the old shapes and the tiles have the keys, so its file needs no record of either.
"""

import re
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.progress import Progress, silent
from osm_pipeline._util.quoting import literal
from osm_pipeline._util.world import view_of
from osm_pipeline.config.home import VECTOR_TILES
from osm_pipeline.products.halo import of_classes
from osm_pipeline.products.scope import Budget, Step
from osm_pipeline.products.tiles import build, cover, grid, metadata
from osm_pipeline.products.tiles.cut import Cut
from osm_pipeline.products.tiles.pack import PIECES, tiles_of
from osm_pipeline.products.tiles.rows import ROWS, properties_of
from osm_pipeline.products.tiles.splice import splice
from osm_pipeline.products.tiles.style import Style, class_layers, style_of
from osm_pipeline.products.tiles.tile_file import Stamp, TileFile
from osm_pipeline.products.tiles.workers import Workers, workers_for
from osm_pipeline.products.tiles.writer import THREADS, TileWriter
from osm_pipeline.region.zones import Zones
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

_OWN_PROPERTIES = ("feature_key", "subclass", "name")  # a tag of the same name cannot be carried
_BATCH_ROWS = 8192
# The key is there as text too, since JavaScript rounds an id above 2^53.
_ROWS = """
    SELECT feature_key AS key, list_position([{layers}], class) - 1 AS layer, st_aswkb(geom) AS wkb,
           feature_key::VARCHAR AS feature_key, subclass, name {tags}
    FROM (SELECT feature_key, name, tags, geom, unnest(classes) AS class, unnest(subclasses) AS subclass
          FROM fact_feature WHERE {condition} AND geom IS NOT NULL)
    WHERE class IN ({shown})
"""
_EXTENT = "SELECT min(west), min(south), max(east), max(north)"
_OPENED_AND_CLOSED = f"""
    {_EXTENT} FROM fact_feature WHERE snapshot_key > $since
    UNION ALL
    {_EXTENT} FROM (SELECT unnest(old_bbox) FROM feature_change WHERE change_set_id > $since)
"""


class ClassTiles(TileWriter):
    def __init__(self, store: Store) -> None:
        super().__init__(store, VECTOR_TILES, store.home.settings.tiles)
        self.style = style_of(store.shared(class_layers), store.home.settings.tiles)

    def resolve(self, step: Step, budget: Budget) -> Step:
        return estimated(step, budget, self.style)

    def count(self, step: Step) -> int:
        return sum(map(len, cover.tiles(cover.footprints_of(step.changed_sides, self.style), self.style)))

    def _all_rows(self) -> Generator[pa.Table, None, None]:
        return self._rows("true")

    def _row_count(self, progress: Progress) -> int | None:
        return None if progress is silent else self.store.value("SELECT sum(len(classes)) FROM fact_feature")

    def _note(self, file: TileFile, cut: Cut) -> None:
        super()._note(file, cut)
        file.note_omissions([], (each[:3] for each in cut.omissions))

    def _replace_rows(self, file: TileFile, step: Step) -> tuple[Ints, int]:
        keys = arrays.distinct(to_numpy(step.changed_sides["feature_key"]))
        file.note_omissions(keys.tolist(), [])
        if step.redo:
            return self._redo(file, arrays.distinct(self._dirty_slots(step) >> grid.LAYER_BITS), keys)
        row_ids = FeatureRows.of(self.store).of_keys(keys)
        with ThreadPoolExecutor(THREADS) as pool:
            dirty = pool.submit(self._dirty_slots, step)
            pieces = pa.concat_tables([PIECES.empty_table(), *self._pieces(file, row_ids, Workers())])
            slots = arrays.distinct(dirty.result(), to_numpy(pieces["slot"]))
            in_any_layer = dict.fromkeys(range(len(self.style.layers)), keys)
            added = splice(file, self.style, slots, in_any_layer, pieces, Workers(pool, THREADS))[1]
        return arrays.distinct(slots >> grid.LAYER_BITS), added

    def _redo(self, file: TileFile, tiles: Ints, changed: Ints) -> tuple[Ints, int]:
        """Builds whole tiles from the store. Unlike a splice, this trusts nothing that they hold."""
        (zooms, x, y), stored, style = grid.zxy(tiles), FeatureRows.of(self.store), self.style
        row_ids = [stored.of_keys(changed)]
        for zoom in arrays.distinct(zooms).tolist():
            windows = np.stack([x, y, x, y], axis=1)[zooms == zoom]
            boxes = grid.in_degrees(grid.boxes_around(windows, zoom, cover.margin_of(style)))
            rows = stored.within(boxes, "rowid AS row", of_classes(style.at_zooms(zoom, zoom).shown_names))
            row_ids.append(to_numpy(rows["row"]))
        file.remove(tiles.tolist())
        with workers_for(self.store.home, len(wanted := arrays.distinct(*row_ids))) as workers:
            found = self._pieces(file, wanted, workers)
            pieces = (batch.filter(arrays.among(tiles_of(batch), tiles)) for batch in found)
            for packed in build.tiles_from(self.store, pieces, style, workers):
                file.write(packed)
        return tiles, file.count() - file.stamp().tiles

    def _dirty_slots(self, step: Step) -> Ints:
        footprints = cover.footprints_of(step.changed_sides, self.style)
        return arrays.distinct(arrays.NO_KEYS, *cover.slots(footprints, self.style))

    def _pieces(self, file: TileFile, row_ids: Ints, workers: Workers) -> Iterator[pa.Table]:
        with closing(self._rows("rowid IN (FROM wanted)", wanted=key_table(row_ids))) as rows:
            for cut in build.cuts_of(rows, self.style, workers):
                self._note(file, cut)
                yield cut.pieces

    def _rows(self, condition: str, **tables: Any) -> Generator[pa.Table, None, None]:
        """On a second cursor, which leaves the first free to store what comes of the rows."""
        style = self.style
        layers, shown = (
            ", ".join(map(literal, names)) or "NULL" for names in (style.names, style.shown_names)
        )
        query = _ROWS.format(layers=layers, shown=shown, condition=condition, tags=_chosen(style.tags))
        with self.store.cursor() as db:
            for name, table in tables.items():
                db.connection.register(name, table)
            with db.connection.sql(query).to_arrow_reader(_BATCH_ROWS) as batches:
                for rows in map(pa.table, batches):
                    zeros, layer = np.zeros(len(rows), np.int64), to_numpy(rows["layer"]).astype(np.int64)
                    zooms = style.first_zooms_of(layer, rows["subclass"]), zeros + style.max_zoom
                    properties = properties_of(rows.drop_columns(["key", "layer", "wkb"]))
                    yield pa.table(
                        [layer, rows["key"], zeros * 0.0, zeros, *zooms, properties, rows["wkb"]], schema=ROWS
                    )

    def _metadata(self, file: TileFile, before: Stamp | None) -> tuple[dict[str, str], grid.Bounds | None]:
        style, extent, zones = self.style, self._extent(before), Zones.read(self.store)
        fields = dict.fromkeys((*_OWN_PROPERTIES, *(tag for tag in style.tags if "*" not in tag)), "String")
        # Whole features trail far beyond a region, but only there do the tiles show everything.
        bounds = zones.outline.bounds if zones else extent
        view = view_of(zones.outline) if zones else metadata.view_of_extent(self.store, extent)
        by_layer = dict.fromkeys(style.names, fields)
        return metadata.entries(
            "osm-pipeline", style, by_layer, bounds, view, self._settings.attribution
        ), extent

    def _extent(self, before: Stamp | None) -> grid.Bounds | None:
        """The box round all features. They are scanned only if one that lay on its edge has drawn back."""
        if before and before.extent:
            rows = self.store.rows(_OPENED_AND_CLOSED, {"since": before.change_set_id})
            known, opened, closed = np.array([before.extent, *rows], float) * grid.OUTWARDS
            if not ((closed >= known) & ~(opened >= known)).any():
                west, south, east, north = (np.fmax(known, opened) * grid.OUTWARDS).tolist()
                return west, south, east, north
        (extent,) = self.store.rows(f"{_EXTENT} FROM fact_feature")
        return None if None in extent else extent


def estimated(step: Step, budget: Budget, style: Style) -> Step:
    """Weighs a partial step without listing its tiles, which may be billions."""
    footprints = cover.footprints_of(step.changed_sides, style)
    if not len(footprints.shapes):
        return replace(step, scope="skip", why="no zoom shows the features that changed", selections=())
    touched, total = cover.estimate(footprints, style), step.product_size
    if touched > budget.tiles(total):
        why = f"a partial would cost more: about {touched:,} tiles are touched, and there are {total:,}"
        return step.as_full(why)
    return replace(step, size=touched)


def _chosen(tags: tuple[str, ...]) -> str:
    """A further column, with the tags that fit these patterns."""
    pattern = literal("(?s)" + "|".join(".*".join(map(re.escape, tag.split("*"))) for tag in tags))
    entries = f"""[tag FOR tag IN map_entries(tags)
                   IF regexp_full_match(tag.key, {pattern}) AND tag.key NOT IN {_OWN_PROPERTIES}]"""
    return f", map_from_entries({entries}) AS tags" if tags else ""

"""Builds, refreshes and checks `tiles.mbtiles`."""

import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.progress import Progress
from osm_pipeline.products.base import NEVER_BUILT, Built, Watermark
from osm_pipeline.products.halo import of_classes
from osm_pipeline.products.scope import Around, Budget, Step
from osm_pipeline.products.tiles import build, cover, grid, mbtiles, metadata, pack
from osm_pipeline.products.tiles.cut import PIECES, Omission
from osm_pipeline.products.tiles.mbtiles import Stamp, TileFile
from osm_pipeline.products.tiles.splice import splice
from osm_pipeline.products.tiles.style import Style, style_of
from osm_pipeline.products.tiles.warnings import warning_of
from osm_pipeline.products.tiles.workers import Workers, workers_for
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

_BY_ROW = "rowid IN (FROM wanted)"
_THREADS = 2


class TileWriter:
    """Does the work of `VectorTiles`, whose protocol describes these methods."""

    def __init__(self, store: Store) -> None:
        self.store, self.path, self.settings = store, store.home.tiles_file, store.home.settings.tiles

    @cached_property
    def style(self) -> Style:
        return style_of(self.store, self.settings)

    def watermark(self, fingerprint: str) -> Watermark:
        if not self.path.exists():
            return Watermark(rebuild=NEVER_BUILT)
        stamp = mbtiles.read_stamp(self.path)
        if stamp is None:
            return Watermark(rebuild=f"{self.path.name} is damaged, or was not made by osm-pipeline")
        if stamp.origin != self._origin(stamp.change_set_id):
            return Watermark(0, stamp.tiles, f"{self.path.name} shows a state that this store has never had")
        changed = None if stamp.definition == fingerprint else "its definition changed"
        return Watermark(stamp.change_set_id, stamp.tiles, changed)

    def estimate(self, step: Step, budget: Budget) -> Step:
        return estimated(step, budget, self.style)

    def count(self, step: Step) -> int:
        return sum(map(len, cover.tiles(cover.footprints_of(_changed_sides(step), self.style), self.style)))

    def build(self, step: Step, fingerprint: str, progress: Progress) -> Built:
        """Readers see the old tiles until the end."""
        omissions: list[Omission] = []
        with mbtiles.replacing(self.path, self.store.home.scratch) as file:
            for tiles in _all_tiles(self.store, self.style, omissions, progress):
                file.write(tiles)
            count = file.count()
            file.note_omissions([], omissions)
            self._describe(file, fingerprint, count)
            file.replaces_the_open_file = mbtiles.is_held_by_a_reader(self.path)
            return Built(replace(step, size=count), warning_of(file, omissions, self.settings))

    def refresh(self, step: Step, fingerprint: str, progress: Progress) -> Built:
        try:
            return self._refresh(step, fingerprint)
        except mbtiles.Damaged:
            return self.build(step.as_full(f"{self.path.name} is damaged"), fingerprint, progress)

    def compare(self, progress: Progress) -> tuple[int, str]:
        faults: dict[str, list[int]] = {"missing": [], "different": []}
        expected = 0
        try:
            with mbtiles.opened(self.path) as file:
                for tiles in _all_tiles(self.store, self.style, [], progress):
                    stored = file.read(tiles)
                    expected += len(stored)
                    faults["missing"] += sorted(tiles.keys() - stored.keys())
                    faults["different"] += [tile for tile in stored if not _same(stored[tile], tiles[tile])]
                surplus = file.count() - expected
        except mbtiles.Damaged:
            return 1, f"{self.path.name} is damaged"
        parts = [
            f"{fault} tiles: {len(tiles):,}, such as {'/'.join(str(n[0]) for n in grid.zxy(np.array(tiles)))}"
            for fault, tiles in faults.items()
            if tiles
        ]
        parts += [f"tiles that should not exist: {surplus:,}"] if surplus else []
        return sum(map(len, faults.values())) + surplus, "; ".join(parts)

    def _refresh(self, step: Step, fingerprint: str) -> Built:
        store, style = self.store, self.style
        omissions: list[Omission] = []
        with mbtiles.changing(self.path, store.home.scratch) as file:
            count, slots = file.stamp().tiles, arrays.NO_KEYS
            if step.scope == "partial":
                keys = arrays.distinct(to_numpy(_changed_sides(step)["feature_key"]))
                if step.redo:
                    slots = _dirty_slots(step, style)
                    _redo(store, style, file, arrays.distinct(slots >> grid.LAYER_BITS), keys, omissions)
                    count = file.count()
                else:
                    slots, added = _replace_features(store, style, file, step, keys, omissions)
                    count += added
                file.note_omissions(keys.tolist(), omissions)
            self._describe(file, fingerprint, count, file.stamp())
            tiles, warning = (
                arrays.distinct(slots >> grid.LAYER_BITS),
                warning_of(file, omissions, self.settings),
            )
            return Built(replace(step, size=len(tiles)), warning, grid.runs_of(tiles) if len(tiles) else None)

    def _describe(self, file: TileFile, fingerprint: str, count: int, before: Stamp | None = None) -> None:
        head, extent = self.store.position().change_set_id, metadata.extent_of(self.store, before)
        stamp = Stamp(self._origin(head), head, fingerprint, count, extent)
        file.describe(metadata.entries(self.style, self.store, extent, self.settings.attribution), stamp)

    def _origin(self, change_set_id: int) -> str:
        """Names one state of one store. After a restore, the same id can come to mean another change set."""
        sql = """SELECT concat(store_id, '@', epoch_us(applied_at))
                 FROM internal.store LEFT JOIN change_set ON change_set_id = ?"""
        return str(self.store.value(sql, [change_set_id]))


def estimated(step: Step, budget: Budget, style: Style) -> Step:
    """Weighs a partial step without listing its tiles, which may be billions."""
    footprints = cover.footprints_of(_changed_sides(step), style)
    if not len(footprints.shapes):
        return replace(step, scope="skip", why="no zoom shows the features that changed", selections=())
    touched, total = cover.estimate(footprints, style), step.product_size
    if touched > budget.tiles(total):
        why = f"a partial would cost more: about {touched:,} tiles are touched, and there are {total:,}"
        return step.as_full(why)
    return replace(step, size=touched)


def _changed_sides(step: Step) -> pa.Table:
    (selection,) = step.selections  # the tiles have a single edge
    assert isinstance(selection, Around)
    return selection.sides


def _all_tiles(
    store: Store, style: Style, omissions: list[Omission], progress: Progress
) -> Iterator[dict[int, bytes]]:
    with workers_for(store.home, store.value("SELECT count(*) FROM fact_feature")) as workers:
        pieces = build.pieces_of_features(store, style, workers, omissions, progress=progress)
        yield from build.tiles_from(store, pieces, style, workers, progress)


def _dirty_slots(step: Step, style: Style) -> Ints:
    return arrays.distinct(
        arrays.NO_KEYS, *cover.slots(cover.footprints_of(_changed_sides(step), style), style)
    )


def _replace_features(
    store: Store, style: Style, file: TileFile, step: Step, keys: Ints, omissions: list[Omission]
) -> tuple[Ints, int]:
    """Returns the slots that it covered, and how many tiles it added."""
    wanted = key_table(FeatureRows(store.index).of_keys(keys))
    # Threads, since processes take longer to start than this takes. GEOS and zlib release the GIL.
    with ThreadPoolExecutor(_THREADS) as pool:
        dirty = pool.submit(_dirty_slots, step, style)
        found = build.pieces_of_features(store, style, Workers(), omissions, _BY_ROW, wanted=wanted)
        pieces = pa.concat_tables([PIECES.empty_table(), *found])
        slots = arrays.distinct(dirty.result(), to_numpy(pieces["slot"]))
        return slots, splice(file, style.names, slots, keys, pieces, Workers(pool, _THREADS))


def _redo(
    store: Store, style: Style, file: TileFile, tiles: Ints, changed: Ints, omissions: list[Omission]
) -> None:
    """Builds whole tiles from the store. Unlike a splice, this trusts nothing that they hold."""
    zooms, x, y = grid.zxy(tiles)
    stored = FeatureRows(store.index)
    row_ids = [stored.of_keys(changed)]
    for zoom in arrays.distinct(zooms).tolist():
        windows = np.stack([x, y, x, y], axis=1)[zooms == zoom]
        boxes = grid.in_degrees(grid.boxes_around(windows, zoom, cover.margin_of(style)))
        rows = stored.within(boxes, "rowid AS row", of_classes(style.at_zooms(zoom, zoom).shown_names))
        row_ids.append(to_numpy(rows["row"]))
    wanted = key_table(arrays.distinct(*row_ids))
    file.remove(tiles.tolist())
    with workers_for(store.home, len(wanted)) as workers:
        found = build.pieces_of_features(store, style, workers, omissions, _BY_ROW, wanted=wanted)
        pieces = (batch.filter(arrays.among(build.tiles_of(batch), tiles)) for batch in found)
        for built in build.tiles_from(store, pieces, style, workers):
            file.write(built)


def _same(stored: bytes, built: bytes) -> bool:
    """By content: another zlib may compress the same tile otherwise."""
    try:
        return stored == built or zlib.decompress(stored, pack.GZIP) == zlib.decompress(built, pack.GZIP)
    except zlib.error:
        return False

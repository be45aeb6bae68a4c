"""Builds, refreshes and checks the file of one tileset. A subclass gives its rows."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa

from osm_pipeline._util.arrays import Ints
from osm_pipeline._util.progress import Progress
from osm_pipeline.config.products import DrawingSettings
from osm_pipeline.products.base import NEVER_BUILT, Built, Watermark
from osm_pipeline.products.scope import Budget, Step
from osm_pipeline.products.tiles import build, fills, grid, mbtiles, pack
from osm_pipeline.products.tiles.cut import Cut, Omission
from osm_pipeline.products.tiles.grid import Bounds
from osm_pipeline.products.tiles.metadata import box_around
from osm_pipeline.products.tiles.style import Style
from osm_pipeline.products.tiles.tile_file import Damaged, Stamp, TileFile
from osm_pipeline.products.tiles.warnings import warning_of
from osm_pipeline.products.tiles.workers import workers_for
from osm_pipeline.store.live import Store

THREADS = 2  # for a partial refresh, since processes take longer to start. GEOS and zlib release the GIL.


class NeedsFullBuild(Exception):
    """Its text says why."""


class TileWriter(ABC):
    """Does the work of a `TileProduct`, whose protocol describes the methods that it shares."""

    style: Style

    def __init__(self, store: Store, name: str, settings: DrawingSettings) -> None:
        self.store, self.name, self.path, self._settings = (
            store,
            name,
            store.home.tileset_file(name),
            settings,
        )
        self._omissions: list[Omission] = []

    @abstractmethod
    def resolve(self, step: Step, budget: Budget) -> Step: ...

    @abstractmethod
    def count(self, step: Step) -> int:
        """The tiles of a partial step."""

    @abstractmethod
    def _all_rows(self) -> Generator[pa.Table, None, None]: ...

    @abstractmethod
    def _replace_rows(self, file: TileFile, step: Step) -> tuple[Ints, int]:
        """Returns the ascending tiles that it refreshed, and how many more tiles there are now."""

    @abstractmethod
    def _metadata(self, file: TileFile, before: Stamp | None) -> tuple[dict[str, str], Bounds | None]:
        """The file's entries, and the extent for its stamp."""

    def _note(self, file: TileFile, cut: Cut) -> None:
        """Keeps what is known of some rows, apart from their pieces."""
        self._omissions += cut.omissions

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

    def build(self, step: Step, fingerprint: str, progress: Progress) -> Built:
        """Readers see the old tiles until the end."""
        with mbtiles.replacing(self.path, self.store.home.scratch) as file:
            if not self.style.has_ids:
                file.start_records()
            with closing(self._all_tiles(file, progress)) as batches:
                for packed in batches:
                    file.write(packed)
            if not self.style.has_ids:
                file.index_records()
            count = file.count()
            self._describe(file, fingerprint, count)
            file.replaces_the_open_file = mbtiles.is_held_by_a_reader(self.path)
            return Built(replace(step, size=count), self._warning(file))

    def refresh(self, step: Step, fingerprint: str, progress: Progress) -> Built:
        try:
            with mbtiles.changing(self.path, self.store.home.scratch) as file:
                before = file.stamp()
                tiles, added = (
                    self._replace_rows(file, step) if step.scope == "partial" else (np.zeros(0, int), 0)
                )
                self._describe(file, fingerprint, before.tiles + added, before)
                runs = grid.runs_of(tiles) if len(tiles) else None
                return Built(replace(step, size=len(tiles)), self._warning(file), runs)
        except Damaged:
            why = f"{self.path.name} is damaged"
        except NeedsFullBuild as error:
            why = str(error)
        return self.build(step.as_full(why), fingerprint, progress)

    def compare(self, progress: Progress) -> tuple[int, str]:
        faults: dict[str, set[int]] = {"missing": set(), "different": set()}
        drawn, expected = set[int](), 0
        try:
            with mbtiles.opened(self.path) as file:
                for packed in self._all_tiles(None, progress):
                    for tiles in _under_fills(packed, drawn) if packed.levels else [packed.tiles]:
                        stored = file.read(tiles)
                        expected += len(stored)
                        faults["missing"] |= tiles.keys() - stored.keys()
                        faults["different"].update(
                            tile for tile in stored if not _same(stored[tile], tiles[tile])
                        )
                    drawn.update(() if packed.levels else packed.tiles)
                surplus = file.count() - expected
        except Damaged:
            return 1, f"{self.path.name} is damaged"
        parts = [
            f"{fault} tiles: {len(tiles):,}, such as {grid.label(min(tiles))}"
            for fault, tiles in faults.items()
            if tiles
        ]
        parts += [f"tiles that should not exist: {surplus:,}"] if surplus else []
        return sum(map(len, faults.values())) + surplus, "; ".join(parts)

    def _all_tiles(self, file: TileFile | None, progress: Progress) -> Generator[pack.Packed, None, None]:
        def pieces(cuts: Iterator[Cut]) -> Iterator[pa.Table]:
            for cut in cuts:
                if file:
                    self._note(file, cut)
                yield cut.pieces

        # The rows come through a cursor, which would keep the store locked if a failure left it open.
        with (
            workers_for(self.store.home, self.store.value("SELECT count(*) FROM fact_feature")) as workers,
            closing(self._all_rows()) as rows,
        ):
            cuts = build.cuts_of(rows, self.style, workers, progress, self._row_count(progress))
            yield from build.tiles_from(self.store, pieces(cuts), self.style, workers, progress)

    def _row_count(self, progress: Progress) -> int | None:
        return None

    def _warning(self, file: TileFile) -> str | None:
        return warning_of(file, self.path.name, self.name, self._omissions, self.style, self._settings)

    def _describe(self, file: TileFile, fingerprint: str, count: int, before: Stamp | None = None) -> None:
        head, (entries, extent) = self.store.position().change_set_id, self._metadata(file, before)
        earlier = before.earlier_extent if before else None
        if not before and (replaced := mbtiles.read_stamp(self.path)):  # an expiry list needs its tiles too
            earlier = box_around(replaced.extent, replaced.earlier_extent)
        file.describe(entries, Stamp(self._origin(head), head, fingerprint, count, extent, earlier))

    def _origin(self, change_set_id: int) -> str:
        """Names one state of one store. After a restore, the same id can come to mean another change set."""
        sql = """SELECT concat(store_id, '@', epoch_us(applied_at))
                 FROM internal.store LEFT JOIN change_set ON change_set_id = ?"""
        return str(self.store.value(sql, [change_set_id]))


def _under_fills(packed: pack.Packed, drawn: set[int]) -> Iterator[dict[int, bytes]]:
    for corner, level in packed.levels.items():
        slots = fills.slots_under(np.array([corner << grid.LAYER_BITS]), np.array([level]))[1]
        yield dict.fromkeys({*(slots >> grid.LAYER_BITS).tolist()} - drawn, packed.tiles[corner])


def _same(stored: bytes, built: bytes) -> bool:
    """By content: another zlib may compress the same tile otherwise."""
    try:
        return stored == built or zlib.decompress(stored, pack.GZIP) == zlib.decompress(built, pack.GZIP)
    except zlib.error:
        return False

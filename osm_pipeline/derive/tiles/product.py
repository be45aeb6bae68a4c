"""Builds, refreshes and checks `tiles.mbtiles`."""

import json
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from osm_pipeline import arrays
from osm_pipeline.arrays import Ints, numbers
from osm_pipeline.derive.halo import of_classes
from osm_pipeline.derive.plan import Step
from osm_pipeline.derive.planner import changed_sides
from osm_pipeline.derive.tiles import build, cover, grid, mbtiles, pack
from osm_pipeline.derive.tiles.cut import PIECES, Omission
from osm_pipeline.derive.tiles.mbtiles import Stamp, TileFile
from osm_pipeline.derive.tiles.splice import splice
from osm_pipeline.derive.tiles.style import Style
from osm_pipeline.derive.tiles.warnings import warning_of
from osm_pipeline.derive.tiles.workers import Workers, workers_for
from osm_pipeline.progress import Progress
from osm_pipeline.store.live import Store
from osm_pipeline.store.spatial import features_in

_BY_KEY = "feature_key IN (FROM wanted)"
_THREADS = 2


def rebuild(store: Store, style: Style, stamp: Stamp, progress: Progress) -> tuple[int, str | None]:
    """Builds every tile. Returns their number and a warning. Readers see the old ones until the end."""
    omissions: list[Omission] = []
    with mbtiles.replacing(store.home.tiles_file, store.home.scratch) as file:
        for tiles in _all_tiles(store, style, omissions, progress):
            file.write(tiles)
        count = file.count()
        file.note_omissions([], omissions)
        file.describe(_metadata(store, style), replace(stamp, tiles=count))
        file.replaces_the_open_file = mbtiles.is_held_by_a_reader(store.home.tiles_file)
        return count, warning_of(file, omissions, store.home.settings.tiles)


def refresh_part(store: Store, style: Style, step: Step, stamp: Stamp) -> tuple[Ints, str | None]:
    """Carries out a partial step or a skip. Returns the covered tiles and a warning. Raises Damaged."""
    omissions: list[Omission] = []
    with mbtiles.changing(store.home.tiles_file, store.home.scratch) as file:
        count, slots = file.stamp().tiles, arrays.NO_KEYS
        if step.scope == "partial":
            keys = arrays.distinct(numbers(changed_sides(step)["feature_key"]))
            if step.redo:
                slots = _dirty_slots(step, style)
                _redo(store, style, file, arrays.distinct(slots >> grid.LAYER_BITS), keys, omissions)
                count = file.count()
            else:
                slots, added = _replace_features(store, style, file, step, keys, omissions)
                count += added
            file.note_omissions(keys.tolist(), omissions)
        file.describe(_metadata(store, style), replace(stamp, tiles=count))
        return arrays.distinct(slots >> grid.LAYER_BITS), warning_of(
            file, omissions, store.home.settings.tiles
        )


def compare(store: Store, style: Style, progress: Progress) -> tuple[int, str]:
    """How many tiles differ from a full build's, and how."""
    faults: dict[str, list[int]] = {"missing": [], "different": []}
    expected = 0
    try:
        with mbtiles.opened(store.home.tiles_file) as file:
            for tiles in _all_tiles(store, style, [], progress):
                stored = file.read(tiles)
                expected += len(stored)
                faults["missing"] += sorted(tiles.keys() - stored.keys())
                faults["different"] += [tile for tile in stored if not _same(stored[tile], tiles[tile])]
            surplus = file.count() - expected
    except mbtiles.Damaged:
        return 1, f"{store.home.tiles_file.name} is damaged"
    parts = [
        f"{fault} tiles: {len(tiles):,}, such as {'/'.join(str(n[0]) for n in grid.zxy(np.array(tiles)))}"
        for fault, tiles in faults.items()
        if tiles
    ]
    parts += [f"tiles that should not exist: {surplus:,}"] if surplus else []
    return sum(map(len, faults.values())) + surplus, "; ".join(parts)


def _all_tiles(
    store: Store, style: Style, omissions: list[Omission], progress: Progress
) -> Iterator[dict[int, bytes]]:
    with workers_for(store.home, store.value("SELECT count(*) FROM fact_feature")) as workers:
        pieces = build.pieces_of_features(store, style, workers, omissions, progress=progress)
        yield from build.tiles_from(store, pieces, style, workers, progress)


def _dirty_slots(step: Step, style: Style) -> Ints:
    return arrays.distinct(
        arrays.NO_KEYS, *cover.slots(cover.footprints_of(changed_sides(step), style), style)
    )


def _replace_features(
    store: Store, style: Style, file: TileFile, step: Step, keys: Ints, omissions: list[Omission]
) -> tuple[Ints, int]:
    """Returns the slots that it covered, and how many tiles it added."""
    # Rows are stored roughly as they were written, so `snapshot_key` skips most of the table.
    recent = f"snapshot_key >= {step.first_change_set_id} AND {_BY_KEY}"
    # Threads, since processes take longer to start than this takes. GEOS and zlib release the GIL.
    with ThreadPoolExecutor(_THREADS) as pool:
        dirty = pool.submit(_dirty_slots, step, style)
        found = build.pieces_of_features(
            store, style, Workers(), omissions, recent, wanted=pa.table({"key": keys})
        )
        pieces = pa.concat_tables([PIECES.empty_table(), *found])
        slots = arrays.distinct(dirty.result(), numbers(pieces["slot"]))
        return slots, splice(file, style.names, slots, keys, pieces, Workers(pool, _THREADS))


def _redo(
    store: Store, style: Style, file: TileFile, tiles: Ints, changed: Ints, omissions: list[Omission]
) -> None:
    """Builds whole tiles from the store. Unlike a splice, this trusts nothing that they hold."""
    zooms, x, y = grid.zxy(tiles)
    keys = [changed]
    for zoom in arrays.distinct(zooms).tolist():
        windows = np.stack([x, y, x, y], axis=1)[zooms == zoom]
        boxes = grid.in_degrees(grid.boxes_around(windows, zoom, cover.margin_of(style)))
        rows = features_in(store, boxes, condition=of_classes(style.at_zooms(zoom, zoom).shown_names))
        keys.append(numbers(rows["feature_key"]))
    wanted = pa.table({"key": arrays.distinct(*keys)})
    file.remove(tiles.tolist())
    with workers_for(store.home, len(wanted)) as workers:
        found = build.pieces_of_features(store, style, workers, omissions, _BY_KEY, wanted=wanted)
        pieces = (batch.filter(arrays.among(build.tiles_of(batch), tiles)) for batch in found)
        for built in build.tiles_from(store, pieces, style, workers):
            file.write(built)


def _same(stored: bytes, built: bytes) -> bool:
    """By content: another zlib may compress the same tile otherwise."""
    try:
        return stored == built or zlib.decompress(stored, pack.GZIP) == zlib.decompress(built, pack.GZIP)
    except zlib.error:
        return False


def _metadata(store: Store, style: Style) -> dict[str, str]:
    extent = store.rows("SELECT min(west), min(south), max(east), max(north) FROM fact_feature")[0]
    west, south, east, north = (-180, -90, 180, 90) if extent[0] is None else extent
    south, north = np.clip([south, north], -grid.MAX_LATITUDE, grid.MAX_LATITUDE).tolist()
    fitting_zoom = int(np.log2(360 / max(east - west, north - south, 1e-4)))
    zoom = min(max(fitting_zoom, style.min_zoom), style.max_zoom)
    fields = dict.fromkeys((*build.OWN_PROPERTIES, *(tag for tag in style.tags if tag != "*")), "String")
    layers = [
        {"id": name, "fields": fields, "minzoom": first, "maxzoom": style.max_zoom}
        for name, first in zip(style.names, style.first_zooms.tolist(), strict=True)
        if first <= style.max_zoom
    ]
    return {
        "name": "osm-pipeline",
        "type": "baselayer",
        "format": "pbf",
        "minzoom": str(style.min_zoom),
        "maxzoom": str(style.max_zoom),
        "bounds": f"{west:.7f},{south:.7f},{east:.7f},{north:.7f}",
        "center": f"{(west + east) / 2:.7f},{(south + north) / 2:.7f},{zoom}",
        "attribution": store.home.settings.tiles.attribution,
        "json": json.dumps({"vector_layers": layers}),
    }

"""The tiles that a range of sequences made stale, as `z/x/y` lines for a tile cache."""

from pathlib import Path

from osm_pipeline.config.home import VECTOR_TILES, Home
from osm_pipeline.errors import UsageError
from osm_pipeline.export.history_range import (
    NEWEST,
    HistoryPoint,
    change_set_at,
    change_set_before,
    check_since,
)
from osm_pipeline.export.output_file import Exported, writing
from osm_pipeline.operations.reading import open_published
from osm_pipeline.products.refresh.tile_expiry import dirty_tiles
from osm_pipeline.products.tiles.mbtiles import read_stamp


def export_expiry(
    home: Home,
    out: str | Path,
    point: HistoryPoint = NEWEST,
    since: int | None = None,
    from_sequence: int | None = None,
    zooms: range | None = None,
    tileset: str = VECTOR_TILES,
) -> Exported:
    """Up to `point`, from a sequence or after the change set `since`; with neither, `point` alone."""
    if since is not None and from_sequence is not None:
        raise UsageError("The range was given two starts.", "Give --since or --from-sequence, not both.")
    with (
        writing(home, out) as temporary,
        open_published(home) as db,
        temporary.open("w", newline="\n") as file,
    ):
        last = change_set_at(db, point)
        if from_sequence is not None:
            check_since(db, change_set_at(db, HistoryPoint(sequence=from_sequence)), last)
            since = change_set_before(db, from_sequence)
        elif since is None:
            since = last - 1
        check_since(db, since, last)
        count = 0
        for zoom, x, y in dirty_tiles(db, home, since + 1, last, zooms, tileset):
            file.write(f"{zoom}/{x}/{y}\n")
            count += 1
    return Exported(count, "tiles", last, _lag_warning(home, tileset, last))


def _lag_warning(home: Home, tileset: str, last: int) -> str | None:
    stamp = read_stamp(home.tileset_file(tileset)) if home.tile_settings(tileset).enabled else None
    if stamp is None or stamp.change_set_id >= last:
        return None
    return (
        f"the tiles are still at change set {stamp.change_set_id}, so a cache would fetch stale ones again. "
        "Run `osm-pipeline refresh` before expiring them."
    )

"""The tiles as one PMTiles file, for a static web host."""

import json
import sqlite3
from pathlib import Path

from pmtiles.convert import mbtiles_to_header_json
from pmtiles.tile import zxy_to_tileid
from pmtiles.writer import Writer

from osm_pipeline.derive.tiles import mbtiles
from osm_pipeline.errors import BadInput
from osm_pipeline.export.target import NOTICE, Exported, writing
from osm_pipeline.home import Home

# Only the addresses are sorted; each tile's bytes are read when their turn comes.
_IN_ORDER = """
    SELECT tile_id(zoom_level, tile_column, (1 << zoom_level) - 1 - tile_row), rowid FROM tiles ORDER BY 1
"""


def export_pmtiles(home: Home, out: Path) -> Exported:
    """Reads the tiles in one transaction, so a refresh meanwhile does not show."""
    if not home.tiles_file.exists():
        raise BadInput(
            f"{home.path} has no tiles.",
            "Run `osm-pipeline refresh`, with the setting tiles.enabled left on.",
        )
    try:
        with writing(home, out) as aside, mbtiles.opened(home.tiles_file) as tiles:
            stamp, count = tiles.stamp(), tiles.count()
            if not count:
                raise BadInput(
                    "There is not one tile, and a PMTiles file cannot be empty.",
                    "Load an extract that has features at the tiles' zooms.",
                )
            _convert(tiles.connection, aside, stamp.change_set_id)
    except (mbtiles.Damaged, sqlite3.OperationalError):
        raise BadInput(
            f"Cannot read {home.tiles_file}.", "Run `osm-pipeline refresh --full` to build it again."
        ) from None
    return Exported(count, "tiles", stamp.change_set_id)


def _convert(source: sqlite3.Connection, path: Path, change_set_id: int) -> None:
    described = dict(source.execute("SELECT name, value FROM metadata"))
    header, _ = mbtiles_to_header_json(described)  # type: ignore[no-untyped-call]
    metadata = {
        **{name: described[name] for name in ("name", "type", "attribution")},
        **json.loads(described["json"]),  # PMTiles has `vector_layers` at the top
        "description": NOTICE,
        "osm_pipeline": {"change_set_id": change_set_id},
    }
    source.create_function("tile_id", 3, zxy_to_tileid, deterministic=True)
    with path.open("wb") as file:
        writer = Writer(file)  # type: ignore[no-untyped-call]
        for tile_id, row in source.execute(_IN_ORDER):
            (data,) = source.execute("SELECT tile_data FROM tiles WHERE rowid = ?", [row]).fetchone()
            writer.write_tile(tile_id, data)  # type: ignore[no-untyped-call]
        writer.finalize(header, metadata)  # type: ignore[no-untyped-call]
